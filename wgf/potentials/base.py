"""What every pair of potentials offers, and the ways to combine them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import spans
from wgf.geometry.measures import cell_nodes
from wgf.geometry.spaces import Cylinder, row_dots


class Field(NamedTuple):
    """A weighted set of sources, and the potential Psi = V + sum of weight * U(., source).

    `energy` is sum(w V) + sum(w w' U) / 2, and is computed only when Psi is taken at the sources
    themselves. `gradient` is in the ambient coordinates; on a sphere only its tangent part has
    meaning. `values` may be empty unless they were asked for.
    """

    energy: float
    values: Array
    gradient: Array


class Factors(NamedTuple):
    """U on a grid, as ``left.T @ right``. An empty `left` means that `right` is U itself."""

    left: Array
    right: Array


NO_VALUES = np.empty(0)


def dot(a: Array, b: Array) -> float:
    """An inner product summed in a fixed order, which a threaded BLAS does not promise."""
    return float(np.einsum("i,i", a, b))


class Potential(ABC):
    """One-body and two-body potentials. The risk is `constant` plus a field's energy."""

    constant = 0.0
    #: The size of the terms that cancel in an energy, and so the scale of its round-off.
    magnitude = 0.0
    #: Whether the cost of a field grows as the square of the number of points.
    pairwise = False
    #: Whether the gradient is continuous, as high-order steps need.
    smooth = True
    #: Whether U is known to be positive semidefinite.
    convex = True

    @abstractmethod
    def V(self, points: Array) -> Array:
        """V at each point."""

    @abstractmethod
    def U(self, points: Array, others: Array) -> Array:
        """U between each point and each of the others."""

    @abstractmethod
    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        """Psi at `points`, by default the sources. Weights may have any sign and any sum."""

    def gradient(self, sources: Array, weights: Array) -> Array:
        """The gradient of Psi at the sources, in a new array. It may cost less than a field."""
        return self.field(sources, weights).gradient

    def relaxed(self) -> "Potential":
        """A cheaper version, for solvers whose own noise is above 1e-5."""
        return self

    def factors(self, edges: Array) -> Factors:
        """U averaged over each pair of cells."""
        nodes, shares = cell_nodes(edges)
        matrix = np.zeros((nodes.shape[1],) * 2)
        for rows in spans(len(matrix), 512):
            for x, p in zip(nodes[:, rows], shares):
                for y, q in zip(nodes, shares):
                    matrix[rows] += p * q * self.U(x, y)
        return Factors(np.empty((0, len(matrix))), matrix)


class Sum(Potential):
    """Several potentials added together."""

    def __init__(self, terms: Sequence[Potential], constant: float = 0.0) -> None:
        self.terms = terms
        self.constant = constant + sum(term.constant for term in terms)
        self.magnitude = abs(constant) + sum(term.magnitude for term in terms)
        self.pairwise = any(term.pairwise for term in terms)
        self.smooth = all(term.smooth for term in terms)
        self.convex = all(term.convex for term in terms)

    def V(self, points: Array) -> Array:
        return np.sum([term.V(points) for term in self.terms], axis=0)

    def U(self, points: Array, others: Array) -> Array:
        return np.sum([term.U(points, others) for term in self.terms], axis=0)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        total, *rest = (term.field(sources, weights, points, values) for term in self.terms)
        for part in rest:
            psi = total.values + part.values if values else NO_VALUES
            total = Field(total.energy + part.energy, psi, total.gradient + part.gradient)
        return total

    def gradient(self, sources: Array, weights: Array) -> Array:
        total = self.terms[0].gradient(sources, weights)
        for term in self.terms[1:]:
            total += term.gradient(sources, weights)
        return total

    def relaxed(self) -> Potential:
        relaxed = Sum([term.relaxed() for term in self.terms])
        relaxed.constant = self.constant
        return relaxed

    def factors(self, edges: Array) -> Factors:
        parts = [f for term in self.terms if len((f := term.factors(edges)).right)]
        if len(parts) < 2:
            return parts[0] if parts else no_factors(edges)
        return super().factors(edges)


def no_factors(edges: Array) -> Factors:
    """The factors of U = 0."""
    return Factors(np.empty((0, len(edges) - 1)), np.empty((0, len(edges) - 1)))


class OneBody(Potential):
    """A V with no interaction."""

    @abstractmethod
    def evaluate(self, points: Array) -> tuple[Array, Array]:
        """V and its gradient."""

    def V(self, points: Array) -> Array:
        return self.evaluate(points)[0]

    def U(self, points: Array, others: Array) -> Array:
        return np.zeros((len(points), len(others)))

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        value, gradient = self.evaluate(sources if points is None else points)
        return Field(dot(weights, value) if points is None else np.nan, value, gradient)

    def factors(self, edges: Array) -> Factors:
        return no_factors(edges)


class Decay(OneBody):
    """(ridge / 2) (|first `count` coordinates|^2 + `fixed`), for the rest of length sqrt(fixed)."""

    def __init__(self, ridge: float, count: int, fixed: float = 0.0) -> None:
        self.ridge, self.count, self.fixed = ridge, count, fixed

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        free = points.reshape(len(points), -1).copy()
        free[:, self.count :] = 0
        value = self.ridge / 2 * (row_dots(free, free) + self.fixed)
        return value, self.ridge * free.reshape(points.shape)


class TrainedOuter(Potential):
    """Neurons (a, w) from neurons w: V becomes a V(w), and U becomes a a' U(w, w')."""

    def __init__(self, inner: Potential, space: Cylinder) -> None:
        self.inner, self.space, self.magnitude = inner, space, inner.magnitude
        self.constant, self.pairwise, self.smooth = inner.constant, inner.pairwise, inner.smooth

    def split(self, points: Array) -> tuple[Array, Array]:
        """The outer weights and the inner ones."""
        return points[:, 0], np.ascontiguousarray(self.space._inner(points))

    def V(self, points: Array) -> Array:
        a, w = self.split(points)
        return a * self.inner.V(w)

    def U(self, points: Array, others: Array) -> Array:
        (a, w), (b, v) = self.split(points), self.split(others)
        return np.outer(a, b) * self.inner.U(w, v)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        b, v = self.split(sources)
        a, w = (b, None) if points is None else self.split(points)
        energy, psi, inner = self.inner.field(v, weights * b, w, values=True)
        gradient = np.empty((len(a), self.space._size))
        gradient[:, 0] = psi
        np.multiply(a[:, None], inner.reshape(len(a), -1), out=gradient[:, 1:])
        return Field(energy, a * psi, gradient)
