"""A few frames that stand for the many of a run, so that one companion stays cheap."""

import numpy as np

from wgf._base.checks import Array
from wgf.files.record import Record

#: About this many are evenly spaced, and as many more lie where the quantities change.
_EACH = 6


def telling_frames(record: Record) -> Array:
    """The indices of the first frames, of the last, and of some between."""
    count = len(record.table)
    if count <= 3 * _EACH:
        return np.arange(count)
    changes = _changes(record)
    shares = changes / (changes.sum(0) + 1e-300)
    way = np.append(0, np.cumsum(shares.max(1)))
    levels = (np.arange(_EACH) + 0.5) / _EACH * way[-1]
    even = np.linspace(0, count - 1, _EACH).round().astype(int)
    return np.unique([1, *even, *way.searchsorted(levels)])


def filled_in(bars: Array, frames: Array, record: Record) -> Array:
    """Bars at every frame, from those at some. The rows are on the last axis but one.

    A frame takes the larger of its neighbours' bars. An error in timing shows where a quantity
    moves quickly, so it takes more if it moves more quickly than both of them do.
    """
    count, width = record.values.shape
    if len(frames) == count:
        return bars
    everywhere = np.arange(count)
    before, after = frames.searchsorted(everywhere, "right") - 1, frames.searchsorted(everywhere)
    filled = np.fmax(bars[..., before, :], bars[..., after, :])
    rates = _changes(record) / np.diff(record.columns.time)[:, None]
    rates = np.fmax(np.vstack([rates[:1], rates]), np.vstack([rates, rates[-1:]]))
    beside = np.fmax(rates[frames[before]], rates[frames[after]])
    filled[..., :width] *= np.clip(rates / (beside + 1e-300), 1, 10)
    return np.concatenate([filled, bars[..., len(frames) :, :]], axis=-2)


def _changes(record: Record) -> Array:
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.abs(np.diff(record.values, axis=0)), posinf=0)
