"""A function of the squared distance as a table, and its sum over pairs of atoms.

Each octave of s = r^2 is cut into equal panels, so the leading bits of the float s are the index of
its panel. A power or a logarithm then looks the same in every octave, and a quintic on each panel
gives it to round-off from r = 1e-18 to 1e9, with no logarithm taken.
"""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, in_place_kernel, kernel
from wgf._base.threads import run_tasks, spans

_LOWEST, _HIGHEST = -120, 60
_BLOCK = 512
_NODES = (1 - np.cos(np.pi * np.arange(6) / 5)) / 2
_TO_POWERS = np.linalg.inv(np.vander(_NODES, increasing=True)).T


@helper
def place(bits: int, s: float) -> tuple[int, float]:
    """The row of a table, and the place in it from 0 to 1. Row 0 is for atoms that touch."""
    whole, rest = np.float64(s).view(np.int64), 52 - bits
    row = (whole >> rest) - ((1023 + _LOWEST) << bits) + 1
    row = min(max(row, np.int64(0)), np.int64((_HIGHEST - _LOWEST) << bits))
    fraction = ((whole << bits) & 0xFFFFFFFFFFFFF) | 0x3FF0000000000000
    return row, np.int64(fraction).view(np.float64) - 1 + 0 * s  # type: ignore[return-value]


@helper
def _polynomials(table: Array, rows: Array, t: Array, out: Array) -> None:
    for j in range(len(out)):
        k, u = rows[j], t[j]
        high = table[k, 3] + u * (table[k, 4] + u * table[k, 5])
        out[j] = table[k, 0] + u * (table[k, 1] + u * (table[k, 2] + u * high))


@in_place_kernel
def _evaluate(tables: Array, bits: int, s: Array, values: Array, slopes: Array) -> None:
    for j in range(len(s)):
        row, u = place(bits, s[j])
        value = slope = 0.0
        for n in range(5, -1, -1):
            value, slope = value * u + tables[0, row, n], slope * u + tables[1, row, n]
        values[j], slopes[j] = value, slope


@kernel
def _sums(
    tables: Array,
    bits: int,
    periods: Array,
    geodesic: bool,
    x: Array,
    y: Array,
    weights: Array,
    share: tuple[int, int, int],
    mutual: bool,
    out: Array,
) -> None:
    """Add to `out` the gradients at the columns ``range(*share)`` of x; and values, in a last row.

    With `mutual`, x is y, and each pair is visited once. Sources go in blocks that stay in cache.
    """
    size, count = y.shape
    gaps, s, t = np.empty((size, _BLOCK)), np.empty(_BLOCK), np.empty(_BLOCK)
    terms, rows = np.empty(_BLOCK), np.empty(_BLOCK, np.uint64)
    for start in range(0, count, _BLOCK):
        theirs = weights[start:]
        for i in range(*share):
            n = min(_BLOCK, (i if mutual else count) - start)
            if n <= 0:
                continue
            for k in range(size):
                gap, others, own, period = gaps[k], y[k, start:], x[k, i], periods[k]
                turns = 1 / period if period else 0.0
                for j in range(n):
                    z = own - others[j]
                    z = z - period * np.rint(z * turns) if period else z
                    gap[j], s[j] = z, z * z + s[j] if k else z * z
            for j in range(n if geodesic else 0):
                s[j] = (2 * np.arcsin(min(np.sqrt(s[j]) / 2, 1.0))) ** 2
            for j in range(n):
                rows[j], t[j] = place(bits, s[j])
            _polynomials(tables[1], rows, t, terms[:n])
            for j in range(n if geodesic else 0):  # The derivative of angle^2 in chord^2.
                angle = np.sqrt(s[j])
                terms[j] *= angle / (np.sin(angle) + 2e-8 * (angle > 3) + 1e-300)
            mine = weights[i] if mutual else 0.0
            for k in range(size):
                total, gap, result = 0.0, gaps[k], out[k, start if mutual else 0 :]
                for j in range(n):
                    total += theirs[j] * terms[j] * gap[j]
                for j in range(n if mutual else 0):
                    result[j] -= 2 * mine * terms[j] * gap[j]
                out[k, i] += 2 * total
            if len(out) > size:
                _polynomials(tables[0], rows, t, terms[:n])
                total, result = 0.0, out[size, start if mutual else 0 :]
                for j in range(n):
                    total += theirs[j] * terms[j]
                for j in range(n if mutual else 0):
                    result[j] += mine * terms[j]
                out[size, i] += total


def _panels(bits: int) -> tuple[Array, Array]:
    """Where each starts, and its width."""
    octaves = np.repeat(2.0 ** np.arange(_LOWEST, _HIGHEST), 2**bits)
    widths = octaves / 2**bits
    return octaves + widths * np.resize(np.arange(2**bits), len(widths)), widths


def _fitted(values: Array) -> Array:
    """The quintic through each row of values at the nodes."""
    with np.errstate(all="ignore"):
        powers = (values - values[:, :1]) @ _TO_POWERS
    powers[:, 0] = values[:, 0]
    return powers


class OctaveTable:
    """A function of the distance r, on 2^bits panels in each octave of r^2."""

    def __init__(self, function: Callable[[Array], Array], bits: int = 5) -> None:
        starts, widths = _panels(bits)
        with np.errstate(all="ignore"):
            values = function(np.sqrt(starts[:, None] + widths[:, None] * _NODES).ravel())
            powers = _fitted(values.reshape(len(starts), -1))
            slopes = np.roll(powers * np.arange(6), -1, axis=1) / widths[:, None]
        slopes[:, -1] = 0
        #: The polynomials of the value and of its derivative in s. Both are 0 where atoms touch.
        self.tables = np.pad([powers, slopes], ((0, 0), (1, 0), (0, 0)))
        #: A distance in each panel, at which the table is not exact.
        self.between_nodes, self.bits = np.sqrt(starts + 0.47 * widths), bits

    def take_slopes(self, derivative: Callable[[Array], Array], reach: float) -> None:
        """Fit the slopes to the exact derivative in r, on each panel within `reach`.

        Those that come from the values lose three digits.
        """
        starts, widths = _panels(self.bits)
        rows = np.flatnonzero(starts + widths <= reach * reach)
        r = np.sqrt(starts[rows, None] + widths[rows, None] * _NODES)
        powers = _fitted(derivative(r) / (2 * r))
        known = np.isfinite(powers).all(1)
        self.tables[1, 1 + rows[known]] = powers[known]

    def __call__(self, r: Array) -> tuple[Array, Array]:
        """The value and its derivative in r, which is odd."""
        s = np.square(r, dtype=np.float64).ravel()
        values, slopes = np.empty((2, len(s)))
        _evaluate(self.tables, self.bits, s, values, slopes)
        return values.reshape(np.shape(r)), 2 * r * slopes.reshape(np.shape(r))

    def sums(
        self,
        points: Array | None,
        sources: Array,
        weights: Array,
        periods: Array,
        geodesic: bool,
        values: bool = True,
    ) -> tuple[Array, Array]:
        """The weighted sum over the sources and its gradient, at `points` or at the sources.

        A period of 0 means none. With `geodesic`, the distance is the angle between unit vectors.
        Without `values`, the sum itself is left empty.
        """
        columns = lambda x: np.ascontiguousarray(x.reshape(len(x), len(periods)).T)
        y, shape = columns(sources), (sources if points is None else points).shape
        x, weights = y if points is None else columns(points), np.ascontiguousarray(weights)
        count, table = x.shape[1], (self.tables, self.bits, periods, geodesic, x, y, weights)

        def task(share: tuple[int, int, int], out: Array) -> Array:
            _sums(*table, share, points is None, out)
            return out

        if points is None:  # Interleaved rows make equal tasks, each with its own totals.
            parts = int(np.clip(count // 150, 1, 4))
            fresh = lambda k: task((k, count, parts), np.zeros((len(x) + values, count)))
            out = np.sum(run_tasks(fresh, range(parts)), axis=0)
        else:
            out, blocks = (
                np.zeros((len(x) + values, count)),
                spans(count, 1 + 2**17 // len(weights)),
            )
            run_tasks(lambda rows: task((rows.start, rows.stop, 1), out), blocks)
        return out[len(x) :].ravel(), np.ascontiguousarray(out[: len(x)].T).reshape(shape)
