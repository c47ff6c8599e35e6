"""Kernels of a cosine t, on a row of cosines and in a form that vectorises.

A function of a row puts the kernel in k, and its derivative in the place of t.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from wgf._base.checks import Array
from wgf._base.jit import helper

#: A series is cut where the rest is below this.
TOLERANCE = 1e-12


def _arccos_ratio(count: int) -> Callable[[float], float]:
    """arccos(t) / sqrt(1 - t) on [0, 1], from this many powers of t - 1/2."""
    exact = lambda u: np.arccos(u + 0.5) / np.sqrt(0.5 - u)
    powers = Chebyshev.interpolate(exact, count - 1, (-0.5, 0.5)).convert(kind=Polynomial).coef

    def ratio(t: float) -> float:
        """Even and odd powers go in two chains, which the processor overlaps."""
        u = t - 0.5
        even, odd = powers[count - 2], powers[count - 1]
        for n in range(count - 4, -1, -2):
            even, odd = even * (u * u) + powers[n], odd * (u * u) + powers[n + 1]
        return even + odd * u

    ratio.__qualname__ += str(count)  # Compiled code is linked by name.
    return helper(ratio)


_fine, _quick = _arccos_ratio(16), _arccos_ratio(12)  # Good to 2e-14 and to 3e-11.


@helper
def relu_slopes(t: Array) -> None:
    for j in range(len(t)):
        size = min(abs(t[j]), 1.0)
        angle = np.sqrt(1 - size) * _quick(size) * (0.5 / np.pi)
        t[j] = 0.5 - angle if t[j] > 0 else angle


@helper
def relu_row(t: Array, k: Array) -> None:
    for j in range(len(t)):
        size = min(abs(t[j]), 1.0)
        root = np.sqrt(1 - size)
        angle = root * _fine(size) * (0.5 / np.pi)
        slope = 0.5 - angle if t[j] > 0 else angle
        k[j], t[j] = root * np.sqrt(1 + size) * (0.5 / np.pi) + slope * t[j], slope


@helper
def arcsine_row(t: Array, k: Array) -> None:
    for j in range(len(t)):
        size = min(abs(t[j]), 1 - 1e-16)
        value = 1 - np.sqrt(1 - size) * _fine(size) * (2 / np.pi)
        k[j] = value if t[j] > 0 else -value
        t[j] = (2 / np.pi) / np.sqrt((1 - size) * (1 + size))


@helper
def powers_row(
    t: Array, k: Array, c: Array, count: int, odd: bool, slopes: bool, work: Array
) -> None:
    """A power series, four terms to a pass. If `odd`, `c` holds the odd terms alone."""
    x, slope = work[0], work[1]
    for j in range(len(t)):
        x[j], k[j], slope[j] = t[j] * t[j] if odd else t[j], 0.0, 0.0
    for n in range(count - 4, -1, -4):
        c0, c1, c2, c3 = c[n], c[n + 1], c[n + 2], c[n + 3]
        for j in range(0 if slopes else len(t)):
            k[j] = (((k[j] * x[j] + c3) * x[j] + c2) * x[j] + c1) * x[j] + c0
        for j in range(len(t) if slopes else 0):
            u, value = x[j], k[j]
            derivative, value = slope[j] * u + value, value * u + c3
            derivative, value = derivative * u + value, value * u + c2
            derivative, value = derivative * u + value, value * u + c1
            slope[j], k[j] = derivative * u + value, value * u + c0
    if odd:
        for j in range(len(t)):
            k[j], t[j] = k[j] * t[j], k[j] + 2 * x[j] * slope[j]
    else:
        for j in range(len(t)):
            t[j] = slope[j]


@helper
def terms(t: Array, tails: Array, odd: bool) -> int:
    """How many terms this row needs: the rest is at most tails[n] |t|^(n - 1)."""
    largest = np.int64(0)
    for j in range(len(t)):  # An integer maximum vectorises, and orders magnitudes as floats do.
        largest = max(largest, np.float64(t[j]).view(np.int64) & 0x7FFFFFFFFFFFFFFF)
    size = min(np.int64(largest).view(np.float64), 1.0)
    stride = size**8 if odd else size**4
    power = stride if odd else size**3
    for count in range(4, len(tails), 4):
        if tails[count] * power < TOLERANCE:
            return count
        power *= stride
    return len(tails)
