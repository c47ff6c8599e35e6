"""Where points live, and how they move there.

Points have shape (n,) on a one-dimensional space and (n, D) otherwise.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array

TURN = 2 * np.pi


def per_point(values: Array, points: Array) -> Array:
    """One value per point, shaped to multiply an array like `points`."""
    return values if points.ndim == 1 else values[:, None]


def row_dots(a: Array, b: Array) -> Array:
    """The inner product of each row of `a` with the same row of `b`."""
    return a * b if a.ndim == 1 else np.einsum("ij,ij->i", a, b)


class Space:
    """A flat space without walls. Subclasses override what differs."""

    @property
    def _size(self) -> int:
        """The number of coordinates of a point."""
        return 1

    @property
    def _walls(self) -> tuple[float, float]:
        """The walls of a one-dimensional space."""
        return -np.inf, np.inf

    @property
    def _ends(self) -> tuple[float, float]:
        """The range of a one-dimensional space's coordinate."""
        return self._walls

    @property
    def _bounded_line(self) -> bool:
        return bool(np.isfinite(self._ends).all())

    @property
    def _mobility(self) -> Any:
        """The inverse of the metric: a number, or one per coordinate."""
        return 1.0

    def _points(self, points: ArrayLike, name: str = "points") -> Array:
        """Check users' points. A single point counts as one row."""
        return self._shaped(checks.array(points, name), name)

    def _shaped(self, x: Array, name: str) -> Array:
        if self._size == 1 and (x.ndim < 2 or x.shape[1:] == (1,)):
            x = x.reshape(-1)
        elif x.shape == (self._size,):
            x = x[None]
        elif x.ndim != 2 or x.shape[1] != self._size:
            shape = "(n,)" if self._size == 1 else f"(n, {self._size})"
            raise ValueError(f"On {self}, {name} must have shape {shape}, but got {x.shape}.")
        return self._inside(x, name)

    def _inside(self, x: Array, name: str) -> Array:
        return x

    def _retract(self, x: Array) -> Array:
        """The nearest point of the space. Paths on the circle stay unwrapped."""
        return x

    def _wrap(self, x: Array) -> Array:
        return x

    def _diffuse(self, x: Array, variance: float, noise: Array) -> Array:
        """A Brownian step of this variance in each direction, from standard Gaussian noise."""
        return x + np.sqrt(variance) * noise

    def _tangent(self, x: Array, v: Array) -> Array:
        return v

    def _allowed(self, x: Array, v: Array) -> Array:
        """A tangent vector without the part that would cross a wall."""
        return v

    def _velocity(self, x: Array, gradient: Array) -> Array:
        return self._allowed(x, self._tangent(x, gradient * -self._mobility))

    def _log(self, x: Array, y: Array) -> Array:
        """The velocity at x of the geodesic that reaches y at time 1."""
        return y - x

    def _exp(self, x: Array, v: Array) -> Array:
        return self._retract(x + v)

    def _squares(self, v: Array) -> Array:
        """The squared length of each tangent vector."""
        return row_dots(v, v)

    def _cost(self, x: Array, y: Array) -> Array:
        """Squared distances between all pairs, free of cancellation."""
        from scipy.spatial.distance import cdist

        return cdist(x.reshape(len(x), -1), y.reshape(len(y), -1), "sqeuclidean")


@dataclass(frozen=True)
class Interval(Space):
    """The interval [a, b], with walls that no mass crosses."""

    a: float
    b: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "a", checks.number(self.a, "The left end a"))
        object.__setattr__(self, "b", checks.number(self.b, "The right end b", above=self.a))

    @property
    def _walls(self) -> tuple[float, float]:
        return self.a, self.b

    def _inside(self, x: Array, name: str) -> Array:
        low, high = x.min(initial=self.a), x.max(initial=self.b)
        if low == self.a and high == self.b:
            return x
        if max(self.a - low, high - self.b) > 1e-6 * (self.b - self.a):
            worst = low if self.a - low > high - self.b else high
            raise ValueError(f"{name} must lie in {self}, but one is at {worst:g}.")
        return self._retract(x)

    def _retract(self, x: Array) -> Array:
        return np.clip(x, self.a, self.b)

    def _diffuse(self, x: Array, variance: float, noise: Array) -> Array:
        x = super()._diffuse(x, variance, noise)
        out, length = (x < self.a) | (x > self.b), self.b - self.a
        x[out] = self._retract(self.b - np.abs((x[out] - self.a) % (2 * length) - length))
        return x

    def _allowed(self, x: Array, v: Array) -> Array:
        if x.min() > self.a and x.max() < self.b:
            return v
        return np.where(((x <= self.a) & (v < 0)) | ((x >= self.b) & (v > 0)), 0.0, v)


@dataclass(frozen=True)
class Circle(Space):
    """The circle of length 2 pi. Points are angles; solvers return them in [0, 2 pi]."""

    @property
    def _ends(self) -> tuple[float, float]:
        return 0.0, TURN

    def _wrap(self, x: Array) -> Array:
        return x % TURN

    def _log(self, x: Array, y: Array) -> Array:
        return y - x - TURN * np.round((y - x) / TURN)

    def _cost(self, x: Array, y: Array) -> Array:
        return self._log(x[:, None], y[None, :]) ** 2


@dataclass(frozen=True)
class Euclidean(Space):
    """All of R^dim."""

    dim: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "dim", checks.integer(self.dim, "dim"))

    @property
    def _size(self) -> int:
        return self.dim


@dataclass(frozen=True)
class Sphere(Space):
    """The unit sphere in R^dim, with the geodesic distance."""

    dim: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "dim", checks.integer(self.dim, "dim", least=2))

    @property
    def _size(self) -> int:
        return self.dim

    def _inside(self, x: Array, name: str) -> Array:
        norms = np.sqrt(row_dots(x, x))
        off = np.abs(norms - 1)
        if off.max(initial=0.0) > 1e-4:
            row = int(off.argmax())
            raise ValueError(
                f"On {self}, {name} must have length 1, but row {row} has length "
                f"{norms[row]:.6g}. Divide each row by its length."
            )
        return x if off.max(initial=0.0) < 1e-14 else x / norms[:, None]

    def _retract(self, x: Array) -> Array:
        return x / np.sqrt(row_dots(x, x))[:, None]

    def _geodesic_variance(self, variance: float) -> float:
        """The correction for curvature that makes a geodesic step weakly second order."""
        return variance / (1 + variance * (self.dim - 2) / 6)

    def _diffuse(self, x: Array, variance: float, noise: Array) -> Array:
        return self._exp(x, self._tangent(x, np.sqrt(self._geodesic_variance(variance)) * noise))

    def _tangent(self, x: Array, v: Array) -> Array:
        along = x * -row_dots(x, v)[:, None]
        along += v
        return along

    def _log(self, x: Array, y: Array) -> Array:
        v = self._tangent(x, y - x)
        sine, cosine = np.sqrt(row_dots(v, v)), row_dots(x, y)
        if (opposite := (sine < 1e-14) & (cosine < 0)).any():  # Every direction is a geodesic.
            axes = np.arange(self.dim) == np.abs(x[opposite]).argmin(1)[:, None]
            v[opposite] = 1e-20 * self._retract(self._tangent(x[opposite], axes))
            sine[opposite] = 1e-20
        return v * (np.arctan2(sine, cosine) / np.maximum(sine, 1e-300))[:, None]

    def _exp(self, x: Array, v: Array) -> Array:
        angle = np.sqrt(row_dots(v, v))[:, None]
        return self._retract(np.cos(angle) * x + np.sinc(angle / np.pi) * v)

    def _cost(self, x: Array, y: Array) -> Array:
        near, far = super()._cost(x, y), super()._cost(x, -y)
        return (2 * np.arctan2(np.sqrt(near), np.sqrt(far))) ** 2


@dataclass(frozen=True)
class Cylinder(Space):
    """Points (a, w): a real outer weight, then a point of `base`.

    The metric is da^2 / rate + dw^2, so a learns `rate` times as fast as w.
    """

    base: Space
    rate: float = 1.0

    @property
    def _size(self) -> int:
        return 1 + self.base._size

    @property
    def _mobility(self) -> Any:
        return np.append(self.rate, np.ones(self.base._size))

    def _inner(self, x: Array) -> Array:
        return x[:, 1] if self.base._size == 1 else x[:, 1:]

    def _inside(self, x: Array, name: str) -> Array:
        inner = self.base._inside(self._inner(x), f"the inner weights of {name}")
        return np.column_stack([x[:, 0], inner])

    def _retract(self, x: Array) -> Array:
        return np.column_stack([x[:, 0], self.base._retract(self._inner(x))])

    def _diffuse(self, x: Array, variance: float, noise: Array) -> Array:
        outer = x[:, 0] + np.sqrt(self.rate * variance) * noise[:, 0]
        inner = self.base._diffuse(self._inner(x), variance, self._inner(noise))
        return np.column_stack([outer, inner])

    def _tangent(self, x: Array, v: Array) -> Array:
        return np.column_stack([v[:, 0], self.base._tangent(self._inner(x), self._inner(v))])

    def _allowed(self, x: Array, v: Array) -> Array:
        return np.column_stack([v[:, 0], self.base._allowed(self._inner(x), self._inner(v))])

    def _log(self, x: Array, y: Array) -> Array:
        return np.column_stack([y[:, 0] - x[:, 0], self.base._log(self._inner(x), self._inner(y))])

    def _exp(self, x: Array, v: Array) -> Array:
        return np.column_stack([x[:, 0] + v[:, 0], self.base._exp(self._inner(x), self._inner(v))])

    def _squares(self, v: Array) -> Array:
        return row_dots(v, v / self._mobility)

    def _cost(self, x: Array, y: Array) -> Array:
        outer = np.subtract.outer(x[:, 0], y[:, 0]) ** 2 / self.rate
        return outer + self.base._cost(self._inner(x), self._inner(y))


_BY_NAME: dict[str, Any] = {
    kind.__name__: kind for kind in (Interval, Circle, Euclidean, Sphere, Cylinder)
}


def as_space(space: Any) -> Space:
    """Check a user's `space` argument."""
    if not isinstance(space, Space):
        raise TypeError(
            "space must be Interval(a, b), Circle(), Euclidean(dim) or Sphere(dim), "
            f"but it is {space!r}."
        )
    return space


def space_to_json(space: Any) -> dict[str, Any]:
    """A space as plain values."""
    values = {field.name: getattr(space, field.name) for field in fields(space)}
    nested = {k: space_to_json(v) for k, v in values.items() if isinstance(v, Space)}
    return {"name": type(space).__name__, **values, **nested}


def space_from_json(values: dict[str, Any]) -> Space:
    """The inverse of `space_to_json`."""
    arguments = {k: space_from_json(v) if isinstance(v, dict) else v for k, v in values.items()}
    return _BY_NAME[str(arguments.pop("name"))](**arguments)
