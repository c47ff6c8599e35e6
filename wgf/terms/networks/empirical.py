"""A network's risk on a fixed sample, at O(nmd)."""

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import run_tasks, serial_blas, spans
from wgf.activations.activation import Activation
from wgf.kernels.base import Field
from wgf.kernels.sample import Sample
from wgf.terms.functional import Functional

#: Among so many rows, the jump that one row's kink gives to the force is small.
_MANY_ROWS = 500


def _rows(w: Array) -> Array:
    return w.reshape(len(w), -1)


def predict(X: Array, w: Array, outer: Array, activation: Activation) -> Array:
    """The sum of ``outer[j] * activation(<w[j], x>)`` for each row x of X."""

    def block(rows: slice) -> Array:
        with np.errstate(all="ignore"):
            return activation(X[rows] @ _rows(w).T) @ outer

    # A matrix product needs some tens of rows to be fast, unless they would fill the memory.
    blocks = spans(len(X), max(2**13 // len(w), min(64, 2**20 // len(w)), 1))
    with serial_blas():
        return np.concatenate(run_tasks(block, blocks))


class Empirical(Functional):
    """The mean over the rows of loss(f(x), y), plus `floor`, for f(x) = int sigma(<w, x>) rho(dw).

    With the square loss, V(w) = -mean(y sigma(Xw)) and U(w, w') = mean(sigma(Xw) sigma(Xw')).
    `targets` has shape (n, K). `value` and `field` also take neurons (a, w) with K outer weights,
    and for K above 1 the sources must be such.
    """

    convex = True

    def __init__(
        self, X: Array, targets: Array, activation: Activation, loss: str, floor: float = 0.0
    ) -> None:
        self.X, self.targets, self.activation, self.loss = X, targets, activation, loss
        self.sample = Sample(X, targets, activation, loss)
        self.quadratic, self.smooth = loss == "square", not len(activation.kinks)
        self.nearly_smooth = len(X) >= _MANY_ROWS
        # Other losses tend to 0 as margins grow, and a constant would cost them their digits.
        self.at_zero = float(np.sum(targets**2)) / (2 * len(X)) if self.quadratic else 0.0
        self.constant = self.magnitude = self.at_zero + floor
        if loss == "exponential":
            self.pitfall = (
                "The exponential loss overflows where a margin y f is below -700. Standardise X, "
                'start from smaller weights, or use loss="logistic".'
            )

    def value(self, sources: Array, weights: Array) -> float:
        return self.sample.mean_loss(_rows(sources), weights) - self.at_zero

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        at = None if points is None else _rows(points)
        loss, psi, gradient = self.sample.field(_rows(sources), weights, at)
        shape = (sources if points is None else points).shape
        return Field(loss - self.at_zero, psi, gradient.reshape(shape))

    def V(self, points: Array) -> Array:
        self._require_quadratic()
        return self.field(points[:1], np.zeros(1), points).values

    def U(self, points: Array, others: Array) -> Array:
        self._require_quadratic()
        total = np.zeros((len(points), len(others)))
        for rows in spans(len(self.X), 512):
            mine, theirs = (self.activation(_rows(w) @ self.X[rows].T) for w in (points, others))
            total += mine @ theirs.T
        return total / len(self.X)

    def _require_quadratic(self) -> None:
        if not self.quadratic:
            raise ValueError(
                "V and U exist only for a risk that is quadratic in the measure, as with the "
                f"square loss, but this network has the {self.loss} loss. "
                "problem.potential(points, measure) gives the first variation of any risk."
            )
