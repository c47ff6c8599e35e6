"""How an energy changes with time, so that no step passes over a pulse or straddles a jump.

Error control sees only the times that a step samples. So the temperature, and the driven terms at
some points, are read at many times and fitted by piecewise polynomials. The panels crowd wherever
those change quickly, and a step may be no longer than the panel that it starts in. A jump gets a
bracket a few dozen floats wide: steps land on its start, and one more crosses it.
"""

import contextlib
import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.functions import digest, signature
from wgf.flow.energy import Energy
from wgf.geometry.space import Space, per_point
from wgf.numerics.piecewise import Piecewise, halve_panels, typical_size
from wgf.scans.features import Features, features_of
from wgf.scans.survey import survey
from wgf.terms.functional import Functional, Sum

Signal = Callable[[Array], Array]
#: A run is read at this many times, so that any pulse of 1e-5 of it holds one.
_SCAN = 102_400
#: A run has at least this many panels.
_FEWEST = 64
#: A signal is fitted to the first of these that it allows. The second is for a noisy one.
_TOLERANCES = 1e-7, 1e-4
#: Half of a bracket, as a share of the time on the user's clock.
_BRACKET = 2e-14
#: A driven term is read at this many points across a line or a bounded plane.
_ACROSS = 256
#: The last few scans, each with its subject and its settings. A run's companions find theirs here.
_RECENT: deque[tuple[Any, Any, "Changes"]] = deque(maxlen=16)


class Changes(NamedTuple):
    """The `edges` of the panels, and the two ends of each bracket in turn as `stops`."""

    edges: Array
    stops: Array

    def longest_step(self, time: float) -> float:
        """The width of the panel at this time, or less, so that no later panel is skipped."""
        edges = self.edges
        k = min(int(edges.searchsorted(time, "right")), len(edges) - 1)
        width = max(edges[k] - edges[k - 1], time - edges[max(k - 2, 0)])
        return float(min(width, edges[k + 1] - time) if k + 1 < len(edges) else width)

    def next_stop(self, time: float) -> tuple[float, bool]:
        """The next end of a bracket, and whether `time` is inside that bracket."""
        k = int(self.stops.searchsorted(time, "right"))
        return (float(self.stops[k]) if k < len(self.stops) else math.inf), bool(k % 2)


class Timeline:
    """The time dependence of an energy, from `start` for `duration`. Its times count from `start`.

    Parameters
    ----------
    probes
        A few points around the start of the flow.
    breaks, frames
        On the user's clock: times at which the energy may jump, and more at which to read it.
    """

    def __init__(
        self,
        energy: Energy,
        space: Space,
        probes: Array,
        start: float,
        duration: float,
        breaks: Sequence[float] = (),
        frames: Sequence[float] = (),
    ) -> None:
        self.energy, self.space, self.probes = energy, space, probes
        self.start, self.duration = start, duration
        self.breaks, self.frames = (self._within(times) for times in (breaks, frames))
        self.terms = [term for term in energy.risk_terms.unscanned() if term.driven]
        self.coarsest = duration / _FEWEST

    def _within(self, times: Sequence[float]) -> Array:
        elapsed = np.array(times, dtype=float) - self.start
        return elapsed[(elapsed >= 0) & (elapsed <= self.duration)]

    def _temperature(self, times: Array) -> Array:
        assert (schedule := self.energy.internal.schedule) is not None
        return np.array([schedule(time) for time in (self.start + times).tolist()])

    def _signal(self, terms: Sequence[Functional], points: Array, weights: Array) -> Signal:
        return lambda t: np.sum([f.over_time(points, weights, self.start + t) for f in terms], 0)

    @cached_property
    def signature(self) -> tuple[float, ...]:
        """A few numbers that tell this time dependence from another. Files hold them."""
        weights = np.random.default_rng(0).dirichlet(np.ones(len(self.probes)))
        signals: dict[str, Signal] = {}
        if self.energy.internal.schedule is not None:
            signals["temperature"] = self._temperature
        if self.terms:
            signals["A driven V"] = self._signal(self.terms, self.probes, weights)
        times, found = np.linspace(0, self.duration, 4097), list[float]()
        for name, signal in signals.items() if self.duration else ():
            table = halve_panels(signal, _uneven(self.duration, 256), _TOLERANCES[0], name)
            found += signature(signal(times) if isinstance(table, float) else table(times)[0])
        return tuple(found)

    @cached_property
    def changes(self) -> Changes:
        """Those of the whole run, as far as points that are fixed beforehand show them."""
        subjects = [*filter(None, [self.energy.internal.schedule]), *self.terms]
        settings = digest(self.start, self.duration, self.breaks, self.frames, self.probes)
        parts = [] if subjects else [Changes(np.array([0, self.duration]), np.empty(0))]
        for subject in subjects:
            known = [c for s, key, c in tuple(_RECENT) if s is subject and key == settings]
            parts.append(known[0] if known else self._scan(subject))
            if not known:
                _RECENT.append((subject, settings, parts[-1]))
        edges, stops = map(np.concatenate, zip(*parts))
        return Changes(np.unique(edges), _merged(stops.reshape(-1, 2)))

    def _scan(self, subject: Any) -> Changes:
        marks = np.union1d(self.breaks, [0, self.duration])
        even = self.duration * (np.arange(_SCAN) + 0.5**0.5) / _SCAN
        times = np.unique(np.concatenate([even, self.frames, (marks[1:] + marks[:-1]) / 2]))
        edges = _uneven(self.duration, _FEWEST)
        if not isinstance(subject, Functional):
            return self._fit("temperature", self._temperature, edges, times, self.breaks)
        if (points := self._across(subject)) is not None:
            try:
                signal = self._at_points([subject], points, 0.0)
                return self._fit("A driven V", signal, edges, times, self.breaks)
            except (ArithmeticError, ValueError):
                if self.space.is_bounded:
                    raise
        signal = self._at_points([subject], self.probes, 0.0)
        return self._fit("A driven V", signal, edges, times, self.breaks)

    @cached_property
    def _window(self) -> Array | None:
        """The corners of the part of the space that is read at even points, if there is one."""
        if self.space.is_bounded:
            return self.space.corners if self.space.size <= 2 else None
        if self.space.size > 1:
            return None
        reach = 8 * max(float(np.ptp(self.probes)), 1.0)
        ends = np.clip([self.probes.min() - reach, self.probes.max() + reach], *self.space.ends)
        with contextlib.suppress(ArithmeticError, ValueError):  # V may be undefined so far out.
            x, weights = np.linspace(ends[0], ends[1], _ACROSS + 2)[1:-1], np.ones(_ACROSS)
            if np.isfinite(self._signal(self.terms, x, weights)(np.zeros(1))).all():
                return ends[:, None]
        return None

    def _across(self, term: Functional) -> Array | None:
        """The probes, and Fibonacci's lattice over the window."""
        if (window := self._window) is None or term.in_python:
            return None
        k = np.arange(_ACROSS) + 0.5
        shares = np.column_stack([k / _ACROSS, k * (5**0.5 - 1) / 2 % 1])[:, : window.shape[1]]
        points = window[0] + shares * (window[1] - window[0])
        return np.concatenate([self.probes, points.reshape(-1, *self.probes.shape[1:])])

    def _at_points(self, terms: Sequence[Functional], points: Array, time: float) -> Signal:
        """A sum over the points, with weights such that none cancels or swamps the others."""
        sizes = np.abs(self._psi(terms, time)(points))
        weights = (1.5 + np.cos(np.arange(len(points)) ** 2)) / (sizes + (np.median(sizes) or 1.0))
        return self._signal(terms, points, weights / weights.sum())

    def _psi(self, terms: Sequence[Functional], time: float) -> Signal:
        """The variation of the terms at one time, about the measure of the probes."""
        weights = np.full(len(self.probes), 1 / len(self.probes))
        return Sum(terms).at(self.start + time).psi_of(self.probes, weights)

    @property
    def snapshots(self) -> list[float]:
        """A few times at which to scan space: across the run, and between its jumps."""
        stops = self.changes.stops
        between = (stops[1:-1:2] + stops[2::2]) / 2
        between = between[:: 1 + len(between) // 5]
        return np.union1d(
            np.linspace(0, self.duration, 5), self._within(self.start + between)
        ).tolist()

    def features_at(self, time: float) -> Features:
        """On a line, the features of the driven terms at one time."""
        V = self._psi(self.terms, time)
        if (window := self._window) is not None:
            with contextlib.suppress(ArithmeticError, ValueError):
                return features_of(survey(V, window[0, 0], window[1, 0], "V"))
        return Features()

    def covers(self, points: Array) -> bool:
        """Whether `changes` has all that happens at these points."""
        if not self.terms:
            return True
        if (window := self._window) is None or any(term.in_python for term in self.terms):
            return False
        return self.space.is_bounded or bool(window[0] <= points.min() <= points.max() <= window[1])

    def around(self, points: Array, moves: Array) -> Array:
        """A few places along these moves. They lie a little aside, where a force shows in V."""
        count = 3 if any(term.in_python for term in self.terms) else 24
        some = ((np.arange(count) + 0.5) / count * len(points)).astype(int)
        x, moves = points[some], moves[some]
        shares = per_point(np.arange(1, count + 1) * (5**0.5 - 1) / 2 % 1, x)
        aside = 0.02 * (np.abs(moves).max() + np.ptp(x, axis=0).max()) or 1e-3
        waves = np.cos(1 + np.arange(x.size) ** 2).reshape(x.shape)
        return self.space.retract(x + shares * moves + aside * waves)

    def changes_at(self, points: Array, early: float, late: float) -> Changes | None:
        """Those that the driven terms have at these points within a step; None if it is plain."""
        times = np.linspace(early, late, 12 + int(_SCAN * (late - early) / self.duration))
        with contextlib.suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
            values = (signal := self._at_points(self.terms, points, early))(times)
            if np.abs(np.diff(values, 8)).max() > 1e-4 * np.abs(values).max():
                return self._fit("A driven V", signal, times[[0, -1]], times, np.empty(0))
        return None  # If V fails at these points, which are a guess, the step will tell.

    def _fit(self, name: str, signal: Signal, edges: Array, times: Array, jumps: Array) -> Changes:
        """Halving panels follows only what its nodes see, so it is held against the `times`."""
        values, (low, high) = signal(times), edges[[0, -1]]
        if not np.isfinite(values).all():
            k = int(np.isfinite(values).argmin())
            at = self.start + times[k]
            raise ValueError(f"{name} is {values[k]} at t = {at:.6g}. It must be finite.")
        sizes = np.abs(values) + typical_size(np.abs(values))
        found, tolerances = edges, list(_TOLERANCES)
        for _ in range(8):
            stops = self._brackets(jumps)
            first = np.union1d(edges, np.clip(stops, low, high))
            if isinstance(table := halve_panels(signal, first, tolerances[0], name), float):
                if tolerances := tolerances[1:]:
                    continue
                break  # It changes everywhere, so error control cannot miss it.
            found, allowed = table.edges, 10 * tolerances[0]
            new = _jumps(signal, table, self.start, allowed * np.median(sizes))
            new = new[stops.searchsorted(new, "right") % 2 == 0]
            jumps = np.union1d(jumps, new)
            gaps = np.abs(table(times)[0] - values) / (sizes + 1e-300)
            gaps[self._brackets(jumps).searchsorted(times, "right") % 2 == 1] = 0
            edges = np.union1d(edges, missed := times[_peaks(gaps, allowed)])
            if not len(new) and np.isin(missed, first).all():
                break
        stops = self._brackets(jumps)
        outside = (stops.searchsorted(found, "right") % 2 == 0) & ~np.isin(found, stops)
        return Changes(np.unique([low, high, *found[outside], *jumps]), stops)

    def _brackets(self, jumps: Array) -> Array:
        half = _BRACKET * (self.start + jumps) + 1e-20 * self.duration
        return _merged(np.column_stack([jumps - half, jumps + half]))


def share_jumps(timelines: Sequence[Timeline]) -> None:
    """Make the steps of several species land on every jump of any of them."""
    stops = np.concatenate([[], *(timeline.changes.stops for timeline in timelines)])
    for timeline in timelines:
        timeline.changes = timeline.changes._replace(stops=_merged(stops.reshape(-1, 2)))


def _merged(brackets: Array) -> Array:
    """The ends of the union of intervals, in turn. Those that all but touch become one."""
    low, high = brackets[brackets[:, 0].argsort()].T
    high = np.maximum.accumulate(high)
    apart = low[1:] - high[:-1] > _BRACKET * low[1:]
    return np.sort(np.concatenate([low[:1], low[1:][apart], high[:-1][apart], high[-1:]]))


def _peaks(gaps: Array, least: float) -> list[int]:
    """The worst index in each run of gaps above `least`."""
    runs = np.flatnonzero(np.diff(gaps > least, prepend=False, append=False)).reshape(-1, 2)
    return [low + int(gaps[low:high].argmax()) for low, high in runs.tolist()]


def _jumps(signal: Signal, table: Piecewise, start: float, least: float) -> Array:
    """Where a signal changes by more than `least` within a few floats.

    Halving has left a sliver there, unless the jump is nearer to an edge than the nodes go.
    """
    edges, widths = table.edges, np.diff(table.edges)
    steep = np.abs(table.powers[:, 1:]).sum(1) > least
    slivers = steep & (widths < 1e-11 * (edges[-1] - edges[0]) + 1e-14 * (start + edges[1:]))
    ends = np.searchsorted(edges, [edges[0], *table.jumps, edges[-1]])
    reach = 1e-9 * np.concatenate([[0], widths, [0]]) + np.append(0, np.spacing(edges))
    low = np.append(edges[:-1][slivers], edges[ends] - reach[ends])
    high = np.append(edges[1:][slivers], edges[ends] + reach[ends + 1])
    low, high = np.maximum(low, edges[0]), np.minimum(high, edges[-1])
    before, after = signal(low), signal(high)
    for _ in range(100):
        kept = np.abs(after - before) > least
        low, high, before, after = low[kept], high[kept], before[kept], after[kept]
        if np.all(high - low <= np.spacing(high) + 1e-22 * edges[-1]):
            break
        value = signal(middle := (low + high) / 2)
        left = np.abs(value - before) > np.abs(after - value)
        low, before = np.where(left, low, middle), np.where(left, before, value)
        high, after = np.where(left, middle, high), np.where(left, value, after)
    return high


def _uneven(duration: float, count: int) -> Array:
    """Edges offset by the golden ratio, so that no round time lies on one."""
    return duration * np.concatenate([[0], (np.arange(count) + (5**0.5 - 1) / 2) / count, [1]])
