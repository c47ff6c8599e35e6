"""The stiff flow of the example `risk_plateaus`."""

from functools import partial

import numpy as np

from benchmarks import search
from benchmarks.inputs import Array
from benchmarks.peers import plateaus
from benchmarks.report import Report, Row, Table, gap, require
from benchmarks.timing import race, workers
from benchmarks.worker import Job

LINK, RATE, COUNT, ERROR = [1, 1, 0.8], 1e6, 32, 1e-4
TIMES, OUTER = np.geomspace(0.01 / RATE, 3, 60), (2 * np.arange(COUNT) + 1) / COUNT - 1


def ours(tolerance: float) -> Job:
    import wgf

    link, activation, start = wgf.Hermite(LINK), wgf.Hermite([1, 1, 1]), wgf.Atoms(OUTER)
    problem = wgf.problems.symmetric_network(
        np.inf, link, activation, outer_rate=RATE, initial=start
    )
    return lambda: wgf.solve(problem, wgf.Particles(rtol=tolerance), TIMES, accuracy=False).risk


def theirs(tolerance: float) -> Job:
    return plateaus.job(LINK, RATE, OUTER, TIMES, tolerance)


def tune(side: str, exact: Array) -> partial[Job]:
    ladder = ours if side == "wgf" else theirs, "tolerance", search.tolerances(3, 9)
    return search.cheapest([ladder], lambda risk: gap(risk, exact) <= ERROR)


def measure() -> Report:
    exact = theirs(1e-11)()
    with workers("wgf", "LSODA") as pool:
        sides = {side: worker.call(tune, side, exact) for side, worker in pool.items()}
        timed = race(sides, 5, pool)
    errors = {side: require(gap(risk, exact), ERROR, side) for side, (_, risk) in timed.items()}
    lines = [(side, search.settings(sides[side]), f"{errors[side]:.1e}") for side in sides]
    work = f"a stiff flow by `Particles`, risk to {ERROR:g}"
    row = Row(work, "LSODA on NumPy", timed["wgf"].seconds, timed["LSODA"].seconds)
    method = f"""{COUNT} atoms of `symmetric_network` at infinite dimension, with `outer_rate`
        {RATE:g}. The error is the largest in the risk over {len(TIMES)} geometric frames up to
        t = 3, against LSODA at a tolerance of 1e-11. The peer is `odeint` on the equations of this
        one polynomial, derived by hand."""
    return Report("A stiff flow", method, [row], [Table(("side", "settings", "error"), lines)])
