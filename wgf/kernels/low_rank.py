"""A smooth U on a line, at low rank, so that a sum over n points costs O(n).

U is expanded in Chebyshev polynomials of x and y, and the matrix of coefficients is diagonalised.
"""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import serial_blas
from wgf.geometry.mesh import cell_nodes
from wgf.geometry.space import Space
from wgf.geometry.spaces import Interval
from wgf.kernels.base import NO_VALUES, Factors, Field, PairKernel
from wgf.kernels.noise import Noise, spoils_tables
from wgf.kernels.recurrence import Basis, padded

#: Chebyshev coefficients and eigenvalues of U below this share of the largest are dropped.
TOLERANCE = 1e-14


def series_tolerance(noise: Noise | None) -> float:
    """The same share for a noisy U. A coefficient is a mean over many nodes, so has less noise."""
    return TOLERANCE if noise is None or not spoils_tables(noise) else noise.share / 8


class LowRank(PairKernel):
    """U(x, y) = sum of scales[r] g_r(x) g_r(y), with g_r's Chebyshev series in ``vectors[r]``."""

    def __init__(self, scales: Array, vectors: Array, space: Space) -> None:
        self.count = padded(vectors.shape[1])
        self.vectors = np.pad(vectors, ((0, 0), (0, self.count - vectors.shape[1])))
        self.scales, self.space, self.basis = scales, space, Basis(2, self.count, space.ends)
        self.magnitude = float(np.abs(scales).sum()) / 8
        self.definite = bool(scales.min(initial=0) >= -1e-12 * np.abs(scales).max(initial=0))

    def _features(self, x: Array) -> Array:
        return self.vectors @ self.basis.matrix(self.space.wrap(x), self.count)

    def matrix(self, points: Array, others: Array) -> Array:
        return self._features(points).T * self.scales @ self._features(others)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        sources = self.space.wrap(sources)
        points = sources if points is None else self.space.wrap(points)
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

    low, high = space.ends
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
        if count > 0.85 * size:  # The series must end well before the grid does.
            continue
        with serial_blas():
            scales, vectors = np.linalg.eigh(series[:count, :count])
        kept = np.abs(scales) > tolerance * scale
        result = LowRank(scales[kept], vectors[:, kept].T, space)
        if (
            np.abs(result.matrix(probes, probes) - matrix(probes, probes)).max()
            <= 1e3 * tolerance * scale
        ):
            return result
    return None


class Windowed(PairKernel):
    """U on the whole line, compressed on a window that holds the points of each call.

    A window depends on those points alone, so a resumed run meets the same ones.
    """

    def __init__(self, direct: PairKernel, probes: Array, space: Space, tolerance: float) -> None:
        self.tolerance = tolerance
        self.direct, self.narrowest, self.walls = direct, float(np.ptp(probes)), space.walls
        self._windows: dict[tuple[float, float], PairKernel] = {}
        first = self._around(probes)
        self.pairwise, self.smooth, self.magnitude = first.pairwise, direct.smooth, first.magnitude

    def _around(self, *sets: Array) -> PairKernel:
        low, high = min(x.min() for x in sets), max(x.max() for x in sets)
        low = min(low, np.nextafter(self.walls[1], -np.inf))  # So that the window has a width.
        low = max(low, self.walls[0])
        if not high - low < 1e6 * self.narrowest or not abs(low) < 1e6 * self.narrowest:
            return self.direct
        half = 2.0 ** np.ceil(np.log2(max(high - low, self.narrowest)))
        start = np.floor(low / half) * half
        if (start, half) not in self._windows:
            window = Interval(*np.clip([start, start + 2 * half], *self.walls))
            self._windows[start, half] = (
                compress(self.direct.matrix, window, self.tolerance) or self.direct
            )
        return self._windows[start, half]

    def matrix(self, points: Array, others: Array) -> Array:
        return self.direct.matrix(points, others)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        kernel = self._around(sources, sources if points is None else points)
        return kernel.field(sources, weights, points, values)
