"""The terms of a mean field, as functions of the masses at the nodes of a product grid."""

from functools import lru_cache

import numpy as np

from wgf._base.checks import Array
from wgf.solvers.spectral.pairs import kronecker_factors
from wgf.terms.functional import CellForm, Functional, OneBody, added


class NodalForms:
    """Makes terms into forms. On a line, `matrices` has U between the nodes for each such term."""

    def __init__(self, points: Array, shape: tuple[int, ...]) -> None:
        self.points, self.shape = points, shape
        self.matrices: dict[Functional, Array] = {}

    def __call__(self, terms: Functional) -> CellForm:
        form = added([self._of_one(part) for part in terms.parts()])
        if found := [self.matrices[part] for part in terms.parts() if part in self.matrices]:
            self.matrices[terms] = np.sum(found, axis=0)
        return form

    def _of_one(self, term: Functional) -> CellForm:
        points, shape = self.points, self.shape

        def general(masses: Array, time: float) -> tuple[float, Array]:
            energy, psi = term.at(time).variation(points, masses.ravel())
            return energy, psi.reshape(shape)

        if isinstance(term, OneBody):
            read = lru_cache(2)(lambda time: term.at(time).V(points).reshape(shape))

            def linear(masses: Array, time: float) -> tuple[float, Array]:
                V = read(time * term.driven)
                return float(np.vdot(masses, V)), V

            return linear
        if term.driven or not term.quadratic:
            return general
        V = term.V(points).reshape(shape)
        if len(shape) == 1:
            self.matrices[term] = U = term.U(points, points)
            pairs = U.__matmul__
        elif factors := kronecker_factors(term.U, points.reshape(shape[0], -1, len(shape))):
            A, B = factors[0], np.ascontiguousarray(factors[1].swapaxes(1, 2))
            pairs = lambda masses: (A @ masses.reshape(shape[0], -1) @ B).sum(0).reshape(shape)
        else:
            return general

        def quadratic(masses: Array, time: float) -> tuple[float, Array]:
            psi = pairs(masses)
            return float(np.vdot(masses, V + psi / 2)), V + psi

        return quadratic
