"""The interaction between two species, and the potential that it makes for one of them."""

import copy
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.grid import rebinned
from wgf.geometry.measures import Density, Measure
from wgf.geometry.mesh import same_edges
from wgf.geometry.space import Space, dot
from wgf.kernels.base import NO_VALUES, Field
from wgf.terms.functional import CellForm, Functional, Zero
from wgf.terms.radial import Radial

#: At a time, laws and their factors, whose sum is a species' measure. A factor may be negative.
Source = Callable[[float], Sequence[tuple[float, Measure]]]


class Cross(Radial):
    """F = iint W(r) d(rho_a) d(rho_b), for the species `a` and `b` of a `System`.

    W is a function of the distance, as in `Radial`. The pair is counted once, with no half.
    """

    _name = "Cross's W"

    def __init__(
        self, a: str, b: str, W: Callable[[Array], Any], *, tolerance: float | None = None
    ) -> None:
        super().__init__(W, tolerance=tolerance)
        self.a, self.b = a, b

    def _on_space(self, space: Space, probes: Array) -> Functional:
        raise ValueError(
            "Cross couples two species, so it belongs in wgf.System(species, terms=[...]). "
            "Within one species, use Radial."
        )

    def pairs(self, space: Space, probes: Array) -> Functional:
        """The term whose U is W."""
        return super()._on_space(space, probes)


class Outside(Functional):
    """int int U d(source) d(rho), for terms of `pairs` that each have their `Source`.

    It changes with time, but does no work: what one species gains, the others lose.
    """

    quadratic, time = True, 0.0

    def __init__(self, pairs: Sequence[tuple[Functional, float, Source]], driven: bool) -> None:
        """With each term comes the mass of its source."""
        self.pairs = pairs
        self.take_traits([term for term, *_ in pairs])
        self.driven, self.convex, self.sticky = driven, True, False
        self.convolves = any(term.convolves for term, *_ in pairs)
        self.magnitude = sum(mass * term.magnitude for term, mass, _ in pairs)

    def _changed(self, change: Callable[[Functional], Functional]) -> Self:
        other = copy.copy(self)
        other.pairs = [(change(term), *rest) for term, *rest in self.pairs]  # type: ignore[misc]
        return other

    def at(self, time: float) -> Self:
        later = copy.copy(self)
        later.time = time
        return later

    def driven_part(self) -> Functional:
        return Zero()

    def softened(self, radius: float) -> Self:
        return self._changed(lambda term: term.softened(radius))

    def mollified(self, radius: float) -> Self:
        return self._changed(lambda term: term.mollified(radius))

    def sharpened(self, tolerance: float) -> Self:
        return self._changed(lambda term: term.sharpened(tolerance))

    def virial(self, distance: float) -> float:
        return sum(mass * term.virial(distance) for term, mass, _ in self.pairs)

    def visits_cell_pairs(self) -> bool:
        return any(term.visits_cell_pairs() for term, *_ in self.pairs)

    def V(self, points: Array) -> Array:
        return self.field(points, NO_VALUES, points, True).values

    def U(self, points: Array, others: Array) -> Array:
        return np.zeros((len(points), len(others)))

    def gradient(self, sources: Array, weights: Array) -> Array:
        return self.field(sources, weights, sources).gradient

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        at, values = sources if points is None else points, values or points is None
        psi, gradient = np.zeros(len(at) * values), np.zeros(at.shape)
        for term, mass, source in self.pairs:
            if parts := [(factor, *law.nodes()) for factor, law in source(self.time) if factor]:
                others = np.concatenate([x for _, x, _ in parts])
                shares = np.concatenate([mass * factor * w for factor, _, w in parts])
                found = term.field(others, shares, at, values)
                psi, gradient = psi + (found.values if values else 0), gradient + found.gradient
        return Field(dot(weights, psi) if points is None else np.nan, psi, gradient)

    def on(self, cells: Density) -> CellForm:
        """Each law's potential is kept, since the next few steps take it again."""
        if (last := vars(self).get("_potentials")) is None or last[0] is not cells.mesh:
            last = self._potentials = cells.mesh, [_potential(t, cells) for t, *_ in self.pairs]

        @lru_cache(1)
        def summed(*parts: tuple[Callable[[Measure], Array], float, Measure]) -> Array:
            psi = np.zeros(cells.masses.shape)
            for potential, factor, law in parts:
                psi += factor * potential(law)
            return psi

        def form(masses: Array, time: float) -> tuple[float, Array]:
            each = zip(last[1], self.pairs)
            parts = ((U, mass * x, law) for U, (_, mass, of) in each for x, law in of(time) if x)
            psi = summed(*parts)
            return dot(masses.ravel(), psi.ravel()), psi

        return form


def _potential(term: Functional, cells: Density) -> Callable[[Measure], Array]:
    """From a law, the mean over each cell of int U(., y) d(law)."""
    form, edges = term.on(cells), cells.mesh.edges

    @lru_cache(5)
    def potential(law: Measure) -> Array:
        if not isinstance(law, Density):
            raise ValueError("Give every species a density, or every one wgf.Atoms.")
        return form(law.masses if same_edges(law.mesh.edges, edges) else rebinned(law, edges), 0)[1]

    return potential
