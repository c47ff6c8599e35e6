"""The energy of species on fixed cells or nodes, and its first variation, as functions of arrays.

The arrays have an axis for the species, and then those of the space. `masses` are each species'
law, and a density is that of its law.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from wgf._base.checks import Array
from wgf.flow.internal_energy import InternalEnergy
from wgf.terms.functional import CellForm, Functional, OneBody

if TYPE_CHECKING:
    from wgf.flow.flow import Flow

THINNEST = 1e-14


class Fields:
    """Times count from the flow's start.

    Parameters
    ----------
    volumes
        Those of the cells in the full space, or the nodes' weights.
    form_of
        Makes a term into a function of one species' masses.
    bending
        From a species' place and its density, the gradient of (1/2) int |grad rho|^2 in that.
    thinnest
        A density is read as at least this share of the uniform one, so that its log is finite.
    """

    def __init__(
        self,
        flow: "Flow",
        volumes: Array,
        form_of: Callable[[Functional], CellForm],
        bending: Callable[[int, Array], Array],
        thinnest: float = THINNEST,
    ) -> None:
        self.flow, self.volumes, self.bending = flow, volumes, bending
        self.members, self.weights = flow.members, flow.weights
        self.totals = np.reshape([m.mass for m in self.members], (-1, *[1] * volumes.ndim))
        self.forms = [form_of(member.energy.mean_field) for member in self.members]
        pairs, self.joints = flow.couplings
        self.pairs = [(i, j, form_of(term)) for i, j, term in pairs]
        self._internals = [member.energy.internal for member in self.members]
        self._scheduled = any(internal.schedule for internal in self._internals)
        self._per_volume = 1 / volumes
        self._floor = np.full(volumes.shape, thinnest / volumes.sum())  # A scalar would be slower.
        #: Whether Psi depends on neither the masses nor the time.
        self.fixed_psi = not (self.pairs or flow.energy.mean_field.driven) and all(
            isinstance(part, OneBody) for part in flow.energy.mean_field.parts()
        )

    def internals(self, time: float) -> list[InternalEnergy]:
        """The internal energy of each species."""
        if not self._scheduled:
            return self._internals
        return [internal.at(self.flow.start_time + time) for internal in self._internals]

    def density(self, masses: Array) -> Array:
        """It is positive."""
        return np.maximum(density := masses * self._per_volume, self._floor, out=density)

    def positive(self, density: Array) -> Array:
        """One with ripples about 0, as its local energy reads it."""
        return np.maximum(np.abs(density), self._floor)

    def mean_field(self, masses: Array, time: float) -> tuple[float, Array]:
        """The risk, and Psi. That is 0 in an obstacle."""
        now, risk, psi = self.flow.start_time + time, 0.0, np.empty(masses.shape)
        for k, (member, form) in enumerate(zip(self.members, self.forms)):
            value, psi[k] = form(masses[k], now)
            risk += self.weights[k] * (value + member.energy.mean_field.constant)
        for i, j, form in self.pairs:
            on_first, on_second = (self.weights[k] * form(masses[k], now)[1] for k in (j, i))
            psi[i], psi[j] = psi[i] + on_first, psi[j] + on_second
            risk += self.weights[i] * float(np.vdot(masses[i], on_first))
        obstructed = self.flow.energy.mean_field.obstacles
        return float(risk), np.where(psi == np.inf, 0.0, psi) if obstructed else psi

    def potential(self, density: Array, psi: Array, time: float, own: bool = True) -> Array:
        """The first variation, with or without that of each species' `own` diffusion."""
        phi = psi.copy()
        for k, internal in enumerate(self.internals(time)):
            if own and (internal.temperature or internal.tables):
                phi[k] += internal.chemical_potential(density[k])
            if internal.stiffness:
                bent = self.bending(k, density[k])
                bent *= self._per_volume
                bent *= internal.stiffness
                phi[k] += bent
        for f in self.joints:
            phi += f.derivatives(self.totals * density)[0]
        return phi

    def curvatures(self, density: Array, time: float) -> Array:
        """In each cell, the derivative of species i's potential in species j's density.

        The stiffness and Psi are left out.
        """
        found = self.joint_curvatures(density)
        for k, internal in enumerate(self.internals(time)):
            if internal.temperature or internal.tables:
                found[k, k] += internal.local(density[k]).diffusivity / density[k]
        return found

    def joint_curvatures(self, density: Array) -> Array:
        """The part of those that is due to a `Joint`."""
        found = np.zeros((len(density), *density.shape))
        for f in self.joints:
            found += f.derivatives(self.totals * density, second=True)[1] * self.totals
        return found

    def internal_energy(self, masses: Array, time: float) -> float:
        """The energy less the risk."""
        total, density = 0.0, self.density(np.abs(masses))
        for k, internal in enumerate(self.internals(time)):
            own = float(np.vdot(masses[k], internal.local(density[k]).per_mass))
            own += sum(table.constant(self.flow.space) for table in internal.tables)
            if internal.stiffness:
                own += internal.stiffness / 2 * np.vdot(density[k], self.bending(k, density[k]))
            total += self.weights[k] * own
        held = self.totals * np.maximum(masses / self.volumes, 0)
        return float(total + sum(np.vdot(self.volumes, f(held)) for f in self.joints))

    def energy(self, masses: Array, time: float) -> float:
        """The whole of it."""
        return self.mean_field(masses, time)[0] + self.internal_energy(masses, time)

    def mobilities(self, density: Array) -> Array:
        """That of each species."""
        each = zip((member.metric.mobility for member in self.members), density)
        return np.array([rho if mobility is None else mobility(rho) for mobility, rho in each])
