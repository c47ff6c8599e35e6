"""Expand functions of one coordinate u of a uniform unit vector in R^d, for d >= 2.

The orthonormal polynomials are p_l = sqrt(N_l) Q_l, where N_l counts the spherical harmonics
of degree l. Neither factor is formed here, since each overflows or underflows at large d.
"""

import math

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel
from wgf.numerics.gegenbauer import upward
from wgf.numerics.hermite import panel_rule


def downward(dim: int, count: int) -> Array:
    """The l / (2l + d - 2) in t Q_l = up_l Q_(l+1) + down_l Q_(l-1), for l < `count`."""
    degree = np.arange(float(count))
    return degree / np.maximum(2 * degree + dim - 2, 1)


def log_multiplicities(dim: int, count: int) -> Array:
    """The logarithm of N_l, for l < `count`."""
    ratios = upward(dim, count)[:-1] / downward(dim, count)[1:]
    return np.concatenate([[0.0], np.cumsum(np.log(ratios))])


def extent(dim: int) -> float:
    """The |u| beyond which the density is below exp(-100) of its peak."""
    return math.sqrt(-math.expm1(-200 / (dim - 2))) if dim > 2 else 1.0


def sphere_rule(dim: int, degree: int, breaks: Array | None = None) -> tuple[Array, Array]:
    """Nodes u and weights for E[f(u) p_l(u)], l <= `degree`, with f smooth between `breaks`.

    The panels lie in the angle arcsin(u), in which the density is smooth up to the poles.
    """
    widest = math.asin(extent(dim))
    panels = max(16, math.ceil(widest * math.sqrt(degree * (degree + dim)) / 12))
    edges = widest * np.arange(-panels, panels + 1) / panels
    if breaks is not None:
        edges = np.union1d(edges, np.arcsin(breaks[np.abs(breaks) < extent(dim)]))
    angle, weights = panel_rule(edges)
    u = np.sin(angle)
    log_cosine = np.where(
        u * u < 0.5, np.log1p(-np.minimum(u * u, 0.5)) / 2, np.log(np.abs(np.cos(angle)))
    )
    weights *= np.exp((dim - 2) * log_cosine)
    return u, weights / weights.sum()


def sphere_sums(u: Array, weighted: Array, dim: int, count: int) -> Array:
    """The sums of ``weighted * p_l(u)`` for l < `count`, over the last axis of `weighted`."""
    coupling = np.sqrt(upward(dim, count + 1)[:-1] * downward(dim, count + 1)[1:])
    rows = np.ascontiguousarray(weighted).reshape(-1, len(u))
    return _sums(u, rows, coupling).reshape(*weighted.shape[:-1], count)


@kernel
def _sums(u: Array, rows: Array, coupling: Array) -> Array:
    sums = np.empty((len(rows), len(coupling)))
    for row in range(len(rows)):
        previous, current = np.zeros(len(u)), rows[row].copy()
        for k in range(len(coupling)):
            total, down, up = 0.0, coupling[max(k - 1, 0)], 1 / coupling[k]
            for i in range(len(u)):
                total += current[i]
                previous[i] = (u[i] * current[i] - down * previous[i]) * up
            previous, current = current, previous
            sums[row, k] = total
    return sums


def zonal_series(cosines: Array, left: Array, right: Array, dim: int) -> Array:
    """The matrix of sums over l of ``left[l, i] * right[l, j] * Q_l(cosines[i, j])``."""
    up = upward(dim, len(left) + 1)
    left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)
    return _clenshaw(cosines, left, right, 1 / up, downward(dim, len(up)) / up)


@kernel
def _clenshaw(cosines: Array, left: Array, right: Array, grow: Array, fall: Array) -> Array:
    out = np.empty_like(cosines)
    columns = cosines.shape[1]
    for i in range(len(cosines)):
        t, newer, older = cosines[i], np.zeros(columns), np.zeros(columns)
        for k in range(len(left) - 1, -1, -1):
            factor, others, a, b = left[k, i], right[k], grow[k], fall[k + 1]
            for j in range(columns):
                older[j] = factor * others[j] + a * t[j] * newer[j] - b * older[j]
            newer, older = older, newer
        out[i] = newer
    return out
