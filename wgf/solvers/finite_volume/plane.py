"""Finite volumes in the plane.

Each face has the flux of the scheme on a line, and a step is implicit in both directions at once.
Its matrix is an M-matrix, which multigrid solves at a cost and in a memory that are linear in the
cells, however long the step. The last passes of Gauss and Seidel leave the masses positive.
"""

from functools import partial

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import THREADED_CELLS, run_tasks
from wgf.geometry.grid import occupied
from wgf.geometry.measures import Density
from wgf.geometry.shares import repay
from wgf.problems.flow import Flow
from wgf.problems.internal_energy import InternalEnergy
from wgf.solvers import tails
from wgf.solvers.finite_volume import flux, forecasts, fronts, kernels, passes, transfers, valleys
from wgf.solvers.finite_volume.bdf import BdfSteps, Reading, Trial, face_diffusivity
from wgf.solvers.ledger import Ledger
from wgf.solvers.protocol import Solver
from wgf.special import multigrid

#: The linear solve may err by this share of what the step may, and take so many cycles.
_SOLVED, _MOST_CYCLES = 0.05, 40


def _touches(part: slice, box: slice, count: int) -> bool:
    """Whether a part of a box reaches an end of it that is not the end of the grid."""
    return bool(part.start == 0 < box.start or box.start + part.stop == box.stop < count)


class PlaneSteps(BdfSteps):
    """`changes` has what the last few steps added to the masses, in a ring by their number.

    If Psi is linear in the masses and costs a sum over pairs, `psis` has its last few values, from
    which it is forecast as they are.
    """

    saved = (*BdfSteps.saved, "changes", "psis", "marked", "ledger")

    def __init__(self, flow: Flow, duration: float, solver: Solver, first: Density) -> None:
        self.obstructed = flow.energy.mean_field.obstacles
        super().__init__(flow, duration, solver, first)
        self.changes = np.zeros((kernels.ORDER, *self.masses.shape))
        self.marked, self.ledger = self.masses, Ledger()
        self.rings = self.axes[0].periodic, self.axes[1].periodic
        self.closed, terms = np.isinf(self.last_psi), flow.energy.mean_field
        linear = terms.quadratic and terms.pairwise and not (terms.driven or self.obstructed)
        self.narrow = valleys.has_valley(flow, first, self.last_psi)
        self.psis = np.tile(self.last_psi, (kernels.ORDER * linear, 1, 1))

    def _history(self, weights: Array) -> Array:
        return forecasts.combined(self.masses, weights, self.changes, self.steps)

    def _law(self, internal: InternalEnergy) -> tuple[float, float, float]:
        return float(internal.temperature), float(internal.exponent), self.volume

    def _psi_ahead(self, ahead: Array, time: float, dt: float) -> Array:
        if not len(self.psis):
            return super()._psi_ahead(ahead, time, dt)
        return self._forecasts(dt, (True, True))[0][0]

    def _forecasts(self, dt: float, whole: tuple[bool, bool]) -> tuple[Array, int, int, float]:
        past = self.masses, self.changes, self.psis, self.steps, self.sizes
        return forecasts.in_a_box(*past, dt, max(self.known, 1), whole)

    def _reading(self, internal: InternalEnergy, masses: Array, risk: float, psi: Array) -> Reading:
        if not internal.porous or self.obstructed or self.flow.birth_death:
            return super()._reading(internal, masses, risk, psi)
        box = occupied(masses, self.axes, transfers.EMPTY, 2)
        inside = masses[box].copy(), psi[box].copy()
        energy, slope = fronts.energy_and_slope(self._law(internal), *inside, *self.axes)
        return Reading(risk, risk + energy, slope, 0.0)

    def _miss(self, internal: InternalEnergy, new: Array, forecast: Array) -> float:
        if not internal.porous:
            return super()._miss(internal, new, forecast)
        return float(fronts.weighted_gap(float(internal.exponent), new.ravel(), forecast.ravel()))

    def _rates_along(
        self, internal: InternalEnergy, masses: Array, phi: Array, k: int
    ) -> tuple[Array, Array]:
        """The rates across the faces of axis k, with that axis last."""
        masses, phi = (masses, phi) if k else (masses.T.copy(), phi.T.copy())
        fitted = masses[:0] if internal.porous else face_diffusivity(internal, masses, self.volume)
        return flux.along_rows(self._law(internal), fitted, masses, phi, self.axes[k])

    def _attempt(self, later: float) -> Trial:
        """If Psi is forecast and one solve is enough, even the forecasts skip the empty cells."""
        internal = self.flow.energy.internal.at(self.flow.start_time + later)
        simple = (internal.porous or internal.linear) and internal.volume is None
        if not (simple and self.known and len(self.psis)) or self.flow.birth_death:
            return super()._attempt(later)
        grids, top, left, step = self._forecasts(later - self.time, self.rings)
        phi, ahead, load, finer, now = grids
        box = slice(top, top + now.shape[0]), slice(left, left + now.shape[1])
        repay(load, *self.rings)
        inside = self._within(internal, step, self._allowed(now, finer), phi, ahead, load, box)
        if inside is None:
            return Trial(self.masses, self.masses, np.inf)
        if self._overflows(inside, box):
            return super()._attempt(later)
        new, change = passes.pasted(self.masses, inside, top, left)
        return Trial(new, change, self._miss(internal, new[box], finer) / (self.known + 1))

    def _allowed(self, now: Array, ahead: Array) -> float:
        return kernels.compiled_small_motion(now.ravel(), ahead.ravel(), self.rtol, 0.0)

    def _overflows(self, inside: Array, box: tuple[slice, ...]) -> bool:
        reached = occupied(inside, self.axes, 1e4 * transfers.EMPTY, 0)
        return any(map(_touches, reached, box, self.masses.shape))

    def _solve(self, internal: InternalEnergy, phi: Array, ahead: Array, dt: float) -> Trial:
        """Only the cells that hold mass take part, with a margin that widens if it reaches them."""
        weights, step = self._weights(dt, max(self.known, 1), True)
        load, margin, allowed = self._history(weights), forecasts.MARGIN, self.rtol
        repay(load, *self.rings)
        if self.known:  # At the first order, the masses ahead are those of now, and show no motion.
            moved = ahead if self.known > 1 else self._extrapolated(dt, 2)
            allowed = self._allowed(self.masses, moved)
        phi = np.where(self.closed, 0.0, phi) if self.obstructed else phi
        spreads = self.flow.birth_death or (not internal.porous and internal.is_fast)
        while True:
            box = occupied(load + ahead, self.axes, -1.0 if spreads else transfers.EMPTY, margin)
            parts = phi[box].copy(), ahead[box], load[box].copy(), box
            if (inside := self._within(internal, step, allowed, *parts)) is None:
                return Trial(ahead, ahead, np.inf)
            if not self._overflows(inside, box):
                new, change = passes.pasted(self.masses, inside, box[0].start, box[1].start)
                return Trial(new, change, 0.0)
            margin *= 4

    def _within(
        self,
        internal: InternalEnergy,
        step: float,
        allowed: float,
        phi: Array,
        ahead: Array,
        load: Array,
        box: tuple[slice, ...],
    ) -> Array | None:
        """The new masses in a box. The unknown is their ratio to those `ahead`, which is smooth."""
        diagonal = ahead = np.maximum(ahead, tails.LEAST if self.flow.birth_death else 1e-30)
        closed = self.closed[box]
        along = partial(self._rates_along, internal, ahead, phi)
        first, second = run_tasks(along, (0, 1), worth_it=ahead.size > THREADED_CELLS)
        fluxes, scales = np.empty((2, 2, *ahead.shape)), [step * a.mobility for a in self.axes]
        passes.times_masses(first, second, *scales, ahead, fluxes)
        if self.narrow and internal.temperature:
            valleys.widen(fluxes, ahead, phi, internal.temperature)
        for k in range(2 * self.obstructed):
            fluxes[:, k] *= ~(closed | np.roll(closed, -1, k))
        if self.flow.birth_death:
            born, dying = self._reaction(internal, phi, ahead, step)
            load, diagonal = load + born * ~closed, ahead * (1 + dying)
        tolerance = _SOLVED * allowed + 1e-14
        ratio, found = multigrid.solve(diagonal, *fluxes, load, ahead, tolerance, _MOST_CYCLES)
        return ratio * ahead if found else None

    def _remember(self, trial: Trial, later: float) -> None:
        if self.measured:
            rates = trial.transfer * (1 / (later - self.time))
            if self.ledger.is_due(self.marked, trial.masses, later, rates, self.rtol):
                pace = float(np.abs(rates, rates).sum())
                self.ledger, self.marked = self._entered(trial.masses, later, pace), trial.masses
        place = (self.steps + 1) % kernels.ORDER
        self.changes[place], self.psis[place : place + 1] = trial.transfer, self.last_psi

    def _entered(self, masses: Array, time: float, pace: float) -> Ledger:
        alpha = self.flow.birth_death
        return self.ledger.up_to(self.marked, self.cells(masses), time, alpha, 0.0, pace)

    def _speed(self) -> float:
        return self._entered(self.masses, self.time, 0.0).speed if self.measured else 0.0
