"""A potential that is given by its values at the centres of even cells.

Along each axis it is the cubic spline through them, of order 4. A spline rings at a step, and
would dig a well before each wall of an image. So where the values are not smooth its slopes are
limited, and it then stays between them.
"""

from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.domain import confined
from wgf.geometry.space import Space
from wgf.numerics.piecewise import TERMS, Piecewise


def as_values(V: Any) -> Array:
    """Check a user's array for V, and copy it."""
    try:
        values = np.ma.filled(np.ma.array(V, dtype=np.float64, copy=True), np.nan)
    except (TypeError, ValueError):
        values = np.zeros(())
    if not (values.ndim and values.size) or np.iscomplexobj(V):
        raise TypeError(f"V must be a function, or an array of real values, but it is {V!r}.")
    if (bad := np.isnan(values) | (values == -np.inf)).any():
        raise ValueError(
            f"V's array has {values[bad][0]} at {np.argwhere(bad)[0].tolist()}. Give a number "
            "there, or inf for an obstacle."
        )
    if np.isinf(values).all():
        raise ValueError("V's array is inf everywhere, which leaves no room for any mass.")
    return values


class Image:
    """The interpolant of `values` over a bounded space.

    Attributes
    ----------
    closed
        The cells whose value is inf. For the interpolant they take that of the nearest open one.
    """

    def __init__(self, values: Array, space: Space) -> None:
        from scipy.interpolate import NdBSpline
        from scipy.ndimage import distance_transform_edt

        self.space, self.closed = space, np.isinf(values)
        _require_fits(values, space)
        if self.closed.any():
            values = values[tuple(distance_transform_edt(self.closed, None, False, True))]
        self.values, (self.low, high) = values, space.corners
        self.widths, knots = (high - self.low) / values.shape, []
        for k, axis in enumerate(space.axes or ()):
            values = np.moveaxis(_coefficients(np.moveaxis(values, k, 0), axis.periodic), 0, k)
            places = np.arange(-2, self.closed.shape[k] + 2) + 0.5
            knots.append(np.repeat(axis.low + self.widths[k] * places, 2))
        self.spline = NdBSpline(tuple(knots), values, 3)

    def _rows(self, points: Array) -> Array:
        return confined(self.space, points).reshape(len(points), self.space.size)

    def __call__(self, points: Array) -> Array:
        return self.spline(self._rows(points))

    def gradient(self, points: Array) -> Array:
        """At points with several coordinates."""
        x = self._rows(points)
        return np.column_stack([self.spline(x, nu=k) for k in np.eye(self.space.size, dtype=int)])

    def with_obstacles(self, points: Array) -> Array:
        """The interpolant, and inf in the closed cells."""
        places = ((self._rows(points) - self.low) / self.widths).astype(int)
        cells = np.clip(places, 0, np.array(self.closed.shape) - 1)
        return np.where(self.closed[tuple(cells.T)], np.inf, self(points))

    def obstacle_points(self) -> Array:
        """Points that fill the closed cells, at least 1,024 to a side."""
        parts = -(-1024 // np.array(self.closed.shape))
        places = np.argwhere(np.kron(self.closed, np.ones(parts, bool))) + 0.5
        points = self.low + self.widths / parts * places
        return points[:, 0] if self.space.size == 1 else points

    def table(self) -> Piecewise:
        """On a line, its cubics."""
        (low, high), count = self.space.ends, len(self.values)
        edges = np.concatenate([[low], low + self.widths * (np.arange(count) + 0.5), [high]])
        centres, halves = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
        powers = np.zeros((len(centres), TERMS))
        for k, factorial in enumerate((1, 1, 2, 6)):
            powers[:, k] = self.spline(centres[:, None], nu=[k]) * halves**k / factorial
        return Piecewise(edges, powers)


def _require_fits(values: Array, space: Space) -> None:
    if not space.is_bounded:
        raise ValueError(
            f"V is an array, whose cells must cover the space, but {space} is not an Interval, a "
            "Circle, a Box or a Torus. Use one of those, or give V as a function."
        )
    if values.ndim != space.size:
        raise ValueError(
            f"V's array needs one axis for each coordinate of {space}, but has shape "
            f"{values.shape}."
        )
    if space.size > 2 and np.isinf(values).any():
        raise ValueError(
            f"V's array has obstacles, which need a grid, but {space} has {space.size} "
            "coordinates. Put a large number in place of inf."
        )


def _limited(value: Array, trend: Array, most: float, slack: Array | float) -> Array:
    """The value, kept between 0 and `most` times the `trend`, or within `slack` of that."""
    return np.clip(value, np.minimum(most * trend, 0) - slack, np.maximum(most * trend, 0) + slack)


def _least(*values: Array) -> Array:
    """The one nearest to 0 if they have one sign, and otherwise 0."""
    return np.maximum(np.min(values, axis=0), 0) + np.minimum(np.max(values, axis=0), 0)


def _beyond(values: Array) -> Array:
    """One more value before the first: from a cubic, as far as the next differences agree."""
    change: Any = 0.0
    for order in range(min(3, max(len(values) - 3, int(len(values) > 1))), 0, -1):
        differences = np.diff(values[: order + 3], order, axis=0)
        trend = _least(*differences[-2:])
        change = _limited(differences[0], trend, 3, 3 * np.abs(change)) - change
    return values[0] - change


def _coefficients(values: Array, periodic: bool) -> Array:
    """Along the first axis, those of B-splines with a double knot at each centre and beyond."""
    from scipy.interpolate import CubicSpline

    count = len(values)
    if periodic:
        padded = values[np.arange(-3, count + 3) % count]
        spline = CubicSpline(np.arange(count + 1), padded[3:-2], bc_type="periodic")
    else:
        padded = values
        for _ in range(3):
            padded = np.concatenate([[_beyond(padded)], padded, [_beyond(padded[::-1])]])
        spline = CubicSpline(np.arange(-3, count + 3), padded)
    rises, bends = np.diff(padded, axis=0)[1:-1], np.diff(padded, 2, axis=0)
    # Three times the lesser rise keeps a cubic monotone. A smooth extremum gets more room.
    slack = np.abs(_least(bends[:-2], bends[1:-1], bends[2:]))
    slopes = _limited(spline(np.arange(-1, count + 1), 1), _least(rises[:-1], rises[1:]), 3, slack)
    pairs = np.stack([padded[2:-2] - slopes / 3, padded[2:-2] + slopes / 3], axis=1)
    return pairs.reshape(-1, *values.shape[1:])
