"""What a spectrum on cells asks of its state and of its grid, whatever the flow."""

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import AccuracyError, warn
from wgf.geometry.grid import rebinned
from wgf.geometry.measures import Density
from wgf.geometry.mesh import Edges, roughness
from wgf.rest.stability.spectrum import ACCURACY, NotAtRest


def require_unknowns(unknowns: int | None, most: int) -> None:
    if unknowns and not 64 <= unknowns <= most:
        raise ValueError(f"cells must be from 64 to {most:,}, but it is {unknowns:,}.")


def carried(values: Array, cells: Density, edges: Edges) -> Array:
    """Masses of any sign on these cells, on others."""
    gained, lost = (
        rebinned(cells.with_masses(np.maximum(sign * values, 0)), edges, smooth=True)
        for sign in (1, -1)
    )
    return gained - lost


def require_near(given: Density, resting: Density, tolerance: float) -> None:
    """Refuse a state that is further from the resting one than their cells explain."""
    rest = rebinned(resting, given.mesh.edges, smooth=True)
    below = given.masses - rest
    for axis in range(below.ndim):
        below = below.cumsum(axis)
    misplaced = max(np.abs(below).max(), 1 - rest.sum())
    blur = sum(roughness(x.masses).sum() for x in (given, resting)) / 10
    if not misplaced <= tolerance + min(blur, 0.05):
        raise NotAtRest(
            f"{100 * misplaced:.3g}% of its mass would have to move for it to balance its own "
            "potential"
        )


def fault_of(excess: float, blind: bool) -> str:
    """`excess` is the largest error over what is allowed."""
    if blind:
        return "V has a feature that is narrower than the cells, which the rates and errors miss"
    return f"a rate's error is {excess * ACCURACY:.0%} of its size"


def report(fault: str, cells: Density, unknowns: int | None, remedy: str | None = None) -> None:
    """Rates that do not hold: a warning if the user chose the cells, and otherwise an error."""
    if unknowns:
        ways = "Raise cells or leave it out, or ask for a lower count."
        return warn(f"With cells={unknowns}, {fault}. {ways}")
    shape = " by ".join(f"{n:,}" for n in cells.masses.shape)
    usual = "Give cells to accept the rates of a grid with their errors, or ask for a lower count."
    raise AccuracyError(
        f"stability cannot vouch for its rates: on {shape} cells, {fault}. {remedy or usual}"
    )
