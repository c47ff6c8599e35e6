"""The least value of a potential: by a scan on a bounded line, and by descents elsewhere."""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.space import Space, per_point
from wgf.kernels.base import Field

#: The values and gradients of a function at an array of points.
Landscape = Callable[[Array], Field]


def grid(low: float, high: float, extra: Array) -> Array:
    """8,000 even points, and those of `extra` that lie among them."""
    return np.union1d(np.linspace(low, high, 8001), extra[(low < extra) & (extra < high)])


def scan(landscape: Landscape, low: float, high: float, extra: Array) -> float:
    """The least value on the `grid`, and in a zoom on its 8 lowest dips."""
    x = grid(low, high, extra)
    values, gaps = landscape(x).values, np.diff(x, prepend=low, append=high)
    padded = np.pad(values, 1, constant_values=np.inf)
    dips = np.flatnonzero((values <= padded[:-2]) & (values <= padded[2:]))
    dips = dips[np.argsort(values[dips])[:8]]
    centres, width = x[dips], np.maximum(gaps[dips], gaps[dips + 1])[:, None]
    for _ in range(8):
        x = np.clip(centres[:, None] + width * np.linspace(-1, 1, 17), low, high)
        values = landscape(x.ravel()).values.reshape(x.shape)
        centres, width = x[np.arange(len(x)), values.argmin(1)], width / 8
    return float(values.min())


def descend(landscape: Landscape, space: Space, candidates: Array) -> float:
    """The least value that gradient descent finds from 32 candidates; -inf if it runs away."""
    order = np.argsort(landscape(candidates).values)
    x = candidates[np.union1d(order[:16], order[:: max(1, len(order) // 16)])]
    _, values, gradient = landscape(x)
    steps, limit = np.full(len(x), 0.5), 1e3 * (1 + np.abs(candidates).max())
    for _ in range(300):
        velocity = space.velocity(x, gradient)
        if (steps * space.squared_norms(velocity)).max() < 1e-15 * np.abs(values).max() + 1e-30:
            break
        with np.errstate(all="ignore"):
            trial = space.retract(x + per_point(steps, x) * velocity)
            field = landscape(trial)
        better = field.values < values
        x, values = np.where(per_point(better, x), trial, x), np.where(better, field.values, values)
        gradient = np.where(per_point(better, x), field.gradient, gradient)
        steps *= np.where(better, 1.5, 0.3)
        if np.abs(x[values.argmin()]).max() > limit and _still_falling(landscape, x, values):
            return -np.inf
        steps[np.abs(x).reshape(len(x), -1).max(1) > limit] = 0
    return float(values.min())


def _still_falling(landscape: Landscape, x: Array, values: Array) -> bool:
    """Whether the lowest point, far out, owes much of its depth to its last doubling."""
    lowest = values.min()
    return bool(landscape(x[[values.argmin()]] / 2).values[0] - lowest > 0.1 * abs(lowest))
