"""The squared distance between two close densities on one even grid.

It is int (|grad psi|^2 + alpha psi^2) d(rho), where -div(rho grad psi) + alpha rho psi is their
difference, rho is their mean and alpha is the rate of birth and death. That is the metric at the
midpoint, so its relative error is of second order in the distance. It needs only the masses.
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel
from wgf.geometry import fisher_rao
from wgf.geometry.grid import occupied
from wgf.geometry.measures import Cells, Density, GridAxis
from wgf.geometry.space import dot
from wgf.special import multigrid

ROUND_OFF = 1e-13


def squared_distance(a: Density, b: Density, alpha: float = 0.0, floor: float = ROUND_OFF) -> float:
    """On a line it is a running sum, and in the plane it takes a few multigrid cycles.

    Empty space conducts like the share `floor` of the highest density, so that noise can cross it.
    """
    if isinstance(a, Cells) and isinstance(b, Cells):
        return fisher_rao.between_cells(a, b, alpha) if alpha else _on_a_line(a, b, floor)
    axes, total = a.grid_axes, a.masses + b.masses
    box = occupied(total, axes, 1e-7 * floor * a.masses.max(), 2)
    system = _system(a.masses[box].copy(), b.masses[box].copy(), *axes, float(alpha), floor)
    return float(multigrid.inverse_norm(*system, 4e-4, 60))


@kernel
def _system(
    a: Array, b: Array, first: GridAxis, second: GridAxis, alpha: float, floor: float
) -> tuple[Array, Array, Array]:
    """The diagonal, the links and the load."""
    scales = first.mobility / first.width**2, second.mobility / second.width**2
    rings = first.periodic, second.periodic
    (n, m), most, net, total = a.shape, 0.0, 0.0, 0.0
    mean, load, links = np.empty((n, m)), np.empty((n, m)), np.empty((2, n, m))
    for i in range(n):
        for j in range(m):
            mean[i, j], load[i, j] = (a[i, j] + b[i, j]) / 2, b[i, j] - a[i, j]
            most, net = max(most, mean[i, j]), net + load[i, j]
    least = floor * most
    for i in range(n):
        row, after = mean[i], mean[(i + 1) % n]
        along = scales[0] * (i + 1 < n or (rings[0] and n > 1))
        for j in range(m):
            links[0, i, j] = along * ((row[j] + after[j]) / 2 + least)
        for j in range(m - 1):
            links[1, i, j] = scales[1] * ((row[j] + row[j + 1]) / 2 + least)
        links[1, i, m - 1] = scales[1] * (rings[1] and m > 1) * ((row[m - 1] + row[0]) / 2 + least)
        for j in range(m):
            total += links[0, i, j] + links[1, i, j]
    for i in range(n):
        for j in range(m):
            load[i, j] -= net * (mean[i, j] + least)
            mean[i, j] = (mean[i, j] + least) * max(alpha, 1e-12 * total)
    return mean, links, load


def _on_a_line(a: Cells, b: Cells, floor: float) -> float:
    """int (dM)^2 / rho, with M the mass to the left, less what goes all round a circle."""
    (axis,), mean, load = a.grid_axes, (a.masses + b.masses) / 2, b.masses - a.masses
    moved = np.cumsum(load - load.sum() * mean)
    resistance = 2 / (mean + np.roll(mean, -1) + floor * mean.max())
    if axis.periodic:
        moved -= dot(resistance, moved) / resistance.sum()
    return axis.width**2 * dot(resistance * moved, moved)
