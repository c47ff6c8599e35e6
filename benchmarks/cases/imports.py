"""The time to import the library."""

import subprocess
import sys

from benchmarks.report import Report, Table, duration
from benchmarks.worker import ROOT

_PROGRAM = "from time import perf_counter as now; start = now(); import {}; print(now() - start)"


def _seconds(modules: str) -> float:
    return float(
        subprocess.check_output([sys.executable, "-c", _PROGRAM.format(modules)], cwd=ROOT)
    )


def measure() -> Report:
    turns = [(_seconds("wgf"), _seconds("numba, scipy.linalg")) for _ in range(7)]
    mine, theirs = map(min, zip(*turns))
    header = "`import wgf`", "`import numba, scipy.linalg`"
    table = Table(header, [(duration(mine), duration(theirs))])
    return Report(
        "Import", "The import statement alone, each time in a fresh interpreter.", tables=[table]
    )
