"""The places where a function of one variable needs care: its narrow features and its kinks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.numerics.piecewise import Piecewise

_NONE = np.empty(0)


class Features(NamedTuple):
    """A feature is a peak or a dip of the slope, so a bump has two and a step has one.

    Attributes
    ----------
    places, widths, heights
        Of each feature: where it is, its width at half its prominence, and what it adds to the
        function. The places are sorted.
    kinks, turns
        Where the slope jumps, and by how much it rises there.
    """

    places: Array = _NONE
    widths: Array = _NONE
    heights: Array = _NONE
    kinks: Array = _NONE
    turns: Array = _NONE

    def scales(self, temperature: float) -> Array:
        """The length on which each feature shapes a density, or infinity if it hardly does.

        In a well much deeper than T, that is the width of the Gibbs state.
        """
        if not temperature:
            return self.widths
        depths = self.heights / temperature
        return np.where(depths > 0.05, self.widths / np.sqrt(np.maximum(depths, 1)), np.inf)


def joined(parts: Sequence[Features]) -> Features:
    """The features of a sum of functions."""
    places, widths, heights, kinks, turns = map(np.concatenate, zip(Features(), *parts))
    order, along = places.argsort(), kinks.argsort()
    return Features(places[order], widths[order], heights[order], kinks[along], turns[along])


def features_of(table: Piecewise, periodic: bool = False) -> Features:
    """Features are kept down to a millionth of the table's length, since a cusp has any width."""
    edges, length = table.edges, float(np.ptp(table.edges))
    x = (edges[:-1, None] + np.diff(edges)[:, None] * (np.arange(4) + 0.5) / 4).ravel()
    values, slopes = table(x)
    rises = np.diff(slopes)
    moving = np.flatnonzero(np.abs(rises) > 1e-7 * (np.abs(slopes[1:]) + np.median(np.abs(slopes))))
    peaks = moving[1:][np.diff(np.sign(rises[moving])) != 0].tolist()
    found = []
    for left, peak, right in zip([0, *peaks], peaks, [*peaks[1:], len(x) - 1]):
        drops = np.abs(slopes[left : right + 1] - slopes[peak])
        prominence, near, k = min(drops[0], drops[-1]), x[left : right + 1], peak - left
        low = np.interp(prominence / 2, drops[k::-1], near[k::-1])
        width = np.interp(prominence / 2, drops[k:], near[k:]) - low
        felt = prominence > 1e-2 * abs(slopes[peak])
        if (
            felt
            and width > 1e-6 * length
            and prominence * width > 1e-8 * (abs(values[peak]) + 1e-6)
        ):
            found.append((low + width / 2, width, prominence * width))
    places, widths, heights = np.array(sorted(found)).reshape(-1, 3).T
    return Features(places, widths, heights, *_kinks(table, periodic))


def _kinks(table: Piecewise, periodic: bool) -> tuple[Array, Array]:
    low, high = table.edges[[0, -1]]
    kinks, gap = table.kinks, 1e-8 * (high - low)
    kinks = kinks[np.diff(kinks, prepend=-np.inf) > gap]  # A sliver has a kink at either end.
    turns = table(kinks + gap)[1] - table(kinks - gap)[1]
    first, last = table(np.array([low, high]))[1]
    if periodic and abs(first - last) > 1e-6 * np.abs(table(table.edges)[1]).max() + 1e-9:
        return np.append(low, kinks), np.append(first - last, turns)
    return kinks, turns
