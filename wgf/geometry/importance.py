"""Drawing from a density function in several dimensions, by importance resampling.

One Student law that is fitted to the density serves most, or on a sphere the uniform law. It would
lose a narrow mode, and nothing in its own draws would show that. So the density is first searched
for its peaks, and if that law does not cover them all, each gets a Student law of its own.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.domain import confined
from wgf.geometry.grid_starts import on_many_points
from wgf.geometry.laws import checked_density, uniform_directions
from wgf.geometry.space import Space
from wgf.geometry.spaces import Ball, Sphere

_DRAWS, _SCAN, _MOST_PEAKS = 20_000, 2**15, 200
#: Beyond this many coordinates a scan would find nothing that the draws do not.
_MOST_SEARCHED = 10
#: A law covers a peak if the density there is at most this many times its own.
_COVERED = 30.0


class _Mixture(NamedTuple):
    """Student laws with four degrees of freedom, whose tails cover a Gaussian's."""

    shares: Array
    centres: Array
    shapes: Array

    def _laws(self) -> list[Any]:
        from scipy.stats import multivariate_t

        return [multivariate_t(*law, df=4) for law in zip(self.centres, self.shapes)]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Each law's share of the points, in turn."""
        counts = np.diff(np.round(count * np.cumsum(self.shares)).astype(int), prepend=0)
        parts = [law.rvs(n, random_state=rng) for law, n in zip(self._laws(), counts) if n]
        return np.vstack(parts)

    def densities(self, x: Array) -> Array:
        """A row for each law, times its share."""
        return self.shares[:, None] * [np.atleast_1d(law.pdf(x)) for law in self._laws()]


class _Sample(NamedTuple):
    """Points with weights of sum 1, and the ratio of the density to that of the draws."""

    points: Array
    weights: Array
    ratio: Callable[[Array], Array]

    @property
    def effective(self) -> float:
        return float(1 / np.sum(self.weights**2))


class Resampler:
    """``Resampler(density, space)(n, rng)`` gives n points."""

    def __init__(self, function: Callable[[Array], Any], space: Space) -> None:
        self.space, self.on_sphere = space, isinstance(space, Sphere)
        self.function = on_many_points(function, self._cloud(500, np.random.default_rng(0)))[0]

    def __call__(self, n: int, rng: np.random.Generator) -> Array:
        count, mixture = max(_DRAWS, 20 * n), self._mixture
        sample = self._from_one_law(count, rng) if mixture is None else None
        for more in (1, 4, 16):
            if mixture is not None and (sample is None or sample.effective < 2 * n):
                sample = self._from(mixture, more * count, rng)
        assert sample is not None
        if sample.effective < 2 * n:
            raise ValueError(
                f"The initial density is too concentrated to draw {n} points from "
                f"({sample.effective:.0f} effective draws). Give a scipy.stats law or wgf.Atoms."
            )
        # Systematic resampling repeats a point only if its weight is above 1 / n.
        picks = np.searchsorted(np.cumsum(sample.weights), (np.arange(n) + rng.random()) / n)
        picks = np.minimum(picks, len(sample.points) - 1)
        if mixture is None:
            return sample.points[picks]
        return confined(self.space, sample.points[rng.permutation(picks)])

    def _density(self, x: Array) -> Array:
        """On all of R^size: 0 outside a box, and in a thin shell around a sphere."""
        inside = confined(self.space, x)
        with np.errstate(all="ignore"):
            values = np.asarray(self.function(inside), dtype=float)
        values = checked_density(values, inside) if values.any() else values
        if self.on_sphere:
            return values * np.exp(-50 * np.log(np.linalg.norm(x, axis=1)) ** 2)
        walled = self.space.is_bounded or isinstance(self.space, Ball)
        return values * (inside == x).all(1) if walled else values

    def _weighed(self, x: Array, chance: Callable[[Array], Any]) -> _Sample:
        weights = checked_density(self._density(x), x) / chance(x)
        ratio = lambda at: self._density(at) / (chance(at) * weights.mean() + 1e-300)
        return _Sample(x, weights / weights.sum(), ratio)

    def _from(self, mixture: _Mixture, count: int, rng: np.random.Generator) -> _Sample:
        return self._weighed(mixture.draw(count, rng), lambda x: mixture.densities(x).sum(0))

    def _from_one_law(self, count: int, rng: np.random.Generator) -> _Sample:
        size = self.space.size
        width = self.space.radius**2 / size if isinstance(self.space, Ball) else 4
        centre, shape = np.zeros(size), width * np.eye(size)
        for draws in (_DRAWS, _DRAWS, count):
            if self.on_sphere:
                sample = self._weighed(uniform_directions(draws, size, rng), lambda x: 1.0)
            else:
                sample = self._from(_Mixture(np.ones(1), centre[None], shape[None]), draws, rng)
            centre, spread = _moments(sample.points, sample.weights)
            shape = spread + 1e-3 * shape
        return sample

    @cached_property
    def _mixture(self) -> _Mixture | None:
        """A law for each peak, if one for all would not do."""
        rng = np.random.default_rng(0)
        if self.space.size > _MOST_SEARCHED or not len((found := self._peaks(rng))[0]):
            return None
        try:
            one = self._from_one_law(_DRAWS, rng)
            peaks = confined(self.space, found[0])
            if one.effective > _DRAWS / 10 and one.ratio(peaks).max() < _COVERED:
                return None
        except (ValueError, np.linalg.LinAlgError):  # It finds no mass, or fits to one point.
            pass
        return self._fitted(*found, rng)

    def _cloud(self, count: int, rng: np.random.Generator) -> Array:
        """All over a bounded space, and otherwise around the origin at every scale."""
        space = self.space
        if space.is_bounded:
            low, high = space.corners
            return rng.uniform(low, high, (count, space.size))
        lengths = 1.0 if self.on_sphere else np.geomspace(1e-2, 1e3, count)[:, None]
        return confined(space, lengths * uniform_directions(count, space.size, rng))

    def _peaks(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Each local maximum, and its width along each axis.

        A second scan, among the peaks of the first, finds a narrow one on a wide one's flank.
        """
        size = self.space.size
        x = self._cloud(_SCAN if size <= 4 else _SCAN // 4, rng)
        peaks, widths = self._climbed(x)
        if not len(peaks):
            return peaks, widths
        which = np.arange(len(x)) % len(peaks)
        around = peaks[which] + 2 * widths[which] * rng.standard_normal(x.shape)
        return self._climbed(np.vstack([x, confined(self.space, around)]))

    def _climbed(self, x: Array) -> tuple[Array, Array]:
        """By compass search, from the points that are higher than their neighbours."""
        from scipy.spatial import KDTree

        size, values = self.space.size, self._density(x)
        held = np.flatnonzero(values > 0)
        distances, near = KDTree(x).query(x[held], 4 * size + 5)
        ranks = values.argsort(kind="stable").argsort()  # So that a plateau has few.
        top = np.flatnonzero(ranks[held] >= ranks[near].max(1))
        top = top[np.argsort(-values[held[top]], kind="stable")[:_MOST_PEAKS]]
        x, values, steps = x[held[top]], values[held[top]], distances[top, -1] + 1e-9
        moves, rows = np.vstack([np.eye(size), -np.eye(size)]), np.arange(len(x))
        if not len(x):
            return x, x
        around = lambda k, h: x[k, None] + np.reshape(h, (-1, 1, 1)) * moves
        heights = lambda points: self._density(points.reshape(-1, size)).reshape(len(points), -1)
        for _ in range(100):
            found = heights(tried := around(rows, steps[rows]))
            better, flat = found.max(1) > values[rows], np.ptp(found, axis=1) < 1e-3 * values[rows]
            x[rows[better]] = tried[better, found.argmax(1)[better]]
            values[rows] = np.maximum(values[rows], found.max(1))
            steps[rows] *= np.where(better, 1.5, 0.5)
            if not len(rows := rows[better | ~flat | (found.min(1) < 0.9 * values[rows])]):
                break
        widths, high = np.outer(steps, np.ones(size)), np.ones((len(x), 2 * size), bool)
        while len(rows := np.flatnonzero(high.any(1) & (steps < 1e6))):
            high[rows] &= heights(around(rows, steps[rows])) > 0.5 * values[rows, None]
            widths = np.where(high[:, :size] | high[:, size:], 1.4 * steps[:, None], widths)
            steps = 2 * steps
        kept: list[int] = []
        for k in np.argsort(-values, kind="stable").tolist():
            close = np.abs(x[kept] - x[k]) < np.minimum(widths[kept], widths[k])
            kept += [] if close.all(1).any() else [k]
        return x[kept], widths[kept]

    def _fitted(self, peaks: Array, widths: Array, rng: np.random.Generator) -> _Mixture:
        """By rounds of expectation and maximisation. One more law, around all, takes the rest."""
        whole = np.diag((np.ptp(peaks, axis=0) + 3 * widths.max(0)) ** 2)
        count, shapes = len(peaks) + 1, [*map(np.diag, widths**2), whole]
        mixture = _Mixture(
            np.full(count, 1 / count), np.vstack([peaks, peaks.mean(0)]), np.array(shapes)
        )
        for _ in range(6):
            sample = self._from(mixture, _DRAWS, rng)
            parts = mixture.densities(sample.points)
            parts *= sample.weights / parts.sum(0)
            masses = parts.sum(1)
            for k in np.flatnonzero(masses > 1e-100):
                centre, spread = _moments(sample.points, parts[k] / masses[k])
                # A law that rests on few draws moves little.
                trust = 1 / (1 + 10 * self.space.size * np.sum((parts[k] / masses[k]) ** 2))
                mixture.centres[k] += trust * (centre - mixture.centres[k])
                mixture.shapes[k] += trust * (spread - mixture.shapes[k])
            mixture = mixture._replace(shares=0.8 * masses + 0.2 / count)
        return mixture


def _moments(x: Array, weights: Array) -> tuple[Array, Array]:
    centre = weights @ x
    return centre, (x - centre).T * weights @ (x - centre)
