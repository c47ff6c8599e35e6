"""Whether a cell or a noisy step is too long for the features of V that a scan has found.

A coarser copy of the run would miss the same feature, so no estimate of the error can tell.
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow
from wgf.geometry.measures import Density
from wgf.geometry.mesh import centres, other_axes
from wgf.stepping.paths import within
from wgf.terms.functional import Functional

#: A feature that is so many cells wide is seen by coarser companions too, however deep it is.
_IN_SIGHT = 4
#: On a grid, one that is so many cells wide fills a cell, and so is seen by the run at least.
_ACROSS = 1.5


def unresolved(flow: Flow, time: float, span: Array, resolution: Array | float) -> Doubt:
    """The doubt if a feature within the `span` of the mass is finer than the `resolution` there."""
    features, mean_field, space = flow.features_until(time), flow.energy.mean_field, flow.space
    internal = flow.energy_at(time).internal
    scales = features.scales(internal.temperature if internal.linear else 0.0)
    scales = np.maximum(scales, features.widths / _IN_SIGHT)
    missed = (
        np.any(within(features, space, span) & (scales < resolution))
        or mean_field.pair_width < np.min(resolution, initial=np.inf) < np.inf
    )
    return Doubt.FEATURE if missed else Doubt.NONE


def missed_widths(
    energy: Energy, cells: Density, *earlier: Density, anywhere: bool = False, filled: bool = False
) -> Array | None:
    """For a grid that misses a feature of V: the cells' widths that would resolve it.

    A feature matters if it lies in the range of the mass, now or `earlier`, or else `anywhere`;
    and if it holds a thousandth of the mass, or adds as much to the time that it takes to spread.
    With `filled`, the widths also resolve the density that gathers in a deep well.
    """
    from scipy.ndimage import maximum_filter

    assert (space := cells.space) is not None
    spots, widths = energy.mean_field.spots(space), np.array([a.width for a in cells.mesh.axes])
    if not (len(spots.heights) or energy.mean_field.obstacles):
        return None
    sizes = spots.widths.min(1, initial=np.inf)
    missed = (spots.widths < _ACROSS * widths).any(1) & (spots.long | (spots.heights < 0))
    masses = sum((other.masses for other in earlier), cells.masses)
    for k, (axis, edges) in enumerate(zip(cells.mesh.axes, cells.mesh.edges)):
        if not (anywhere or axis.periodic):
            held = np.flatnonzero(masses.sum(other_axes(k, masses.ndim)) > 1e-7)
            low, high, x = edges[held[0]], edges[held[-1] + 1], spots.places[:, k]
            missed &= (low - axis.width < x) & (x < high + axis.width)
    if not (missed.any() or energy.mean_field.obstacles):
        return None
    psi, internal = energy.cell_psi(cells), energy.internal
    if _shuts_a_door(energy.mean_field, cells, psi == np.inf):
        return widths / 3
    heat = np.sum(cells.masses * internal.local(cells.density).diffusivity)
    # Without heat, a feature matters if it undoes the fall of Psi over its own width.
    fall = np.ptp(psi[(masses > 1e-3 * masses.max()) & np.isfinite(psi)])
    spread = max(cells.spread(), widths.max())
    with np.errstate(divide="ignore", over="ignore"):
        depths = np.abs(spots.heights) / (heat + 0.1 * fall * sizes / spread)
        missed &= (sizes / spread) ** np.where(spots.long, 1, space.size) * np.expm1(depths) > 1e-3
    missed &= ~maximum_filter(psi == np.inf, 3)[_cells_at(cells, spots.places)]  # A closed wall.
    narrowing = np.maximum(1.5 * np.sqrt(np.where(filled & (spots.heights < 0), depths, 0)), 1)
    wanted = (spots.widths / (2 * _ACROSS * narrowing[:, None]))[missed]
    return np.minimum(wanted.min(0), widths) if missed.any() else None


def _cells_at(cells: Density, places: Array) -> tuple[Array, ...]:
    return tuple(
        np.clip(edges.searchsorted(x) - 1, 0, len(edges) - 2)
        for edges, x in zip(cells.mesh.edges, places.T)
    )


def _shuts_a_door(mean_field: Functional, cells: Density, closed: Array) -> bool:
    """Whether closed cells cut in two a part of the plane that the obstacles leave whole."""
    from scipy.ndimage import label

    assert (space := cells.space) is not None
    rooms, count = label(~closed)
    if count < 2:
        return False
    true, spots = label(mean_field.open_ground(space))[0], mean_field.spots(space)
    pixels = np.ptp(space.corners, axis=0) / true.shape
    if (spots.widths[spots.heights == np.inf] < 2 * pixels).any():  # The image has holes there.
        return False
    places = (centres(cells.mesh.edges) - space.corners[0]) / pixels
    owners = true[tuple(places.astype(int).T)].reshape(rooms.shape)
    large = (np.bincount(rooms.ravel())[rooms] > 0.01 * rooms.size) & (rooms > 0) & (owners > 0)
    pairs = np.unique(owners[large] * (count + 1) + rooms[large])
    return len(np.unique(pairs // (count + 1))) < len(pairs)
