"""The part of a sum that has a short range, by a list of cells."""

from collections.abc import Iterator

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel
from wgf._base.threads import run_tasks, spans
from wgf.kernels.octaves import OctaveTable, place

#: The radius has this many cells, and a block of crowded cells so many along each axis.
_ACROSS, _BLOCK = 2, 12
_CHUNK = 256


@kernel
def _sorted(x: Array, low: Array, width: float, shape: Array) -> tuple[Array, Array, Array]:
    """The order of the columns of x by cell, their cells in it, and where each cell starts."""
    cells, starts = (
        np.zeros(x.shape[1], np.int64),
        np.zeros(shape[0] * shape[1] * shape[2] + 2, np.int64),
    )
    for k in range(len(x)):
        count = shape[k + 3 - len(x)]
        for i in range(len(cells)):
            cells[i] = cells[i] * count + int((x[k, i] - low[k]) / width) + _ACROSS
    for cell in cells:
        starts[cell + 2] += 1
    for k in range(2, len(starts)):
        starts[k] += starts[k - 1]
    order, owners = np.empty(len(cells), np.int64), np.empty(len(cells), np.int64)
    for i, cell in enumerate(cells):
        order[starts[cell + 1]], owners[starts[cell + 1]] = i, cell
        starts[cell + 1] += 1
    return order, owners, starts[:-1]


@kernel
def _sums(
    tables: Array,
    bits: int,
    limit: float,
    x: Array,
    cells: Array,
    chosen: Array,
    y: Array,
    weights: Array,
    starts: Array,
    rows: Array,
    out: Array,
) -> None:
    """Add the sums over the sources within a squared distance, at the `chosen` columns of x.

    `rows` are the offsets of the rows of cells round a cell. Both x and y have three coordinates.
    """
    s, kept = np.empty(_CHUNK), np.empty(_CHUNK + 1, np.uint64)
    for i in chosen:
        p, q, r = x[0, i], x[1, i], x[2, i]
        value = along = across = up = 0.0
        for row in rows:
            first, last = starts[cells[i] + row - _ACROSS], starts[cells[i] + row + _ACROSS + 1]
            for start in range(first, last, _CHUNK):
                a, b, c, w = y[0, start:], y[1, start:], y[2, start:], weights[start:]
                count, found = min(_CHUNK, last - start), np.uint64(0)
                for j in range(count):
                    s[j] = (p - a[j]) ** 2 + (q - b[j]) ** 2 + (r - c[j]) ** 2
                for j in range(count):
                    kept[found] = j
                    found += np.uint64(s[j] < limit)
                for k in range(found):
                    m = kept[k]
                    panel, u = place(bits, s[m])
                    t, d = tables[0, np.uint64(panel)], tables[1, np.uint64(panel)]
                    value += w[m] * (
                        t[0] + u * (t[1] + u * (t[2] + u * (t[3] + u * (t[4] + u * t[5]))))
                    )
                    pull = w[m] * (d[0] + u * (d[1] + u * (d[2] + u * (d[3] + u * d[4]))))
                    along, across = along + pull * (p - a[m]), across + pull * (q - b[m])
                    up += pull * (r - c[m])
        out[0, i], out[1, i], out[2, i], out[3, i] = 2 * along, 2 * across, 2 * up, value


class CellList:
    """Points x and weighted sources y, each as columns, sorted into cells of half the `radius`."""

    def __init__(self, x: Array, y: Array, weights: Array, radius: float) -> None:
        self.radius, self.size, width = radius, len(x), radius / _ACROSS
        low, high = np.minimum(x.min(1), y.min(1)), np.maximum(x.max(1), y.max(1))
        self.counts = ((high - low) / width).astype(int) + 1 + 2 * _ACROSS  # With an empty margin.
        shape = np.append(np.ones(3 - len(x), int), self.counts)
        self.order, self.cells, self.starts = _sorted(y, low, width, shape)
        self.y, self.weights = _in_three(y, self.order), weights[self.order]
        self.x = self.y
        if x is not y:
            self.order, self.cells, _ = _sorted(x, low, width, shape)
            self.x = _in_three(x, self.order)

    def _rows(self, lows: list[int], highs: list[int]) -> Array:
        """The flat index of the first cell of each row, in a box of cells."""
        found = np.zeros(1, int)
        for low, high, count in zip(lows, highs, self.counts[1:].tolist()):
            found = (np.add.outer(found, np.arange(low, high)) * count).ravel()
        return found

    def sums(self, table: OctaveTable, chosen: Array) -> Array:
        """The gradient and the value at each point, in sorted order; 0 at those not chosen."""
        out, rows = np.zeros((4, len(self.cells))), self._rows([-_ACROSS] * 2, [_ACROSS + 1] * 2)
        fixed, sources = (
            (table.tables, table.bits, self.radius**2),
            (self.y, self.weights, self.starts),
        )
        task = lambda part: _sums(*fixed, self.x, self.cells, chosen[part], *sources, rows, out)
        run_tasks(task, spans(len(chosen), 2048))
        return out[3 - self.size :]

    def crowds(self, most: float, least: float) -> Iterator[tuple[Array, Array]]:
        """Groups of points that each have more than the `most` sources around, and those sources.

        A group has at `least` so many such pairs. Both are given by their sorted numbers.
        """
        from scipy.ndimage import uniform_filter

        held, side = np.diff(self.starts).reshape(self.counts), 2 * _ACROSS + 1
        if held.max() * side**self.size <= most:
            return
        around = uniform_filter(held.astype(float), side).ravel()[self.cells] * side**self.size
        crowded = np.flatnonzero(around > most)
        places = np.array(np.unravel_index(self.cells[crowded], self.counts))
        blocks = np.ravel_multi_index(places // _BLOCK, self.counts)
        order = np.argsort(blocks, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
            if around[crowded[group]].sum() >= least:
                own = places[:, group]
                lows, highs = own.min(1) - _ACROSS, own.max(1) + _ACROSS + 1
                rows = self._rows(lows.tolist(), highs.tolist())
                ranges = map(np.arange, self.starts[rows + lows[-1]], self.starts[rows + highs[-1]])
                yield crowded[group], np.concatenate(list(ranges))


def _in_three(x: Array, order: Array) -> Array:
    """The columns in this order, below rows of zeros for the missing coordinates."""
    whole = np.zeros((3, len(order)))
    np.take(x, order, axis=1, out=whole[3 - len(x) :], mode="clip")
    return whole
