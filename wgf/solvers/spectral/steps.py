"""Steps of the linearly implicit Euler method, extrapolated to as high an order as they need.

Euler's error is a series in the step whatever matrix stands for the Jacobian, so runs of 1, 2, 3,
... substeps give one more order each (Deuflhard, 1985). The slope and the work are summed along the
same substeps. The speed comes from the densities alone.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import serial_blas
from wgf.flow.flow import Flow
from wgf.geometry.grid import density_on
from wgf.geometry.measures import Density
from wgf.geometry.nodal import nodal
from wgf.numerics.collocation import Basis, along_each, basis, terms_needed, transfer
from wgf.solvers.spectral.equation import Equation, Implicit, Rates
from wgf.solvers.stretches import Stretch
from wgf.stepping.control import SMALL_MOTION
from wgf.stepping.controller import Attempt, Controlled
from wgf.stepping.solver import Solver, alternatives
from wgf.stepping.stepper import Frame

#: Bulirsch's counts of substeps, whose extrapolation magnifies round-off by about 100.
SUBSTEPS = (1, 2, 3, 4, 6, 8, 12)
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


class SpectralSteps(Controlled):
    """The state is the `density` at the nodes. Frames have it at more nodes than those."""

    saved = ("density", "stretch")

    def __init__(
        self, flow: Flow, duration: float, solver: Solver, bases: list[Basis], density: Array
    ) -> None:
        super().__init__(flow, duration, solver)
        self.bases, self.equation = bases, Equation(flow, bases)
        self.density = density / np.vdot(self.equation.weights, density)
        self.size, self.precision = 1e-3 * duration, max(self.precision, self.rtol)
        self.order = int(np.clip(round(2 - np.log10(self.rtol) / 2), 3, len(SUBSTEPS)))
        line = len(bases) == 1
        more = [b.count * (2 if len(bases) < 3 else 1) + 128 * line for b in bases]
        self.shown = [basis(count, b.periodic) for count, b in zip(more, bases)]
        self.cells = nodal(self.shown, flow.space)
        self.constant_arrays = tuple(name for name in self.cells.arrays() if name != "masses")
        # The speed is taken on even cells.
        even = [basis(4 * b.count + 256 if line else 2 * b.count, True) for b in bases]
        self.to_even = [b.functions(x.rule[0], b.terms) @ b.to_series for b, x in zip(bases, even)]
        self.edges = tuple(np.linspace(*x, b.count + 1) for x, b in zip(flow.space.corners.T, even))
        self.stretch = Stretch(self._even().masses, flow.birth_death, smooth=True)
        self._known: tuple[Array, float, Rates] | None = None
        if not np.isfinite(rate := self.rates.slope):
            raise self.not_finite()
        self.dissipation = self.dissipation._replace(rate=rate)

    def _even(self) -> Density:
        masses = np.maximum(along_each(self.to_even, self.density), 0)
        return density_on(self.edges, masses / masses.sum(), self.space)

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
        return float(np.vdot(self.equation.weights, np.abs(values)))

    def advance(self, target: float) -> None:
        with serial_blas():
            super().advance(target)

    def _euler(self, implicit: Implicit, later: float, count: int, noise: float) -> Array:
        """What so many substeps add to the density, the slope and the work, as one vector."""
        times, h = np.linspace(self.time, later, count + 1).tolist(), (later - self.time) / count
        solve, rates, equation = implicit(h), self.rates, self.equation
        moved, slope, work = np.zeros(self.density.shape), 0.0, 0.0
        for early, late in zip(times, times[1:]):
            density = self.density + moved
            if early > self.time:
                rates = equation.rates(density, early, noise)
            if self.flow.driven and self.measured:
                work += equation.energies(density, late)[1] - equation.energies(density, early)[1]
            moved, slope = moved + h * solve(rates.change), slope + h * rates.slope
        return np.append(moved, (slope, work))

    def attempt(self, later: float) -> Attempt:
        implicit = self.equation.implicit(self.density, self.time, self.rates.psi)
        row: list[Array] = []
        error, noise, shape = np.inf, self.noise, self.density.shape
        for k, count in enumerate(SUBSTEPS[: self.order]):
            older, row = row, [self._euler(implicit, later, count, noise)]
            for j, old in enumerate(older):  # Aitken and Neville's scheme.
                row.append(row[j] + (row[j] - old) / (count / SUBSTEPS[k - j - 1] - 1))
            if not k:
                continue
            moved = row[-1][:-2].reshape(shape)
            allowed = self.rtol * min(1, SMALL_MOTION * self._norm(moved)) + _ROUND_OFF
            before, error = error, self._norm((row[-1] - row[-2])[:-2].reshape(shape)) / allowed
            if k > 1 and error < 1:  # The next step is chosen for the highest order.
                error *= min(error / (before + 1e-300), 1) ** (self.order - k - 1)
                break
        return Attempt(_End(self.density + moved, *row[-1][-2:]), error, self.order - 1)

    def accept(self, end: _End) -> None:
        assert self._known is not None
        before, h = self._known[2].change, self.time - self.earlier
        self.density = end.density / np.vdot(self.equation.weights, end.density)
        self.work, speed = self.work + end.work, 0.0
        if self.measured:
            speed, pace = self._speed(h, before)
            if speed > 1e-3 * self.dissipation.speed and h * pace > 1e3 * _ROUND_OFF:
                turn = self._norm(self.rates.change - before) / (pace + 1e-300)
                excess = max(turn / _MOST_TURN, h * pace / _MOST_CHANGE, 1e-300)
                self.size = min(self.size, h / min(excess, 2))
        self.dissipation = self.dissipation.after(self.time, speed, self.rates.slope, end.slope)

    def _speed(self, h: float, before: Array) -> tuple[float, float]:
        """Its integral over the last step, and the greater pace of the step's two ends."""
        self.stretch.floor = self.noise / float(self.density.max())
        self.stretch.pace, pace = self._norm(before), self._norm(self.rates.change)
        fastest = max(self.stretch.pace, pace)
        return self.stretch.end(self._even(), self.time, pace), fastest

    def jump(self, later: float) -> None:
        before, after = (self.equation.energies(self.density, t)[1] for t in (self.time, later))
        self.work, self.stretch.time = self.work + after - before, later
        self.tick(later)
        self.dissipation = self.dissipation.restarted(later, self.rates.slope)

    def is_lost(self) -> bool:
        """Whether the nodes have ceased to resolve the density at all."""
        needed = terms_needed(self.density, self.bases, _LOST)
        return bool(np.any(needed > 0.8 * np.array(self.density.shape)))

    def stalled(self) -> Exception:  # type: ignore[override]
        return self._too_few() if self.is_lost() else super().stalled()

    def _too_few(self) -> Exception:
        return self.failure(
            f"{' by '.join(map(str, self.density.shape))} modes do not resolve the density",
            f"Raise modes, or leave them to the library. {alternatives(self.flow, self.solver)}",
        )

    def frame(self, time: float) -> Frame:
        with serial_blas():
            if self.is_lost():
                raise self._too_few()
            values = along_each(list(map(transfer, self.bases, self.shown)), self.density)
            energies = self.equation.energies(self.density, self.time)
        masses, so_far = np.maximum(values, 0) * self.cells.volumes, self.dissipation
        cells = self.cells.with_masses(masses / masses.sum())
        return Frame(cells, *energies, so_far.speed, so_far.slope, self.work)
