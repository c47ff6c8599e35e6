"""A stiff flow of a user's own V and U, which no special path knows."""

from functools import partial

import numpy as np

from benchmarks import search
from benchmarks.inputs import Array, cloud
from benchmarks.report import Report, Row, Table, gap, require
from benchmarks.timing import race, workers
from benchmarks.worker import Job

STIFFNESS, COUNT, ERROR, TIMES = 1e5, 100, 1e-5, np.linspace(0, 5, 11)


def V(x: Array) -> float:
    return STIFFNESS * (x[1] - np.sin(x[0])) ** 2 / 2 + x[0] ** 2 / 8


def ours(tolerance: float) -> Job:
    import wgf

    term, start = wgf.terms.Radial(lambda r: np.exp(-r * r / 2)), wgf.Atoms(cloud(COUNT))
    problem = wgf.Problem(V, space=wgf.Euclidean(2), initial=start, terms=[term])
    solve = partial(wgf.solve, problem, wgf.Particles(rtol=tolerance), TIMES, accuracy=False)
    return lambda: np.array([atoms.points for atoms in solve().measures])


def theirs(tolerance: float) -> Job:
    from scipy.integrate import odeint

    def velocity(flat: Array, _: float) -> Array:
        points = flat.reshape(-1, 2)
        (x, y), squares = points.T, (points * points).sum(1) / 2
        kernel = np.exp(points @ points.T - squares - squares[:, None]) / COUNT
        v, pull = points * kernel.sum(1)[:, None] - kernel @ points, STIFFNESS * (y - np.sin(x))
        v[:, 0] += pull * np.cos(x) - x / 4
        v[:, 1] -= pull
        return v.ravel()

    start = cloud(COUNT).ravel()
    options = {"rtol": tolerance, "atol": tolerance, "mxstep": 10**5}
    return lambda: odeint(velocity, start, TIMES, **options).reshape(len(TIMES), -1, 2)


def tune(side: str, exact: Array) -> partial[Job]:
    ladder = ours if side == "wgf" else theirs, "tolerance", search.tolerances(3, 9)
    return search.cheapest([ladder], lambda points: gap(points, exact) <= ERROR)


def measure() -> Report:
    exact = theirs(1e-11)()
    with workers("wgf", "LSODA") as pool:
        sides = {side: worker.call(tune, side, exact) for side, worker in pool.items()}
        timed = race(sides, 3, pool)
    errors = {side: require(gap(x, exact), ERROR, side) for side, (_, x) in timed.items()}
    lines = [(side, search.settings(sides[side]), f"{errors[side]:.1e}") for side in sides]
    work = f"a stiff flow of a user's terms, points to {ERROR:g}"
    row = Row(work, "LSODA on NumPy", timed["wgf"].seconds, timed["LSODA"].seconds)
    method = f"""{COUNT} atoms repel each other by a Gaussian kernel, in a curved valley of
        stiffness {STIFFNESS:g}. The error is the largest in any coordinate over {len(TIMES)}
        frames, against LSODA at a tolerance of 1e-11. The peer has the force derived by hand, and
        takes its Jacobian by differences."""
    return Report(
        "A stiff flow of any terms", method, [row], [Table(("side", "settings", "error"), lines)]
    )
