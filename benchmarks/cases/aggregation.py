"""Aggregation and porous-medium diffusion in the plane, at equal L1 error."""

from functools import partial

import numpy as np
from scipy.interpolate import RectBivariateSpline

from benchmarks import search
from benchmarks.inputs import Array
from benchmarks.peers import aggregation
from benchmarks.peers.aggregation import END, WALL, T
from benchmarks.report import Report, Row, Table, duration, require
from benchmarks.timing import race, workers
from benchmarks.worker import Job

ERROR, FINE = 1e-3, 360
_CELLS = list(range(72, 122, 2))


def ours(cells: int, rtol: float) -> Job:
    import wgf

    edges, density = np.linspace(-WALL, WALL, cells + 1), aggregation.first_density(cells)
    problem = wgf.Problem(
        terms=[wgf.terms.Radial(lambda r: -np.exp(-r * r / 2))],
        space=wgf.Box((-WALL, WALL), (-WALL, WALL)),
        initial=wgf.Grid((edges, edges), density / density.sum()),
        temperature=T,
        exponent=2,
    )
    solver = wgf.FiniteVolume(cells, rtol=rtol)
    return lambda: wgf.solve(problem, solver, [END], accuracy=False).measures[-1].masses


def reference() -> Array:
    return ours(FINE, 1e-5)()


def l1_error(masses: Array, exact: Array) -> float:
    """Against the reference's mass in the same cells, from a spline of its running sums."""
    fine, coarse = (np.linspace(0, 1, len(m) + 1) for m in (exact, masses))
    sums = RectBivariateSpline(fine, fine, np.pad(exact.cumsum(0).cumsum(1), (1, 0)))
    return float(np.abs(masses - np.diff(np.diff(sums(coarse, coarse), axis=0), axis=1)).sum())


def tune(side: str, exact: Array) -> partial[Job]:
    good = lambda masses: l1_error(masses, exact) <= ERROR
    if side == "wgf":
        makers = [partial(ours, rtol=rtol) for rtol in (1.5e-3, 1e-3, 7e-4, 3e-4)]
    else:
        makers = [partial(aggregation.in_jax, lag=lag) for lag in (20, 50, 100)]
    return search.cheapest([(make, "cells", _CELLS) for make in makers], good)


def measure() -> Report:
    with workers("wgf", "jitted JAX", "py-pde") as pool:
        exact = pool["wgf"].call(reference)
        sides = {side: pool[side].call(tune, side, exact) for side in ("wgf", "jitted JAX")}
        sides["py-pde"] = partial(aggregation.in_py_pde, **sides["jitted JAX"].keywords)
        timed = race(sides, 9, pool)
    lines = []
    for side, (seconds, masses) in timed.items():
        error = require(l1_error(masses, exact), ERROR, f"{side}'s density")
        lines.append((side, search.settings(sides[side]), f"{error:.1e}", duration(seconds)))
    best = min(("jitted JAX", "py-pde"), key=lambda side: timed[side].seconds)
    work = f"aggregation-diffusion in the plane, to L1 error {ERROR:.0e}"
    method = f"""Two bumps merge under W = −exp(−r²/2) and the diffusion {T} Δρ², up to t = {END:g}.
        The reference is `FiniteVolume` on {FINE}² cells, which the peers thus check. They take
        Euler's steps at the limit of stability, and convolve by the FFT. They renew the convolution
        once in `lag` steps, and measure no balance. Each side tabulates W beforehand. wgf's steps
        are implicit, so they lengthen as the flow slows down, where the peers' cost is in step with
        the end time. This flow has fronts. On a smooth periodic one, a spectral code needs far
        fewer unknowns than any of these."""
    row = Row(work, best, timed["wgf"].seconds, timed[best].seconds)
    table = Table(("side", "settings", "L1 error", "time"), lines)
    return Report("Aggregation and diffusion in the plane", method, [row], [table])
