"""Gegenbauer polynomials Q_l on the sphere in R^d, scaled so that Q_l(1) = 1.

They obey t Q_l = up_l Q_(l+1) + (1 - up_l) Q_(l-1). At d = 2 they are Chebyshev's polynomials,
and at d = infinity they are the powers of t.
"""

import math

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel


def upward(dim: float, count: int) -> Array:
    """The recurrence's up_l = (l + d - 2) / (2l + d - 2), for l < `count`."""
    degree = np.arange(1.0, count)
    return np.concatenate([[1.0], 1 - degree / (2 * degree + dim - 2)])


def polynomials(t: Array, dim: float, count: int) -> Array:
    """Q_l(t) for l < `count`, with shape (count, len(t))."""
    return _polynomials(np.ascontiguousarray(t, dtype=np.float64), upward(dim, count))


@kernel
def _polynomials(t: Array, up: Array) -> Array:
    values = np.ones((len(up), len(t)))
    for k in range(len(up) - 1):
        for i in range(len(t)):
            values[k + 1, i] = (t[i] * values[k, i] - (1 - up[k]) * values[max(k - 1, 0), i]) / up[
                k
            ]
    return values


def from_powers(powers: Array, dim: float) -> Array:
    """The c_l with sum c_l Q_l(t) = sum powers[k] t^k.

    Horner's rule, which is stable at any d because the recurrence has positive coefficients.
    """
    return _horner(np.ascontiguousarray(powers, dtype=np.float64), upward(dim, len(powers) + 1))


@kernel
def _horner(powers: Array, up: Array) -> Array:
    count = len(powers)
    series, product = np.zeros(count + 1), np.zeros(count + 1)
    for k in range(count - 1, -1, -1):
        product[0] = powers[k] + (1 - up[1]) * series[1]
        for j in range(1, count - k):
            term = up[j - 1] * series[j - 1] + (1 - up[j + 1]) * series[j + 1]
            product[j] = term if abs(term) > 1e-200 else 0.0
        series, product = product, series
    return series[:count]


def derivative_factors(dim: float, count: int) -> Array:
    """The f_l with Q_l' = f_l Q_(l-1) in dimension d + 2, for l < `count`."""
    degree = np.arange(float(count))
    return degree * (1 + (degree - 1) / (dim - 1))


def half_gamma_ratio(x: float) -> float:
    """Gamma(x + 1/2) / Gamma(x), without the cancellation that log-gammas suffer at large x."""
    if x < 100:
        return math.gamma(x + 0.5) / math.gamma(x)
    return math.sqrt(x) * math.exp(-1 / (8 * x) + 1 / (192 * x**3) - 1 / (640 * x**5))


def relu_coefficients(dim: float, count: int) -> Array:
    """The c_l of E[relu(<w, x>) relu(<w', x>)] for unit w, w' and Gaussian x, in closed form.

    By Funk-Hecke, c_l = d N_l E[relu(u_1) Q_l(u_1)]^2, with N_l the number of harmonics of
    degree l. The means at l + 2 and l have the ratio -(l - 1) / (l + d + 1).
    """
    dim = min(dim, 1e30)
    k = np.arange(0.0, count - 2, 2)
    harmonics = (2 * k + dim + 2) / (2 * k + dim - 2) * (k + dim - 1) * (k + dim - 2)
    ratios = harmonics / ((k + 1) * (k + 2)) * ((k - 1) / (k + dim + 1)) ** 2
    series = np.zeros(count)
    series[::2] = dim / (4 * np.pi * half_gamma_ratio(dim / 2) ** 2) * np.cumprod([1.0, *ratios])
    series[1] = 0.25
    return series
