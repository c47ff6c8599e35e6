"""A polynomial network at infinite dimension, by LSODA on a right-hand side in NumPy.

With overlaps s = cos(angle), the residual in degree k is r_k = link_k - mean(a s^k), and the risk
is the sum of r_k^2 / 2.
"""

import numpy as np
from scipy.integrate import odeint

from benchmarks.inputs import Array
from benchmarks.worker import Job


def job(link: list[float], rate: float, a: Array, times: Array, tolerance: float) -> Job:
    count = len(a)

    def residuals(a: Array, s: Array) -> tuple[float, float, float]:
        return link[0] - a.sum() / count, link[1] - a @ s / count, link[2] - (a * s) @ s / count

    def velocity(y: Array, time: float) -> Array:
        a, s = y[:count], y[count:]
        r0, r1, r2 = residuals(a, s)
        outer, inner = r0 + s * (r1 + r2 * s), a * (1 - s * s) * (r1 + 2 * r2 * s)
        return np.concatenate([rate * outer, inner])

    def solve() -> Array:
        start = np.append(a, np.zeros(count))
        path = odeint(velocity, start, [0, *times], rtol=tolerance, atol=tolerance, mxstep=10**6)
        return np.array([np.square(residuals(y[:count], y[count:])).sum() / 2 for y in path[1:]])

    return solve
