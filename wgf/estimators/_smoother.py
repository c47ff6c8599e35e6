"""Regression on one variable, by a penalised cubic spline."""

import numpy as np

from wgf._base.checks import Array

_PIECES = 40


class Smoother:
    """A spline through (z, y), which continues as a straight line beyond the data.

    Generalised cross-validation chooses the penalty on its second differences.
    """

    def __init__(self, z: Array, y: Array) -> None:
        from scipy.interpolate import BSpline
        from scipy.linalg import eigh

        self.centre, self.scale = z.mean(), z.std() or 1.0
        z = (z - self.centre) / self.scale
        self.ends = min(z.min(), -1.0), max(z.max(), 1.0)
        knots = self.ends[0] + np.ptp(self.ends) / _PIECES * np.arange(-3, _PIECES + 4)
        basis = BSpline.design_matrix(z, knots, 3, extrapolate=True)
        gram, differences = (basis.T @ basis).toarray(), np.diff(np.eye(_PIECES + 3), 2, axis=0)
        # One basis makes both the fit and the penalty diagonal, for every weight of the penalty.
        both = gram + differences.T @ differences + 1e-10 * np.eye(len(gram))
        shares, vectors = eigh(gram, both)
        shares, centred = np.clip(shares, 0, 1), y - y.mean()
        moments = (basis.T @ centred) @ vectors
        filters = 1 / (shares + np.logspace(-4, 8, 49)[:, None] * (1 - shares))
        missed = centred @ centred - (2 * filters - filters**2 * shares) @ moments**2
        # Counting each degree of freedom 1.4 times curbs the criterion's habit of undersmoothing.
        spare = len(y) - 1.4 * filters @ shares
        scores = np.where(spare > 0, np.maximum(missed, 0) / np.maximum(spare, 1e-9) ** 2, np.inf)
        chosen = filters[::-1][np.argmin(scores[::-1])]
        self.spline = BSpline(knots, vectors @ (chosen * moments) + y.mean(), 3)

    def __call__(self, z: Array) -> Array:
        z = (z - self.centre) / self.scale
        inside = np.clip(z, *self.ends)
        return self.spline(inside) + (z - inside) * self.spline(inside, 1)
