"""The Hermite series of tanh, computed without the library."""

import numpy as np

from benchmarks.inputs import Array


def tanh_powers(count: int = 200) -> Array:
    """E tanh(G) tanh(G') as a power series in the correlation of two standard Gaussians."""
    z, width = np.linspace(-40, 40, 8001, retstep=True)
    weighted = np.tanh(z) * np.exp(-z * z / 2) * width / np.sqrt(2 * np.pi)
    before, hermite, powers = np.zeros_like(z), np.ones_like(z), np.zeros(count)
    for k in range(count):
        powers[k] = (weighted @ hermite) ** 2 if k % 2 else 0.0
        before, hermite = hermite, (z * hermite - np.sqrt(k) * before) / np.sqrt(k + 1)
    return powers


def gegenbauer(powers: Array, dim: int) -> Array:
    """The same series in Gegenbauer polynomials with Q(1) = 1, by Horner's rule."""
    degree, series = np.arange(len(powers)), np.zeros(len(powers))
    down = degree / (2 * degree + dim - 2)
    for power in powers[::-1]:
        series = np.roll(series * (1 - down), 1) + np.roll(series * down, -1)
        series[0] += power
    return series
