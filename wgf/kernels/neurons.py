"""An activation in compiled loops: by a formula that vectorises, or else from its table."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import herme2poly

from wgf._base.checks import Array
from wgf._base.jit import ordered_helper
from wgf._base.products import use_all_lanes
from wgf.activations.activation import Activation, Hermite
from wgf.numerics.piecewise import on_panel

RAYS, _HINGES, _TANH, _POWERS, _WAVE, _TABLE = range(6)
#: The kind and the numbers of those with a formula. See `activate`.
_FORMULAS = {
    "relu": (RAYS, [0, 1]),
    "abs": (RAYS, [-1, 1]),
    "linear": (RAYS, [1, 1]),
    "ramp": (_HINGES, [-2.5, 0, 0.5, 10, 1.5, -10]),
    "tanh": (_TANH, [1, 0]),
    "sigmoid": (_TANH, [0.5, 0.5]),
    "sin": (_WAVE, [1, 0]),
    "cos": (_WAVE, [0, 1]),
}
_MOST_POWERS = 8
#: Pade's 2^r = (even + odd) / (even - odd), by rising powers. It is exact in floats for |r| < 1/2.
_PADE = np.array([math.comb(6, k) / math.perm(12, k) * math.log(2) ** k for k in range(7)])
#: Adding this rounds to a whole number n, and leaves the exponent of 2^(n-1) in the lowest bits.
_ROUNDER = 1.5 * 2.0**52 + 1022


class Compiled(NamedTuple):
    """An activation's kind and numbers, or `Piecewise.packed`. It holds for |z| up to `reach`."""

    kind: int
    numbers: Array
    reach: float = np.inf
    edges: Array = np.empty(0)
    rows: Array = np.empty((0, 0))
    first: Array = np.empty(0, np.intp)


@lru_cache(32)
def compiled(activation: Activation, reach: float = 0.0) -> Compiled:
    """The fastest form that holds out to `reach`."""
    if activation.known in _FORMULAS:
        kind, numbers = _FORMULAS[activation.known]
        return Compiled(kind, np.array(numbers, np.float64))
    if isinstance(activation, Hermite) and len(series := activation.coefficients) <= _MOST_POWERS:
        powers = herme2poly(series / np.sqrt([math.factorial(k) for k in range(len(series))]))
        return Compiled(_POWERS, np.pad(powers, (0, _MOST_POWERS - len(powers))))
    table = activation.table(reach)
    if 0 < len(hinges := table.hinges.ravel()) <= 6:
        return Compiled(_HINGES, np.pad(hinges, (0, 6 - len(hinges))), float(table.edges[-1]))
    return Compiled(_TABLE, np.empty(0), float(table.edges[-1]), *table.packed)


@ordered_helper
def _tanh(scale: float, level: float, z: Array, value: Array, slope: Array) -> None:
    """By (E - 1) / (E + 1) with E = 2^n 2^r, which merges with Pade's quotient into one division.

    The turns of three short loops overlap better than those of a long one. Each loop leaves its
    two results in `value` and `slope`.
    """
    rate = 2 * scale / math.log(2)
    for i in range(len(value)):
        power = rate * (80.0 if abs(z[i]) > 80 else abs(z[i]))
        rounded = np.float64(power + _ROUNDER)
        value[i] = power - (rounded - _ROUNDER)
        slope[i] = np.int64(rounded.view(np.int64) << 52).view(np.float64) - 0.5
    for i in range(len(value)):
        r, half = value[i], slope[i]  # half is (2^n - 1) / 2.
        even = _PADE[0] + r * r * (_PADE[2] + r * r * (_PADE[4] + r * r * _PADE[6]))
        odd = r * (_PADE[1] + r * r * (_PADE[3] + r * r * _PADE[5]))
        both = half * (even + odd)
        value[i], slope[i] = both + odd, both + even
    for i in range(len(value)):
        t = math.copysign(scale, z[i]) * (value[i] / slope[i])
        value[i], slope[i] = level + t, scale * scale - t * t


@ordered_helper
def activate(activation: Compiled, z: Array, value: Array, slope: Array) -> bool:
    """Fill in the first ``len(value)`` values and slopes, or return False if a z is out of reach.

    The numbers of rays are the slopes on either side of 0. Those of hinges are a line's intercept
    and slope, and the place and turn of two kinks. Those of a tanh are s and c, in s tanh(s z) + c.
    Those of a wave multiply sin and cos.
    """
    use_all_lanes()
    kind, c, reach, count = activation.kind, activation.numbers, activation.reach, len(value)
    outside = 0
    for i in range(count if reach < np.inf else 0):
        outside += not abs(z[i]) <= reach
    if outside:
        return False
    if kind == RAYS:
        below, above = c[0], c[1]
        for i in range(count):
            x = z[i]
            rise = above if x > 0 else below
            value[i], slope[i] = rise * x, rise
    elif kind == _HINGES:
        level, rise, left, first, right, second = c[0], c[1], c[2], c[3], c[4], c[5]
        for i in range(count):
            x = z[i]
            one, two = first if x > left else 0.0, second if x > right else 0.0
            value[i] = level + rise * x + (one * (x - left) + two * (x - right))
            slope[i] = rise + one + two
    elif kind == _TANH:
        _tanh(c[0], c[1], z, value, slope)
    elif kind == _POWERS:
        c0, c1, c2, c3, c4, c5, c6, c7 = c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7]
        for i in range(count):
            x = z[i]
            value[i] = c0 + x * (c1 + x * (c2 + x * (c3 + x * (c4 + x * (c5 + x * (c6 + x * c7))))))
            high = 4 * c4 + x * (5 * c5 + x * (6 * c6 + x * (7 * c7)))
            slope[i] = c1 + x * (2 * c2 + x * (3 * c3 + x * high))
    elif kind == _WAVE:
        for i in range(count):
            sine, cosine = np.sin(z[i]), np.cos(z[i])
            value[i], slope[i] = c[0] * sine + c[1] * cosine, c[0] * cosine - c[1] * sine
    else:
        edges, rows, bins = activation.edges, activation.rows, activation.first
        scale = (len(bins) - 1) / (2 * reach)
        for i in range(count):
            p = np.uint64(bins[np.uint64((z[i] + reach) * scale)])
            while z[i] > edges[p + np.uint64(1)]:
                p += np.uint64(1)
            value[i], slope[i] = on_panel(rows, p, z[i])  # type: ignore[arg-type]
    return True
