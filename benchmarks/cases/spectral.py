"""`Spectral` on smooth flows, against finite volumes and against a pseudo-spectral code."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import search
from benchmarks.inputs import Array
from benchmarks.peers import etdrk4
from benchmarks.report import Report, Row, Table, gap, require
from benchmarks.timing import race, workers
from benchmarks.worker import Job

TIMES = np.linspace(0, etdrk4.END, etdrk4.FRAMES + 1)[1:]
#: For each flow: its description, the error, and the peer.
FLOWS = {
    "circle": ("a smooth flow on the circle", 1e-7, "`FiniteVolume`"),
    "network": ("the reduced network at T > 0", 1e-7, "`FiniteVolume`"),
    "torus": ("smooth aggregation on a torus", 1e-8, "ETDRK4, jitted JAX"),
}


def _job(flow: str, solver: Any) -> Job:
    import wgf

    if flow == "network":
        problem = wgf.problems.single_index(20, "tanh", "tanh", temperature=0.005).reduced()
    elif flow == "circle":
        U, start = lambda x, y: -np.cos(x - y), lambda x: 1 + 0.3 * np.cos(x)
        problem = wgf.Problem(None, U, space=wgf.Circle(), initial=start, temperature=0.2)
    else:
        U, start = (
            lambda x, y: etdrk4.W(x[0] - y[0], x[1] - y[1]),
            lambda x: etdrk4.start(x[0], x[1]),
        )
        space = wgf.Torus(2 * np.pi, 2 * np.pi)
        problem = wgf.Problem(None, U, space=space, initial=start, temperature=etdrk4.T)

    def job() -> Array:
        run = wgf.solve(problem, solver, TIMES, accuracy=False)
        if flow != "torus":
            return np.column_stack([*run.observables.values(), run.risk, run.energy])
        waves = np.exp(-1j * np.outer(etdrk4.LOW, run.measures[0].centers[0]))
        return np.array([waves @ grid.masses @ waves[etdrk4.LOW >= 0].T for grid in run.measures])

    return job


def ours(flow: str, modes: int, rtol: float) -> Job:
    import wgf

    return _job(flow, wgf.Spectral(modes, rtol=rtol))


def cells(flow: str, cells: int, rtol: float) -> Job:
    import wgf

    return _job(flow, wgf.FiniteVolume(cells, rtol=rtol))


def tune(flow: str, side: str, exact: Array) -> partial[Job]:
    """The fewest unknowns that leave half of the error to the steps, and then the longest steps."""
    within = lambda share: lambda found: gap(found, exact) <= share * FLOWS[flow][1]
    sizes, steps = ("modes", range(20, 84, 4)), ("rtol", search.tolerances(4, 10, 2))
    make = partial(ours, flow)
    if side == "peer" and flow == "torus":
        make, steps = etdrk4.job, ("steps", search.counts(5, 1000))
    elif side == "peer":
        make, sizes = partial(cells, flow), ("cells", search.counts(4000, 20_000))
    finest = {steps[0]: steps[1][-1]}
    count = search.cheapest([(partial(make, **finest), *sizes)], within(0.5)).keywords[sizes[0]]
    return search.cheapest([(partial(make, **{sizes[0]: count}), *steps)], within(1))


def measure() -> Report:
    rows, lines = [], []
    for flow, (work, error, peer) in FLOWS.items():
        exact = ours(flow, 96, 1e-11)()
        with workers("wgf", "peer") as pool:
            sides = {side: worker.call(tune, flow, side, exact) for side, worker in pool.items()}
            timed = race(sides, 3, pool)
        for (side, (_, found)), name in zip(timed.items(), ("`Spectral`", peer)):
            missed = require(gap(found, exact), error, name)
            lines.append((flow, name, search.settings(sides[side]), f"{missed:.1e}"))
        rows.append(Row(f"{work}, to {error:g}", peer, timed["wgf"].seconds, timed["peer"].seconds))
    method = f"""The error is the largest over {len(TIMES)} frames up to t = {TIMES[-1]:g}: in the
        risk, the energy and the observables on a line, and on the torus in the Fourier
        coefficients up to the 8th.
        The reference is `Spectral(96, rtol=1e-11)`, which the peers thus check. The circle has
        U = −cos(x − y) at T = 0.2, and the network is tanh at d = 20 and T = 0.005. ETDRK4 takes
        fixed steps, and measures no balance."""
    return Report(
        "Smooth flows", method, rows, [Table(("flow", "side", "settings", "error"), lines)]
    )
