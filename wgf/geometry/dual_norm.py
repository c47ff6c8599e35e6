"""The squared distance between two close densities on one even mesh.

It is int (|grad psi|^2 + alpha psi^2) d(rho), where -div(rho grad psi) + alpha rho psi is their
difference, rho is their mean and alpha is the rate of birth and death. That is the metric at the
midpoint, so its relative error is of second order in the distance. It needs only the masses.
"""

import numpy as np

from wgf.geometry import fisher_rao
from wgf.geometry.measures import Cells, Density
from wgf.geometry.mesh import after
from wgf.geometry.space import dot
from wgf.numerics import multigrid

ROUND_OFF = 1e-13


def squared_distance(
    a: Density, b: Density, alpha: float = 0.0, floor: float = ROUND_OFF, smooth: bool = False
) -> float:
    """It takes a few cycles of multigrid, or on a line a running sum.

    Empty space conducts like the share `floor` of the highest density, so that noise can cross it.
    A density whose log is `smooth` has its logarithmic mean at a face, by Simpson's rule. On the
    coarse grids of several dimensions the plain mean would lose a few per cent.
    """
    if isinstance(a, Cells) and isinstance(b, Cells):
        return fisher_rao.between_cells(a, b, alpha) if alpha else _on_a_line(a, b, floor)
    box = a.mesh.occupied(total := a.masses + b.masses, 1e-7 * floor * a.masses.max(), 2)
    mean, load = total[box] / 2, b.masses[box] - a.masses[box]
    mean += floor * mean.max()
    links = np.empty((mean.ndim, *mean.shape))
    for k, axis in enumerate(a.mesh.axes):
        both = mean + (beside := after(mean, k))
        both = (both + 4 * np.sqrt(mean * beside)) / 3 if smooth else both
        np.multiply(both, axis.mobility / (2 * axis.width**2), links[k])
        links[k].swapaxes(0, k)[-1] *= axis.periodic and mean.shape[k] > 1
    diagonal = mean * max(alpha, 1e-12 * links.sum())
    return multigrid.inverse_norm(diagonal, links, load - load.sum() * mean, 4e-4, 60)


def _on_a_line(a: Cells, b: Cells, floor: float) -> float:
    """int (dM)^2 / rho, with M the mass to the left, less what goes all round a circle."""
    (axis,), mean, load = a.mesh.axes, (a.masses + b.masses) / 2, b.masses - a.masses
    moved = np.cumsum(load - load.sum() * mean)
    resistance = 2 / (mean + after(mean, 0) + floor * mean.max())
    if axis.periodic:
        moved -= dot(resistance, moved) / resistance.sum()
    return axis.width**2 * dot(resistance * moved, moved)
