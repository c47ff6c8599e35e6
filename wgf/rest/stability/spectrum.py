"""What the linearisations of atoms and of densities share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Measure

#: The most unknowns of a dense eigenproblem. That many take about a minute, and 2 GB.
MOST_UNKNOWNS = 6400
#: The error that a density's rate may have, as a share of it.
ACCURACY = 1e-2
#: The shares of the cells along each axis, of the three grids from which it is extrapolated.
SHARES = (1.0, 0.75, 0.5)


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


def extrapolated(levels: list[Array], fronts: bool) -> tuple[Array, Array]:
    """The rates at width 0, and their errors.

    Each pair of grids gives a limit. Three times their gap covers a convergence of first order.
    Fronts make the error erratic, so with them the whole correction is in doubt too.
    """
    (fine, middle, coarse), (a, b, c) = levels, (share**2 for share in SHARES)
    best, second = (a * fine - b * middle) / (a - b), (b * middle - c * coarse) / (b - c)
    return best, 3 * np.abs(best - second) + (1.0 if fronts else 0.1) * np.abs(best - fine)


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


def leading_by_products(
    product: Callable[[Array], Array],
    inverse: Callable[[Array], Array],
    excluded: Array,
    count: int,
    least: float,
) -> tuple[Array, Array]:
    """The vectors of `leading` by Davidson's method in blocks, and the errors of their values.

    `product` applies the matrix to columns, and `inverse` is near that of minus the matrix, with a
    shift. SciPy's LOBPCG has one tolerance for all, and here each value needs its own, down to
    the size `least`.
    """
    from scipy.linalg import orth

    away, block = orth(excluded / np.linalg.norm(excluded, axis=0)), count + 4
    basis = images = np.empty((len(away), 0))
    small = np.empty((0, 0))
    new = inverse(np.random.default_rng(0).standard_normal((len(away), block)))
    for _ in range(150):
        for _ in range(2):
            new = new - away @ (away.T @ new)
            new -= basis @ (basis.T @ new)
            new /= np.linalg.norm(new, axis=0)
            sizes, axes = np.linalg.eigh(new.T @ new)
            new = new @ (axes[:, sizes > 1e-12] / np.sqrt(sizes[sizes > 1e-12]))
        basis, images = np.hstack([basis, new]), np.hstack([images, image := product(new)])
        small = np.pad(small, (0, new.shape[1]))
        small[len(small) - new.shape[1] :] = image.T @ basis
        values, axes = np.linalg.eigh(small)
        values, axes = values[::-1], axes[:, ::-1]
        vectors = basis @ axes[:, :block]
        residuals = images @ axes[:, :block] - vectors * values[:block]
        new = inverse(residuals := residuals - away @ (away.T @ residuals))
        errors = 10 * np.abs(np.sum(residuals * new, axis=0))
        # The spare vectors need only show that nothing lies beyond them.
        wanted = np.where(np.arange(block) < count, 1e-7, 1e-2) * (np.abs(values[:block]) + least)
        if (errors <= wanted + 1e-4 * least).all():
            break
        new = new[:, errors > wanted + 1e-4 * least]
        if len(small) > 6 * block:
            basis, images = basis @ axes[:, : 2 * block], images @ axes[:, : 2 * block]
            small = np.diag(values[: 2 * block])
    return vectors[:, :count], errors[:count]
