"""What cutting the Hermite series of neurons may do to a risk.

The last terms of a cut series stand for its whole tail. That is exact for two equal neurons, and
of no account for two whose cosine has died away by then. The error lies between.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import spans
from wgf.activations.radial import Expansion


class Tails(NamedTuple):
    """Neurons whose series are cut at `terms`.

    Attributes
    ----------
    sizes
        The norm of each one's tail, times the size of its weight.
    directions
        Unit vectors.
    shapes
        Rows (log r, b / r). Neurons of one activation have the same tail where these agree.
    mirrored
        Whether the last terms are right for an opposite neuron too.
    """

    terms: int
    sizes: Array
    directions: Array
    shapes: Array
    mirrored: bool

    @classmethod
    def of(cls, c: Array, terms: int, r: Array, u: Array, weights: Array, unit: bool) -> "Tails":
        """From coefficients with a column for each neuron, or one for all.

        Those of `unit` neurons end in a term for each parity, and others in one of odd degree.
        """
        sizes = np.linalg.norm(c[terms - 1 - unit :], axis=0) * np.abs(weights)
        odd = np.abs(c[terms // 2 :: 2]).max(initial=0) <= 1e-9 * np.abs(c).max()
        shapes = np.column_stack([np.log(r), np.zeros(len(r))])
        return cls(terms, sizes, u, shapes, bool(unit or odd))

    @classmethod
    def of_units(cls, series: Array, u: Array, weights: Array) -> "Tails":
        """Of unit neurons, which share a series."""
        return cls.of(series[:, None], len(series), np.ones(len(u)), u, weights, True)

    @classmethod
    def of_free(
        cls, expansion: Expansion, r: Array, u: Array, b: Array | None, weights: Array
    ) -> "Tails":
        """Of neurons of any norm and bias."""
        tails = cls.of(expansion(r, None, b).c, expansion.terms, r, u, weights, False)
        tails.shapes[:, 1] = 0.0 if b is None else b / r
        return tails

    def against(self, others: "Tails", alike: bool = True) -> float:
        """A bound on the error in the sum over all pairs. `alike`: they have one activation."""
        mine, theirs, total = np.flatnonzero(self.sizes), np.flatnonzero(others.sizes), 0.0
        for part in spans(len(mine) * bool(len(theirs)), 256):
            rows = mine[part]
            cosines = self.directions[rows] @ others.directions[theirs].T
            i, j = np.nonzero(np.abs(cosines) > np.exp(-25 / self.terms))
            cosines, i, j = cosines[i, j], rows[i], theirs[j]
            power = np.minimum(np.abs(cosines), 1) ** self.terms
            unequal = np.abs(self.shapes[i] - others.shapes[j]).sum(1) * self.terms**0.5
            unequal += (not alike) | ((cosines < 0) & (not self.mirrored))
            total += self.sizes[i] * others.sizes[j] @ (power * np.minimum(unequal + 1 - power, 1))
        return float(total)

    def in_pairs(self) -> float:
        """The bound for half the sum of these neurons against themselves."""
        return self.against(self) / 2
