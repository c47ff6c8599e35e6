"""Sharing mass among neighbouring cells of a grid."""

from itertools import product

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, kernel
from wgf.geometry.measures import Atoms
from wgf.geometry.mesh import Mesh

#: Cells up to so far away pay a debt.
_FARTHEST = 3


def deposit(atoms: Atoms, edges: tuple[Array, ...]) -> Array:
    """The masses of even cells. Each atom is shared by the nearest ones, which keeps the mean."""
    shape, sides = tuple(len(x) - 1 for x in edges), []
    axes = atoms.space.axes if atoms.space else None
    for x, column in zip(edges, atoms.points.reshape(-1, len(edges)).T):
        place = (column - x[0]) / (x[1] - x[0]) - 0.5
        below = np.floor(place).astype(np.int64)
        sides.append([(below, below + 1 - place), (below + 1, place - below)])
    modes = ["wrap" if axes and axes[k].periodic else "clip" for k in range(len(edges))]
    corners = [list(zip(*corner)) for corner in product(*sides)]
    cells = [np.ravel_multi_index(index, shape, mode=modes) for index, _ in corners]  # type: ignore[call-overload]
    shares = [atoms.weights * np.prod(parts, axis=0) for _, parts in corners]
    count = int(np.prod(shape))
    return np.bincount(np.concatenate(cells), np.concatenate(shares), count).reshape(shape)


def repay(masses: Array, mesh: Mesh) -> None:
    """Make masses positive in place, where an extrapolation has overdrawn cells that empty quickly.

    Nearby cells pay each debt in proportion to what they have, so the mass stays where it is. The
    masses may be those of a box within the mesh.
    """
    _repay(masses.reshape(-1), np.array(masses.shape), mesh.rings)


@helper
def _neighbours(cell: int, reach: int, shape: Array, rings: Array, out: Array) -> int:
    """List the cells that are at most `reach` away along each axis, and return their number."""
    out[0], count, stride = cell, 1, 1
    for k in range(len(shape) - 1, -1, -1):
        place, known = cell // stride % shape[k], count
        for other in range(place - reach, place + reach + 1):
            if other != place and (rings[k] or 0 <= other < shape[k]):
                shift = (other % shape[k] - place) * stride
                for j in range(known):
                    out[count + j] = out[j] + shift
                count += known
        stride *= shape[k]
    return count


@kernel
def _repay(masses: Array, shape: Array, rings: Array) -> None:
    near = np.empty((2 * _FARTHEST + 1) ** len(shape), np.int64)
    for cell in range(len(masses)):
        debt = -masses[cell]
        if debt <= 0:
            continue
        masses[cell] = 0.0
        for reach in range(1, _FARTHEST + 1 if debt > 1e-20 else 1):
            count, funds = _neighbours(cell, reach, shape, rings, near), 1e-300
            for j in range(count):
                funds += max(masses[near[j]], 0.0)
            if funds >= 2 * debt or reach == _FARTHEST:
                for j in range(count):
                    masses[near[j]] -= min(debt / funds, 1.0) * max(masses[near[j]], 0.0)
                break
