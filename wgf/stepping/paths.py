"""Whether a step has carried points over a narrow feature of Psi, in any dimension.

A step that clears a ridge never feels it, so no estimate of its error can tell. So Psi is read
along the chord of each point, at places that differ from one point to the next. A feature is a
peak of the slope along a chord that no low polynomial follows. Any trace of one is magnified until
its width shows, and from then on every chord is read finely enough for that width.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import spans
from wgf.geometry.space import Space, per_point, row_dots
from wgf.scans.features import Features
from wgf.terms.functional import Functional

#: A chord is read at this many places or more. At least so many chords are, if there are as many.
_PLACES, _CHORDS = 16, 256
#: A step's readings for a few points and for many, and a run's for each length of its path. Where
#: each is a call of the user's Python, the first and the last are an eighth as many.
_FEW, _MANY, _PER_LENGTH = 4096, 16384, 300_000
#: Chords below this share of the run's scale are not read, and nor are heights below this share.
_SHORTEST, _LOWEST = 1e-5, 1e-6
#: A peak of the slope counts from this share of the force.
_FELT = 0.03
#: So many traces are magnified, up to so many times, each time with so many readings.
_TRACES, _ZOOMS, _CLOSE_UP = 4, 5, 128
#: Differences of order 8 as a matrix, which is quicker on many short rows.
_DIFFERENCES = np.diff(np.eye(_PLACES), 8)


class Move(NamedTuple):
    """Points with `weights` go from `before` to `after` in step `number`, which lasts for `time`.

    `scale` is their spread plus the distance that they have come.
    """

    before: Array
    after: Array
    weights: Array
    time: float
    number: int
    scale: float


def clears(
    features: Features, space: Space, before: Array, after: Array, least: float = 0.0
) -> bool:
    """Whether a point on a line has crossed a feature in a step that is longer than its width.

    Features that are lower than `least` do not count.
    """
    if len(features.places) and (lengths := np.abs(after - before)).max() > features.widths.min():
        middle, high = (before + after) / 2, features.heights >= least
        for place, width in zip(features.places[high], features.widths[high]):
            if np.any((lengths > width) & (np.abs(space.log(middle, place)) < lengths / 2 + width)):
                return True
    return False


def within(features: Features, space: Space, span: Array) -> Array:
    """Whether each feature lies in the range of these points."""
    if space.period or not len(features.places):
        return np.full(len(features.places), True)
    places, widths = features.places, features.widths
    return (span.min() < places + widths) & (places - widths < span.max())


class _Chords(NamedTuple):
    """`pace` is the work of the whole force along each, and `least` the lowest feature."""

    starts: Array
    vectors: Array
    pace: Array
    least: Array

    def some(self, rows: Array | slice) -> "_Chords":
        return _Chords(*(array[rows] for array in self))

    def parts(self, space: Space, low: Array, high: Array) -> "_Chords":
        """From the share `low` of each to the share `high`."""
        low, high = np.clip([low, high], 0, 1)
        starts, ends = (
            space.exp(self.starts, per_point(share, self.starts) * self.vectors)
            for share in (low, high)
        )
        return _Chords(starts, space.log(starts, ends), self.pace * (high - low), self.least)

    @property
    def lengths(self) -> Array:
        return np.sqrt(row_dots(self.vectors, self.vectors))


def narrowest_crossed(
    term: Functional, space: Space, move: Move, known: float, least: float = 0.0
) -> float:
    """The width of a feature that a chord clears: inf if there is none, and 0 for a jump.

    Parameters
    ----------
    known
        The width of the narrowest feature so far.
    least
        A height below which features do not matter.
    """
    vectors = space.log(move.before, move.after)
    lengths = np.sqrt(row_dots(vectors, vectors))
    if not len(rows := np.flatnonzero(lengths > _SHORTEST * move.scale)):
        return math.inf
    pace, lengths = space.squared_norms(vectors[rows]) / move.time, lengths[rows]
    least += 10 * term.jitter
    chords = _Chords(
        move.before[rows], vectors[rows], pace, least + _LOWEST * pace * move.scale / lengths
    )
    share = 1 / 8 if term.in_python or term.costly else 1
    readings = min(
        max(share * _FEW, min(_PLACES * len(rows), _MANY)),
        max(share * _PER_LENGTH * lengths.max() / move.scale, _PLACES * min(len(rows), _CHORDS)),
    )
    stride = math.ceil(_PLACES * len(rows) / readings)
    count = _PLACES if stride > 1 else int(readings / len(rows))
    passes = [(chords.some(slice(move.number % stride, None, stride)), count)]
    if len(long := np.flatnonzero(lengths > known)):
        fine = max(_PLACES, math.ceil(2 * lengths.max() / known))
        if fine > 2**16:
            return known
        if fine > count or stride > 1:
            passes += [(chords.some(long[b]), fine) for b in spans(len(long), 2**18 // fine)]
    psi = term.psi_of(move.before, move.weights)
    for some, count in passes:
        width, around = _magnified(psi, space, some, count, term.magnitude)
        if width < math.inf and term.pairwise:  # What moves with the points is not in their way.
            later = term.psi_of(move.after, move.weights)
            width = max(width, _magnified(later, space, around, _CLOSE_UP, term.magnitude)[0])
        if width < math.inf:
            return width
    return math.inf


def _magnified(
    psi: Callable[[Array], Array], space: Space, chords: _Chords, count: int, magnitude: float
) -> tuple[float, _Chords]:
    """The width of a feature on these chords, and the part of a chord around it."""
    for _ in range(_ZOOMS + 1):
        shifts = np.arange(len(chords.starts)) * (5**0.5 - 1) / 2 % 1
        # The first and last readings are the chord's ends, and the rest are even.
        shares = (np.arange(-1, count + 1) + 0.1 + 0.8 * shifts[:, None]) / count
        shares[:, 0], shares[:, -1] = 0, 1
        starts, vectors = (np.repeat(x, count + 2, axis=0) for x in chords[:2])
        vectors *= per_point(shares.ravel(), vectors)
        values = psi(space.exp(starts, vectors)).reshape(shares.shape)
        round_off = 1e-12 * (size := np.abs(values).max(1) + magnitude)
        slopes = np.diff(values) / np.diff(shares)
        force = np.maximum(np.minimum(*np.abs(slopes[:, [0, -1]]).T), chords.pace)
        # Sums in single precision have steps of their own, which are no features.
        peaks, widths = _peaks(slopes, _FELT * force, count * (chords.least + 3e-7 * size))
        if (resolved := widths >= 4).any():
            spacings = chords.lengths / count
            k = np.where(resolved, widths * spacings, np.inf).argmin(0, keepdims=True)
            low, high = (peaks[k] + np.outer([-2, 2], widths[k])) / count
            return float((widths * spacings)[k[0]]), chords.some(k).parts(space, low, high)
        even = values[:, 1:-1]
        rough = np.abs(even @ _DIFFERENCES if count == _PLACES else np.diff(even, 8))
        traces = rough.max(1) / (1e-6 * force / count + 256 * round_off + 1e-300)
        traces[widths > 0] = np.inf
        if not len(rows := np.flatnonzero(traces > 1)):
            return math.inf, chords
        rows = rows[np.argsort(-traces[rows], kind="stable")[:_TRACES]]
        middle = np.where(widths[rows] > 0, peaks[rows], rough[rows].argmax(1) + 4.5)
        chords = chords.some(rows).parts(space, (middle - 5) / count, (middle + 5) / count)
        count = _CLOSE_UP
    return (0.0 if widths.any() else math.inf), chords


def _peaks(slopes: Array, felt: Array, lowest: Array) -> tuple[Array, Array]:
    """In each row, the index of a peak and how many slopes it spans, which is 0 if it has none.

    It must go beyond both ends by what is `felt`, and its area must be above the `lowest`.
    """
    peaks, widths = np.zeros((2, len(slopes)))
    low, high = np.sort(slopes[:, [0, -1]]).T
    rise, fall = slopes.max(1) - high, low - slopes.min(1)
    if len(rows := np.flatnonzero(np.maximum(rise, fall) > felt)):
        slopes, basis = slopes[rows], _quartics(slopes.shape[1])
        up = (rise > fall)[rows, None]
        excess = np.where(up, slopes - high[rows, None], low[rows, None] - slopes)
        counts = np.count_nonzero(excess > excess.max(1, keepdims=True) / 2, axis=1)
        odd = np.abs(slopes - slopes @ basis @ basis.T).max(1)
        real = (odd > felt[rows] + 0.05 * excess.max(1)) & (counts * excess.max(1) > lowest[rows])
        peaks[rows], widths[rows] = excess.argmax(1), counts * real
    return peaks, widths


@lru_cache(16)
def _quartics(count: int) -> Array:
    """An orthonormal basis. A chord across a stiff, curved valley has such a slope."""
    return np.linalg.qr(np.vander(np.linspace(-1, 1, count), 5))[0]
