"""Passes over a grid in the plane, each of which would be several in NumPy."""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import in_place_kernel, kernel


@kernel
def pasted(masses: Array, inside: Array, top: int, left: int) -> tuple[Array, Array]:
    """The masses with new ones inside a box, scaled to sum 1; and the change."""
    new, change, total = np.empty(masses.shape), np.empty(masses.shape), 0.0
    old, flat, gain = masses.reshape(-1), new.reshape(-1), change.reshape(-1)
    for k in range(len(flat)):
        flat[k] = old[k]
    for i in range(len(inside)):
        row = new[top + i, left:]
        for j in range(inside.shape[1]):
            row[j] = inside[i, j]
    for k in range(len(flat)):
        total += flat[k]
    for k in range(len(flat)):
        flat[k] /= total
        gain[k] = flat[k] - old[k]
    return new, change


@in_place_kernel
def times_masses(
    first: tuple[Array, Array],
    second: tuple[Array, Array],
    along: float,
    across: float,
    m: Array,
    out: Array,
) -> None:
    """From each axis' rates and scale, the fluxes forward and back, as multigrid takes them."""
    rows, n = m.shape
    for i in range(rows):
        row, after = m[i], m[(i + 1) % rows]
        for j in range(n):
            out[0, 0, i, j] = along * first[0][j, i] * row[j]
            out[1, 0, i, j] = along * first[1][j, i] * after[j]
        for j in range(n):
            out[0, 1, i, j] = across * second[0][i, j] * row[j]
        for j in range(n - 1):
            out[1, 1, i, j] = across * second[1][i, j] * row[j + 1]
        out[1, 1, i, n - 1] = across * second[1][i, n - 1] * row[0]
