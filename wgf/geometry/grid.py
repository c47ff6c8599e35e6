"""A density on a rectangular grid of several dimensions."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf.geometry.measures import Cells, Density, as_probabilities, trusted_cells
from wgf.geometry.mesh import Edges, cell_nodes, product_points
from wgf.geometry.rectangles import Torus
from wgf.geometry.space import GRID_DIMENSIONS, Space, as_space


class Grid(Density):
    """A density that is constant on each cell of a rectangular grid in two or three dimensions.

    Parameters
    ----------
    edges
        An increasing array for each axis, with one more entry than it has cells. One axis gives
        `Cells`.
    masses
        One for each cell, not negative, with sum 1, as from ``np.histogramdd``.
    space
        A `Box`, a `Torus`, or another space that is a product of lines.
    """

    def __new__(cls, edges: Any = (), masses: Any = (), space: Space | None = None) -> Any:
        if hasattr(edges, "__len__") and len(edges) == 1:
            return Cells(edges[0], masses, space)
        return super().__new__(cls)

    def __init__(
        self, edges: Sequence[ArrayLike], masses: ArrayLike, space: Space | None = None
    ) -> None:
        if not hasattr(edges, "__len__") or not all(np.ndim(axis) == 1 for axis in edges):
            raise ValueError("edges must hold an array for each axis, as in (x_edges, y_edges).")
        if not 0 < len(edges) <= GRID_DIMENSIONS:
            raise ValueError(
                f"A Grid has up to three dimensions, but these edges have {len(edges)}. In four "
                "or more dimensions, use wgf.Atoms."
            )
        sides = {f"edges_{k}": _increasing(axis, k) for k, axis in enumerate(edges)}
        shape = tuple(len(x) - 1 for x in sides.values())
        vars(self).update(sides, masses=as_probabilities(masses, shape, "masses"), space=None)
        if space is not None:
            self.__dict__ = vars(self.on(as_space(space)))

    @classmethod
    def layout(cls, coordinates: int) -> dict[str, tuple[str, ...]]:
        sides = {f"edges_{k}": (f"edge_{k}",) for k in range(coordinates)}
        return {**sides, "masses": tuple(f"cell_{k}" for k in range(coordinates))}

    def __repr__(self) -> str:
        return f"Grid(shape={self.masses.shape}, space={self.space})"

    @property
    def edges(self) -> Edges:
        """The edges along each axis."""
        return self.mesh.edges

    @property
    def centers(self) -> Edges:
        """The midpoints of the cells along each axis."""
        return tuple((x[1:] + x[:-1]) / 2 for x in self.edges)

    def marginal(self, axis: int) -> Cells:
        """The law of one coordinate, counted from 0."""
        line = (self.space.axes or ())[axis] if self.space else None
        space = Torus(line.high) if line and line.periodic else None
        each = [*range(self.coordinates)]
        masses = np.einsum(self.masses, each, [each[axis]])
        return trusted_cells(self.edges[axis], masses / self.mass, space).scaled(self.mass)

    def nodes(self) -> tuple[Array, Array]:
        nodes, shares = zip(*map(cell_nodes, self.edges))
        each = reduce(np.multiply.outer, (weights[:, None] for weights in shares))
        weights = each * self.masses.reshape([n for count in self.masses.shape for n in (1, count)])
        return product_points(*(x.ravel() for x in nodes)), weights.ravel()

    def spread(self) -> float:
        return float(np.linalg.norm([self.marginal(k).spread() for k in range(self.coordinates)]))

    def on(self, space: Space) -> Self:
        if self.space == space:
            return self
        if space.size != self.coordinates or space.axes is None:
            raise ValueError(
                f"This Grid lies on a rectangle with {self.coordinates} coordinates, but the space "
                f"is {space}."
            )
        arrays = self.arrays()
        for k, (x, axis) in enumerate(zip(self.edges, space.axes)):
            low, high = np.add((axis.low, axis.high), x[0] if axis.periodic else 0)
            if max(low - x[0], x[-1] - high) > 1e-6 * (x[-1] - x[0]):
                raise ValueError(
                    f"The edges along axis {k} run from {x[0]:g} to {x[-1]:g}, which does not fit "
                    f"in {space}."
                )
            arrays[f"edges_{k}"] = np.clip(x, low, high)
        return self.from_arrays(arrays, space)


def _increasing(edges: ArrayLike, axis: int) -> Array:
    x = checks.array(edges, f"The edges along axis {axis}").copy()
    if len(x) < 2 or np.diff(x).min() <= 0:
        raise ValueError(f"The edges along axis {axis} must be 2 or more numbers that increase.")
    return x


def density_on(edges: Edges, masses: Array, space: Space | None) -> Density:
    """`Cells` or a `Grid`, from arrays that need neither a check nor a copy."""
    if len(edges) == 1:
        return trusted_cells(edges[0], masses, space)
    return Grid.from_arrays(dict(zip(Grid.layout(len(edges)), (*edges, masses))), space)


def rebinned(density: Density, edges: Edges, smooth: bool = False) -> Array:
    """The masses between other edges. Mass that lies beyond them is left out.

    With `smooth`, the density is taken as a sample of a continuous one, and not as flat in cells.
    """
    from scipy.interpolate import PchipInterpolator, make_interp_spline

    masses, axes = density.masses, density.space.axes if density.space else None
    for k, (old, new) in enumerate(zip(density.mesh.edges, edges)):
        if np.array_equal(old, new):
            continue
        below = np.insert(np.cumsum(masses, axis=k), 0, 0, axis=k)
        with np.errstate(all="ignore"):
            curve = (
                PchipInterpolator(old, below, k)
                if smooth
                else make_interp_spline(old, below, 1, axis=k)
            )
        turns = [0.0]
        if axes and axes[k].periodic:
            turns = axes[k].high * (np.floor((old[0] - new[0]) / axes[k].high) + np.arange(2))
        parts = [np.diff(curve(np.clip(new + turn, old[0], old[-1])), axis=k) for turn in turns]
        masses = np.maximum(np.sum(parts, axis=0), 0)
    return masses
