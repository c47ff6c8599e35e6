"""JKO on a fixed grid: the sequence of its steps, and the balance along them.

Psi is taken from the masses before the step. At order 2, one whole step and two halves with the
same D are extrapolated. Steps ignore the frames, whose masses are interpolated.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.geometry.grid import Edges
from wgf.geometry.measures import Density
from wgf.geometry.shares import without_debts
from wgf.problems.flow import Flow
from wgf.solvers import resolution, tails
from wgf.solvers.grids import has_balance
from wgf.solvers.jko.blur import Blur
from wgf.solvers.jko.pacing import NARROWEST, Pacing, cell_width, diffusive_share
from wgf.solvers.jko.scaling import Proximal, Stepped
from wgf.solvers.jko.squares import joined
from wgf.solvers.ledger import Ledger
from wgf.solvers.protocol import alternatives
from wgf.solvers.stepper import Frame, Stepper
from wgf.solvers.viscosity import cell_form

#: The iteration leaves densities below this share of the highest unsettled.
_NOISE = 1e-7
#: The least mass of a cell. Birth and death would amplify the first.
_FLOOR, _FLOOR_UNDER_SELECTION = 1e-30, 1e-200


class EntropicSteps(Stepper):
    """The masses were `before` at the time `earlier`, and `marked` at the ledger's.

    `level` and `pressure` are those of the last step, from which the next one's iteration starts.
    For `seeds`, see `tails.seeds`.
    Frames have the edges `shown`, each of whose cells is made of whole cells of `first`.
    """

    saved = (
        "masses",
        "before",
        "earlier",
        "last_work",
        "level",
        "pressure",
        "pacing",
        "marked",
        "ledger",
        "seeds",
    )
    panel_share = 0.2

    def __init__(
        self, flow: Flow, duration: float, solver: Any, first: Density, shown: Edges
    ) -> None:
        super().__init__(flow, duration, solver)
        self.shown, self.has_balance = shown, has_balance(flow, first)
        self.first, self.axes = first, first.grid_axes
        # Where a cap begins to hold, a step's error follows no power law to extrapolate.
        self.order = 1 if flow.energy.internal.capped else solver.order
        self.constant_arrays = tuple(name for name in first.axes if name != "masses")
        self.masses = self.before = self.marked = first.masses
        self.volume = float(np.prod([axis.width for axis in self.axes]))
        self.form, self.internal = cell_form(flow, first), flow.energy.internal
        value, psi = self.form(self.masses, flow.start_time)
        if not np.isfinite(value) or np.isnan(psi).any():
            raise self.not_finite()
        self.closed, self.pressure = np.isinf(psi), np.zeros(psi.shape)
        self.log_volumes = self.internal.log_volumes(first.axis_edges[-1])
        self.earlier = self.last_work = 0.0
        self.pacing, self.width, self.precision = Pacing(duration), cell_width(first), 1e-9
        self.variance = (NARROWEST * self.width) ** 2
        if self.fixed_step:  # A long step gets a wide kernel, with which the iteration is quick.
            natural = diffusive_share(self.internal, first) * 2 * self.fixed_step / self.order
            self.variance = max(self.variance, natural)
        floor = _FLOOR_UNDER_SELECTION if flow.birth_death else _FLOOR
        self.seeds = tails.seeds(flow, first.masses, floor, floored=True)
        self.proximal = Proximal(self.internal, self.volume, self.closed, floor)
        smoothed = self._blurs[0](self.masses) + floor
        self.level = self.internal.local(smoothed / self.volume).chemical_potential
        self.ledger = Ledger(rate=self._slope(self.masses, 0.0))

    @cached_property
    def _blurs(self) -> list[Blur]:
        return [Blur(self.first, self.closed, k * self.variance) for k in range(1, self.order + 1)]

    def _psi(self, masses: Array, time: float) -> Array:
        """With the volume's term, and with a finite value in closed cells."""
        time += self.flow.start_time
        psi = self.form(masses, time)[1] - self.internal.at(time).temperature * self.log_volumes
        return np.where(self.closed, psi[~self.closed].max(), psi) if self.closed.any() else psi

    def _next_time(self, psi: Array) -> float:
        """Steps are evened out to end with the run. They lengthen for that, so D does not rise."""
        stop = self.next_stop()
        left = stop - self.time
        if self.jumping:
            return stop
        if self.fixed_step:
            count = math.ceil(left / self.fixed_step * (1 - 1e-9))
        else:
            internal = self.internal.at(self.flow.start_time + self.time)
            cells = self.first.with_masses(self.masses)
            size, self.pacing = self.pacing.next_step(internal, cells, psi, self.order)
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
        return alternatives(flow, but="jko")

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
        masses = without_debts(self.first.with_masses(2 * fine.masses - whole))
        return fine._replace(masses=self.proximal.admissible(masses))

    def advance(self, target: float) -> None:
        for _ in range(1 if self.stepwise else 10):
            if self.time < target:
                with np.errstate(all="ignore"):
                    self._take_step()

    def _take_step(self) -> None:
        psi = self._psi(self.masses, self.time)
        later = self._next_time(psi)
        if self.jumping:
            return self._jump(later)
        new, tau = self._step(psi, later), later - self.time
        change, last = new.masses - self.masses, self.masses - self.before
        pace = float(np.abs(change).sum()) / tau
        # A repulsion that lags by a step overshoots, and then more at each step.
        turned = (
            np.sum(change * last) < -0.9 * np.sum(last * last) < 0
            and pace > 1e-4 * self.pacing.fastest
        )
        if turned and np.sum((psi - self._psi(self.before, self.time)) * last) > 0:
            self.pacing = self.pacing._replace(longest=tau / (1.5 * self.order))
        cells = self.first.with_masses(new.masses)
        self.require_no_blow_up(cells, later, 2.5 * self.width)  # The kernel props up less.
        if self.measured and self.steps:
            self._account(last / (self.time - self.earlier))
        self.last_work = self.flow.work(
            self.first.with_masses(self.masses), cells, self.time, later
        )
        self.before, self.earlier, self.work = self.masses, self.time, self.work + self.last_work
        (self.masses, self.level, self.pressure), self.time, self.steps = new, later, self.steps + 1
        self.pacing = self.pacing.after(pace)
        if self.seeds.size:
            growth = tails.growth(
                self.flow, self.internal, cells, np.where(self.closed, np.inf, psi)
            )
            self.seeds = tails.grown(self.seeds, new.masses, tau * growth)

    def _jump(self, later: float) -> None:
        """Nothing moves while the energy jumps, and the next steps are paced afresh."""
        masses, cells = self.masses, self.first.with_masses(self.masses)
        if self.measured:
            self.ledger = self._entered(masses, self.time, 0.0)._replace(
                time=later, rate=self._slope(masses, later)
            )
        self.last_work = self.flow.work(cells, cells, self.time, later)
        self.before = self.marked = masses
        self.earlier, self.time, self.work = self.time, later, self.work + self.last_work
        self.steps, self.pacing = self.steps + 1, Pacing(self.duration)

    def _account(self, rates: Array) -> None:
        """The ledger stays a step behind, since a frame may lie within the next one."""
        masses, time = self.masses, self.time
        if self.ledger.is_due(self.marked, masses, time, rates):
            smeared = self._smeared(masses, time)
            self.ledger, self.marked = self._entered(masses, time, self.pacing.pace), masses
            self.watch = self.watch.after(self.ledger.rate, smeared)

    def _slope(self, masses: Array, time: float, without: Array | bool = False) -> float:
        now = self.flow.start_time + time
        psi = np.where(without, np.inf, self.form(masses, now)[1] + self.pressure)
        return self.flow.metric.cell_slope(
            self.internal.at(now), self.first.with_masses(masses), psi
        )

    def _entered(self, masses: Array, time: float, pace: float) -> Ledger:
        cells, rate = self.first.with_masses(masses), self._slope(masses, time)
        return self.ledger.up_to(
            self.marked, cells, time, self.flow.birth_death, rate, pace, _NOISE
        )

    def _smeared(self, masses: Array, time: float) -> float:
        """The slope since the ledger's time in the cells of fronts, which the kernel smears.

        There it holds mass against the force, so that the slope is not that of the flow.
        """
        from scipy.ndimage import maximum_filter

        if self.flow.brownian:  # Then there are no fronts.
            return 0.0
        fronts = maximum_filter(masses < 0.7 * maximum_filter(masses, 5), 5)
        return (time - self.ledger.time) * (
            self._slope(masses, time) - self._slope(masses, time, fronts)
        )

    def frame(self, time: float) -> Frame:
        back = (self.time - time) / (self.time - self.earlier) if self.steps else 0.0
        masses = self.masses + back * (self.before - self.masses)
        cells, energy = self.first.with_masses(masses), self.flow.energy_at(time)
        value = self.form(masses, self.flow.start_time + time)[0] + energy.mean_field.constant
        ledger = self._entered(masses, time, 0.0) if self.measured else self.ledger
        work = self.work - back * self.last_work
        if np.array_equal(self.before, self.masses):  # A jump.
            work = self.work - self.flow.work(cells, cells, time, self.time)
        return Frame(
            joined(cells, self.shown),
            value - energy.penalty(cells),
            value + energy.internal.value(cells),
            ledger.speed if self.has_balance else np.nan,
            ledger.slope,
            work,
            self.watch.zigzag + self._smeared(masses, time) if self.measured else 0.0,
        )

    def doubts(self, frame: Frame) -> Doubt:
        assert isinstance(frame.measure, Density)
        first = joined(self.first, self.shown)
        doubts = resolution.grid_doubts(self.flow, self.time, first, frame.measure)
        return doubts | Doubt.SELECTION * tails.sprouted(self.seeds)

    def inspect(self, frame: Frame) -> str | None:
        assert isinstance(frame.measure, Density)
        return resolution.caveat(frame.measure, self.flow)
