"""The Runge-Kutta-Chebyshev method of order 2 (Sommeijer, Shampine and Verwer, 1998).

It is explicit, but with s stages it is stable for real rates up to 0.65 s^2 over the step. A
gradient flow has such rates, so stiffness costs its square root, and no matrix is needed.
"""

import math
from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import in_place_kernel


def stages_for(stiffness: float) -> int:
    """Those that a step needs, given its length times the fastest rate."""
    return max(1 + int(math.sqrt(1 + 1.54 * stiffness)), 2)


def stiffness_for(stages: int) -> float:
    """The most that so many take."""
    return ((stages - 1) ** 2 - 1) / 1.54


@in_place_kernel
def _stage(older: Array, old: Array, rate: Array, first: Array, shares: tuple) -> None:
    for i in range(len(older)):
        older[i] = (
            shares[0] * older[i] + shares[1] * old[i] + shares[2] * rate[i] + shares[3] * first[i]
        )


def chebyshev_move(
    rates: Callable[[Array, float], Array], first: Array, h: float, stages: int
) -> Array:
    """What a step adds. ``rates(move, share of the step)`` is `first` at the start."""
    w0 = 1 + 2 / (13 * stages**2)
    j, root = np.arange(stages + 1), math.sinh(angle := math.acosh(w0))
    T, slope = np.cosh(j * angle), j * np.sinh(j * angle) / root
    bend = (j * j * T - w0 * slope) / root**2
    w1, b = slope[-1] / bend[-1], np.pad(bend[2:] / slope[2:] ** 2, (2, 0), "edge")
    shares = w1 * b * slope
    older, old = np.zeros(first.shape), h * b[1] * w1 * first
    for k in range(2, stages + 1):
        push = 2 * h * w1 * b[k] / b[k - 1]
        weights = -b[k] / b[k - 2], 2 * w0 * b[k] / b[k - 1], push, (b[k - 1] * T[k - 1] - 1) * push
        rate = rates(old, float(shares[k - 1]))
        _stage(older.ravel(), old.ravel(), rate.ravel(), first.ravel(), weights)
        older, old = old, older
    return old


def chebyshev_error(move: Array, first: Array, last: Array, h: float) -> Array:
    """An estimate of that of a step, from the rates at its two ends."""
    return 0.4 * h * (first + last) - 0.8 * move
