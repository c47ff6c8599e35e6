"""JKO for points in the plane."""

from functools import partial

import numpy as np

from benchmarks import search
from benchmarks.inputs import Array, cloud
from benchmarks.report import Report, Row, gap, require
from benchmarks.timing import fastest, race, workers
from benchmarks.worker import Job

COUNT, STEP, STEPS, ERROR = 1000, 0.005, 10, 1e-7


def V(x: Array) -> float:
    return (x[0] ** 2 + 2 * x[1] ** 2) / 2


def U(x: Array, y: Array) -> float:
    return np.exp(-((x[0] - y[0]) ** 2 + (x[1] - y[1]) ** 2) / 2)


def grad_U(x: Array, y: Array) -> tuple[float, float]:
    a, b = y[0] - x[0], y[1] - x[1]
    value = np.exp(-(a * a + b * b) / 2)
    return a * value, b * value


def ours(rtol: float) -> Job:
    import wgf

    def job(**gradients: object) -> Job:
        space, start = wgf.Euclidean(2), wgf.Atoms(cloud(COUNT))
        problem, solver = (
            wgf.Problem(V, U, space=space, initial=start, **gradients),
            wgf.JKO(step=STEP, rtol=rtol),
        )
        return lambda: (
            wgf.solve(problem, solver, [STEP * STEPS], accuracy=False).measures[-1].points
        )

    return fastest(job(), job(grad_U=grad_U))


def tune() -> tuple[partial[Job], Array]:
    """The peer at its loosest tolerance, and the minimisers to round-off."""
    from benchmarks.peers import jko_plane

    make = partial(jko_plane.job, COUNT, STEP, STEPS)
    exact, ladder = make(1e-10)(), (make, "tolerance", search.tolerances(6, 8, 2))
    return search.cheapest([ladder], lambda points: gap(points, exact) <= ERROR), exact


def tune_ours(exact: Array) -> partial[Job]:
    ladder = ours, "rtol", search.tolerances(5, 8, 2)
    return search.cheapest([ladder], lambda points: gap(points, exact) <= ERROR)


def measure() -> Report:
    with workers("wgf", "POT") as pool:
        peer, exact = pool["POT"].call(tune)
        mine = pool["wgf"].call(tune_ours, exact)
        timed = race({"wgf": mine, "POT": peer}, 3, pool)
    for side, (_, points) in timed.items():
        require(gap(points, exact), ERROR, f"{side}'s cloud")
    times = timed["wgf"].seconds, timed["POT"].seconds
    row = Row(f"JKO, {COUNT:,} points in 2D", "ot.emd with L-BFGS", *times)
    method = f"""{STEPS} steps of {STEP} from a Gaussian cloud, with V = (x₁² + 2x₂²)/2 and
        U = exp(−|x − y|²/2). Both sides put every point within {ERROR:g} of the converged steps.
        wgf takes U as a user's function, with its gradient if that is faster, and
        {search.settings(mine)}. The peer has the
        gradient derived by hand, warm starts, and {search.settings(peer)}."""
    return Report("JKO in the plane", method, [row])
