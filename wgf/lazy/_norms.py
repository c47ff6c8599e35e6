"""The predicted error where inputs differ in norm.

The usual formula has one effective ridge for all inputs. But an input enters a fit with the ridge
plus the posterior variance v at its place, and that grows with its norm. So v is solved for as a
function of the norm, by the cavity method. With one norm
this is the usual formula.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array


class ByNorm(NamedTuple):
    """A kernel and a target, at R norms that have these `masses`, and for L degrees.

    Attributes
    ----------
    features
        Shape (L, R, modes). Their products are the kernel's weight at each degree.
    rest
        What they leave of K(x, x), shape (R,).
    inverse_counts
        One over the number of harmonics of each degree.
    products, unreached
        The target's `harmonics`, and its squared norm at higher degrees.
    """

    masses: Array
    features: Array
    rest: Array
    inverse_counts: Array
    products: Array
    unreached: float

    def error(self, n: float, ridge: float, variance: float) -> float:
        """The mean squared error after n samples with this variance of the label noise."""
        masses, features, shares = self.masses, self.features, self.inverse_counts[:, None, None]
        across, one = features.swapaxes(1, 2), np.eye(len(masses))
        v = self.rest + np.einsum("lrm,lrm->r", features, features)
        ridge = max(ridge, 1e-12 * float(v @ masses))
        for _ in range(200):  # v is concave in itself, so Newton's method falls to the root.
            precision = n * masses / (ridge + v)
            system = np.eye(features.shape[2]) + across * precision @ features * shares
            posterior = features @ np.linalg.solve(system, across)
            response = np.sum(posterior**2 * shares, axis=0) * precision / (ridge + v)
            step = np.linalg.solve(one - response, v - self.rest - np.einsum("lrr->r", posterior))
            if masses @ np.abs(step / (ridge + v)) < 1e-7:
                break
            v = np.maximum(v - step, v / 100)
        roots = np.sqrt(masses)
        left = one - posterior * shares * np.outer(roots, precision / roots)
        bias = np.einsum("lrs,lrs->r", left @ self.products, left) + self.unreached * masses
        feedback = masses[:, None] * response / masses
        return float(np.linalg.solve(one - feedback, bias + variance * feedback @ masses).sum())
