"""Anderson's (1965) acceleration of a fixed-point iteration.

SciPy's version can neither weigh the entries nor stop on a weighted norm, which densities that
span many decades need.
"""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array

_MEMORY = 8


def fixed_point(
    correction: Callable[[Array], Array], x: Array, weights: Array, tolerance: float, most: int
) -> Array | None:
    """The x at which `correction` vanishes, where ``x + correction(x)`` is the plain iteration.

    It stops when the sum of weights * |correction| is below `tolerance`, and gives None if `most`
    corrections are not enough. On a linear problem the method is GMRES.
    """
    moves, changes = np.empty((2, _MEMORY, x.size))
    gram, count, best = np.zeros((_MEMORY, _MEMORY)), 0, np.inf
    last: tuple[Array, Array] | None = None
    for _ in range(most):
        step = correction(x)
        plain, residual = x + step, (weights * step).ravel()
        if (size := np.abs(residual).sum()) <= tolerance:
            return plain
        if not size < 100 * best:  # The mixture went astray, so start again from the last iterate.
            if last is None:
                return None
            x, last, count, best = last[0].reshape(x.shape), None, 0, np.inf
            continue
        x, best = plain, min(best, size)
        if last is not None:
            k, count = count % _MEMORY, count + 1
            used = slice(min(count, _MEMORY))
            moves[k], changes[k] = plain.ravel() - last[0], residual - last[1]
            gram[k, used] = gram[used, k] = changes[used] @ changes[k]
            scale = 1 / np.sqrt(gram.diagonal()[used] + 1e-300)
            matrix = gram[used, used] * np.outer(scale, scale) + 1e-10 * np.eye(len(scale))
            shares = scale * np.linalg.solve(matrix, scale * (changes[used] @ residual))
            x = plain - (shares @ moves[used]).reshape(x.shape)
        last = plain.ravel(), residual
    return None
