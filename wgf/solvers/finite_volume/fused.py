"""Finite volumes for V, U and a constant temperature, with the whole loop in compiled code."""

import numpy as np

from wgf.flow.flow import Flow
from wgf.geometry.measures import Density
from wgf.geometry.mesh import cell_nodes
from wgf.solvers.finite_volume import loop
from wgf.solvers.finite_volume.fixed_mesh import ORDER, FixedMesh
from wgf.solvers.finite_volume.flux import EMPTY
from wgf.solvers.viscosity import viscosity
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import ROUND_OFF, Frame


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


class FusedSteps(FixedMesh):
    """`progress` is the loop's state, and `transfers` what crossed each face in the last steps."""

    saved = (*FixedMesh.saved, "transfers", "sizes", "progress")

    def __init__(self, flow: Flow, duration: float, solver: Solver, first: Density) -> None:
        super().__init__(flow, duration, solver, first)
        (edges,), masses = first.mesh.edges, self.masses
        self.transfers, self.sizes = np.zeros((ORDER, len(masses))), np.ones(ORDER)
        mean_field, internal = flow.energy.mean_field, flow.energy.internal
        (nodes, shares), factors = cell_nodes(edges), mean_field.factors(edges)
        if factors.dense:
            factors.right[np.diag_indices(len(masses))] += viscosity(flow, first, factors.times)
        self.grid = loop.Grid(
            shares @ mean_field.V(nodes.ravel()).reshape(nodes.shape),
            -internal.temperature * internal.log_volumes(edges),
            np.ascontiguousarray(factors.left),
            np.ascontiguousarray(factors.right),
            np.full(len(masses), internal.temperature),
            self.mesh.volume,
            internal.temperature,
            internal.exponent,
            bool(self.space.period),
        )
        self.scratch = np.ones((9, len(masses) + 2))
        risk, energy, rate = loop.energy_and_slope(self.grid, masses, 0, self.scratch)
        self.require_finite(energy, rate)
        held = np.flatnonzero(masses > EMPTY)
        low, high = float(held[0]), float(held[-1] + 1)
        self.progress = loop.Progress(self.first_size, 0.0, 0.0, low, high, energy, risk)
        self.dissipation = self.dissipation._replace(rate=rate)
        size = masses @ np.abs(self.grid.V) + np.abs(self.grid.right).max(initial=0)
        self.round_off = ROUND_OFF * float(size + abs(risk) + internal.temperature)
        self.precision = max(self.precision, 100 * self.noise(self.round_off))

    def _advance(self, target: float) -> None:
        effort = 1.0 if self.stepwise else 3e6  # Updates of a cell; the latter take 0.1 s or so.
        noise = self.noise(self.round_off)
        goal = loop.Goal(target, self.longest_step, self.rtol, self.round_off, noise, effort)
        past = self.masses, self.transfers, self.sizes, self.progress, self.dissipation
        self.progress, self.dissipation, alive = loop.advance(self.grid, *past, goal, self.scratch)
        self.time, self.steps = self.dissipation.time, int(self.progress.steps)
        if not alive:
            raise self.stalled()

    def frame(self, time: float) -> Frame:
        return self._frame(self.progress.risk, self.progress.energy, self.dissipation.speed)
