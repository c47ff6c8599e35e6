"""Speed and slope in the Wasserstein metric, with or without birth and death.

With phi the first variation of the energy and alpha the rate of birth and death, the flow is

    d(rho)/dt = div(rho grad phi) - alpha rho (phi - int phi d(rho)),

and its energy falls at the rate int |grad phi|^2 d(rho) + alpha Var(phi), called the slope. For
alpha > 0 the metric is Wasserstein-Fisher-Rao, on probability measures (Lu, Lu and Nolen, 2019).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.jit import helper
from wgf._base.threads import THREADED_CELLS, run_tasks
from wgf.geometry import dual_norm, fisher_rao
from wgf.geometry.grid import Grid, is_even, same_edges
from wgf.geometry.measures import Atoms, Cells, Density, Measure
from wgf.geometry.space import Axis, Space, dot
from wgf.geometry.transport import w2
from wgf.problems.energy import Energy
from wgf.problems.internal_energy import InternalEnergy


@dataclass(frozen=True)
class Metric:
    """The metric of a flow. `birth_death` is alpha."""

    birth_death: float = 0.0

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
        phi = psi - internal.temperature * internal.log_volumes(cells.axis_edges[-1])
        along, large = partial(_transport_slope, internal), phi.size > THREADED_CELLS
        total = sum(run_tasks(along, list(_faces(cells, phi)), worth_it=large))
        if self.birth_death:
            phi = np.nan_to_num(psi, posinf=0) + internal.variation(cells)
            total += self.reaction_slope(cells.masses.ravel(), phi.ravel())
        return total


class _Faces(NamedTuple):
    """Along the first axis: densities and phi, with a face between each two; and each face's area
    times the mobility, over the distance across it.
    """

    rho: Array
    phi: Array
    conductance: Array


def _transport_slope(internal: InternalEnergy, faces: _Faces) -> float:
    """The sum over faces of (a density at the face) (the rise of phi)^2 (the conductance)."""
    T, (rho, phi, conductance) = internal.temperature, faces
    if (closed := phi == np.inf).any():  # No mass crosses a face of an obstacle.
        phi, conductance = np.where(closed, 0.0, phi), conductance * ~(closed[:-1] | closed[1:])
    left, right, rise = rho[:-1], rho[1:], np.diff(phi, axis=0)
    if T and internal.linear:
        # In terms of sqrt(rho) an empty cell is no trouble, and a Gibbs state has no slope.
        roots = np.sqrt(rho)
        a, b = roots[:-1], roots[1:]
        return float(np.sum((log_mean(a, b) * rise + 2 * T * (b - a)) ** 2 * conductance))
    face = (left + right) / 2
    if internal.tables or (T and internal.exponent < 1):
        # The mean of sqrt(rho) as f' runs from one side to the other, exact for any power.
        rho = np.maximum(rho, 1e-16 * rho.max())  # Less is round-off, in a start's masses.
        local = internal.local(rho)
        D = local.diffusivity + 1e-100
        weighted = np.sqrt(rho) * D
        face = (log_mean(weighted[:-1], weighted[1:]) / log_mean(D[:-1], D[1:])) ** 2
        rise = rise + np.diff(local.chemical_potential, axis=0)
    elif T:
        rise = rise + np.diff(internal.local(rho).chemical_potential, axis=0)
    # No mass leaves an empty cell, so the edge of a support at rest has no slope.
    face = np.minimum(face, 2 * np.where(rise < 0, left, right))
    return float(np.sum(face * rise**2 * conductance))


def slope_at_rest(internal: InternalEnergy, cells: Density) -> float:
    """The slope that averaging over these cells gives to a density that has none.

    Where log rho changes by c from cell to cell, averaging shifts that change by about c^3 / 12.
    """
    total = 0.0
    for rho, _, conductance in _faces(cells, cells.masses) if internal.present else ():
        face = (rho[:-1] + rho[1:]) / 2
        change = np.minimum(np.abs(np.diff(rho, axis=0)) / np.maximum(face, 1e-300), 1)
        rise = internal.local(face).pressure_per_mass * (change * change * change) / 12
        total += float(np.sum(face * rise * rise * conductance))
    return total


def _faces(cells: Density, values: Array) -> Iterator[_Faces]:
    """The faces across each axis."""
    density, edges = cells.density, cells.axis_edges
    axes = (cells.space and cells.space.axes) or [Axis(-np.inf, np.inf)] * len(edges)
    for k, (x, axis) in enumerate(zip(edges, axes)):
        rho, phi, widths = density.swapaxes(0, k), values.swapaxes(0, k), np.diff(x)
        if axis.periodic and widths.sum() > axis.high - 1e-9:
            rho, phi, widths = (np.concatenate([v, v[:1]]) for v in (rho, phi, widths))
        else:  # Where the cells stop short of a wall, an empty cell lies beyond.
            low, high = (-np.inf, np.inf) if axis.periodic else (axis.low, axis.high)
            ends = int(x[0] > low + widths[0]), int(x[-1] < high - widths[-1])
            if any(ends) and len(edges) == 1:
                rho = np.pad(rho, ends)
                phi, widths = np.pad(phi, ends, "edge"), np.pad(widths, ends, "edge")
        conductance = 2 * axis.mobility / np.maximum(widths[1:] + widths[:-1], 1e-300)
        if len(edges) == 2:
            conductance = np.outer(conductance, np.diff(edges[1 - k]))
        yield _Faces(rho, phi, conductance)


def log_mean(a: Array, b: Array) -> Array:
    """(b - a) / log(b / a), the mean of an exponential from a to b; 0 if either is 0."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.abs(b - a) <= 1e-5 * a, (a + b) / 2, (b - a) / (np.log(b) - np.log(a)))


@helper
def mean_rate(first: float, last: float) -> float:
    """The mean of a rate over a step, from its ends. Exact if it decays exponentially."""
    if min(first, last) <= 0 or abs(last - first) <= 1e-5 * first:
        return (first + last) / 2
    return (last - first) / math.log(last / first)
