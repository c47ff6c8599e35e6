"""What a space is: where points live, and how they move there.

Points have shape (n,) on a one-dimensional space and (n, D) otherwise.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.threads import spans

#: The most coordinates that a grid may have.
GRID_DIMENSIONS = 3


def per_point(values: Array, points: Array) -> Array:
    """One value per point, shaped to multiply an array like `points`."""
    return values if points.ndim == 1 else values[:, None]


def row_dots(a: Array, b: Array) -> Array:
    """The inner product of each row of `a` with the same row of `b`."""
    return a * b if a.ndim == 1 else np.einsum("ij,ij->i", a, b)


def dot(a: Array, b: Array) -> float:
    """An inner product summed in a fixed order, which a threaded BLAS does not promise."""
    return float(np.einsum("i,i", a, b))


class Axis(NamedTuple):
    """One coordinate of a space that is a product of lines. A periodic one starts at 0."""

    low: float
    high: float
    periodic: bool = False
    mobility: float = 1.0


class Space:
    """A manifold that lies in R^size, with the metric sum of dx_k^2 / mobility_k.

    As it stands this is flat space without walls. A subclass sets `size`, and overrides what
    differs: `wrap` and `log` if coordinates are periodic; `retract`, `tangent`, `log` and `exp`
    if it is curved; `retract`, `within_walls` and `diffuse` if it has walls. A space with one
    coordinate measures arc length, and needs only its `walls` or its `period`.

    Its attributes are the arguments of its constructor, as in a dataclass. They are plain values,
    which a file stores and from which the space is made again.
    """

    #: Every subclass by its name, so that a file can name one.
    subclasses: ClassVar[dict[str, type["Space"]]] = {}
    #: The length of a one-dimensional space that closes on itself.
    period: float | None = None

    def __init_subclass__(cls) -> None:
        Space.subclasses[cls.stored_name()] = cls

    @classmethod
    def stored_name(cls) -> str:
        """The name in a file. A user's is marked, so that no later release can clash with it."""
        return cls.__name__ if cls.__module__.startswith("wgf.") else f"custom {cls.__name__}"

    def arguments(self) -> dict[str, Any]:
        """What the constructor was given."""
        if dataclasses.is_dataclass(self):
            return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.init}
        return dict(vars(self))

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        """The inverse of `arguments`."""
        return cls(**arguments)

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={value!r}" for name, value in self.arguments().items())
        return f"{type(self).__name__}({listed})"

    def __eq__(self, other: object) -> bool:
        return self is other or (type(self) is type(other) and repr(self) == repr(other))

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def size(self) -> int:
        """The number of coordinates of a point."""
        return 1

    @property
    def dimension(self) -> int:
        """The number of directions in which a point can move."""
        return self.size

    @property
    def mobility(self) -> Any:
        """The inverse of the metric: a number, or an array with one for each coordinate."""
        return 1.0

    @property
    def positive_mobility(self) -> Any:
        """The same for distances. A frozen coordinate, whose mobility is 0, counts as flat."""
        mobility = self.mobility
        return mobility + (mobility == 0)

    @property
    def walls(self) -> tuple[float, float]:
        """The walls of a one-dimensional space."""
        return -np.inf, np.inf

    @property
    def ends(self) -> tuple[float, float]:
        """The range of a one-dimensional space's coordinate."""
        return (0.0, self.period) if self.period else self.walls

    @property
    def is_bounded_line(self) -> bool:
        """Whether it is an interval or a circle."""
        return self.size == 1 and bool(np.isfinite(self.ends).all())

    @property
    def axes(self) -> tuple[Axis, ...] | None:
        """Its coordinates, if it is a product of lines and circles."""
        return (Axis(*self.ends, bool(self.period)),) if self.size == 1 else None

    @property
    def corners(self) -> Array:
        """The low end of each of the `axes`, and the high ends, as two rows."""
        return np.array([(axis.low, axis.high) for axis in self.axes or ()]).T

    @property
    def volume(self) -> float:
        """Its length or area if it is a product of intervals and circles, and otherwise inf."""
        return float(np.prod([a.high - a.low for a in self.axes])) if self.axes else np.inf

    @property
    def is_bounded(self) -> bool:
        """Whether it is a product of intervals and circles."""
        return self.volume < np.inf

    @property
    def is_box(self) -> bool:
        """Whether it is a bounded rectangle, with walls or periodic, that a `Grid` can cover."""
        return 1 < self.size <= GRID_DIMENSIONS and self.is_bounded

    # Users' points.

    def checked(self, points: ArrayLike, name: str = "points") -> Array:
        """Users' points as an array of points of this space. A single point counts as one row."""
        return self.shaped(checks.array(points, name), name)

    def shaped(self, x: Array, name: str) -> Array:
        """The same, for what is already an array of finite floats."""
        if self.size == 1 and (x.ndim < 2 or x.shape[1:] == (1,)):
            x = x.reshape(-1)
        elif x.shape == (self.size,):
            x = x[None]
        elif x.ndim != 2 or x.shape[1] != self.size:
            shape = "(n,)" if self.size == 1 else f"(n, {self.size})"
            raise ValueError(f"On {self}, {name} must have shape {shape}, but got {x.shape}.")
        return self.require_inside(x, name)

    def require_inside(self, x: Array, name: str) -> Array:
        """Refuse points off the space, and return the rest without their round-off."""
        a, b = self.walls
        if not self._has_walls or ((low := x.min(initial=a)), (high := x.max(initial=b))) == (a, b):
            return x
        if max(a - low, high - b) > 1e-6 * min(b - a, 1e6):  # More than float32 would lose.
            worst = low if a - low > high - b else high
            raise ValueError(f"{name} must lie in {self}, but one is at {worst:g}.")
        return self.retract(x)

    @property
    def _has_walls(self) -> bool:
        return self.walls != (-np.inf, np.inf)

    # Moving.

    def retract(self, x: Array) -> Array:
        """The nearest points of the space. Periodic coordinates are left unwrapped."""
        return x.clip(*self.walls) if self._has_walls else x

    def wrap(self, x: Array) -> Array:
        """Periodic coordinates, brought into their first period."""
        if not (period := self.period):
            return x
        return np.clip(x - period * np.floor(x / period), 0, period)  # Much quicker than %.

    def tangent(self, x: Array, v: Array) -> Array:
        """The part of each vector v that is tangent to the space at x."""
        return v

    def within_walls(self, x: Array, v: Array) -> Array:
        """Tangent vectors without the part that would cross a wall."""
        a, b = self.walls
        if not self._has_walls or (x.min() > a and x.max() < b):
            return v
        return np.where(((x <= a) & (v < 0)) | ((x >= b) & (v > 0)), 0.0, v)

    def velocity(self, x: Array, gradient: Array) -> Array:
        """The steepest descent of a function that has this gradient in the ambient coordinates."""
        return self.within_walls(x, self.tangent(x, gradient * -self.mobility))

    def log(self, x: Array, y: Array) -> Array:
        """The velocity at x of the shortest geodesic that reaches y at time 1."""
        return y - x - self.period * np.round((y - x) / self.period) if self.period else y - x

    def exp(self, x: Array, v: Array) -> Array:
        """Where the geodesic from x with velocity v is at time 1."""
        return self.retract(x + v)

    def diffuse(self, x: Array, variance: float, noise: Array) -> Array:
        """A Brownian step of this variance in each direction, from standard Gaussian noise."""
        step = np.sqrt(variance * self.mobility) * noise
        if not self._has_walls:
            return self.exp(x, self.tangent(x, step))
        (a, b), x = self.walls, x + step
        if x.min() >= a and x.max() <= b:
            return x
        out = (x < a) | (x > b)
        if np.isfinite(b - a):  # A long step may be reflected more than once.
            x[out] = self.retract(b - np.abs((x[out] - a) % (2 * (b - a)) - (b - a)))
        else:
            x[out] = 2 * self.retract(x[out]) - x[out]
        return x

    # Distances.

    def squared_norms(self, v: Array) -> Array:
        """The squared length of each tangent vector."""
        mobility = self.positive_mobility
        return row_dots(v, v if isinstance(mobility, float) and mobility == 1 else v / mobility)

    def squared_distances(self, x: Array, y: Array) -> Array:
        """Between each of x and each of y, shape (n, m)."""
        out = np.empty((len(x), len(y)))
        for rows in spans(len(x), max(1, 2**18 // y.size)):
            starts = np.repeat(x[rows], len(y), axis=0)
            ends = np.resize(y, starts.shape)
            out[rows] = self.squared_norms(self.log(starts, ends)).reshape(-1, len(y))
        return out

    def embedded(self, x: Array) -> Array | None:
        """Rows of a flat space whose distances never exceed this one's, if such are known."""
        return None

    def offsets(self, points: Array, weights: Array) -> Array:
        """The vector from the mean to each point; on a circle, from the mean direction."""
        mean = lambda values: np.einsum("i,i...", weights, values)
        if not self.period:
            return points - mean(points)
        scale = 2 * np.pi / self.period
        angle = np.arctan2(mean(np.sin(scale * points)), mean(np.cos(scale * points)))
        return self.log(angle / scale, points)


def as_space(space: Any) -> Space:
    """Check a user's `space` argument."""
    if not isinstance(space, Space):
        raise TypeError(
            "space must be Interval(a, b), Circle(), Box((a, b), (c, d)), Torus(L, M), "
            f"Euclidean(dim), Ball(dim, radius) or Sphere(dim), but it is {space!r}."
        )
    if space.size == 1 and space.mobility != 1:
        raise ValueError(
            f"{space} has one coordinate and the mobility {space.mobility}, but such a coordinate "
            "must be arc length. Rescale it, so that the mobility is 1."
        )
    return space
