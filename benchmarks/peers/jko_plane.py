"""JKO in the plane: ot.emd in turn with SciPy's L-BFGS, until the plan stays put.

V = (x^2 + 2 y^2) / 2, and U = exp(-r^2 / 2) at the distance r.
"""

import numpy as np
import ot
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from benchmarks.inputs import Array, cloud
from benchmarks.worker import Job

_STIFFNESS = np.array([1.0, 2.0])


def _objective(flat: Array, anchor: Array, tau: float) -> tuple[float, Array]:
    """n tau times the step's objective, whose Hessian is then near the identity."""
    x, ones = flat.reshape(anchor.shape), np.ones((len(anchor), 1))
    half = -np.sum(x * x, axis=1, keepdims=True) / 2
    left, right, moments = (
        np.hstack([x, half, ones]),
        np.hstack([x, ones, half]),
        np.hstack([x, ones]),
    )
    sums = np.zeros((len(x), 3))
    for start in range(0, len(x), 100):  # The upper triangle, in strips that stay in cache.
        stop = start + 100
        kernel = left[start:stop] @ right[start:].T
        np.exp(kernel, out=kernel)
        sums[start:stop] += kernel @ moments[start:]
        sums[stop:] += kernel[:, 100:].T @ moments[start:stop]
    sums /= len(x)
    energy = np.sum(_STIFFNESS * x * x) / 2 + sums[:, 2].sum() / 2
    force = _STIFFNESS * x + sums[:, :2] - sums[:, 2:] * x
    return tau * energy + np.sum((x - anchor) ** 2) / 2, (tau * force + x - anchor).ravel()


def job(count: int, step: float, steps: int, tolerance: float) -> Job:
    threadpool_limits(1)  # BLAS threads only slow products this small.
    weights, options = np.full(count, 1 / count), {"ftol": 0, "gtol": tolerance}

    def proximal(anchor: Array, x: Array) -> Array:
        while True:
            best = minimize(
                _objective, x.ravel(), (anchor, step), "L-BFGS-B", True, options=options
            )
            x = best.x.reshape(anchor.shape)
            plan = ot.emd(weights, weights, cdist(anchor, x, "sqeuclidean"), numItermax=10**7)
            if np.array_equal(match := plan.argmax(1), np.arange(count)):
                return x
            x = x[match]

    def solve() -> Array:
        before = now = cloud(count)
        for _ in range(steps):
            before, now = now, proximal(now, 2 * now - before)
        return now

    return solve
