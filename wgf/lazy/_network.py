"""A two-layer network with a symmetric start, trained beside its linearisation."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf._base.threads import serial_blas, spans
from wgf.data.regressor import Regressor
from wgf.data.source import as_examples, as_inputs, column_names
from wgf.layer import Jacobian, Layer
from wgf.lazy._kernel import finite
from wgf.lazy._ntk import NTK


class Network(Regressor):
    """f(x) = (alpha / sqrt(m)) * sum of b_k sigma(<w_k, x>), trained by gradient descent on w.

    The signs b_k are +1 for one half and -1 for the other. The halves start from the same uniform
    unit vectors, so f = 0 at first. A step on R = mean (y - f)^2 / 2 is
    w <- w - step / (alpha^2 d) * grad R, so that the linearisation does not depend on alpha: its
    residuals are multiplied by I - step K_m / n, with K_m the Gram matrix of `kernel`.

    Parameters
    ----------
    activation, dim, width, seed
        As in `NTK`. The width m must be even.
    alpha
        The scale. The larger it is, the less the weights move.
    steps
        The number of steps.
    step
        By default n / (largest eigenvalue of K_m), half of the linearisation's stable limit.

    Attributes
    ----------
    weights_
        The trained neurons, shape (m, d). They start from ``kernel.weights``.
    step_
        The step taken.
    risk_, linear_risk_
        R for the network and for its linearisation, at the start and after each step.
    """

    def __init__(
        self,
        activation: Any,
        dim: int,
        width: int,
        alpha: float = 1.0,
        *,
        steps: int = 500,
        step: float | None = None,
        seed: int = 0,
    ) -> None:
        self.activation, self.dim, self.width, self.alpha = activation, dim, width, alpha
        self.steps, self.step, self.seed = steps, step, seed
        self._checked()

    def _checked(self) -> tuple[NTK, float, int, float | None]:
        if checks.integer(self.width, "width") % 2:
            raise ValueError(
                f"width must be even, since one half copies the other, but it is {self.width}."
            )
        step = None if self.step is None else checks.number(self.step, "step", above=0)
        alpha = checks.number(self.alpha, "alpha", above=0)
        return self.kernel, alpha, checks.integer(self.steps, "steps", least=0), step

    @property
    def kernel(self) -> NTK:
        """The tangent kernel at the start: the Gram matrix of gradients, over alpha^2 d."""
        return NTK(self.activation, self.dim, self.width, self.seed)

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train the network and its linearisation from the start, by the same steps."""
        kernel, alpha, steps, step = self._checked()
        inputs, labels = as_examples(X, y, kernel.dim)
        n, width = len(inputs), len(start := _neurons(kernel))
        layer, shares = Layer(kernel.activation, kernel.dim, scale=alpha * width**0.5), _even(start)
        checks.require_memory(
            56.0 * n * width, f"Training {width:,} neurons on {n:,} inputs", "Use fewer of either."
        )
        with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
            frozen = Jacobian(layer, inputs, start)
            if step is None:
                step = n / (_largest_eigenvalue(inputs, finite(frozen.slopes)) or n)
            rates = step / (n * kernel.dim * layer.scale**2) * (np.arange(1 + kernel.dim) > 0)
            neurons, shift, at_first = start, np.zeros(start.shape), frozen.outputs(shares)
            risks = np.empty((2, steps + 1))
            for k in range(steps + 1):
                now = Jacobian(layer, inputs, neurons)
                outputs = now.outputs(shares) - at_first, frozen.push(shares, shift)
                errors = labels[:, None] - outputs
                risks[:, k] = np.mean(errors**2, axis=(1, 2)) / 2
                if not (risks[:, k] <= 100 * risks[:, 0]).all():
                    break
                if k < steps:
                    neurons = neurons + rates * now.pull(errors[0])
                    shift += rates * frozen.pull(errors[1])
        if not (risks[:, k] <= risks[:, 0] * (1 + 1e-9)).all():
            raise SolverError(
                f"Gradient descent is unstable at step size {step:.3g}: the risk rose from "
                f"{risks[0, 0]:.3g} to {risks[:, k].max():.3g} in {k} steps. "
                "Pass a smaller step."
            )
        self.weights_, self.step_, (self.risk_, self.linear_risk_) = neurons[:, 1:], step, risks
        self._layer, self._start, self._shift, self._columns = layer, start, shift, column_names(X)
        self.n_features_in_ = kernel.dim
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The trained network at the rows of X, shape (n,)."""
        inputs, start = np.concatenate(self._blocks(X)), self._start
        # What the twins leave of f at the start is round-off, which a large alpha would magnify.
        ends = np.column_stack([start[:, 0], self.weights_]), start
        last, first = (self._layer.outputs(inputs, neurons, _even(start)) for neurons in ends)
        return (last - first)[:, 0]

    def predict_linear(self, X: ArrayLike) -> Array:
        """The trained linearisation, <grad f(x) at the start, change of w>, shape (n,)."""
        parts = (Jacobian(self._layer, B, self._start) for B in self._blocks(X))
        return np.concatenate([part.push(_even(self._start), self._shift) for part in parts])[:, 0]

    def _blocks(self, X: ArrayLike) -> list[Array]:
        self._require_fit()
        inputs = as_inputs(X, self.n_features_in_, self._columns)
        return [inputs[rows] for rows in spans(len(inputs), max(1, 2**20 // len(self.weights_)))]


def _neurons(kernel: NTK) -> Array:
    """Rows (b, w)."""
    w = np.asarray(kernel.weights)
    return np.column_stack([np.repeat([1.0, -1.0], len(w) // 2), w])


def _even(neurons: Array) -> Array:
    return np.full(len(neurons), 1 / len(neurons))


def _largest_eigenvalue(X: Array, slopes: Array) -> float:
    """That of the Gram matrix K_m, by power iteration, without forming it."""
    vector, value = np.random.default_rng(0).standard_normal(len(X)), 0.0
    for _ in range(30):
        vector = np.einsum("ij,ij->i", X, slopes @ (slopes.T @ (vector[:, None] * X)))
        if not (value := float(finite(np.array([np.linalg.norm(vector)]))[0])):
            break
        vector /= value
    return value / (X.shape[1] * slopes.shape[1])
