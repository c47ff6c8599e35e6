"""Two species in the plane and Cahn-Hilliard; what a second species costs; a large cube."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import search
from benchmarks.inputs import Array
from benchmarks.memory import peak_resident
from benchmarks.peers import etdrk4
from benchmarks.peers import species as peers
from benchmarks.report import Report, Row, Table, duration, factor, gap, require, size
from benchmarks.timing import race, workers
from benchmarks.worker import Job, Worker

ERRORS = {"species": 1e-4, "Cahn–Hilliard": 1e-3}
NAMES = {
    "FiniteVolume": "`FiniteVolume`",
    "Spectral": "`Spectral`",
    "jax": "ETDRK4, jitted JAX",
    "pde": "py-pde",
}


def ours(flow: str, solver: str, rtol: float, **size: int) -> Job:
    import wgf
    from wgf import terms

    def problem(start: Any, **options: Any) -> wgf.Problem:
        space = wgf.Torus(2 * np.pi, 2 * np.pi)
        return wgf.Problem(space=space, initial=lambda x: start(*x), mass="initial", **options)

    if flow == "species":
        each = (problem(start, temperature=peers.T) for start in peers.starts(flow))
        whole: Any = wgf.System(dict(zip("uv", each)), [terms.Joint(lambda u, v: (u + v) ** 2 / 2)])
    else:
        phases = [terms.Dirichlet(peers.STIFFNESS), terms.Internal(peers.well)]
        whole = problem(*peers.starts(flow), mobility=np.ones_like, terms=phases)
    times = np.linspace(0, peers.ENDS[flow], etdrk4.FRAMES + 1)[1:]

    def job() -> Array:
        try:
            run = wgf.solve(whole, getattr(wgf, solver)(rtol=rtol, **size), times, accuracy=False)
        except wgf.SolverError:  # Too few modes, which the search must pass over.
            return np.array(np.inf)
        grids = [list(m.values()) if flow == "species" else [m] for m in run.measures]
        densities = np.array([[grid.density for grid in frame] for frame in grids])
        return peers.low_waves(densities, grids[0][0].centers[0])

    return job


def tune(flow: str, side: str, exact: Array) -> partial[Job]:
    """The fewest unknowns that leave a share of the error to the steps, then the longest steps."""
    within = lambda share: lambda found: gap(found, exact) <= share * ERRORS[flow]
    cells = "cells", [32, 48, 64, 80, 96, 112, 128, 160, 192]
    if side == "pde":  # Each try compiles for a minute. The next count down misses both errors.
        return partial(peers.in_py_pde, flow, cells=112)
    sizes = cells if side == "FiniteVolume" else ("modes", [20, 24, 32, 40, 48, 64])
    make, steps = partial(ours, flow, side), ("rtol", [1e-2, 3e-3, 1e-3, 3e-4, 1e-4])
    if side == "jax":
        make, steps = partial(peers.in_jax, flow), ("steps", search.counts(1, 60, 1.4))
    finest = {steps[0]: steps[1][-1]}
    count = search.cheapest([(partial(make, **finest), *sizes)], within(0.8)).keywords[sizes[0]]
    return search.cheapest([(partial(make, **{sizes[0]: count}), *steps)], within(1))


def attracting(count: int) -> Job:
    """So many species that gather, and repel each other."""
    import scipy.stats as st

    import wgf
    from wgf import terms

    own: Any = {"temperature": 0.2, "terms": [terms.Radial(lambda r: -np.exp(-r * r))]}
    laws = (st.multivariate_normal([x, 0], 0.16) for x in (-0.7, 0.7))
    u, v = (wgf.Problem(space=wgf.Box((-3, 3), (-3, 3)), initial=law, **own) for law in laws)
    both = wgf.System({"u": u, "v": v}, [terms.Cross("u", "v", lambda r: np.exp(-r * r))])
    problem = u if count == 1 else both
    return lambda: wgf.solve(problem, wgf.FiniteVolume(192), [1.0], accuracy=False).steps


def cube() -> int:
    """The peak memory of a few steps of Cahn-Hilliard on 128^3 cells."""
    import wgf
    from wgf import terms

    problem = wgf.Problem(
        space=wgf.Torus(*[2 * np.pi] * 3),
        initial=lambda x: 0.5 + 0.03 * np.cos(2 * x[0] + x[1]) + 0.03 * np.sin(3 * x[2]),
        mass="initial",
        mobility=lambda rho: rho * (1 - rho),
        terms=[terms.Dirichlet(peers.STIFFNESS), terms.Internal(peers.well)],
    )
    wgf.solve(problem, wgf.FiniteVolume(128, step=1e-4), [1e-4], accuracy=False)
    return peak_resident()


def measure() -> Report:
    rows, lines = [], []
    for flow, error in ERRORS.items():
        with workers(*NAMES) as pool:
            exact = pool["jax"].call(_reference, flow)
            sides = {side: worker.call(tune, flow, side, exact) for side, worker in pool.items()}
            timed = race(sides, 2, pool)
        for side, (seconds, found) in timed.items():
            missed = require(gap(found, exact), error, NAMES[side])
            settings = search.settings(sides[side])
            lines.append((flow, NAMES[side], settings, f"{missed:.1e}", duration(seconds)))
        times = {side: seconds for side, (seconds, _) in timed.items()}
        own, peer = (min(pair, key=times.get) for pair in (list(NAMES)[:2], list(NAMES)[2:]))
        work = f"{'two species' if flow == 'species' else flow} on a torus, to {error:g}"
        rows.append(Row(f"{work}, by {NAMES[own]}", NAMES[peer], times[own], times[peer]))
    one, two = race({str(k): partial(attracting, k) for k in (1, 2)}, 12).values()
    with Worker() as worker:
        memory = worker.call(cube)
    method = f"""The species share the `Joint` (u + v)²/2. The error is the largest in the Fourier
        coefficients up to the 8th, against ETDRK4 on 128² modes. With `Cross`, two species cost
        {factor(two.seconds / one.seconds)} as much as one, on 192² cells. Cahn–Hilliard on 128³
        cells takes {size(memory)}."""
    table = Table(("flow", "side", "settings", "error", "time"), lines)
    return Report("Species and Cahn–Hilliard", method, rows, [table])


def _reference(flow: str) -> Array:
    return peers.in_jax(flow, 128, 200)()
