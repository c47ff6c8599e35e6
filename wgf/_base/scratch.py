"""Working memory, which each thread keeps, since fresh pages cost as much as a short sum."""

import math
import threading

import numpy as np

from wgf._base.checks import Array

#: Larger buffers are not kept. This many numbers have 32 MB.
_MOST_KEPT = 2**22
#: For each name, the memory and the array that was last made of it.
_kept = threading.local()
_EMPTY = np.empty(0), np.empty(0)


def scratch(name: str, *shape: int) -> Array:
    """An array of any contents, valid until this thread next asks for that `name`.

    It starts on a cache line, so that no vector straddles two.
    """
    buffers = vars(_kept)
    flat, last = buffers.get(name, _EMPTY)
    if last.shape == shape:
        return last
    if len(flat) < (size := math.prod(shape)):
        flat = np.empty(size + 8)
        flat = flat[-flat.ctypes.data // 8 % 8 :]
    array = flat[:size].reshape(shape)
    if size <= _MOST_KEPT:
        buffers[name] = flat, array
    return array
