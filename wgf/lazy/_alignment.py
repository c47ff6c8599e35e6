"""How well a kernel suits some labels."""

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks


def alignment(K: ArrayLike, y: ArrayLike) -> float:
    """y' K y / (|K| |y|^2), with Frobenius' norm (Cristianini and others, 2001).

    K is a matrix of shape (n, n), and y has shape (n,) or (n, K). A kernel of K outputs has shape
    (n, K, n, K). The result is at most 1, which it is for K = y y'.
    """
    if callable(K):
        raise TypeError("K must be a matrix, but it is a kernel. Pass kernel(X).")
    matrix, labels = checks.array(K, "K"), checks.array(y, "y")
    fits = matrix.shape in (labels.shape[:1] * 2, labels.shape * 2)
    if not fits or labels.ndim not in (1, 2):
        raise ValueError(
            "K must have shape (n, n) or (n, K, n, K) for y of shape (n,) or (n, K), but the "
            f"shapes are {matrix.shape} and {labels.shape}."
        )
    if not (matrix.any() and labels.any()):
        raise ValueError("An alignment is an angle, so neither K nor y may be all zeros.")
    labels = labels.reshape(len(matrix) * (labels.shape[1] if matrix.ndim == 4 else 1), -1)
    matrix = matrix.reshape(len(labels), -1)
    return float(np.sum(labels * (matrix @ labels)) / np.linalg.norm(matrix) / np.sum(labels**2))
