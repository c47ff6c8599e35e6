"""JKO on a line at T = 0, where V has a kink that traps mass, or the mass may split.

Cells that collapse onto a kink make the objective a cone, on which descent stalls. A cell that is
stretched across a gap drags the clumps at its ends, and crushes their cells one after another. So
each cell's mass is lumped on its two edges, which then move as atoms do.
"""

import numpy as np

from wgf._base.checks import Array
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow
from wgf.geometry.measures import Cells, trusted_cells
from wgf.geometry.space import Space
from wgf.solvers.jko.atoms import MovingAtoms
from wgf.solvers.jko.descent import Iterate, descend
from wgf.solvers.kinks import Traps


def needs_markers(flow: Flow, edges: Array, masses: Array, adaptive: bool) -> bool:
    """Whether there is a trap, or Psi is concave. Only `adaptive` steps keep edges in order."""
    mean_field = flow.energy.mean_field
    if flow.diffusive or flow.birth_death or mean_field.sticky:
        return False
    if Traps.of(flow.space, mean_field) is not None:
        return True
    if not (adaptive and mean_field.smooth) or mean_field.steep:
        return False
    if flow.network or flow.reduction.coordinate:  # Its Psi is concave toward a pole in any case.
        return False
    slopes = mean_field.gradient(edges, np.convolve(masses, [0.5, 0.5]))
    return bool((np.maximum.accumulate(slopes) - slopes).max() > 1e-6 * np.abs(slopes).max())


class MovingMarkers(MovingAtoms):
    """`cell_masses` are those of the measure, and `masses` those of the edges."""

    arrays = "edges", "masses"

    def __init__(self, space: Space, energy: Energy, origin: Array, masses: Array) -> None:
        super().__init__(space, energy, origin, np.convolve(masses, [0.5, 0.5]))
        self.cell_masses = masses

    def measure(self, x: Array) -> Cells:
        return trusted_cells(np.maximum.accumulate(x), self.cell_masses, self.space)

    def proximal(
        self, anchor: Array, tau: float, guess: Array, tolerance: float
    ) -> tuple[Iterate, bool]:
        return descend(self, (None, anchor, self.masses), tau, guess, tolerance), True
