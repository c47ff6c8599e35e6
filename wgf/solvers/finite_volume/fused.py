"""Finite volumes for V, U and a constant temperature, with the whole loop in compiled code."""

import numpy as np

from wgf.geometry.measures import Density, cell_nodes
from wgf.problems.flow import Flow
from wgf.solvers.finite_volume import kernels, transfers
from wgf.solvers.finite_volume.grid import GridStepper
from wgf.solvers.protocol import Solver
from wgf.solvers.stepper import ROUND_OFF, Frame, Watch
from wgf.solvers.viscosity import viscosity


def has_fused_form(flow: Flow) -> bool:
    """Whether the compiled loop can take the flow."""
    internal = flow.energy.internal
    plain = internal.exponent >= 1 and not internal.tables
    mean_field = flow.energy.mean_field
    return (
        mean_field.quadratic
        and not mean_field.convolves
        and plain
        and not (flow.driven or flow.birth_death)
    )


class FusedSteps(GridStepper):
    """`progress` is the loop's state, and `transfers` what crossed each face in the last steps."""

    saved = (*GridStepper.saved, "transfers", "progress")

    def __init__(self, flow: Flow, duration: float, solver: Solver, first: Density) -> None:
        super().__init__(flow, duration, solver, first)
        (edges,), masses = first.axis_edges, self.masses
        self.transfers = np.zeros((kernels.ORDER, len(masses)))
        mean_field, internal = flow.energy.mean_field, flow.energy.internal
        (nodes, shares), factors = cell_nodes(edges), mean_field.factors(edges)
        if factors.dense:
            factors.right[np.diag_indices(len(masses))] += viscosity(flow, first, factors.times)
        self.grid = kernels.Grid(
            shares @ mean_field.V(nodes.ravel()).reshape(nodes.shape),
            -internal.temperature * internal.log_volumes(edges),
            np.ascontiguousarray(factors.left),
            np.ascontiguousarray(factors.right),
            np.full(len(masses), internal.temperature),
            self.volume,
            internal.temperature,
            internal.exponent,
            bool(self.space.period),
        )
        self.scratch = np.ones((9, len(masses) + 2))
        risk, energy, rate = kernels.energy_and_slope(self.grid, masses, 0, self.scratch)
        self.require_finite(energy, rate)
        held = np.flatnonzero(masses > transfers.EMPTY)
        low, high = float(held[0]), float(held[-1] + 1)
        self.progress = kernels.Progress(
            0.0, self.first_size, 0.0, 0.0, low, high, energy, risk, rate, 0.0, 0.0
        )
        size = masses @ np.abs(self.grid.V) + np.abs(self.grid.right).max(initial=0)
        self.round_off = ROUND_OFF * float(size + abs(risk) + internal.temperature)
        self.precision = max(self.precision, 100 * self.noise(self.round_off))

    def _advance(self, target: float) -> None:
        effort = 1.0 if self.stepwise else 3e6  # Updates of a cell; the latter take 0.1 s or so.
        noise, watch = self.noise(self.round_off), np.array(self.watch)
        goal = kernels.Goal(
            target, self.fixed_step or 0.0, self.rtol, self.round_off, noise, effort
        )
        arrays = self.masses, self.transfers, self.sizes
        self.progress, alive = kernels.advance(
            self.grid, *arrays, self.progress, goal, self.scratch, watch
        )
        self.watch = Watch(*watch.tolist())
        self.time, self.steps = self.progress.time, int(self.progress.steps)
        if not alive:
            raise self.stalled()

    def frame(self, time: float) -> Frame:
        cells, now, energy = self.cells(self.masses.copy()), self.progress, self.flow.energy
        constant = energy.mean_field.constant
        risk = now.risk + constant - energy.penalty(cells)
        speed = now.speed if self.has_balance else np.nan
        return Frame(cells, risk, now.energy + constant, speed, now.slope)
