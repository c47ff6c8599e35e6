"""A U that depends only on x - y, on an even grid: its mean over pairs of cells, and the FFT."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce

import numpy as np
from numpy.polynomial.legendre import leggauss

from wgf._base.checks import Array
from wgf._base.threads import THREADED_CELLS, serial_blas, spans, thread_count
from wgf.geometry.measures import Density
from wgf.kernels.profile import graded_rule

#: From offsets along each axis, of which the first are positive, U at each combination of them.
OnOffsets = Callable[[Sequence[Array]], Array]
#: The panels near 0 that a U needs if it is smooth, if its force is bounded, and otherwise.
SMOOTH, KINKED, SINGULAR = 0, 12, 40
#: Offsets of fewer cells than this are near.
_NEAR = 7
#: Up to this many cells a side, times the rank, matrix products are faster than the FFT.
_SEPARABLE = 1000
#: From so many cells a side it pays to factor those matrices too, as a wide kernel lets them be.
_THIN = 128
#: Cells with less mass than this are lost in round-off, however many they are.
_NEGLIGIBLE = 1e-24


@lru_cache(8)
def _half_rule(count: int, panels: int, nodes: int) -> tuple[Array, Array]:
    """Nodes and weights on [0, count], in cell widths. They crowd toward 0 in so many `panels`."""
    (x, w), starts = leggauss(nodes), np.arange(bool(panels), count)
    z, weights = (starts[:, None] + (1 + x) / 2).ravel(), np.tile(w / 2, len(starts))
    first = graded_rule(panels) if panels else ((), ())
    return np.append(first[0], z), np.append(first[1], weights)


def pair_means(U: OnOffsets, widths: Sequence[float], counts: Sequence[int], panels: int) -> Array:
    """The mean of U over two cells, for offsets from 1 - count to count - 1 cells on each axis.

    Only nearby cells need the `panels`. The more axes there are, the less lies very close to 0.
    """
    plain = [_half_rule(count, 0, 3 if panels else 2) for count in counts]
    means = _by_rules(U, widths, counts, plain)
    if panels:
        near, panels = np.minimum(counts, _NEAR).tolist(), panels // max(len(counts) - 1, 1) ** 2
        rules = [_half_rule(count, panels, 8) for count in near]
        middle = tuple(slice(count - few, count + few - 1) for count, few in zip(counts, near))
        better = _by_rules(U, widths, near, rules)
        # A smooth U gains nothing, and would lose its low rank.
        if np.abs(better - means[middle]).max() > 1e-8 * np.ptp(means):
            means[middle] = better
    return means


def _by_rules(
    U: OnOffsets, widths: Sequence[float], counts: Sequence[int], rules: list[tuple[Array, Array]]
) -> Array:
    """The offset between a point of each of two cells has a triangular law on each axis."""
    from scipy.sparse import csr_array

    offsets, hats = [], []
    for axis, (width, count, (z, weights)) in enumerate(zip(widths, counts, rules)):
        if axis:
            z, weights = np.append(-z, z), np.tile(weights, 2)
        below = np.floor(z).astype(np.int64)
        shares = np.append(weights * (below + 1 - z), weights * (z - below))
        places = np.append(below, below + 1) + count, np.tile(np.arange(len(z)), 2)
        hats.append(csr_array((shares, places), (2 * count + 1, len(z)))[1:-1])
        offsets.append(width * z)

    def summed(values: Array, axis: int) -> Array:
        lines = values.swapaxes(0, axis)
        sums = hats[axis] @ lines.reshape(len(lines), -1)
        return sums.reshape(-1, *lines.shape[1:]).swapaxes(0, axis)

    blocks = spans(len(offsets[0]), 1 + 2**18 // math.prod(map(len, offsets[1:])))
    parts = (U([offsets[0][block], *offsets[1:]]) for block in blocks)
    half = summed(np.concatenate([reduce(summed, range(1, len(hats)), x) for x in parts]), 0)
    return half + np.flip(half)  # U is even.


def _low_rank(matrix: Array, most: int) -> tuple[Array, Array] | None:
    """Columns and rows whose product it is, unless that needs more than the `most`.

    This is Gaussian elimination with complete pivoting, stopped at round-off.
    """
    rest, columns, rows, size = matrix.copy(), [], [], np.abs(matrix).max()
    for _ in range(most if size else 0):
        i, j = np.unravel_index(np.abs(rest).argmax(), rest.shape)
        columns.append(rest[:, j].copy())
        rows.append(rest[i] / rest[i, j])
        rest -= np.outer(columns[-1], rows[-1])
        if np.abs(rest).max() < 1e-13 * size:
            return np.column_stack(columns), np.array(rows)
    return None


def _separated(table: Array, shape: tuple[int, ...]) -> list[list[Array]] | None:
    """A table by offset as a few pairs of Toeplitz matrices, if it is one. A Gaussian is one pair.

    A pair is a list of factors, in whose middle the masses go.
    """
    if (found := _low_rank(table, _SEPARABLE // max(shape))) is None:
        return None
    first, second = (np.subtract.outer(np.arange(n), np.arange(n)) for n in shape)
    pairs = [[column[first], row[second.T]] for column, row in zip(found[0].T, found[1])]
    if min(shape) < _THIN:
        return pairs
    thin = [[_low_rank(matrix, len(matrix) // 4) for matrix in pair] for pair in pairs]
    return [[*a, *b] if a and b else pair for pair, (a, b) in zip(pairs, thin)]


class Convolution:
    """From the masses of a grid, the mean over each cell of int U(., y) d(rho)."""

    def __init__(self, U: OnOffsets, cells: Density, panels: int) -> None:
        from scipy import fft

        axes, self.shape = cells.mesh.axes, cells.masses.shape
        counts = [n // 2 + 1 if axis.periodic else n for n, axis in zip(self.shape, axes)]
        means = pair_means(U, [axis.width for axis in axes], counts, panels)
        self.padded = [
            n if axis.periodic else fft.next_fast_len(2 * n - 1, real=True)
            for n, axis in zip(self.shape, axes)
        ]
        places = [np.arange(1 - count, count) % size for count, size in zip(counts, self.padded)]
        wrapped = np.zeros(self.padded)
        wrapped[np.ix_(*places)] = means
        self.mesh = cells.mesh
        self.spectrum = fft.rfftn(wrapped).real
        self.factors = _separated(wrapped, self.shape) if len(axes) == 2 else None

    def __call__(self, masses: Array) -> Array:
        if self.factors is not None:
            rows, columns = self.mesh.occupied(masses, _NEGLIGIBLE)
            held = masses[rows, columns]

            def product(factors: list[Array]) -> Array:
                a, b = factors[(middle := len(factors) // 2) - 1], factors[middle]
                inner = a[:, rows] @ held @ b[columns]
                return inner if middle == 1 else factors[0] @ inner @ factors[-1]

            with serial_blas():
                first, *rest = map(product, self.factors)
            return sum(rest, first)
        return convolved(masses, self.spectrum, self.padded)


def convolved(values: Array, spectrum: Array, lengths: Sequence[int]) -> Array:
    """With the kernel of this spectrum, after padding the values with zeros to these lengths."""
    from scipy import fft

    # Padding is zero on the way in and unwanted on the way out, so each axis skips the others'.
    *leading, last = lengths
    with fft.set_workers(thread_count() if values.size > THREADED_CELLS else 1):
        waves = fft.rfft(values, last)
        for k in reversed(range(len(leading))):
            waves = fft.fft(waves, leading[k], axis=k, overwrite_x=True)
        waves *= spectrum
        for k, count in enumerate(values.shape[:-1]):
            waves = fft.ifft(waves, axis=k, overwrite_x=True)[*[slice(None)] * k, :count]
        return fft.irfft(waves, last)[..., : values.shape[-1]]
