"""V = x^2 / 2 and U = (x - y)^2 / 2 at T = 0.5, from N(2, 0.04) on [-6, 6], up to t = 1."""

from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtr

from benchmarks.inputs import Array

T, WALL, END = 0.5, 6.0, 1.0


def moments(time: float) -> tuple[float, float]:
    """The mean and deviation of the exact solution, which stays Gaussian."""
    return 2 * np.exp(-time), np.sqrt(T / 2 + (0.04 - T / 2) * np.exp(-4 * time))


def exact_masses(cells: int, time: float) -> Array:
    mean, deviation = moments(time)
    return np.diff(ndtr((np.linspace(-WALL, WALL, cells + 1) - mean) / deviation))


def l1_error(masses: Array) -> float:
    """Of even cells at the end."""
    return float(np.abs(masses - exact_masses(len(masses), END)).sum())


@cache
def problem() -> Any:
    """The flow as a user would state it."""
    from scipy.stats import norm

    import wgf

    V, U = lambda x: x**2 / 2, lambda x, y: (x - y) ** 2 / 2
    space = wgf.Interval(-WALL, WALL)
    return wgf.Problem(V, U, space=space, initial=norm(*moments(0)), temperature=T)
