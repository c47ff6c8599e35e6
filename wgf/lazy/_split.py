"""The smooth and the spiky part of a kernel fit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base.checks import Array
from wgf._base.threads import spans
from wgf.data.source import as_inputs
from wgf.lazy._kernel import TILE, Kernel
from wgf.lazy._spectrum import degrees_for, spectrum
from wgf.numerics.harmonics import log_multiplicities, zonal_series


@dataclass(frozen=True, eq=False)
class Split:
    """f = smooth + spiky, where smooth is the projection of f on polynomials up to `degree`.

    The two norms are in L2 of the uniform law on the sphere, and are not squared.
    """

    degree: int
    smooth_norm: float
    spiky_norm: float
    smooth: Callable[[ArrayLike], Array] = field(repr=False)
    spiky: Callable[[ArrayLike], Array] = field(repr=False)


def split(kernel: Kernel, inputs: Array, dual: Array, columns: Any, degree: int) -> Split:
    """Split the function K(., inputs) @ dual."""
    dim, centres = kernel.dim, _directions(inputs)
    low = spectrum(kernel, degree, dim=dim).weights
    count = max(degree + 8, degrees_for(dim, len(inputs)))
    weights = kernel._expand(np.sqrt([dim]), count)[0][:, 0, 0]
    # E[Q_l(<x, a>) Q_l(<x, b>)] = Q_l(<a, b>) / N_l over unit x.
    squares = weights**2 * np.exp(-log_multiplicities(dim, len(weights)))

    def evaluate(series: Array, directions: Array) -> Array:
        out = np.zeros(len(directions))
        for rows in spans(len(directions), TILE):
            left = np.outer(series, np.ones(rows.stop - rows.start))
            for part in spans(len(centres), TILE):
                cosines = np.clip(directions[rows] @ centres[part].T, -1, 1)
                right = np.tile(dual[part], (len(series), 1))
                out[rows] += zonal_series(cosines, left, right, dim).sum(axis=1)
        return out

    def norm(series: Array) -> float:
        return math.sqrt(max(float(dual @ evaluate(series, centres)), 0.0))

    def smooth(X: ArrayLike) -> Array:
        return evaluate(low, _directions(as_inputs(X, dim, columns)))

    def spiky(X: ArrayLike) -> Array:
        return kernel._apply(as_inputs(X, dim, columns), inputs, dual) - smooth(X)

    high = np.where(np.arange(len(squares)) > degree, squares, 0.0)
    return Split(degree, norm(squares[: degree + 1]), norm(high), smooth, spiky)


def _directions(X: Array) -> Array:
    norms, radius = np.linalg.norm(X, axis=1), math.sqrt(X.shape[1])
    if abs(norms[row := np.argmax(np.abs(norms - radius))] - radius) > 1e-6 * radius:
        raise ValueError(
            f"The split needs inputs on the sphere of radius sqrt(d) = {radius:.6g}, but row {row} "
            f'has norm {norms[row]:.6g}. Rescale the rows, or draw them with inputs="sphere".'
        )
    return X / norms[:, None]
