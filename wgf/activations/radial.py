"""The Hermite coefficients of z -> sigma(r z), as smooth functions of the norm r."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from wgf._base.checks import Array
from wgf._base.threads import serial_blas
from wgf.activations.activation import Activation
from wgf.numerics.gegenbauer import polynomials
from wgf.numerics.hermite import hermite_sums

_NODES = chebyshev.chebpts1(24)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_FIRST = 2.0**-5
_PER_OCTAVE = 4
#: Norms beyond this, which only a diverging run reaches, give NaN.
LARGEST = 1e4
#: The terms of a series for free neurons, unless they are seen to need more.
USUAL_TERMS = 1024


class Series(NamedTuple):
    """The coefficients c_k of n neurons, shape (K, n), and the mean of each one's square, (n,).

    `slopes` holds the derivatives of c in r, and then in b if there is a bias. `halves` holds half
    those of `square`.
    """

    c: Array
    slopes: Array
    square: Array
    halves: Array


class Expansion(ABC):
    """c_k = E[sigma(rG + b) h_k(G)], for k below `terms`, which is a multiple of 4.

    They come from e_k = E[sigma'(rG + b) h_k(G)], so that c_k = r e_(k-1) / sqrt(k) keeps its
    relative accuracy as r goes to 0. Also dc_k/dr = sqrt(k + 1) e_(k+1) + sqrt(k) e_(k-1), and
    dc_k/db = e_k. The last of `terms` takes the weight of all that would follow.
    """

    def __init__(self, activation: Activation, terms: int = USUAL_TERMS) -> None:
        self.activation, self.terms = activation, terms

    @abstractmethod
    def __call__(self, r: Array, most: int | None = None, b: Array | None = None) -> Series:
        """About `most` terms, in a multiple of 4, or fewer if the rest are negligible."""

    def _assembled(self, r: Array, mean: Array, square: Array, halves: Array, e: Array) -> Series:
        count = len(e) - 1
        root = np.sqrt(np.arange(1.0, count + 1))[:, None]
        c, slopes = np.empty((count, len(r))), np.empty((len(halves), count, len(r)))
        c[0], c[1:] = mean, e[: count - 1] * (r / root[:-1])
        slopes[0], slopes[1:] = root * e[1:], e[:count]
        slopes[0, 1:] += root[:-1] * e[: count - 1]
        if count == self.terms:
            rest = square - np.einsum("ki,ki->i", c[:-1], c[:-1])
            change = halves - np.einsum("ki,pki->pi", c[:-1], slopes[:, :-1])
            real = rest > 1e-10 * square
            c[-1, real] = np.sqrt(rest[real])
            slopes[:, -1, real] = change[:, real] / c[-1, real]
        return Series(c, slopes, square, halves)


class RadialSeries(Expansion):
    """With no bias and the usual terms at most, from tables that are built for each range of r."""

    def _exact(self, r: float) -> Array:
        z, weights = self.activation.rule(r, USUAL_TERMS)
        value, slope = self.activation(r * z), self.activation.derivative(r * z)
        head = weights @ value, weights @ value**2, weights @ (value * slope * z)
        return np.concatenate([head, hermite_sums(z, weights * slope, USUAL_TERMS + 1)])

    @staticmethod
    def _ends(panel: Any) -> tuple[Any, Any]:
        high = _FIRST * 2 ** (panel / _PER_OCTAVE)
        return high * 2 ** (-1 / _PER_OCTAVE) * (panel > 0), high

    def _panel(self, panel: int) -> Array:
        if panel not in self.activation.panels:
            low, high = self._ends(panel)
            rows = np.array([self._exact(low + (high - low) * (1 + u) / 2) for u in _NODES])
            sizes = np.abs(rows[:, 3:]).max(0)
            count = len(np.trim_zeros(sizes > 1e-11 * sizes.max(), "b"))
            table = np.einsum("ij,jk->ik", _TO_CHEBYSHEV, rows[:, : 3 + count])
            self.activation.panels[panel] = table
        return self.activation.panels[panel]

    def __call__(self, r: Array, most: int | None = None, b: Array | None = None) -> Series:
        valid = r < LARGEST
        octaves = np.log2(np.where(valid, np.maximum(r, _FIRST), _FIRST) / _FIRST)
        index = np.ceil(_PER_OCTAVE * octaves).astype(int)
        tables = {panel: self._panel(panel) for panel in np.unique(index).tolist()}
        needed = max(table.shape[1] for table in tables.values()) - 2
        count = -(-min(most or needed, needed, self.terms) // 4) * 4
        low, high = self._ends(index)
        u = np.where(valid, np.clip((2 * r - low - high) / (high - low), -1, 1), np.nan)
        basis, rows = polynomials(u, 2, len(_NODES)), np.zeros((count + 4, len(r)))
        with serial_blas():
            for panel, table in tables.items():
                inside, table = np.flatnonzero(index == panel), table[:, : count + 4]
                rows[: table.shape[1], inside] = table.T @ basis[:, inside]
        return self._assembled(r, rows[0], rows[1], rows[2:3], rows[3:])


def terms_for(cosine: float) -> int:
    """The degree beyond which powers of this cosine are negligible."""
    return int(4 - 32 / np.log(min(cosine, 1 - 1e-6) if cosine > 1e-3 else 1e-3))
