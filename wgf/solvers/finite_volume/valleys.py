"""Mass that slides along a narrow valley of Psi, which does not follow the grid.

The fitted flux takes Psi as linear between two centres. Where it is convex, with the second
difference kappa T, that puts too little mass on the face. In a density that has settled across the
valley, the slow motion along it then lags by the share kappa / 12. A positive factor on each flux
gives that back, and keeps the scheme's signs and its states of rest.
"""

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.geometry.grid import density_on
from wgf.geometry.grid_laws import GridLaw
from wgf.geometry.measures import Density

#: A valley is narrow if the grid spans so many deviations of the density across it.
_NARROW = 60.0
#: The cells in such a deviation at which a density is no longer `mesh.TOO_ROUGH`.
_ACROSS = 2.4


def _bend(values: Array, k: int) -> Array:
    """The mean of the second differences in the two cells beside each face of axis k."""
    rises = np.diff(values.swapaxes(0, k), axis=0)
    bend = np.zeros(values.swapaxes(0, k).shape)
    bend[1:-2] = (rises[2:] - rises[:-2]) / 2
    return bend.swapaxes(0, k)


def _stiffness(cells: Density, psi: Array) -> Array:
    """Along each axis, the mean under the masses of the second derivative of Psi, if positive."""
    with np.errstate(invalid="ignore"):  # Psi is infinite in an obstacle.
        bends = [np.nan_to_num(_bend(psi, k), posinf=0).clip(0) for k in range(psi.ndim)]
    return np.array([np.sum(cells.masses * b) / a.width**2 for b, a in zip(bends, cells.mesh.axes)])


def has_valley(flow: Flow, cells: Density, psi: Array) -> bool:
    """Whether the start lies in a narrow valley. The answer is the same on any grid."""
    if not (flow.brownian and flow.space.is_box):
        return False
    squares = _stiffness(cells, psi) * np.ptp(flow.space.corners, axis=0) ** 2
    return bool(squares.max() > _NARROW**2 * flow.energy.internal.temperature)


def cells_for_valley(flow: Flow, duration: float) -> Array:
    """The cells along each axis that resolve the density, if it settles across a valley."""
    mean_field, T = flow.energy.mean_field, flow.energy.internal.temperature
    plain = flow.brownian and flow.space.is_box and isinstance(flow.start, GridLaw)
    if not (plain and T) or mean_field.pairwise or mean_field.obstacles:
        return np.zeros(flow.space.size)
    assert isinstance(flow.start, GridLaw)
    edges = tuple(np.linspace(low, high, 33) for low, high in flow.space.corners.T)
    pilot = density_on(edges, flow.start.masses(edges), flow.space)
    stiffness = _stiffness(pilot, flow.energy.cell_psi(pilot))
    counts = _ACROSS * np.ptp(edges, axis=1) * np.sqrt(stiffness / T)
    return counts * (stiffness * duration > 1)


def widen(fluxes: Array, masses: Array, psi: Array, T: float) -> None:
    """Scale the `fluxes`, as multigrid takes them, as far as the masses have settled.

    Where the drift across a cell outweighs diffusion, the flux is the upwind one and has no lag.
    """
    logs = np.log(masses)
    for k in range(masses.ndim):
        kappa = np.clip(np.minimum(_bend(psi, k) / T, -_bend(logs, k)), 0, 6)
        peclet = (np.roll(psi, -1, k) - psi) / T
        fluxes[:, k] *= np.exp(kappa / (12 + peclet * peclet))
