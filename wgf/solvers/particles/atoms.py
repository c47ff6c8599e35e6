"""What the steppers of atoms without noise share."""

from collections.abc import Sequence

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.geometry import transport
from wgf.geometry.measures import Atoms, trusted_atoms
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import Frame, Stepper


class AtomStepper(Stepper):
    """Atoms that start at `origin`, where they are spread over a `length`.

    `smoothed` is the flow as they feel it, with any smoothing.
    """

    def __init__(
        self,
        flow: Flow,
        duration: float,
        solver: Solver,
        points: Array,
        weights: Array,
        smoothed: Flow,
    ) -> None:
        super().__init__(flow, duration, solver)
        self.smoothed, self.mean_field = smoothed, smoothed.energy.mean_field
        self.constant_arrays = () if flow.birth_death else ("weights",)
        self.origin, self.first_weights = points, weights
        self.length = trusted_atoms(points, weights, self.space).spread()
        if self.length < 1e-9 * np.abs(points).max() or not self.length:
            self.length = 1.0

    def _frame_of(
        self, atoms: Atoms, before: Array, value: float, totals: Sequence[float], work: float
    ) -> Frame:
        """`before` has the points at the start of the step, and `totals` the speed and slope."""
        crossable = self.measured and self.steps and atoms.points.ndim > 1
        coupling = self._coupling(before, atoms.points) if crossable else 1.0
        value += self.mean_field.constant
        risk = value - self.smoothed.energy.penalty(atoms)
        atoms = trusted_atoms(self.space.wrap(atoms.points).copy(), atoms.weights, self.space)
        excess = self.dissipation.excess
        return Frame(atoms, risk, value, totals[0], totals[1], work, excess, {"coupling": coupling})

    def _coupling(self, before: Array, x: Array) -> float:
        """On 48 atoms, the exact W2^2 of this step so far, over its squared displacement."""
        some = slice(None, None, -(-len(x) // 48))
        cost = self.space.squared_distances(before[some], x[some])
        direct = float(cost.trace()) / len(cost)
        if direct < (1e-6 * self.length) ** 2:
            return 1.0
        return transport.assignment(cost, np.full(len(cost), 1 / len(cost))).cost / direct
