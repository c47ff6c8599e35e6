"""The coordinates that symmetric flows reduce to."""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Measure, trusted_atoms
from wgf.geometry.space import Space, row_dots
from wgf.geometry.spaces import Interval

ANGLES = Interval(0.0, np.pi)


def angle(w: Array) -> Array:
    """The angle between each row and the first axis, accurate at the poles too."""
    return np.arctan2(radius(w[:, 1:]), w[:, 0])


def radius(w: Array) -> Array:
    """The length of each row."""
    return np.sqrt(row_dots(w, w))


def outer_and_angle(points: Array) -> Array:
    """(a, angle of w) for each row (a, w)."""
    return np.column_stack([points[:, 0], angle(points[:, 1:])])


def latent(rank: int) -> str:
    """The name of (a, u, s), where u is the first `rank` of w, and s the length of the rest."""
    return f"latent {rank}"


_NAMED = {"angle": (angle, 1), "radius": (radius, 1), "outer and angle": (outer_and_angle, 2)}


def size(coordinate: str) -> int:
    """How many numbers the named coordinate is."""
    return _NAMED[coordinate][1] if coordinate in _NAMED else int(coordinate.split()[1]) + 2


def reduce(points: Array, coordinate: str) -> Array:
    """The named coordinate of full-space points."""
    if coordinate in _NAMED:
        return _NAMED[coordinate][0](points)
    kept = size(coordinate) - 1
    return np.column_stack([points[:, :kept], radius(points[:, kept:])])


def project(measure: Measure, coordinate: str, space: Space | None) -> Measure:
    """Carry a full-space measure to the named coordinate."""

    def projected(law: Measure) -> Measure:
        points, weights = law.nodes()
        return trusted_atoms(reduce(points, coordinate), weights, space)

    return measure.mapped(projected)


def onto_line(space: Space, coordinate: str | None) -> Callable[[Measure], Measure] | None:
    """What carries measures of this space to a line, if it or its named coordinate is one."""
    if space.size == 1:
        return lambda measure: measure
    if coordinate is None or size(coordinate) > 1:
        return None
    return lambda measure: project(measure, coordinate, None)


def lift(points: Array, coordinate: str, values: Array) -> Array:
    """Move full-space points to new values of the coordinate, along its gradient."""
    if coordinate == "radius":
        return points * (values / radius(points))[:, None]
    across = points[:, 1:] * (np.sin(values) / radius(points[:, 1:]))[:, None]
    return np.column_stack([np.cos(values), across])
