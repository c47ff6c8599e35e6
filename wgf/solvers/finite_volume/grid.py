"""What the finite-volume steppers share."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.geometry.measures import Density
from wgf.problems.flow import Flow
from wgf.solvers import resolution
from wgf.solvers.finite_volume.kernels import ORDER
from wgf.solvers.finite_volume.pinning import is_pinned
from wgf.solvers.finite_volume.transfers import STIFF
from wgf.solvers.grids import has_balance
from wgf.solvers.protocol import Solver
from wgf.solvers.stepper import Frame, Stepper

#: Masses are still if they change by less than `_NOISE` in L1 over `_WATCHED` steps or more. They
#: are at rest if that pace would change them by less than `_DRIFT` in what is left of the run.
_NOISE, _WATCHED, _DRIFT = 1e-9, 200, 1e-4


class Lull(NamedTuple):
    """The time and the step since which the masses have been still, and 1 if they are at rest."""

    time: float = 0.0
    steps: float = 0.0
    rests: float = 0.0


class GridStepper(Stepper):
    """Masses on the cells of `first`, each of the size `volume`.

    For BDF, `sizes` has the last few steps, newest first. `still` has the masses at the start of
    the `lull`.
    """

    saved: tuple[str, ...] = ("masses", "sizes", "still", "lull")

    def __init__(self, flow: Flow, duration: float, solver: Solver, first: Density) -> None:
        super().__init__(flow, duration, solver)
        self.first, self.masses, self.sizes = first, first.masses.copy(), np.ones(ORDER)
        self.still, self.lull = first.masses, Lull()
        self.has_balance = has_balance(flow, first)
        self.constant_arrays = tuple(name for name in first.axes if name != "masses")
        self.axes = first.grid_axes
        self.volume = float(np.prod([axis.width for axis in self.axes]))
        # Cutting back transfers in the tails is not symmetric, and errs by a little of rtol.
        self.precision = max(self.precision, 3e-3 * self.rtol)
        # The first steps are of a lower order, so even fixed ones begin short.
        self.first_size = self.fixed_step / 16 if self.fixed_step else 1e-3 * duration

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
        if self.fixed_step or self.flow.driven or self.steps < self.lull.steps + _WATCHED:
            return
        moved = float(np.abs(self.masses - self.still).sum())
        if moved > _NOISE or self._may_wake():
            self.still, self.lull = self.masses.copy(), Lull(self.time, self.steps)
        elif moved * (self.duration - self.time) < _DRIFT * (self.time - self.lull.time):
            self.lull = self.lull._replace(rests=1.0)

    def cells(self, masses: Array) -> Density:
        """The measure with these masses."""
        return self.first.with_masses(masses)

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

    def doubts(self, frame: Frame) -> Doubt:
        assert isinstance(cells := frame.measure, Density)
        doubts = resolution.grid_doubts(self.flow, self.time, self.first, cells)
        if self.time >= self.duration:
            return doubts | Doubt.PINNED * self.is_pinned(cells, self.time)
        return doubts

    def is_pinned(self, cells: Density, span: float) -> bool:
        """Whether the grid holds a bump that its force would move by a cell in this `span`."""
        return not self.flow.brownian and is_pinned(self.flow, self.time, cells, span)

    def inspect(self, frame: Frame) -> str | None:
        assert isinstance(frame.measure, Density)
        return resolution.caveat(frame.measure, self.flow)
