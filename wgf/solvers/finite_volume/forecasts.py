"""What a step in the plane takes from the steps before it.

A ring holds three grids, of which the newest is at ``steps % 3``.
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, kernel
from wgf.geometry.grid import extent
from wgf.solvers.finite_volume.bdf import LEAST_SHARE
from wgf.solvers.finite_volume.kernels import ORDER, history_weights
from wgf.solvers.finite_volume.transfers import EMPTY

#: The empty cells that a step keeps round those that hold mass.
MARGIN = 3


@helper
def _combine(
    base: Array, weights: Array, ring: Array, steps: int, top: int, left: int, out: Array
) -> None:
    """`combined`, for the box of the shape of `out` with that corner."""
    a, b, c = weights[0], weights[1], weights[2]
    for i in range(len(out)):
        row, total, first = base[top + i, left:], out[i], ring[steps % 3, top + i, left:]
        second, third = ring[(steps - 1) % 3, top + i, left:], ring[(steps - 2) % 3, top + i, left:]
        for j in range(len(total)):
            total[j] = row[j] + (a * first[j] + b * second[j] + c * third[j])


@kernel
def combined(base: Array, weights: Array, ring: Array, steps: int) -> Array:
    """`base`, plus the grids of a ring with these weights, from the newest backwards."""
    out = np.empty(base.shape)
    _combine(base, weights, ring, steps, 0, 0, out)
    return out


@helper
def _box(masses: Array, changes: Array, whole: tuple[bool, bool]) -> tuple[int, int, int, int]:
    """The rows and columns that have held mass in the last few steps, and the margin."""
    top, bottom, left, right = extent(masses, EMPTY, MARGIN)
    for k in range(ORDER):
        a, b, c, d = extent(changes[k], EMPTY, MARGIN)
        top, bottom, left, right = min(top, a), max(bottom, b), min(left, c), max(right, d)
    top, bottom = (0, masses.shape[0]) if whole[0] else (top, bottom)
    left, right = (0, masses.shape[1]) if whole[1] else (left, right)
    return top, bottom, left, right


@helper
def _to_measure(ahead: Array, masses: Array) -> None:
    total = 0.0
    for i in range(len(masses)):
        ahead[i] = max(ahead[i], LEAST_SHARE * masses[i])
        total += ahead[i]
    for i in range(len(masses)):
        ahead[i] *= 1 / total


@kernel
def in_a_box(
    masses: Array,
    changes: Array,
    psis: Array,
    steps: int,
    sizes: Array,
    dt: float,
    order: int,
    whole: tuple[bool, bool],
) -> tuple[Array, int, int, float]:
    """Five grids in a box round the mass, that box's corner, and BDF's effective step.

    The grids are Psi ahead, the masses ahead as a measure, BDF's load, the masses ahead at one
    order more, and the masses now. Axes that are `whole` are not cropped.
    """
    top, bottom, left, right = _box(masses, changes, whole)
    grids, weights = np.empty((5, bottom - top, right - left)), np.zeros(ORDER)
    _combine(masses, weights, changes, steps, top, left, grids[4])
    history_weights(sizes, dt, order + 1, False, weights)
    _combine(masses, weights, changes, steps, top, left, grids[3])
    step = history_weights(sizes, dt, order, True, weights)
    _combine(masses, weights, changes, steps, top, left, grids[2])
    history_weights(sizes, dt, order, False, weights)
    _combine(masses, weights, changes, steps, top, left, grids[1])
    _to_measure(grids[1].reshape(-1), grids[4].reshape(-1))
    weights[1], weights[2] = weights[1] - weights[0], -weights[1]  # For values, not for changes.
    _combine(psis[steps % 3], weights, psis, steps, top, left, grids[0])
    return grids, top, left, step
