"""A U that depends only on x - y, on an even grid: its mean over pairs of cells, and the FFT."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from numpy.polynomial.legendre import leggauss

from wgf._base.checks import Array
from wgf._base.threads import THREADED_CELLS, serial_blas, spans, thread_count
from wgf.geometry.grid import occupied
from wgf.geometry.measures import Density
from wgf.kernels.profile import graded_rule

#: From offsets along each axis, of which the first are positive, U at each combination of them.
OnOffsets = Callable[[Sequence[Array]], Array]
#: The panels near 0 that a U needs if it is smooth, if its force is bounded, and otherwise.
SMOOTH, KINKED, SINGULAR = 0, 12, 40
#: Up to this many cells a side, times the rank, matrix products are faster than the FFT.
_SEPARABLE = 1000
#: Cells with less mass than this are lost in round-off, however many they are.
_NEGLIGIBLE = 1e-24


@lru_cache(8)
def _half_rule(count: int, panels: int) -> tuple[Array, Array]:
    """Nodes and weights on [0, count], in cell widths. They crowd toward 0 in so many `panels`."""

    def cells(first: int, last: int, nodes: int) -> tuple[Array, Array]:
        (x, w), starts = leggauss(nodes), np.arange(first, min(last, count))
        return (starts[:, None] + (1 + x) / 2).ravel(), np.tile(w / 2, len(starts))

    parts = (
        [graded_rule(panels), cells(1, 6, 8), cells(6, count, 3)]
        if panels
        else [cells(0, count, 2)]
    )
    return np.concatenate([z for z, _ in parts]), np.concatenate([w for _, w in parts])


def pair_means(U: OnOffsets, widths: Sequence[float], counts: Sequence[int], panels: int) -> Array:
    """The mean of U over two cells, for offsets from 1 - count to count - 1 cells on each axis.

    The offset between a point of each has a triangular law on each axis.
    """
    from scipy.sparse import csr_array

    offsets, hats = [], []
    for axis, (width, count) in enumerate(zip(widths, counts)):
        z, weights = _half_rule(count, panels)
        if axis:
            z, weights = np.append(-z, z), np.tile(weights, 2)
        below = np.floor(z).astype(np.int64)
        shares = np.append(weights * (below + 1 - z), weights * (z - below))
        places = np.append(below, below + 1) + count, np.tile(np.arange(len(z)), 2)
        hats.append(csr_array((shares, places), (2 * count + 1, len(z)))[1:-1])
        offsets.append(width * z)
    if len(offsets) == 1:
        half = hats[0] @ U(offsets)
    else:
        blocks = spans(len(offsets[0]), 1 + 2**18 // len(offsets[1]))
        rows = [(hats[1] @ U([offsets[0][block], offsets[1]]).T).T for block in blocks]
        half = hats[0] @ np.vstack(rows)
    return half + np.flip(half)  # U is even.


def _separated(table: Array, shape: tuple[int, ...]) -> list[tuple[Array, Array]] | None:
    """A table by offset as a few pairs of Toeplitz matrices, if it is one. A Gaussian is one pair.

    This is Gaussian elimination with complete pivoting, stopped at round-off.
    """
    rest, factors, size = table.copy(), [], np.abs(table).max()
    first, second = (np.subtract.outer(np.arange(n), np.arange(n)) for n in shape)
    for _ in range(_SEPARABLE // max(shape) if size else 0):
        i, j = np.unravel_index(np.abs(rest).argmax(), rest.shape)
        column, row = rest[:, j].copy(), rest[i] / rest[i, j]
        factors.append((column[first], row[second.T]))
        rest -= np.outer(column, row)
        if np.abs(rest).max() < 1e-13 * size:
            return factors
    return None


class Convolution:
    """From the masses of a grid, the mean over each cell of int U(., y) d(rho)."""

    def __init__(self, U: OnOffsets, cells: Density, panels: int) -> None:
        from scipy import fft

        axes, self.shape = cells.grid_axes, cells.masses.shape
        counts = [n // 2 + 1 if axis.periodic else n for n, axis in zip(self.shape, axes)]
        means = pair_means(U, [axis.width for axis in axes], counts, panels)
        self.padded = [
            n if axis.periodic else fft.next_fast_len(2 * n - 1, real=True)
            for n, axis in zip(self.shape, axes)
        ]
        places = [np.arange(1 - count, count) % size for count, size in zip(counts, self.padded)]
        wrapped = np.zeros(self.padded)
        wrapped[np.ix_(*places)] = means
        self.axes = axes
        self.spectrum = fft.rfftn(wrapped).real
        self.factors = _separated(wrapped, self.shape) if len(axes) == 2 else None

    def __call__(self, masses: Array) -> Array:
        if self.factors is not None:
            rows, columns = occupied(masses, self.axes, _NEGLIGIBLE, 0)
            held = masses[rows, columns]
            with serial_blas():
                first, *rest = (a[:, rows] @ held @ b[columns] for a, b in self.factors)
            return sum(rest, first)
        from scipy import fft

        if masses.ndim == 1:
            size = self.padded[0]
            return fft.irfft(fft.rfft(masses, size) * self.spectrum, size)[: len(masses)]
        # Rows of padding are zero on the way in and unwanted on the way out, so they are skipped.
        (n, m), (rows, columns) = self.shape, self.padded
        with fft.set_workers(thread_count() if masses.size > THREADED_CELLS else 1):
            waves = fft.fft(fft.rfft(masses, columns), rows, axis=0, overwrite_x=True)
            waves *= self.spectrum
            return fft.irfft(fft.ifft(waves, axis=0, overwrite_x=True)[:n], columns)[:, :m]
