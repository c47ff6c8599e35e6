"""The equation of each species, for its density's values at the nodes of a product grid.

    d(rho)/dt = div(m(rho) grad phi) - alpha rho (phi - mean phi).

A species' own diffusion is taken as a multiple of grad rho, since the log in its potential would
lose thin tails. The divergence is the adjoint of the gradient, which is Galerkin's method: mass is
conserved, and walls need no condition. Arrays have a first axis for the species.
"""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.flow.fields import Fields
from wgf.flow.flow import Flow
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry.mesh import product_points
from wgf.numerics.collocation import Basis, along, along_each
from wgf.solvers.spectral.forms import NodalForms

#: For a step h, takes a rate of change to what the step adds, where J stands for the stiff part of
#: the Jacobian. That is (exp(h J) - 1) / J, or h / (1 - h J).
Implicit = Callable[[float], Callable[[Array], Array]]


class Rates(NamedTuple):
    """The densities' rate of change, the slope of the energy, and Psi."""

    change: Array
    slope: float
    psi: Array


class Equation:
    """That of a flow on a bounded space. Its times count from the flow's start."""

    def __init__(self, flow: Flow, bases: list[Basis]) -> None:
        self.flow, self.bases, self.shape = flow, bases, tuple(b.count for b in bases)
        (lows, highs), axes = flow.space.corners, flow.space.axes or ()
        lengths, volume = highs - lows, flow.members[0].energy.internal.volume
        nodes = [low + size * b.rule[0] for low, size, b in zip(lows, lengths, bases)]
        self.weights = reduce(np.multiply.outer, (b.rule[1] for b in bases)) * lengths.prod()
        #: Along each axis, the mobility in the unit coordinate of its basis.
        self.scales = [axis.mobility / size**2 for axis, size in zip(axes, lengths)]
        self.divergences = [m * b.divergence for m, b in zip(self.scales, bases)]
        #: On a reduced coordinate, linear diffusion feels the volume v as the potential -T log v.
        self.log_volume = volume.log(nodes[0]) if volume else np.zeros(1)
        self.volume_slope = volume.slope(nodes[0]) * lengths[0] if volume else np.zeros(1)
        self.forms = NodalForms(product_points(*nodes), self.shape)
        bending = lambda species, density: -self.weights * self._laplacian(density)
        self.fields = Fields(flow, self.weights, self.forms, bending)
        self.decay = flow.energy.decay and self.forms(flow.energy.decay)
        self.eulerian = flow.eulerian

    @cached_property
    def _second_derivatives(self) -> list[Array]:
        return [divergence @ b.derivative for divergence, b in zip(self.divergences, self.bases)]

    def _laplacian(self, values: Array) -> Array:
        return reduce(np.add, [along(x, values, k) for k, x in enumerate(self._second_derivatives)])

    def energies(self, density: Array, time: float) -> tuple[float, float]:
        """The risk and the whole energy."""
        fields, masses = self.fields, self.weights * density
        risk = fields.mean_field(masses, time)[0]
        energy = risk + fields.internal_energy(masses, time)
        for weight, internal, own in zip(fields.weights, fields.internals(time), masses):
            energy -= weight * internal.temperature * float(np.sum(own * self.log_volume))
        return risk - (self.decay(masses[0], time)[0] if self.decay else 0.0), energy

    def rates(self, density: Array, time: float, noise: float) -> Rates:
        """Densities below the `noise` do not count in the slope."""
        fields, change, slope = self.fields, np.empty(density.shape), 0.0
        phi = psi = fields.mean_field(self.weights * density, time)[1]
        if self.eulerian:
            phi = fields.potential(fields.positive(density), psi, time, own=False)
        for k, internal in enumerate(fields.internals(time)):
            change[k], own = self._transport(k, internal, density[k], phi[k], noise)
            if alpha := fields.members[k].metric.birth_death:
                masses, T = self.weights * density[k], internal.temperature
                whole = phi[k] + internal.local(np.abs(density[k])).chemical_potential
                whole -= T * self.log_volume
                whole -= np.vdot(masses, whole) / masses.sum()
                change[k] -= alpha * density[k] * whole
                own += alpha * float(np.vdot(masses * whole, whole))
            slope += fields.weights[k] * own
        return Rates(change, float(slope), psi)

    def _transport(
        self, k: int, internal: InternalEnergy, density: Array, phi: Array, noise: float
    ) -> tuple[Array, float]:
        """Of one species, its change and its slope. `phi` lacks its own diffusion."""
        if (given := self.fields.members[k].metric.mobility) and given.constant:
            phi = phi + internal.chemical_potential(self.fields.positive(density))
            phi -= phi.flat[0]
            change = given.constant * self._laplacian(phi)
            return change, abs(float(np.vdot(self.weights * phi, change)))
        ratio, diffusivity = self._coefficients(k, internal, density)
        mobility, changes, slope = (ratio * density if given else density), [], 0.0
        shares = self.weights * mobility / (mobility * mobility + noise * noise)
        for axis, basis in enumerate(self.bases):
            drift = along(basis.derivative, phi, axis)
            if internal.volume is not None:
                drift -= internal.temperature * self.volume_slope
            flux = mobility * drift + diffusivity * along(basis.derivative, density, axis)
            changes.append(along(self.divergences[axis], flux, axis))
            slope += self.scales[axis] * float(np.vdot(shares * flux, flux))
        return reduce(np.add, changes), slope

    def _coefficients(
        self, k: int, internal: InternalEnergy, density: Array
    ) -> tuple[Array | float, Array | float]:
        """Of one species, m(rho) / rho and what multiplies grad rho in its flux."""
        mobility = self.fields.members[k].metric.mobility
        if mobility is None and internal.is_entropy:
            return 1.0, internal.temperature
        positive = self.fields.positive(density)
        ratio = mobility(positive) / positive if mobility else 1.0
        return ratio, ratio * internal.local(positive).diffusivity

    def implicit(self, density: Array, time: float, psi: Array) -> Implicit:
        """On a line J is the Jacobian of transport. Elsewhere its coefficients are constant."""
        fields, (ratios, own) = self.fields, np.empty((2, *density.shape))
        internals, positive = fields.internals(time), fields.positive(density)
        for k, internal in enumerate(internals):
            ratios[k], own[k] = self._coefficients(k, internal, density[k])
        mobilities = ratios * positive
        shared = fields.joint_curvatures(positive)
        if len(self.bases) > 1:
            return self._heat(mobilities, own + mobilities * np.einsum("ii...->i...", shared))
        D, count = self.bases[0].derivative, len(density)
        flux = (mobilities.reshape(-1, 1) * self._pulls).reshape(count, len(D), count, len(D))
        for k, internal in enumerate(internals):
            drift = D @ psi[k] - internal.temperature * self.volume_slope
            flux[k, :, k] += own[k, :, None] * D + np.diag(ratios[k] * drift)
            if fields.joints:
                flux[k] += (mobilities[k, :, None] * D)[:, None] * shared[k]
        jacobian = self.divergences[0] @ flux.reshape(count, len(D), -1)
        return _dense(jacobian.reshape(density.size, -1))

    @cached_property
    def _pulls(self) -> Array:
        """On a line, the matrix from the densities to the slopes of phi, without local energies."""
        fields, matrices, (n,) = self.fields, self.forms.matrices, self.shape
        blocks = np.zeros((len(fields.members), len(fields.members), n, n))
        for k, member in enumerate(fields.members):
            blocks[k, k] = matrices.get(member.energy.mean_field, 0.0) * self.weights
            if stiffness := member.energy.internal.stiffness:
                blocks[k, k] -= stiffness * self._second_derivatives[0]
        for i, j, term in self.flow.couplings.pairs:
            blocks[i, j] += fields.weights[j] * matrices.get(term, 0.0) * self.weights
            blocks[j, i] += fields.weights[i] * matrices.get(term, 0.0) * self.weights
        return (self.bases[0].derivative @ blocks).swapaxes(1, 2).reshape(n * len(blocks), -1)

    @cached_property
    def _waves(self) -> tuple[Array, list[Array], list[Array]]:
        """The rates of the heat equation, and the matrices to its modes and back."""
        rates, forth, back = map(list, zip(*(b.heat_modes for b in self.bases)))
        return reduce(np.add.outer, map(np.multiply, self.scales, rates)), forth, back

    def _heat(self, mobilities: Array, diffusivities: Array) -> Implicit:
        """With the fastest diffusion, or under a `Dirichlet`, which is faster still, the middle."""
        (waves, forth, back), fields = self._waves, self.fields
        stiffness = [member.energy.internal.stiffness for member in fields.members]
        # Similar to a symmetric matrix, that of species with a Joint has its trace as a bound.
        fastest = np.maximum(diffusivities, 0).sum(0).max()
        rates = np.empty(mobilities.shape)
        for k, (mobility, own) in enumerate(zip(mobilities, diffusivities)):
            second = fastest if fields.joints else max(own.max(), 0)
            second = max(second + min(own.min(), 0), 0) / 2 if stiffness[k] else second
            rates[k] = waves * (second + stiffness[k] * mobility.max() * waves) + 1e-100

        def solver(h: float) -> Callable[[Array], Array]:
            damping = -np.expm1(-h * rates) / rates
            return lambda b: along_each(back, damping * along_each(forth, b))

        return solver


def _dense(jacobian: Array) -> Implicit:
    from scipy.linalg.lapack import dgetrf, dgetrs

    identity = np.eye(len(jacobian))

    def solver(h: float) -> Callable[[Array], Array]:
        factors, pivots, _ = dgetrf(identity / h - jacobian, overwrite_a=True)
        return lambda b: dgetrs(factors, pivots, b.ravel())[0].reshape(b.shape)

    return solver
