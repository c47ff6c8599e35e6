"""Measures: weighted points, and piecewise constant densities.

Solvers work on laws, whose mass is 1. A problem of another mass scales what it hands out.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf.geometry.mesh import Mesh, Part, cell_nodes
from wgf.geometry.space import Space, as_space


def as_probabilities(values: ArrayLike, shape: tuple[int, ...], name: str) -> Array:
    """Check a user's weights or masses."""
    p = np.atleast_1d(checks.array(values, name))
    if p.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, but they have shape {p.shape}.")
    if p.min() < -1e-15:
        raise ValueError(f"{name} must not be negative, but entry {p.argmin()} is {p.min():g}.")
    total = p.sum()
    if abs(total - 1) > 1e-6:  # Wide enough for float32.
        raise ValueError(f"{name} must sum to 1, but they sum to {total:.7g}. Divide by the sum.")
    return np.maximum(p, 0.0) / (1.0 if abs(total - 1) < 1e-14 else total)


class Ramps(NamedTuple):
    """A quantile function in pieces: each spreads a mass evenly from a low point to a high one."""

    mass: Array
    low: Array
    high: Array


class Measure(ABC):
    """`Atoms`, `Cells` or `Grid`, whose weights or masses sum to `mass`."""

    #: Every kind of measure by its name, so that a file can name one.
    subclasses: ClassVar[dict[str, type["Measure"]]] = {}
    space: Space | None
    mass = 1.0

    def __init_subclass__(cls) -> None:
        Measure.subclasses.setdefault(cls.__name__, cls)

    @classmethod
    @abstractmethod
    def layout(cls, coordinates: int) -> dict[str, tuple[str, ...]]:
        """The arrays that make up such a measure, each with the names of its axes."""

    def arrays(self) -> dict[str, Array]:
        """The arrays by name, as a file stores them."""
        return {name: getattr(self, name) for name in self.layout(self.coordinates)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], space: Space | None) -> Self:
        """The inverse of `arrays`. It neither checks nor copies them."""
        measure = cls.__new__(cls)
        vars(measure).update(arrays, space=space)
        return measure

    @property
    @abstractmethod
    def coordinates(self) -> int:
        """The number of coordinates of a point."""

    @abstractmethod
    def nodes(self) -> tuple[Array, Array]:
        """Points and weights that integrate smooth functions."""

    @abstractmethod
    def on(self, space: Space) -> Self:
        """The same measure, checked against `space` and carrying it."""

    def scaled(self, mass: float) -> Self:
        """The measure of the same shape with this mass."""
        if (mass := checks.number(mass, "mass", above=0)) == self.mass:
            return self
        *_, (name, masses) = (arrays := self.arrays()).items()
        other = self.from_arrays(arrays | {name: masses * (mass / self.mass)}, self.space)
        other.mass = mass
        return other

    def law(self) -> Self:
        """That of mass 1."""
        return self if self.mass == 1 else self.scaled(1.0)

    def laws(self) -> "list[tuple[float, Measure]]":
        """For each species, its share of the mass and its law."""
        return [(1.0, self.law())]

    def mapped(self, change: "Callable[[Measure], Measure]") -> "Measure":
        """With the law of each species changed, and its mass kept."""
        return change(self.law()).scaled(self.mass)

    def ramps(self, period: float | None = None) -> Ramps:
        """The quantile function on a line. On a circle it starts within the first period."""
        raise ValueError(f"{self} is not on a line, so it has no quantile function.")

    def spread(self) -> float:
        """The root mean square distance to the mean; on a circle, to the mean direction."""
        points, weights = self.law().nodes()
        offsets = (self.space or Space()).offsets(points, weights)
        return float(np.sqrt(np.sum(np.einsum("i,i...", weights, offsets**2))))

    def expect(self, f: Callable[[Array], ArrayLike]) -> Any:
        """The mean of `f`, which is called once on an array of points."""
        points, weights = self.law().nodes()
        values = np.asarray(f(points))
        if values.ndim and len(values) != len(points):
            raise ValueError(
                f"f got {len(points)} points, as an array of shape {points.shape}, but returned "
                f"shape {values.shape}. It must return one value for each row."
            )
        if not values.ndim:
            _require_a_mean(f, points, weights, values)
        elif points.shape == (len(points),) * 2 and len(np.asarray(f(points[1:]))) == len(points):
            raise ValueError(_ONE_POINT)
        mean = np.einsum("i,i...", weights, values) if values.ndim else values * 1.0
        return mean.item() if mean.ndim == 0 else mean


_ONE_POINT = (
    "f is called once on the whole array of points, and must return one value for each row, but it "
    "is written for a single point. Give it an axis, as in np.linalg.norm(w, axis=1) or w[:, 0]."
)


def _require_a_mean(f: Callable[[Array], Any], points: Array, weights: Array, value: Array) -> None:
    """One number for all the points is right only if it is a constant, or their mean."""
    each = lambda rows: np.array([f(points[k : k + 1]) for k in rows])
    if np.allclose(each(range(0, len(points), -(-len(points) // 8))), value, rtol=1e-12, atol=0):
        return
    if not np.isclose(weights @ each(range(len(points))), value, rtol=1e-9, atol=1e-14):
        raise ValueError(_ONE_POINT)


class Atoms(Measure):
    """Weighted points.

    Parameters
    ----------
    points
        Shape (n,) in one dimension and (n, D) otherwise.
    weights
        Shape (n,), not negative, with sum 1. Equal by default.
    space
        The space that the points lie in. Without one, distances are flat.
    """

    def __init__(
        self, points: ArrayLike, weights: ArrayLike | None = None, space: Space | None = None
    ) -> None:
        x = np.atleast_1d(checks.array(points, "points"))
        if x.ndim > 2 or not x.size:
            raise ValueError(f"points must have shape (n,) or (n, D), but got {x.shape}.")
        if space is not None:
            x = as_space(space).checked(x)
        self.points: Array = (x[:, 0] if x.shape[1:] == (1,) else x).copy()
        n = len(self.points)
        self.weights = (
            np.full(n, 1 / n) if weights is None else as_probabilities(weights, (n,), "weights")
        )
        self.space = space

    @classmethod
    def layout(cls, coordinates: int) -> dict[str, tuple[str, ...]]:
        return {"points": ("atom", "coordinate"), "weights": ("atom",)}

    def __repr__(self) -> str:
        return f"Atoms(n={len(self.points)}, space={self.space})"

    @property
    def coordinates(self) -> int:
        return self.points[0].size

    def nodes(self) -> tuple[Array, Array]:
        return self.points, self.weights

    def on(self, space: Space) -> Self:
        if self.space == space:
            return self
        points = space.shaped(self.points, "points")
        return self.from_arrays({"points": points, "weights": self.weights}, space)

    def ramps(self, period: float | None = None) -> Ramps:
        points, weights = self.points % period if period else self.points, self.weights
        if weights.min() == weights.max():
            points = np.sort(points)
            return Ramps(weights, points, points)
        order = np.argsort(points, kind="stable")
        return Ramps(weights[order], points[order], points[order])


class Density(Measure):
    """A density that is constant on the cells of a `mesh`, which have the `masses`."""

    masses: Array

    @cached_property
    def mesh(self) -> Mesh:
        """The cells."""
        return Mesh(tuple(x for name, x in self.arrays().items() if name != "masses"), self.space)

    @property
    def coordinates(self) -> int:
        return self.masses.ndim

    @property
    def volumes(self) -> Array:
        """The width, the area or the volume of each cell."""
        return self.mesh.volumes

    @property
    def density(self) -> Array:
        """Mass over volume, for each cell."""
        if self.mesh.has_no_sliver:
            return self.masses / self.volumes
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.masses > 0, self.masses / self.volumes, 0.0)

    def with_masses(self, masses: Array) -> Self:
        """The same cells with other masses, which are neither checked nor copied."""
        cells = object.__new__(type(self))
        vars(cells).update(vars(self), masses=masses, mesh=self.mesh)
        return cells

    def part(self, box: Part) -> Self:
        """The cells in a box, whose masses are not scaled."""
        edges = [x[part.start : part.stop + 1] for x, part in zip(self.mesh.edges, box)]
        return self.from_arrays(dict(zip(self.arrays(), [*edges, self.masses[box]])), self.space)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.arrays(), "space": self.space, "mass": self.mass}


class Cells(Density):
    """A density that is constant on each of n cells of a line.

    Parameters
    ----------
    edges
        Shape (n + 1,), increasing. A cell of no width is an atom.
    masses
        Shape (n,), not negative, with sum 1.
    space
        A one-dimensional space. On the circle, the edges span one turn at most.
    """

    def __init__(self, edges: ArrayLike, masses: ArrayLike, space: Space | None = None) -> None:
        x = checks.array(edges, "edges")
        if x.ndim != 1 or len(x) < 2:
            raise ValueError(f"edges must be a flat list of 2 or more, but have shape {x.shape}.")
        if (widths := np.diff(x)).min() < 0:
            k = int(widths.argmin())
            raise ValueError(f"edges must increase, but {x[k]:g} is followed by {x[k + 1]:g}.")
        period = None if space is None else as_space(space).period
        if period and x[-1] - x[0] > period * (1 + 1e-6):
            raise ValueError(
                f"On {space}, edges may span one turn, {period:g}, but they span {x[-1] - x[0]:g}."
            )
        self.edges: Array = (x if space is None else space.checked(x, "edges")).copy()
        self.masses = as_probabilities(masses, (len(x) - 1,), "masses")
        self.space = space

    @classmethod
    def layout(cls, coordinates: int) -> dict[str, tuple[str, ...]]:
        return {"edges": ("edge",), "masses": ("cell",)}

    def __repr__(self) -> str:
        return f"Cells(n={len(self.masses)}, space={self.space})"

    @property
    def centers(self) -> Array:
        """The midpoint of each cell."""
        return (self.edges[1:] + self.edges[:-1]) / 2

    def nodes(self) -> tuple[Array, Array]:
        points, shares = cell_nodes(self.edges)
        return points.ravel(), np.outer(shares, self.masses).ravel()

    def on(self, space: Space) -> Self:
        if space.size != 1:
            raise ValueError(f"The measure is one-dimensional, but the space is {space}.")
        return self if self.space == space else type(self)(self.edges, self.masses, space)

    def ramps(self, period: float | None = None) -> Ramps:
        edges = self.edges - (period * (self.edges[0] // period) if period else 0.0)
        return Ramps(self.masses, edges[:-1], edges[1:])


def normalised_weights(weights: Array, logs: Array) -> Array:
    """``weights * exp(logs)``, scaled to sum 1 without overflow."""
    with np.errstate(divide="ignore"):
        logs = logs + np.log(weights)
    scaled = np.exp(logs - logs.max())
    return scaled / scaled.sum()


def first_law(measure: Measure) -> Measure:
    """That of its first species, which shows what kind of measure they all are."""
    return measure.laws()[0][1]


def atoms_in(measure: Measure) -> int:
    """The number of its nodes; with species, the most that one has."""
    return max(len(law.nodes()[1]) for _, law in measure.laws())


def trusted_atoms(points: Array, weights: Array, space: Space | None) -> Atoms:
    """Atoms from arrays that need neither a check nor a copy."""
    return Atoms.from_arrays({"points": points, "weights": weights}, space)


def trusted_cells(edges: Array, masses: Array, space: Space | None) -> Cells:
    """Cells from arrays that need neither a check nor a copy."""
    return Cells.from_arrays({"edges": edges, "masses": masses}, space)


def as_measure(measure: Any, name: str = "measure") -> Measure:
    """Check a user's `measure` argument."""
    if not isinstance(measure, Measure):
        raise TypeError(
            f"{name} must be wgf.Atoms, wgf.Cells or wgf.Grid, but it is a "
            f"{type(measure).__name__}. Wrap an array of points as "
            "wgf.Atoms(points), or take run.measures[-1]."
        )
    return measure
