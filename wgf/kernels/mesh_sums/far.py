"""The smooth part of a sum: spreading to a mesh, a convolution by the FFT, and gathering."""

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import run_tasks, spans
from wgf.kernels.convolution import convolved
from wgf.kernels.mesh_sums.splines import ORDER, gather, spread, symbol

#: Undoing the splines' blur reaches this many nodes, to round-off.
_REACH = 48


class Layout(NamedTuple):
    """For each axis: the spacing, the nodes in use, the FFT's length, and whether it wraps."""

    spacings: tuple[float, ...]
    shape: tuple[int, ...]
    lengths: tuple[int, ...]
    rings: tuple[bool, ...]

    @classmethod
    def of(cls, spacing: float, extents: Array, periods: Array, reach: float) -> "Layout":
        """For a kernel that ends at `reach`. Few lengths are used, so that spectra can be kept."""
        axes = []
        for extent, period in zip(extents.tolist(), periods.tolist()):
            if period:
                length = _rounded(max(period / spacing, 2 * ORDER))
                axes.append((period / length, length + ORDER, length, True))
            else:
                count = int(extent / spacing) + ORDER + 2
                length = _rounded(count + min(count, reach / spacing + 2 * ORDER))
                axes.append((spacing, count, length, False))
        return cls(*zip(*axes))


def _rounded(count: float) -> int:
    """Up to 4, 5, 6 or 7 times a power of 2."""
    unit = 2 ** (int(math.log2(count)) - 2)
    return unit * math.ceil(count / unit)


def spectrum(kernel: Callable[[Array], Array], layout: Layout) -> Array:
    """That of a function of the distance, with the blur of spreading and of gathering undone."""
    from scipy import fft

    halves = [length // 2 + 1 for length in layout.lengths]
    counts = [half + _REACH * (not ring) for half, ring in zip(halves, layout.rings)]
    squares = ((h * np.arange(count)) ** 2 for h, count in zip(layout.spacings, counts))
    values = kernel(np.sqrt(reduce(np.add.outer, squares)))
    for half, count in zip(halves, counts):  # Each turn makes the first axis the last.
        values = np.moveaxis(values, 0, -1)
        values = fft.dct(values, 1) / symbol(np.linspace(0, np.pi, count)) ** 2
        if count > half:  # The margin keeps the mirror at its end away from the offsets in use.
            values = fft.dct(fft.idct(values, 1)[..., :half], 1)
    mirrored = [np.minimum(np.arange(n), n - np.arange(n)) for n in layout.lengths[:-1]]
    return values[np.ix_(*mirrored, np.arange(halves[-1]))]


def far_sum(waves: Array, layout: Layout, low: Array, x: Array, y: Array, weights: Array) -> Array:
    """At the columns of x, the gradient and the value of the sum over those of y.

    The mesh has its nodes at multiples of the spacing, so that it stays put while atoms move.
    """
    spacings = np.array(layout.spacings)[:, None]
    origin = np.floor(low[:, None] / spacings) * spacings
    sources = np.maximum((y - origin) / spacings, 0)
    points = sources if x is y else np.maximum((x - origin) / spacings, 0)
    padded = (1,) * (3 - len(x)) + layout.shape

    def part(rows: slice) -> Array:
        spread(sources, weights, rows.start, rows.stop, mesh := np.zeros(padded))
        return mesh.reshape(layout.shape)

    tasks = 2 if len(weights) > max(math.prod(layout.shape) / 4, 10_000) else 1
    mesh = reduce(np.add, run_tasks(part, spans(len(weights), -(-len(weights) // tasks))))
    for k in np.flatnonzero(layout.rings).tolist():
        mesh, over = np.split(mesh, [layout.lengths[k]], k)
        mesh.swapaxes(0, k)[:ORDER] += over.swapaxes(0, k)
    mesh = convolved(mesh, waves, layout.lengths)
    mesh = (
        np.pad(mesh, [(0, ORDER * ring) for ring in layout.rings], "wrap")
        if any(layout.rings)
        else mesh
    )
    mesh, out = np.ascontiguousarray(mesh).reshape(padded), np.empty((len(x) + 1, x.shape[1]))
    run_tasks(
        lambda rows: gather(points, rows.start, rows.stop, mesh, out), spans(x.shape[1], 8192)
    )
    out[:-1] /= spacings
    return out
