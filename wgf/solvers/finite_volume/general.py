"""Finite volumes for any energy, on a mesh of any dimension.

In time the scheme is BDF of order 3 or less. It is implicit in the masses, with the rates of `flux`
taken at a forecast of them. So a step is one linear system with an M-matrix, whose solution is
positive however long the step is. Deaths are implicit and births explicit, as in Patankar's scheme.

Only a box round the cells that hold mass takes part, with a margin that widens if mass reaches it.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import in_place_kernel
from wgf.flow.flow import Flow
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry.measures import Density
from wgf.geometry.mesh import Part, after
from wgf.geometry.shares import repay
from wgf.numerics import multigrid
from wgf.solvers import tails
from wgf.solvers.finite_volume import flux, transfers, valleys
from wgf.solvers.finite_volume.fixed_mesh import ORDER, FixedMesh, control_for, small_motion
from wgf.solvers.finite_volume.flux import EMPTY
from wgf.solvers.stretches import Stretch
from wgf.solvers.viscosity import cell_form
from wgf.stepping.controller import Attempt, Controlled
from wgf.stepping.history import History
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import ROUND_OFF, Frame

#: The most that the log of a mass may grow in a step. The error in L1 cannot see a small mass, but
#: one that grows will not stay small.
_MOST_GROWTH = 0.05
#: The growth of a cell counts if it could bring the cell to this mass by the end of the run.
_NOTABLE = 1e-12
#: Each repeated solve halves the gap in log rho, which starts at 46 at most; fronts take longer.
_MOST_SOLVES = 60
#: A forecast leaves each cell at least this share of its mass.
_LEAST_SHARE = 0.1
#: The linear solve may err by this share of what the step may, and take so many cycles.
_SOLVED, _MOST_CYCLES = 0.05, 40

_small_motion = in_place_kernel(small_motion)


class Reading(NamedTuple):
    """Of some masses: the risk with weight decay, the energy, the slope and the fastest growth."""

    risk: float
    energy: float
    slope: float
    growth: float


class _End(NamedTuple):
    """New masses, which differ from the old within the `box`; Psi; and each cell's growth."""

    masses: Array
    box: Part
    psi: Array
    growth: Array
    reading: Reading


class GeneralSteps(FixedMesh, Controlled):
    """The `history` is that of the masses. If Psi is linear in them, `psis` forecasts it alike.

    `held` has the low and high ends of the boxes that held mass at the last few steps. For `seeds`,
    see `tails.seeds`.
    """

    saved = (*FixedMesh.saved, "history", "psi", "psis", "reading", "held", "seeds", "stretch")

    def __init__(self, flow: Flow, duration: float, solver: Solver, first: Density) -> None:
        super().__init__(flow, duration, solver, first)
        terms, internal, masses = flow.energy.mean_field, flow.energy.internal, self.masses
        self.form, self.driven_terms = cell_form(flow, first), terms.driven_part().on(first)
        self.log_volumes = internal.log_volumes(self.mesh.edges[-1])
        self.spreads = bool(flow.birth_death) or (not internal.porous and internal.is_fast)
        self.least = tails.LEAST if flow.birth_death else 1e-30
        self.history, self.size = History(masses.shape, ORDER), self.first_size
        self.forecasts_psi = terms.quadratic and not (terms.driven or terms.obstacles)
        self.psis = History(masses.shape if self.forecasts_psi else (0,), ORDER)
        self.stretch = Stretch(masses, flow.birth_death, smooth=flow.brownian)
        self.seeds = tails.seeds(flow, masses, tails.LEAST, floored=masses.ndim > 1)
        self.held = np.array([self._extent(masses)] * (ORDER + 1))
        self._part = lru_cache(2)(self._cells_between)
        _, _, self.psi, self.growth, self.reading = self._read(masses, self._box(1), 0.0)
        self.require_finite(self.reading.energy)
        self.closed = np.isinf(self.psi) if terms.obstacles else None
        self.in_a_valley = valleys.has_valley(flow, first, self.psi)
        self.magnitude = terms.magnitude + abs(self.reading.risk) + internal.temperature
        self.precision = max(self.precision, 100 * self.noise(ROUND_OFF * self.magnitude))
        self.grain = 1.5 * max(axis.width for axis in self.mesh.axes)

    # The box.

    def _extent(self, masses: Array, box: Part = ()) -> list[list[int]]:
        """Along each axis, the range of the masses that count. They may be those of a box."""
        found = self.mesh.occupied(masses, -1.0 if self.spreads else EMPTY)
        starts = [part.start for part in box] or [0] * masses.ndim
        return [[start + part.start, start + part.stop] for start, part in zip(starts, found)]

    def _box(self, margins: int) -> Part:
        lows, highs = self.held[..., 0].min(0).tolist(), self.held[..., 1].max(0).tolist()
        return tuple(
            slice(max(low - room, 0), min(high + room, count))
            for low, high, count in zip(lows, highs, self.mesh.shape)
            for room in [margins * max(3, count // 100)]
        )

    def _overflows(self, inside: Array, box: Part) -> bool:
        """Whether mass has reached a side of the box that is not a side of the mesh."""
        for k, (part, count) in enumerate(zip(box, self.mesh.shape)):
            ends = [0] * (part.start > 0) + [-1] * (part.stop < count)
            if ends and inside.take(ends, k).max() > 1e4 * EMPTY:
                return True
        return False

    def _cells_between(self, *ends: tuple[int, int]) -> Density:
        box = tuple(slice(*pair) for pair in ends)
        return self.first.part(box)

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
        masses = self.masses.copy()
        masses[box] = 0.0
        masses[box] = inside * ((1 - masses.sum()) / inside.sum())
        after = (end := self._read(masses, box, later)).reading
        round_off = ROUND_OFF * (self.magnitude + abs(after.risk) + abs(after.energy - after.risk))
        allowed, driven, adaptive = self.rtol, self.flow.driven, self.longest_step == np.inf
        if not driven and (after.slope > before.slope or self.flow.brownian):
            old = self.masses[box].ravel()
            allowed = _small_motion(old, inside.ravel(), self.rtol, self.noise(round_off))
        if (error := adaptive * miss / allowed) <= 1:
            if adaptive and dt * after.growth > 10 * _MOST_GROWTH:  # It has found fitter ground.
                return Attempt(None, retry=0.25)
            if not after.energy <= (np.inf if driven else before.energy + 10 * round_off):
                self.history.known = min(known, 1)
                return Attempt(None, retry=0.5)
        return Attempt(end, error, max(known, 1))

    def _solved(self, box: Part, later: float) -> tuple[Array, float]:
        """The new masses in a box, and an estimate of their error in L1."""
        history, dt, time = self.history, later - self.time, self.flow.start_time + later
        known, now, internal = history.known, self.masses[box], self.flow.energy.internal.at(time)
        order = max(known, 1)
        forecast, (implicit, step) = history.weights(dt, order)[0], history.weights(dt, order, True)
        weights = np.array([forecast, implicit, history.weights(dt, known + 1)[0]])
        ahead, load, finer = history.combined(weights, box) + now
        repay(load, self.mesh)
        # Users' terms must be able to take the forecast as a measure.
        np.maximum(ahead, _LEAST_SHARE * now, out=ahead)
        ahead *= 1 / ahead.sum()
        phi = self._psi_ahead(ahead, box, dt, time)
        if internal.volume is not None:
            phi = phi - internal.temperature * self.log_volumes[box[-1]]
        allowed = _small_motion(now.ravel(), finer.ravel(), self.rtol, 0.0) if known else self.rtol
        for _ in range(_MOST_SOLVES):
            new, found = self._implicit(internal, box, phi, ahead, load, step, allowed)
            if not found:
                return now, np.inf
            if not self._too_diffusive(internal, ahead, new):
                break
            ahead = np.sqrt(np.maximum(ahead, EMPTY) * new)
        new *= 1 / new.sum()
        miss = self._gap(internal, new, finer)
        return new, miss / (order + 1) if known else miss * miss

    def _psi_ahead(self, ahead: Array, box: Part, dt: float, time: float) -> Array:
        if self.forecasts_psi:
            weights = self.psis.weights(dt, max(self.history.known, 1))[0]
            return self.psi[box] + self.psis.combined(weights, box)
        whole = self.masses.copy()
        whole[box] = ahead
        psi = self.form(whole, time)[1][box]
        return psi.copy() if self.closed is None else np.where(self.closed[box], 0.0, psi)

    def _implicit(
        self,
        internal: InternalEnergy,
        box: Part,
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
                fluxes[:, k] *= ~(self.closed[box] | after(self.closed[box], k))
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
        gaps = np.abs(new - forecast)
        if internal.linear:
            return float(gaps.sum())
        density = np.maximum(new, forecast) / self.mesh.volume
        if internal.porous:  # Then that is a multiple of f'.
            diffusivity = internal.chemical_potential(density)
        else:
            diffusivity = internal.local(density).diffusivity * (density * self.mesh.volume > EMPTY)
        diffusivity *= 1 / (np.vdot(new, diffusivity) + 1e-300)
        return float(np.vdot(gaps, np.maximum(diffusivity, 1, out=diffusivity)))

    def _read(self, masses: Array, box: Part, time: float) -> _End:
        internal = self.flow.energy.internal.at(now := self.flow.start_time + time)
        (risk, psi), growth, fastest = self.form(masses, now), np.empty(0), 0.0
        cells = self._part(*((part.start, part.stop) for part in box)).with_masses(masses[box])
        if self.flow.birth_death:
            growth = tails.growth(self.flow, internal, cells, psi)
            rates = growth[held := masses > tails.LEAST]
            reach = np.log(masses[held]) + np.maximum(rates, 0) * (self.duration - self.time)
            fastest = float(rates.max(where=reach > np.log(_NOTABLE), initial=0))
        slope = self.flow.metric.cell_slope(internal, cells, psi[box])
        reading = Reading(risk, risk + internal.value(cells), slope, fastest)
        return _End(masses, box, psi, growth, reading)

    # After it.

    def accept(self, end: _End) -> None:
        dt, history, box = self.time - self.earlier, self.history, end.box
        history.push(change := end.masses[box] - self.masses[box], dt, box)
        history.known = min(history.known, ORDER if self.longest_step == np.inf else 2)
        if self.forecasts_psi:
            self.psis.push(end.psi - self.psi, dt)
        if self.measured:
            speed, last = 0.0, history.changes[history.newest]
            # On a line a distance is as cheap as the question whether one is due.
            if last.ndim == 1 or self.stretch.is_due(end.masses, self.time, last, dt, self.rtol):
                pace = float(np.abs(change).sum()) / dt
                speed = self.stretch.end(self.cells(end.masses), self.time, pace)
            self.dissipation = self.dissipation.after(self.time, speed, end.reading.slope)
            self.work += self._work(end.masses) if self.flow.driven else 0.0
        if self.seeds.size:
            self.seeds = tails.grown(self.seeds, end.masses, dt * end.growth)
        self.held = np.array([self._extent(end.masses[box], box), *self.held[:-1]])
        self.masses, _, self.psi, self.growth, self.reading = end

    def jump(self, later: float) -> None:
        self.tick(later)
        self.work += self._work(self.masses)
        _, _, self.psi, self.growth, self.reading = self._read(self.masses, self._box(1), later)
        speed = self.stretch.end(self.current(), self.earlier, 0.0) if self.measured else 0.0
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
        rest = self.stretch.speed(self.current(), self.time) if self.measured else 0.0
        frame = self._frame(self.reading.risk, self.reading.energy, self.dissipation.speed + rest)
        frame.amplified = tails.sprouted(self.seeds)
        return frame
