"""Finite volumes on a fixed grid."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import Unsuitable
from wgf.geometry.laws import Line
from wgf.geometry.measures import Atoms, Cells, cell_nodes, spread, trusted_cells
from wgf.geometry.spaces import Circle
from wgf.problems.problem import Problem
from wgf.solvers.finite_volume import kernels
from wgf.solvers.protocol import ROUND_OFF, Frame, Solver, Stepper, require_room


@dataclass(frozen=True)
class FiniteVolume(Solver):
    """Solve the Fokker-Planck equation for cell masses on a fixed grid.

    Conserves mass, keeps it positive, lowers the energy, and is second order in the cell width
    at any temperature. A problem in several dimensions is replaced by its reduction.

    Parameters
    ----------
    cells
        The number of cells. By default 25 across the start's deviation (60 at T = 0, and more if
        the start has a jump), and from 400 to 40,000 in all.
    step
        The longest time step, with no error control. By default the step adapts to `rtol`.
    rtol
        The L1 error allowed in a step. By default it follows the cell width, so that the error
        in time stays below the error in space.
    """

    cells: int | None = None
    _: KW_ONLY
    step: float | None = None
    rtol: float | None = None

    _name = "finite_volume"

    def _stepper(self, problem: Problem, end: float) -> Stepper:
        if problem._reduction is None:
            raise Unsuitable(
                f"FiniteVolume needs a one-dimensional problem, but {problem._obstacle()}"
            )
        problem = problem._reduction
        space, start, pairwise = problem.space, problem._start, problem._drive.pairwise
        low, high = space._ends
        if not space._bounded_line:
            raise Unsuitable(
                f"FiniteVolume needs a bounded line, but the space is {space}. "
                "Use an Interval, or Particles or JKO."
            )
        assert isinstance(start, Line | Atoms)
        width = start.width if isinstance(start, Line) else spread(start)
        widths = (high - low) / max(width, 1e-6 * (high - low)) if width else 40.0
        wanted = widths * (25 if problem.temperature else 60)
        if not self.cells and isinstance(start, Line) and problem.temperature:
            # Diffusing a jump dissipates energy on the scale of the cells themselves.
            rough = start.masses(np.linspace(low, high, int(np.clip(wanted, 400, 40_000)) + 1))
            wanted = max(wanted, 400) * (
                12 if np.abs(np.diff(rough)).max() > 0.2 * rough.max() else 1
            )
        cells = self.cells or int(np.clip(wanted, 400, 1500 if pairwise else 40_000))
        require_room(cells, 2 * cells if pairwise else 300, "cells")
        rtol = self.rtol or float(np.clip(1e-2 * (widths / cells) ** (8 / 3), 1e-9, 3e-6))
        edges = np.linspace(low, high, cells + 1)
        masses = start.masses(edges) if isinstance(start, Line) else _deposit(start, edges)
        return _Grid(problem, end, {"cells": cells, "step": self.step, "rtol": rtol}, edges, masses)


def _deposit(atoms: Atoms, edges: Array) -> Array:
    """Share each atom between the two nearest cells, which keeps the mean."""
    cells, circular = len(edges) - 1, isinstance(atoms.space, Circle)
    place = (atoms.points - edges[0]) / (edges[1] - edges[0]) - 0.5
    below = np.floor(place).astype(np.int64)
    index = np.concatenate([below, below + 1])
    shares = np.tile(atoms.weights, 2) * np.concatenate([below + 1 - place, place - below])
    return np.bincount(index % cells if circular else np.clip(index, 0, cells - 1), shares, cells)


class _Grid(Stepper):
    saved = ("masses", "history", "sizes", "clock")
    moving = "masses"

    def __init__(
        self, problem: Problem, end: float, chosen: dict[str, Any], edges: Array, masses: Array
    ) -> None:
        super().__init__(problem, end, chosen)
        self.edges, self.masses, n = edges, masses, len(masses)
        (nodes, shares), factors = cell_nodes(edges), problem._drive.factors(edges)
        self.grid = kernels.Grid(
            shares @ problem._drive.V(nodes.ravel()).reshape(nodes.shape),
            -problem.temperature * problem._diffusion.log_volumes(edges),
            np.ascontiguousarray(factors.left),
            np.ascontiguousarray(factors.right),
            float(edges[-1] - edges[0]) / n,
            problem.temperature,
            problem.exponent,
            isinstance(self.space, Circle),
        )
        self.history, self.sizes = np.zeros((kernels.ORDER, n)), np.ones(kernels.ORDER)
        self.work, self.clock = np.zeros((7, n + 2)), np.zeros(11)
        risk, energy, rate = kernels.measure(self.grid, masses, 0, self.work)
        if not np.isfinite(energy + rate):
            raise self.failure("V or U is not finite on the grid", "Check them on the interval.")
        held = np.flatnonzero(masses > kernels.EMPTY)
        self.clock[[kernels.LOW, kernels.HIGH]] = held[0], held[-1] + 1
        self.clock[[kernels.RISK, kernels.ENERGY, kernels.RATE]] = risk, energy, rate
        self.clock[kernels.SIZE] = chosen["step"] / 16 if chosen["step"] else 1e-3 * end
        size = masses @ np.abs(self.grid.base) + np.abs(self.grid.right).max(initial=0)
        self.round_off = ROUND_OFF * float(size + abs(risk) + problem.temperature)

    def advance(self, target: float) -> None:
        goal = target, self.chosen["step"] or 0.0, self.chosen["rtol"], self.round_off
        arrays = self.masses, self.history, self.sizes, self.clock
        alive = kernels.advance(self.grid, *arrays, goal, self.work)
        self.time, self.steps = float(self.clock[kernels.TIME]), int(self.clock[kernels.STEPS])
        if not alive:
            raise self.stalled()

    def frame(self, time: float) -> Frame:
        cells, clock = (
            trusted_cells(self.edges, self.masses.copy(), self.space),
            self.clock.tolist(),
        )
        constant = self.problem._drive.constant
        penalty = self.problem._penalty(*cells._nodes()) if self.problem._decay else 0.0
        risk, energy = clock[kernels.RISK] + constant - penalty, clock[kernels.ENERGY] + constant
        return Frame(cells, risk, energy, clock[kernels.SPEED], clock[kernels.SLOPE])

    def inspect(self, frame: Frame) -> str | None:
        assert isinstance(frame.measure, Cells)
        m = frame.measure.masses
        # For a Gaussian, the sum is about the square of the cell width over the deviation.
        if len(m) >= 8 and np.abs(m[2:] + m[:-2] - 2 * m[1:-1]).sum() < 0.2:
            return None
        return (
            f"the density is narrower than the grid of {len(m):,} cells can resolve. "
            "Use more cells, or JKO or Particles, which follow the mass."
        )
