"""What the general finite-volume steps and the compiled loop on a line share."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper
from wgf.flow.flow import Flow
from wgf.geometry.measures import Density
from wgf.solvers.finite_volume.transfers import STIFF
from wgf.solvers.grids import has_balance
from wgf.stepping.control import SMALL_MOTION, Control
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import Frame, Stepper

#: The highest order of BDF.
ORDER = 3
#: Masses are still if they change by less than `_NOISE` in L1 over `_WATCHED` steps or more. They
#: are at rest if that pace would change them by less than `_DRIFT` in what is left of the run.
_NOISE, _WATCHED, _DRIFT = 1e-9, 200, 1e-4


@helper
def control_for(known: int, longest_step: float) -> Control:
    """With so many steps `known`. At order 3, BDF is stable up to a ratio of about 1.5."""
    return Control(0.1, 2.0 if longest_step < math.inf else 1.5 if known > 2 else 4.0, 1.0)


@helper
def small_motion(old: Array, new: Array, rtol: float, noise: float) -> float:
    """The error allowed in a step that moves little mass; see `SMALL_MOTION`."""
    moved = 0.0
    for i in range(len(old)):
        moved += abs(new[i] - old[i])
    return min(rtol, rtol * SMALL_MOTION * moved + noise)


class Lull(NamedTuple):
    """The time and the step since which the masses have been still, and 1 if they are at rest."""

    time: float = 0.0
    steps: float = 0.0
    rests: float = 0.0


class FixedMesh(Stepper):
    """Masses on the even cells of `first`. `still` has those at the start of the `lull`.

    A solver's `step` is only the `longest_step`, and then there is no error control.
    """

    saved: tuple[str, ...] = ("masses", "still", "lull")

    def __init__(self, flow: Flow, duration: float, solver: Solver, first: Density) -> None:
        super().__init__(flow, duration, solver)
        self.first, self.mesh, self.masses = first, first.mesh, first.masses.copy()
        self.still, self.lull = first.masses, Lull()
        self.has_balance = has_balance(flow, first)
        self.constant_arrays = tuple(name for name in first.arrays() if name != "masses")
        # Cutting back transfers in the tails is not symmetric, and errs by a little of rtol.
        self.precision = max(self.precision, 3e-3 * self.rtol)
        # The first steps are of a lower order, so even fixed ones begin short.
        self.first_size = self.fixed_step / 16 if self.fixed_step else 1e-3 * duration
        self.longest_step, self.fixed_step = self.fixed_step or math.inf, None

    @abstractmethod
    def _advance(self, target: float) -> None:
        """`advance`, by steps."""

    def _may_wake(self) -> bool:
        """Whether something too small to see is growing."""
        return False

    def advance(self, target: float) -> None:
        """The rates lag behind the masses, so at a front or under an interaction the steps stop
        growing, even at rest. A state that is seen to be at rest therefore takes no more of them.
        """
        if self.lull.rests:
            self.time = target
            return
        self._advance(target)
        adaptive = self.longest_step == math.inf
        if not adaptive or self.flow.driven or self.steps < self.lull.steps + _WATCHED:
            return
        moved = float(np.abs(self.masses - self.still).sum())
        if moved > _NOISE or self._may_wake():
            self.still, self.lull = self.masses.copy(), Lull(self.time, self.steps)
        elif moved * (self.duration - self.time) < _DRIFT * (self.time - self.lull.time):
            self.lull = self.lull._replace(rests=1.0)

    def cells(self, masses: Array) -> Density:
        """The measure with these masses."""
        return self.first.with_masses(masses)

    def current(self) -> Density:
        return self.cells(self.masses)

    def noise(self, round_off: float) -> float:
        """The round-off in the masses, from that of the energy, since rho goes as exp(-Psi / T)."""
        if not self.timed:  # Then no motion is too small to ignore.
            return np.inf
        internal = self.flow.energy.internal.at(self.flow.start_time + self.time)
        if internal.linear and internal.temperature:
            noise = min(round_off / internal.temperature * max(1, self.masses.size / 400), 1e-10)
            # Steps that go nowhere are held back by the round-off of stiff fluxes.
            return (
                max(noise, 1e-15 * STIFF) if self.steps > self.lull.steps + 5 * _WATCHED else noise
            )
        return 1e-11

    def require_finite(self, *values: float) -> None:
        """Refuse a start whose energy or slope is not finite."""
        if not np.isfinite(sum(values)):
            raise self.failure("V or U is not finite on the grid", "Check them there.")

    def _frame(self, risk: float, value: float, speed: float) -> Frame:
        """From the risk with weight decay and the energy, both without the terms' constant."""
        cells, energy = self.cells(self.masses.copy()), self.flow.energy
        risk += energy.mean_field.constant - energy.penalty(cells)
        value += energy.mean_field.constant
        speed = speed if self.has_balance else np.nan
        return Frame(cells, risk, value, speed, self.dissipation.slope, self.work)
