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
        """Every fit at the rows of X, shape (n, k), or (n, K, k) for K outputs."""
        return self._predict(X)


class Eigensystem:
    """W^(1/2) K(X, X) W^(1/2) = vectors diag(values) vectors^T, for the rows' positive `weights`.

    Values at round-off level are set to zero. Labels have shape (n, K).
    """

    def __init__(self, kernel: Kernel, X: Array, weights: Array | None = None) -> None:
        from scipy.linalg import eigh

        checks.require_memory(
            24.0 * len(X) ** 2,
            f"Diagonalising the Gram matrix of {len(X):,} inputs",
            "Use fewer rows, or fit at one positive ridge.",
        )
        gram, self.roots = (
            kernel(X),
            np.sqrt(np.ones(len(X)) if weights is None else weights)[:, None],
        )
        gram *= self.roots
        gram *= self.roots.T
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

    def parts(self, y: Array) -> Array:
        """The labels in the basis of the vectors."""
        return self.vectors.T @ (self.roots * y)

    def filtered(self, y: Array, filters: Array) -> tuple[Array, Array]:
        """For k columns of filters, dual coefficients of shape (n, K, k) and the RKHS norms."""
        parts = filters[:, None] * self.parts(y)[:, :, None]
        duals = self.roots * (self.vectors @ parts.reshape(len(y), -1))
        return duals.reshape(parts.shape), np.sqrt(self.values @ np.sum(parts**2, axis=1))

    def solve(self, y: Array, ridges: Array) -> tuple[Array, Array]:
        """`filtered`, for ridge regression."""
        parts = self.parts(y)
        lost = np.linalg.norm(parts[self.null]) > 1e-4 * np.linalg.norm(parts)
        if self._blurred and lost and ridges.min() <= self._cutoff:
            warn(
                f"{self.null.sum()} of the Gram matrix's {len(y)} eigenvalues are lost in "
                f"round-off, so the fit at ridge {ridges.min():g} cannot interpolate the labels. "
                f"Use a ridge above {100 * self._cutoff:.1g}."
            )
        return self.filtered(y, self._filters(ridges))

    def leave_one_out(self, y: Array, ridges: Array) -> Array:
        """The mean over i of |(G y)_i / G_ii|^2, where G = (K + ridge)^(-1), or its limit at 0."""
        squares, total = self.vectors**2, np.zeros(len(ridges))
        filters = ~self.null[:, None] / (np.where(self.null, 1.0, self.values)[:, None] + ridges)
        # The null space adds its projector over the ridge, at the rows that it touches.
        bottom, share = squares @ filters, squares @ self.null
        touched = share > 1e-14
        bottom[touched] = ridges * bottom[touched] + share[touched, None]
        for parts in self.parts(y).T:
            top, residual = (
                self.vectors @ (filters * parts[:, None]),
                self.vectors @ (parts * self.null),
            )
            top[touched] = ridges * top[touched] + residual[touched, None]
            total += np.sum((top / bottom) ** 2, axis=0)
        return total / np.sum(self.roots**2)
