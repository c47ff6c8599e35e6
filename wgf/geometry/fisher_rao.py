"""Squared Wasserstein-Fisher-Rao distances between nearby measures, at a rate alpha.

Each is the metric at the midpoint, so its relative error is of second order in the distance.
"""

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Atoms, Cells, Density, Measure, trusted_atoms
from wgf.geometry.mesh import same_edges
from wgf.geometry.space import Space, dot


def between_weights(a: Array, b: Array, alpha: float) -> float:
    """The sum of dw^2 / (alpha w), which is 4 / alpha times the squared Hellinger distance."""
    change = np.sqrt(b) - np.sqrt(a)
    return 4 / alpha * dot(change, change)


def between_atoms(a: Atoms, b: Atoms, alpha: float) -> float:
    """The sum of w |dx|^2 + dw^2 / (alpha w), for the same atoms in the same order."""
    space = a.space or Space()
    moves = space.squared_norms(space.log(a.points, b.points))
    return dot(np.sqrt(a.weights * b.weights), moves) + between_weights(a.weights, b.weights, alpha)


def between_cells(a: Cells, b: Cells, alpha: float) -> float:
    """int (|psi'|^2 + alpha psi^2) d(rho), where -(rho psi')' + alpha rho psi = b - a.

    rho is the mean of a and b, and psi is found by linear finite elements on the edges of a.
    """
    period = (a.space or Space()).period
    if period:
        nodes = np.append(a.edges[a.edges < a.edges[0] + period - 1e-9], a.edges[0] + period)
        others = (b.edges - nodes[0]) % period + nodes[0]
    else:
        outside = (b.edges < a.edges[0]) | (b.edges > a.edges[-1])
        nodes, others = np.append(a.edges, b.edges[outside]), b.edges
    nodes = np.unique(nodes)
    x, widths = np.union1d(nodes, others), np.diff(nodes)
    first, second, at = _below(a, x, period), _below(b, x, period), x.searchsorted(nodes)
    # The floor keeps round-off in the running sums from counting as growth from nothing.
    masses = np.diff((first + second)[at]) / 2 + 1e-15
    # By parts, the load on a hat function is the rise of the mean of the mass that has arrived.
    arrived = second - first
    means = np.add.reduceat((arrived[1:] + arrived[:-1]) / 2 * np.diff(x), at[:-1]) / widths
    count = len(masses) + (not period)
    left, right = np.arange(len(masses)), np.arange(1, len(masses) + 1) % count
    load = np.bincount(left, means, count) - np.bincount(right, means, count)
    lumped = alpha / 2 * (np.bincount(left, masses, count) + np.bincount(right, masses, count))
    return dot(load, _solve_chain(left, right, masses / widths**2, lumped, load))


def blend(a: Measure, b: Measure, fraction: float) -> Measure | None:
    """Part of the way between the same atoms, or two measures on one grid; None for others."""
    mix = lambda p, q: (1 - fraction) * p + fraction * q
    if isinstance(a, Density) and isinstance(b, Density) and same_edges(a.mesh.edges, b.mesh.edges):
        return a.with_masses(mix(a.masses, b.masses))
    if isinstance(a, Atoms) and isinstance(b, Atoms):
        space = a.space or Space()
        points = space.exp(a.points, fraction * space.log(a.points, b.points))
        return trusted_atoms(space.wrap(points), mix(a.weights, b.weights), a.space)
    return None


def _below(cells: Cells, x: Array, period: float | None) -> Array:
    """The mass to the left of each x. On a circle it rises by 1 with each turn."""
    turns = np.floor((x - cells.edges[0]) / period) if period else 0.0
    levels = np.append(0, np.cumsum(cells.masses))
    return turns + np.interp(x - turns * (period or 0), cells.edges, levels / levels[-1])


def _solve_chain(left: Array, right: Array, links: Array, diagonal: Array, load: Array) -> Array:
    """Solve (the Laplacian of a chain or a ring + diagonal) psi = load.

    Taking the nodes from both ends in turn makes even a ring's matrix banded.
    """
    from scipy.linalg import solve_banded

    count, k = len(load), np.arange(len(load))
    place = np.minimum(2 * k, 2 * (count - k) - 1)
    i, j = place[left], place[right]
    entries = np.concatenate([2 * count + place, 2 * count + i, 2 * count + j])
    entries = np.concatenate([entries, (2 + i - j) * count + j, (2 + j - i) * count + i])
    bands = np.bincount(
        entries, np.concatenate([diagonal, links, links, -links, -links]), 5 * count
    )
    return solve_banded((2, 2), bands.reshape(5, count), load[np.argsort(place)])[place]
