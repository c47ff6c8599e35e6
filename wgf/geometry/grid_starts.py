"""Users' starts on a Box or a Torus. A density in the plane is tabulated, for even draws."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.grid import Grid, density_on, rebinned
from wgf.geometry.grid_laws import GridLaw, tabulated_law
from wgf.geometry.laws import checked_density, report_outside
from wgf.geometry.mesh import Edges, centres
from wgf.geometry.space import Space

#: A density is scanned on this many cells a side, and then tabulated where it was found. One that
#: must be called point by point gets fewer.
_SCAN, _TABLE, _SLOW_TABLE = 256, 1024, 400

OnPoints = Callable[[Array], Array]


def from_grid(grid: Grid, space: Space) -> GridLaw:
    """A user's grid, which is flat in each of its cells."""
    axes = space.axes or ()
    inside = tuple(
        x if axis.periodic else np.unique(np.clip(x, axis.low, axis.high))
        for x, axis in zip(grid.edges, axes)
    )
    masses = rebinned(grid, inside) if min(map(len, inside)) > 1 else np.zeros(1)
    report_outside(1 - masses.sum(), space)
    return tabulated_law(Grid(inside, masses / masses.sum(), space), smooth=False, given=True)


def wrapped_density(law: Any, space: Space) -> tuple[OnPoints, list[Any], int]:
    """Of a scipy.stats law: its density summed over turns, its window, and how many turns."""
    draws = np.asarray(law.rvs(size=1000, random_state=np.random.default_rng(0)), dtype=float)
    if draws.shape != (1000, space.size):
        raise ValueError(
            f"initial has {draws.size // 1000} coordinates, but {space} has {space.size}."
        )
    axes, reach = space.axes or (), np.ptp(draws, axis=0)
    # A Gaussian's draws span 6.5 deviations, so these are 5.8 and 16 deviations from its mean.
    near, ends = (
        np.column_stack([draws.min(0) - k * reach, draws.max(0) + k * reach]) for k in (0.4, 2)
    )
    turns = [
        axis.high * np.arange(low // axis.high, high // axis.high + 1) if axis.periodic else [0.0]
        for axis, (low, high) in zip(axes, near)
    ]
    shifts = np.array(list(product(*turns)))
    density = lambda x: np.sum([law.pdf(x + shift) for shift in shifts], axis=0)
    window = [
        (axis.low, axis.high) if axis.periodic else np.clip(end, axis.low, axis.high)
        for axis, end in zip(axes, ends)
    ]
    if min(np.ptp(window, axis=1)) <= 0:
        report_outside(1.0, space)
    return density, window, len(shifts)


def from_joint_law(law: Any, space: Space) -> GridLaw:
    """A scipy.stats law of two variables: wrapped round a torus, or conditioned on a box."""
    density, window, turns = wrapped_density(law, space)
    table, total = _tabulated(density, window, space, _TABLE if turns < 5 else _SLOW_TABLE)
    report_outside(1 - total, space)
    return tabulated_law(table, smooth=True, density=lambda x: density(x) / total)


def from_density(function: Callable[[Array], Any], space: Space) -> GridLaw:
    """A function of one point, with any total."""
    window = [(axis.low, axis.high) for axis in space.axes or ()]
    density, quick = on_many_points(function, centres(_edges(window, 24)))
    table, total = _tabulated(density, window, space, _TABLE if quick else _SLOW_TABLE)
    law = tabulated_law(table, smooth=True, density=lambda x: density(x) / total)
    return replace(law, total=lambda: total)


def on_many_points(function: Callable[[Array], Any], probes: Array) -> tuple[OnPoints, bool]:
    """The function on an array of points, and whether it takes them all in one call."""
    each = lambda x: np.array([function(point) for point in x], dtype=np.float64).reshape(len(x))
    calls = (lambda x: function(x.T), function)
    expected = _tried(each, probes)
    for call in calls:  # It may take x[0] for a coordinate, or x[..., 0].
        found = _tried(call, probes)
        if found is None:
            continue
        if expected is None or (expected.any() and np.allclose(found, expected, 1e-9, 0)):
            return call, True
    if expected is None:
        raise TypeError(
            f"The initial density is called on one vector of length {probes.shape[1]}, and must "
            f"return one number, but at {probes[0]} it gives {function(probes[0])!r}."
        )
    return each, False


def _tried(call: OnPoints, points: Array) -> Array | None:
    """One value for each point, or None if that is not how the function is called."""
    try:
        with np.errstate(all="ignore"):
            values = np.asarray(call(points), dtype=np.float64)
    except Exception:  # Users' code can fail on an array in any way.
        return None
    return values if values.shape == (len(points),) else None


def _edges(window: Any, cells: int) -> Edges:
    return tuple(np.linspace(low, high, cells + 1) for low, high in window)


def _tabulated(density: OnPoints, window: Any, space: Space, cells: int) -> tuple[Grid, float]:
    """The density on a fine grid over the part of the window that holds it, and its integral."""

    def sampled(edges: Edges) -> Array:
        points = centres(edges)
        with np.errstate(all="ignore"):
            return checked_density(np.asarray(density(points), float), points).reshape(
                len(edges[0]) - 1, -1
            )

    def around(edges: Array, held: Array) -> tuple[float, float]:
        first, last = np.flatnonzero(held)[[0, -1]]
        return edges[max(first - 2, 0)], edges[min(last + 3, len(held))]

    scan = _edges(window, _SCAN)
    held = (values := sampled(scan)) > 1e-16 * values.max()
    edges = _edges(list(map(around, scan, (held.any(1), held.any(0)))), cells)
    masses = sampled(edges) * np.prod([x[1] - x[0] for x in edges])
    table = density_on(edges, masses / masses.sum(), space)
    assert isinstance(table, Grid)
    return table, float(masses.sum())
