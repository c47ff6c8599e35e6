"""A fixed data set."""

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
    column_names,
    require_same_rows,
    squared_error,
)


class Samples(Source):
    """The empirical law of a data set. `sample` draws its rows with replacement.

    Parameters
    ----------
    X
        Inputs, shape (n, d): an array, nested lists or a DataFrame. They are not standardised.
    y
        Labels, matched to the rows of X by position: numbers, Booleans or strings, with shape (n,),
        or (n, K) for K outputs. With pandas, the same index in another order is refused.
    """

    def __init__(self, X: ArrayLike, y: ArrayLike) -> None:
        self.X = as_inputs(X).copy()
        require_same_rows(X, y)
        self._labels = as_raw_labels(y, len(self.X))
        self._numbers = as_numbers(self._labels)
        self.y = self._labels if self._numbers is None else self._numbers
        self.dim, self.columns = self.X.shape[1], column_names(X)
        self.label_columns = column_names(y) if self.y.ndim == 2 else None

    def __repr__(self) -> str:
        return f"Samples(n={len(self.X)}, dim={self.dim})"

    def error(self, predict: Predictor) -> float:
        """The mean of |f(x) - y|^2 over the rows."""
        return squared_error(predict, self.X, self.y)

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        rows = rng.integers(len(self.X), size=n)
        return self.X[rows], self.y[rows]

    def labelled(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        rows = rng.integers(len(self.X), size=n)
        return self.X[rows], self._labels[rows]

    def fixed(self, count: int, number: int = 0, noiseless: bool = False) -> Examples:
        return Examples(self.X, self._labels, drawn=False)

    def settings(self) -> dict[str, Any]:
        shape = {"samples": len(self.X), "dim": self.dim}
        y = np.unique(self.y, return_inverse=True)[1] if self._numbers is None else self.y
        return {"name": "Samples", **shape, "digest": digest(self.X, y)}
