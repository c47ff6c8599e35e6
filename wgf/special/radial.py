"""The Hermite coefficients of z -> sigma(r z), as smooth functions of the norm r."""

from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from wgf._base.checks import Array
from wgf._base.threads import serial_blas
from wgf.special.activations import Activation
from wgf.special.gegenbauer import polynomials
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
    def _ends(panel: Any) -> tuple[Any, Any]:
        high = _FIRST * 2 ** (panel / _PER_OCTAVE)
        return high * 2 ** (-1 / _PER_OCTAVE) * (panel > 0), high

    def _panel(self, panel: int) -> Array:
        if panel not in self._panels:
            low, high = self._ends(panel)
            rows = np.array([self._exact(low + (high - low) * (1 + u) / 2) for u in _NODES])
            sizes = np.abs(rows[:, 3:]).max(0)
            count = len(np.trim_zeros(sizes > 1e-11 * sizes.max(), "b"))
            self._panels[panel] = np.einsum("ij,jk->ik", _TO_CHEBYSHEV, rows[:, : 3 + count])
        return self._panels[panel]

    def __call__(self, r: Array, most: int = MOST_TERMS) -> tuple[Array, Array, Array, Array]:
        """c and dc/dr, shape (K, n); E[sigma(rG)^2], and half its derivative in r.

        K is a multiple of 4: about `most`, or fewer if the rest are negligible. Norms beyond 10^4,
        which only a diverging run reaches, give NaN.
        """
        valid = r < _LARGEST
        octaves = np.log2(np.where(valid, np.maximum(r, _FIRST), _FIRST) / _FIRST)
        index = np.ceil(_PER_OCTAVE * octaves).astype(int)
        tables = {panel: self._panel(panel) for panel in np.unique(index).tolist()}
        needed = max(table.shape[1] for table in tables.values()) - 2
        count = -(-min(most, needed, MOST_TERMS) // 4) * 4
        low, high = self._ends(index)
        u = np.where(valid, np.clip((2 * r - low - high) / (high - low), -1, 1), np.nan)
        basis, rows = polynomials(u, 2, len(_NODES)), np.zeros((count + 4, len(r)))
        with serial_blas():
            for panel, table in tables.items():
                inside, table = np.flatnonzero(index == panel), table[:, : count + 4]
                rows[: table.shape[1], inside] = table.T @ basis[:, inside]
        e, root = rows[3:], np.sqrt(np.arange(1.0, count + 1))[:, None]
        series = np.concatenate([rows[:1], e[: count - 1] * (r / root[:-1])])
        slopes = root * e[1:]
        slopes[1:] += root[:-1] * e[: count - 1]
        if count == MOST_TERMS:  # The last term takes the weight of all that would follow.
            rest = rows[1] - np.einsum("ki,ki->i", series[:-1], series[:-1])
            change = rows[2] - np.einsum("ki,ki->i", series[:-1], slopes[:-1])
            real = rest > 1e-10 * rows[1]
            series[-1, real] = np.sqrt(rest[real])
            slopes[-1, real] = change[real] / series[-1, real]
        return series, slopes, rows[1], rows[2]

    def tails(self, r: Array) -> Array:
        """The size of what the last of `MOST_TERMS` terms stands for, at each norm."""
        needs = lambda norm: len(self(np.array([norm]))[0])
        return np.abs(self(r)[0][-1]) if needs(r.max()) == MOST_TERMS else np.zeros(len(r))


def terms_for(cosine: float) -> int:
    """The degree beyond which powers of this cosine are negligible."""
    return int(4 - 32 / np.log(min(cosine, 1 - 1e-6) if cosine > 1e-3 else 1e-3))
