"""Sums over points and over degrees of Gegenbauer polynomials, in O(nL).

Points go in blocks that stay in cache, with the points innermost and four degrees to a pass.
"""

import math

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel
from wgf._base.threads import run_tasks, spans
from wgf.special import gegenbauer

_BLOCK = 512
_TASK = 32 * _BLOCK
_SINE = np.array([(-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1)])
_COSINE = np.array([(-1) ** k / math.factorial(2 * k) for k in range(10, -1, -1)])


@kernel
def _variable(x: Array, scale: float, shift: float, t: Array, slope: Array) -> None:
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
def _moments(x: Array, weights: Array, scale: float, shift: float, a: Array, b: Array) -> Array:
    sums = np.zeros(len(a))
    t, previous, current = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, len(x), _BLOCK):
        n = min(_BLOCK, len(x) - start)
        _variable(x[start : start + n], scale, shift, t, previous)
        block = weights[start : start + n]
        for i in range(n):
            previous[i], current[i] = 0.0, block[i]
        for k in range(0, len(a), 4):
            a0, a1, a2, a3 = a[k], a[k + 1], a[k + 2], a[k + 3]
            b0, b1, b2, b3 = b[k], b[k + 1], b[k + 2], b[k + 3]
            s0 = s1 = s2 = s3 = 0.0
            for i in range(n):
                q0 = current[i]
                q1 = a0 * t[i] * q0 - b0 * previous[i]
                q2 = a1 * t[i] * q1 - b1 * q0
                q3 = a2 * t[i] * q2 - b2 * q1
                previous[i], current[i] = q3, a3 * t[i] * q3 - b3 * q2
                s0, s1, s2, s3 = s0 + q0, s1 + q1, s2 + q2, s3 + q3
            sums[k] += s0
            sums[k + 1] += s1
            sums[k + 2] += s2
            sums[k + 3] += s3
    return sums


@kernel
def _clenshaw(
    x: Array, scale: float, shift: float, a: Array, b: Array, c: Array, chain: bool, out: Array
) -> None:
    t, slope = np.empty(_BLOCK), np.empty(_BLOCK)
    far, near = np.empty(_BLOCK), np.empty(_BLOCK)
    for start in range(0, len(x), _BLOCK):
        n = min(_BLOCK, len(x) - start)
        _variable(x[start : start + n], scale, shift, t, slope)
        for i in range(n):
            far[i] = near[i] = 0.0
        for k in range(len(c) - 4, -1, -4):
            a0, a1, a2, a3 = a[k], a[k + 1], a[k + 2], a[k + 3]
            b1, b2, b3, b4 = b[k + 1], b[k + 2], b[k + 3], b[k + 4]
            c0, c1, c2, c3 = c[k], c[k + 1], c[k + 2], c[k + 3]
            for i in range(n):
                y3 = c3 - b4 * far[i] + a3 * t[i] * near[i]
                y2 = c2 - b3 * near[i] + a2 * t[i] * y3
                y1 = c1 - b2 * y3 + a1 * t[i] * y2
                far[i], near[i] = y1, c0 - b1 * y2 + a0 * t[i] * y1
        block = out[start : start + n]
        for i in range(n):
            block[i] = near[i] * slope[i] if chain else near[i]


def padded(count: int) -> int:
    """The multiple of four that the kernels take for `count` degrees."""
    return -(-count // 4) * 4


class Basis:
    """The functions Q_l(t(x)), l < `count`: t is cos(x), or maps `interval` onto [-1, 1]."""

    def __init__(self, dim: float, count: int, interval: tuple[float, float] | None = None) -> None:
        self.dim, self.map = dim, (0.0, 0.0)
        if interval is not None:
            low, high = interval
            self.map = 2 / (high - low), (low + high) / (low - high)
        size = padded(count) + 4
        self._own, self._raised = (
            (1 / up, 1 / up - 1) for up in (gegenbauer.upward(d, size) for d in (dim, dim + 2))
        )
        self._factors = gegenbauer.derivative_factors(dim, size)

    def matrix(self, x: Array, count: int) -> Array:
        """Shape (count, len(x))."""
        t = self.map[0] * x + self.map[1] if self.map[0] else np.cos(x)
        return gegenbauer.polynomials(t, self.dim, count)

    def moments(self, x: Array, weights: Array, count: int) -> Array:
        """The weighted sum of each function. `count` is a multiple of four."""
        a, b = self._own
        if len(x) <= _TASK:
            return _moments(x, weights, *self.map, a[:count], b)
        task = lambda part: _moments(x[part], weights[part], *self.map, a[:count], b)
        return np.sum(run_tasks(task, spans(len(x), _TASK)), axis=0)

    def series(self, x: Array, coefficients: Array, derivative: bool = False) -> Array:
        """The sum of ``coefficients[l] * Q_l``, or its derivative in x."""
        a, b = self._raised if derivative else self._own
        if derivative:
            shifted = np.zeros(len(coefficients))
            shifted[:-1] = coefficients[1:] * self._factors[1 : len(coefficients)]
            coefficients = shifted
        out = np.empty(len(x))
        task = lambda part: _clenshaw(x[part], *self.map, a, b, coefficients, derivative, out[part])
        run_tasks(task, spans(len(x), _TASK))
        return out
