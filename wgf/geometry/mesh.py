"""Rectangular cells in any dimension, and the faces between them.

The face k of a cell lies between it and the next cell along axis k. So the faces across an axis are
an array of the cells' own shape. Its last layer closes a ring, or else is a wall.
"""

from collections.abc import Callable
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss

from wgf._base.checks import Array
from wgf.geometry.space import Axis, Space
from wgf.geometry.stencil import ranges_above

#: The edges along each axis.
Edges = tuple[Array, ...]
#: A box of cells, as a range along each axis.
Part = tuple[slice, ...]
#: A density is too narrow for its cells at this `roughness`: a deviation of two cells or so.
TOO_ROUGH = 0.2


class GridAxis(NamedTuple):
    """Along one axis: the cells' mean width, whether they close a ring, and the mobility."""

    width: float
    periodic: bool
    mobility: float


class Mesh:
    """The cells between `edges`. Without a `space` they are flat, and have walls at their ends."""

    def __init__(self, edges: Edges, space: Space | None = None) -> None:
        self.edges, self.space = edges, space
        self.shape, self.dimension = tuple(len(x) - 1 for x in edges), len(edges)

    @cached_property
    def axes(self) -> list[GridAxis]:
        """What a scheme on even cells needs of each axis."""
        lines = (self.space and self.space.axes) or [Axis(-np.inf, np.inf)] * self.dimension
        return [
            GridAxis(
                float(x[-1] - x[0]) / (len(x) - 1),
                bool(line.periodic and x[-1] - x[0] > line.high * (1 - 1e-6)),
                line.mobility,
            )
            for x, line in zip(self.edges, lines)
        ]

    @cached_property
    def rings(self) -> Array:
        """Whether each axis closes one."""
        return np.array([axis.periodic for axis in self.axes])

    @cached_property
    def rates(self) -> Array:
        """Along each axis of even cells, the mobility over the squared width."""
        return np.array([axis.mobility / axis.width**2 for axis in self.axes])

    @cached_property
    def has_no_sliver(self) -> bool:
        """Whether every cell has a width. A moving one may not."""
        return min(widths.min() for widths in self.widths) > 1e-100

    @cached_property
    def widths(self) -> list[Array]:
        """Of the cells along each axis."""
        return [x[1:] - x[:-1] for x in self.edges]

    @cached_property
    def volumes(self) -> Array:
        """Of each cell."""
        return reduce(np.multiply.outer, self.widths)

    @cached_property
    def volume(self) -> float:
        """That of an even cell."""
        return float(np.prod([axis.width for axis in self.axes]))

    @cached_property
    def conductances(self) -> Array:
        """For each axis, each face's area times the mobility, over the distance across it."""
        found = []
        for k, (widths, axis) in enumerate(zip(self.widths, self.axes)):
            across = 2 * axis.mobility / np.maximum(widths + after(widths, 0), 1e-300)
            across[-1] *= axis.periodic and len(widths) > 1
            found.append(
                reduce(np.multiply.outer, [*self.widths[:k], across, *self.widths[k + 1 :]])
            )
        return np.array(found)

    def faces(self) -> tuple[Array, Array, Array]:
        """As flat lists: the two cells of each face but the walls', and its conductance."""
        index = np.arange(self.volumes.size).reshape(self.shape)
        parts = [
            (index[inner], after(index, k)[inner], conductance[inner])
            for k, conductance in enumerate(self.conductances)
            for inner in [(*[slice(None)] * k, slice(None if self.axes[k].periodic else -1))]
        ]
        first, second, conductances = (np.concatenate(part, axis=None) for part in zip(*parts))
        return first, second, conductances

    def occupied(self, masses: Array, least: float, margin: int = 0) -> Part:
        """The least box that has every mass above `least`, and a margin. Rings are kept whole."""
        return tuple(
            slice(0, count)
            if axis.periodic or low >= high
            else slice(max(low - margin, 0), min(high + margin, count))
            for (low, high), count, axis in zip(
                ranges_above(masses, least), masses.shape, self.axes
            )
        )


def other_axes(axis: int, dimension: int) -> tuple[int, ...]:
    """All but one."""
    return (*range(axis), *range(axis + 1, dimension))


def after(values: Array, axis: int, by: int = 1) -> Array:
    """The value of the next cell along an axis, or with ``by=-1`` the one before, round a ring."""
    start = (slice(None),) * axis
    return np.concatenate((values[*start, by:], values[*start, :by]), axis)


@cache
def cell_rule(cells: int) -> tuple[Array, Array]:
    """The Gauss rule on [0, 1] that every integral over this many cells of an axis uses.

    Solvers use it too, so the energy that they decrease is the energy that is reported. It has
    two nodes in a cell, or as many more, up to 16, as give a coarse axis 128 in all.
    """
    nodes, weights = leggauss(int(np.clip(-(-128 // cells), 2, 16)))
    return (1 + nodes) / 2, weights / 2


def cell_nodes(edges: Array) -> tuple[Array, Array]:
    """The rule's nodes in each cell of an axis, shape (q, n), and their shares of a cell's mass."""
    places, shares = cell_rule(len(edges) - 1)
    return edges[:-1] + places[:, None] * (edges[1:] - edges[:-1]), shares


def product_points(*coordinates: Array) -> Array:
    """Each combination of these coordinates as a point, with the last changing fastest."""
    if len(coordinates) == 1:
        return coordinates[0]
    points = np.empty((*map(len, coordinates), len(coordinates)))
    for k, x in enumerate(np.ix_(*coordinates)):
        points[..., k] = x
    return points.reshape(-1, len(coordinates))


def centres(edges: Edges) -> Array:
    """The centre of each cell, as points."""
    return product_points(*((x[1:] + x[:-1]) / 2 for x in edges))


def cell_means(function: Callable[[Array], Array], edges: Edges) -> Array:
    """The mean over each cell of a function of an array of points."""
    nodes, shares = zip(*map(cell_nodes, edges))
    values = function(product_points(*(x.ravel() for x in nodes)))
    values = values.reshape([count for x in nodes for count in x.shape])
    for k, weights in enumerate(shares):
        values = np.einsum("q,q...", weights, np.moveaxis(values, k, 0))
    return values


def is_even(edges: Edges) -> bool:
    """Whether the cells along each axis have one width, as far as float32 can tell."""
    return all(np.ptp(np.diff(x)) <= 1e-4 * (x[-1] - x[0]) / (len(x) - 1) for x in edges)


def same_edges(a: Edges, b: Edges) -> bool:
    """Whether two meshes are one."""
    return a is b or (len(a) == len(b) and all(map(np.array_equal, a, b)))


def roughness(masses: Array) -> Array:
    """For a Gaussian, the sum of these is about the square of the cell width over the deviation."""
    most = np.zeros(masses.shape)
    for k in range(masses.ndim):
        lines, inner = masses.swapaxes(0, k), most.swapaxes(0, k)[1:-1]
        np.maximum(inner, np.abs(np.diff(lines, 2, axis=0)), out=inner)
    return most
