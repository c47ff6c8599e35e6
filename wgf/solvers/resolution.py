"""What a run on a fixed grid can tell about whether that grid is enough."""

import math
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.geometry.measures import Cells, Density
from wgf.problems.flow import Flow
from wgf.solvers.features import missed_widths, unresolved
from wgf.solvers.protocol import Solver, able

#: A cell with less mass than this counts as empty.
TRACE = 1e-10
#: A density is too narrow for its grid at this `roughness`: a deviation of two cells or so.
TOO_ROUGH = 0.2


def roughness(masses: Array) -> Array:
    """For a Gaussian, the sum of these is about the square of the cell width over the deviation."""
    most = np.zeros(masses.shape)
    for k in range(masses.ndim):
        lines, inner = masses.swapaxes(0, k), most.swapaxes(0, k)[1:-1]
        np.maximum(inner, np.abs(np.diff(lines, 2, axis=0)), out=inner)
    return most


def caveat(cells: Density, flow: Flow | None = None) -> str | None:
    """A warning if the density is narrower than its cells. It names other solvers of the `flow`."""
    if min(cells.masses.shape) >= 8 and roughness(cells.masses).sum() < TOO_ROUGH:
        return None
    count = " by ".join(f"{n:,}" for n in cells.masses.shape)
    movers = [] if flow is None else _movers(flow)
    others = f", or follow the mass with {' or '.join(movers)}" if movers else ""
    cause = f"the density is narrower than the grid of {count} cells can resolve."
    return f"{cause} Use more cells{others}."


def _movers(flow: Flow) -> list[str]:
    """The solvers that take the flow with no grid. Selection needs tails that they do not have."""
    if flow.birth_death:
        return []
    kind: Any = Solver.subclasses["jko"]
    cells = ["JKO(400)"] if flow.start_density and kind(400).obstacle(flow) is None else []
    fast = flow.diffusive and flow.energy.internal.is_fast
    return cells if fast else cells + able(flow, ["particles"])


def grid_doubts(flow: Flow, time: float, first: Density, cells: Density) -> Doubt:
    """The blind spots of a run that went from `first` to `cells`."""
    return flow.doubts(cells, None) | _of_the_grid(flow, time, first, cells)


def _of_the_grid(flow: Flow, time: float, first: Density, cells: Density) -> Doubt:
    if isinstance(cells, Cells):
        held = np.flatnonzero(np.maximum(first.masses, cells.masses) > TRACE)
        span, width = cells.edges[[held[0], held[-1] + 1]], cells.grid_axes[0].width
        return unresolved(flow, time, span, 1.2 * width)
    if not flow.space.is_bounded and cells.masses[[0, -1]].sum() > 1e-4:
        return Doubt.WINDOW
    return Doubt.NONE if cells_needed(flow, time, first, cells) is None else Doubt.FEATURE


def cells_needed(flow: Flow, time: float, first: Density, cells: Density) -> tuple[int, ...] | None:
    """If a grid in the plane has missed a feature of V by this time, one that would resolve it."""
    energies = flow.energies_until(time)
    found = [missed_widths(energy, cells, first, filled=True) for energy in energies]
    if not (missed := [widths for widths in found if widths is not None]):
        return None
    counts = np.ptp(flow.space.corners, axis=0) / np.min(missed, axis=0)
    return tuple(2 * math.ceil(count / 2 - 1e-6) for count in counts.tolist())
