"""U between the nodes of a product grid, as a short sum of Kronecker products.

Regrouped so that its rows are pairs of first coordinates, a smooth U has a low rank: 1 for a
Gaussian. Cross approximation (Bebendorf, 2000) finds the factors from a few slices of U.
"""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array

_PROBES, _HIGHEST_RANK = 150, 60
#: A table of U is good to about this share of it.
_TOLERANCE = 3e-12
#: The factors may hold so many numbers.
_ROOM = 2**27


def kronecker_factors(
    U: Callable[[Array, Array], Array], points: Array
) -> tuple[Array, Array] | None:
    """A and B with U[(i, j), (k, l)] = sum over r of A[r, i, k] B[r, j, l], if they fit.

    `points` has the shape (first axis, all other axes, coordinates).
    """
    (count, others), rng = points.shape[:2], np.random.default_rng(0)
    rows, columns = rng.integers(count, size=_PROBES), rng.integers(others, size=_PROBES)
    rest = U(points[rows, columns], points[rows, columns])
    size, A, B = np.abs(rest).max(), np.empty((0, count, count)), np.empty((0, others, others))
    while np.abs(rest).max() > _TOLERANCE * size:
        if len(A) == _HIGHEST_RANK or (len(B) + 1) * others**2 > _ROOM:
            return None
        p, q = np.unravel_index(np.abs(rest).argmax(), rest.shape)
        j, m = columns[p], columns[q]
        a = U(points[:, j], points[:, m]) - np.tensordot(B[:, j, m], A, 1)
        i, k = np.unravel_index(np.abs(a).argmax(), a.shape)
        b = U(points[i], points[k]) - np.tensordot(A[:, i, k], B, 1)
        a /= a[i, k]
        A, B = np.concatenate([A, [a]]), np.concatenate([B, [b]])
        rest = rest - a[np.ix_(rows, rows)] * b[np.ix_(columns, columns)]
    return A, B
