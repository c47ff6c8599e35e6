"""Sums of a dot-product kernel over all pairs of neurons, in O(md) memory.

Each tile takes one matrix product for its cosines, applies the kernel in cache, and serves both
(i, j) and (j, i) with one more product each.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, in_place_kernel
from wgf._base.loops import add, dot
from wgf._base.products import LANES, multiply
from wgf._base.scratch import scratch
from wgf._base.threads import run_tasks, serial_blas, spans
from wgf.kernels.dot_products import arcsine_row, powers_row, relu_row, relu_slopes, terms

#: RELU_SLOPE is RELU for a caller that wants only the gradients.
RELU_SLOPE, RELU, ARCSINE, POWERS, SERIES = range(5)
#: Neurons along a tile, and coordinates in one product, such that the operands stay in cache.
_TILE, _DEPTH = 96, 200
#: Pairs times coordinates, below which waking a thread takes longer than it saves.
_THREADED_WORK = 4e6


class Side(NamedTuple):
    """Neurons, and the sums that they receive.

    With k the kernel and q the other side's weights, `values` gets sum q k, and `gradients` gets
    sum q (dk/dt) u'. For SERIES, k = sum of c[n] c'[n] t^n with `series` = c, shape (K, m), and
    `radial` gets the same sum as `values` with `slopes` in place of this side's `series`.
    """

    units: Array
    weights: Array
    series: Array
    slopes: Array
    values: Array
    radial: Array
    gradients: Array


def side(units: Array, weights: Array, series: tuple[Array, Array] | None = None) -> Side:
    """Neurons with their sums at zero."""
    sums = np.zeros(len(units)), np.zeros(len(units)), np.zeros(units.shape)
    terms, slopes = series or (np.empty((0, 0)), np.empty((0, 0)))
    return Side(units, weights, terms, slopes, *sums)


@helper
def _series_row(
    t: Array, k: Array, a: Side, i: int, b: Side, j0: int, count: int, work: Array
) -> None:
    slope, mine, theirs = work[0], work[1], work[2]
    for j in range(len(t)):
        k[j] = slope[j] = mine[j] = theirs[j] = 0.0
    for n in range(count - 2, -1, -2):
        c0, c1, d0, d1 = a.series[n, i], a.series[n + 1, i], a.slopes[n, i], a.slopes[n + 1, i]
        e0, e1 = b.series[n, j0:], b.series[n + 1, j0:]
        f0, f1 = b.slopes[n, j0:], b.slopes[n + 1, j0:]
        for j in range(len(t)):
            u = t[j]
            value = k[j] * u + c1 * e1[j]
            slope[j], k[j] = (slope[j] * u + k[j]) * u + value, value * u + c0 * e0[j]
        for j in range(len(t)):
            mine[j] = (mine[j] * t[j] + d1 * e1[j]) * t[j] + d0 * e0[j]
            theirs[j] = (theirs[j] * t[j] + c1 * f1[j]) * t[j] + c0 * f0[j]
    for j in range(len(t)):
        t[j] = slope[j]


@helper
def _row(
    kernel: "Kernel",
    t: Array,
    k: Array,
    a: Side,
    i: int,
    b: Side,
    j0: int,
    work: Array,
) -> None:
    """Put the kernel of a row of cosines in `k`, and its derivative in their place."""
    kind, c, odd = kernel.kind, kernel.table, kernel.odd
    if kind == RELU:
        relu_row(t, k)
    elif kind == ARCSINE:
        arcsine_row(t, k)
    elif kind == POWERS:
        powers_row(t, k, c[0], terms(t, c[1], odd), odd, kernel.slopes, work)
    else:
        _series_row(t, k, a, i, b, j0, terms(t, c[1], False), work)


@helper
def _transform(
    kernel: "Kernel", tile: Array, a: Side, b: Side, i0: int, j0: int, same: bool, work: Array
) -> None:
    """Turn a tile of cosines into the kernel's slopes, and add up its values."""
    columns, diagonal = min(_TILE, len(b.units) - j0), same and i0 == j0
    k, kind = work[3, :columns], kernel.kind
    weights, values, radial = b.weights[j0:], b.values[j0:][:columns], b.radial[j0:][:columns]
    for i in range(i0, min(i0 + _TILE, len(a.units))):
        t = tile[i - i0, :columns]
        if diagonal and kind >= POWERS:  # A series is slowest here, so the caller adds it.
            t[i - i0] = 0.0
        _row(kernel, t, k, a, i, b, j0, work)
        a.values[i] += dot(k, weights)
        if kind == SERIES:
            a.radial[i] += dot(work[1, :columns], weights)
        if same and not diagonal:
            add(values, a.weights[i], k)
            if kind == SERIES:
                add(radial, a.weights[i], work[2])


@helper
def _pack(side: Side, start: int, weighted: bool, out: Array) -> None:
    """Copy neurons from `start` into a buffer that is padded with zeros."""
    for i in range(len(out)):
        row, size = out[i], side.units.shape[1] if start + i < len(side.units) else 0
        if size:
            scale, unit = side.weights[start + i] if weighted else 1.0, side.units[start + i]
            for k in range(size):
                row[k] = scale * unit[k]
        for k in range(size, len(row)):
            row[k] = 0.0


@helper
def _unpack(gradients: Array, side: Side, start: int) -> None:
    for i in range(min(len(gradients), len(side.units) - start)):
        add(side.gradients[start + i], 1.0, gradients[i])


@in_place_kernel
def _block(
    kernel: "Kernel",
    a: Side,
    b: Side,
    bounds: tuple[int, int, int, int],
    same: bool,
    rows: Array,
    columns: Array,
    tiles: Array,
) -> None:
    """Add the sums for a range of a's neurons against a range of b's, both ways if `same`.

    The last three are buffers: for a's neurons, for a tile of b's, and of the width of a tile.
    """
    first, last, size = bounds[0], bounds[1], a.units.shape[1]
    mine, my_weighted, my_gradients = rows[0], rows[1], rows[2]
    whole, work, across = tiles[:_TILE], tiles[_TILE : _TILE + 4], tiles[_TILE + 4 :]
    both = same and kernel.slopes
    _pack(a, first, False, mine)
    _pack(a, first, True, my_weighted[: len(mine) * both])
    for j0 in range(bounds[2], bounds[3], _TILE):
        real = min(_TILE, bounds[3] - j0)
        count, started = -(-real // LANES) * LANES, False
        weighted, gradients = columns[0, :count], columns[1, :count]
        _pack(b, j0, True, weighted[: count * kernel.slopes])
        for j in range(count):
            for k in range(size):
                across[k, j] = b.units[j0 + j, k] if j < real else 0.0
        for i0 in range(first, min(last, j0 + 1) if same else last, _TILE):
            part = slice(i0 - first, min(i0 - first + _TILE, len(mine)))
            tile = whole[: part.stop - part.start, :count]
            for k in range(0, size, _DEPTH):
                depth = slice(k, min(k + _DEPTH, size))
                multiply(mine[part, depth], across[depth, :count], tile, k > 0)
            if kernel.kind != RELU_SLOPE:
                _transform(kernel, whole, a, b, i0, j0, same, work)
            elif count == _TILE:
                relu_slopes(whole[: len(tile)].reshape(-1))
            else:
                for i in range(len(tile)):
                    relu_slopes(whole[i, :count])
            if kernel.slopes:  # In a block on the diagonal, a tile's first product is on it too.
                begun = j0 > (i0 if same and first == bounds[2] else bounds[2])
                multiply(tile, weighted[:, :], my_gradients[part, :], begun)
            if both and i0 != j0:
                multiply(tile.T, my_weighted[part, :], gradients[:, :], started)
                started = True
        if started:
            _unpack(gradients, b, j0)
    if kernel.slopes:
        _unpack(my_gradients, a, first)


@in_place_kernel
def _apply(kernel: "Kernel", a: Side, b: Side, cosines: Array, work: Array) -> None:
    for i in range(len(cosines)):
        _row(kernel, cosines[i], work[3], a, i, b, 0, work)
        for j in range(work.shape[1]):
            cosines[i, j] = work[3, j]


class Kernel(NamedTuple):
    """A kind of kernel. For a series, `table` has its terms, and bounds on what follows each.

    Without `slopes`, only the values are summed.
    """

    kind: int
    table: Array = np.zeros((2, 4))
    odd: bool = False
    slopes: bool = True

    def matrix(self, a: Side, b: Side) -> Array:
        """The kernel between each of a's neurons and each of b's."""
        with serial_blas():
            cosines = a.units @ b.units.T
        _apply(self, a, b, cosines, np.empty((4, len(b.units))))
        return cosines

    def gather(self, a: Side, b: Side) -> None:
        """Add to a's sums the terms from b, which may be a itself."""
        count = len(a.units)
        groups = spans(count, _TILE * int(np.clip(round(count / (6 * _TILE)), 2, 12)))
        if a is b:
            # Diagonal by diagonal, in an order in which neighbouring tasks share no group.
            pairs = [(i, i + gap) for gap in range(len(groups)) for i in range(len(groups) - gap)]
            pairs.sort(key=lambda p: (p[0] == p[1], (p[0] + p[1]) % len(groups)))
            tasks = [(groups[i], groups[j]) for i, j in pairs]
        else:
            rows = spans(count, 16 * _TILE) if len(b.units) < _TILE else groups
            tasks = [(part, slice(0, len(b.units))) for part in rows]

        def run(task: tuple[slice, slice]) -> None:
            rows, columns = task
            size = a.units.shape[1]
            height, width = (-(-n // LANES) * LANES for n in (rows.stop - rows.start, size))
            buffers = (
                scratch("rows", 3, height, width),
                scratch("columns", 2, _TILE, width),
                scratch("tiles", _TILE + 4 + size, _TILE),
            )
            bounds = rows.start, rows.stop, columns.start, columns.stop
            _block(self, a, b, bounds, a is b, *buffers)

        writes = lambda task: [part.start for part in task[: 1 + (a is b)]]
        run_tasks(run, tasks, writes, a.units.size * len(b.units) > _THREADED_WORK)


def power_kernel(powers: Array) -> Kernel:
    """The kernel sum of ``powers[n] * t^n``."""
    odd = not powers[::2].any()
    terms, degrees = (
        (powers[1::2], np.arange(1, len(powers), 2)) if odd else (powers, np.arange(len(powers)))
    )
    tails = np.cumsum((np.abs(terms) * np.maximum(degrees, 1))[::-1])[::-1]
    return Kernel(POWERS, np.pad(np.array([terms, tails]), ((0, 0), (0, -len(terms) % 4))), odd)
