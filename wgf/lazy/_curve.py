"""The mean error of ridge regression on Gaussian features of a given spectrum.

The formula is that of Canatar, Bordelon and Pehlevan (2021). With p random features it has a second
unknown, in the form of Simon, Karkada, Ghosh and Belkin (2024). With s and q the sums of
e / (e + gamma) and of its square over the eigenvalues e,

    n = s + ridge / kappa,    kappa = gamma (1 - s / p).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array


class Modes(NamedTuple):
    """Positive eigenvalues; each times its multiplicity; and the target's squared norm there.

    `rank` is the number of eigenvalues, and `unreached` the target's squared norm beyond them.
    """

    values: Array
    weights: Array
    needs: Array
    rank: float
    unreached: float

    def error(
        self, n: float, ridge: float, variance: float, features: float = math.inf
    ) -> tuple[float, float, float]:
        """The error without the label noise; 1 over the factor of overfitting; and gamma."""
        from scipy.optimize import brentq

        values, weights, needs, rank, unreached = self
        if ridge == 0 and rank <= min(n, features) * (1 + 1e-12):  # Least squares on every mode.
            return (
                _overfitted(unreached, variance, 1 - rank / n, rank / n),
                max(1 - rank / n, 0),
                0.0,
            )

        def excess(log_gamma: float) -> float:
            s = float(np.sum(weights / (values + (gamma := math.exp(log_gamma)))))
            if ridge == 0:
                return math.log(s / min(n, features))
            return math.asinh(ridge / gamma - max(n - s, 0) * max(1 - s / features, 0))

        high = math.log(4 * (weights.sum() + ridge) / min(n, features))
        gamma = math.exp(brentq(excess, max(high - 500, -700), high, xtol=1e-13))
        kept, counts = gamma / (values + gamma), weights / (values + gamma)
        s, spare = counts.sum(), counts @ kept
        # Of the samples and of the features, what the modes leave over. One of the two may be lost
        # in round-off, but their product is known.
        samples, share = max(n - s, 0), max(1 - s / features, 0)
        if samples < n * share:
            samples = ridge / gamma / share
        elif samples:
            share = ridge / gamma / samples
        # Each is a sum of positive terms, which does not cancel near a peak.
        missed, room = spare / features, share + spare / features
        free, used = (
            (samples + spare * share / room) / n,
            (counts @ (1 - kept) * share + s * missed) / room / n,
        )
        bias = needs @ (kept * (missed + share * kept) / room) + unreached
        return _overfitted(float(bias), variance, float(free), float(used)), float(free), gamma


def _overfitted(bias: float, variance: float, free: float, used: float) -> float:
    """With as many samples as modes or features, any error is infinite."""
    if free <= 1e-12:
        return math.inf if bias + variance else 0.0
    return (bias + variance * used) / free


def learning_curve(
    eigenvalues: ArrayLike,
    coefficients: ArrayLike,
    n: ArrayLike,
    *,
    ridge: float = 0.0,
    noise: float = 0.0,
    features: ArrayLike | None = None,
) -> Any:
    """The mean of E(f - f*)^2 for `KernelRidge` on n samples, for a kernel of any spectrum.

    It treats the eigenfunctions as independent Gaussian features, and is good to a few per cent
    from some tens of samples on, except next to a peak.

    Parameters
    ----------
    eigenvalues
        Of the operator f -> E[K(., x) f(x)], repeated by multiplicity, as from `spectrum`.
    coefficients
        Those of the target on the eigenfunctions of norm 1, not squared. With K outputs, a row for
        each eigenvalue.
    n
        A number of samples, which gives a float, or an array of them, which gives an array.
    ridge
        As in `KernelRidge`.
    noise
        The standard deviation of the label noise.
    features
        A number p of Gaussian random features, or an array that broadcasts with n. With no ridge,
        the error is infinite at p = n.
    """
    values, target = (
        checks.array(eigenvalues, "eigenvalues"),
        checks.array(coefficients, "coefficients"),
    )
    if values.ndim != 1 or not len(values) or target.shape[:1] != values.shape or target.ndim > 2:
        raise ValueError(
            "eigenvalues and coefficients must be lists of one length, but they have the shapes "
            f"{values.shape} and {target.shape}."
        )
    if values.max() <= 0 or values.min() < -1e-12 * values.max():
        raise ValueError(
            "eigenvalues must not be negative, nor all 0, but they run from "
            f"{values.min():.3g} to {values.max():.3g}."
        )
    needs, held = np.sum(target.reshape(len(values), -1) ** 2, axis=1), values > 0
    modes = Modes(values[held], values[held], needs[held], held.sum(), needs[~held].sum())
    ridge = checks.number(ridge, "ridge", least=0)
    variance = target[0].size * checks.number(noise, "noise", least=0) ** 2
    widths = math.inf if features is None else as_counts(features, "features")
    pairs = np.broadcast(as_counts(n, "n"), widths)
    errors = [modes.error(size, ridge, variance, width)[0] for size, width in pairs]
    return np.reshape(errors, pairs.shape) if pairs.ndim else errors[0]


def as_counts(given: ArrayLike, name: str) -> Array:
    """One or more numbers of samples or of features."""
    counts = checks.array(given, name)
    if not counts.size or counts.min() < 1 or np.asarray(given).dtype.kind in "bUS":
        what = "samples" if name == "n" else name
        raise ValueError(
            f"{name} must be one or more numbers of {what}, each at least 1, not {given!r}."
        )
    return counts
