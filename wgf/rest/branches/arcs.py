"""Pseudo-arclength continuation, from one point to an end of the span or to a branch point.

Where the index changes or the parameter turns back, there is a critical point. If both happen
together, with one direction changing, it is a fold. Otherwise other branches meet there.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.rest.branches.equations import Point

LONGEST_STEP, _SHORTEST_STEP, _MOST_POINTS = 0.03, 1e-7, 5000
#: A critical point is bracketed this closely, and then interpolated.
_BRACKET = 3e-4


class _Jumped(Exception):
    """A step has landed on another branch."""


class _Place(NamedTuple):
    """A point of a branch, and the unit tangent there."""

    point: Point
    tangent: Array

    def turns_before(self, other: "_Place") -> bool:
        return bool(self.tangent[-1] * other.tangent[-1] < -1e-16)

    def differs(self, other: "_Place") -> bool:
        return self.point.index != other.point.index or self.turns_before(other)


class Critical(NamedTuple):
    """A fold or a branch point, and the direction in which an arc came to it."""

    point: Point
    is_fold: bool
    tangent: Array


@dataclass
class Arc:
    """Values of y along a branch, and the index between each and the next."""

    rows: list[Array]
    indices: list[int] = field(default_factory=list)
    critical: list[Critical] = field(default_factory=list)
    closed: bool = False
    #: Whether it ends where continuation failed.
    broken: bool = False

    def extend(self, y: Array, index: int) -> None:
        self.rows.append(y)
        self.indices.append(index)


def between(a: Point, b: Array, share: float) -> Point | None:
    """The point of the branch at this share of the way from `a` to the unknowns `b`."""
    return a.equations.point(a.y + share * (b - a.y)).corrected(a.metric @ (b - a.y))


def _step(here: _Place, length: float) -> _Place:
    point, tangent = here
    room = (float(tangent[-1] > 0) - point.share) / (tangent[-1] or 1e-300)
    last = abs(room) < 1.3 * length
    guess = point.y + (room if last else length) * tangent
    guess[-1] = round(guess[-1]) if last else guess[-1]
    found = point.equations.point(guess).corrected(None if last else point.metric @ tangent, 8)
    if (
        found is None
        or point.length(found.y - guess) > 0.2 * length
        or abs(found.share - 0.5) > 0.5
    ):
        raise _Jumped
    onward = found.tangent(tangent)
    if not point.length(onward - tangent) < 0.3:
        raise _Jumped
    return _Place(found, onward)


def _first_change(a: _Place, b: _Place) -> tuple[_Place, _Place]:
    """Bisect to two places that are close together, and differ."""
    while (gap := a.point.length(b.point.y - a.point.y)) > _BRACKET:
        point = between(a.point, b.point.y, 0.5)
        if point is None or max(point.length(x.point.y - point.y) for x in (a, b)) > 0.6 * gap:
            raise _Jumped
        middle = _Place(point, point.tangent(a.tangent))
        if not point.length(middle.tangent - a.tangent) < 0.5:
            raise _Jumped
        a, b = (a, middle) if a.differs(middle) else (middle, b)
    return a, b


def _critical(a: _Place, b: _Place) -> Critical:
    k = min(a.point.index, b.point.index, len(a.point.y) - 2)
    curvatures = a.point.curvatures[0][k], b.point.curvatures[0][k]
    # Round-off opens a pitchfork into a fold, but one whose curvature hardly changes.
    steep = np.ptp(curvatures) > 5e-3 * a.point.length(np.append((b.point.y - a.point.y)[:-1], 0))
    is_fold = a.turns_before(b) and abs(a.point.index - b.point.index) == 1 and bool(steep)
    if a.turns_before(b):
        before, after = a.tangent[-1], b.tangent[-1]
    else:
        before, after = curvatures
    share = np.clip(before / (before - after), 0, 1)
    y = a.point.y + share * (b.point.y - a.point.y)
    if a.turns_before(b):  # The parameter is a parabola there.
        y[-1] = a.point.share + before * share * a.point.length(b.point.y - a.point.y) / 2
    return Critical(a.point.equations.point(y), is_fold, a.tangent)


def _clearance(before: Point, point: Point) -> float:
    """A step in which no curvature of the energy can pass through zero and come back.

    It is a little more than the way to where the first would vanish, at the pace of the last step.
    """
    old, new = before.curvatures[0], point.curvatures[0]
    falling = np.abs(new) < np.abs(old)
    ways = np.abs(new[falling] / (new - old)[falling]) * point.length(point.y - before.y)
    return max(1.2 * ways.min(initial=np.inf), 2 * _BRACKET)


def trace(start: Point, towards: Array, stations: Array) -> Arc:
    """Follow the branch from `start`, on the side of `towards`. No step passes two `stations`."""
    first = here = _Place(start, start.tangent(towards))
    arc, length = Arc([start.y]), LONGEST_STEP / 16
    while not abs(here.point.share - float(here.tangent[-1] > 0)) < 1e-12:
        if length < _SHORTEST_STEP or len(arc.rows) > _MOST_POINTS:
            arc.broken = True
            break
        onward = np.sort((stations - here.point.share) / (here.tangent[-1] or 1e-300))
        length = min(length, max(onward[onward > 0][1:].min(initial=np.inf), _BRACKET))
        home = start.y - here.point.y
        ahead = home @ here.point.metric @ here.tangent
        closing = len(arc.rows) > 8 and here.point.length(home) < min(1.05 * ahead, 1.3 * length)
        try:
            there = first if closing else _step(here, length)
            change = _first_change(here, there) if here.differs(there) else None
        except _Jumped:
            length /= 2
            continue
        if change:
            arc.critical.append(critical := _critical(*change))
            arc.extend(critical.point.y, here.point.index)
            if not critical.is_fold:
                break
            there = change[1]
        arc.extend(there.point.y, there.point.index)
        if there is first:
            arc.closed = True
            break
        bend = here.point.length(there.tangent - here.tangent)
        longest = min(LONGEST_STEP, _clearance(here.point, there.point))
        here, length = there, min(longest, length * (1.6 if bend < 0.1 else 1))
    return arc


def crossing(a: Point, b: Array, share: float) -> Point:
    """The point of a short piece of a branch that has this share of the span."""
    from scipy.optimize import brentq

    def at(way: float) -> Point:
        chord = a.equations.point(a.y + way * (b - a.y))
        return (0 < way < 1 and between(a, b, way)) or chord

    if a.share == b[-1]:
        return a
    point = at(brentq(lambda way: at(way).share - share, 0, 1, xtol=1e-9))
    return point.corrected() or point
