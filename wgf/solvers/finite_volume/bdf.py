"""Finite volumes for any terms, for energies that depend on time, and for birth and death.

The scheme is that of `kernels`, stepped from Python so that it can call users' code. This is its
control of the steps, which a line and the plane share.

Nonlinear diffusion keeps Scharfetter and Gummel's flux, with T replaced at each face by
(the rise of f') / (the rise of log rho), after Bessemoulin-Chatard (2012). The flux then vanishes
exactly where f'(rho) + Psi is constant. Deaths are implicit and births explicit, as in Patankar's
scheme, so masses stay positive; both are taken at the forecast, which keeps BDF's order.
"""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.geometry.measures import Density
from wgf.problems.flow import Flow
from wgf.problems.internal_energy import InternalEnergy
from wgf.problems.metric import mean_rate
from wgf.solvers import tails
from wgf.solvers.finite_volume import kernels, transfers
from wgf.solvers.finite_volume.grid import GridStepper
from wgf.solvers.protocol import Solver
from wgf.solvers.step_control import step_factor
from wgf.solvers.stepper import ROUND_OFF, Frame
from wgf.solvers.viscosity import cell_form

#: The most that the log of a mass may grow in a step. The error in L1 cannot see a small mass, but
#: one that grows will not stay small.
_MOST_GROWTH = 0.05
#: The growth of a cell counts if it could bring the cell to this mass by the end of the run.
_NOTABLE = 1e-12
#: Each repeated solve halves the gap in log rho, which starts at 46 at most; fronts take longer.
_MOST_SOLVES = 60
#: A forecast leaves each cell at least this share of its mass.
LEAST_SHARE = 0.1


class Trial(NamedTuple):
    """New masses, how they came about, and the error in L1."""

    masses: Array
    transfer: Array
    error: float


class Reading(NamedTuple):
    """Of some masses: the risk with weight decay, the energy, the slope and the fastest growth."""

    risk: float
    energy: float
    slope: float
    growth: float


def face_diffusivity(internal: InternalEnergy, masses: Array, volume: float) -> Array:
    """What stands for T at the face after each cell of each row.

    Without diffusion the flux tends to the upwind one, and is that by 1e-30.
    """
    if internal.linear:
        return np.full(masses.shape, max(internal.temperature, 1e-30))
    density = np.hstack([masses, masses[:, :1]]) / volume
    density = np.maximum(density, transfers.EMPTY * density.max())
    local, run = internal.local(density), np.diff(np.log(density))
    diffusivity = (local.diffusivity[..., 1:] + local.diffusivity[..., :-1]) / 2
    np.divide(np.diff(local.chemical_potential), run, diffusivity, where=np.abs(run) > 1e-4)
    return np.maximum(diffusivity, 1e-30)


class BdfSteps(GridStepper):
    """`known` counts the steps in BDF's history, which a subclass keeps.

    `last_psi` belongs to the masses that were read last, as does `last_growth`. For `seeds`, see
    `tails.seeds`.
    """

    saved: tuple[str, ...] = (*GridStepper.saved, "size", "known", "reading", "slope", "seeds")

    def __init__(self, flow: Flow, duration: float, solver: Solver, first: Density) -> None:
        super().__init__(flow, duration, solver, first)
        self.mean_field, masses = cell_form(flow, first), self.masses
        self.driven_terms = flow.energy.mean_field.driven_part().on(first)
        self.log_volumes = flow.energy.internal.log_volumes(first.axis_edges[-1])
        self.size, self.known, self.slope = self.first_size, 0, 0.0
        self.narrowest = 1.5 * max(axis.width for axis in self.axes)
        self.seeds = tails.seeds(flow, masses, tails.LEAST, floored=masses.ndim > 1)
        self.reading = self._read(masses, 0.0)
        self.require_finite(self.reading.energy)
        self.magnitude = flow.energy.mean_field.magnitude + abs(self.reading.risk)
        self.magnitude += flow.energy.internal.temperature
        self.precision = max(self.precision, 100 * self.noise(ROUND_OFF * self.magnitude))

    @abstractmethod
    def _history(self, weights: Array) -> Array:
        """The masses, plus the last few steps' changes with these weights."""

    @abstractmethod
    def _solve(self, internal: InternalEnergy, phi: Array, ahead: Array, dt: float) -> Trial:
        """A step with the rates of the masses `ahead`. Its error is 0, or inf if it failed."""

    @abstractmethod
    def _remember(self, trial: Trial, later: float) -> None:
        """Add a step to the history and to the speed, before the masses change."""

    @abstractmethod
    def _speed(self) -> float:
        """The integral of the speed."""

    def _may_wake(self) -> bool:
        if not self.flow.birth_death:
            return False
        fastest = self.last_growth.max(where=self.seeds > -np.inf, initial=self.reading.growth)
        return bool(fastest * (self.duration - self.time) > _MOST_GROWTH)

    def doubts(self, frame: Frame) -> Doubt:
        return super().doubts(frame) | Doubt.SELECTION * tails.sprouted(self.seeds)

    def _read(self, masses: Array, time: float) -> Reading:
        time += self.flow.start_time
        risk, self.last_psi = self.mean_field(masses, time)
        return self._reading(self.flow.energy.internal.at(time), masses, risk, self.last_psi)

    def _reading(self, internal: InternalEnergy, masses: Array, risk: float, psi: Array) -> Reading:
        cells, metric, growth = self.cells(masses), self.flow.metric, 0.0
        if metric.birth_death:
            self.last_growth = tails.growth(self.flow, internal, cells, psi)
            rates = self.last_growth[held := masses > tails.LEAST]
            reach = np.log(masses[held]) + np.maximum(rates, 0) * (self.duration - self.time)
            growth = float(rates.max(where=reach > np.log(_NOTABLE), initial=0))
        slope = metric.cell_slope(internal, cells, psi)
        return Reading(risk, risk + internal.value(cells), slope, growth)

    def _weights(self, dt: float, count: int, bdf: bool) -> tuple[Array, float]:
        weights = np.empty(kernels.ORDER)
        return weights, kernels.compiled_history_weights(self.sizes, dt, count, bdf, weights)

    def _extrapolated(self, dt: float, count: int) -> Array:
        return self._history(self._weights(dt, count, False)[0])

    def _psi_ahead(self, ahead: Array, time: float, dt: float) -> Array:
        return self.mean_field(ahead, time)[1]

    def _attempt(self, later: float) -> Trial:
        dt, order, time = later - self.time, max(self.known, 1), self.flow.start_time + later
        # A forecast for the rates, which users' terms must be able to take as a measure.
        ahead = np.maximum(self._extrapolated(dt, order), LEAST_SHARE * self.masses)
        ahead *= 1 / ahead.sum()
        internal = self.flow.energy.internal.at(time)
        phi = self._psi_ahead(ahead, time, dt)
        if internal.volume is not None:
            phi = phi - internal.temperature * self.log_volumes
        for _ in range(_MOST_SOLVES):
            trial = self._solve(internal, phi, ahead, dt)
            if trial.error or not self._too_diffusive(internal, ahead, trial.masses):
                break
            ahead = np.sqrt(np.maximum(ahead, transfers.EMPTY) * trial.masses)
        miss = self._miss(internal, trial.masses, self._extrapolated(dt, self.known + 1))
        error = trial.error + (miss / (order + 1) if self.known else miss * miss)
        return Trial(trial.masses, trial.transfer, error)

    def _reaction(
        self, internal: InternalEnergy, phi: Array, ahead: Array, step: float
    ) -> tuple[Array, Array]:
        """The mass that is born in a step, and the share of the new mass that dies."""
        local = internal.local(ahead / self.volume)
        phi = (phi + local.chemical_potential).ravel()
        growth = self.flow.metric.growth(ahead.ravel(), phi).reshape(ahead.shape)
        crowding = self.flow.birth_death * local.diffusivity  # How growth falls as log rho rises.
        return step * ahead * (np.maximum(growth, 0) + crowding), step * (
            np.maximum(-growth, 0) + crowding
        )

    def _too_diffusive(self, internal: InternalEnergy, ahead: Array, new: Array) -> bool:
        """Whether fast diffusion has flooded cells that the forecast left all but empty."""
        if internal.linear or internal.porous:
            return False
        used, found = (
            internal.local(np.maximum(m, transfers.EMPTY) / self.volume).diffusivity
            for m in (ahead, new)
        )
        return bool(np.any((used > 1.2 * found + np.sum(new * found)) & (new > ahead)))

    def _miss(self, internal: InternalEnergy, new: Array, forecast: Array) -> float:
        """The gap in L1, with more weight where the diffusivity is above its mean.

        In fast diffusion the thin tails hold much of the energy, and plain L1 would not see them.
        """
        gaps = np.abs(new - forecast)
        if not internal.linear:
            held = (larger := np.maximum(new, forecast)) > transfers.EMPTY
            gaps, new = gaps[held], new[held]
            diffusivity = internal.local(larger[held] / self.volume).diffusivity
            gaps *= np.maximum(diffusivity / (np.sum(new * diffusivity) + 1e-300), 1)
        return float(gaps.sum())

    def _advance(self, target: float) -> None:
        for _ in range(1 if self.stepwise else 20):
            if self.time < target:
                with np.errstate(all="ignore"):
                    self._step(target)

    def _step(self, target: float) -> None:
        fixed, known, before = self.fixed_step, self.known, self.reading
        longest = np.inf if fixed or before.growth <= 0 else _MOST_GROWTH / before.growth
        later = self.next_time(min(self.size, longest), target)
        dt, trial = later - self.time, self._attempt(later)
        if not trial.error < np.inf:
            self.size = dt / 10
            return
        after, allowed = self._read(trial.masses, later), self.rtol
        round_off = ROUND_OFF * (self.magnitude + abs(after.risk) + abs(after.energy - after.risk))
        internal = self.flow.energy.internal
        if not self.flow.driven and (
            after.slope > before.slope or (internal.linear and internal.present)
        ):
            allowed = kernels.compiled_small_motion(
                self.masses.ravel(), trial.masses.ravel(), self.rtol, self.noise(round_off)
            )
        error = trial.error / allowed
        factor = step_factor(error + 1e-300, max(known, 1), 0.1, kernels.most_growth(known))
        if not fixed and error > 1:
            self.size = dt * factor
            return
        if not fixed and dt * after.growth > 10 * _MOST_GROWTH:  # The step has found fitter ground.
            self.size = dt / 4
            return
        if not after.energy <= (np.inf if self.flow.driven else before.energy + 10 * round_off):
            self.size, self.known = dt / 2, min(known, 1)
            return
        new = self.cells(trial.masses)
        self.require_no_blow_up(new, later, self.narrowest)
        self._remember(trial, later)
        if self.measured:
            # The slope at the start may be infinite, so the first step goes by its end.
            self.slope += dt * mean_rate(before.slope if self.steps else after.slope, after.slope)
            self.work += self._work(trial.masses, later) if self.flow.driven else 0.0
            self.watch = self.watch.after(after.slope)
        if self.seeds.size:
            self.seeds = tails.grown(self.seeds, trial.masses, dt * self.last_growth)
        self.sizes = np.array([dt, *self.sizes[:-1].tolist()])
        self.masses, self.reading = trial.masses, after
        self.time, self.steps = later, self.steps + 1
        self.size = min(fixed, 2 * dt) if fixed else dt * factor
        self.known = min(known + 1, 2 if fixed else kernels.ORDER)

    def _work(self, masses: Array, later: float) -> float:
        """`Flow.work` for the step to these masses, from the terms that the step has just read."""
        internal, total = self.flow.energy.internal, 0.0
        early, late = (self.flow.start_time + time for time in (self.time, later))
        heating = internal.at(late).temperature - internal.at(early).temperature
        for end in (self.masses, masses):
            total += self.driven_terms(end, late)[0] - self.driven_terms(end, early)[0]
            total += heating and heating * internal.entropy(self.cells(end))
        return total / 2

    def frame(self, time: float) -> Frame:
        cells, now, energy = self.cells(self.masses), self.reading, self.flow.energy
        constant = energy.mean_field.constant
        risk = now.risk + constant - energy.penalty(cells)
        speed = self._speed() if self.has_balance else np.nan
        return Frame(cells, risk, now.energy + constant, speed, self.slope, self.work)
