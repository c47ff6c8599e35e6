"""Losses of outputs f against targets y, compiled. A loss is given by its place in LOSSES."""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import in_place_kernel, ordered_helper

#: The smooth losses that take each output by itself.
SEPARABLE = "square", "logistic", "exponential"
LOSSES = (*SEPARABLE, "softmax", "hinge", "huber")
_SQUARE, _LOGISTIC, _EXPONENTIAL, _SOFTMAX, _HINGE, _HUBER = range(6)


@ordered_helper
def to_slopes(loss: int, f: Array, y: Array) -> float:
    """Replace f by the loss's gradient in it, and return the loss, summed over the outputs."""
    total = 0.0
    if loss == _SOFTMAX:  # The top output is kept apart, so that a tiny loss has its digits.
        top, rest = 0, 0.0
        for k in range(len(f)):
            top = k if f[k] > f[top] else top
        highest = f[top]
        for k in range(len(f)):
            total -= y[k] * (f[k] - highest)
            f[k] = np.exp(f[k] - highest)
            rest += f[k] * (k != top)
        for k in range(len(f)):
            f[k] = (1 - y[k]) - rest / (1 + rest) if k == top else f[k] / (1 + rest) - y[k]
        return total + np.log1p(rest)
    for k in range(len(f)):
        margin = y[k] * f[k]
        if loss == _SQUARE:
            f[k] -= y[k]
            total += f[k] * f[k] / 2
        elif loss == _HINGE:
            total += 0.0 if margin >= 1 else 1 - margin
            f[k] = 0.0 if margin >= 1 else -y[k]
        elif loss == _HUBER:
            gap = f[k] - y[k]
            f[k] = 1.0 if gap > 1 else -1.0 if gap < -1 else gap
            total += f[k] * (gap - f[k] / 2)
        elif loss == _EXPONENTIAL:
            total += np.exp(-margin)
            f[k] = -y[k] * np.exp(-margin)
        else:
            odds = np.exp(-abs(margin))
            total += np.log1p(odds) - (margin if margin < 0 else 0.0)
            f[k] = -y[k] * (1.0 if margin < 0 else odds) / (1 + odds)
    return total


@in_place_kernel
def row_slopes(loss: int, f: Array, y: Array, values: Array) -> None:
    """`to_slopes` for each row, whose loss goes to `values`."""
    for i in range(len(f)):
        values[i] = to_slopes(loss, f[i], y[i])
