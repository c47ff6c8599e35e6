"""A density on a rectangular grid in the plane."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.jit import helper, in_place_kernel
from wgf.geometry.measures import (
    Cells,
    Density,
    GridAxis,
    as_probabilities,
    cell_nodes,
    trusted_cells,
)
from wgf.geometry.rectangles import Torus
from wgf.geometry.space import Space, as_space

#: The edges along each axis of a grid, on a line or in the plane.
Edges = tuple[Array, ...]


class Grid(Density):
    """A density that is constant on each cell of a rectangular grid in the plane.

    Parameters
    ----------
    edges
        An increasing array for each axis, of lengths n + 1 and m + 1. One axis gives `Cells`.
    masses
        Shape (n, m), not negative, with sum 1, as from ``np.histogram2d``.
    space
        A `Box`, a `Torus`, or another space that is a product of two lines.
    """

    axes = {"edges_0": ("edge_0",), "edges_1": ("edge_1",), "masses": ("cell_0", "cell_1")}

    def __new__(cls, edges: Any = (), masses: Any = (), space: Space | None = None) -> Any:
        if hasattr(edges, "__len__") and len(edges) == 1:
            return Cells(edges[0], masses, space)
        return super().__new__(cls)

    def __init__(
        self, edges: Sequence[ArrayLike], masses: ArrayLike, space: Space | None = None
    ) -> None:
        if not hasattr(edges, "__len__") or not all(np.ndim(axis) == 1 for axis in edges):
            raise ValueError("edges must hold an array for each axis, as in (x_edges, y_edges).")
        if len(edges) != 2:
            raise ValueError(
                f"A Grid has one or two dimensions, but these edges have {len(edges)}. In three "
                "or more dimensions, use wgf.Atoms."
            )
        self.edges_0, self.edges_1 = (_increasing(axis, k) for k, axis in enumerate(edges))
        shape = len(self.edges_0) - 1, len(self.edges_1) - 1
        self.masses, self.space = as_probabilities(masses, shape, "masses"), None
        if space is not None:
            vars(self).update(vars(self.on(as_space(space))))

    def __repr__(self) -> str:
        return f"Grid(shape={self.masses.shape}, space={self.space})"

    @property
    def edges(self) -> Edges:
        """The edges along each axis."""
        return self.edges_0, self.edges_1

    @property
    def axis_edges(self) -> Edges:
        return self.edges

    @property
    def centers(self) -> Edges:
        """The midpoints of the cells along each axis."""
        return tuple((x[1:] + x[:-1]) / 2 for x in self.edges)

    @property
    def coordinates(self) -> int:
        return 2

    def marginal(self, axis: int) -> Cells:
        """The law of coordinate 0 or 1."""
        line = (self.space.axes or ())[axis] if self.space else None
        space = Torus(line.high) if line and line.periodic else None
        return trusted_cells(self.edges[axis], self.masses.sum(1 - axis), space)

    def nodes(self) -> tuple[Array, Array]:
        (x, p), (y, q) = map(cell_nodes, self.edges)
        weights = np.einsum("a,b,ij->aibj", p, q, self.masses)
        return product_points(x.ravel(), y.ravel()), weights.ravel()

    def spread(self) -> float:
        return float(np.hypot(self.marginal(0).spread(), self.marginal(1).spread()))

    def on(self, space: Space) -> Self:
        if self.space == space:
            return self
        if space.size != 2 or space.axes is None:
            raise ValueError(f"A Grid lies on a rectangle in the plane, but the space is {space}.")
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
    return Grid.from_arrays({"edges_0": edges[0], "edges_1": edges[1], "masses": masses}, space)


def occupied(
    masses: Array, axes: Sequence[GridAxis], least: float, margin: int
) -> tuple[slice, ...]:
    """The box of cells with more than the `least` mass, and a `margin`. Rings are kept whole."""
    top, bottom, left, right = _extent(masses, least, margin)
    return (
        slice(0, masses.shape[0]) if axes[0].periodic else slice(top, bottom),
        slice(0, masses.shape[1]) if axes[1].periodic else slice(left, right),
    )


@helper
def extent(masses: Array, least: float, margin: int) -> tuple[int, int, int, int]:
    """The range of the rows, and of the columns, with an entry not within `least` of 0."""
    n, m = masses.shape
    top, bottom, left, right = n, -1, m, -1
    for i in range(n):
        row, count = masses[i], 0
        for j in range(m):
            count += not abs(row[j]) <= least
        if count:
            top, bottom, first, last = min(top, i), i, 0, m - 1
            while first < left and abs(row[first]) <= least:
                first += 1
            while last > right and abs(row[last]) <= least:
                last -= 1
            left, right = first, last
    if bottom < 0:
        return 0, n, 0, m
    bottom, right = min(bottom + 1 + margin, n), min(right + 1 + margin, m)
    return max(top - margin, 0), bottom, max(left - margin, 0), right


_extent = in_place_kernel(extent)


def product_points(x: Array, y: Array) -> Array:
    """Each x with each y, as rows, with y changing fastest."""
    points = np.empty((len(x), len(y), 2))
    points[..., 0], points[..., 1] = x[:, None], y
    return points.reshape(-1, 2)


def centres(edges: Edges) -> Array:
    """The centre of each cell, as points."""
    middles = [(x[1:] + x[:-1]) / 2 for x in edges]
    return middles[0] if len(edges) == 1 else product_points(*middles)


def cell_means(function: Callable[[Array], Array], edges: Edges) -> Array:
    """The mean over each cell of a function of an array of points, by the usual Gauss rule."""
    (x, p), *rest = map(cell_nodes, edges)
    if not rest:
        return p @ function(x.ravel()).reshape(x.shape)
    y, q = rest[0]
    values = function(product_points(x.ravel(), y.ravel())).reshape(*x.shape, *y.shape)
    return np.einsum("a,b,aibj->ij", p, q, values)


def is_even(edges: Edges) -> bool:
    """Whether the cells along each axis have one width, as far as float32 can tell."""
    return all(np.ptp(np.diff(x)) <= 1e-4 * (x[-1] - x[0]) / (len(x) - 1) for x in edges)


def same_edges(a: Edges, b: Edges) -> bool:
    """Whether two grids are one."""
    return len(a) == len(b) and all(map(np.array_equal, a, b))


def rebinned(density: Density, edges: Edges, smooth: bool = False) -> Array:
    """The masses between other edges. Mass that lies beyond them is left out.

    With `smooth`, the density is taken as a sample of a continuous one, and not as flat in cells.
    """
    from scipy.interpolate import PchipInterpolator, make_interp_spline

    masses, axes = density.masses, density.space.axes if density.space else None
    for k, (old, new) in enumerate(zip(density.axis_edges, edges)):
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
