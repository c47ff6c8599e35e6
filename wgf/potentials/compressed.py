"""Potentials on a bounded line, as tables: V piecewise, and a smooth U at low rank."""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import cell_nodes
from wgf.geometry.spaces import Interval, Space
from wgf.potentials.base import NO_VALUES, Factors, Field, OneBody, Potential
from wgf.potentials.recurrence import Basis, padded
from wgf.special.piecewise import tabulate

#: Chebyshev coefficients and eigenvalues of U below this share of the largest are dropped.
TOLERANCE = 1e-14


class Tabulated(OneBody):
    """A piecewise smooth V."""

    def __init__(self, function: Callable[[Array], Array], space: Space) -> None:
        self.table, self.space = tabulate(function, np.linspace(*space._ends, 33), "V"), space
        if len(jumps := self.table.jumps):
            raise ValueError(
                f"V jumps or is infinite at {jumps[0]:.6g}, so it has no gradient there. "
                "Smooth it, or end the interval there."
            )
        self.magnitude = float(np.abs(self.table.powers).sum(1).min())
        self.smooth = not len(self.table.kinks)

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        return self.table(self.space._wrap(points))


class LowRank(Potential):
    """U(x, y) = sum of scales[r] g_r(x) g_r(y), with g_r's Chebyshev series in ``vectors[r]``."""

    def __init__(self, scales: Array, vectors: Array, space: Space) -> None:
        self.count = padded(vectors.shape[1])
        self.vectors = np.pad(vectors, ((0, 0), (0, self.count - vectors.shape[1])))
        self.scales, self.space, self.basis = scales, space, Basis(2, self.count, space._ends)
        self.magnitude = float(np.abs(scales).sum()) / 8
        self.convex = bool(scales.min(initial=0) >= -1e-12 * np.abs(scales).max(initial=0))

    def _features(self, x: Array) -> Array:
        return self.vectors @ self.basis.matrix(self.space._wrap(x), self.count)

    def V(self, points: Array) -> Array:
        return np.zeros(len(points))

    def U(self, points: Array, others: Array) -> Array:
        return self._features(points).T * self.scales @ self._features(others)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        sources = self.space._wrap(sources)
        points = sources if points is None else self.space._wrap(points)
        means = self.vectors @ self.basis.moments(sources, weights, np.ones(self.count))
        series = (self.scales * means) @ self.vectors
        psi = self.basis.series(points, series) if values else NO_VALUES
        energy = float(self.scales @ means**2) / 2
        return Field(energy, psi, self.basis.series(points, series, derivative=True))

    def factors(self, edges: Array) -> Factors:
        nodes, shares = cell_nodes(edges)
        means = shares @ self._features(nodes.ravel()).reshape(-1, *nodes.shape)
        return Factors(means, self.scales[:, None] * means)


def compress(
    matrix: Callable[[Array, Array], Array],
    space: Space,
    tolerance: float = TOLERANCE,
) -> LowRank | None:
    """Compress a symmetric U, or return None if 512 Chebyshev terms do not resolve it."""
    from scipy.fft import dctn

    low, high = space._ends
    # Points off every grid, which catch a feature that the grid stepped over.
    probes = low + (high - low) * np.random.default_rng(0).random(96)
    for size in (32, 64, 128, 256, 512):
        x = low + (high - low) * (1 + np.cos(np.pi * (np.arange(size) + 0.5) / size)) / 2
        values = matrix(x, x)
        if not np.isfinite(values).all():
            return None
        series = dctn(values) / size**2
        series[0] /= 2
        series[:, 0] /= 2
        scale = np.abs(values).max()
        count = len(np.trim_zeros(np.abs(series).max(0) > tolerance * scale, "b")) or 1
        if count > 0.85 * size:
            continue
        scales, vectors = np.linalg.eigh(series[:count, :count])
        kept = np.abs(scales) > tolerance * scale
        result = LowRank(scales[kept], vectors[:, kept].T, space)
        if (
            np.abs(result.U(probes, probes) - matrix(probes, probes)).max()
            <= 1e3 * tolerance * scale
        ):
            return result
    return None


class Windowed(Potential):
    """U on the whole line, compressed on a window that holds the points of each call.

    A window depends on those points alone, so a resumed run meets the same ones.
    """

    convex = False

    def __init__(
        self, matrix: Callable[[Array, Array], Array], direct: Potential, probes: Array
    ) -> None:
        self.matrix, self.direct, self.narrowest = matrix, direct, float(np.ptp(probes))
        self._windows: dict[tuple[float, float], Potential] = {}
        first = self._around(probes)
        self.pairwise, self.smooth, self.magnitude = first.pairwise, direct.smooth, first.magnitude

    def _around(self, *sets: Array) -> Potential:
        low, high = min(x.min() for x in sets), max(x.max() for x in sets)
        if not high - low < 1e6 * self.narrowest or not abs(low) < 1e6 * self.narrowest:
            return self.direct
        half = 2.0 ** np.ceil(np.log2(max(high - low, self.narrowest)))
        start = np.floor(low / half) * half
        if (start, half) not in self._windows:
            window = Interval(start, start + 2 * half)
            self._windows[start, half] = compress(self.matrix, window) or self.direct
        return self._windows[start, half]

    def V(self, points: Array) -> Array:
        return np.zeros(len(points))

    def U(self, points: Array, others: Array) -> Array:
        return self.direct.U(points, others)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        potential = self._around(sources, sources if points is None else points)
        return potential.field(sources, weights, points, values)
