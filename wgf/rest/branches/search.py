"""Finding the arcs of a diagram: from many starts, and from each branch point that they reach."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.laws import Line
from wgf.rest.branches.arcs import LONGEST_STEP, Arc, Critical, crossing, trace
from wgf.rest.branches.equations import Equations, Point

#: The shares of the span at which starts are tried. They avoid round values, which are critical.
_SHARES = (1.0, 0.0, 0.503, 0.251, 0.757, 0.119, 0.383, 0.631, 0.877)
MOST_ARCS = 200


class Diagram:
    """The arcs and the critical points that a search with this many `starts` finds."""

    def __init__(self, equations: Equations, starts: int) -> None:
        self.equations, self.rng = equations, np.random.default_rng(0)
        self.arcs: list[Arc] = []
        self.critical: list[Critical] = []
        self._waiting: list[Critical] = []
        shares = [*_SHARES, *equations.family.stations(_SHARES)]
        self._stations, self._stalled = np.array(shares), list[Point]()
        for share in shares:
            self._search(share, starts)
        for stalled in self._stalled:
            point = self._centred(stalled.slid())
            if point is not None and len(self.arcs) < MOST_ARCS and not self._is_traced(point):
                self._follow_both_ways(point)

    def at(self, share: float) -> list[tuple[Point, int]]:
        """Each state at this share of the span, and its index."""
        found: list[tuple[Point, int]] = []
        for arc in self.arcs:
            for a, b, index in zip(arc.rows, arc.rows[1:], arc.indices):
                if min(a[-1], b[-1]) <= share <= max(a[-1], b[-1]):
                    point = crossing(self.equations.point(a), b, share)
                    if not any(point.is_same(other) for other, _ in found):
                        found.append((point, index))
        return found

    def _search(self, share: float, starts: int) -> None:
        known, stalled = [point for point, _ in self.at(share)], list[Point]()

        def attempt(guess: Point) -> None:
            point = guess.improved(None, 25)
            if point is not None and not point.is_solved:
                if point.defect < np.inf and not any(point.is_same(x, 0.1) for x in stalled):
                    stalled.append(point)
                return
            point = self._centred(point)
            if point is None or any(point.is_same(other) for other in known):
                return
            # A state with no curvature is one of a continuum, such as of clumps far apart.
            if np.abs(point.curvatures[0]).min() > 1e-4 and len(self.arcs) < MOST_ARCS:
                self._follow_both_ways(point)
                known[:] = [point, *(other for other, _ in self.at(share))]

        for masses in self._starts(starts):
            attempt(guess := self.equations.near(masses, share))
            attempt(self._relaxed(guess))
        for a, b in list(combinations(known, 2))[:starts]:  # A pass lies between two valleys.
            attempt(self.equations.point((a.y + b.y) / 2))
        self._stalled += sorted(stalled, key=lambda point: point.defect)[: max(starts // 4, 1)]

    def _starts(self, count: int) -> Iterator[Array]:
        """The problem's own, the even density, single bumps across the grid, and mixtures."""
        family, rng = self.equations.family, self.rng
        if isinstance(start := family.members[0].flow.members[0].start, Line):
            own = start.masses(family.cells.edges) * family.open + 1e-300
            yield own / own.sum()
        yield family.cells.masses
        singles = 2 if self.equations.invariant else count // 2
        for place in (np.arange(singles) + rng.random()) / singles:
            yield family.bump(place, 0.02)
        for _ in range(count - singles):
            weights, width = (
                rng.dirichlet(np.full(rng.integers(2, 5), 4.0)),
                0.01 * 8 ** rng.random(),
            )
            yield weights @ np.array([family.bump(rng.random(), width) for _ in weights])

    def _relaxed(self, point: Point) -> Point:
        """Damped steps of the self-consistent map, which lead to a stable state."""
        for _ in range(40):
            if not np.isfinite(point.residual).all():
                break
            point = self.equations.point(point.y - 0.7 * np.append(point.residual, 0))
        return point

    def _centred(self, point: Point | None) -> Point | None:
        """Of a state's shifts: the one in the middle, or whose longest wave peaks at 0."""
        if point is None or point.shift is None:
            return point
        count, spectrum = point.masses.shape[-1], np.fft.rfft(point.masses)
        if self.equations.periodic:
            waves = np.atleast_2d(spectrum)[:, 1:].T  # The first species with the longest leads.
            first = int((np.abs(waves) > 1e-6 * np.abs(waves).max()).argmax())
            angle = np.angle(waves.ravel()[first]) / (1 + first // waves.shape[1]) - np.pi / count
        else:
            angle = 2 * np.pi * ((count - 1) / 2 - point.masses @ np.arange(count)) / count
        masses = np.fft.irfft(spectrum * np.exp(-1j * angle * np.arange(spectrum.shape[-1])), count)
        return self.equations.near(masses, point.share).corrected()

    def _add(self, arc: Arc) -> None:
        self.arcs += [arc] * (len(arc.rows) > 1 or arc.broken)
        for new in arc.critical:
            near = (
                old.point for old in self.critical if abs(old.point.share - new.point.share) < 1e-4
            )
            if not any(new.point.is_same(point, 3e-3) for point in near):
                self.critical.append(new)
                self._waiting += [new] * (not new.is_fold)

    def _follow_both_ways(self, point: Point) -> None:
        up = np.eye(len(point.y))[-1]
        self._add(arc := trace(point, up, self._stations))
        if not arc.closed:
            self._add(trace(point, -up, self._stations))
        while self._waiting and len(self.arcs) < MOST_ARCS:
            self._switch(self._waiting.pop(0))

    def _switch(self, critical: Critical) -> None:
        """Follow every arc that leaves a branch point, and is new."""
        origin = critical.point
        values, changes = origin.curvatures
        flat = np.flatnonzero(np.abs(values) <= np.abs(values).min() + 1e-3)[:4]
        axes = [np.append(changes[k], 0) for k in flat] + [np.eye(len(origin.y))[-1]]
        axes = [axis / origin.length(axis) for axis in axes]
        mixed = [a + sign * b for a, b in combinations(axes, 2) for sign in (1, -1)]
        for way in [critical.tangent, *axes, *mixed]:
            for sign in (1, -1):
                point = self._beside(origin, sign * way / origin.length(way))
                if point is None or self._is_known(point):
                    continue
                arc = trace(point, point.y - origin.y, self._stations)
                arc.rows.insert(0, origin.y)
                arc.indices.insert(0, point.index)
                self._add(arc)

    def _beside(self, origin: Point, way: Array) -> Point | None:
        """A state a short step from a branch point, in about this direction."""
        room = min(origin.share, 1 - origin.share) / (abs(way[-1]) + 1e-300)
        for length in min(LONGEST_STEP / 6, room / 2) * np.array([1, 0.2]):
            guess = self.equations.point(origin.y + length * way)
            point = guess.corrected(origin.metric @ way)
            if point and origin.length(point.y - origin.y) < 2 * length and 0 < point.share < 1:
                return self._centred(point) if origin.shift is None else point
        return None

    def _is_traced(self, point: Point) -> bool:
        """Whether it lies on an arc, even at a fold; or is one of a continuum."""
        for arc in self.arcs:
            rows = np.array(arc.rows)
            for row in rows[np.abs(rows[:, -1] - point.share) < 1e-4]:
                if point.is_same(self.equations.point(row), 3e-3):
                    return True
        return self._is_known(point) or np.abs(point.curvatures[0]).min() < 1e-7

    def _is_known(self, point: Point) -> bool:
        return any(point.is_same(other, 3e-4) for other, _ in self.at(point.share))
