"""Steps of a linearly implicit or exponential Euler method, extrapolated to any order they need.

The slope and the work are summed along the same substeps. The speed comes from the densities alone.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import serial_blas
from wgf.flow.flow import Flow
from wgf.geometry.dual_norm import ROUND_OFF
from wgf.geometry.grid import density_on
from wgf.geometry.nodal import nodal
from wgf.numerics.collocation import Basis, along_each, basis, terms_needed, transfer
from wgf.solvers.spectral.equation import Equation, Implicit, Rates
from wgf.solvers.stretches import Stretch
from wgf.stepping.control import SMALL_MOTION, judged
from wgf.stepping.controller import Attempt, Controlled
from wgf.stepping.extrapolation import SUBSTEPS, extrapolated
from wgf.stepping.solver import Solver, alternatives
from wgf.stepping.stepper import Frame

#: The work of a step at each order, in substeps; and the lowest order.
_WORK, _LOWEST = (np.cumsum(np.add(SUBSTEPS, 0.5)) + 2).tolist(), 3
#: In L1, the round-off of a step.
_ROUND_OFF = 2e-13
#: In a step that counts in the balance, the rate of change turns by about this share of itself, and
#: the density changes by about this much in L1.
_MOST_TURN, _MOST_CHANGE = 0.3, 0.15
#: A density is lost if the last fifth of its terms holds this share of it.
_LOST = 0.03


class _End(NamedTuple):
    """Of a step: the density, and what is added to the integrals of the slope and the work."""

    density: Array
    slope: float
    work: float
    #: Over the allowed one, the error at one order less.
    lower_error: float


class SpectralSteps(Controlled):
    """The state is the `density` at the nodes. Frames have it at more nodes than those.

    A distance costs more than a step, so the speed is taken over a `stretch`. That ends when the
    slope's integral over it, which is `untaken`, begins to count.
    """

    saved = ("density", "order", "stretch", "untaken")

    def __init__(
        self, flow: Flow, duration: float, solver: Solver, bases: list[Basis], density: Array
    ) -> None:
        super().__init__(flow, duration, solver)
        self.bases, self.equation = bases, Equation(flow, bases)
        self.density = self._normalised(density)
        self._weights = self.equation.weights * np.ones(density.shape)
        self.size, self.precision = 1e-3 * duration, max(self.precision, self.rtol)
        self.order = int(np.clip(round(2 - np.log10(self.rtol) / 2), _LOWEST, len(SUBSTEPS)))
        line = len(bases) == 1
        more = [b.count * (2 if len(bases) < 3 else 1) + 128 * line for b in bases]
        self.shown = [basis(count, b.periodic) for count, b in zip(more, bases)]
        self.cells = nodal(self.shown, flow.space)
        arrays = flow.assembled([self.cells] * len(flow.members)).arrays()
        self.constant_arrays = tuple(k for k in arrays if not k.endswith("masses"))
        # The speed is taken on even cells, and exactly under a constant mobility.
        flat = all(m.metric.mobility and m.metric.mobility.constant for m in flow.members)
        even = [basis(4 * b.count + 256 if line else (2 - flat) * b.count, True) for b in bases]
        self.to_even = [b.functions(x.rule[0], b.terms) @ b.to_series for b, x in zip(bases, even)]
        self.stretch, self.floor = Stretch(self._even(), self._distance), ROUND_OFF
        edges = tuple(map(np.linspace, *flow.space.corners, [b.count + 1 for b in even]))
        self.even_cells = density_on(edges, self.stretch.masses[0], self.space)
        self.untaken = 0.0
        self._known: tuple[Array, float, Rates] | None = None
        if not np.isfinite(rate := self.rates.slope):
            raise self.not_finite()
        self.dissipation = self.dissipation._replace(rate=rate)

    def _normalised(self, density: Array) -> Array:
        return np.array([own / np.vdot(self.equation.weights, own) for own in density])

    def _even(self) -> Array:
        masses = np.maximum(along_each(self.to_even, self.density), 0)
        return np.array([own / own.sum() for own in masses])

    def _distance(self, a: Array, b: Array) -> float:
        cells, flow = self.even_cells, self.flow
        return sum(
            weight * member.metric.between_masses(cells, cells.volumes, x, y, self.floor, True)
            for weight, member, x, y in zip(flow.weights, flow.members, a, b)
        )

    @property
    def noise(self) -> float:
        """A density that is well above the ripples in its tails."""
        return max(-10 * float(self.density.min()), 1e-13 * float(self.density.max()))

    @property
    def rates(self) -> Rates:
        """Those of the state."""
        if not self._known or self._known[0] is not self.density or self._known[1] != self.time:
            rates = self.equation.rates(self.density, self.time, self.noise)
            self._known = self.density, self.time, rates
        return self._known[2]

    def _norm(self, values: Array) -> float:
        return float(np.vdot(self._weights, np.abs(values)))

    def advance(self, target: float) -> None:
        with serial_blas():
            super().advance(target)

    def _euler(self, implicit: Implicit, later: float, count: int, noise: float) -> Array:
        """What so many substeps add to the density, the slope and the work, as one vector."""
        h = (later - self.time) / count
        times = [*(self.time + k * h for k in range(count)), later]
        solve, rates, equation = implicit(h), self.rates, self.equation
        added, density, slope, work = np.zeros(self.density.size + 2), self.density, 0.0, 0.0
        moved = added[:-2].reshape(density.shape)
        for early, late in zip(times, times[1:]):
            if early > self.time:
                rates = equation.rates(density := self.density + moved, early, noise)
            if self.flow.driven and self.measured:
                work += equation.energies(density, late)[1] - equation.energies(density, early)[1]
            moved += solve(rates.change)
            slope += h * rates.slope
        added[-2:] = slope, work
        return added

    def attempt(self, later: float) -> Attempt:
        implicit = self.equation.implicit(self.density, self.time, self.rates.psi)
        noise, shape, order = self.noise, self.density.shape, self.order
        rows = list(extrapolated(lambda count: self._euler(implicit, later, count, noise), order))
        errors = [self._norm(gap[:-2].reshape(shape)) for _, gap in rows[-2:]]
        moved = (best := rows[-1][0])[:-2].reshape(shape)
        allowed = self.rtol * min(1, SMALL_MOTION * self._norm(moved)) + _ROUND_OFF
        lower, error = np.divide(errors, allowed).tolist()
        slope, work = best[-2:].tolist()
        return Attempt(_End(self.density + moved, slope, work, lower), error, order - 1)

    def _choose_order(self, end: _End, h: float, longest: float) -> None:
        """That with the least work for its time (Hairer and Wanner, 1996, IV.9)."""
        order, self.size = self.order, min(self.size, longest)
        shorter = min(h * judged(self.control, end.lower_error, order - 2)[1], longest)
        lower, own = _WORK[order - 2] / shorter, _WORK[order - 1] / self.size
        if order > _LOWEST and lower < 0.9 * own:
            self.order, self.size = order - 1, shorter
        elif order < len(SUBSTEPS) and own < 0.8 * lower and self.size < longest:
            longer = self.size * (_WORK[order] / _WORK[order - 1]) ** 0.5
            self.order, self.size = order + 1, min(longer, longest)

    def accept(self, end: _End) -> None:
        assert self._known is not None
        before, h = self._known[2].change, self.time - self.earlier
        self.density = self._normalised(end.density)
        self.work += end.work
        counts = self.measured and end.slope > 1e-3 * self.dissipation.slope
        self._choose_order(end, h, self._longest_for_speed(before, h) if counts else np.inf)
        speed = self._speed(end.slope) if self.measured else 0.0
        self.dissipation = self.dissipation.after(self.time, speed, self.rates.slope, end.slope)

    def _longest_for_speed(self, before: Array, h: float) -> float:
        """The step after one of `h`, whose chord is still close to the path."""
        pace = max(self._norm(before), self._norm(self.rates.change))
        if h * pace < 1e3 * _ROUND_OFF:
            return np.inf
        turn = self._norm(self.rates.change - before) / pace
        return h / min(max(turn / _MOST_TURN, h * pace / _MOST_CHANGE), 2)

    def _speed(self, slope: float) -> float:
        """Its integral since it was last taken, or 0 if that can wait."""
        self.untaken += slope
        if self.untaken < 2e-3 * self.dissipation.slope:
            return 0.0
        self.floor, self.untaken = self.noise / float(self.density.max()), 0.0
        return self.stretch.end(self._even(), self.time, self._norm(self.rates.change))

    def jump(self, later: float) -> None:
        before, after = (self.equation.energies(self.density, t)[1] for t in (self.time, later))
        self.work += after - before
        self.tick(later)
        self.dissipation = self.dissipation.restarted(later, self.rates.slope)

    def is_lost(self) -> bool:
        """Whether the nodes have ceased to resolve the density at all."""
        needed = terms_needed(self.density, self.bases, _LOST)
        return bool(np.any(needed > 0.8 * np.array(self.equation.shape)))

    def stalled(self) -> Exception:  # type: ignore[override]
        return self._too_few() if self.is_lost() else super().stalled()

    def _too_few(self) -> Exception:
        return self.failure(
            f"{' by '.join(map(str, self.equation.shape))} modes do not resolve the density",
            f"Raise modes, or leave them to the library. {alternatives(self.flow, self.solver)}",
        )

    def frame(self, time: float) -> Frame:
        with serial_blas():
            if self.is_lost():
                raise self._too_few()
            values = along_each(list(map(transfer, self.bases, self.shown)), self.density)
            energies = self.equation.energies(self.density, self.time)
            rest = self.stretch.speed(self._even(), self.time) if self.untaken else 0.0
        masses, so_far = np.maximum(values, 0) * self.cells.volumes, self.dissipation
        cells = self.flow.assembled([self.cells.with_masses(law / law.sum()) for law in masses])
        return Frame(cells, *energies, so_far.speed + rest, so_far.slope, self.work)
