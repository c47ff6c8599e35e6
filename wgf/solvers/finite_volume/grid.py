"""What the finite-volume steppers share."""

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.geometry.measures import Cells, Density
from wgf.geometry.space import dot
from wgf.problems.flow import Flow
from wgf.solvers import resolution
from wgf.solvers.finite_volume.kernels import ORDER
from wgf.solvers.protocol import Solver
from wgf.solvers.resolution import TRACE
from wgf.solvers.stepper import Frame, Stepper


class GridStepper(Stepper):
    """Masses on the cells of `first`, each of the size `volume`.

    For BDF, `sizes` has the last few steps, newest first.
    """

    def __init__(self, flow: Flow, duration: float, solver: Solver, first: Density) -> None:
        super().__init__(flow, duration, solver)
        self.first, self.masses, self.sizes = first, first.masses.copy(), np.ones(ORDER)
        self.constant_arrays = tuple(name for name in first.axes if name != "masses")
        self.axes = first.grid_axes
        self.volume = float(np.prod([axis.width for axis in self.axes]))
        # Cutting back transfers in the tails is not symmetric, and errs by a little of rtol.
        self.precision = max(self.precision, 3e-3 * self.rtol)
        # The first steps are of a lower order, so even fixed ones begin short.
        self.first_size = self.fixed_step / 16 if self.fixed_step else 1e-3 * duration

    def cells(self, masses: Array) -> Density:
        """The measure with these masses."""
        return self.first.with_masses(masses)

    def noise(self, round_off: float) -> float:
        """The round-off in the masses, from that of the energy, since rho goes as exp(-Psi / T)."""
        if not self.timed:  # Then no motion is too small to ignore.
            return np.inf
        internal = self.flow.energy.internal.at(self.flow.start_time + self.time)
        if internal.linear and internal.temperature:
            return min(round_off / internal.temperature * max(1, self.masses.size / 400), 1e-10)
        return 1e-11

    def require_finite(self, *values: float) -> None:
        """Refuse a start whose energy or slope is not finite."""
        if not np.isfinite(sum(values)):
            raise self.failure("V or U is not finite on the grid", "Check them there.")

    def doubts(self, frame: Frame) -> Doubt:
        assert isinstance(cells := frame.measure, Density)
        doubts = resolution.grid_doubts(self.flow, self.time, self.first, cells)
        if self.time >= self.duration and isinstance(cells, Cells):
            return doubts | Doubt.PINNED * self.is_pinned(cells, self.time)
        return doubts

    def is_pinned(self, cells: Cells, time: float) -> bool:
        """Whether a bump stands still, though its force would move it by 5 cells in this time.

        Nonlinear diffusion gives a bump sharp edges, whose energy on the grid depends on where
        they fall. That can hold it against a weak force. Pressure exerts none on a whole bump.
        """
        energy, masses = self.flow.energy_at(self.time), cells.masses
        if energy.internal.linear or len(masses) < 8:
            return False
        force = -np.gradient(energy.cell_psi(cells), self.volume)
        starts = np.flatnonzero(np.diff(masses > TRACE, prepend=False, append=False))
        for low, high in starts.reshape(-1, 2):
            mass = masses[low:high].sum()
            speed = dot(masses[low:high], force[low:high]) / mass
            shift = 2 if speed > 0 else -2
            if mass < 0.01 or abs(speed) * time < 5 * self.volume:
                continue
            if low + shift >= 0 and high + shift <= len(masses):
                bump = masses * ((low <= np.arange(len(masses))) & (np.arange(len(masses)) < high))
                moved = self.cells(masses - bump + np.roll(bump, shift))
                still = self.flow.slope(cells, self.time) < mass * speed**2 / 4
                if still and energy.value(moved) < energy.value(cells) - 1e-11:
                    return True
        return False

    def inspect(self, frame: Frame) -> str | None:
        assert isinstance(frame.measure, Density)
        return resolution.caveat(frame.measure)
