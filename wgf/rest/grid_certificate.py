"""The evidence of a certificate, from the means of Psi over the cells of an even grid.

It serves a `Grid`, and cells on a line whose Psi has no pointwise meaning near them: under a
singular U, a cap or an obstacle. What is due to the cells themselves shows on coarser ones.
"""

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.flow.gibbs import excess_energy, second_variation
from wgf.geometry.grid import density_on, rebinned
from wgf.geometry.measures import Density
from wgf.geometry.mesh import is_even
from wgf.rest.gaps import Evidence

#: Convexity is tested in this many directions, which Lanczos's method chooses.
_DIRECTIONS = 80


def evidence(flow: Flow, measure: Density) -> Evidence:
    """Of a density on its own cells, if they are even and cover the space, or on such cells."""
    from scipy.ndimage import binary_dilation, label

    cells = covering(flow, measure)
    psi, (slope, gap) = _psi(flow, cells), _slope_and_gap(flow, cells)
    coarse = _slope_and_gap(flow, _resized(cells, 1 / 2)) if min(psi.shape) >= 16 else (slope, gap)
    blur, slack = 1.5 * np.clip(np.nan_to_num(np.subtract(coarse, (slope, gap)), posinf=0), 0, None)
    held = binary_dilation(cells.masses > 1e-6 * cells.masses.max(), iterations=3) & np.isfinite(
        psi
    )
    clumps, count = label(held)
    local = sum(
        _gap(flow, cells, psi, clumps == k)
        for k in range(1, count + 1)
        if flow.energy.internal.capped
    )
    rise, scope = (
        float(np.median(psi[held] - psi[held].min())),
        "is over the densities on these cells",
    )
    whole, convex = flow.space.is_bounded, lambda: is_convex(flow, measure)
    return Evidence(slope, gap, gap, blur, slack, rise, scope, whole, convex, local)


def covering(flow: Flow, measure: Density) -> Density:
    """The density on even cells that cover the space."""
    edges = []
    for x, axis in zip(measure.mesh.edges, flow.space.axes or ()):
        low, high = axis.low, axis.high
        if not np.isfinite(high - low):  # A grid on (a, angle) already has its margin.
            low, high = x[[0, -1]] + np.ptp(x) * np.array([-1, 1]) * (measure.coordinates == 1)
        if is_even((x,)) and np.allclose(x[[0, -1]], (low, high)):
            edges.append(x)
        else:
            count = np.clip(
                (high - low) / np.median(np.diff(x)),
                64,
                min(8000, 512 ** (2 / measure.coordinates)),
            )
            edges.append(np.linspace(low, high, int(count) + 1))
    masses = rebinned(measure, tuple(edges))
    return density_on(tuple(edges), masses / masses.sum(), flow.space)


def _resized(cells: Density, factor: float) -> Density:
    edges = tuple(
        np.linspace(x[0], x[-1], max(round(factor * (len(x) - 1)), 2) + 1) for x in cells.mesh.edges
    )
    return density_on(edges, rebinned(cells, edges), cells.space)


def _psi(flow: Flow, cells: Density) -> Array:
    return flow.energy.mean_field.on(cells)(cells.masses, 0.0)[1]


def _slope_and_gap(flow: Flow, cells: Density) -> tuple[float, float]:
    internal, psi = flow.energy.internal, _psi(flow, cells)
    slope = np.nan if internal.capped else flow.metric.cell_slope(internal, cells, psi)
    return slope, _gap(flow, cells, psi, np.full(psi.shape, True))


def _gap(flow: Flow, cells: Density, psi: Array, within: Array) -> float:
    """How far the energy with Psi held fixed could fall, if the mass `within` moved only there."""
    internal, volumes = flow.energy.internal, cells.volumes[within]
    psi = (psi - internal.temperature * internal.log_volumes(cells.mesh.edges[-1]))[within]
    return max(excess_energy(internal, psi, volumes, cells.masses[within]), 0.0)


def is_convex(flow: Flow, measure: Density) -> bool:
    """Whether U is positive semidefinite on differences of densities on the measure's cells."""
    mean_field, cells = flow.energy.mean_field, covering(flow, measure)
    if mean_field.convex or not mean_field.quadratic:
        return mean_field.convex
    free = np.isfinite(_psi(flow, cells)).ravel()
    hessian = second_variation(mean_field.on(cells), cells.masses, True)
    basis, images = np.zeros((2, _DIRECTIONS + 1, free.size))
    basis[0] = free / np.sqrt(free.sum())  # The rest are orthogonal to it, and so keep the mass.
    new = np.random.default_rng(0).standard_normal(free.size) * free
    for k in range(1, min(len(basis), free.sum())):
        size = np.linalg.norm(new)
        for _ in range(2):
            new = new - basis[:k] @ new @ basis[:k]
        if np.linalg.norm(new) <= 1e-12 * size:
            break
        basis[k] = new / np.linalg.norm(new)
        images[k] = new = hessian(basis[k].reshape(cells.masses.shape)).ravel()
    values = np.linalg.eigvalsh(basis[1:] @ images[1:].T)
    noise = 1e-13 * free.size * (1 + mean_field.magnitude)
    return bool(values[0] >= -1e-8 * np.abs(values).max() - noise)
