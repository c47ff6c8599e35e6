"""The pressure that keeps a jump in the density from overshooting under a Newtonian repulsion.

There the Laplacian of Psi is a multiple of the density, which gives a maximum principle. Between
cell means, the Laplacian of a cell's own field also reaches its neighbours. The state at rest then
rings behind a jump, by a fifth of its height on any grid. A pressure of the order of the squared
cell width cancels that reach.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.geometry.measures import Density
from wgf.terms.functional import CellForm, Functional

#: The mass with which a cell's own field is probed.
_PROBE = 1e-4


def viscosity(flow: Flow, cells: Density, psi: Callable[[Array], Array]) -> float:
    """What to add to `psi` for each unit of a cell's own mass. Diffusion counts toward it."""
    mean_field, masses, axes = flow.energy.mean_field, cells.masses, cells.mesh.axes
    rough = mean_field.steep or (mean_field.pairwise and not mean_field.smooth)
    if not rough or min(masses.shape) < 8:
        return 0.0
    heaviest = np.unravel_index(masses.argmax(), masses.shape)
    centre, probed = np.clip(heaviest, 3, np.array(masses.shape) - 4), masses.copy()
    probed[tuple(centre)] += _PROBE
    with np.errstate(invalid="ignore"):  # Psi is infinite in an obstacle.
        own = (psi(probed) - psi(masses)) / _PROBE
    own = own[tuple(slice(c - 3, c + 4) for c in centre)]
    laplacian: Any = sum(
        (np.roll(own, 1, k) - 2 * own + np.roll(own, -1, k)) / axis.width**2
        for k, axis in enumerate(axes)
    )
    needed, across = 0.0, [slice(1, -1)] * (len(axes) - 1)
    for k, axis in enumerate(axes):  # The reach of a whole layer, as at a straight front.
        at, near, far = np.moveaxis(laplacian, k, -1)[*across, 3:6].reshape(-1, 3).sum(0)
        if at < far:  # It repels.
            needed = max(needed, (far - near) * axis.width**2)
    diffusion = flow.energy.internal.local(cells.density[heaviest][None]).diffusivity[0]
    return max(float(needed - diffusion / masses.max()), 0.0)


def cell_form(flow: Flow, cells: Density, terms: Functional | None = None) -> CellForm:
    """The mean field on these cells, or some of its `terms`, with that pressure."""
    whole = flow.energy.mean_field.on(cells)
    strength = viscosity(flow, cells, lambda masses: whole(masses, flow.start_time)[1])
    form = whole if terms is None else terms.on(cells)

    def viscous(masses: Array, time: float) -> tuple[float, Array]:
        energy, psi = form(masses, time)
        return energy + strength * float(np.sum(masses * masses)) / 2, psi + strength * masses

    return viscous if strength else form
