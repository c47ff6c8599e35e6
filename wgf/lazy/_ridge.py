"""Kernel ridge regression."""

import copy
import math
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf.data.regressor import Regressor
from wgf.data.source import as_examples, as_inputs, column_names
from wgf.lazy import _cholesky
from wgf.lazy._custom import as_kernel, require_callable
from wgf.lazy._kernel import Kernel
from wgf.lazy._path import Eigensystem, RidgePath
from wgf.lazy._split import Split, split


class KernelRidge(Regressor):
    """f(x) = K(x, X) (ridge I + K(X, X))^(-1) y, with no intercept.

    At zero ridge it is the interpolant of least RKHS norm. Where none exists, as with one input
    labelled twice, it is the least-squares fit of least norm.

    Parameters
    ----------
    kernel
        An `NTK`; a function of two arrays of inputs that returns their matrix; or a function h of
        one argument, which stands for h(<x, x'> / d).
    ridge
        It is not scaled by the number of samples.

    Attributes
    ----------
    rkhs_norm_
        The norm of f in the kernel's Hilbert space.
    """

    def __init__(self, kernel: Any, ridge: float = 0.0) -> None:
        require_callable(kernel)
        checks.number(ridge, "ridge", least=0)
        self.kernel, self.ridge = kernel, ridge

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to inputs of shape (n, d) and labels of shape (n,). It holds 4 n^2 bytes."""
        ridge = checks.number(self.ridge, "ridge", least=0)
        inputs, labels = as_examples(X, y)
        kernel = copy.copy(as_kernel(self.kernel, inputs.shape[1]))  # The user's may change later.
        checks.require_memory(
            _cholesky.memory(len(inputs)),
            f"One triangle of the Gram matrix of {len(inputs):,} inputs",
            "Fit to fewer rows.",
        )
        inputs, labels = inputs + 0.0, labels.copy()  # A copy, in which -0.0 has become 0.0.
        self._dual, self.rkhs_norm_ = _solve(kernel, inputs, labels, ridge)
        self._kernel, self._X, self._y, self._columns = kernel, inputs, labels, column_names(X)
        self.n_features_in_ = kernel.dim
        return self

    def predict(self, X: ArrayLike) -> Array:
        """f at the rows of X, shape (n,). Memory does not grow with n times the training size."""
        self._require_fit()
        return _predict(self._kernel, self._X, self._dual, self._columns, X)

    def path(self, ridges: ArrayLike) -> RidgePath:
        """Refit the training data at every ridge, from one eigendecomposition.

        The result has `ridges`, `leave_one_out`, `rkhs_norm`, `best_ridge` and `predict(X)`.
        """
        self._require_fit()
        values = np.atleast_1d(checks.array(ridges, "ridges")).copy()
        if values.ndim != 1 or not len(values) or values.min() < 0:
            raise ValueError(f"ridges must be a flat list of numbers >= 0, but it is {ridges!r}.")
        system = Eigensystem(self._kernel, self._X)
        duals, norms = system.solve(self._y, values)
        predict = partial(_predict, self._kernel, self._X, duals, self._columns)
        return RidgePath(values, system.leave_one_out(self._y, values), norms, predict)

    def split(self, degree: int) -> Split:
        """Split f into its harmonics up to `degree` and the rest, on the sphere of radius sqrt(d).

        The result has the functions `smooth(X)` and `spiky(X)`, and their L2 norms `smooth_norm`
        and `spiky_norm`.
        """
        self._require_fit()
        degree = checks.integer(degree, "degree", least=0)
        return split(self._kernel, self._X, self._dual, self._columns, degree)


def _predict(kernel: Kernel, inputs: Array, dual: Array, columns: Any, X: ArrayLike) -> Array:
    return kernel._apply(as_inputs(X, kernel.dim, columns), inputs, dual)


def _solve(kernel: Kernel, X: Array, y: Array, ridge: float) -> tuple[Array, float]:
    """Dual coefficients and the RKHS norm."""
    # Repeated and zero rows are the usual causes of a singular matrix. Merging the first and
    # dropping the second changes no prediction, and keeps the fit off the slow eigensolver.
    keys = X.view(np.dtype((np.void, 8 * X.shape[1]))).ravel()
    _, first, group, counts = np.unique(keys, True, True, True)
    kept = np.argsort(first)
    kept = kept[~kernel._vanishes(X)[first[kept]]]
    dual, rows = np.zeros(len(X)), first[kept]
    if not len(rows):
        return dual, 0.0
    means, ridges = (np.bincount(group, y) / counts)[kept], ridge / counts[kept]
    distinct = X if len(rows) == len(X) else X[rows]
    solution = _cholesky.solve(kernel._tiles(distinct, distinct), ridges, means)
    if solution is None:
        duals, norms = Eigensystem(kernel, X).solve(y, np.array([ridge]))
        return duals[:, 0], float(norms[0])
    dual[rows] = solution
    fitted = means - ridges * solution
    if np.abs(fitted).max() < 1e-4 * np.abs(means).max():  # A huge ridge: that has cancelled.
        fitted = kernel._apply(distinct, distinct, solution)
    return dual, math.sqrt(max(float(solution @ fitted), 0.0))
