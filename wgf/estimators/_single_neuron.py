"""Least squares with one neuron whose link is known."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf._base.threads import serial_blas
from wgf.activations.activation import Activation, as_activation
from wgf.data.regressor import Regressor
from wgf.data.source import as_examples, as_inputs, column_names

_MOST_STEPS = 2000


class SingleNeuron(Regressor):
    """f(x) = link(<w, x>), with w minimising the mean of (y - f(x))^2 / 2.

    It descends by L-BFGS from the directions that the first and second moments of the data
    suggest, and keeps the best result. For an increasing link the error in w is of order
    sqrt(d / n). An even link leaves the sign of w open.

    Parameters
    ----------
    link
        A name, a `Hermite` or a continuous NumPy function.

    Attributes
    ----------
    coef_
        w, shape (d,).
    direction_
        w / |w|.
    """

    def __init__(self, link: Any) -> None:
        _as_link(link)
        self.link = link

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to inputs of shape (n, d) and labels of shape (n,)."""
        link, (inputs, labels) = _as_link(self.link), as_examples(X, y)
        with serial_blas():
            # In whitened coordinates the descent does not depend on the columns' units.
            units = np.abs(inputs).max(axis=0)
            units[units == 0] = 1.0
            left, sizes, right = np.linalg.svd(inputs / units, full_matrices=False)
            kept = sizes > 1e-13 * sizes[0]
            if not kept.any():
                raise ValueError(
                    "X is zero everywhere, so it shows no direction. Check the inputs."
                )
            white = left[:, kept] * math.sqrt(len(inputs))
            results = [_descend(link, white, labels, start) for start in _starts(white, labels)]
        best = min(results, key=lambda result: result.fun)
        weights = (best.x / sizes[kept] * math.sqrt(len(inputs))) @ right[kept] / units
        if not (math.isfinite(best.fun) and weights.any()):
            raise ValueError(
                f"The link {link} fits these labels best with no direction at all. "
                "Check that y depends on X, and is on the scale of the link."
            )
        if len(inputs) <= kept.sum():
            warn(
                f"{len(inputs)} samples cannot fix a direction in {inputs.shape[1]} dimensions. "
                "Use several times as many samples as dimensions."
            )
        elif not np.ptp(labels):
            warn(f"Every label is {labels[0]:g}, so the direction means nothing. Check y.")
        elif best.nit >= _MOST_STEPS or _unbounded(link, white @ best.x, labels):
            warn(
                f"The fit did not settle, and |w| has reached {np.linalg.norm(weights):.3g}. Check "
                f"that y is within the range of the link {link}, or use TwoStep, which needs none."
            )
        self.coef_, self.direction_ = weights, weights / np.linalg.norm(weights)
        self._link, self._columns = link, column_names(X)
        self.n_features_in_ = inputs.shape[1]
        return self

    def predict(self, X: ArrayLike) -> Array:
        """link(<w, x>) at the rows of X, shape (n,)."""
        self._require_fit()
        return self._link(as_inputs(X, self.n_features_in_, self._columns) @ self.coef_)


def _as_link(spec: Any) -> Activation:
    link = as_activation(spec, "link")
    if link.known is None and len(jumps := link.table().jumps):
        raise ValueError(
            f"The link {link} jumps at {jumps[0]:.6g}, so it has no gradient to descend. "
            "Use a continuous one, or TwoStep."
        )
    return link


def _starts(X: Array, y: Array) -> list[Array]:
    """Both signs of E[y x] and of the leading eigenvector of E[y x x^T], with y centred."""
    centred = y - y.mean()
    # Clipping keeps a few huge labels from choosing the eigenvector.
    clipped = np.clip(centred, -2 * centred.std(), 2 * centred.std())
    values, vectors = np.linalg.eigh((X.T * (clipped - clipped.mean())) @ X)
    guesses = [centred @ X, vectors[:, np.argmax(np.abs(values))]]
    return [sign * v / np.linalg.norm(v) for v in guesses if v.any() for sign in (1, -1)]


def _descend(link: Activation, X: Array, y: Array, start: Array) -> Any:
    from scipy.optimize import minimize

    scale = len(y) * (np.mean(y**2) or 1.0)

    def risk(w: Array) -> tuple[float, Array]:
        z = X @ w
        with np.errstate(over="ignore", invalid="ignore"):
            errors = link(z) - y
            if not math.isfinite(value := errors @ errors / (2 * scale)):
                return math.inf, np.zeros_like(w)
            return value, (errors * link.derivative(z)) @ X / scale

    options = {"maxiter": _MOST_STEPS, "ftol": 1e-15, "gtol": 1e-10}
    return minimize(risk, start, jac=True, method="L-BFGS-B", options=options)


def _unbounded(link: Activation, z: Array, y: Array) -> bool:
    """Whether the neuron has saturated, so that twice the weights fit just as well."""
    with np.errstate(over="ignore", invalid="ignore"):
        here, beyond = (np.mean((link(factor * z) - y) ** 2) for factor in (1, 2))
    return bool(beyond <= here * (1 + 1e-6) + 1e-12 * np.mean(y**2))
