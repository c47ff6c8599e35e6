"""JKO on a line, at equal error in W2."""

from functools import partial

import numpy as np
from scipy.special import ndtri

from benchmarks import quadratic, search
from benchmarks.inputs import Array
from benchmarks.report import Report, Row, Table, require
from benchmarks.timing import race, workers
from benchmarks.worker import Job

NODES, ERROR = 1000, 2e-4
PEER = "POT in preconditioned L-BFGS"
_LEVELS = (np.arange(100_000) + 0.5) / 100_000


def ours(**settings: float) -> Job:
    import wgf

    problem, solver = quadratic.problem(), wgf.JKO(NODES, **settings)

    def solve() -> tuple[Array, Array]:
        last = wgf.solve(problem, solver, [quadratic.END], accuracy=False).measures[-1]
        return last.edges, last.masses

    return solve


def w2_error(cells: tuple[Array, Array]) -> float:
    (edges, masses), (mean, deviation) = cells, quadratic.moments(quadratic.END)
    quantiles = np.interp(_LEVELS, np.append(0, np.cumsum(masses)), edges)
    return float(np.sqrt(np.mean((quantiles - mean - deviation * ndtri(_LEVELS)) ** 2)))


def tune(side: str) -> partial[Job]:
    steps, good = search.counts(20, 300), lambda cells: w2_error(cells) <= ERROR
    if side == "wgf":
        sizes = [quadratic.END / count for count in steps]
        ladders: list[search.Ladder] = [
            (partial(ours, order=2), "rtol", search.tolerances(3, 7)),
            *((partial(ours, order=2, rtol=rtol), "step", sizes) for rtol in (1e-3, 1e-5)),
            (partial(ours, order=1), "rtol", search.tolerances(6, 7, 1)),
        ]
        return search.cheapest(ladders, good)
    from benchmarks.peers import jko_line

    make, tolerances = partial(jko_line.job, NODES), search.tolerances(3, 8, 2)
    exact = partial(make, tolerance=1e-8)
    fewest = search.cheapest([(exact, "steps", steps)], good).keywords["steps"]
    ladders = [(partial(make, steps=round(k * fewest)), "tolerance", tolerances) for k in (1.1, 1)]
    return search.cheapest(ladders, good, patience=5)


def measure() -> Report:
    with workers("wgf", PEER) as pool:
        sides = {side: worker.call(tune, side) for side, worker in pool.items()}
        timed = race(sides, 3, pool)
    lines = []
    for side, (_, cells) in timed.items():
        error = require(w2_error(cells), ERROR, f"{side}'s measure")
        lines.append((side, search.settings(sides[side]), f"{error:.2e}"))
    work = f"JKO, {NODES:,} nodes in 1D, W₂ error {ERROR:.0e}"
    method = """The flow of the finite-volume case, with the error in W₂ to the exact Gaussian at
        t = 1. The peer has graded masses, graded BDF2 steps, warm starts and the gradient derived
        by hand. Its variables are preconditioned by the Cholesky
        factor of the Hessian's three bands."""
    table = Table(("side", "settings", "W₂ error"), lines)
    rows = [Row(work, PEER, timed["wgf"].seconds, timed[PEER].seconds)]
    return Report("JKO on a line", method, rows, [table])
