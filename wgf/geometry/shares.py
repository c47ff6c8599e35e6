"""Sharing mass among neighbouring cells of a grid."""

from itertools import product

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel
from wgf.geometry.measures import Atoms, Density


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


def without_debts(cells: Density) -> Array:
    """Masses that are not negative, where an extrapolation has overdrawn cells that empty quickly.

    Nearby cells pay each debt in proportion to what they have, so the mass stays where it is.
    """
    masses, axes = np.atleast_2d(cells.masses).copy(), cells.grid_axes
    repay(masses, axes[0].periodic, axes[-1].periodic)
    return masses.reshape(cells.masses.shape)


@kernel
def repay(masses: Array, first_ring: bool, second_ring: bool) -> None:
    """`without_debts`, in place."""
    n, m = masses.shape
    for i in range(n):
        for j in range(m):
            debt = -masses[i, j]
            if debt <= 0:
                continue
            masses[i, j] = 0.0
            for reach in range(1, 4 if debt > 1e-20 else 1):
                rows = (
                    range(i - reach, i + reach + 1)
                    if first_ring
                    else range(max(i - reach, 0), min(i + reach + 1, n))
                )
                columns = (
                    range(j - reach, j + reach + 1)
                    if second_ring
                    else range(max(j - reach, 0), min(j + reach + 1, m))
                )
                funds = 1e-300
                for a in rows:
                    for b in columns:
                        funds += max(masses[a % n, b % m], 0.0)
                if funds < 2 * debt and reach < 3:
                    continue
                for a in rows:
                    for b in columns:
                        masses[a % n, b % m] -= min(debt / funds, 1.0) * max(
                            masses[a % n, b % m], 0.0
                        )
                break
