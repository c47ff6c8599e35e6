"""Smooth functions on [0, 1] by their values at nodes: Fourier series, or Legendre series.

A few dozen nodes along each axis are enough, so every operator is a small dense matrix.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.polynomial.legendre import legvander

from wgf._base.checks import Array


@dataclass(frozen=True)
class Basis:
    """So many even nodes on a ring, or Gauss nodes between walls. Get one from `basis`."""

    count: int
    periodic: bool

    @cached_property
    def rule(self) -> tuple[Array, Array]:
        """The nodes and their weights."""
        from scipy.special import roots_legendre

        if self.periodic:
            return (np.arange(self.count) + 0.5) / self.count, np.full(self.count, 1 / self.count)
        nodes, weights = roots_legendre(self.count)
        return (1 + nodes) / 2, weights / 2

    @property
    def terms(self) -> int:
        """Those of the series. On a ring, sines and cosines come in pairs."""
        return self.count - (self.periodic and self.count % 2 == 0)

    def functions(self, x: Array, terms: int) -> Array:
        """The first orthonormal functions at these points, as columns."""
        k = np.arange(terms)
        if not self.periodic:
            return legvander(2 * x - 1, terms - 1) * np.sqrt(2 * k + 1)
        angles = 2 * np.pi * (np.outer(x, (k + 1) // 2) % 1)
        return np.where(k % 2, np.sin(angles), np.cos(angles)) * np.where(k, np.sqrt(2), 1)

    @cached_property
    def to_series(self) -> Array:
        """From values at the nodes to coefficients."""
        nodes, weights = self.rule
        return self.functions(nodes, self.terms).T * weights

    @cached_property
    def derivative(self) -> Array:
        """From values to slopes (Trefethen, 2000). A ring must have an odd count."""
        (x, weights), signs = self.rule, (-1.0) ** np.arange(self.count)
        gaps = x[:, None] - x + np.eye(self.count) / 2
        if self.periodic:
            matrix = np.pi * np.outer(signs, signs) / np.sin(np.pi * gaps)
        else:
            barycentric = signs * np.sqrt(x * (1 - x) * weights)
            matrix = barycentric / barycentric[:, None] / gaps
        np.fill_diagonal(matrix, 0)
        return matrix - np.diag(matrix.sum(1))

    @cached_property
    def divergence(self) -> Array:
        """Minus the adjoint of `derivative`. It lets nothing through a wall."""
        weights = self.rule[1]
        return np.ascontiguousarray(-self.derivative.T * weights / weights[:, None])

    @cached_property
    def heat_modes(self) -> tuple[Array, Array, Array]:
        """The rates of the heat equation, and the matrices to its modes and back."""
        roots = np.sqrt(self.rule[1])
        _, sizes, modes = np.linalg.svd(roots[:, None] * self.derivative / roots)
        return sizes**2, modes * roots, np.ascontiguousarray((modes / roots).T)


@lru_cache(48)
def basis(count: int, periodic: bool) -> Basis:
    """One that keeps its matrices."""
    return Basis(count, periodic)


@lru_cache(48)
def transfer(old: Basis, new: Basis) -> Array:
    """From values at the old nodes to those at the new. Terms that have no room are dropped."""
    terms = min(old.terms, new.terms)
    return old.functions(new.rule[0], terms) @ old.to_series[:terms]


def along(matrix: Array, values: Array, axis: int) -> Array:
    """Apply a matrix along one axis."""
    if axis == values.ndim - 1:
        return values @ matrix.T
    if axis == values.ndim - 2:
        return matrix @ values
    return np.moveaxis(np.tensordot(matrix, values, (1, axis)), 0, axis)


def along_each(matrices: list[Array], values: Array) -> Array:
    """Apply a matrix along each of the last axes."""
    for axis, matrix in enumerate(matrices, values.ndim - len(matrices)):
        values = along(matrix, values, axis)
    return values


def terms_needed(values: Array, bases: list[Basis], share: float) -> Array:
    """Along each axis, the terms beyond which the rest is below this share of the function."""
    if values.ndim > len(bases):
        return np.max([terms_needed(species, bases, share) for species in values], axis=0)
    squares = along_each([b.to_series for b in bases], values) ** 2
    each = (np.moveaxis(squares, k, 0).reshape(b.terms, -1).sum(1) for k, b in enumerate(bases))
    return np.array([np.sum(~(np.cumsum(x[::-1]) <= share**2 * x.sum())) for x in each])
