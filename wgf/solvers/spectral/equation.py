"""The Fokker-Planck equation for a density's values at the nodes of a product grid.

    d(rho)/dt = div(F) - alpha rho (phi - mean phi),
    F = rho grad Psi + grad P(rho) - T rho grad log v,

where P is the pressure and v the volume of a reduced coordinate. The divergence is the adjoint of
the gradient, which is Galerkin's method: mass is conserved, and walls need no condition.
"""

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry.mesh import product_points
from wgf.numerics.collocation import Basis, along, along_each
from wgf.solvers.spectral.pairs import kronecker_factors
from wgf.terms.functional import Functional, OneBody

#: Gives Psi and the energy without its constant, from the nodes' masses and the flow's own time.
Form = Callable[[Array, float], tuple[float, Array]]
#: For a step h, solves (1 - h J) x = b, where J stands for the stiff part of the Jacobian.
Implicit = Callable[[float], Callable[[Array], Array]]


class Rates(NamedTuple):
    """The density's rate of change, the slope of the energy, and Psi."""

    change: Array
    slope: float
    psi: Array


class Equation:
    """That of a flow on a bounded space. Its times count from the flow's start."""

    def __init__(self, flow: Flow, bases: list[Basis]) -> None:
        self.flow, self.bases, self.shape = flow, bases, tuple(b.count for b in bases)
        (lows, highs), axes = flow.space.corners, flow.space.axes or ()
        lengths, internal = highs - lows, flow.energy.internal
        nodes = [low + size * b.rule[0] for low, size, b in zip(lows, lengths, bases)]
        self.points = product_points(*nodes)
        self.weights = reduce(np.multiply.outer, (b.rule[1] for b in bases)) * lengths.prod()
        #: Along each axis, the mobility in the unit coordinate of its basis.
        self.mobilities = [axis.mobility / size**2 for axis, size in zip(axes, lengths)]
        self.divergences = [m * b.divergence for m, b in zip(self.mobilities, bases)]
        self.log_volume = self.volume_slope = np.zeros(1)
        if internal.volume is not None:
            self.log_volume = internal.volume.log(nodes[0])
            self.volume_slope = internal.volume.slope(nodes[0]) * lengths[0]
        #: On a line, the matrix of U for the terms that have one.
        self.coupling = np.zeros(self.shape[:1] * 2)
        self._prepare()

    def _prepare(self) -> None:
        flow = self.flow
        self.risks = [self._form(part) for part in flow.energy.risk_terms.parts()]
        decay = flow.energy.decay
        self.forms = self.risks + ([] if decay is None else [self._form(decay)])

    def _form(self, term: Functional) -> Form:
        points, shape, start = self.points, self.shape, self.flow.start_time

        def general(masses: Array, time: float) -> tuple[float, Array]:
            energy, psi = term.at(start + time).variation(points, masses.ravel())
            return energy, psi.reshape(shape)

        if isinstance(term, OneBody):
            read = lru_cache(2)(lambda time: term.at(start + time).V(points).reshape(shape))

            def linear(masses: Array, time: float) -> tuple[float, Array]:
                V = read(time * term.driven)
                return float(np.vdot(masses, V)), V

            return linear
        if term.driven or not term.quadratic:
            return general
        V = term.V(points).reshape(shape)
        if len(shape) == 1:
            self.coupling += (U := term.U(points, points))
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

    def _internal(self, time: float) -> InternalEnergy:
        return self.flow.energy.internal.at(self.flow.start_time + time)

    def energies(self, density: Array, time: float) -> tuple[float, float]:
        """The risk and the whole energy."""
        masses, energy, internal = self.weights * density, self.flow.energy, self._internal(time)
        values = [form(masses, time)[0] for form in self.forms]
        risk = sum(values[: len(self.risks)]) + energy.risk_terms.constant
        each = internal.local(np.abs(density)).per_mass - internal.temperature * self.log_volume
        rest = np.vdot(masses, each) + sum(f.constant(self.flow.space) for f in internal.tables)
        return risk, risk + sum(values[len(self.risks) :]) + float(rest)

    def rates(self, density: Array, time: float, noise: float) -> Rates:
        """Densities below the `noise` do not count in the slope."""
        masses, internal = self.weights * density, self._internal(time)
        psi = reduce(np.add, [form(masses, time)[1] for form in self.forms])
        T = internal.temperature
        heat = T if internal.linear else internal.local(np.abs(density)).pressure_per_mass
        pressure, shares = heat * density, masses / (density * density + noise * noise)
        changes, slope = [], 0.0
        for k, basis in enumerate(self.bases):
            drift = along(basis.derivative, psi, k)
            if internal.volume is not None:
                drift -= T * self.volume_slope
            flux = density * drift + along(basis.derivative, pressure, k)
            changes.append(along(self.divergences[k], flux, k))
            slope += self.mobilities[k] * float(np.vdot(shares * flux, flux))
        if alpha := self.flow.birth_death:
            phi = psi + internal.local(np.abs(density)).chemical_potential - T * self.log_volume
            phi -= np.vdot(masses, phi) / masses.sum()
            changes.append(-alpha * density * phi)
            slope += alpha * float(np.vdot(masses * phi, phi))
        return Rates(reduce(np.add, changes), slope, psi)

    def implicit(self, density: Array, time: float, psi: Array) -> Implicit:
        """On a line J is the Jacobian of transport. Elsewhere it is the fastest diffusion."""
        internal = self._internal(time)
        diffusivity = internal.local(np.abs(density)).diffusivity
        if len(self.bases) > 1:
            return self._heat(float(diffusivity.max()))
        D = self.bases[0].derivative
        flux = D * diffusivity + np.diag(D @ psi - internal.temperature * self.volume_slope)
        flux += density[:, None] * (D @ self.coupling) * self.weights
        return self._dense(self.divergences[0] @ flux)

    def _dense(self, jacobian: Array) -> Implicit:
        from scipy.linalg.lapack import dgetrf, dgetrs

        identity = np.eye(len(jacobian))

        def solver(h: float) -> Callable[[Array], Array]:
            factors, pivots, _ = dgetrf(identity - h * jacobian, overwrite_a=True)
            return lambda b: dgetrs(factors, pivots, b.ravel())[0].reshape(b.shape)

        return solver

    def _heat(self, diffusivity: Any, stiffness: Any = 0.0) -> Implicit:
        rates, forth, back = map(list, zip(*(b.heat_modes for b in self.bases)))
        waves = reduce(np.add.outer, map(math.prod, zip(self.mobilities, rates)))
        total = waves * (diffusivity + stiffness * waves)

        def solver(h: float) -> Callable[[Array], Array]:
            damping = 1 / (1 + h * total)
            return lambda b: along_each(back, damping * along_each(forth, b))

        return solver
