"""Smooth densities that are known at the nodes of a quadrature rule, as `Spectral` gives them.

Each node has a cell as wide as its weight. So these are `Cells` and `Grid` to everything that reads
edges and masses, but `density` is exact at `centers`, and `expect` has spectral accuracy.
"""

from collections.abc import Sequence

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.grid import Grid
from wgf.geometry.measures import Cells, Density
from wgf.geometry.mesh import Edges, is_even, product_points
from wgf.geometry.space import Space
from wgf.numerics.collocation import Basis, basis


def basis_of(edges: Array) -> Basis:
    """That of one axis."""
    return basis(len(edges) - 1, is_even((edges,)))


def _nodes(edges: Array) -> Array:
    return edges[0] + (edges[-1] - edges[0]) * basis_of(edges).rule[0]


class NodalCells(Cells):
    """On a line."""

    @property
    def centers(self) -> Array:
        """The node of each cell."""
        return _nodes(self.edges)

    def nodes(self) -> tuple[Array, Array]:
        return self.centers, self.masses


class NodalGrid(Grid):
    """In two or three dimensions."""

    @property
    def centers(self) -> Edges:
        """The nodes along each axis."""
        return tuple(map(_nodes, self.edges))

    def marginal(self, axis: int) -> Cells:
        cells = super().marginal(axis).law()
        return NodalCells.from_arrays(cells.arrays(), cells.space).scaled(self.mass)

    def nodes(self) -> tuple[Array, Array]:
        return product_points(*self.centers), self.masses.ravel()


Nodal = NodalCells | NodalGrid


def nodal(bases: Sequence[Basis], space: Space) -> Density:
    """The uniform density on a bounded space, at these nodes."""
    shares = (np.cumsum(np.append(0, b.rule[1])) for b in bases)
    edges = [np.interp(x, x[[0, -1]], ends) for x, ends in zip(shares, space.corners.T)]
    kind = NodalCells if len(edges) == 1 else NodalGrid
    masses = np.zeros([b.count for b in bases])
    cells = kind.from_arrays(dict(zip(kind.layout(len(edges)), [*edges, masses])), space)
    return cells.with_masses(cells.volumes / cells.volumes.sum())
