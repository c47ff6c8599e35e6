"""Finite volumes for a mobility, a `Dirichlet` or a `Joint`, whose steps have no M-matrix.

On a line the steps are linearly implicit, of order 3. In more dimensions a sparse factorisation
costs thousands of evaluations, so they are Chebyshev's explicit ones until they need more.
What a step leaves beyond the bounds is handed back to nearby cells, and counts as its error.
"""

from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.flow.cell_model import Rates, factored
from wgf.solvers.eulerian import ModelSteps
from wgf.stepping.chebyshev import chebyshev_error, chebyshev_move, stages_for, stiffness_for
from wgf.stepping.controller import Attempt
from wgf.stepping.extrapolation import extrapolated

#: The most stages of an explicit step, and the most unknowns of an implicit one in the plane.
_MOST_STAGES, _MOST_UNKNOWNS = 5000, 100_000


class CoupledSteps(ModelSteps):
    """`margin` multiplies the estimate of the fastest rate. It rises when a step fails."""

    saved = (*ModelSteps.saved, "margin")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.margin, self.axes = 1.05, self.masses.ndim - 1
        self.may_factor = self.axes == 1 or (self.axes == 2 and self.masses.size <= _MOST_UNKNOWNS)
        # An implicit step costs about 45 evaluations times the root of the unknowns.
        self.most_stages = int(np.clip(30 * self.masses.size**0.5, 800, _MOST_STAGES))
        self._known: tuple[Array, float, Array, Rates] | None = None
        self._fastest: tuple[Array, float] | None = None
        self.begin()

    def _read(self, masses: Array, time: float) -> tuple[Array, float, Array, Rates]:
        fixed = self._known is not None and self.model.fixed_psi
        psi = self._known[2] if self._known and fixed else self.model.mean_field(masses, time)[1]
        return masses, time, psi, self.model.rates(masses, psi, time)

    def _now(self) -> tuple[Array, Rates]:
        """Psi and the rates of the present masses."""
        if not self._known or self._known[0] is not self.masses or self._known[1] != self.time:
            self._known = self._read(self.masses, self.time)
        return self._known[2:]

    def slope(self) -> float:
        return self._now()[1].slope

    def _fastest_rate(self) -> float:
        """Gershgorin's bound for the diffusive part."""
        if self._fastest is None or self._fastest[0] is not self.masses:
            model, density = self.model, self.model.density(self.masses)
            laplacian, mobilities = 4 * model.mesh.rates.sum(), model.mobilities(density)
            own = np.moveaxis(np.diagonal(model.curvatures(density, self.time)), -1, 0)
            stiffness = np.reshape([x.stiffness for x in model.internals(0.0)], model.totals.shape)
            # Similar to a symmetric matrix, that of the species has its trace as a bound.
            rates = (mobilities * np.maximum(own, 0)).sum(0) + laplacian * mobilities * stiffness
            self._fastest = self.masses, laplacian * float(rates.max())
        return self.margin * self._fastest[1]

    def longest(self) -> float:
        if self.may_factor:
            return self.longest_step
        stable = stiffness_for(self.most_stages) / (self._fastest_rate() + 1e-300)
        return min(self.longest_step, stable)

    def attempt(self, later: float) -> Attempt:
        h, first = later - self.time, self._now()[1]
        stages = stages_for(min(h * self._fastest_rate(), 1e12)) if self.axes > 1 else np.inf
        if implicit := stages > self.most_stages:
            move, error = self._implicit(later)
        else:
            move = self._explicit(later, int(stages))
        if not np.isfinite(move.sum()):
            self.margin *= 1 if implicit else 1.3
            return Attempt(None, retry=0.25)
        end = self._read(masses := self.model.within_bounds(self.masses + move), later)
        if not implicit:
            error = chebyshev_error(move, first.change, end[3].change, h)
        miss = float(np.abs(error).sum() + np.abs(masses - self.masses - move).sum())
        attempt = self.judged(end, masses, end[3].slope, miss, 2)
        if not implicit:
            unstable = not attempt.error < 10 and stages > 2
            self.margin = min(1.3 * self.margin, 30) if unstable else max(0.98 * self.margin, 1.05)
        return attempt

    def _explicit(self, later: float, stages: int) -> Array:
        """Psi is not stiff, and may be dear, so it is taken as linear in time."""
        model, h, (psi, first) = self.model, later - self.time, self._now()
        gain = None
        if not model.fixed_psi:
            ahead = model.within_bounds(self.masses + h * first.change)
            gain = model.mean_field(ahead, later)[1] - psi

        def rates(move: Array, share: float) -> Array:
            now = psi if gain is None else psi + share * gain
            return model.rates(self.masses + move, now, self.time + min(share, 1) * h).change

        return chebyshev_move(rates, first.change, h, stages)

    def _implicit(self, later: float) -> tuple[Array, Array]:
        """What the step adds, and its error."""
        from scipy.sparse import eye_array

        first, shape = self._now()[1], self.masses.shape
        decay, identity = self._decay(first).tocsc(), eye_array(self.masses.size, format="csc")

        def euler(count: int) -> Array:
            h, move = (later - self.time) / count, np.zeros(shape)
            solve = factored(identity + h * decay).solve
            for k in range(count):
                rates = self._read(self.masses + move, self.time + k * h)[3] if k else first
                move += h * solve(rates.change.ravel()).reshape(shape)
            return move

        try:
            return list(extrapolated(euler, 3))[-1]
        except RuntimeError:  # The matrix is singular, or not finite.
            return np.full(shape, np.nan), np.full(shape, np.nan)

    def _decay(self, rates: Rates) -> Any:
        """About minus the Jacobian: the flux's change with phi, and with the two cells' factors."""
        model, density = self.model, self.model.density(self.masses)
        gains, losses = np.zeros((2, *density.shape))
        for k, member in enumerate(model.members):
            if (mobility := member.metric.mobility) is None:
                gains[k] = 1.0
                continue
            step = 1e-6 * density[k].max()
            rise = (mobility(density[k] + step) - mobility(density[k] - step)) / (2 * step)
            gains[k], losses[k] = np.maximum(rise, 0), np.maximum(-rise, 0)
            if not mobility.leaky:  # Under a root, only the secant keeps thin cells positive.
                secant = mobility(density[k]) / density[k]
                gains[k] = np.maximum(gains[k], secant * (density[k] < 1e3 * step))
        (a, b), phi = model.sides, rates.phi.ravel()
        gains, losses = ((x / model.volumes).ravel() for x in (gains, losses))
        conductances = np.concatenate(model.conductances, axis=None)
        pushes = conductances * (phi[a] - phi[b])
        # A steep logarithm is diffusion, which the Hessian has, and no drift.
        mobilities = model.mobilities(density).ravel()
        most = conductances * np.maximum(mobilities[a], mobilities[b])
        shares = np.minimum(np.concatenate(rates.links, axis=None) / (most + 1e-300), 1)
        pushes *= np.where(np.repeat(model.singular.any(1), len(a) // len(density)), shares, 1)
        forward, back = np.maximum(pushes, 0), np.maximum(-pushes, 0)
        drift = model.divergence(
            forward * gains[a] + back * losses[a], back * gains[b] + forward * losses[b]
        )
        return model.laplacian(rates.links) @ model.hessian(self.masses, self.time) + drift

    def accept(self, end: Any) -> None:
        self._known = end
        self.moved_to(end[0], end[3].slope)
