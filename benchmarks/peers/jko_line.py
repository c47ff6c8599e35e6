"""JKO for the quadratic flow: POT's 1D distance inside SciPy's L-BFGS.

The unknowns are ordered nodes of fixed, graded masses, and the entropy comes from their gaps.
The steps are graded BDF2 steps, each started from an extrapolation.
"""

from collections.abc import Callable

import numpy as np
import ot
from scipy.linalg import cholesky_banded
from scipy.linalg.lapack import dtbtrs
from scipy.optimize import minimize
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

from benchmarks.inputs import Array
from benchmarks.quadratic import END, T, moments
from benchmarks.worker import Job

Objective = Callable[[Array], tuple[float, Array]]
_FLOOR = 1e-4  # Below this gap the logarithm goes on as a parabola, so a line search cannot fail.


def _objective(cells: Array, masses: Array, anchor: Array, tau: float) -> Objective:
    def objective(x: Array) -> tuple[float, Array]:
        gaps, mean = np.diff(x), masses @ x
        safe = np.maximum(gaps, _FLOOR)
        short = gaps / safe - 1
        entropy = -cells @ (np.log(safe) + short - short**2 / 2)
        cost = ot.wasserstein_1d(x, anchor, masses, masses, p=2, require_sort=False)
        gradient = masses * (2 * x - mean + (x - anchor) / tau)
        pressure = T * cells * (1 - short) / safe
        gradient[:-1] += pressure
        gradient[1:] -= pressure
        return masses @ x**2 - mean**2 / 2 + T * entropy + cost / (2 * tau), gradient

    return objective


def _minimise(objective: Objective, guess: Array, factor: Array, tolerance: float) -> Array:
    """In the variables u = factor (x - guess), for an upper banded `factor`."""
    place = lambda u: guess + dtbtrs(factor, u)[0]

    def scaled(u: Array) -> tuple[float, Array]:
        value, gradient = objective(place(u))
        return value, dtbtrs(factor, gradient, trans="T")[0]

    # L-BFGS-B's first move has length 1, so the unit is the length of the first gradient.
    unit = np.linalg.norm(scaled(np.zeros(len(guess)))[1])

    def in_units(v: Array) -> tuple[float, Array]:
        value, gradient = scaled(unit * v)
        return value / unit**2, gradient / unit

    options = {"ftol": 0, "gtol": tolerance / unit, "maxiter": 5000}
    best = minimize(in_units, np.zeros(len(guess)), jac=True, method="L-BFGS-B", options=options)
    return place(unit * best.x)


def job(nodes: int, tolerance: float, steps: int) -> Job:
    """The variables are scaled by the Cholesky factor of the Hessian's three bands."""
    threadpool_limits(1)  # BLAS threads only slow products this small.
    z = np.linspace(-5.5, 5.5, nodes)
    cells = np.diff(ndtr(z)) / (ndtr(z[-1]) - ndtr(z[0]))
    masses = np.convolve(cells, [0.5, 0.5])
    sizes = np.diff(END * np.linspace(0, 1, steps + 1) ** 1.7)

    def solve() -> tuple[Array, Array]:
        before = now = moments(0)[0] + moments(0)[1] * z
        for size, ratio in zip(sizes, sizes / np.append(np.inf, sizes[:-1])):
            tau, move = size * (1 + ratio) / (1 + 2 * ratio), now - before
            anchor, guess = now + ratio**2 / (1 + 2 * ratio) * move, now + ratio * move
            diagonal = masses * (2 + 1 / tau)
            links = T * cells / np.maximum(np.diff(guess), _FLOOR) ** 2
            factor = cholesky_banded([np.append(0, -links), diagonal + np.convolve(links, [1, 1])])
            objective = _objective(cells, masses, anchor, tau)
            before, now = now, _minimise(objective, guess, factor, tolerance)
        return now, cells

    return solve
