"""A function W of the distance, as a part that a mesh can carry and a part of short range.

Within a radius, W is replaced by the continuation that the splines interpolate best. That is found
by least squares among cosines, each weighted by the splines' error at its frequency. An even
function of r with few frequencies has as few in any dimension.
"""

from functools import cache, cached_property

import numpy as np
from numpy.polynomial import chebyshev

from wgf._base.checks import Array
from wgf._base.threads import serial_blas
from wgf.kernels.mesh_sums.splines import ORDER, PIECES, symbol
from wgf.kernels.octaves import OctaveTable

#: Distances are binned by the binary exponent of their square, plus this.
BINS, LOWEST = 256, 160
#: The continuation is fitted over so many spacings beyond the radius, at four points in each.
_BEYOND = 12
#: The error is probed out to this many spacings.
_PROBED = 2048


@cache
def _least_squares(cells: int) -> tuple[Array, Array, Array, Array]:
    """Distances in spacings; the QR factors of the fit there; and the cosines as series in r^2."""
    r = cells + np.arange(4 * _BEYOND + 1) / 4
    k = np.arange(0, 1.5 * np.pi, np.pi / (2 * r[-1]))
    errors = np.minimum(k / (2 * np.pi - k), 1) ** ORDER * (2 * np.pi - k) + 1e-11
    nodes = chebyshev.chebpts1(16 + 2 * cells)
    Q, R = np.linalg.qr(np.vstack([10 * np.cos(np.outer(r, k)), np.diag(errors)]))
    inside = np.cos(np.outer(cells * np.sqrt((1 + nodes) / 2), k))
    return r, 10 * Q[: len(r)], R, chebyshev.chebfit(nodes, inside, len(nodes) - 1)


def _continuation(table: OctaveTable, spacing: float, cells: int) -> Array:
    """A Chebyshev series in r^2 within the radius. One matrix for it would lose five digits."""
    with serial_blas():
        r, Q, R, cosines = _least_squares(cells)
        values = table(spacing * r)[0]
        series = cosines @ np.linalg.solve(R, (values - values[0]) @ Q)
    series[0] += values[0]
    return series


class Split:
    """W for a mesh of this `spacing`, with a `radius` of so many `cells`. At 0, all is smooth."""

    def __init__(self, table: OctaveTable, spacing: float, cells: int) -> None:
        self.table, self.spacing, self.radius = table, spacing, cells * spacing
        if cells:
            self.series = _continuation(table, spacing, cells)

    def _inside(self, r: Array) -> Array:
        return chebyshev.chebval(2 * (r / self.radius) ** 2 - 1, self.series)

    def smooth(self, r: Array) -> Array:
        """The part for the mesh."""
        values = self.table(r)[0]
        if self.radius:
            within = r < self.radius
            values[within] = self._inside(r[within])
        return values

    @cached_property
    def near(self) -> OctaveTable:
        """The rest, which holds within the radius. Where atoms touch, W itself counts as 0."""
        rest = lambda r: self.table(r)[0] - self._inside(np.minimum(r, 1.05 * self.radius))
        table = OctaveTable(rest, self.table.bits)
        table.tables[0, 0, 0] = -self._inside(np.zeros(()))
        return table

    @cached_property
    def errors(self) -> Array:
        """In each bin of distance, the mean squared error of the splines' force on a line."""
        from scipy import fft

        h, count = self.spacing, _PROBED + 64
        waves = fft.dct(self.smooth(h * np.arange(count + 1)), 1)
        nodes = fft.idct(waves / symbol(np.pi * np.arange(count + 1) / count), 1)
        shares = np.array([0.21, 0.5, 0.93])
        taps = np.polynomial.polynomial.polyval(shares, PIECES[1].T)
        windows = np.lib.stride_tricks.sliding_window_view(np.append(nodes[3:0:-1], nodes), ORDER)
        r = h * (np.arange(_PROBED)[:, None] + shares).ravel()
        slopes = self.table(r)[1]
        if self.radius:
            x = r[within := r < self.radius] / self.radius
            rises = chebyshev.chebval(2 * x * x - 1, chebyshev.chebder(self.series))
            slopes[within] = 4 * x / self.radius * rises
        gaps = np.nan_to_num(
            np.einsum("ij,jk", windows[:_PROBED], taps).ravel() / h - slopes, nan=1e150
        )
        bins = np.clip(np.frexp(np.maximum(r, 2 * h) ** 2)[1] - 1 + LOWEST, 0, BINS - 1)
        with np.errstate(over="ignore"):
            means = np.bincount(bins, gaps**2, BINS) / np.maximum(np.bincount(bins, None, BINS), 1)
        means[: bins[0]] = means[bins[0]]
        return np.minimum(means, 1e300)
