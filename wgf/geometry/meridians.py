"""A ball and a sphere as families of rings: the orbits of the rotations that a reduction keeps.

A ring is a sphere about the origin of a ball, or a parallel about the first axis of a sphere. Its
coordinate is the radius or the angle. The turn is the angle on a ring from its point on the
meridian.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.polynomial.legendre import leggauss

from wgf._base.checks import Array
from wgf.geometry import symmetry
from wgf.geometry.laws import uniform_directions
from wgf.geometry.spaces import Ball, Interval, Sphere


class Meridian:
    """That of a space. `line` is the range of its `coordinate`, and `reach` the longest chord."""

    def __init__(self, space: Ball | Sphere) -> None:
        self.space, self.curved = space, isinstance(space, Sphere)
        self.coordinate = "angle" if self.curved else "radius"
        self.line = Interval(0, space.radius) if isinstance(space, Ball) else symmetry.ANGLES
        self.reach = 2.0 if self.curved else 2 * self.line.b

    def points(self, s: Array, turn: Array | float = 0.0) -> Array:
        """Those at these coordinates and turns, as rows."""
        s, turn = (x.ravel() for x in np.broadcast_arrays(s, turn))
        size = np.sin(s) if self.curved else s
        columns = [np.cos(s)] * self.curved + [size * np.cos(turn), size * np.sin(turn)]
        points = np.zeros((len(s), self.space.dim))
        points[:, :3][:, : len(columns)] = np.transpose(columns[: self.space.dim])
        return points

    def tangents(self, s: Array) -> Array:
        """The unit vectors along the meridian."""
        return self.points(s + np.pi / 2 if self.curved else np.ones(len(s)))

    def scattered(self, s: Array, rng: np.random.Generator) -> Array:
        """A uniform point of each of these rings."""
        directions = uniform_directions(len(s), self.space.dim, rng)
        return symmetry.lift(directions, self.coordinate, s)

    def probes(self, count: int) -> tuple[Array, Array]:
        """Coordinates across the line and close to its ends, and a point of each ring."""
        near = np.geomspace(1e-4, 0.3, count // 8)
        shares = np.concatenate([np.linspace(0, 1, count)[1:-1], near, 1 - near])
        s = self.line.b * shares
        return s, self.scattered(s, np.random.default_rng(0))

    def holds(self, function: Callable[[Array], Array], count: int, noise: float = 0.0) -> bool:
        """Whether a function of an array of points depends on the coordinate alone."""
        s, points = self.probes(count)
        with np.errstate(all="ignore"):
            found, expected = function(points), function(self.points(s))
        size = np.abs(expected).max(where=np.isfinite(expected), initial=0)
        return bool(np.allclose(found, expected, 1e-9, 1e-11 * size + noise, equal_nan=True))

    @cached_property
    def turns(self) -> tuple[Array, Array]:
        """A rule for the mean over a ring. It crowds toward the turn 0, where rings are close."""
        if (power := self.space.dim - 2 - self.curved) < 0:  # A ring of a circle is two points.
            return np.array([0, np.pi]), np.full(2, 0.5)
        even = np.linspace(0, np.pi, max(int(2 * power**0.5), 8) + 1)
        edges, (x, w) = np.union1d(even, even[1] * 0.4 ** np.arange(22)), leggauss(8)
        half = np.diff(edges)[:, None] / 2
        turns = (edges[:-1, None] + half * (1 + x)).ravel()
        weights = (half * w).ravel() * np.sin(turns) ** power
        return turns[weights > 1e-100], weights[weights > 1e-100] / weights.sum()

    def chords(self, s: Array, t: Array) -> tuple[Array, Array]:
        """The shortest, with a sign, and the longest between each two rings."""
        near, far = np.subtract.outer(s, t), np.add.outer(s, t)
        return (2 * np.sin(near / 2), 2 * np.sin(far / 2)) if self.curved else (near, far)

    def chord_slopes(self, s: Array, t: Array) -> tuple[Array | float, Array | float]:
        """Their derivatives in s."""
        if not self.curved:
            return 1.0, 1.0
        return np.cos(np.subtract.outer(s, t) / 2), np.cos(np.add.outer(s, t) / 2)

    def mean(self, W: Callable[[Array], Array], near: Array, far: Array) -> Array:
        """That of a function of the chord, over two rings with these chords."""
        total, low, span = np.zeros(near.shape), near * near, far * far - near * near
        for turn, weight in zip(*self.turns):
            total += weight * W(np.sqrt(low + span * np.sin(turn / 2) ** 2))
        return total
