"""Finite volumes on a fixed grid."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from wgf._base.doubts import Doubt
from wgf.flow.flow import Flow
from wgf.geometry.measures import Atoms
from wgf.solvers.eulerian import model_edges, why_no_model
from wgf.solvers.finite_volume.coupled import CoupledSteps
from wgf.solvers.finite_volume.fused import FusedSteps, has_fused_form
from wgf.solvers.finite_volume.general import GeneralSteps
from wgf.solvers.finite_volume.valleys import cells_for_valley
from wgf.solvers.first_atoms import require_room
from wgf.solvers.grids import (
    counts_of,
    first_density,
    grid_edges,
    line_edges,
    start_widths,
    why_no_grid,
)
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import Stepper


@dataclass(frozen=True)
class FiniteVolume(Solver):
    """Solve the Fokker-Planck equation for cell masses on a fixed grid.

    Conserves mass, keeps it positive, lowers the energy, and is second order in the cell width
    at any temperature. The grid is on a line, on a `Box` or a `Torus` of two or three
    dimensions, or on (a, angle). A problem that has a reduction to a line is replaced by it.

    Parameters
    ----------
    cells
        The number of cells along each axis, or one number for each. On a line, by default 25 across
        the start's deviation (60 at T = 0, and more if the start has a jump), 6 across the
        narrowest feature of V, and from 400 to 40,000 in all. In the plane, 256 squared, or
        384 squared under nonlinear diffusion or a singular attraction; and up to 512 squared, so
        that the start's deviation has 10, and that across a valley of V has 2.4. In three
        dimensions there are as many in all. A run that goes on
        from another keeps that one's grid, unless it has less than half as many.
    step
        The longest time step, with no error control. By default the step adapts to `rtol`.
    rtol
        The L1 error allowed in a step. By default it follows the cell width, so that the error
        in time stays below the error in space.
    """

    cells: int | tuple[int, ...] | None = None
    _: KW_ONLY
    step: float | None = None
    rtol: float | None = None

    name, rank, eulerian = "finite_volume", 1, True
    cures = (
        Doubt.FEATURE
        | Doubt.BARRIER
        | Doubt.SPLIT_ATOM
        | Doubt.SELECTION
        | Doubt.TAILS
        | Doubt.COARSE
    )

    def order_in_time(self, flow: Flow) -> float:
        return 2 if self.step or flow.needs_a_model else 3

    def is_regular(self, flow: Flow) -> bool:
        # A convolution's singularity falls alike on every cell, and diffusion leaves no fronts.
        parts = flow.energy.mean_field.parts()
        alike = flow.brownian and all(part.convolves or part.smooth for part in parts)
        return alike or super().is_regular(flow)

    def obstacle(self, flow: Flow) -> str | None:
        energy = flow.energy
        if (flow.line or flow).needs_a_model:
            return why_no_model(flow, "FiniteVolume")
        if energy.internal.capped:
            return "FiniteVolume has no pressure with which to hold a Cap."
        if energy.mean_field.obstacles and flow.space.size == 1:
            return "On a line FiniteVolume needs a finite V. End the interval at the obstacle."
        return why_no_grid(flow, "FiniteVolume")

    def stepped(self, flow: Flow) -> Flow:
        return flow.line or flow

    def takes_species(self, flow: Flow) -> bool:
        return flow.needs_a_model

    def discretise(self, flow: Flow, duration: float) -> Stepper:
        if (stepped := self.stepped(flow)).needs_a_model:
            line = stepped.space.size == 1
            edges = model_edges(
                stepped, duration, self.cells, *((400, 2000) if line else (96, 256))
            )
            rtol = self.rtol or (1e-6 if line else 2e-5)
            chosen = replace(self, cells=counts_of(edges), rtol=rtol)
            return CoupledSteps(stepped, duration, chosen, edges)
        if flow.line is None:
            return self._on_a_grid(flow, duration)
        flow = flow.line
        mean_field = flow.energy.mean_field
        wanted = self.cells or self.default_cells(flow)
        cells, dense = int(np.prod(wanted)), mean_field.pairwise and mean_field.visits_cell_pairs()
        require_room(cells, 2 * cells if dense else 300, "cells")
        # A step's error goes as dt^4 and the run's as dt^3, which this keeps in step with h^2.
        rtol = self.rtol or float(np.clip(1e-2 * (_widths(flow) / cells) ** (8 / 3), 1e-9, 3e-6))
        first = first_density(flow, line_edges(flow, wanted))
        steps = FusedSteps if has_fused_form(flow) else GeneralSteps
        return steps(flow, duration, replace(self, cells=cells, rtol=rtol), first)

    def _on_a_grid(self, flow: Flow, duration: float) -> Stepper:
        mean_field = flow.energy.mean_field
        sharpens = mean_field.virial(1e-6) > 0 or not flow.energy.internal.linear
        usual, most = (
            (48, 48) if mean_field.visits_cell_pairs() else (384 if sharpens else 256, 512)
        )
        edges = grid_edges(flow, duration, self.cells, usual, 10, most)
        if self.cells is None and getattr(flow.start, "grid", None) is None:
            counts = np.maximum(counts_of(edges), 2 * np.ceil(cells_for_valley(flow, duration) / 2))
            if counts.prod() <= most**2:
                edges = grid_edges(flow, duration, counts.astype(int), usual, 10, most)
        coarseness = max((x[1] - x[0]) / w for x, w in zip(edges, start_widths(flow)))
        rtol = self.rtol or float(np.clip(3e-2 * (coarseness or 0.1) ** (8 / 3), 1e-6, 1e-4))
        chosen = replace(self, cells=counts_of(edges), rtol=rtol)
        return GeneralSteps(flow, duration, chosen, first_density(flow, edges))

    @staticmethod
    def default_cells(flow: Flow) -> int:
        """The number of cells for a flow on a bounded line."""
        law, wanted = flow.start_density, _widths(flow) * (25 if flow.diffusive else 60)
        grid = lambda cells: np.linspace(*flow.space.ends, cells + 1)
        if law is not None and flow.diffusive:
            # Diffusing a jump dissipates energy on the scale of the cells themselves.
            rough = law.masses(grid(int(np.clip(wanted, 400, 40_000))))
            wanted = max(wanted, 400) * (
                12 if np.abs(np.diff(rough)).max() > 0.2 * rough.max() else 1
            )
        mean_field, internal = flow.energy.mean_field, flow.energy.internal
        scales = mean_field.features.scales(internal.temperature if internal.linear else 0.0)
        finest = min(scales.min(initial=np.inf), mean_field.pair_width)
        wanted = max(wanted, 6 * np.ptp(flow.space.ends) / finest)
        cells = int(np.clip(wanted, 400, 1500 if flow.energy.mean_field.pairwise else 40_000))
        if law is not None and law.cells is not None:
            earlier = len(law.cells.masses)
            if 2 * earlier >= cells and np.array_equal(law.cells.edges, grid(earlier)):
                return earlier
        return cells


def _widths(flow: Flow) -> float:
    """The length of the line, in deviations of the start. One atom has none, and gets 40."""
    law, length = flow.start_density, flow.space.ends[1] - flow.space.ends[0]
    width = (
        law.width
        if law is not None
        else flow.start.spread()
        if isinstance(flow.start, Atoms)
        else 0
    )
    return length / max(width, 1e-6 * length) if width else 40.0
