"""A fixed data set."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base.checks import Array
from wgf._base.functions import digest
from wgf.data.labels import as_numbers, as_raw_labels
from wgf.data.source import (
    Examples,
    Predictor,
    Source,
    as_inputs,
    as_weights,
    column_names,
    is_sparse,
    require_same_rows,
    squared_error,
)


class Samples(Source):
    """The empirical law of a data set. `sample` draws its rows with replacement.

    Parameters
    ----------
    X
        Inputs, shape (n, d): an array, nested lists, a DataFrame or a sparse matrix. They are not
        standardised.
    y
        Labels, matched to the rows of X by position: numbers, Booleans or strings, with shape (n,),
        or (n, K) for K outputs. With pandas, the same index in another order is refused.
    weights
        One for each row, at any total. A row of weight 2 counts as that row twice.
    """

    def __init__(self, X: Any, y: ArrayLike, weights: ArrayLike | None = None) -> None:
        self.X = as_inputs(X, sparse=True).copy()
        require_same_rows(X, y)
        self._labels = as_raw_labels(y, self.X.shape[0])
        self.weights = as_weights(weights, X, "weights")
        #: The weights with the mean 1, if they differ.
        self.shares = None
        if self.weights is not None and np.ptp(self.weights):
            self.shares = self.weights / self.weights.mean()
        self._numbers = as_numbers(self._labels)
        self.y = self._labels if self._numbers is None else self._numbers
        self.dim, self.columns = self.X.shape[1], column_names(X)
        self.label_columns = column_names(y) if self.y.ndim == 2 else None

    def __repr__(self) -> str:
        return f"Samples(n={len(self.y)}, dim={self.dim})"

    def error(self, predict: Predictor, n: int = 0, seed: int = 0) -> float:
        """The mean of |f(x) - y|^2 over all the rows, whatever `n` and `seed` are."""
        return squared_error(predict, self.X, self.y, self.shares)

    def pick(self, n: int, rng: np.random.Generator) -> Array:
        """The numbers of rows that are drawn by their weights, with replacement."""
        if self.shares is None:
            return rng.integers(len(self.y), size=n)
        return self._levels.searchsorted(rng.random(n) * self._levels[-1], "right")

    @cached_property
    def _levels(self) -> Array:
        return np.cumsum(self.weights)  # type: ignore[arg-type]

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.X[rows := self.pick(n, rng)], self.y[rows]

    def labelled(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.X[rows := self.pick(n, rng)], self._labels[rows]

    def fixed(self, count: int, number: int = 0, noiseless: bool = False) -> Examples:
        return Examples(self.X, self._labels, drawn=False, shares=self.shares)

    def settings(self) -> dict[str, Any]:
        shape = {"samples": len(self.y), "dim": self.dim}
        y = np.unique(self.y, return_inverse=True)[1] if self._numbers is None else self.y
        X = (self.X.data, self.X.indices, self.X.indptr) if is_sparse(self.X) else (self.X,)
        shares = () if self.shares is None else (self.shares,)
        return {"name": "Samples", **shape, "digest": digest(*X, y, *shares)}
