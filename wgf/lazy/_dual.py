"""What estimators of the form f(x) = K(x, X) c share."""

import copy
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf.data.regressor import Regressor
from wgf.data.source import as_inputs, as_labels, as_weights, column_names, require_same_rows
from wgf.lazy._custom import ByOutput, for_outputs
from wgf.lazy._kernel import Kernel


@dataclass(frozen=True, eq=False)
class Design:
    """Training data with labels of shape (n, K) and positive weights, and its kernel.

    For a kernel of several outputs, a row is an input with one of its outputs. `outputs` is the
    shape of one label as the user gave it, and `dim` and `columns` are those of the user's inputs.
    """

    kernel: Kernel
    X: Array
    y: Array
    weights: Array
    outputs: tuple[int, ...]
    dim: int
    columns: Any

    @classmethod
    def of(cls, kernel: Any, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """From a user's arguments, all of which are copied."""
        inputs, labels = as_inputs(X), checks.array(y, "y")
        require_same_rows(X, y)
        if not (labels.ndim == 2 and len(labels) == len(inputs) and labels.shape[1] > 1):
            labels = as_labels(labels, len(inputs))
        given = as_weights(weights, X, "sample_weight")
        shares, dim = np.ones(len(inputs)) if given is None else given, inputs.shape[1]
        # Adding 0 makes -0.0 the same as 0.0.
        inputs, rows, shares = inputs[shares > 0] + 0.0, labels[shares > 0], shares[shares > 0]
        found = copy.copy(for_outputs(kernel, inputs, rows[0].size))
        if isinstance(found, ByOutput):
            inputs, shares = found.pairs(inputs), shares.repeat(found.outputs)
        rows = rows.reshape(len(inputs), -1)
        return cls(found, inputs, rows, shares, labels.shape[1:], dim, column_names(X))

    @property
    def total(self) -> float:
        """The weight of all the examples."""
        return float(self.weights.sum()) / getattr(self.kernel, "outputs", 1)

    def predict(self, dual: Array, X: ArrayLike) -> Array:
        """For coefficients of shape (n, K, ...)."""
        inputs = as_inputs(X, self.dim, self.columns)
        at = self.kernel.pairs(inputs) if isinstance(self.kernel, ByOutput) else inputs
        values = self.kernel._apply(at, self.X, dual.reshape(len(dual), -1))
        return values.reshape(len(inputs), *self.outputs, *dual.shape[2:])


class DualModel(Regressor):
    """A subclass finds the coefficients."""

    kernel: Any
    several_outputs = True

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to inputs of shape (n, d), and labels of shape (n,) or (n, K).

        A row whose `sample_weight` is 2 counts as that row twice.
        """
        design = Design.of(self.kernel, X, y, sample_weight)
        self._dual, self.rkhs_norm_ = self._solve(design)
        self._design, self.n_features_in_ = design, design.dim
        return self

    def predict(self, X: ArrayLike) -> Array:
        """f at the rows of X. Memory does not grow with their number times the training size."""
        self._require_fit()
        return self._design.predict(self._dual, X)

    @abstractmethod
    def _solve(self, design: Design) -> tuple[Array, float]:
        """The coefficients, with the shape of the design's labels, and the RKHS norm."""
