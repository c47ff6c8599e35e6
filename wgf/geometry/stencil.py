"""Compiled passes over the cells of a mesh of any dimension, held as a flat array and its shape."""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, in_place_kernel


@helper
def stride_of(shape: Array, axis: int) -> int:
    """How far apart two neighbours along an axis lie in the flat array."""
    stride = 1
    for k in range(axis + 1, len(shape)):
        stride *= shape[k]
    return stride


@helper
def shift(values: Array, shape: Array, axis: int, ahead: bool, out: Array) -> None:
    """Fill in the value of the next cell along an axis, or of the one before, round a ring."""
    stride = stride_of(shape, axis)
    block = stride * shape[axis]
    source, target = (values[stride:], out) if ahead else (values, out[stride:])
    for i in range(len(values) - stride):
        target[i] = source[i]
    for first in range(0, len(values), block):
        for i in range(first, first + stride):
            last = i + block - stride
            out[last if ahead else i] = values[i if ahead else last]


@helper
def close_last_faces(values: Array, shape: Array, axis: int) -> None:
    """Set to 0 the values at the faces along an axis that would close its rings."""
    stride = stride_of(shape, axis)
    for first in range(stride * (shape[axis] - 1), len(values), stride * shape[axis]):
        for i in range(first, first + stride):
            values[i] = 0.0


def ranges_above(masses: Array, least: float) -> list[list[int]]:
    """Along each axis, the first cell whose mass is above `least`, and one past the last."""
    ranges = np.empty((masses.ndim, 2), np.int64)
    _fill_ranges(masses.ravel(), np.array(masses.shape), least, ranges)
    return ranges.tolist()


@in_place_kernel
def _fill_ranges(masses: Array, shape: Array, least: float, ranges: Array) -> None:
    n, axes = shape[-1], len(shape)
    for k in range(axes):
        ranges[k, 0], ranges[k, 1] = shape[k], 0
    for row in range(len(masses) // n):
        cells, low, high = masses[row * n : (row + 1) * n], 0, n
        while low < n and cells[np.uint64(low)] <= least:
            low += 1
        while high > low and cells[np.uint64(high - 1)] <= least:
            high -= 1
        rest = row
        for k in range(axes - 1, -1 if low < high else axes, -1):
            ranges[k, 0], ranges[k, 1] = min(ranges[k, 0], low), max(ranges[k, 1], high)
            rest, low = divmod(rest, shape[k - 1])
            high = low + 1
