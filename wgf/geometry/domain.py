"""Keeping the points at which users' functions are called within their space."""

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.space import Space


def confined(space: Space, points: Array) -> Array:
    """The nearest points of the space, in their first period.

    The stage of a step, or a difference, may lie just beyond a wall or off a sphere.
    """
    return space.wrap(space.retract(points))


def walls_along(space: Space, axis: int) -> tuple[float, float]:
    """The walls on one coordinate, as far as they are known."""
    if space.axes is None or space.axes[axis].periodic:
        return -np.inf, np.inf
    return space.axes[axis][:2]


def near_an_edge(space: Space, points: Array, reach: float) -> Array:
    """Whether a move of this length in one coordinate takes each point out of its first period.

    Or through a wall, or off a curved space.
    """
    x = points.reshape(len(points), space.size)
    if space.axes is not None:
        low, high = space.corners
        return ((x < low + reach) | (x > high - reach)).any(1)
    if type(space).wrap is Space.wrap and type(space).retract is Space.retract:
        return np.zeros(len(x), bool)
    moves = reach * np.vstack([np.eye(space.size), -np.eye(space.size)])
    return np.any([(confined(space, x + move) != x + move).any(1) for move in moves], axis=0)
