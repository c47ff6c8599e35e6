"""The Wasserstein distance between two clouds."""

from functools import partial

import numpy as np

from benchmarks.report import Report, Row, require
from benchmarks.timing import race
from benchmarks.worker import Job

COUNT, SHIFT = 2000, 3.0


def job(by_hand: bool) -> Job:
    import ot

    import wgf

    x, y = np.random.default_rng(0).standard_normal((2, COUNT, 2))
    y += SHIFT
    if by_hand:
        return lambda: np.sqrt(ot.emd2([], [], ot.dist(x, y), numItermax=10**8))
    return lambda: wgf.w2(wgf.Atoms(x), wgf.Atoms(y))


def measure() -> Report:
    mine, peer = race({"wgf": partial(job, False), "POT": partial(job, True)}, 3).values()
    require(abs(mine.value - peer.value), 1e-9, "POT's distance")
    work = f"`w2` between {COUNT:,}-point clouds, one shifted"
    method = f"""Two Gaussian samples in the plane, one moved by {SHIFT:g} along each axis. Both
        sides build their costs within the time. wgf calls the same solver of POT, after it has
        taken out the shift, which changes no plan."""
    return Report("Distances", method, [Row(work, "`ot.emd2`", mine.seconds, peer.seconds)])
