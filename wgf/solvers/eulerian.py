"""What finite volumes and JKO share, for a flow that only a `CellModel` can hold."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.flow.cell_model import CellModel
from wgf.flow.flow import Flow
from wgf.flow.possible import require_within_bounds
from wgf.geometry.measures import Measure
from wgf.geometry.mesh import Edges
from wgf.solvers.grids import first_density, grid_edges, has_balance, line_edges, why_no_grid
from wgf.solvers.stretches import Stretch
from wgf.stepping.control import SMALL_MOTION
from wgf.stepping.controller import Attempt, Controlled
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import Frame

#: In a step that counts in the balance, the log of the slope changes by about this much at most.
_MOST_CHANGE = 0.3
#: The round-off of a step, in L1.
_ROUND_OFF = 1e-12


def why_no_model(flow: Flow, solver: str) -> str | None:
    """Why a flow cannot have one."""
    if flow.birth_death or any(member.energy.internal.capped for member in flow.members):
        return f"{solver} cannot take birth and death, or a Cap, with this flow's other terms."
    return next(filter(None, (why_no_grid(member, solver) for member in flow.members)), None)


def model_edges(flow: Flow, duration: float, cells: Any, usual: int, most: int) -> Edges:
    """By default `usual` cells a side, or up to the `most` for the starts and interfaces."""
    if flow.space.size > 1:
        each = [grid_edges(member, duration, cells, usual, 5, most) for member in flow.members]
        counts = np.max([[len(x) - 1 for x in edges] for edges in each], axis=0)
    elif cells is None:
        laws, length = [member.start_density for member in flow.members], np.ptp(flow.space.ends)
        finest = min([flow.energy.mean_field.pair_width / 6, *(x.width / 25 for x in laws if x)])
        finest = flow.energy.mean_field.features.widths.min(initial=6 * finest) / 6
        counts = np.clip([length / (finest + 1e-300)], usual, most)
        if (given := getattr(laws[0], "cells", None)) and 2 * len(given.masses) >= counts[0]:
            return line_edges(flow, min(len(given.masses), 10 * most))
    if cells is not None:
        return line_edges(flow, cells) if flow.space.size == 1 else each[0]
    edges = lambda counts: tuple(map(np.linspace, *flow.space.corners, counts.astype(int) + 1))
    if getattr(flow.members[0].start, "grid", None) is None:
        wanted = np.ptp(flow.space.corners, axis=0) / _interface(flow, edges(counts))
        wanted = np.maximum(counts, 2 * np.ceil(wanted * (4 if len(counts) == 1 else 0.75)))
        counts = wanted * min(1, (most ** min(len(counts), 2) / wanted.prod()) ** (1 / len(counts)))
    return edges(np.round(counts))


def _interface(flow: Flow, edges: Edges) -> float:
    """Its width between phases: the root of the stiffness over the most negative curvature."""
    if not any(member.energy.internal.stiffness for member in flow.members):
        return math.inf
    model, masses = first_model(flow, edges)
    peaks = model.density(masses).reshape(len(masses), -1).max(1).reshape(model.totals.shape)
    densities = peaks * np.linspace(1e-3, 1.5, 50)
    with np.errstate(all="ignore"):
        bends = model.curvatures(densities, 0.0).reshape(len(peaks), -1, 50)
    own = np.diagonal(bends).T
    lowest = own + np.abs(own) - np.abs(bends).sum(1)  # Gershgorin's bound.
    stiffness = np.array([internal.stiffness or np.inf for internal in model.internals(0.0)])
    return float(np.sqrt(stiffness / np.fmax.reduce(-lowest, 1, initial=1e-100)).min())


def first_model(flow: Flow, edges: Edges) -> tuple[CellModel, Array]:
    """The model on a grid, and the starts' masses within its bounds."""
    laws = [first_density(member, edges) for member in flow.members]
    model, masses = CellModel(flow, laws[0]), np.array([law.masses for law in laws])
    for member, own in zip(flow.members, masses):
        require_within_bounds(member, own, model.volumes)
    return model, model.within_bounds(masses)


class ModelSteps(Controlled):
    """The state is the `masses` of a model's cells. A subclass makes the steps."""

    saved: tuple[str, ...] = ("masses", "stretch")

    def __init__(self, flow: Flow, duration: float, solver: Solver, edges: Edges) -> None:
        super().__init__(flow, duration, solver)
        self.model, self.masses = first_model(flow, edges)
        self.stretch = Stretch(self.masses, self.model.squared_distance)
        self.constant_arrays = tuple(k for k in self.current().arrays() if not k.endswith("masses"))
        laws = map(self.model.cells.with_masses, self.masses)
        self.has_balance = not flow.starts_infinite and all(map(has_balance, flow.members, laws))
        self.longest_step, self.fixed_step = self.fixed_step or math.inf, None
        self.grain = 1.5 * max(axis.width for axis in self.model.mesh.axes)
        self.size, self.precision = 1e-6 * duration, max(self.precision, 1e-2 * self.rtol)

    def begin(self) -> None:
        """Take the slope at the start, once the subclass is ready."""
        if not np.isfinite(rate := self.slope()):
            raise self.not_finite()
        self.dissipation = self.dissipation._replace(rate=rate)

    @abstractmethod
    def slope(self) -> float:
        """That of the present masses."""

    def longest(self) -> float:
        return self.longest_step

    def judged(self, end: Any, masses: Array, slope: float, miss: float, order: int) -> Attempt:
        """The attempt that ends in these masses, with an error of `miss` in L1."""
        allowed, before = self.rtol, self.dissipation.rate
        if slope > before and self.timed and not self.flow.driven:  # A small mode is growing.
            moved = float(np.abs(masses - self.masses).sum())
            allowed = min(allowed, allowed * SMALL_MOTION * moved + _ROUND_OFF)
        if not (miss < math.inf and slope < math.inf):
            return Attempt(None, math.inf)
        return Attempt(end, miss / allowed if self.longest_step == math.inf else 0.0, order)

    def moved_to(self, masses: Array, slope: float) -> None:
        """Take up the masses of an accepted step and their slope, and add it to the balance."""
        h, before, self.masses = self.time - self.earlier, self.masses, masses
        speed, so_far = 0.0, self.dissipation
        if self.measured:
            if self.stretch.is_due(masses, self.time, change := masses - before, h, self.rtol):
                speed = self.stretch.end(masses, self.time, float(np.abs(change).sum()) / h)
            self.work += (self._work(before, self.earlier) + self._work(masses, self.earlier)) / 2
        self.dissipation = so_far.after(self.time, speed, slope)
        if self.timed and self.dissipation.slope > 1.002 * so_far.slope:
            change_of_slope = abs(math.log((slope + 1e-300) / (so_far.rate + 1e-300)))
            self.size = min(self.size, h * max(_MOST_CHANGE / (change_of_slope + 1e-300), 0.7))

    def _work(self, masses: Array, early: float) -> float:
        if not self.flow.driven:
            return 0.0
        return self.model.energy(masses, self.time) - self.model.energy(masses, early)

    def jump(self, later: float) -> None:
        speed = self.stretch.end(self.masses, self.time, 0.0) if self.measured else 0.0
        self.dissipation = self.dissipation.after(self.time, speed, 0.0, 0.0)
        self.tick(later)
        self.work += self._work(self.masses, self.earlier)
        self.dissipation = self.dissipation.restarted(later, self.slope())
        self.size = min(self.size, 1e-6 * self.duration)

    def current(self) -> Measure:
        return self.flow.assembled([self.model.cells.with_masses(x.copy()) for x in self.masses])

    def frame(self, time: float) -> Frame:
        risk, so_far = self.model.mean_field(self.masses, self.time)[0], self.dissipation
        energy = risk + self.model.internal_energy(self.masses, self.time)
        rest = self.stretch.speed(self.masses, self.time) if self.measured else 0.0
        speed = so_far.speed + rest if self.has_balance else np.nan
        return Frame(self.current(), risk, energy, speed, so_far.slope, self.work)
