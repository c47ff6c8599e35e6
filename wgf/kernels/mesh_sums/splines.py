"""Cardinal B-splines of order 8, which carry weights to a mesh and a potential back to points.

Points are columns, in units of the mesh's spacing. A point at p touches the nodes floor(p) + 0 to
floor(p) + 7. The kernels see three axes, of which those that are missing come first and have one
node.
"""

import math

import numpy as np
from numpy.polynomial import Polynomial

from wgf._base.checks import Array
from wgf._base.jit import helper, kernel

ORDER = 8
_BLOCK = 128


def _pieces() -> Array:
    """The weight of each node as a polynomial in the fraction of p, and its derivative."""
    rows = np.zeros((2, ORDER, ORDER))
    for node in range(ORDER):
        shifted = [Polynomial([ORDER - 1 - node - k, 1]) for k in range(ORDER - node)]
        terms = [(-1) ** k * math.comb(ORDER, k) * x ** (ORDER - 1) for k, x in enumerate(shifted)]
        piece = sum(terms[1:], terms[0])
        rows[0, node, : len(piece.coef)] = piece.coef
        rows[1, node, : len(piece.deriv().coef)] = piece.deriv().coef
    return rows / math.factorial(ORDER - 1)


PIECES = _pieces()


def symbol(angles: Array) -> Array:
    """What spreading from a node to the nodes does to a wave of so many radians a node."""
    return np.cos(np.multiply.outer(angles, np.arange(ORDER) - 3)) @ PIECES[0, :, 0]


@helper
def _weigh(p: Array, start: int, count: int, first: Array, fractions: Array, taps: Array) -> None:
    """For a block of points: the first node on each axis, and the `taps` with any derivatives."""
    for k in range(3 - len(p), 3):
        places = p[k + len(p) - 3, start:]
        for i in range(count):
            whole = np.floor(places[i])
            first[k, i], fractions[i] = np.uint64(whole), places[i] - whole
        for order in range(len(taps)):
            for node in range(ORDER):
                c, row = PIECES[order, node], taps[order, k, node]
                c0, c1, c2, c3, c4, c5, c6, c7 = c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7]
                for i in range(count):
                    t = fractions[i]
                    row[i] = c0 + t * (
                        c1 + t * (c2 + t * (c3 + t * (c4 + t * (c5 + t * (c6 + t * c7)))))
                    )


@kernel
def spread(p: Array, weights: Array, start: int, stop: int, mesh: Array) -> None:
    """Add the weights of a range of points to the mesh."""
    taps, first = np.ones((1, 3, ORDER, _BLOCK)), np.zeros((3, _BLOCK), np.uint64)
    fractions, w = np.empty(_BLOCK), taps[0]
    deep, tall = ORDER if len(p) > 2 else 1, ORDER if len(p) > 1 else 1
    for block in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - block)
        _weigh(p, block, count, first, fractions, taps)
        for i in range(count):
            z = w[2, :, i]
            z0, z1, z2, z3, z4, z5, z6, z7 = z[0], z[1], z[2], z[3], z[4], z[5], z[6], z[7]
            for a in range(deep):
                share = weights[block + i] * w[0, a, i]
                for b in range(tall):
                    row = mesh[
                        first[0, i] + np.uint64(a), first[1, i] + np.uint64(b), first[2, i] :
                    ]
                    s = share * w[1, b, i]
                    row[0], row[1] = row[0] + s * z0, row[1] + s * z1
                    row[2], row[3] = row[2] + s * z2, row[3] + s * z3
                    row[4], row[5] = row[4] + s * z4, row[5] + s * z5
                    row[6], row[7] = row[6] + s * z6, row[7] + s * z7


@kernel
def gather(p: Array, start: int, stop: int, mesh: Array, out: Array) -> None:
    """At a range of points, fill in the spline's gradient, and in a last row its value."""
    taps, first = np.ones((2, 3, ORDER, _BLOCK)), np.zeros((3, _BLOCK), np.uint64)
    fractions, w, d, size = np.empty(_BLOCK), taps[0], taps[1], len(p)
    deep, tall = ORDER if size > 2 else 1, ORDER if size > 1 else 1
    for block in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - block)
        _weigh(p, block, count, first, fractions, taps)
        for i in range(count):
            value = along = across = up = 0.0
            for a in range(deep):
                plain = turned = risen = 0.0
                for b in range(tall):
                    row = mesh[
                        first[0, i] + np.uint64(a), first[1, i] + np.uint64(b), first[2, i] :
                    ]
                    level = slope = 0.0
                    for c in range(ORDER):
                        level, slope = level + row[c] * w[2, c, i], slope + row[c] * d[2, c, i]
                    plain, turned = plain + level * w[1, b, i], turned + level * d[1, b, i]
                    risen += slope * w[1, b, i]
                value, along = value + plain * w[0, a, i], along + plain * d[0, a, i]
                across, up = across + turned * w[0, a, i], up + risen * w[0, a, i]
            out[size, block + i], out[size - 1, block + i] = value, up
            if size > 1:
                out[size - 2, block + i] = across
            if size > 2:
                out[0, block + i] = along
