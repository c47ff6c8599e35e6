"""Whether a step or a cell is too long for the features of V that a scan of the space has found.

A step that clears a narrow bump never feels it, so no estimate of its error can tell.
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.geometry.measures import Density
from wgf.geometry.space import Space
from wgf.problems.energy import Energy
from wgf.problems.flow import Flow
from wgf.special.relief import Relief

#: A feature that is so many cells wide is seen by coarser companions too, however deep it is.
_IN_SIGHT = 4
#: In the plane, one that is so many cells wide fills a cell, and so is seen by the run at least.
_ACROSS = 1.5


def clears(relief: Relief, space: Space, before: Array, after: Array, least: float = 0.0) -> bool:
    """Whether a point on a line has crossed a feature in a step that is longer than its width.

    Features that are lower than `least` do not count.
    """
    if len(relief.places) and (lengths := np.abs(after - before)).max() > relief.widths.min():
        middle, high = (before + after) / 2, relief.heights >= least
        for place, width in zip(relief.places[high], relief.widths[high]):
            if np.any((lengths > width) & (np.abs(space.log(middle, place)) < lengths / 2 + width)):
                return True
    return False


def within(relief: Relief, space: Space, span: Array) -> Array:
    """Whether each feature lies in the range of these points."""
    if space.period or not len(relief.places):
        return np.full(len(relief.places), True)
    places, widths = relief.places, relief.widths
    return (span.min() < places + widths) & (places - widths < span.max())


def unresolved(flow: Flow, time: float, span: Array, resolution: Array | float) -> Doubt:
    """The doubt if a feature within the `span` of the mass is finer than the `resolution` there."""
    relief, mean_field, space = flow.relief_until(time), flow.energy.mean_field, flow.space
    internal = flow.energy_at(time).internal
    scales = relief.scales(internal.temperature if internal.linear else 0.0)
    scales = np.maximum(scales, relief.widths / _IN_SIGHT)
    missed = (
        np.any(within(relief, space, span) & (scales < resolution))
        or mean_field.pair_width < np.min(resolution, initial=np.inf) < np.inf
    )
    return Doubt.FEATURE if missed else Doubt.NONE


def missed_widths(
    energy: Energy, cells: Density, *earlier: Density, anywhere: bool = False
) -> Array | None:
    """For a grid in the plane that misses a feature of V: the cells' widths that would resolve it.

    A feature matters if it lies in the range of the mass, now or `earlier`, or else `anywhere`;
    and if it holds a thousandth of the mass, or adds as much to the time that it takes to spread.
    """
    assert (space := cells.space) is not None
    spots, widths = energy.mean_field.spots(space), np.array([a.width for a in cells.grid_axes])
    sizes = spots.widths.min(1, initial=np.inf)
    missed = (spots.widths < _ACROSS * widths).any(1) & (spots.long | (spots.heights < 0))
    masses = sum((other.masses for other in earlier), cells.masses)
    for k, (axis, edges) in enumerate(zip(cells.grid_axes, cells.axis_edges)):
        if not (anywhere or axis.periodic):
            low, high = edges[np.flatnonzero(masses.sum(1 - k) > 1e-7)[[0, -1]] + [0, 1]]
            missed &= np.abs(spots.places[:, k] - (low + high) / 2) < (high - low) / 2 + axis.width
    if not missed.any():
        return None
    psi, internal = energy.cell_psi(cells), energy.internal
    missed &= ~_closed_near(psi, cells, spots.places)
    heat = np.sum(cells.masses * internal.local(cells.density).diffusivity)
    # Without heat, a feature matters if it undoes the fall of Psi over its own width.
    held = psi[(masses > 1e-3 * masses.max()) & np.isfinite(psi)]
    spread = max(cells.spread(), widths.max())
    depths = np.abs(spots.heights) / (heat + 0.1 * np.ptp(held) * sizes / spread + 1e-300)
    shares = (sizes / spread) ** np.where(spots.long, 1, 2) * np.expm1(np.minimum(depths, 100))
    missed &= shares > 1e-3
    return np.minimum(spots.widths[missed].min(0) / (2 * _ACROSS), widths) if missed.any() else None


def _closed_near(psi: Array, cells: Density, places: Array) -> Array:
    """Whether an obstacle closes a cell at each place, or beside it."""
    from scipy.ndimage import maximum_filter

    index = (
        np.clip(edges.searchsorted(x) - 1, 0, len(edges) - 2)
        for edges, x in zip(cells.axis_edges, places.T)
    )
    return maximum_filter(psi == np.inf, 3)[tuple(index)]
