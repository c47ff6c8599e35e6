"""Sums over points and over degrees of Gegenbauer polynomials, in O(nL).

Even and odd degrees each obey a recurrence in t^2, so a series of one parity costs half as much.
Points go in blocks that stay in cache, with the points innermost and four terms to a pass.
"""

import math

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, kernel
from wgf._base.threads import run_tasks, spans
from wgf.numerics import gegenbauer

_BLOCK = 512
_TASK = 100 * _BLOCK
_SINE = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1)])
_COSINE = np.array([(-1) ** k / math.factorial(2 * k) for k in range(10, -1, -1)])


@helper
def variable(x: Array, scale: float, shift: float, t: Array, slope: Array) -> None:
    """t = scale * x + shift, or cos(x) on [0, pi] if `scale` is 0; and dt/dx."""
    if scale != 0:
        for i in range(len(x)):
            t[i], slope[i] = scale * x[i] + shift, scale
        return
    for i in range(len(x)):  # Polynomials vectorise, where libm does not.
        y = np.pi / 2 - x[i]
        square, sine, cosine = y * y, 0.0, 0.0
        for k in range(11):
            sine, cosine = sine * square + _SINE[k], cosine * square + _COSINE[k]
        t[i], slope[i] = sine * y, -cosine


@kernel
def _moments(
    x: Array,
    weights: Array,
    scale: float,
    shift: float,
    steps: Array,
    counts: tuple[int, int],
    sums: Array,
) -> None:
    t, square = np.empty(_BLOCK), np.empty(_BLOCK)
    previous, current = np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, len(x), _BLOCK):
        n, block = min(_BLOCK, len(x) - start), weights[start:]
        variable(x[start : start + n], scale, shift, t, previous)
        for parity in range(2):
            for i in range(n if counts[parity] else 0):
                square[i], previous[i] = t[i] * t[i], 0.0
                current[i] = block[i] * t[i] if parity else block[i]
            for k in range(parity, counts[parity], 8):
                a0, a1, a2, a3 = steps[k, 0], steps[k + 2, 0], steps[k + 4, 0], steps[k + 6, 0]
                e0, e1, e2, e3 = steps[k, 1], steps[k + 2, 1], steps[k + 4, 1], steps[k + 6, 1]
                b0, b1, b2, b3 = steps[k, 2], steps[k + 2, 2], steps[k + 4, 2], steps[k + 6, 2]
                s0 = s1 = s2 = s3 = 0.0
                for i in range(n):
                    u, q0 = square[i], current[i]
                    q1 = (a0 * u + e0) * q0 - b0 * previous[i]
                    q2 = (a1 * u + e1) * q1 - b1 * q0
                    q3 = (a2 * u + e2) * q2 - b2 * q1
                    previous[i], current[i] = q3, (a3 * u + e3) * q3 - b3 * q2
                    s0, s1, s2, s3 = s0 + q0, s1 + q1, s2 + q2, s3 + q3
                sums[k] += s0
                sums[k + 2] += s1
                sums[k + 4] += s2
                sums[k + 6] += s3


@kernel
def _reach(c: Array) -> tuple[int, int]:
    """For each parity, the multiple of 8 below which its terms end."""
    even = odd = 0
    for k in range(0, len(c), 2):
        even, odd = k // 8 * 8 + 8 if c[k] else even, k // 8 * 8 + 8 if c[k + 1] else odd
    return even, odd


@kernel
def _clenshaw(
    x: Array, scale: float, shift: float, steps: Array, c: Array, chain: bool, out: Array
) -> None:
    t, slope, counts = np.empty(_BLOCK), np.empty(_BLOCK), _reach(c)
    far, near = np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, len(x), _BLOCK):
        n = min(_BLOCK, len(x) - start)
        variable(x[start : start + n], scale, shift, t, slope)
        block = out[start : start + n]
        block[:] = 0.0
        for parity in range(2):
            if not counts[parity]:
                continue
            far[:], near[:] = 0.0, 0.0
            for k in range(counts[parity] - 8 + parity, -1, -8):
                a0, a1, a2, a3 = steps[k, 0], steps[k + 2, 0], steps[k + 4, 0], steps[k + 6, 0]
                e0, e1, e2, e3 = steps[k, 1], steps[k + 2, 1], steps[k + 4, 1], steps[k + 6, 1]
                b1, b2, b3, b4 = steps[k + 2, 2], steps[k + 4, 2], steps[k + 6, 2], steps[k + 8, 2]
                c0, c1, c2, c3 = c[k], c[k + 2], c[k + 4], c[k + 6]
                for i in range(n):
                    u = t[i] * t[i]
                    y3 = c3 - b4 * far[i] + (a3 * u + e3) * near[i]
                    y2 = c2 - b3 * near[i] + (a2 * u + e2) * y3
                    y1 = c1 - b2 * y3 + (a1 * u + e1) * y2
                    far[i], near[i] = y1, c0 - b1 * y2 + (a0 * u + e0) * y1
            for i in range(n):
                block[i] += near[i] * (t[i] if parity else 1.0) * (slope[i] if chain else 1.0)


def padded(count: int) -> int:
    """The multiple of 8 that the kernels take for `count` degrees."""
    return -(-count // 8) * 8


def _double_steps(dim: float, count: int) -> Array:
    """Rows (a, e, b), with Q_(l+2) = (a t^2 + e) Q_l - b Q_(l-2)."""
    up = gegenbauer.upward(dim, count + 1)
    down, a = 1 - up, 1 / (up[:-1] * up[1:])
    b = a * down[:-1] * np.append(0.0, down[:-2])
    return np.column_stack([a, 1 + b - a, b])  # Every Q_l is 1 at t = 1.


class Basis:
    """The functions Q_l(t(x)), l < `count`: t is cos(x), or maps `interval` onto [-1, 1]."""

    def __init__(self, dim: float, count: int, interval: tuple[float, float] | None = None) -> None:
        self.dim, self.map = dim, (0.0, 0.0)
        if interval is not None:
            low, high = interval
            self.map = 2 / (high - low), (low + high) / (low - high)
        size = padded(count) + 2
        self._own, self._raised = _double_steps(dim, size), _double_steps(dim + 2, size)
        self._factors = gegenbauer.derivative_factors(dim, size)

    def matrix(self, x: Array, count: int) -> Array:
        """Shape (count, len(x))."""
        t = self.map[0] * x + self.map[1] if self.map[0] else np.cos(x)
        return gegenbauer.polynomials(t, self.dim, count)

    def moments(self, x: Array, weights: Array, wanted: Array) -> Array:
        """The weighted sum of each function, at least where `wanted` is not 0."""
        counts = _reach(wanted)

        def task(part: slice) -> Array:
            sums = np.zeros(len(wanted))
            _moments(x[part], weights[part], *self.map, self._own, counts, sums)
            return sums

        return sum(run_tasks(task, spans(len(x), _TASK)), np.zeros(len(wanted)))

    def series(self, x: Array, coefficients: Array, derivative: bool = False) -> Array:
        """The sum of ``coefficients[l] * Q_l``, or its derivative in x."""
        steps, out = self._raised if derivative else self._own, np.empty(len(x))
        if derivative:
            shifted = np.zeros(len(coefficients))
            shifted[:-1] = coefficients[1:] * self._factors[1 : len(coefficients)]
            coefficients = shifted
        task = lambda part: _clenshaw(
            x[part], *self.map, steps, coefficients, derivative, out[part]
        )
        run_tasks(task, spans(len(x), _TASK))
        return out
