"""Probability measures: weighted points, and piecewise constant densities."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf.geometry.spaces import TURN, Circle, Space, as_space


def _probabilities(values: ArrayLike, count: int, name: str) -> Array:
    p = np.atleast_1d(checks.array(values, name))
    if p.shape != (count,):
        raise ValueError(f"{name} must have shape ({count},), but they have shape {p.shape}.")
    if p.min() < -1e-15:
        raise ValueError(f"{name} must not be negative, but entry {p.argmin()} is {p.min():g}.")
    total = p.sum()
    if abs(total - 1) > 1e-6:  # Wide enough for float32.
        raise ValueError(f"{name} must sum to 1, but they sum to {total:.7g}. Divide by the sum.")
    return np.maximum(p, 0.0) / (1.0 if abs(total - 1) < 1e-14 else total)


class Measure:
    """A probability measure: `Atoms` or `Cells`."""

    space: Space | None

    def _nodes(self) -> tuple[Array, Array]:
        """Points and weights that integrate smooth functions."""
        raise NotImplementedError

    def expect(self, f: Callable[[Array], ArrayLike]) -> Any:
        """The mean of `f`, which is called once on an array of points."""
        points, weights = self._nodes()
        values = np.asarray(f(points))
        if values.ndim and len(values) != len(points):
            raise ValueError(
                f"f got {len(points)} points, as an array of shape {points.shape}, but returned "
                f"shape {values.shape}. It must return one value for each row."
            )
        mean = np.einsum("i,i...", weights, values) if values.ndim else values * 1.0
        return mean.item() if mean.ndim == 0 else mean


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
            x = as_space(space)._points(x)
        self.points: Array = (x[:, 0] if x.shape[1:] == (1,) else x).copy()
        n = len(self.points)
        self.weights = (
            np.full(n, 1 / n) if weights is None else _probabilities(weights, n, "weights")
        )
        self.space = space

    def __repr__(self) -> str:
        return f"Atoms(n={len(self.points)}, space={self.space})"

    def _nodes(self) -> tuple[Array, Array]:
        return self.points, self.weights


class Cells(Measure):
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
        if isinstance(space, Circle) and x[-1] - x[0] > TURN * (1 + 1e-6):
            raise ValueError(f"On the circle, edges may span 2 pi, but they span {x[-1] - x[0]:g}.")
        self.edges: Array = (x if space is None else as_space(space)._points(x, "edges")).copy()
        self.masses = _probabilities(masses, len(x) - 1, "masses")
        self.space = space

    def __repr__(self) -> str:
        return f"Cells(n={len(self.masses)}, space={self.space})"

    @property
    def centers(self) -> Array:
        """The midpoint of each cell."""
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def density(self) -> Array:
        """Mass over width, for each cell."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.masses > 0, self.masses / np.diff(self.edges), 0.0)

    def _nodes(self) -> tuple[Array, Array]:
        points, shares = cell_nodes(self.edges)
        return points.ravel(), np.outer(shares, self.masses).ravel()


@cache
def cell_rule(cells: int) -> tuple[Array, Array]:
    """The Gauss rule on [0, 1] that every integral over this many cells uses.

    Solvers use it too, so the energy that they decrease is the energy that is reported.
    """
    nodes, weights = leggauss(int(np.clip(-(-128 // cells), 2, 16)))
    return (1 + nodes) / 2, weights / 2


def cell_nodes(edges: Array) -> tuple[Array, Array]:
    """The rule's nodes in each cell, shape (q, n), and their shares of a cell's mass."""
    places, shares = cell_rule(len(edges) - 1)
    return edges[:-1] + places[:, None] * (edges[1:] - edges[:-1]), shares


def trusted_atoms(points: Array, weights: Array, space: Space | None) -> Atoms:
    """Atoms from arrays that need neither a check nor a copy."""
    atoms = Atoms.__new__(Atoms)
    atoms.points, atoms.weights, atoms.space = points, weights, space
    return atoms


def trusted_cells(edges: Array, masses: Array, space: Space | None) -> Cells:
    """Cells from arrays that need neither a check nor a copy."""
    cells = Cells.__new__(Cells)
    cells.edges, cells.masses, cells.space = edges, masses, space
    return cells


def coordinates(measure: Any, name: str = "measure") -> int:
    """The number of coordinates of a measure's points. Refuses anything but a measure."""
    if not isinstance(measure, Measure):
        raise TypeError(
            f"{name} must be wgf.Atoms or wgf.Cells, but it is a {type(measure).__name__}. "
            "Wrap an array of points as wgf.Atoms(points), or take run.measures[-1]."
        )
    return measure.points[0].size if isinstance(measure, Atoms) else 1


def on_space(measure: Any, space: Space, name: str = "measure") -> Measure:
    """The same measure, checked against `space` and carrying it."""
    coordinates(measure, name)
    if measure.space == space:
        return measure
    if isinstance(measure, Atoms):
        return trusted_atoms(space._shaped(measure.points, "points"), measure.weights, space)
    if space._size != 1:
        raise ValueError(f"{name} is one-dimensional, but the space is {space}.")
    return Cells(measure.edges, measure.masses, space)


def spread(measure: Measure) -> float:
    """The root mean square distance to the mean; on the circle, to the mean direction."""
    points, weights = measure._nodes()
    mean = lambda values: np.einsum("i,i...", weights, values)
    if isinstance(measure.space, Circle):
        offsets = measure.space._log(np.arctan2(mean(np.sin(points)), mean(np.cos(points))), points)
    else:
        offsets = points - mean(points)
    return float(np.sqrt(np.sum(mean(offsets**2))))
