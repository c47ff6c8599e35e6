"""JKO on a fixed grid: the sequence of its steps, and the balance along them.

Psi is taken from the masses before the step. At order 2, one whole step and two halves with the
same D are extrapolated. Steps ignore the frames, whose masses are interpolated.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.geometry.measures import Density
from wgf.geometry.mesh import Edges
from wgf.geometry.shares import repay
from wgf.solvers import tails
from wgf.solvers.grids import has_balance
from wgf.solvers.jko.blur import Blur
from wgf.solvers.jko.pacing import Pacing, cell_width, diffusive_share, kernel_width
from wgf.solvers.jko.scaling import Proximal, Stepped
from wgf.solvers.jko.squares import joined
from wgf.solvers.stretches import Stretch
from wgf.solvers.viscosity import cell_form
from wgf.stepping.controller import Attempt, Controlled
from wgf.stepping.dissipation import Dissipation
from wgf.stepping.solver import alternatives
from wgf.stepping.stepper import Frame

#: The iteration leaves densities below this share of the highest unsettled.
_NOISE = 1e-7
#: The least mass of a cell. Birth and death would amplify the first.
_FLOOR, _FLOOR_UNDER_SELECTION = 1e-30, 1e-200


class EntropicSteps(Controlled):
    """The masses were `before` at the time `earlier`. The cells, and not an error, set a step.

    `level` and `pressure` are those of the last step, from which the next one's iteration starts.
    For `seeds`, see `tails.seeds`.
    Frames have the edges `shown`, each of whose cells is made of whole cells of `first`.
    """

    saved = ("masses", "before", "last_work", "level", "pressure", "pacing", "stretch", "seeds")
    panel_share = 0.2

    def __init__(
        self, flow: Flow, duration: float, solver: Any, first: Density, shown: Edges
    ) -> None:
        super().__init__(flow, duration, solver)
        self.shown, self.has_balance = shown, has_balance(flow, first)
        self.first = first
        # Where a cap begins to hold, a step's error follows no power law to extrapolate.
        self.order = 1 if flow.energy.internal.capped else solver.order
        self.constant_arrays = tuple(name for name in first.arrays() if name != "masses")
        self.masses = self.before = first.masses
        self.volume = first.mesh.volume
        self.form, self.internal = cell_form(flow, first), flow.energy.internal
        value, psi = self.form(self.masses, flow.start_time)
        if not np.isfinite(value) or np.isnan(psi).any():
            raise self.not_finite()
        self.closed, self.pressure = np.isinf(psi), np.zeros(psi.shape)
        self.log_volumes = self.internal.log_volumes(first.mesh.edges[-1])
        self.last_work, self.stretch = 0.0, Stretch.on(first, flow.birth_death, _NOISE)
        self.pacing, self.width, self.precision = Pacing(duration), cell_width(first), 1e-9
        mean_field = flow.energy.mean_field
        smooth = flow.brownian and mean_field.smooth and not (mean_field.steep or self.closed.any())
        extrapolated = smooth and self.order == 2 and psi.ndim > 1 and not self.fixed_step
        self.kernel = kernel_width(first, extrapolated)
        self.variance = self.kernel**2
        self.grain = 2.5 * self.width  # The kernel props up less.
        if self.fixed_step:  # A long step gets a wide kernel, with which the iteration is quick.
            natural = diffusive_share(self.internal, first) * 2 * self.fixed_step / self.order
            self.variance = max(self.variance, natural)
        floor = _FLOOR_UNDER_SELECTION if flow.birth_death else _FLOOR
        self.seeds = tails.seeds(flow, first.masses, floor, floored=True)
        self.proximal = Proximal(self.internal, self.volume, self.closed, floor)
        smoothed = self._blurs[0](self.masses) + floor
        self.level = self.internal.local(smoothed / self.volume).chemical_potential
        self.dissipation = Dissipation(self._slope(self.masses, 0.0))

    @cached_property
    def _blurs(self) -> list[Blur]:
        return [Blur(self.first, self.closed, k * self.variance) for k in range(1, self.order + 1)]

    def _psi(self, masses: Array, time: float) -> Array:
        """With the volume's term, and with a finite value in closed cells."""
        time += self.flow.start_time
        psi = self.form(masses, time)[1] - self.internal.at(time).temperature * self.log_volumes
        return np.where(self.closed, psi[~self.closed].max(), psi) if self.closed.any() else psi

    def step_end(self, target: float) -> float:
        """Steps are evened out to end with the run. They lengthen for that, so D does not rise."""
        self.psi = self._psi(self.masses, self.time)
        stop = self.next_stop()
        left = stop - self.time
        if self.jumping:
            return stop
        if self.fixed_step:
            count = math.ceil(left / self.fixed_step * (1 - 1e-9))
        else:
            internal = self.internal.at(self.flow.start_time + self.time)
            size, self.pacing = self.pacing.next_step(
                internal, self.current(), self.psi, self.order, self.kernel
            )
            size = self.next_time(size) - self.time
            count = math.floor(left / size * (1 + 1e-9))
        return self.time + left / count if count > 1 else stop

    def _substep(
        self, masses: Array, psi: Array, blur: Blur, tau: float, end: float, level: Array
    ) -> Stepped:
        internal, D = self.internal.at(self.flow.start_time + end), blur.variance / (2 * tau)
        if internal is not self.proximal.internal:
            self.proximal = Proximal(internal, self.volume, self.closed, self.proximal.floor)
        if self.flow.birth_death:
            phi = psi + internal.local(masses / self.volume).chemical_potential
            growth = self.flow.metric.growth(masses.ravel(), phi.ravel()).reshape(masses.shape)
            masses = self.proximal.admissible(masses * np.exp(np.minimum(tau * growth, 2)))
        held = psi[masses > 1e-14]
        psi = (
            np.clip(psi, held.min() - 100 * D, held.max() + 100 * D) - (held.min() + held.max()) / 2
        )
        tolerance = (
            self.rtol
            * (max(self.pacing.pace, 1e-3 * self.pacing.fastest) * tau if self.steps else 1e-3)
            + 1e-14
        )
        if (stepped := self.proximal.step(masses, psi, blur, tau, level, tolerance)) is None:
            step = self.fixed_step or tau
            cause = f"Sinkhorn's iteration for a step of {step:.3g} does not converge"
            raise self.failure(cause, self._way_out())
        return stepped

    def _way_out(self) -> str:
        flow, internal = self.flow, self.internal
        if internal.is_fast and flow.start_density and not flow.energy.mean_field.obstacles:
            return "Leave out cells, so that JKO moves its own."
        return alternatives(flow, but=self.solver)

    def _step(self, psi: Array, later: float) -> Stepped:
        tau, blurs = later - self.time, self._blurs
        if self.order == 1:
            return self._substep(self.masses, psi, blurs[0], tau, later, self.level)
        middle = self.time + tau / 2
        half = self._substep(self.masses, psi, blurs[0], tau / 2, middle, self.level)
        fine = self._substep(
            half.masses, self._psi(half.masses, middle), blurs[0], tau / 2, later, half.level
        )
        whole = self._substep(self.masses, psi, blurs[1], tau, later, fine.level).masses
        repay(masses := 2 * fine.masses - whole, self.first.mesh)
        return fine._replace(masses=self.proximal.admissible(masses))

    def current(self) -> Density:
        return self.first.with_masses(self.masses)

    def attempt(self, later: float) -> Attempt:
        new = self._step(self.psi, later)
        if self.measured and self.steps:
            self._account()
        return Attempt(new)

    def accept(self, end: Stepped) -> None:
        psi, tau, cells = self.psi, self.time - self.earlier, self.first.with_masses(end.masses)
        change, last = end.masses - self.masses, self.masses - self.before
        pace = float(np.abs(change).sum()) / tau
        # A repulsion that lags by a step overshoots, and then more at each step.
        turned = np.sum(change * last) < -0.9 * np.sum(last * last) < 0
        turned &= pace > 1e-4 * self.pacing.fastest
        if turned and np.sum((psi - self._psi(self.before, self.earlier)) * last) > 0:
            self.pacing = self.pacing._replace(longest=tau / (1.5 * self.order))
        self.last_work = self.flow.work(self.current(), cells, self.earlier, self.time)
        self.before, self.work = self.masses, self.work + self.last_work
        (self.masses, self.level, self.pressure), self.pacing = end, self.pacing.after(pace)
        if self.seeds.size:
            psi = np.where(self.closed, np.inf, psi)
            growth = tails.growth(self.flow, self.internal, cells, psi)
            self.seeds = tails.grown(self.seeds, end.masses, tau * growth)

    def jump(self, later: float) -> None:
        """The next steps are paced afresh."""
        if self.measured:
            speed = self.stretch.end(self.masses, self.time, 0.0)
            so_far = self._extended(self.masses, self.time, speed)
            self.dissipation = so_far.restarted(later, self._slope(self.masses, later))
        self.last_work = self.flow.work(cells := self.current(), cells, self.time, later)
        self.before, self.work = self.masses, self.work + self.last_work
        self.pacing = Pacing(self.duration)
        self.tick(later)

    def _account(self) -> None:
        """The balance stays a step behind, since a frame may lie within the next one."""
        masses, time = self.masses, self.time
        if self.stretch.is_due(masses, time, masses - self.before, time - self.earlier, 0.0):
            speed = self.stretch.end(masses, time, self.pacing.pace)
            self.dissipation = self._extended(masses, time, speed)

    def _slope(self, masses: Array, time: float, without: Array | bool = False) -> float:
        now = self.flow.start_time + time
        psi = np.where(without, np.inf, self.form(masses, now)[1] + self.pressure)
        return self.flow.metric.cell_slope(
            self.internal.at(now), self.first.with_masses(masses), psi
        )

    def _extended(self, masses: Array, time: float, speed: float) -> Dissipation:
        """The balance up to these masses."""
        so_far, rate = self.dissipation, self._slope(masses, time)
        if not so_far.time and so_far.rate >= 2 * rate:  # The start's slope may be infinite.
            so_far = so_far._replace(rate=math.nan)
        return so_far.after(time, speed, rate, excess=self._smeared(masses, time))

    def _smeared(self, masses: Array, time: float) -> float:
        """The slope since the balance's time in the cells of fronts, which the kernel smears.

        There it holds mass against the force, so that the slope is not that of the flow.
        """
        from scipy.ndimage import maximum_filter

        if self.flow.brownian:  # Then there are no fronts.
            return 0.0
        fronts = maximum_filter(masses < 0.7 * maximum_filter(masses, 5), 5)
        return (time - self.dissipation.time) * (
            self._slope(masses, time) - self._slope(masses, time, fronts)
        )

    def frame(self, time: float) -> Frame:
        back = (self.time - time) / (self.time - self.earlier) if self.steps else 0.0
        masses = self.masses + back * (self.before - self.masses)
        cells, energy = self.first.with_masses(masses), self.flow.energy_at(time)
        value = self.form(masses, self.flow.start_time + time)[0] + energy.mean_field.constant
        so_far = self.dissipation
        if self.measured:
            so_far = self._extended(masses, time, self.stretch.speed(masses, time))
        work = self.work - back * self.last_work
        if np.array_equal(self.before, self.masses):  # A jump.
            work = self.work - self.flow.work(cells, cells, time, self.time)
        return Frame(
            joined(cells, self.shown),
            value - energy.penalty(cells),
            value + energy.internal.value(cells),
            so_far.speed if self.has_balance else np.nan,
            so_far.slope,
            work,
            so_far.excess,
            amplified=tails.sprouted(self.seeds),
        )
