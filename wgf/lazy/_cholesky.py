"""Solve with a Gram matrix by a tiled Cholesky factorisation that holds one triangle.

Each tile of the kernel is computed just as it is needed, so the matrix itself is never stored.
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel
from wgf._base.threads import run_tasks, serial_blas, spans
from wgf.lazy._kernel import TILE, Tiles


def memory(n: int) -> float:
    """The bytes that a solve with n rows holds."""
    return 4.0 * n * (n + TILE)


def solve(tiles: Tiles, ridges: Array, y: Array) -> Array | None:
    """(K + diag(ridges))^(-1) y for each column of y, or None if the matrix is all but singular."""
    blocks = spans(len(y), TILE)
    factor = [np.empty((rows.stop - rows.start, rows.stop)) for rows in blocks]
    try:
        with serial_blas():
            diagonal = _factorise(tiles, ridges, blocks, factor)
    except np.linalg.LinAlgError:
        return None
    # One step of inverse iteration estimates the least eigenvalue at unit diagonal. A singular
    # matrix can pass the factorisation on round-off alone.
    probe = np.random.default_rng(0).standard_normal(len(y)) * np.sqrt(diagonal)
    with serial_blas():
        *solution, echo = _substitute(blocks, factor, np.vstack([y.T, probe]))
    if not probe @ echo > 1e-14 * len(y) * (echo @ (diagonal * echo)):
        return None
    tiles.finish()
    return np.column_stack(solution)


def _factorise(tiles: Tiles, ridges: Array, blocks: list[slice], factor: list[Array]) -> Array:
    """Fill `factor` with the block rows of L, column by column, and return the diagonal of K."""
    diagonal = np.empty(len(ridges))
    if not tiles.threaded:
        for i, rows in enumerate(blocks):
            for columns in blocks[: i + 1]:
                factor[i][:, columns] = tiles(rows, columns)

    def entries(i: int, j: int) -> Array:
        return tiles(blocks[i], blocks[j]) if tiles.threaded else factor[i][:, blocks[j]].copy()

    def pivot(i: int) -> None:
        rows, tile = blocks[i], entries(i, i)
        tile[np.diag_indices_from(tile)] += ridges[rows]
        diagonal[rows] = tile.diagonal()
        tile -= factor[i][:, : rows.start] @ factor[i][:, : rows.start].T
        factor[i][:, rows] = np.linalg.cholesky(tile)

    def eliminate(task: tuple[int, int]) -> None:
        i, j = task
        columns = blocks[j]
        tile = factor[j][:, : columns.start] @ factor[i][:, : columns.start].T
        np.subtract(entries(i, j).T, tile, out=tile)
        _forward(factor[j][:, columns], tile)
        factor[i][:, columns] = tile.T
        if i == j + 1:  # The next pivot is ready early, so no thread waits for it.
            pivot(i)

    pivot(0)
    for j in range(len(blocks) - 1):
        run_tasks(eliminate, [(i, j) for i in range(j + 1, len(blocks))])
    return diagonal


def _forward(lower: Array, right: Array) -> None:
    """Overwrite `right` with lower^(-1) right. Unlike SciPy's solver, this releases the GIL."""
    if len(lower) <= 32:
        _forward_rows(np.ascontiguousarray(lower), right)
        return
    half = len(lower) // 2
    _forward(lower[:half, :half], right[:half])
    right[half:] -= lower[half:, :half] @ right[:half]
    _forward(lower[half:, half:], right[half:])


@kernel
def _forward_rows(lower: Array, right: Array) -> None:
    for i in range(len(lower)):
        row = right[i]
        for k in range(i):
            scale, earlier = lower[i, k], right[k]
            for j in range(len(row)):
                row[j] -= scale * earlier[j]
        row /= lower[i, i]


def _substitute(blocks: list[slice], factor: list[Array], sides: Array) -> Array:
    """Overwrite each row b of `sides` with (L L^T)^(-1) b."""
    from scipy.linalg import solve_triangular

    for rows, strip in zip(blocks, factor):
        for b in sides:
            b[rows] -= strip[:, : rows.start] @ b[: rows.start]
            b[rows] = solve_triangular(strip[:, rows], b[rows], lower=True, check_finite=False)
    for rows, strip in zip(blocks[::-1], factor[::-1]):
        for b in sides:
            b[rows] = solve_triangular(strip[:, rows].T, b[rows], check_finite=False)
            b[: rows.start] -= b[rows] @ strip[:, : rows.start]
    return sides
