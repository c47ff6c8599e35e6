"""What a sum over pairs returns, and what a way of doing one offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import spans
from wgf.geometry.measures import Density
from wgf.geometry.mesh import cell_nodes, centres

NO_VALUES = np.empty(0)
#: From the masses of a grid, the mean over each cell of int U(., y) d(rho).
OnMasses = Callable[[Array], Array]
#: Up to this many cells, a matrix of all pairs is kept. It has 130 MB.
_MOST_CELLS = 4096


class Field(NamedTuple):
    """An energy of weighted sources, with its first variation Psi at some points.

    Attributes
    ----------
    energy
        Computed only when Psi is taken at the sources themselves.
    values
        Psi, shape (n,). It may be empty unless it was asked for.
    gradient
        Of Psi, in the points' shape and the ambient coordinates. On a sphere only its tangent
        part has meaning.
    """

    energy: float
    values: Array
    gradient: Array


class Correction(NamedTuple):
    """What Gauss nodes miss of a singular U on cells of a line.

    That is, of the energy, of the mean of Psi over each cell, and of the gradient in the edges.
    `stiffness` is about the second derivative in each cell's width.
    """

    energy: float
    psi: Any
    gradient: Any
    stiffness: Any


NO_CORRECTION = Correction(0.0, 0.0, 0.0, 0.0)


class Factors(NamedTuple):
    """U on a grid, as ``left.T @ right``. An empty `left` means that `right` is U itself."""

    left: Array
    right: Array

    @property
    def dense(self) -> bool:
        return len(self.left) < len(self.right)

    def times(self, masses: Array) -> Array:
        """U @ masses."""
        return (masses if self.dense else self.left @ masses) @ self.right


def no_factors(edges: Array) -> Factors:
    """The factors of U = 0."""
    return Factors(np.empty((0, len(edges) - 1)), np.empty((0, len(edges) - 1)))


def dense_factors(U: Callable[[Array, Array], Array], edges: Array) -> Factors:
    """U averaged over each pair of cells, from the function that gives its matrix."""
    nodes, shares = cell_nodes(edges)
    matrix = np.zeros((nodes.shape[1],) * 2)
    for rows in spans(len(matrix), 512):
        for x, p in zip(nodes[:, rows], shares):
            for y, q in zip(nodes, shares):
                matrix[rows] += p * q * U(x, y)
    return Factors(np.empty((0, len(matrix))), matrix)


class PairKernel(ABC):
    """Sums of a symmetric U(x, y) over weighted sources y. An atom's own pair is included."""

    #: The size of the terms that cancel in a sum, and so the scale of its round-off.
    magnitude = 0.0
    #: Whether a sum visits every pair.
    pairwise = False
    #: Whether the gradient is continuous.
    smooth = True
    #: Whether U is known to be positive semidefinite.
    definite = False

    @abstractmethod
    def matrix(self, points: Array, others: Array) -> Array:
        """U between each point and each of the others."""

    @abstractmethod
    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        """Psi = sum of weight * U(., source), and the energy sum(w w' U) / 2."""

    def gradient(self, sources: Array, weights: Array) -> Array:
        """That of Psi at the sources. It may cost less than a field."""
        return self.field(sources, weights).gradient

    def sharpened(self, tolerance: float) -> "PairKernel":
        """With sums to this tolerance, where they go through a mesh and the user has set none."""
        return self

    def factors(self, edges: Array) -> Factors:
        """U averaged over each pair of cells."""
        return dense_factors(self.matrix, edges)

    def has_fast_form(self, cells: Density | None = None) -> bool:
        """Whether `on_grid` visits no pairs of these cells, or of even ones."""
        return False

    def on_grid(self, cells: Density) -> OnMasses:
        """The sum over a grid. Here it is between the centres, at a cost that is quadratic."""
        points, shape = centres(cells.mesh.edges), cells.masses.shape
        pairs = lambda rows: np.nan_to_num(self.matrix(points[rows], points), posinf=0, neginf=0)
        if len(points) <= _MOST_CELLS:
            matrix = pairs(slice(None))
            return lambda masses: (matrix @ masses.ravel()).reshape(shape)
        blocks = spans(len(points), 1 + 2**20 // len(points))
        return lambda m: np.concatenate([pairs(rows) @ m.ravel() for rows in blocks]).reshape(shape)
