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


def cloud(count: int, dim: int = 2) -> Array:
    """Standard Gaussian points."""
    return np.random.default_rng(0).standard_normal((count, dim))


def clumps(count: int, dim: int = 2) -> Array:
    """Twenty Gaussian clumps, whose deviations run from 0.001 to 0.1."""
    centres = np.random.default_rng(1).standard_normal((20, dim))
    owners = np.arange(count) % 20
    return centres[owners] + np.geomspace(1e-3, 0.1, 20)[owners, None] * cloud(count, dim)


def network_on_a_sample(rows: int, count: int, dim: int) -> tuple[Array, Array, Array]:
    """Inputs, labels, and neurons (a, w)."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, dim))
    return X, np.sin(X[:, 0]), np.column_stack([rng.standard_normal(count), neurons(count, dim)])
