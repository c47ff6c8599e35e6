"""The slope of a density on a mesh: what is dissipated at the faces between its cells.

That is the sum over faces of (a density at the face) (the rise of phi)^2 (the conductance).
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, kernel
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry.measures import Cells, Density
from wgf.geometry.mesh import Mesh, after
from wgf.geometry.stencil import shift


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


@kernel
def _dissipated(
    rho: Array, phi: Array, shape: Array, conductances: Array, T: float, extra: Array
) -> float:
    """Over flat arrays. If T > 0, rho is the root of the density and `extra` a row of its log.

    Otherwise `extra` has each axis' densities at the faces, or no rows for their plain means.
    """
    total, work = 0.0, np.empty((3, len(rho)))
    next_rho, next_phi, spare = work[0], work[1], work[2]
    for k in range(len(shape)):
        shift(rho, shape, k, True, next_rho)
        shift(phi, shape, k, True, next_phi)
        c = conductances[k]
        if T:
            logs = extra[0]
            shift(logs, shape, k, True, spare)
            for j in range(len(rho)):
                ratio, rise = spare[j] - logs[j], next_phi[j] - phi[j]
                total += c[j] * fitted_dissipation(rho[j], next_rho[j], ratio, rise, T)
            continue
        for j in range(len(rho)):
            spare[j] = (rho[j] + next_rho[j]) / 2
        between = extra[k] if len(extra) else spare
        for j in range(len(rho)):
            rise = next_phi[j] - phi[j]
            total += c[j] * upwind_dissipation(rho[j], next_rho[j], between[j], rise)
    return total


def transport_slope(internal: InternalEnergy, cells: Density, psi: Array) -> float:
    """From the mean of Psi over each cell. No mass crosses a face of an obstacle."""
    T = internal.temperature
    if internal.volume is not None:
        psi = psi - T * internal.log_volumes(cells.mesh.edges[-1])
    mesh, rho, phi = _with_empty_ends(cells, np.ascontiguousarray(psi))
    conductances = mesh.conductances
    if (closed := phi == np.inf).any():
        conductances = conductances * ~(closed | [after(closed, k) for k in range(phi.ndim)])
        phi = np.where(closed, 0.0, phi)
    fitted, extra = T * internal.linear, np.empty(0)
    if fitted:
        extra, rho = np.log(np.maximum(rho, 1e-300)), np.sqrt(rho)
    elif internal.tables or (T and internal.exponent < 1):
        # Less than this is round-off, in a start's masses.
        local = internal.local(floored := np.maximum(rho, 1e-16 * rho.max()))
        phi, diffusivity = phi + local.chemical_potential, local.diffusivity + 1e-100
        # The mean of sqrt(rho) as f' runs across the face, exact for any power.
        weighted, axes = np.sqrt(floored) * diffusivity, range(rho.ndim)
        extra = np.array([_log_mean(weighted, k) / _log_mean(diffusivity, k) for k in axes]) ** 2
    elif T:
        phi = phi + internal.chemical_potential(rho if internal.porous else np.maximum(rho, 1e-300))
    rows = lambda values: values.reshape(-1, rho.size)
    flat = rho.ravel(), phi.ravel(), np.array(rho.shape)
    return _dissipated(*flat, rows(conductances), float(fitted), rows(extra))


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
