"""The covariance of Gaussian inputs."""

from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.functions import digest


class Covariance:
    """Sigma = L L', so that x = L z for a standard Gaussian z.

    L is lower triangular, so the first coordinates of x depend on those of z alone. If Sigma is
    diagonal, `root` has only the diagonal of L.
    """

    def __init__(self, given: Any, dim: int) -> None:
        values = checks.array(given, "covariance").copy()
        if values.shape not in ((dim,), (dim, dim)):
            raise ValueError(
                f"covariance must be a matrix of shape ({dim}, {dim}), or its diagonal of shape "
                f"({dim},), but it has shape {values.shape}."
            )
        if (
            values.ndim == 2
            and (gap := np.abs(values - values.T).max()) > 1e-6 * np.abs(values).max()
        ):
            raise ValueError(
                f"covariance must be symmetric, but it differs from its transpose by {gap:.3g}."
            )
        if values.ndim == 2 and np.array_equal(values, np.diag(values.diagonal())):
            values = values.diagonal().copy()
        sizes, axes = (
            (values, None) if values.ndim == 1 else np.linalg.eigh((values + values.T) / 2)
        )
        if sizes.max() <= 0 or sizes.min() < -1e-7 * (values.ndim - 1) * sizes.max():
            raise ValueError(
                "covariance must be positive semidefinite, and not 0, but its eigenvalues run from "
                f"{sizes.min():.3g} to {sizes.max():.3g}."
            )
        self.values, self.root = values, np.sqrt(np.maximum(sizes, 0))
        if axes is not None:  # Cholesky's method would fail on a singular matrix.
            upper = np.linalg.qr((axes * self.root).T).R
            self.root = upper.T * np.where(upper.diagonal() < 0, -1, 1)

    @property
    def settings(self) -> dict[str, str]:
        """What a file records."""
        return {
            "name": "diagonal" if self.root.ndim == 1 else "matrix",
            "digest": digest(self.values),
        }

    def coloured(self, z: Array) -> Array:
        """L z, for each row. It also takes a gradient in L' w to that in w."""
        return z * self.root if self.root.ndim == 1 else z @ self.root.T

    def whitened(self, w: Array) -> Array:
        """L' w, for each row: the weights that do to z what w does to x."""
        return w * self.root if self.root.ndim == 1 else w @ self.root
