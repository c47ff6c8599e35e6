"""How close a finite network's kernel is to the infinite one."""

import numpy as np
from numpy.typing import ArrayLike

from wgf._base.threads import serial_blas
from wgf.data.source import as_inputs
from wgf.lazy._neurons import OverNeurons
from wgf.lazy._path import Eigensystem


def concentration(kernel: OverNeurons, X: ArrayLike) -> float:
    """The operator norm of K^(-1/2) K_m K^(-1/2) - I, on the range of K.

    K_m is the Gram matrix of `kernel` on the rows of X, and K that of its infinite-width limit.
    The norm falls as sqrt(n / (m d)), up to logarithms. Below 1, K_m has the full rank of K.
    """
    if not isinstance(kernel, OverNeurons):
        raise TypeError(f"kernel must be a wgf.lazy.NTK with a width, but it is {kernel!r}.")
    if kernel.width is None:
        raise ValueError(f"{kernel} is already infinitely wide. Build it with width=m.")
    inputs = as_inputs(X, kernel.dim)
    limit = Eigensystem(type(kernel)(kernel.activation, kernel.dim), inputs)
    whitening = limit.vectors[:, ~limit.null] / np.sqrt(limit.values[~limit.null])
    with serial_blas():
        ratios = np.linalg.eigvalsh(whitening.T @ kernel._apply(inputs, inputs, whitening))
    return float(np.abs(ratios - 1).max(initial=0.0))
