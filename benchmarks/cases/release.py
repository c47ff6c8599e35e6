"""Whole commands, against the last release."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.peers.release import RELEASE, unpack
from benchmarks.report import Report, Row
from benchmarks.worker import AS_A_USER, ROOT

_DEMO = ["-m", "wgf", "compare", "--overwrite"]
_WELL = """
import time, wgf
problem = wgf.problems.double_well(0.3)
wgf.compare(problem, times=0.01)
start = time.perf_counter()
assert wgf.compare(problem).ok
print(time.perf_counter() - start)
"""


def _run(folder: Path, arguments: list[str]) -> tuple[float, bytes]:
    """The wall time and the output of Python in a folder that has a copy of the package."""
    settings = {"NUMBA_CACHE_DIR": str(folder / "cache"), **AS_A_USER}
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, *arguments], cwd=folder, env=os.environ | settings
    )
    return time.perf_counter() - start, output


def measure() -> Report:
    with TemporaryDirectory() as scratch:
        sides = new, old = Path(scratch, "new"), Path(scratch, "old")
        shutil.copytree(ROOT / "wgf", new / "wgf", ignore=shutil.ignore_patterns("__pycache__"))
        unpack(old)
        cold = [_run(side, _DEMO)[0] for side in sides]
        warm = map(min, zip(*([_run(side, _DEMO)[0] for side in sides] for _ in range(3))))
        well = [float(_run(side, ["-W", "ignore", "-c", _WELL])[1]) for side in sides]
    rows = [
        Row("`wgf compare`, with an empty cache", RELEASE, *cold),
        Row("`wgf compare` again", RELEASE, *warm),
        Row("`compare(double_well(0.3))`", RELEASE, *well),
    ]
    method = """The first two rows time the whole command, from the start of Python to the saved
        plot, and the first includes all compiling. Each version runs at its own defaults and must
        pass. On the double well the present one also runs `Spectral`."""
    return Report("Whole commands", method, rows)
