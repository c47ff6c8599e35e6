"""Orthonormal Hermite polynomials h_k = He_k / sqrt(k!), and Gaussian quadrature across kinks."""

import numpy as np
from numpy.polynomial.legendre import leggauss

from wgf._base.checks import Array
from wgf._base.jit import kernel

_NODES, _WEIGHTS = leggauss(16)
_REACH = 14.0  # |h_k| times the Gaussian density is below exp(-z^2 / 4), whatever k.


def panel_rule(edges: Array) -> tuple[Array, Array]:
    """Nodes and weights of the 16-point Gauss rule on each panel between `edges`."""
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + _NODES)).ravel(), (half * _WEIGHTS).ravel()


def gaussian_rule(breaks: Array, degree: int = 0) -> tuple[Array, Array]:
    """Nodes and weights for E[f(G) h_k(G)], k <= `degree`, with f smooth between `breaks`."""
    even = np.linspace(-_REACH, _REACH, 2 * int(_REACH * max(2, np.sqrt(degree) / 10)) + 1)
    z, weights = panel_rule(np.union1d(even, breaks[np.abs(breaks) < _REACH]))
    return z, weights * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


@kernel
def hermite_sums(z: Array, weighted: Array, count: int) -> Array:
    """The sums of ``weighted * h_k(z)`` for k < `count`."""
    sums = np.empty(count)
    previous, current = np.zeros(len(z)), weighted.copy()
    for k in range(count):
        total, down, up = 0.0, np.sqrt(k), 1 / np.sqrt(k + 1)
        for i in range(len(z)):
            total += current[i]
            previous[i] = (z[i] * current[i] - down * previous[i]) * up
        previous, current = current, previous
        sums[k] = total
    return sums


def hermite_series(coefficients: Array, z: Array) -> Array:
    """The sum of ``coefficients[k] * h_k(z)``."""
    total, previous, current = np.zeros(np.shape(z)), np.zeros(np.shape(z)), np.ones(np.shape(z))
    for k, coefficient in enumerate(coefficients):
        total += coefficient * current
        previous, current = current, (z * current - np.sqrt(k) * previous) / np.sqrt(k + 1)
    return total
