"""The narrow wells, bumps and walls of a function on a box.

A plane is read along two families of lines, each shifted against the last, so that a wall of any
direction is hit. A reading that stands out from both of its sides is followed to its peak. Rays
from there then tell a narrow feature, which nearly all of them leave, from a step or a corner.
A box of more dimensions is read as a stack of planes for each pair of its axes.
"""

from collections.abc import Callable, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array

Function = Callable[[Array], Array]
#: The readings that stand out most, one up and one down, are kept in this many tiles a side.
_TILES = 16
#: Two rays in a row stay inside any corner of 30 degrees. Their lengths are shares of a side.
_RAYS, _RADII = 24, 2.0 ** np.arange(-19, -1)
#: Each further axis has so many layers, whose lines are then so many times as far apart.
_LAYERS, _THINNER = 32, 8
#: What stands for infinity.
_HUGE = 1e100


class Spots(NamedTuple):
    """A wall or a trench has many entries along it.

    Attributes
    ----------
    places, widths
        For each feature, a point near its peak, and its width at half height along each axis,
        which is infinite along a wall or if it was not measured.
    heights
        Above its surroundings. That of a well is negative.
    long
        Whether it is a wall or a trench, and not a point.
    """

    places: Array = np.empty((0, 2))
    widths: Array = np.empty((0, 2))
    heights: Array = np.empty(0)
    long: Array = np.empty(0, bool)


def together(parts: Sequence[Spots]) -> Spots:
    """The spots of a sum of functions."""
    found = [part for part in parts if len(part.heights)]
    return Spots(*map(np.concatenate, zip(*found)))


def spots_of(function: Function, corners: Array, periodic: Array, lines: int) -> Spots:
    """Scan a function of rows of points, at the cost of so many `lines` along each axis of a plane.

    Each has twice as many readings. `corners` has the low ends of the axes, and the high ends.
    """
    size, found = len(periodic), []
    lines, layers = lines // _THINNER ** (size - 2), (np.arange(_LAYERS) + 0.5**0.5) / _LAYERS
    for pair, *others in product(combinations(range(size), 2), *[layers] * (size - 2)):
        axes, shares = list(pair), np.zeros(size)
        shares[np.delete(range(size), axes)] = others
        base = corners[0] + shares * (corners[1] - corners[0])

        def lifted(rows: Array, rest: Array = base, axes: list[int] = axes) -> Array:
            whole = np.tile(rest, (len(rows), 1))
            whole[:, axes] = rows
            return whole

        read = (lambda x: function(lifted(x))) if others else function
        flat = _in_a_plane(read, corners[:, axes], periodic[axes], lines)
        widths = lifted(flat.widths, np.full(size, np.inf))
        found.append(flat._replace(places=lifted(flat.places), widths=widths))
    return together(found)


def _in_a_plane(function: Function, corners: Array, periodic: Array, lines: int) -> Spots:
    sides = corners[1] - corners[0]

    def read(shares: Array) -> Array:
        """At points of the unit square; NaN beyond a wall."""
        flat = shares.reshape(-1, 2)
        flat = np.where(periodic, flat % 1, flat) if periodic.any() else flat
        if flat.min() >= 0 and flat.max() <= 1:
            values = function(corners[0] + flat * sides)
        else:
            inside, values = ((flat >= 0) & (flat <= 1)).all(1), np.full(len(flat), np.nan)
            values[inside] = function(corners[0] + flat[inside] * sides)
        return np.minimum(values, _HUGE).reshape(shares.shape[:-1])

    with np.errstate(all="ignore"):
        places, excess, reach = _suspects(read, lines)
        if not len(places):
            return Spots()
        places = _climbed(read, places, np.sign(excess), reach)
        places, widths, heights, long = _measured(read, places, excess)
    heights[heights > _HUGE / 4] = np.inf
    places = np.where(periodic, places % 1, places)
    return Spots(corners[0] + places * sides, widths * sides, heights, long)


def _suspects(read: Function, lines: int) -> tuple[Array, Array, Array]:
    """Points that stand out, by how much, and from neighbours how far away."""
    shifts = (np.arange(1, lines + 1) * (5**0.5 - 1) / 2 % 1)[:, None]
    along = (np.arange(2 * lines) + shifts) / (2 * lines)
    across = np.broadcast_to((np.arange(lines)[:, None] + 0.5**0.5) / lines, along.shape)
    found = []
    for points in (np.stack([along, across], -1), np.stack([across, along], -1)):
        values = read(points)
        # An interval that is narrower than the last lag holds just one reading of some lag.
        for lag in 2 ** np.arange(int(np.log2(max(lines // 32, 1))) + 1):
            rows, columns, excess = _spikes(values[:, ::lag])
            reach = np.full(len(rows), lag / lines)
            found.append((points[rows, columns * lag], excess, reach))
    places, excess, reach = map(np.concatenate, zip(*found))
    order = np.argsort(-np.abs(excess) / reach**2, kind="stable")
    tiles = np.floor(places * _TILES) @ [1, _TILES] * 2 + (excess > 0)
    best = order[np.unique(tiles[order], return_index=True)[1]]
    return places[best], excess[best], reach[best]


def _spikes(values: Array) -> tuple[Array, Array, Array]:
    """Entries that lie off the lines from both of their sides, which no step or kink does."""
    bends = np.pad(np.diff(values, 2), ((0, 0), (3, 3)), "reflect")
    bends[:, [2, -3]] = bends[:, [4, -5]]  # An end has no bend, and takes that of its mirror.
    left, own, right = bends[:, 1:-3], bends[:, 2:-2], bends[:, 3:-1]
    rows, columns = np.nonzero((left * own < 0) & (right * own < 0))
    near = np.abs(bends[rows[:, None], columns[:, None] + np.arange(5)])
    excess = near[:, 1:4].min(1) - 2 * near[:, [0, 4]].max(1)
    kept = excess > 1e-9 * (np.abs(values[rows, columns]) + 1e-3)
    return rows[kept], columns[kept], (excess * -np.sign(own[rows, columns]))[kept]


def _climbed(read: Function, places: Array, signs: Array, reach: Array) -> Array:
    """From the far tail of a feature to its peak, on patches with their trend taken out."""
    patch = np.stack(np.meshgrid(*[np.linspace(-1, 1, 9)] * 2), -1).reshape(-1, 2)
    trends = np.linalg.qr(np.column_stack([np.ones(len(patch)), patch]))[0]
    rows, centre = np.arange(len(places)), len(patch) // 2
    for _ in range(4):
        points = places[:, None] + reach[:, None, None] * patch
        values = read(points)
        values = signs[:, None] * (values - values[:, [centre]])
        known = np.abs(values) < _HUGE / 4
        values = np.where(known, values, 0.0)
        heights = np.where(known, values - values @ trends @ trends.T, -np.inf)
        best = heights.argmax(1)
        higher = (heights[rows, best] > 1.2 * heights[:, centre]) & (values[rows, best] > 0)
        places, reach = np.where(higher[:, None], points[rows, best], places), reach / 3
    return places


def _measured(read: Function, places: Array, excess: Array) -> Spots:
    """Each ray is drawn back to the point from a length and its double.

    What the point has beyond that stops growing once the rays have left a narrow feature.
    """
    signs, centres = np.sign(excess)[:, None, None], read(places)[:, None, None]
    rays = _directions(_RAYS)
    values = read(places[:, None, None] + _RADII[:, None, None] * rays)
    # The edge of an obstacle is no side of a well, and the edge of the space is none of a wall.
    values[(signs < 0) & (values >= _HUGE)] = np.nan
    drops = signs * (centres - np.where((signs > 0) & np.isnan(values), centres, values))
    beyond = 2 * drops[:, :-1] - drops[:, 1:]
    heights = np.fmin.reduce(np.maximum(beyond, np.roll(beyond, 1, axis=2)), axis=2)
    level = (heights[:, :-1] > 0.3 * np.abs(excess)[:, None]) & (
        heights[:, 1:] < 1.5 * heights[:, :-1]
    )
    rows = np.flatnonzero(level.any(1))
    if not len(rows):
        return Spots()
    k = level[rows].argmax(1)
    height, radius = np.maximum(heights[rows, k], heights[rows, k + 1]), _RADII[k]
    on_axes = drops[rows][:, :, :: _RAYS // 4]
    slopes = (drops[rows, k + 1] - drops[rows, k])[:, None, :: _RAYS // 4] / radius[:, None, None]
    out = on_axes - np.nan_to_num(slopes) * _RADII[:, None] > height[:, None, None] / 2
    out |= np.isnan(on_axes)
    out &= (2 * radius[:, None] >= _RADII)[:, :, None]
    extents = np.where(out.any(1), _RADII[out.argmax(1)] * 0.5**0.5, np.inf)
    widths = np.maximum(extents[:, :2] + extents[:, 2:], radius[:, None] / 8)
    ring = read(places[rows, None] + 2 * radius[:, None, None] * _directions(256))
    long = (signs[rows, 0] * (centres[rows, 0] - ring) < height[:, None] / 2).any(1)
    return Spots(places[rows], widths, signs[rows, 0, 0] * height, long)


def _directions(count: int) -> Array:
    angles = 2 * np.pi * np.arange(count) / count
    return np.column_stack([np.cos(angles), np.sin(angles)])
