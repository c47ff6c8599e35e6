"""The times at which a run is saved."""

from collections.abc import Sized

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array


def as_times(times: ArrayLike, start: float = 0.0) -> Array:
    """Check users' times. A single number means 101 even frames from `start` up to it."""
    if isinstance(times, str | bool) or times is None:
        raise TypeError(f"times must be an end time or a list of times, but it is {times!r}.")
    if not isinstance(times, Sized) or getattr(times, "ndim", 1) == 0:
        if (end := checks.number(times, "The end time", above=0)) <= start:
            raise _before_the_start(end, start)
        return np.linspace(start, end, 101)
    values = checks.array(times, "times")
    if values.ndim > 1 or not len(values):
        raise ValueError(f"times must be a flat list of one or more, but has shape {values.shape}.")
    if (gaps := np.diff(values)).min(initial=1) <= 0:
        k = int((gaps <= 0).argmax())
        raise ValueError(
            f"times must increase, but {values[k]:g} is followed by {values[k + 1]:g}. "
            "Sort them and remove repeats."
        )
    if values[0] < start * (1 - 1e-12):  # Less is round-off, as between 0.3 and 3 * 0.1.
        raise _before_the_start(values[0], start)
    return values.copy()


def _before_the_start(time: float, start: float) -> ValueError:
    if not start:
        return ValueError(f"A run starts at 0, but times has {time:g}. Use times from 0 on.")
    return ValueError(
        f"times has {time:g}, which is {'before' if time < start else 'not after'} the start: the "
        f"run given as start ends at t = {start:g}. Both are on one clock, so add {start:g}."
    )


def thinned(times: Array, most: int = 11) -> Array:
    """Every so many of the times, counted back from the last, so that `most` at most remain."""
    return times[::-1][:: -(-len(times) // most)][::-1]


def without_slivers(elapsed: Array) -> Array:
    """Times since the start, with any that only round-off parts from the last made equal to it."""
    reached = elapsed.copy()
    close = np.diff(elapsed, prepend=0.0) <= 1e-12 * elapsed + 1e-30 * elapsed[-1]
    for k in np.flatnonzero(close):
        reached[k] = reached[k - 1] if k else 0.0
    return reached
