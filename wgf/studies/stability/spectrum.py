"""What the linearisations of atoms and of densities share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Measure

#: The most unknowns of a dense eigenproblem. That many take about a minute, and 2 GB.
MOST_UNKNOWNS = 6400


class NotAtRest(ValueError):
    """A state has no rates, because the flow moves it."""

    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"The state is not at rest: {evidence}. Take one from wgf.stationary or wgf.branches, "
            "or the end of a longer run. A larger tolerance accepts a rougher one."
        )


class Spectrum(NamedTuple):
    """As in `Stability`. `perturbed` takes the number of a mode and a size."""

    rates: Array
    errors: Array
    modes: Array
    state: Measure
    perturbed: Callable[[int, float], Measure]


def leading(matrix: Array, excluded: Array, count: int) -> tuple[Array, Array]:
    """The largest eigenvalues of a symmetric matrix, and their vectors as columns.

    They are those of the subspace that is orthogonal to the columns of `excluded`.
    """
    from scipy.linalg import eigh, orth

    size = len(matrix)
    if excluded.size:
        away = orth(excluded / np.linalg.norm(excluded, axis=0))
        size -= away.shape[1]
        bottom = 2 * np.abs(matrix).sum(1).max() + 1e-100
        pulled = matrix @ away
        pulled -= away @ (away.T @ pulled - bottom * np.eye(away.shape[1])) / 2
        matrix = matrix - np.hstack([pulled, away]) @ np.hstack([away, pulled]).T
    if not (count := min(count, size)):
        return np.empty(0), np.empty((len(matrix), 0))
    values, vectors = eigh(matrix, subset_by_index=(len(matrix) - count, len(matrix) - 1))
    return values[::-1], vectors[:, ::-1]
