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
MEANS = np.array([[-0.3, 0.0], [0.4, 0.2]])
COVARIANCES = np.array([[[0.4, 0.2], [0.2, 0.8]], [[1.0, -0.3], [-0.3, 0.3]]])


def job(folder: Path | None = None) -> Job:
    """With the package that is in this folder, if one is given."""
    import sys

    import scipy.stats as st

    sys.path[:0] = [str(folder)] * (folder is not None)
    import wgf

    edges = np.linspace(-6, 6, CELLS + 1)
    points = np.stack(np.meshgrid(*[(edges[1:] + edges[:-1]) / 2] * 2, indexing="ij"), -1)
    masses = (st.multivariate_normal(*law).pdf(points) for law in zip(MEANS, COVARIANCES))
    return partial(wgf.w2, *(wgf.Grid((edges, edges), m / m.sum()) for m in masses))


def measure() -> Report:
    with TemporaryDirectory() as scratch:
        unpack(old := Path(scratch, "old"))
        mine, peer = race({"wgf": partial(job), RELEASE: partial(job, old)}, 3).values()
    mixed = np.sqrt(np.linalg.eigvals(COVARIANCES[0] @ COVARIANCES[1])).sum()
    exact = np.sqrt(np.sum(np.diff(MEANS, axis=0) ** 2) + np.trace(COVARIANCES.sum(0)) - 2 * mixed)
    errors = [abs(side.value / exact - 1) for side in (mine, peer)]
    require(errors[0], ERROR, "wgf's distance")
    method = f"""Two Gaussians with different means and correlations. The relative error
        against the closed form is {errors[0]:.0e}, and {errors[1]:.0e} for {RELEASE}."""
    row = Row(f"`w2` between {CELLS}² grids", RELEASE, mine.seconds, peer.seconds)
    return Report("Distances between grids", method, [row])
