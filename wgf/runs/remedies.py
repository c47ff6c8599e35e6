"""The ways out that a message names. Each is for a solver that takes the problem."""

import math

from wgf._base.doubts import Doubt
from wgf.checks.resolution import cells_needed
from wgf.files.record import Record
from wgf.flow.flow import Flow
from wgf.geometry.grid import Grid
from wgf.geometry.measures import Density, Measure, first_law
from wgf.geometry.space import GRID_DIMENSIONS
from wgf.solvers.finite_volume import FiniteVolume
from wgf.solvers.jko import JKO
from wgf.stepping.solver import Solver, able

#: A larger grid than this would take hours, and is not worth naming.
_MOST_CELLS = 4_000_000


def with_remedies(
    doubts: Doubt, flow: Flow, solver: Solver, record: Record | None = None
) -> list[str]:
    """For each blind spot that a solver has met, its cause and the ways out."""
    texts = []
    for doubt in doubts.blind:
        cause = flow.rule.advice if doubt is Doubt.SERIES and flow.rule else doubt.causes[0]
        ways = _ways(doubt, flow, solver, record)
        texts.append(f"{cause} Use {', or '.join(ways)}." if ways else cause)
    return texts


def warning_of(doubt: Doubt, flow: Flow, cells: Measure) -> str:
    """For what is no blind spot, its cause and the ways out."""
    if doubt is Doubt.CROSSING:
        return (
            "atoms pass each other within a step, so the speed is overstated. Use a smaller step."
        )
    assert isinstance(cells := first_law(cells), Density)
    count = " by ".join(f"{n:,}" for n in cells.masses.shape)
    if doubt is Doubt.FEW_CELLS:
        return f"{count} cells are too few to resolve any density. Raise n."
    others = f", or follow the mass with {' or '.join(names)}" if (names := _movers(flow)) else ""
    cause = f"the density is narrower than the grid of {count} cells can resolve."
    return f"{cause} Use more cells{others}."


def _movers(flow: Flow) -> list[str]:
    """The solvers that take the flow with no grid. Selection needs tails that they do not have."""
    if flow.birth_death or flow.eulerian:
        return []
    cells = ["JKO(400)"] if flow.start_density and JKO(400).refusal(flow) is None else []
    fast = flow.diffusive and flow.energy.internal.is_fast
    return cells if fast else cells + able(flow, curing=Doubt.ROUGH)


def likelier_solver(flow: Flow, solver: Solver) -> str:
    """A sentence, with a space before it, for a run that is too coarse with no known cause.

    Where the solver that is the cheapest to refine fails without diffusion, the mass has become
    narrower than its cells.
    """
    cheapest = Doubt.COARSE in solver.cures
    ways = able(flow, solver, Doubt.ROUGH if cheapest else Doubt.COARSE)
    return f" Or use {ways[0]}." if ways and not (cheapest and flow.diffusive) else ""


def resolving_cells(flow: Flow, record: Record) -> tuple[int, ...] | None:
    """If a run's grid has missed a feature of V, the cells that would resolve it."""
    first, last = record.measure(0), record.measure(len(record.table) - 1)
    if not (Doubt.FEATURE in record.doubts and isinstance(first, Grid) and isinstance(last, Grid)):
        return None
    return cells_needed(flow, record.columns.time[-1] - flow.start_time, first, last)


def _ways(doubt: Doubt, flow: Flow, solver: Solver, record: Record | None) -> list[str]:
    if doubt is Doubt.FEATURE and record and (needed := resolving_cells(flow, record)):
        fine = f"{[*able(flow, curing=doubt), 'JKO'][0]}(cells={needed})"
        way = fine if math.prod(needed) <= _MOST_CELLS else "a smaller space around the feature"
        return [way, *["wgf.stationary for the state at rest"] * (not flow.driven)]
    ways = able(flow, solver, doubt)
    if doubt in FiniteVolume.cures and flow.space.axes and not flow.space.is_bounded:
        bounded = "an Interval" if flow.space.size == 1 else "a Box"
        fits = flow.space.size <= GRID_DIMENSIONS and not isinstance(solver, FiniteVolume)
        ways += [f"FiniteVolume on {bounded} that holds the mass"] * fits
    if doubt in Doubt.FEATURE | Doubt.PINNED and (cells := solver.settings().get("cells")):
        ways.append(f"many more cells than {cells}")
    return ways
