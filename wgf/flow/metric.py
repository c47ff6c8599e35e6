"""Speed and slope in the Wasserstein metric, with or without birth and death.

With phi the first variation of the energy and alpha the rate of birth and death, the flow is

    d(rho)/dt = div(rho grad phi) - alpha rho (phi - int phi d(rho)),

and its energy falls at the rate int |grad phi|^2 d(rho) + alpha Var(phi), called the slope. For
alpha > 0 the metric is Wasserstein-Fisher-Rao, on probability measures (Lu, Lu and Nolen, 2019).
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.jit import helper
from wgf.flow.energy import Energy
from wgf.flow.faces import transport_slope
from wgf.flow.internal_energy import InternalEnergy
from wgf.flow.mobility import Mobility
from wgf.geometry import dual_norm, fisher_rao
from wgf.geometry.grid import Grid
from wgf.geometry.measures import Atoms, Cells, Density, Measure
from wgf.geometry.mesh import is_even, same_edges
from wgf.geometry.space import Space, dot
from wgf.geometry.transport import w2

#: A cell conducts as if it were at least this share of the largest change away from its bounds.
_PASSING = 1e-3


@dataclass(frozen=True)
class Metric:
    """The metric of a flow. `birth_death` is alpha. Without a `mobility`, that is rho."""

    birth_death: float = 0.0
    mobility: Mobility | None = None

    @classmethod
    def of(cls, birth_death: Any) -> "Metric":
        """Check a user's `birth_death` argument."""
        return cls(checks.number(birth_death, "birth_death", least=0))

    def squared_distance(self, a: Measure, b: Measure) -> float:
        """Between two measures. With birth and death they must be close, and atoms in one order."""
        if (
            isinstance(a, Grid)
            and isinstance(b, Grid)
            and same_edges(a.edges, b.edges)
            and is_even(a.edges)
        ):
            return dual_norm.squared_distance(a, b, self.birth_death)
        if not self.birth_death:
            return w2(a, b) ** 2
        if isinstance(a, Cells) and isinstance(b, Cells):
            return fisher_rao.between_cells(a, b, self.birth_death)
        if isinstance(a, Atoms) and isinstance(b, Atoms) and a.points.shape == b.points.shape:
            return fisher_rao.between_atoms(a, b, self.birth_death)
        raise ValueError(
            f"With birth and death, the speed needs cells at every frame, or the same atoms in the "
            f"same order, but {a} is followed by {b}."
        )

    def between_masses(
        self, cells: Density, volumes: Array, a: Array, b: Array, floor: float, smooth: bool
    ) -> float:
        """The square between close masses of even `cells`, which have these volumes in full space.

        It is taken at their midpoint. For the rest see `dual_norm.squared_distance`.
        """
        if (mobility := self.mobility) and mobility.constant and a.ndim > 1:
            conducting = mobility.constant * cells.mesh.volume
            return dual_norm.flat_norm(cells.mesh, b - a, smooth) / conducting
        if mobility:  # The cells conduct as the masses that they carry would.
            # Mass that has crossed an empty cell, or a full one, was in it meanwhile.
            half, least = (b - a) / 2, _PASSING * np.abs((b - a) / volumes).max()
            middle = np.clip((a + half) / volumes, mobility.floor + least, mobility.ceiling - least)
            carried = volumes * mobility(middle)
            a, b = carried - half, carried + half
        ends = cells.with_masses(a), cells.with_masses(b)
        return dual_norm.squared_distance(*ends, self.birth_death, floor, smooth)

    def growth(self, weights: Array, phi: Array) -> Array:
        """The rate at which the log of each weight grows."""
        return self.birth_death * (dot(weights, phi) - phi)

    def reaction_slope(self, weights: Array, phi: Array) -> float:
        """alpha Var(phi)."""
        if not self.birth_death:
            return 0.0
        return dot(weights, self.growth(weights, phi) ** 2) / self.birth_death

    def slope(self, energy: Energy, space: Space, measure: Measure) -> float:
        """The rate at which the energy falls. With an internal energy, the measure is cells."""
        on_cells = energy.internal.present or energy.mean_field.steep or isinstance(measure, Grid)
        if energy.internal.capped:  # The measure alone does not give the pressure.
            return np.nan
        if on_cells and isinstance(measure, Density):
            return self.cell_slope(energy.internal, measure, energy.cell_psi(measure))
        x, weights = measure.nodes()
        field = energy.mean_field.field(x, weights, values=bool(self.birth_death))
        transport = dot(weights, space.squared_norms(space.velocity(x, field.gradient)))
        return transport + self.reaction_slope(weights, field.values)

    def cell_slope(self, internal: InternalEnergy, cells: Density, psi: Array) -> float:
        """The slope from the mean of Psi over each cell, by differences across the faces."""
        total = transport_slope(internal, cells, psi)
        if self.birth_death:
            phi = np.nan_to_num(psi, posinf=0) + internal.variation(cells)
            total += self.reaction_slope(cells.masses.ravel(), phi.ravel())
        return total


@helper
def mean_rate(first: float, last: float) -> float:
    """The mean of a rate over a step, from its ends. Exact if it decays exponentially."""
    if min(first, last) <= 0 or abs(last - first) <= 1e-5 * first:
        return (first + last) / 2
    return (last - first) / math.log(last / first)
