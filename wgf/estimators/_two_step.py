"""Find the direction from one moment, then the link by regression on one variable."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf._base.threads import serial_blas
from wgf.data.regressor import Regressor
from wgf.data.source import as_examples, as_inputs, column_names
from wgf.estimators._smoother import Smoother


class TwoStep(Regressor):
    """f(x) = g(<w, x>), with w along the mean of y x, and g a spline fitted to the labels.

    For isotropic Gaussian inputs that mean is the link's first Hermite coefficient times the
    hidden direction, so the error in w is of order sqrt(d / n), whatever the link. X and y are
    centred first. It warns when the coefficient is too small to stand out from the sampling
    noise, and when the inputs are far from isotropic.

    Attributes
    ----------
    direction_
        The unit vector w, shape (d,), with the sign along which y rises on average.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to inputs of shape (n, d) and labels of shape (n,)."""
        inputs, labels = as_examples(X, y)
        centre = inputs.mean(axis=0)
        x, centred = inputs - centre, labels - labels.mean()
        with serial_blas():
            moment = centred @ x
            length = float(np.linalg.norm(moment))
            direction = moment / length if length else np.eye(1, len(moment))[0]
            z, squares = x @ direction, np.einsum("ij,ij->i", x, x)
            _check(x, centred, z, squares, direction, length)
            # Each row has pulled the direction towards itself. Projecting it on the direction
            # found without it makes it look like a fresh input.
            others = length**2 - 2 * length * centred * z + centred**2 * squares
            usable = others > 1e-12 * length**2
            fresh = (length * z - centred * squares) / np.sqrt(np.where(usable, others, 1.0))
            self._link = Smoother(np.where(usable, fresh, z), labels)
        self.direction_, self._centre, self._columns = direction, centre, column_names(X)
        self.n_features_in_ = inputs.shape[1]
        return self

    def predict(self, X: ArrayLike) -> Array:
        """g(<w, x>) at the rows of X, shape (n,)."""
        self._require_fit()
        inputs = as_inputs(X, self.n_features_in_, self._columns)
        return self._link((inputs - self._centre) @ self.direction_)


def _check(x: Array, y: Array, z: Array, squares: Array, direction: Array, length: float) -> None:
    """Warn if the sum of y x, which has this `length` and `direction`, may point elsewhere."""
    n, dim = x.shape
    if dim == 1:
        return
    # The sum's variance in all, and along its own direction, where it can be much the largest.
    noise, along = y**2 @ squares, max(y**2 @ z**2 - length**2 / n, 0.0)
    if length**2 - noise <= max(noise, 4 * noise * math.sqrt(2 / dim) + 10 * along):
        warn(
            "The link's first Hermite coefficient is too small to find the direction: the mean of "
            f"y x has length {length / n:.2g}, and sampling noise gives {noise**0.5 / n:.2g}. "
            "Use more samples or, if the link is even, SingleNeuron."
        )
        return
    spread, slack = z @ z, math.sqrt(dim / n)
    turn = np.linalg.norm(z @ x / spread - direction)
    if turn > 0.2 + 3 * slack or spread > 1.5 * (1 + 2 * slack) ** 2 * squares.sum() / dim:
        warn(
            "The columns of X are correlated or unequal in scale, so the mean of y x does not "
            "point along the hidden direction. Whiten X first, or use SingleNeuron."
        )
