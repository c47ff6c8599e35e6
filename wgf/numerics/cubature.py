"""Sums that stand for E (link(z) - f(z))^2, over the corners of a cube or over Gaussian z."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.numerics.hermite import panel_rule

#: For each rank, the panels on half an axis of the fine rule that integrates the link.
_HALF_PANELS = {1: 576, 2: 36, 3: 4}
_REACH = 9.0


class Cubature(NamedTuple):
    """E (link - f)^2 = `rest` + the sum of (targets - roots * f(nodes))^2.

    `nodes` has shape (K, rank), and `roots` are the square roots of their weights.
    """

    nodes: Array
    roots: Array
    targets: Array
    rest: float


def _grid(axis: Array, rank: int) -> Array:
    return np.stack(np.meshgrid(*[axis] * rank, indexing="ij"), axis=-1).reshape(-1, rank)


def _product(weights: Array, rank: int) -> Array:
    return reduce(np.multiply.outer, [weights] * rank).ravel()


def corners(rank: int) -> Array:
    """Every point of {-1, 1}^rank."""
    return _grid(np.array([-1.0, 1.0]), rank)


def on_corners(link: Callable[[Array], Array], rank: int) -> Cubature:
    """The exact sum for independent signs."""
    nodes, root = corners(rank), 2 ** (-rank / 2)
    return Cubature(nodes, np.full(len(nodes), root), root * link(nodes), 0.0)


def on_gaussian(link: Callable[[Array], Array], rank: int, order: int, fine: float) -> Cubature:
    """The product of Gauss rules of this order, without its nodes of negligible weight.

    f is smooth, but a link may have kinks or jumps, which such a rule cannot integrate. So up to
    rank 3 the link is first projected on the polynomials that the rule is exact for, with a fine
    rule on panels. That has `fine` times the usual number of them.
    """
    from scipy.special import roots_hermitenorm

    axis, weights = roots_hermitenorm(order)
    roots = np.sqrt(weights / weights.sum())
    nodes, all_roots = _grid(axis, rank), _product(roots, rank)
    kept = all_roots > 1e-6
    if rank not in _HALF_PANELS:
        return Cubature(nodes[kept], all_roots[kept], all_roots[kept] * link(nodes[kept]), 0.0)
    panels = 2 * round(_HALF_PANELS[rank] * fine)
    x, shares = panel_rule(np.linspace(-_REACH, _REACH, panels + 1))
    shares *= np.exp(-x * x / 2) / np.sqrt(2 * np.pi)
    values = link(_grid(x, rank))
    square = _product(shares, rank) @ values**2
    projection = hermite_rows(axis, roots, order).T @ hermite_rows(x, shares, order)
    for _ in range(rank):  # Each turn takes the first axis, and puts it last.
        values = (projection @ values.reshape(len(x), -1)).T
    targets = values.ravel()[kept]
    return Cubature(nodes[kept], all_roots[kept], targets, max(square - targets @ targets, 0.0))


def hermite_rows(z: Array, factor: Array, count: int) -> Array:
    """factor * h_k(z), in a row for each k below `count`."""
    rows = [np.zeros(len(z)), factor]
    for k in range(count - 1):
        rows.append((z * rows[-1] - np.sqrt(k) * rows[-2]) / np.sqrt(k + 1))
    return np.array(rows[1:])
