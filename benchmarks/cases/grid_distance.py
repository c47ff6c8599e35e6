"""The Wasserstein distance between two grids, against the last release."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.peers.release import RELEASE, unpack
from benchmarks.report import Report, Row, require
from benchmarks.timing import race
from benchmarks.worker import Job

CELLS, ERROR = 256, 1e-3
#: The means and the deviations of two Gaussians, along each axis.
LAWS = np.array([[[-0.3, 0.0], [0.6, 0.9]], [[0.4, 0.2], [1.0, 0.5]]])


def job(folder: Path | None = None) -> Job:
    """With the package that is in this folder, if one is given."""
    import sys

    import scipy.stats as st

    sys.path[:0] = [str(folder)] * (folder is not None)
    import wgf

    edges = np.linspace(-6, 6, CELLS + 1)
    masses = (np.outer(*np.diff(st.norm.cdf(edges[:, None], *law), axis=0).T) for law in LAWS)
    return partial(wgf.w2, *(wgf.Grid((edges, edges), m / m.sum()) for m in masses))


def measure() -> Report:
    with TemporaryDirectory() as scratch:
        unpack(old := Path(scratch, "old"))
        mine, peer = race({"wgf": partial(job), RELEASE: partial(job, old)}, 3).values()
    errors = [abs(side.value / np.linalg.norm(LAWS[0] - LAWS[1]) - 1) for side in (mine, peer)]
    require(errors[0], ERROR, "wgf's distance")
    method = f"""Two Gaussians, which differ in their means and their shapes. The relative error
        against the closed form is {errors[0]:.0e}, and {errors[1]:.0e} for {RELEASE}."""
    row = Row(f"`w2` between {CELLS}² grids", RELEASE, mine.seconds, peer.seconds)
    return Report("Distances between grids", method, [row])
