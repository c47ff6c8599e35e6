"""The Hermite coefficients of z -> sigma(r z), as smooth functions of the norm r."""

import numpy as np
from numpy.polynomial import chebyshev

from wgf._base.checks import Array
from wgf.special.activations import Activation
from wgf.special.hermite import hermite_sums

_NODES = chebyshev.chebpts1(24)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_FIRST = 2.0**-5
_PER_OCTAVE = 4
_LARGEST = 1e4
MOST_TERMS = 1024


class RadialSeries:
    """Tables, built on demand for each range of r, of c_k(r) = E[sigma(rG) h_k(G)].

    They hold e_k = E[sigma'(rG) h_k(G)], from which c_k = r e_(k-1) / sqrt(k) keeps its
    relative accuracy as r goes to 0, and dc_k/dr = sqrt(k + 1) e_(k+1) + sqrt(k) e_(k-1).
    """

    def __init__(self, activation: Activation) -> None:
        self.activation = activation
        self._panels: dict[int, Array] = {}

    def _exact(self, r: float) -> Array:
        z, weights = self.activation.rule(r, MOST_TERMS)
        value, slope = self.activation(r * z), self.activation.derivative(r * z)
        head = weights @ value, weights @ value**2, weights @ (value * slope * z)
        return np.concatenate([head, hermite_sums(z, weights * slope, MOST_TERMS + 1)])

    @staticmethod
    def _ends(panel: int) -> tuple[float, float]:
        high = _FIRST * 2 ** (panel / _PER_OCTAVE)
        return (high * 2 ** (-1 / _PER_OCTAVE) if panel else 0.0), high

    def _panel(self, panel: int) -> Array:
        if panel not in self._panels:
            low, high = self._ends(panel)
            rows = np.array([self._exact(low + (high - low) * (1 + u) / 2) for u in _NODES])
            sizes = np.abs(rows[:, 3:]).max(0)
            count = len(np.trim_zeros(sizes > 1e-11 * sizes.max(), "b"))
            self._panels[panel] = _TO_CHEBYSHEV @ rows[:, : 3 + count]
        return self._panels[panel]

    def __call__(self, r: Array) -> tuple[Array, Array, Array, Array]:
        """c and dc/dr, shape (K, n) with K a multiple of 4; E[sigma(rG)^2] and half its slope.

        Norms beyond 10^4, which only a diverging run reaches, give NaN.
        """
        valid = r < _LARGEST
        octaves = np.log2(np.where(valid, np.maximum(r, _FIRST), _FIRST) / _FIRST)
        index = np.ceil(_PER_OCTAVE * octaves).astype(int)
        tables = {panel: self._panel(panel) for panel in np.unique(index).tolist()}
        count = min(MOST_TERMS, -(-(max(t.shape[1] for t in tables.values()) - 2) // 4) * 4)
        rows = np.zeros((count + 4, len(r)))
        for panel, table in tables.items():
            (low, high), inside = self._ends(panel), index == panel
            u = (2 * np.where(valid, r, np.nan)[inside] - low - high) / (high - low)
            rows[: table.shape[1], inside] = table.T @ chebyshev.chebvander(u, len(_NODES) - 1).T
        e, root = rows[3:], np.sqrt(np.arange(1.0, count + 1))[:, None]
        series = np.concatenate([rows[:1], e[: count - 1] * (r / root[:-1])])
        slopes = root * e[1:]
        slopes[1:] += root[:-1] * e[: count - 1]
        return series, slopes, rows[1], rows[2]
