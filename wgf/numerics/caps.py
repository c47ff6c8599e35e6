"""How likely a uniform unit vector w is to lie in two spherical caps at once."""

import numpy as np
from numpy.polynomial import chebyshev

from wgf._base.checks import Array
from wgf._base.jit import kernel

# arccos(t) / (2 pi sqrt(1 - t)) on [0, 1], in powers of 2t - 1, highest first. Unlike libm's
# arccos it vectorises.
_TERMS = 20
_U = chebyshev.chebpts1(_TERMS)
_VALUES = np.arcsin(np.sqrt(1 - _U) / 2) / (np.pi * np.sqrt((1 - _U) / 2))
_ARC = chebyshev.cheb2poly(np.linalg.solve(chebyshev.chebvander(_U, _TERMS - 1), _VALUES))[
    ::-1
].copy()

# The tanh-sinh rule on [0, 1], which copes with roots and thin layers at both ends.
_STEPS = (np.arange(64) - 31.5) * 0.085
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_STEPS)))
_WEIGHTS = np.cosh(_STEPS) * _NODES * _NODES[::-1]
_WEIGHTS /= _WEIGHTS.sum()


@kernel
def hemispheres(cosines: Array, base: float, height: float) -> Array:
    """``base + height * P(<w, x> > 0, <w, x'> > 0)``. That is (pi - angle) / (2 pi) at any d."""
    out = np.empty_like(cosines)
    for i in range(len(cosines)):
        for j in range(cosines.shape[1]):
            t = cosines[i, j]
            u, arc = 2 * abs(t) - 1, 0.0
            for k in range(_TERMS):
                arc = arc * u + _ARC[k]
            arc *= np.sqrt(1 - abs(t))
            out[i, j] = base + height * (0.5 - arc if t > 0 else arc)
    return out


def cap_measure(levels: Array, dim: int) -> Array:
    """P(w_1 > level), for levels in [-1, 1]."""
    from scipy.special import betainc

    return (1 - np.sign(levels) * betainc(0.5, (dim - 1) / 2, levels**2)) / 2


def cap_overlaps(cosines: Array, left: Array, right: Array, dim: int) -> Array:
    """P(<w, x_i> > left[i], <w, x_j> > right[j]) for unit x_i, x_j at ``cosines[i, j]``.

    At angle 0 it is the smaller cap. It then falls at the rate (1 - R^2)^(d/2 - 1) / (2 pi), where
    R is the distance from the origin to the corner of the two half-planes.
    """
    left, right = np.clip(left, -1, 1), np.clip(right, -1, 1)
    sizes = cap_measure(left, dim), cap_measure(right, dim)
    return _overlaps(cosines, left, right, *sizes, dim - 2, _NODES, _WEIGHTS)


@kernel
def _overlaps(
    cosines: Array,
    left: Array,
    right: Array,
    left_size: Array,
    right_size: Array,
    power: int,
    nodes: Array,
    weights: Array,
) -> Array:
    out = np.empty_like(cosines)
    base, terms = np.empty(len(nodes)), np.empty(len(nodes))
    for i in range(len(left)):
        for j in range(len(right)):
            t, h, k, size = cosines[i, j], left[i], right[j], right_size[j]
            if t < 0:  # Take the complement of the second cap, so that the angle is acute.
                k, size = -k, 1 - size
            # In s = tan(angle / 2), R^2 = (1 + s^2) (near / s^2 + far), and R < 1 between roots.
            near, far = (h - k) ** 2 / 4, (h + k) ** 2 / 4
            middle = 1 - near - far + np.sqrt((1 - h * h) * (1 - k * k))
            lost = 0.0
            if max(abs(h), abs(k)) < 1:
                low = np.sqrt(2 * near / middle)
                high = np.sqrt(min((1 - abs(t)) / (1 + abs(t)), middle / (2 * far + 1e-300)))
                if high > low:
                    for q in range(len(nodes)):
                        square = (low + (high - low) * nodes[q]) ** 2
                        base[q] = max(1 - (1 + square) * (near / square + far), 0.0)
                        terms[q] = weights[q] / (1 + square)
                    if power & 1:
                        for q in range(len(nodes)):
                            terms[q] *= np.sqrt(base[q])
                    bits = power >> 1
                    while bits:
                        for q in range(len(nodes)):
                            terms[q] *= base[q] if bits & 1 else 1.0
                            base[q] *= base[q]
                        bits >>= 1
                    for q in range(len(nodes)):
                        lost += terms[q]
                    lost *= (high - low) / np.pi
            shared = min(left_size[i], size) - lost
            out[i, j] = left_size[i] - shared if t < 0 else shared
    return out
