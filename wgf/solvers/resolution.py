"""What a run on a fixed grid can tell about whether that grid is enough."""

import math

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.geometry.measures import Cells, Density
from wgf.problems.flow import Flow
from wgf.solvers.features import missed_widths, unresolved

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


def caveat(cells: Density) -> str | None:
    """A warning if the density is narrower than its cells."""
    if min(cells.masses.shape) >= 8 and roughness(cells.masses).sum() < TOO_ROUGH:
        return None
    count = " by ".join(f"{n:,}" for n in cells.masses.shape)
    return (
        f"the density is narrower than the grid of {count} cells can resolve. Use more cells, or "
        f"{'JKO(n) or ' * isinstance(cells, Cells)}Particles, which follow the mass."
    )


def grid_doubts(flow: Flow, time: float, first: Density, cells: Density) -> Doubt:
    """The blind spots of a run that went from `first` to `cells`."""
    if isinstance(cells, Cells):
        held = np.flatnonzero(np.maximum(first.masses, cells.masses) > TRACE)
        span, width = cells.edges[[held[0], held[-1] + 1]], cells.grid_axes[0].width
        return unresolved(flow, time, span, 1.2 * width)
    if not flow.space.is_bounded and cells.masses[[0, -1]].sum() > 1e-4:
        return Doubt.WINDOW
    return Doubt.NONE if cells_needed(flow, time, first, cells) is None else Doubt.FEATURE


def cells_needed(flow: Flow, time: float, first: Density, cells: Density) -> tuple[int, ...] | None:
    """If a grid in the plane has missed a feature of V by this time, one that would resolve it."""
    found = [missed_widths(energy, cells, first) for energy in flow.energies_until(time)]
    if not (missed := [widths for widths in found if widths is not None]):
        return None
    counts = np.ptp(flow.space.corners, axis=0) / np.min(missed, axis=0)
    return tuple(2 * math.ceil(count / 2 - 1e-6) for count in counts.tolist())
