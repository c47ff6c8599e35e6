"""Every ridge at once, from the eigenvectors of the Gram matrix."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf._base.threads import serial_blas
from wgf.lazy._kernel import Kernel


@dataclass(frozen=True, eq=False)
class RidgePath:
    """Kernel ridge regression at k ridges.

    Attributes
    ----------
    ridges
        Shape (k,).
    leave_one_out
        The mean squared error at each training row of the fit to all the others, shape (k,).
        It includes the label noise.
    rkhs_norm
        The norm of each fit in the kernel's Hilbert space, shape (k,).
    """

    ridges: Array
    leave_one_out: Array
    rkhs_norm: Array
    _predict: Callable[[ArrayLike], Array] = field(repr=False)

    @property
    def best_ridge(self) -> float:
        """The ridge with the least leave-one-out error."""
        return float(self.ridges[np.argmin(self.leave_one_out)])

    def predict(self, X: ArrayLike) -> Array:
        """Every fit at the rows of X, shape (n, k)."""
        return self._predict(X)


class Eigensystem:
    """K(X, X) = vectors diag(values) vectors^T, with values at round-off level set to zero."""

    def __init__(self, kernel: Kernel, X: Array) -> None:
        from scipy.linalg import eigh

        checks.require_memory(
            24.0 * len(X) ** 2,
            f"Diagonalising the Gram matrix of {len(X):,} inputs",
            "Use fewer rows, or fit at one positive ridge.",
        )
        gram = kernel(X)
        with serial_blas():
            values, self.vectors = eigh(gram.T, overwrite_a=True, check_finite=False, driver="evd")
        if values[0] < -1e-5 * abs(values[-1]):
            raise ValueError(
                "A kernel must be positive semidefinite, but its Gram matrix has eigenvalues from "
                f"{values[0]:.3g} to {values[-1]:.3g}. Use another kernel."
            )
        self._cutoff = max(7e-15 * values[-1], 1e-15 * values.sum(), -4 * values[0])
        self.null = values <= self._cutoff
        self.values = np.where(self.null, 0.0, values)
        # Without a gap above the cutoff, the small eigenvalues are not zero, only out of reach.
        self._blurred = self.null.any() and (values[~self.null] < 100 * self._cutoff).any()

    def _filters(self, ridges: Array) -> Array:
        """1 / (value + ridge), shape (n, k), and 0 along directions that no prediction sees."""
        seen = ~self.null[:, None] | (self._blurred & (ridges > self._cutoff))
        return seen / np.where(seen, self.values[:, None] + ridges, 1.0)

    def solve(self, y: Array, ridges: Array) -> tuple[Array, Array]:
        """The dual coefficients, shape (n, k), and the RKHS norms, shape (k,)."""
        parts = y @ self.vectors
        lost = np.linalg.norm(parts[self.null]) > 1e-4 * np.linalg.norm(y)
        if self._blurred and lost and ridges.min() <= self._cutoff:
            warn(
                f"{self.null.sum()} of the Gram matrix's {len(y)} eigenvalues are lost in "
                f"round-off, so the fit at ridge {ridges.min():g} cannot interpolate the labels. "
                f"Use a ridge above {100 * self._cutoff:.1g}."
            )
        filtered = self._filters(ridges) * parts[:, None]
        return self.vectors @ filtered, np.sqrt(self.values @ filtered**2)

    def leave_one_out(self, y: Array, ridges: Array) -> Array:
        """The mean over i of ((G y)_i / G_ii)^2, where G = (K + ridge)^(-1), or its limit at 0."""
        parts, squares = y @ self.vectors, self.vectors**2
        filters = ~self.null[:, None] / (np.where(self.null, 1.0, self.values)[:, None] + ridges)
        top, bottom = self.vectors @ (filters * parts[:, None]), squares @ filters
        # The null space adds its projector over the ridge, at the rows that it touches.
        share, residual = squares @ self.null, self.vectors @ (parts * self.null)
        touched = share > 1e-14
        top[touched] = ridges * top[touched] + residual[touched, None]
        bottom[touched] = ridges * bottom[touched] + share[touched, None]
        return np.mean((top / bottom) ** 2, axis=0)
