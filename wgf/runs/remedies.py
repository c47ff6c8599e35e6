"""The ways out that a message names. Each is for a solver that takes the problem."""

import math

from wgf._base.doubts import Doubt
from wgf.files.record import Record
from wgf.geometry.grid import Grid
from wgf.problems.flow import Flow
from wgf.solvers.protocol import Solver, able
from wgf.solvers.resolution import cells_needed

#: A larger grid than this would take hours, and is not worth naming.
_MOST_CELLS = 4_000_000
#: For a blind spot, the solvers that do not have it.
_SIGHTED = {
    Doubt.FEATURE: ["finite_volume"],
    Doubt.BARRIER: ["finite_volume"],
    Doubt.SPLIT_ATOM: ["finite_volume"],
    Doubt.SELECTION: ["finite_volume"],
    Doubt.TAILS: ["finite_volume", "jko"],
}


def with_remedies(
    doubts: Doubt, flow: Flow, solver: Solver, record: Record | None = None
) -> list[str]:
    """For each blind spot that a solver has met, its cause and the ways out."""
    texts = []
    for doubt in doubts:
        cause = flow.rule.advice if doubt is Doubt.SERIES and flow.rule else doubt.causes[0]
        ways = _ways(doubt, flow, solver, record)
        texts.append(f"{cause} Use {', or '.join(ways)}." if ways else cause)
    return texts


def likelier_solver(flow: Flow, solver: Solver) -> str:
    """A sentence, with a space before it, for a run that is too coarse with no known cause.

    Finite volumes are the cheapest to refine. Where they fail without diffusion, the mass has
    become narrower than the cells, and atoms follow it.
    """
    if solver.name != "finite_volume":
        ways = able(flow, ["finite_volume"])
    else:
        ways = [] if flow.diffusive else able(flow, ["particles"])
    return f" Or use {ways[0]}." if ways else ""


def resolving_cells(flow: Flow, record: Record) -> tuple[int, ...] | None:
    """If a run's grid in the plane has missed a feature of V, the cells that would resolve it."""
    first, last = record.measure(0), record.measure(len(record.table) - 1)
    if not (Doubt.FEATURE in record.doubts and isinstance(first, Grid) and isinstance(last, Grid)):
        return None
    return cells_needed(flow, record.columns.time[-1] - flow.start_time, first, last)


def _ways(doubt: Doubt, flow: Flow, solver: Solver, record: Record | None) -> list[str]:
    if doubt is Doubt.FEATURE and record and (needed := resolving_cells(flow, record)):
        grid = "FiniteVolume" if able(flow, ["finite_volume"]) else "JKO"
        fine = f"{grid}(cells={needed})"
        way = fine if math.prod(needed) <= _MOST_CELLS else "a smaller space around the feature"
        return [way, *["wgf.stationary for the state at rest"] * (not flow.driven)]
    others = [name for name in _SIGHTED.get(doubt, ()) if name != solver.name]
    ways = able(flow, others)
    if "finite_volume" in others and flow.space.axes and not flow.space.is_bounded:
        bounded = {1: "an Interval", 2: "a Box"}.get(flow.space.size)
        ways += [f"FiniteVolume on {bounded} that holds the mass"] if bounded else []
    if doubt in Doubt.FEATURE | Doubt.PINNED and (cells := solver.settings().get("cells")):
        ways.append(f"many more cells than {cells}")
    return ways
