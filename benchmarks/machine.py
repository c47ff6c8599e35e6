"""The hardware and the versions behind a set of figures."""

import platform
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.report import Table

_LIBRARY = "wgf-solvers", "numpy", "scipy", "numba", "pot"
_PEERS = "jax", "diffrax", "py-pde", "scikit-learn"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":", 1)[1].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def describe() -> Table:
    import numba
    import scipy.linalg  # noqa: F401  (loads SciPy's BLAS)
    from threadpoolctl import threadpool_info

    blas = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'default')} kernels)"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    versions = lambda names: ", ".join(f"{name} {version(name)}" for name in names)
    memory = psutil.virtual_memory().total / 2**30
    lines = [
        ("processor", f"{_processor()}, {psutil.cpu_count()} logical cores, {memory:.0f} GiB"),
        ("threads", str(numba.get_num_threads())),
        ("system", f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"),
        ("BLAS", ", ".join(sorted(blas)) or "the system's"),
        ("library", versions(_LIBRARY)),
        ("peers", versions(_PEERS)),
    ]
    return Table(("part", "this run"), lines)
