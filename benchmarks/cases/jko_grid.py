"""JKO on a grid in the plane."""

from functools import partial

import numpy as np

from benchmarks import search
from benchmarks.inputs import Array
from benchmarks.peers import sinkhorn
from benchmarks.peers.sinkhorn import CELLS, STEP, STEPS, WALL, T
from benchmarks.report import Report, Row, require
from benchmarks.timing import race
from benchmarks.worker import Job


def ours() -> Job:
    import scipy.stats as st

    import wgf

    start = st.norm(sinkhorn.MEAN, sinkhorn.VARIANCE**0.5)
    space = wgf.Box((-WALL, WALL), (-WALL, WALL))
    problem = wgf.Problem(lambda x: x @ x / 2, space=space, initial=start, temperature=T)
    solver = wgf.JKO(cells=CELLS, step=STEP)
    return lambda: wgf.solve(problem, solver, [STEP * STEPS], accuracy=False).measures[-1].masses


def l1_error(masses: Array) -> float:
    return float(np.abs(masses - sinkhorn.exact_masses(STEP * STEPS)).sum())


def measure() -> Report:
    allowed = 1.1 * l1_error(ours()())
    ladder = sinkhorn.job, "tolerance", [1e-1, 1e-2, 1e-4]
    peer = search.cheapest([ladder], lambda masses: l1_error(masses) <= allowed)
    mine, theirs = race({"wgf": partial(ours), "POT": peer}, 2).values()
    errors = l1_error(mine.value), require(l1_error(theirs.value), allowed, "POT's density")
    row = Row(f"JKO on a {CELLS}² grid", "POT's dense Sinkhorn", mine.seconds, theirs.seconds)
    method = f"""{STEPS} steps of {STEP} for a Gaussian in the well |x|²/2 at T = {T}. Both sides
        have the same ε and take its diffusion out again. The L1 error is {errors[0]:.1e} for wgf,
        and {errors[1]:.1e} for POT at {search.settings(peer)}. The peer's costs are built
        beforehand."""
    return Report("JKO on a grid", method, [row])
