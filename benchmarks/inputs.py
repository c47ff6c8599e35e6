"""Inputs that both sides of a row start from."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def neurons(count: int, dim: int) -> Array:
    """Uniform unit vectors, always the same ones."""
    w = np.random.default_rng(0).standard_normal((count, dim))
    return w / np.linalg.norm(w, axis=1, keepdims=True)


def angles(count: int, dim: int) -> Array:
    """The angles of uniform unit vectors to the first axis."""
    return np.arccos(2 * np.random.default_rng(0).beta((dim - 1) / 2, (dim - 1) / 2, count) - 1)


def cloud(count: int) -> Array:
    """Standard Gaussian points in the plane."""
    return np.random.default_rng(0).standard_normal((count, 2))


def network_on_a_sample(rows: int, count: int, dim: int) -> tuple[Array, Array, Array]:
    """Inputs, labels, and neurons (a, w)."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, dim))
    return X, np.sin(X[:, 0]), np.column_stack([rng.standard_normal(count), neurons(count, dim)])
