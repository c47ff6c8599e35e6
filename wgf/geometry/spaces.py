"""The library's spaces."""

from dataclasses import dataclass

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.geometry.space import Axis, Space, row_dots


def _squared_chords(x: Array, y: Array) -> Array:
    """Flat squared distances between all pairs, free of cancellation."""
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
    def walls(self) -> tuple[float, float]:
        return self.a, self.b

    def squared_distances(self, x: Array, y: Array) -> Array:
        return _squared_chords(x, y)

    def embedded(self, x: Array) -> Array:
        return x[:, None]


@dataclass(frozen=True)
class Circle(Space):
    """The circle of length 2 pi. Points are angles; solvers return them in [0, 2 pi]."""

    period = 2 * np.pi

    def embedded(self, x: Array) -> Array:
        return np.column_stack([np.cos(x), np.sin(x)])


@dataclass(frozen=True)
class Euclidean(Space):
    """All of R^dim."""

    dim: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "dim", checks.integer(self.dim, "dim"))

    @property
    def size(self) -> int:
        return self.dim

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (Axis(-np.inf, np.inf),) * self.dim

    def squared_distances(self, x: Array, y: Array) -> Array:
        return _squared_chords(x, y)

    def embedded(self, x: Array) -> Array:
        return x.reshape(len(x), -1)


@dataclass(frozen=True)
class Ball(Space):
    """The ball of this radius about the origin of R^dim, with a wall that no mass crosses."""

    dim: int
    radius: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "dim", checks.integer(self.dim, "A Ball's dim", least=2))
        object.__setattr__(self, "radius", checks.number(self.radius, "radius", above=0))

    @property
    def size(self) -> int:
        return self.dim

    def require_inside(self, x: Array, name: str) -> Array:
        if (farthest := np.sqrt(row_dots(x, x).max(initial=0))) > self.radius * (1 + 1e-6):
            raise ValueError(f"{name} must lie in {self}, but one is at the radius {farthest:g}.")
        return self.retract(x)

    def retract(self, x: Array) -> Array:
        lengths = np.sqrt(row_dots(x, x))
        if not (beyond := lengths > self.radius).any():
            return x
        # A little inside, so that round-off never takes a user's function beyond the wall.
        return x * np.where(beyond, (1 - 1e-15) * self.radius / (lengths + ~beyond), 1.0)[:, None]

    def within_walls(self, x: Array, v: Array) -> Array:
        touching = row_dots(x, x) >= self.radius**2 * (1 - 1e-13)
        return v - x * (touching * np.maximum(row_dots(x, v), 0) / self.radius**2)[:, None]

    def diffuse(self, x: Array, variance: float, noise: Array) -> Array:
        x, wall = x + np.sqrt(variance) * noise, self.radius
        out = (lengths := np.sqrt(row_dots(x, x))) > wall
        # A long step may be reflected more than once.
        folded = wall - np.abs((lengths[out] + wall) % (4 * wall) - 2 * wall)
        x[out] *= (folded / lengths[out])[:, None]
        return self.retract(x)

    def squared_distances(self, x: Array, y: Array) -> Array:
        return _squared_chords(x, y)

    def embedded(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Sphere(Space):
    """The unit sphere in R^dim, with the geodesic distance."""

    dim: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "dim", checks.integer(self.dim, "dim", least=2))

    @property
    def size(self) -> int:
        return self.dim

    @property
    def dimension(self) -> int:
        return self.dim - 1

    def require_inside(self, x: Array, name: str) -> Array:
        norms = np.sqrt(row_dots(x, x))
        off = np.abs(norms - 1)
        if off.max(initial=0.0) > 1e-4:
            row = int(off.argmax())
            raise ValueError(
                f"On {self}, {name} must have length 1, but row {row} has length "
                f"{norms[row]:.6g}. Divide each row by its length."
            )
        return x if off.max(initial=0.0) < 1e-14 else x / norms[:, None]

    def retract(self, x: Array) -> Array:
        return x / np.sqrt(row_dots(x, x))[:, None]

    def geodesic_variance(self, variance: float) -> float:
        """The variance that makes a geodesic step weakly second order.

        Brownian motion has E cos(distance) = exp(-(d - 1) v / 2). A geodesic step matches that to
        order v^2 once v is reduced by the factor 1 + (d - 2) v / 6.
        """
        return variance / (1 + variance * (self.dim - 2) / 6)

    def diffuse(self, x: Array, variance: float, noise: Array) -> Array:
        return super().diffuse(x, self.geodesic_variance(variance), noise)

    def tangent(self, x: Array, v: Array) -> Array:
        along = x * -row_dots(x, v)[:, None]
        along += v
        return along

    def log(self, x: Array, y: Array) -> Array:
        v = self.tangent(x, y - x)
        sine, cosine = np.sqrt(row_dots(v, v)), row_dots(x, y)
        if (opposite := (sine < 1e-14) & (cosine < 0)).any():  # Every direction is a geodesic.
            axes = np.arange(self.dim) == np.abs(x[opposite]).argmin(1)[:, None]
            v[opposite] = 1e-20 * self.retract(self.tangent(x[opposite], axes))
            sine[opposite] = 1e-20
        return v * (np.arctan2(sine, cosine) / np.maximum(sine, 1e-300))[:, None]

    def exp(self, x: Array, v: Array) -> Array:
        angle = np.sqrt(row_dots(v, v))[:, None]
        return self.retract(np.cos(angle) * x + np.sinc(angle / np.pi) * v)

    def squared_distances(self, x: Array, y: Array) -> Array:
        near, far = _squared_chords(x, y), _squared_chords(x, -y)
        return (2 * np.arctan2(np.sqrt(near), np.sqrt(far))) ** 2

    def embedded(self, x: Array) -> Array:
        return x
