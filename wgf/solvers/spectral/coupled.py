"""The equation of species with any mobility and any local energy: d(rho)/dt = div(m grad phi).

Its arrays have an axis for the species.
"""

from functools import reduce

import numpy as np

from wgf._base.checks import Array
from wgf.flow.fields import Fields
from wgf.flow.flow import Flow
from wgf.numerics.collocation import Basis, along
from wgf.solvers.spectral.equation import Equation, Implicit, Rates
from wgf.terms.functional import CellForm, Functional


def equation_of(flow: Flow, bases: list[Basis]) -> Equation:
    """The one that a flow needs."""
    return (Equation if flow.is_plain else CoupledEquation)(flow, bases)


class CoupledEquation(Equation):
    """A species' own diffusion is taken without its potential, whose log would lose thin tails."""

    def _prepare(self) -> None:
        self.fields = Fields(self.flow, self.weights, self._form_of, self._bending)

    def _form_of(self, terms: Functional) -> CellForm:
        forms, start = [self._form(part) for part in terms.parts()], self.flow.start_time

        def form(masses: Array, time: float) -> tuple[float, Array]:
            values, fields = zip(*(each(masses, time - start) for each in forms))
            return sum(values), reduce(np.add, fields)

        return form

    def _gradients(self, values: Array) -> list[Array]:
        return [along(b.derivative, values, k) for k, b in self._axes(values)]

    def _axes(self, values: Array) -> list[tuple[int, Basis]]:
        return list(enumerate(self.bases, values.ndim - len(self.bases)))

    def _divergence(self, fluxes: list[Array]) -> Array:
        each = zip(self._axes(fluxes[0]), self.divergences, fluxes)
        return reduce(np.add, [along(matrix, flux, k) for (k, _), matrix, flux in each])

    def _bending(self, species: int, density: Array) -> Array:
        return -self.weights * self._divergence(self._gradients(density))

    def energies(self, density: Array, time: float) -> tuple[float, float]:
        masses = self.weights * density
        risk = self.fields.mean_field(masses, time)[0]
        return risk, risk + self.fields.internal_energy(np.abs(masses), time)

    def rates(self, density: Array, time: float, noise: float) -> Rates:
        fields = self.fields
        psi = fields.mean_field(self.weights * density, time)[1]
        positive = np.maximum(np.abs(density), fields.thinnest)
        ratio, internals = fields.mobilities(positive) / positive, fields.internals(time)
        diffusivity = ratio * [x.local(rho).diffusivity for x, rho in zip(internals, positive)]
        mobility, phi = ratio * density, fields.potential(positive, psi, time, own=False)
        slopes = zip(self._gradients(phi), self._gradients(density))
        fluxes = [mobility * drift + diffusivity * rise for drift, rise in slopes]
        shares = fields.weights.reshape(fields.totals.shape) * self.weights * mobility
        shares /= mobility * mobility + noise * noise
        slope = sum(m * float(np.vdot(shares * x, x)) for m, x in zip(self.mobilities, fluxes))
        return Rates(self._divergence(fluxes), slope, psi)

    def implicit(self, density: Array, time: float, psi: Array) -> Implicit:
        """On a line J is the Jacobian of the local terms. Elsewhere it is their fastest rates."""
        fields, positive = self.fields, np.maximum(np.abs(density), self.fields.thinnest)
        mobility, bends = fields.mobilities(positive), fields.curvatures(positive, time)
        stiffness = np.reshape([x.stiffness for x in fields.internals(time)], fields.totals.shape)
        if len(self.bases) > 1:
            own = np.moveaxis(np.diagonal(bends), -1, 0)
            diffusivity = np.maximum(mobility * own, 0).sum(0).max()
            largest = mobility.max(tuple(range(1, mobility.ndim)), keepdims=True)
            return self._heat(diffusivity, stiffness * largest)
        D, divergence, count = self.bases[0].derivative, self.divergences[0], len(density)
        blocks = [
            [(mobility[i] * bends[i, j])[:, None] * D for j in range(count)] for i in range(count)
        ]
        for k in range(count):
            blocks[k][k] += np.diag(mobility[k] / positive[k] * (D @ psi[k]))
            if stiffness[k]:
                blocks[k][k] -= stiffness[k] * mobility[k, :, None] * (D @ divergence @ D)
        return self._dense(np.block([[divergence @ block for block in row] for row in blocks]))
