"""A term F of a measure of mass M, as solvers see it: F(M mu) / M, for a law mu.

That has the same first variation as F, so its gradient flow is the measure's own.
"""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Cells, Density
from wgf.geometry.space import dot
from wgf.kernels.base import Correction, Factors, Field
from wgf.terms.functional import CellForm, Functional, OneBody
from wgf.terms.interaction import TwoBody


def weighted(term: Functional, mass: float) -> Functional:
    """The term at this mass. One that is linear in the measure is the same at any."""
    return term if mass == 1 or isinstance(term, OneBody) else Weighted(term, mass)


class Weighted(Functional):
    """It is `quadratic` only if the `inner` term is a U alone, which the mass then multiplies."""

    def __init__(self, inner: Functional, mass: float) -> None:
        self.inner, self.mass = inner, mass
        self.take_traits([inner])
        self.quadratic, self.convolves = isinstance(inner, TwoBody), inner.convolves
        self.constant = inner.constant / mass
        self.magnitude, self.jitter = inner.magnitude * mass, inner.jitter * mass

    def _with(self, inner: Functional) -> Functional:
        return self if inner is self.inner else Weighted(inner, self.mass)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        found = self.inner.field(sources, self.mass * weights, points, values)
        return found._replace(energy=found.energy / self.mass)

    def value(self, sources: Array, weights: Array) -> float:
        return self.inner.value(sources, self.mass * weights) / self.mass

    def gradient(self, sources: Array, weights: Array) -> Array:
        return self.inner.gradient(sources, self.mass * weights)

    def variation(self, sources: Array, weights: Array) -> tuple[float, Array]:
        energy, psi = self.inner.variation(sources, self.mass * weights)
        return energy / self.mass, psi

    def psi_of(self, sources: Array, weights: Array) -> Callable[[Array], Array]:
        return self.inner.psi_of(sources, self.mass * weights)

    def correction(self, cells: Cells) -> Correction:
        return Correction(*(self.mass * part for part in self.inner.correction(cells)))

    def virial(self, distance: float) -> float:
        return self.mass * self.inner.virial(distance)

    def softened(self, radius: float) -> Functional:
        return self._with(self.inner.softened(radius)) if self.steep else self

    def mollified(self, radius: float) -> Functional:
        return self._with(self.inner.mollified(radius))

    def sharpened(self, tolerance: float) -> Functional:
        return self._with(self.inner.sharpened(tolerance))

    def at(self, time: float) -> Functional:
        return self._with(self.inner.at(time))

    def frozen(self, time: float) -> Functional:
        return self._with(self.inner.frozen(time))

    def unscanned(self) -> list[Functional]:
        return [self] if self.inner.unscanned() else []

    def V(self, points: Array) -> Array:
        return self.inner.V(points) if self.quadratic else super().V(points)

    def U(self, points: Array, others: Array) -> Array:
        return self.mass * (self.inner.U if self.quadratic else super().U)(points, others)

    def factors(self, edges: Array) -> Factors:
        left, right = self.inner.factors(edges)
        return Factors(left, self.mass * right)

    def visits_cell_pairs(self) -> bool:
        return self.inner.visits_cell_pairs()

    def on(self, cells: Density) -> CellForm:
        if self.inner.quadratic and not self.quadratic:  # Its matrix holds at mass 1 alone.
            return super().on(cells)
        form = self.inner.on(cells)

        def scaled(masses: Array, time: float) -> tuple[float, Array]:
            energy, psi = form(self.mass * masses, time)
            return energy / self.mass, psi

        return scaled

    def require_consistent(self, name: str, probes: Array) -> None:
        """Refuse a term whose value and variation agree only for weights of sum 1."""
        weights = np.full(len(probes), 1 / len(probes))
        move = 1e-4 * (np.random.default_rng(0).dirichlet(np.ones(len(probes))) - weights)
        found = (self.value(probes, weights + move) - self.value(probes, weights - move)) / 2
        value, psi = self.variation(probes, weights)
        allowed = 1e-3 * dot(np.abs(move), np.abs(psi - psi.mean())) + 1e-12 * abs(value)
        if abs(found - dot(move, psi)) > allowed + self.jitter:
            raise ValueError(
                f"The value and the variation of {name} disagree at mass={self.mass:g}. Its "
                "weights then sum to that, and not to 1."
            )
