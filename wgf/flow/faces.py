"""The slope of a density on a mesh: what is dissipated at the faces between its cells.

That is the sum over faces of (a density at the face) (the rise of phi)^2 (the conductance).
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, in_place_kernel
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry.measures import Cells, Density
from wgf.geometry.mesh import Mesh, after


@helper
def fitted_dissipation(a: float, b: float, log_ratio: float, rise: float, T: float) -> float:
    """Under linear diffusion, from the roots a and b of the densities and the log of b^2 / a^2.

    In terms of those an empty cell is no trouble, and a Gibbs state has no slope. `rise` is Psi's.
    """
    mean = 2 * (b - a) / log_ratio if abs(log_ratio) > 1e-5 else (a + b) / 2
    return (mean * rise + 2 * T * (b - a)) ** 2


@helper
def upwind_dissipation(left: float, right: float, between: float, rise: float) -> float:
    """Otherwise. No mass leaves an empty cell, so the edge of a support at rest has no slope."""
    return min(between, 2 * (left if rise < 0 else right)) * rise * rise


@in_place_kernel
def _fitted(
    a: Array, b: Array, ratios: Array, rises: Array, conductances: Array, T: float
) -> float:
    total = 0.0
    for j in range(len(a)):
        total += conductances[j] * fitted_dissipation(a[j], b[j], ratios[j], rises[j], T)
    return total


@in_place_kernel
def _upwind(left: Array, right: Array, between: Array, rises: Array, conductances: Array) -> float:
    """An empty `between` stands for the plain mean."""
    total, given = 0.0, len(between) > 0
    for j in range(len(left)):
        mean = between[j] if given else (left[j] + right[j]) / 2
        total += conductances[j] * upwind_dissipation(left[j], right[j], mean, rises[j])
    return total


def transport_slope(internal: InternalEnergy, cells: Density, psi: Array) -> float:
    """From the mean of Psi over each cell. No mass crosses a face of an obstacle."""
    T, total = internal.temperature, 0.0
    if internal.volume is not None:
        psi = psi - T * internal.log_volumes(cells.mesh.edges[-1])
    mesh, rho, phi = _with_empty_ends(cells, psi)
    conductances = mesh.conductances
    if phi.max() == np.inf:
        closed = phi == np.inf
        conductances = [c * ~(closed | after(closed, k)) for k, c in enumerate(conductances)]
        phi = np.where(closed, 0.0, phi)
    fitted, unbounded = T and internal.linear, internal.tables or (T and internal.exponent < 1)
    if fitted:
        logs, rho = np.log(np.maximum(rho, 1e-300)), np.sqrt(rho)
    elif unbounded:
        # Less than this is round-off, in a start's masses.
        local = internal.local(floored := np.maximum(rho, 1e-16 * rho.max()))
        phi, diffusivity = phi + local.chemical_potential, local.diffusivity + 1e-100
        weighted = np.sqrt(floored) * diffusivity
    elif T:
        phi = phi + internal.chemical_potential(rho)
    for k, conductance in enumerate(conductances):
        sides, rises = (rho.ravel(), after(rho, k).ravel()), (after(phi, k) - phi).ravel()
        if fitted:
            total += _fitted(*sides, (after(logs, k) - logs).ravel(), rises, conductance.ravel(), T)
            continue
        between = np.empty(0)
        if unbounded:  # The mean of sqrt(rho) as f' runs across the face, exact for any power.
            between = (_log_mean(weighted, k) / _log_mean(diffusivity, k)).ravel() ** 2
        total += _upwind(*sides, between, rises, conductance.ravel())
    return total


def slope_at_rest(internal: InternalEnergy, cells: Density) -> float:
    """The slope that averaging over these cells gives to a density that has none.

    Where log rho changes by c from cell to cell, averaging shifts that change by about c^3 / 12.
    """
    (mesh, rho, _), total = _with_empty_ends(cells, cells.masses), 0.0
    for k, conductance in enumerate(mesh.conductances if internal.present else ()):
        face = (rho + after(rho, k)) / 2
        change = np.minimum(np.abs(after(rho, k) - rho) / np.maximum(face, 1e-300), 1)
        rise = internal.local(face).pressure_per_mass * (change * change * change) / 12
        total += float(np.sum(face * rise * rise * conductance))
    return total


def _with_empty_ends(cells: Density, values: Array) -> tuple[Mesh, Array, Array]:
    """The mesh, the density and the values. Moving cells may stop short, with nothing beyond."""
    mesh, space = cells.mesh, cells.space
    if not isinstance(cells, Cells) or mesh.axes[0].periodic:
        return mesh, cells.density, values
    x, (widths,), (low, high) = (
        cells.edges,
        mesh.widths,
        space.walls if space else (-np.inf, np.inf),
    )
    first, last = int(x[0] > low + widths[0]), int(x[-1] < high - widths[-1])
    if not (first or last):
        return mesh, cells.density, values
    padded = lambda inner, a, b: np.concatenate(([a][:first], inner, [b][:last]))
    edges = padded(x, x[0] - widths[0], x[-1] + widths[-1])
    return Mesh((edges,)), padded(cells.density, 0, 0), padded(values, values[0], values[-1])


def _log_mean(values: Array, axis: int) -> Array:
    """(b - a) / log(b / a) at each face: the mean of an exponential from a to b."""
    a, b = values, after(values, axis)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(np.abs(b - a) <= 1e-5 * a, (a + b) / 2, (b - a) / (np.log(b) - np.log(a)))
