"""Sums over a grid in the plane under the diffusion T Laplacian(rho^p), p > 1, each in one pass.

A `law` is T, p and a cell's volume.
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, kernel
from wgf.geometry.measures import GridAxis
from wgf.solvers.finite_volume.flux import pressures


@helper
def _dissipation(left: float, right: float, rise: float) -> float:
    """No mass leaves an empty cell, so the edge of a support at rest has no slope."""
    return min((left + right) / 2, 2 * (left if rise < 0 else right)) * rise * rise


@kernel
def energy_and_slope(
    law: tuple[float, float, float], m: Array, psi: Array, first: GridAxis, second: GridAxis
) -> tuple[float, float]:
    """The internal energy, and `Metric.cell_slope` without birth and death."""
    (T, p, volume), (rows, n), phi = law, m.shape, np.empty(m.shape)
    energy = along = across = 0.0
    for i in range(rows):
        pressures(T, p, m[i], volume, phi[i])
        for j in range(n):
            energy += m[i, j] * phi[i, j] / p
            phi[i, j] += psi[i, j]
    for i in range(rows):
        row, level, after, next_level = m[i], phi[i], m[(i + 1) % rows], phi[(i + 1) % rows]
        for j in range(n if first.periodic or i + 1 < rows else 0):
            along += _dissipation(row[j], after[j], next_level[j] - level[j])
        for j in range(n - 1):
            across += _dissipation(row[j], row[j + 1], level[j + 1] - level[j])
        if second.periodic:
            across += _dissipation(row[n - 1], row[0], level[0] - level[n - 1])
    slope = along * first.mobility / first.width**2 + across * second.mobility / second.width**2
    return energy, slope


@kernel
def weighted_gap(p: float, new: Array, forecast: Array) -> float:
    """The gap in L1 between two flat arrays, with more weight where rho^(p-1) is above its mean."""
    weights, mean, total = np.empty(len(new)), 1e-300, 0.0
    for i in range(len(new)):
        weights[i] = max(new[i], forecast[i])
    pressures(1.0, p, weights, 1.0, weights[: len(new) * (p != 2)])
    for i in range(len(new)):
        mean += new[i] * weights[i]
    for i in range(len(new)):
        total += abs(new[i] - forecast[i]) * max(weights[i] / mean, 1.0)
    return total
