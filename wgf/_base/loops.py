"""Loops over vectors, for kernels. numba's own operators make arrays, and compile slowly."""

from wgf._base.checks import Array
from wgf._base.jit import helper


@helper
def copy(source: Array, target: Array) -> None:
    """Fill `target` from the start of `source`."""
    for i in range(len(target)):
        target[i] = source[i]


@helper
def add(target: Array, scale: float, source: Array) -> None:
    """target += scale * source."""
    for i in range(len(target)):
        target[i] += scale * source[i]


@helper
def dot(a: Array, b: Array) -> float:
    """Over the length of `a`."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
