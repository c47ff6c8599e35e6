"""Trained outer weights."""

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Density
from wgf.geometry.mesh import centres
from wgf.geometry.products import Cylinder
from wgf.geometry.space import per_point
from wgf.kernels.base import Field
from wgf.terms.functional import CellForm, Functional
from wgf.terms.networks.empirical import Empirical


class TrainedOuter(Functional):
    """Neurons (a, w) from neurons w: V becomes a V(w), and U becomes a a' U(w, w').

    So `inner` is called on the signed measure a rho(da, dw), whose weights may have any sum.
    """

    def __init__(self, inner: Functional, space: Cylinder) -> None:
        self.inner, self.space, self.magnitude = inner, space, inner.magnitude
        self.constant, self.jitter = inner.constant, inner.jitter
        self.take_traits([inner])

    def split(self, points: Array) -> tuple[Array, Array]:
        """The outer weights and the inner ones."""
        return points[:, 0], np.ascontiguousarray(self.space.inner(points))

    def V(self, points: Array) -> Array:
        a, w = self.split(points)
        return a * self.inner.V(w)

    def U(self, points: Array, others: Array) -> Array:
        (a, w), (b, v) = self.split(points), self.split(others)
        return np.outer(a, b) * self.inner.U(w, v)

    def truncation(self, sources: Array, weights: Array) -> float:
        return self.inner.truncation(self.space.inner(sources), weights * sources[:, 0])

    def value(self, sources: Array, weights: Array) -> float:
        a, w = self.split(sources)
        return self.inner.value(w, weights * a)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        b, v = self.split(sources)
        a, w = (b, None) if points is None else self.split(points)
        energy, psi, inner = self.inner.field(v, weights * b, w, values=True)
        gradient = np.empty((len(a), self.space.size))
        gradient[:, 0] = psi
        np.multiply(a[:, None], inner.reshape(len(a), -1), out=gradient[:, 1:])
        return Field(energy, a * psi, gradient)

    def visits_cell_pairs(self) -> bool:
        return False

    def on_grid(self, cells: Density) -> CellForm:
        a, inner = centres(cells.mesh.edges[:1]), self.inner.on_cells(cells.mesh.edges[1])

        def form(masses: Array, time: float) -> tuple[float, Array]:
            energy, psi = inner(a @ masses, time)
            return energy, np.outer(a, psi)

        return form

    def best_neurons(self, sources: Array, weights: Array, w: Array) -> Field:
        """At each w, the least Psi over outer weights of length 1, and its gradient in w."""
        a, v = self.split(sources)
        _, psi, gradient = self.inner.field(v, weights * a, w, values=True)
        return Field(np.nan, -np.abs(psi), -per_point(np.sign(psi), gradient) * gradient)


class OuterOnSample(TrainedOuter):
    """The same on a sample, whose kernel takes whole neurons."""

    inner: Empirical

    def sketched(self) -> Functional:
        return type(self)(self.inner.sketched(), self.space)

    def V(self, points: Array) -> Array:
        return self.inner.V(points)

    def truncation(self, sources: Array, weights: Array) -> float:
        return 0.0

    def value(self, sources: Array, weights: Array) -> float:
        return self.inner.value(sources, weights)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        return self.inner.field(sources, weights, points)


class SeveralOutputs(OuterOnSample):
    """With an outer weight for each output."""

    def split(self, points: Array) -> tuple[Array, Array]:
        return points[:, : self.space.outputs], np.ascontiguousarray(self.space.inner(points))

    def U(self, points: Array, others: Array) -> Array:
        (a, w), (b, v) = self.split(points), self.split(others)
        return a @ b.T * self.inner.U(w, v)

    def best_neurons(self, sources: Array, weights: Array, w: Array) -> Field:
        at = lambda a: self.field(sources, weights, np.column_stack([a, w]))
        count = self.space.outputs
        pull = at(np.zeros((len(w), count))).gradient[:, :count]
        best = at(pull / (-np.linalg.norm(pull, axis=1, keepdims=True) - 1e-300))
        return Field(np.nan, best.values, best.gradient[:, count:].reshape(w.shape))
