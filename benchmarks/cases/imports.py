"""The time to import the library."""

import subprocess
import sys

from benchmarks.report import Report, within
from benchmarks.worker import ROOT

_PROGRAM = "from time import perf_counter as now; start = now(); import {}; print(now() - start)"


def _seconds(modules: str) -> float:
    return float(
        subprocess.check_output([sys.executable, "-c", _PROGRAM.format(modules)], cwd=ROOT)
    )


def measure() -> Report:
    turns = [(_seconds("wgf"), _seconds("numba, scipy.linalg")) for _ in range(7)]
    mine, theirs = map(min, zip(*turns))
    row = within("`import wgf`", "`import numba, scipy.linalg`", mine, theirs, 1.5)
    return Report("Import", "The import statement alone, each time in a fresh interpreter.", [row])
