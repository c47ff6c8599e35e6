"""What every kind of data offers, and the checks on users' inputs and labels."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.functions import signature
from wgf._base.threads import spans
from wgf.data.labels import as_numbers, is_text

Predictor = Callable[[Array], ArrayLike]
#: A risk takes this many fixed draws, unless their inputs would be more than so many numbers.
_DRAWS, _MOST_NUMBERS = 2**14, 2**25
#: A sparse matrix with no more entries than this is quicker as an array.
_DENSE = 2**20
#: Test inputs come from streams of their own, so that no training seed can reproduce them.
TEST_STREAM = 0x7E57


def column_names(X: Any) -> list[Any] | None:
    """The column labels of a DataFrame, or None for a plain array."""
    return list(X.columns) if hasattr(X, "columns") else None


def in_order(given: list[Any] | None, columns: list[Any] | None, name: str) -> Any:
    """The index that puts the columns `given` in the order of `columns`, if both have names."""
    if given is None or columns is None:
        return slice(None)
    mine, theirs = list(map(str, given)), list(map(str, columns))
    if mine == theirs:
        return slice(None)
    if sorted(mine) != sorted(set(theirs)):
        raise ValueError(
            f"{name} has the columns {given}, but the training data had {columns}. "
            "Pass the same columns, or a plain array."
        )
    return [mine.index(column) for column in theirs]


def require_same_rows(X: Any, y: Any, name: str = "y") -> None:
    """Refuse pandas objects whose rows would pair up one way by position and another by index."""
    if not (hasattr(X, "iloc") and hasattr(y, "iloc")):
        return
    mine, theirs = X.index, y.index
    if mine.equals(theirs) or len(mine) != len(theirs):
        return
    if mine.isin(theirs).all() and theirs.isin(mine).all():
        row = int(np.argmax(np.asarray(mine != theirs)))
        raise ValueError(
            f"X and {name} have the same index in another order: at position {row}, X has "
            f"{mine[row]} and {name} has {theirs[row]}. Pass {name}.loc[X.index] to pair the rows "
            f"by index, or {name}.to_numpy() to pair them by position."
        )


def is_sparse(X: Any) -> bool:
    """Whether it is a sparse matrix of SciPy's."""
    return hasattr(X, "tocsr")


def as_inputs(
    X: Any,
    dim: int | None = None,
    columns: list[Any] | None = None,
    name: str = "X",
    sparse: bool = False,
) -> Any:
    """Inputs as an (n, d) array. A DataFrame's columns are put in the order of `columns`.

    With `sparse`, a sparse matrix stays one if it is large and mostly empty.
    """
    order = in_order(column_names(X), columns, name)
    inputs = _from_sparse(X, name, sparse) if is_sparse(X) else checks.array(X, name)
    if inputs.ndim != 2 or 0 in inputs.shape or dim not in (None, inputs.shape[1]):
        raise ValueError(
            f"{name} must have shape (n, {dim or 'd'}), with one input per row, "
            f"but it has shape {inputs.shape}."
            + " For a single feature, use X.reshape(-1, 1) or df[[name]]."
            * (inputs.ndim == 1)
        )
    return inputs if is_sparse(inputs) else np.ascontiguousarray(inputs[:, order])


def _from_sparse(X: Any, name: str, may_stay: bool) -> Any:
    from scipy.sparse import csr_array

    size = math.prod(X.shape)
    if not (may_stay and size > max(_DENSE, 30 * X.nnz)):
        checks.require_memory(8.0 * size, f"{name} as a dense array", "Use fewer rows or columns.")
        return checks.array(X.toarray(), name)
    rows = csr_array(X, copy=True)
    rows.sum_duplicates()
    rows.data = checks.array(rows.data, f"The list of {name}'s stored entries")
    return rows


def as_weights(weights: Any, X: Any, name: str) -> Array | None:
    """A weight for each row of the user's X, or None if all are 1."""
    if weights is None:
        return None
    require_same_rows(X, weights, name)
    values = as_labels(weights, np.shape(X)[0], name).copy()
    if values.min() < 0:
        row = int(values.argmin())
        raise ValueError(f"{name} must not be negative, but it is {values[row]:g} at row {row}.")
    if not values.any():
        raise ValueError(f"{name} is zero at every row. Give some row a positive weight.")
    return values if np.any(values != 1) else None


def as_labels(y: Any, count: int, name: str = "y") -> Array:
    """Labels as an (n,) array. A single column counts."""
    labels = checks.array(y, name)
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"{name} must have shape ({count},), one value for each of the {count} rows of X, "
            f"but it has shape {labels.shape}."
        )
    return labels.reshape(count)


def as_examples(X: Any, y: Any, dim: int | None = None) -> tuple[Array, Array]:
    """The inputs and the labels of a regression."""
    inputs = as_inputs(X, dim)
    require_same_rows(X, y)
    return inputs, as_labels(y, len(inputs))


def squared_error(predict: Predictor, X: Any, y: Array, weights: Array | None = None) -> float:
    """The mean of |predict(X) - y|^2. `predict` may also be an object with that method."""
    if is_text(y):
        raise ValueError("A squared error needs numbers, but these labels are strings.")
    values = getattr(predict, "predict", predict)(X)
    if y.ndim == 1:
        values = as_labels(values, len(y), "The prediction")
    elif (values := checks.array(values, "The prediction")).shape != y.shape:
        raise ValueError(f"The prediction must have shape {y.shape}, but has {values.shape}.")
    return float(np.average(((values - y) ** 2).reshape(len(y), -1).sum(1), weights=weights))


def fingerprint(values: Array) -> list[float]:
    """A few numbers that tell these inputs or labels from others."""
    numbers = as_numbers(values)
    codes = np.unique(values, return_inverse=True)[1] if numbers is None else numbers
    return list(signature(codes.ravel()))


class Examples(NamedTuple):
    """The rows that a risk is the mean over, and whether they were `drawn` from a law.

    `noise` is the deviation of any label noise that was left out of them. If the rows have weights,
    `shares` has those, with the mean 1.
    """

    X: Any
    labels: Array
    noise: float = 0.0
    drawn: bool = True
    shares: Array | None = None


class Source(ABC):
    """A law of inputs x in R^dim and labels y."""

    dim: int
    #: The names of the columns of the inputs and of the labels, if they came as DataFrames.
    columns: list[Any] | None = None
    label_columns: list[Any] | None = None
    #: How many fixed draws a risk takes, or None for the default.
    draws: int | None = None

    def sample(self, n: int, seed: Any = 0) -> tuple[Array, Array]:
        """Draw X with shape (n, dim), and y with shape (n,) or (n, K)."""
        n = checks.integer(n, "n")
        checks.require_memory(8.0 * n * self.dim, f"A sample of {n:,} inputs", "Draw fewer.")
        return self.draw(n, np.random.default_rng(seed))

    def error(self, predict: Predictor, n: int = 20_000, seed: int = 0) -> float:
        """E|f - y|^2, with no half, by Monte Carlo on `n` fresh examples.

        Where the library adds the label noise itself, that is left out.
        """
        n = checks.integer(n, "n")
        rng = np.random.default_rng([checks.integer(seed, "seed", least=0), TEST_STREAM])
        counts = [rows.stop - rows.start for rows in spans(n, max(1, 2**22 // self.dim))]
        return sum(k * squared_error(predict, *self._noiseless(k, rng)) for k in counts) / n

    def _noiseless(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.draw(n, rng)

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """`sample`, from a generator and without the checks."""

    def labelled(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """`draw` for training: in a random order, and with labels as they were given."""
        return self.draw(n, rng)

    @property
    def usual_draws(self) -> int:
        """How many fixed draws a risk starts with, if `draws` is left to the library."""
        return int(np.clip(_MOST_NUMBERS // self.dim, 1024, _DRAWS))

    def fixed(self, count: int, number: int = 0, noiseless: bool = False) -> Examples:
        """The set of `count` fixed draws with this `number`.

        With `noiseless`, a source that adds noise to its labels may leave it out.
        """
        return Examples(*self.labelled(count, self._fixed_stream(count, number)))

    def _fixed_stream(self, count: int, number: int) -> np.random.Generator:
        what = f"A risk over {count:,} fixed draws in {self.dim:,} dimensions"
        checks.require_memory(24.0 * count * self.dim, what, "Give the data fewer draws.")
        return np.random.default_rng([number, TEST_STREAM, 1])

    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """What a file records about this data."""
