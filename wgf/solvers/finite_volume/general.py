"""Finite volumes for any energy, on a mesh of any dimension.

In time the scheme is BDF of order 3 or less. It is implicit in the masses, with the rates of `flux`
taken at a forecast of them. So a step is one linear system with an M-matrix, whose solution is
positive however long the step is. Deaths are implicit and births explicit, as in Patankar's scheme.

Only a box round the cells that hold mass takes part, with a margin that widens if mass reaches it.
"""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import in_place_kernel
from wgf.flow.flow import Flow
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry.measures import Density
from wgf.geometry.mesh import Part, after
from wgf.geometry.shares import repay
from wgf.geometry.stencil import ranges_above
from wgf.numerics import multigrid
from wgf.solvers import tails
from wgf.solvers.finite_volume import flux, transfers, valleys
from wgf.solvers.finite_volume.boxes import Box
from wgf.solvers.finite_volume.fixed_mesh import ORDER, FixedMesh, control_for, small_motion
from wgf.solvers.finite_volume.flux import EMPTY
from wgf.solvers.stretches import Stretch
from wgf.solvers.viscosity import cell_form
from wgf.stepping.controller import Attempt, Controlled
from wgf.stepping.history import History
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import ROUND_OFF, Frame
from wgf.terms.functional import Sum

#: The most that the log of a mass may grow in a step. The error in L1 cannot see a small mass, but
#: one that grows will not stay small.
_MOST_GROWTH = 0.05
#: The growth of a cell counts if it could bring the cell to this mass by the end of the run.
_NOTABLE = 1e-12
#: Each repeated solve halves the gap in log rho, which starts at 46 at most; fronts take longer.
_MOST_SOLVES = 60
#: The linear solve may err by this share of what the step may, and take so many cycles.
_SOLVED, _MOST_CYCLES = 0.05, 40

_small_motion = in_place_kernel(small_motion)


@in_place_kernel
def _weighted_gap(new: Array, forecast: Array, weights: Array) -> float:
    """In L1, with `new` scaled to sum 1. Any `weights` count where they are above their mean."""
    total, mean, gap = 0.0, 1e-300, 0.0
    for i in range(len(new)):
        total += new[i]
    for i in range(len(weights)):
        mean += new[i] * weights[i] / total
    for i in range(len(new)):
        weight = max(weights[i] / mean, 1.0) if len(weights) else 1.0
        gap += abs(new[i] / total - forecast[i]) * weight
    return gap


class Reading(NamedTuple):
    """Of some masses: the risk with weight decay, the energy, the slope and the fastest growth."""

    risk: float
    energy: float
    slope: float
    growth: float


class _End(NamedTuple):
    """New masses, their range along each axis, the steady part of Psi, and each cell's growth."""

    masses: Array
    held: list[list[int]]
    psi: Array
    growth: Array
    reading: Reading


class GeneralSteps(FixedMesh, Controlled):
    """The `history` is that of the masses, and `psis` that of the `steady` terms' `psi`.

    Those are linear in the masses, so both are forecast alike. The `others` are read at the
    forecast. `held` has the low and high ends of the boxes that held mass at the last few steps.
    For `seeds`, see `tails.seeds`.
    """

    saved = (*FixedMesh.saved, "history", "psi", "psis", "reading", "held", "seeds", "stretch")

    def __init__(self, flow: Flow, duration: float, solver: Solver, first: Density) -> None:
        super().__init__(flow, duration, solver, first)
        terms, internal, masses = flow.energy.mean_field, flow.energy.internal, self.masses
        steady = [x for x in terms.parts() if x.quadratic and not (x.driven or x.obstacles)]
        others = [x for x in terms.parts() if x not in steady]
        self.steady = cell_form(flow, first, Sum(steady))
        self.others = Sum(others).on(first) if others else None
        self.driven_terms = terms.driven_part().on(first)
        self.log_volumes = internal.log_volumes(self.mesh.edges[-1])
        self.spreads = bool(flow.birth_death) or (not internal.porous and internal.is_fast)
        self.least = tails.LEAST if flow.birth_death else 1e-30
        self.history, self.size = History(masses.shape, ORDER), self.first_size
        self.psis = History(masses.shape, ORDER)
        self.stretch = Stretch.on(first, flow.birth_death, smooth=flow.brownian)
        self.seeds = tails.seeds(flow, masses, tails.LEAST, floored=masses.ndim > 1)
        self.held = np.array([ranges_above(masses, EMPTY)] * (ORDER + 1))
        self._between = lru_cache(2)(partial(Box.of, first))
        _, _, self.psi, self.growth, self.reading = self._read_again(0.0)
        self.require_finite(self.reading.energy)
        psi = self._with_others(0.0, self.psi, masses, flow.start_time)[1]
        self.closed = np.isinf(psi) if terms.obstacles else None
        self.in_a_valley = valleys.has_valley(flow, first, psi)
        self.magnitude = terms.magnitude + abs(self.reading.risk) + internal.temperature
        self.precision = max(self.precision, 100 * self.noise(ROUND_OFF * self.magnitude))
        self.grain = 1.5 * max(axis.width for axis in self.mesh.axes)

    # The box.

    def _box(self, margins: int) -> Box:
        ends = []
        for held, count, ring in zip(
            self.held.T.swapaxes(0, 1).tolist(), self.mesh.shape, self.mesh.rings
        ):
            room = count if ring or self.spreads else margins * max(3, count // 100)
            ends.append((max(min(held[0]) - room, 0), min(max(held[1]) + room, count)))
        return self._between(*ends)

    def _overflows(self, inside: Array, box: Box) -> bool:
        """Whether mass has reached a side of the box that is not a side of the mesh."""
        if inside.size == self.masses.size:
            return False
        sides = zip(ranges_above(inside, 1e4 * EMPTY), box.part, self.mesh.shape)
        return any(
            (low == 0 < part.start) or part.start + high == part.stop < count
            for (low, high), part, count in sides
        )

    # One step.

    def _advance(self, target: float) -> None:
        self.control = control_for(self.history.known, self.longest_step)
        Controlled.advance(self, target)

    def longest(self) -> float:
        if self.longest_step < np.inf or self.reading.growth <= 0:
            return self.longest_step
        return _MOST_GROWTH / self.reading.growth

    def attempt(self, later: float) -> Attempt:
        dt, known, before, margins = later - self.time, self.history.known, self.reading, 1
        while True:
            inside, miss = self._solved(box := self._box(margins), later)
            if not (miss < np.inf and self._overflows(inside, box)):
                break
            margins *= 4
        if not miss < np.inf:
            return Attempt(None, np.inf)
        masses = box.pasted(self.masses, inside)
        after = (end := self._read(masses, inside, box, later)).reading
        round_off = ROUND_OFF * (self.magnitude + abs(after.risk) + abs(after.energy - after.risk))
        allowed, driven, adaptive = self.rtol, self.flow.driven, self.longest_step == np.inf
        if not driven and (after.slope > before.slope or self.flow.brownian):
            flat = self.masses.ravel(), masses.ravel()
            allowed = _small_motion(*flat, self.rtol, self.noise(round_off))
        if (error := adaptive * miss / allowed) <= 1:
            if adaptive and dt * after.growth > 10 * _MOST_GROWTH:  # It has found fitter ground.
                return Attempt(None, retry=0.25)
            if not after.energy <= (np.inf if driven else before.energy + 10 * round_off):
                self.history.known = min(known, 1)
                return Attempt(None, retry=0.5)
        return Attempt(end, error, max(known, 1))

    def _solved(self, box: Box, later: float) -> tuple[Array, float]:
        """The new masses in a box, and an estimate of their error in L1."""
        dt, time, known = later - self.time, self.flow.start_time + later, self.history.known
        internal, part = self.flow.energy.internal.at(time), box.part
        found, step = box.forecasts(self.masses, self.history, self.psi, self.psis, dt)
        now, ahead, finer, load, phi = found
        repay(load, self.mesh)
        if self.others:
            phi += self.others(box.pasted(self.masses, ahead), time)[1][part]
        if self.closed is not None:
            phi[self.closed[part]] = 0.0
        if internal.volume is not None:
            phi = phi - internal.temperature * self.log_volumes[part[-1]]
        allowed = _small_motion(now.ravel(), finer.ravel(), self.rtol, 0.0) if known else self.rtol
        for _ in range(_MOST_SOLVES):
            new, converged = self._implicit(internal, part, phi, ahead, load, step, allowed)
            if not converged:
                return now, np.inf
            if not self._too_diffusive(internal, ahead, new):
                break
            ahead = np.sqrt(np.maximum(ahead, EMPTY) * new)
        miss = self._gap(internal, new, finer)
        return new, miss / (known + 1) if known else miss * miss

    def _implicit(
        self,
        internal: InternalEnergy,
        part: Part,
        phi: Array,
        ahead: Array,
        load: Array,
        step: float,
        allowed: float,
    ) -> tuple[Array, bool]:
        """The masses that the rates `ahead` lead to from the `load`, and whether they are found."""
        positive = np.maximum(ahead, self.least)
        dying: Array | float = 0.0
        fluxes = flux.fluxes(internal, self.mesh, positive, phi, step)
        if self.in_a_valley and internal.temperature:
            valleys.widen(fluxes, positive, phi, internal.temperature)
        if self.closed is not None:
            for k in range(ahead.ndim):
                fluxes[:, k] *= ~(self.closed[part] | after(self.closed[part], k))
        if self.flow.birth_death:
            local = internal.local(positive / self.mesh.volume)
            potential = (phi + local.chemical_potential).ravel()
            growth = self.flow.metric.growth(ahead.ravel(), potential).reshape(ahead.shape)
            crowding = self.flow.birth_death * local.diffusivity  # How it falls as log rho rises.
            load = load + step * ahead * (np.maximum(growth, 0) + crowding)
            dying = step * (np.maximum(-growth, 0) + crowding)
        if ahead.ndim == 1:  # The matrix is tridiagonal.
            return transfers.solved(fluxes[:, 0], positive, dying, load), True
        # The unknown is the ratio of the new masses to those ahead, which is smooth.
        diagonal = positive * (1 + dying) if self.flow.birth_death else positive
        tolerance = _SOLVED * allowed + 1e-14
        system = diagonal, fluxes[0], fluxes[1], load
        ratio, found = multigrid.solve(*system, positive, tolerance, _MOST_CYCLES)
        return ratio * positive, found

    def _too_diffusive(self, internal: InternalEnergy, ahead: Array, new: Array) -> bool:
        """Whether fast diffusion has flooded cells that the forecast left all but empty."""
        if internal.linear or internal.porous:
            return False
        used, found = (
            internal.local(np.maximum(m, EMPTY) / self.mesh.volume).diffusivity
            for m in (ahead, new)
        )
        return bool(np.any((used > 1.2 * found + np.sum(new * found)) & (new > ahead)))

    def _gap(self, internal: InternalEnergy, new: Array, forecast: Array) -> float:
        """The gap in L1, with more weight where the diffusivity is above its mean.

        In fast diffusion the thin tails hold much of the energy, and plain L1 would not see them.
        """
        weights = new[:0]
        if not internal.linear:
            density = np.maximum(new, forecast) / self.mesh.volume
            if internal.porous:  # Then that is a multiple of f'.
                weights = internal.chemical_potential(density)
            else:
                weights = internal.local(density).diffusivity * (density * self.mesh.volume > EMPTY)
        return _weighted_gap(new.ravel(), forecast.ravel(), weights.ravel())

    def _read(self, masses: Array, inside: Array, box: Box, time: float) -> _End:
        internal = self.flow.energy.internal.at(now := self.flow.start_time + time)
        (risk, steady), growth, fastest = self.steady(masses, now), np.empty(0), 0.0
        risk, psi = self._with_others(risk, steady, masses, now)
        cells = box.cells.with_masses(inside)
        if self.flow.birth_death:
            growth = tails.growth(self.flow, internal, cells, psi)
            rates = growth[held := masses > tails.LEAST]
            reach = np.log(masses[held]) + np.maximum(rates, 0) * (self.duration - self.time)
            fastest = float(rates.max(where=reach > np.log(_NOTABLE), initial=0))
        slope = self.flow.metric.cell_slope(internal, cells, psi[box.part])
        reading = Reading(risk, risk + internal.value(cells), slope, fastest)
        ranges = zip(ranges_above(inside, EMPTY), box.part)
        ends = [[part.start + low, part.start + high] for (low, high), part in ranges]
        return _End(masses, ends, steady, growth, reading)

    def _with_others(
        self, risk: float, psi: Array, masses: Array, now: float
    ) -> tuple[float, Array]:
        if not self.others:
            return risk, psi
        value, field = self.others(masses, now)
        return risk + value, psi + field

    def _read_again(self, time: float) -> _End:
        box = self._box(1)
        return self._read(self.masses, self.masses[box.part].copy(), box, time)

    # After it.

    def accept(self, end: _End) -> None:
        dt, history = self.time - self.earlier, self.history
        history.push(change := end.masses - self.masses, dt)
        history.known = min(history.known, ORDER if self.longest_step == np.inf else 2)
        self.psis.push(end.psi - self.psi, dt)
        if self.measured:
            speed = 0.0
            # On a line a distance is as cheap as the question whether one is due.
            if change.ndim == 1 or self.stretch.is_due(
                end.masses, self.time, change, dt, self.rtol
            ):
                pace = float(np.abs(change).sum()) / dt
                speed = self.stretch.end(end.masses, self.time, pace)
            self.dissipation = self.dissipation.after(self.time, speed, end.reading.slope)
            self.work += self._work(end.masses) if self.timeline else 0.0
        if self.seeds.size:
            self.seeds = tails.grown(self.seeds, end.masses, dt * end.growth)
        self.held[self.steps % len(self.held)] = end.held
        self.masses, _, self.psi, self.growth, self.reading = end

    def jump(self, later: float) -> None:
        self.tick(later)
        self.work += self._work(self.masses)
        _, _, self.psi, self.growth, self.reading = self._read_again(later)
        speed = self.stretch.end(self.masses, self.earlier, 0.0) if self.measured else 0.0
        self.dissipation = self.dissipation.after(self.earlier, speed, 0.0).restarted(later)
        self.history.known = 0
        self.size = min(self.size, self.first_size)

    def _work(self, masses: Array) -> float:
        """`Flow.work` for the last step, to these masses, from the terms that it has just read."""
        internal, total = self.flow.energy.internal, 0.0
        early, late = (self.flow.start_time + time for time in (self.earlier, self.time))
        heating = internal.at(late).temperature - internal.at(early).temperature
        for end in (self.masses, masses):
            total += self.driven_terms(end, late)[0] - self.driven_terms(end, early)[0]
            total += heating and heating * internal.entropy(self.cells(end))
        return total / 2

    def _may_wake(self) -> bool:
        if not self.flow.birth_death:
            return False
        fastest = self.growth.max(where=self.seeds > -np.inf, initial=self.reading.growth)
        return bool(fastest * (self.duration - self.time) > _MOST_GROWTH)

    def frame(self, time: float) -> Frame:
        rest = self.stretch.speed(self.masses, self.time) if self.measured else 0.0
        # The last step read a forecast of the other species, which have caught up since.
        reading = self._read_again(self.time).reading if self.flow.coupled else self.reading
        frame = self._frame(reading.risk, reading.energy, self.dissipation.speed + rest)
        frame.amplified = tails.sprouted(self.seeds)
        return frame
