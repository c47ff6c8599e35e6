"""What every kernel offers: its matrix tile by tile, and its expansion in harmonics."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.threads import run_tasks, serial_blas, spans
from wgf.data.source import as_inputs, column_names

TILE = 256
_BLOCK = 32 * TILE


class Tiles(ABC):
    """The matrix K(X, Z), any piece of which is computed when asked for."""

    # Users' functions may not be safe to call from several threads.
    threaded = True

    @abstractmethod
    def __call__(self, rows: slice, columns: slice) -> Array:
        """A new array holding K(X[rows], Z[columns])."""

    def finish(self) -> None:  # noqa: B027
        """Warn, in the caller's thread, of any accuracy that was lost."""

    def each(self, function: Callable[[slice], None], tasks: list[slice]) -> None:
        """Call a function that takes tiles, on threads if that is safe, and then `finish`."""
        if self.threaded:
            with serial_blas():
                run_tasks(function, tasks)
        else:
            for task in tasks:
                function(task)
        self.finish()


class Kernel(ABC):
    """A symmetric, positive semidefinite function of two inputs."""

    dim: int

    def __call__(self, X: ArrayLike, Z: ArrayLike | None = None) -> Array:
        """The matrix K(X, Z), shape (n, k), for X of shape (n, d) and Z of shape (k, d).

        Without Z it is the Gram matrix K(X, X).
        """
        left = as_inputs(X, self.dim)
        right = left if Z is None else as_inputs(Z, self.dim, column_names(X))
        checks.require_memory(
            8.0 * len(left) * len(right),
            f"A kernel matrix of {len(left):,} by {len(right):,}",
            "Call the kernel on fewer rows at a time.",
        )
        symmetric = np.array_equal(left, right)
        out = np.empty((len(left), len(right)))

        def fill(rows: slice) -> None:
            for columns in spans(rows.stop if symmetric else len(right), TILE):
                tile = tiles(rows, columns)
                if symmetric:
                    tile = (tile + tile.T) / 2 if rows == columns else tile
                    out[columns, rows] = tile.T
                out[rows, columns] = tile

        tiles = self._tiles(left, left if symmetric else right)
        tiles.each(fill, spans(len(left), TILE)[::-1])
        return out

    def _apply(self, X: Array, Z: Array, coefficients: Array) -> Array:
        """K(X, Z) @ coefficients, without holding the matrix."""
        blocks = [self._apply_block(X[rows], Z, coefficients) for rows in spans(len(X), _BLOCK)]
        return np.concatenate(blocks)

    def _apply_block(self, X: Array, Z: Array, coefficients: Array) -> Array:
        out = np.zeros((len(X), *coefficients.shape[1:]))

        def add(rows: slice) -> None:
            for columns in spans(len(Z), TILE):
                out[rows] += tiles(rows, columns) @ coefficients[columns]

        tiles = self._tiles(X, Z)
        tiles.each(add, spans(len(X), TILE))
        return out

    def _vanishes(self, X: Array) -> Array:
        """Which rows x are known to have K(x, z) = 0 for every z."""
        return np.zeros(len(X), dtype=bool)

    @abstractmethod
    def _tiles(self, X: Array, Z: Array) -> Tiles: ...

    @abstractmethod
    def _expand(self, radii: Array, count: int) -> tuple[Array, Array]:
        """Write K(x, x') as the sum over l of c_l(|x|, |x'|) Q_l(cosine).

        Returns c, shape (L, R, R) for R `radii`, and what the degrees from L up add to K(x, x),
        shape (R,). L is `count`, or less if round-off hides the higher degrees.
        """


def finite(tile: Array) -> Array:
    """The tile, if all its values are numbers."""
    if not np.isfinite(tile).all():
        raise ValueError(
            f"The kernel is {tile[~np.isfinite(tile)][0]} at some pair of inputs, but it must be "
            "finite. Scale the inputs so that their entries are of order 1."
        )
    return tile
