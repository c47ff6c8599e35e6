"""Rectangles: with walls, and periodic."""

from typing import Any, Self

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.geometry.space import Axis, Space
from wgf.geometry.spaces import Euclidean


class Box(Space):
    """A rectangle with walls that no mass crosses: ``Box((a, b), (c, d))``.

    It takes one pair of ends for each coordinate. Grids take up to three.
    """

    def __init__(self, *sides: tuple[float, float]) -> None:
        ends = checks.array(sides, "Box's sides")
        if ends.ndim != 2 or ends.shape[1] != 2:
            raise ValueError(
                "Box takes a pair of ends for each coordinate, as in Box((-1, 1), (0, 2)), but it "
                f"got {', '.join(map(repr, sides)) or 'none'}."
            )
        if (ends[:, 0] >= ends[:, 1]).any():
            a, b = ends[np.argmax(ends[:, 0] >= ends[:, 1])]
            raise ValueError(f"Each side of a Box must run upward, but one is ({a:g}, {b:g}).")
        self.sides = tuple((a, b) for a, b in ends.tolist())

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        return cls(*arguments["sides"])

    def __repr__(self) -> str:
        return f"Box({', '.join(map(str, self.sides))})"

    @property
    def size(self) -> int:
        return len(self.sides)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(Axis(*side) for side in self.sides)

    @property
    def corners(self) -> Array:
        return np.array(self.sides).T

    @property
    def walls(self) -> tuple[float, float]:
        return self.sides[0] if self.size == 1 else super().walls

    def require_inside(self, x: Array, name: str) -> Array:
        (low, high), inside = self.corners, self.retract(x)
        beyond = np.abs(x - inside).reshape(len(x), self.size) > 1e-6 * (high - low)
        if beyond.any():
            raise ValueError(f"{name} must lie in {self}, but one is at {x[beyond.any(1)][0]}.")
        return inside

    def retract(self, x: Array) -> Array:
        low, high = self.corners
        return np.clip(x, low, high)

    def within_walls(self, x: Array, v: Array) -> Array:
        low, high = self.corners
        return np.where(((x <= low) & (v < 0)) | ((x >= high) & (v > 0)), 0.0, v)

    def diffuse(self, x: Array, variance: float, noise: Array) -> Array:
        (low, high), x = self.corners, x + np.sqrt(variance) * noise
        out = (x < low) | (x > high)
        low, high = (np.broadcast_to(end, x.shape)[out] for end in (low, high))
        # A long step may be reflected more than once.
        folded = high - np.abs((x[out] - low) % (2 * (high - low)) - (high - low))
        x[out] = np.clip(folded, low, high)
        return x

    def squared_distances(self, x: Array, y: Array) -> Array:
        return Euclidean(self.size).squared_distances(x, y)

    def embedded(self, x: Array) -> Array:
        return x.reshape(len(x), -1)


class Torus(Space):
    """A periodic rectangle, from 0 to each of `lengths`. ``Torus(L)`` is a circle of length L."""

    def __init__(self, *lengths: float) -> None:
        if not lengths:
            raise ValueError("Torus takes a length for each coordinate, as in Torus(1, 1).")
        self.lengths = tuple(checks.number(x, "Each length of a Torus", above=0) for x in lengths)
        self.period = self.lengths[0] if len(lengths) == 1 else None

    def arguments(self) -> dict[str, Any]:
        return {"lengths": self.lengths}

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        return cls(*arguments["lengths"])

    def __repr__(self) -> str:
        return f"Torus({', '.join(map(str, self.lengths))})"

    @property
    def size(self) -> int:
        return len(self.lengths)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(Axis(0.0, length, periodic=True) for length in self.lengths)

    def wrap(self, x: Array) -> Array:
        lengths = np.array(self.lengths)
        return np.clip(x - lengths * np.floor(x / lengths), 0, lengths)

    def log(self, x: Array, y: Array) -> Array:
        return y - x - self.lengths * np.round((y - x) / self.lengths)

    def offsets(self, points: Array, weights: Array) -> Array:
        radii = np.array(self.lengths) / (2 * np.pi)
        means = np.einsum("i,i...", weights, np.exp(1j * points / radii))
        return self.log(radii * np.angle(means), points)

    def embedded(self, x: Array) -> Array:
        radii = np.array(self.lengths) / (2 * np.pi)
        angles = x.reshape(len(x), -1) / radii
        return np.hstack([radii * np.cos(angles), radii * np.sin(angles)])
