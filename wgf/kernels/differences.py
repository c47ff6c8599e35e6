"""Gradients by central differences, of order 4, with a step that shrinks near a kink.

With D(h) = (f(x + h) - f(x - h)) / 2h, the derivative is D(h) + (D(h) - D(2h)) / 3. Where D(h)
and D(2h) disagree, h is divided by 8. At a kink itself the result is the mean of the two slopes,
so atoms at the same point exert no force on each other. Beside a wall D(h) is one-sided.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import register_jitable

from wgf._base.checks import Array
from wgf.geometry.domain import confined, walls_along
from wgf.geometry.space import Space
from wgf.kernels.noise import Noise

#: ``f(values, rows)`` is a function at new values of the rows of its argument.
OnRows = Callable[[Array, Array], Array]
Walls = tuple[float, float]
_OPEN = -np.inf, np.inf
#: Where a function is read, in steps: away from the walls, and beside one.
_CENTRAL, _ONE_SIDED = np.array([[1, 2, -1, -2], [1, 2, 0, 4]])[..., None]
#: Row k gives the derivative at the k-th of seven even points.
_STENCILS = np.array(
    [np.linalg.inv(np.vander(np.arange(7.0) - k, increasing=True))[1] for k in range(7)]
)
#: The steps for a noisy function, as shares of a typical length.
_LONG_STEPS = 2.0 ** np.array([-13, -10, -7, -5, -4, -3, -2])


@register_jitable
def first_step(size: float) -> float:
    """A power of two, so that x + h is exact; longer far out, where the values are large.

    2^-11 is near eps^(1/5), at which round-off and the error of order 4 are equal.
    """
    return 2.0**-11 if not size > 256 else 2.0 ** (np.floor(np.log2(size)) - 19)


@register_jitable
def settled(near: Any, far: Any, size: Any, h: Any, first: Any) -> Any:
    """Whether D(h) and D(2h) agree to 1e-6, or to the round-off of values of this `size`.

    A value near 0 may be what is left of much larger terms, so `size` counts as 25 at least.
    Shrinking h would only magnify their round-off.
    """
    noise = 4e-15 * (size + 25) / h
    return (h < 2.0**-25 * first) | (abs(near - far) <= 1e-6 * abs(near) + noise)


def derivatives(f: OnRows, x: Array, walls: Walls = _OPEN) -> Array:
    """The derivative at each number of x, from values between the walls."""
    (low, high), slope, rows = walls, np.empty(len(x)), np.arange(len(x))
    longest = 2.0 ** np.floor(np.log2((high - low) / 8))
    h = first = min(first_step(np.abs(x).max(initial=0.0)), longest)
    read = lambda places, rows: f(places.ravel(), np.tile(rows, 4)).reshape(4, -1)
    while len(rows):
        p = x[rows]
        if low <= p.min() - 2 * h and p.max() + 2 * h <= high:
            ahead, second, back, last = read(p + h * _CENTRAL, rows)
            near, far = (ahead - back) / (2 * h), (second - last) / (4 * h)
        else:
            step = np.where(p + 2 * h > high, -h, h)
            central = (step > 0) & (p - 2 * h >= low)
            offsets = np.where(central, _CENTRAL, _ONE_SIDED)
            ahead, second, back, last = read(p + step * offsets, rows)
            near = np.where(central, ahead - back, 4 * ahead - 3 * back - second) / (2 * step)
            far = np.where(central, second - last, 4 * second - 3 * back - last) / (4 * step)
        slope[rows] = near + (near - far) / 3
        rows, h = rows[~settled(near, far, np.abs(ahead) + np.abs(near * p), h, first)], h / 8
    return slope


def _noisy_derivatives(f: OnRows, x: Array, walls: Walls, noise: Noise) -> Array:
    """Of order 6, from the longest step that agrees with every shorter one, within the noise."""
    (low, high), rows = walls, np.arange(len(x))
    length = min(max(noise.length, 1.0), 16 * noise.length, (high - low) / 2)
    h = 2.0 ** np.floor(np.log2(length)) * _LONG_STEPS[:, None]
    behind = np.minimum(np.fmax(3, 6 - np.floor((high - x) / h)), np.floor((x - low) / h))
    stencils = _STENCILS[np.nan_to_num(behind).astype(int)]
    points = x[:, None] + h[..., None] * (np.arange(7) - behind[..., None])
    values = f(points.ravel(), np.tile(np.repeat(rows, 7), len(h))).reshape(points.shape)
    found = np.sum(stencils * (values - values[..., :1]), axis=2) / h
    error = np.sum(np.abs(stencils) * noise.bound(values, points * found[..., None]), axis=2) / h
    least, most = np.maximum.accumulate(found - error), np.minimum.accumulate(found + error)
    best = np.maximum(np.sum(least <= most, axis=0) - 1, 0), rows
    return np.clip(found[best], least[best], most[best])


def partials(f: OnRows, points: Array, space: Space, noise: Noise | None = None) -> Array:
    """The gradient at each point, where f takes points. It is called within the space alone."""

    def along(k: int) -> Array:
        def shifted(values: Array, rows: Array) -> Array:
            if points.ndim == 1:
                return f(confined(space, values), rows)
            moved = points[rows]
            moved[:, k] = values
            return f(confined(space, moved), rows)

        x, walls = points if points.ndim == 1 else points[:, k], walls_along(space, k)
        if noise is None:
            return derivatives(shifted, x, walls)
        return _noisy_derivatives(shifted, x, walls, noise)

    points = space.retract(points)
    with np.errstate(all="ignore"):
        return along(0) if points.ndim == 1 else np.column_stack([*map(along, range(space.size))])


def gradients(
    f: Callable[[Array], Array], points: Array, space: Space, noise: Noise | None = None
) -> Array:
    """The gradient at each point, of a function from an array of points to one value for each."""
    if points.ndim == 1:  # At a wall itself, f may be like x log x.
        points = np.clip(points, space.walls[0] + 1e-9, space.walls[1] - 1e-9)
    return partials(lambda x, _: f(x), points, space, noise)
