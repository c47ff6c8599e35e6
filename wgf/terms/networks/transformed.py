"""A population risk with a scale on the outputs, or a covariance of the inputs."""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf.data.covariance import Covariance
from wgf.kernels.base import Field
from wgf.terms.functional import Functional


class Transformed(Functional):
    """`inner`, the risk on standard inputs, at whitened neurons of `scale` times the weight."""

    def __init__(self, inner: Functional, scale: float, covariance: Covariance | None) -> None:
        self.inner, self.scale, self.covariance = inner, scale, covariance
        self.constant, self.magnitude = inner.constant, inner.magnitude
        self.jitter = 1e-15 * scale**2  # Paired neurons cancel in a sum of this size.
        self.take_traits([inner])

    def _mapped(self, rows: Array, function: Callable[[Covariance, Array], Array]) -> Array:
        """A last column may be a bias, which stays as it is."""
        if self.covariance is None:
            return rows
        dim = len(self.covariance.root)
        return np.hstack([function(self.covariance, rows[:, :dim]), rows[:, dim:]])

    def _white(self, rows: Array) -> Array:
        return self._mapped(rows, Covariance.whitened)

    def V(self, points: Array) -> Array:
        return self.scale * self.inner.V(self._white(points))

    def U(self, points: Array, others: Array) -> Array:
        return self.scale**2 * self.inner.U(self._white(points), self._white(others))

    def truncation(self, sources: Array, weights: Array) -> float:
        return self.inner.truncation(self._white(sources), self.scale * weights)

    def value(self, sources: Array, weights: Array) -> float:
        return self.inner.value(self._white(sources), self.scale * weights)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        at = None if points is None else self._white(points)
        energy, psi, gradient = self.inner.field(
            self._white(sources), self.scale * weights, at, values
        )
        return Field(
            energy, self.scale * psi, self.scale * self._mapped(gradient, Covariance.coloured)
        )
