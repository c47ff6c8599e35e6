"""The squared distance between two close densities on one even mesh.

It is int (|grad psi|^2 + alpha psi^2) d(rho), where -div(rho grad psi) + alpha rho psi is their
difference, rho is their mean and alpha is the rate of birth and death. That is the metric at the
midpoint, so its relative error is of second order in the distance. It needs only the masses.
"""

from functools import reduce

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel
from wgf.geometry import fisher_rao
from wgf.geometry.measures import Cells, Density
from wgf.geometry.mesh import Mesh, after
from wgf.geometry.space import dot
from wgf.geometry.stencil import close_last_faces, shift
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
    box = a.mesh.occupied(a.masses + b.masses, 1e-7 * floor * a.masses.max(), 2)
    first, last = a.masses[box], b.masses[box]
    shape, mesh = first.shape, a.mesh
    grid = np.array(shape), mesh.rings, mesh.rates
    rows = _system(first.ravel(), last.ravel(), *grid, float(alpha), floor, smooth).reshape(
        -1, *shape
    )
    return multigrid.inverse_norm(rows[0], rows[2:], rows[1], 4e-4, 60)


def flat_norm(mesh: Mesh, change: Array, smooth: bool = False) -> float:
    """The square for a change of masses, if each cell conducts as a mass of 1 would.

    Waves then solve the problem: those of the cells, or for a `smooth` change those of the space.
    """
    from scipy import fft

    rings, rates = np.flatnonzero(mesh.rings).tolist(), []
    for count, ring, rate in zip(change.shape, mesh.rings, mesh.rates):
        angles = 2 * np.pi * fft.fftfreq(count) if ring else np.pi * np.arange(count) / count
        rates.append(rate * (angles if smooth else 2 * np.sin(angles / 2)) ** 2)
    waves = fft.dctn(change, axes=np.flatnonzero(~mesh.rings).tolist(), norm="ortho")
    waves, total = fft.fftn(waves, axes=rings, norm="ortho"), reduce(np.add.outer, rates)
    total.flat[0] = np.inf
    return float(np.sum((waves.real**2 + waves.imag**2) / total))


@kernel
def _system(
    a: Array,
    b: Array,
    shape: Array,
    rings: Array,
    rates: Array,
    alpha: float,
    floor: float,
    smooth: bool,
) -> Array:
    """As rows: the diagonal, the load, and the links along each axis."""
    rows, most, net, total = np.empty((2 + len(shape), len(a))), 0.0, 0.0, 0.0
    mean, load = rows[0], rows[1]
    for i in range(len(a)):
        most, net = max(most, a[i] + b[i]), net + b[i] - a[i]
    for i in range(len(a)):
        mean[i] = (a[i] + b[i] + floor * most) / 2
        load[i] = b[i] - a[i] - net * mean[i]
    for k in range(len(shape)):
        links = rows[2 + k]
        shift(mean, shape, k, True, links)
        for i in range(len(a)):
            both = mean[i] + links[i]
            both = (both + 4 * np.sqrt(mean[i] * links[i])) / 3 if smooth else both
            links[i] = rates[k] * both / 2
            total += links[i]
        if not rings[k] or shape[k] == 1:
            close_last_faces(links, shape, k)
    for i in range(len(a)):
        mean[i] *= max(alpha, 1e-12 * total)
    return rows


def _on_a_line(a: Cells, b: Cells, floor: float) -> float:
    """int (dM)^2 / rho, with M the mass to the left, less what goes all round a circle."""
    (axis,), mean, load = a.mesh.axes, (a.masses + b.masses) / 2, b.masses - a.masses
    moved = np.cumsum(load - load.sum() * mean)
    resistance = 2 / (mean + after(mean, 0) + floor * mean.max())
    if axis.periodic:
        moved -= dot(resistance, moved) / resistance.sum()
    return axis.width**2 * dot(resistance * moved, moved)
