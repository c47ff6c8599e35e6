"""Kernel ridge regression."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf.lazy import _cholesky
from wgf.lazy._custom import require_callable
from wgf.lazy._dual import Design, DualModel
from wgf.lazy._kernel import Kernel
from wgf.lazy._path import Eigensystem, RidgePath
from wgf.lazy._split import Split, split


class KernelRidge(DualModel):
    """f(x) = K(x, X) (ridge I + K(X, X))^(-1) y, with no intercept.

    At zero ridge it is the interpolant of least RKHS norm. Where none exists, as with one input
    labelled twice, it is the least-squares fit of least norm. A fit holds 4 n^2 bytes.

    Parameters
    ----------
    kernel
        An `NTK`, `RandomFeatures` or ``problem.kernel(measure)``; a function of two arrays of
        inputs that returns their matrix; or a function h of one argument, for h(<x, x'> / d).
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

    def _solve(self, design: Design) -> tuple[Array, float]:
        ridge = checks.number(self.ridge, "ridge", least=0)
        checks.require_memory(
            _cholesky.memory(len(design.X)),
            f"One triangle of the Gram matrix of {len(design.X):,} inputs",
            "Fit to fewer rows.",
        )
        return _solve(design.kernel, design.X, design.y, design.weights, ridge)

    def path(self, ridges: ArrayLike) -> RidgePath:
        """Refit the training data at every ridge, from one eigendecomposition.

        The result has `ridges`, `leave_one_out`, `rkhs_norm`, `best_ridge` and `predict(X)`.
        """
        self._require_fit()
        values = np.atleast_1d(checks.array(ridges, "ridges")).copy()
        if values.ndim != 1 or not len(values) or values.min() < 0:
            raise ValueError(f"ridges must be a flat list of numbers >= 0, but it is {ridges!r}.")
        design = self._design
        system = Eigensystem(design.kernel, design.X, design.weights)
        duals, norms = system.solve(design.y, values)
        errors = system.leave_one_out(design.y, values) * design.weights.sum() / design.total
        return RidgePath(values, errors, norms, partial(design.predict, duals))

    def split(self, degree: int) -> Split:
        """Split f into its harmonics up to `degree` and the rest, on the sphere of radius sqrt(d).

        The result has the functions `smooth(X)` and `spiky(X)`, and their L2 norms `smooth_norm`
        and `spiky_norm`.
        """
        self._require_fit()
        degree = checks.integer(degree, "degree", least=0)
        if (design := self._design).outputs:
            raise ValueError("split needs a fit with one output. Fit each column of y by itself.")
        return split(design.kernel, design.X, self._dual[:, 0], design.columns, degree)


def _solve(kernel: Kernel, X: Array, y: Array, weights: Array, ridge: float) -> tuple[Array, float]:
    """Dual coefficients and the RKHS norm."""
    # Repeated and zero rows are the usual causes of a singular matrix. Merging the first and
    # dropping the second changes no prediction, and keeps the fit off the slow eigensolver.
    keys = X.view(np.dtype((np.void, 8 * X.shape[1]))).ravel()
    _, first, group = np.unique(keys, True, True)
    kept = np.argsort(first)
    kept = kept[~kernel._vanishes(X)[first[kept]]]
    dual, rows = np.zeros(y.shape), first[kept]
    if not len(rows):
        return dual, 0.0
    counts = np.bincount(group, weights)
    means = np.column_stack([np.bincount(group, weights * column) / counts for column in y.T])
    means, ridges = means[kept], ridge / counts[kept]
    distinct = X if len(rows) == len(X) else X[rows]
    solution = _cholesky.solve(kernel._tiles(distinct, distinct), ridges, means)
    if solution is None:
        duals, norms = Eigensystem(kernel, X, weights).solve(y, np.array([ridge]))
        return duals[:, :, 0], float(norms[0])
    dual[rows] = solution
    fitted = means - ridges[:, None] * solution
    if np.abs(fitted).max() < 1e-4 * np.abs(means).max():  # A huge ridge: that has cancelled.
        fitted = kernel._apply(distinct, distinct, solution)
    return dual, math.sqrt(max(float(np.sum(solution * fitted)), 0.0))
