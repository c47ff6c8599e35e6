"""The terms of the balance for a law in the plane that is known only through a sample.

The velocity is a gradient, so it is projected on the gradients of quadratic splines f. Its product
with one is the rate at which E f changes, for the speed; and E[grad f . grad Psi - T Laplacian f],
for the slope. Neither needs the density. As on a line, each square is the product of two estimates,
one from each half of the sample.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel
from wgf._base.threads import run_tasks
from wgf.flow.flow import Flow
from wgf.geometry.images import with_images
from wgf.geometry.mesh import product_points
from wgf.geometry.space import Axis
from wgf.terms.functional import Functional

#: The entropy is estimated from the distance to this neighbour.
_NEIGHBOUR = 3


@kernel
def _splines(x: float, low: float, width: float, count: int, out: Array) -> int:
    """The three splines at x and their two derivatives, as rows. The end pieces go on for ever."""
    place = (x - low) / width
    first = int(min(max(place, 0.0), count - 1))
    t = place - first
    out[0, 0], out[0, 1], out[0, 2] = (1 - t) ** 2 / 2, 0.5 + t * (1 - t), t * t / 2
    out[1, 0], out[1, 1], out[1, 2] = (t - 1) / width, (1 - 2 * t) / width, t / width
    out[2, 0], out[2, 1], out[2, 2] = 1 / width**2, -2 / width**2, 1 / width**2
    return first


@kernel
def _moments(
    x: Array, force: Array, T: float, mobility: Array, lows: Array, widths: Array, count: int
) -> tuple[Array, Array, Array]:
    """For each half of them, the sums of f and of the slope's product; then the Gram matrix."""
    side = count + 2
    values, products = np.zeros((2, side * side)), np.zeros((2, side * side))
    blocks, gram = np.zeros((count, count, 9, 9)), np.zeros((side * side, side * side))
    u, v, across, up = np.empty((3, 3)), np.empty((3, 3)), np.empty(9), np.empty(9)
    for n in range(len(x)):
        i = _splines(x[n, 0], lows[0], widths[0], count, u)
        j = _splines(x[n, 1], lows[1], widths[1], count, v)
        for k in range(9):
            a, b = k // 3, k % 3
            across[k], up[k], index = u[1, a] * v[0, b], u[0, a] * v[1, b], (i + a) * side + j + b
            values[n & 1, index] += u[0, a] * v[0, b]
            products[n & 1, index] += mobility[0] * (
                across[k] * force[n, 0] - T * u[2, a] * v[0, b]
            )
            products[n & 1, index] += mobility[1] * (up[k] * force[n, 1] - T * u[0, a] * v[2, b])
        block = blocks[i, j]
        for k in range(9):
            p, q = mobility[0] * across[k], mobility[1] * up[k]
            for m in range(9):
                block[k, m] += p * across[m] + q * up[m]
    for i in range(count):
        for j in range(count):
            for k in range(9):
                for m in range(9):
                    row, column = (i + k // 3) * side + j + k % 3, (i + m // 3) * side + j + m % 3
                    gram[row, column] += blocks[i, j, k, m]
    return values, products, gram


class _Knots(NamedTuple):
    """Along one axis: the first knot, the spacing, and the allowed mixtures of splines as rows."""

    low: float
    width: float
    mixtures: Array


def _knots(x: Array, axis: Axis, count: int) -> _Knots:
    low, high = np.quantile(x, [3e-3, 1 - 3e-3])
    near, mixtures = (high - low) / count / 2, np.eye(count + 2)
    if axis.periodic:
        mixtures[:2] += mixtures[-2:]
        return _Knots(axis.low, axis.high / count, mixtures[:-2])
    # No mass crosses a wall, so a spline is flat across one that the sample touches.
    if x.min() - axis.low < near:
        low, mixtures = axis.low, np.vstack([mixtures[0] + mixtures[1], mixtures[2:]])
    if axis.high - x.max() < near:
        high, mixtures = axis.high, np.vstack([mixtures[:-2], mixtures[-2] + mixtures[-1]])
    return _Knots(low, (high - low) / count, mixtures)


class Rates(NamedTuple):
    """The squared distance from one sample's law to the next, that one's slope, and its error."""

    distance: float
    slope: float
    noise: float


def rates(flow: Flow, mean_field: Functional, T: float, before: Array, after: Array) -> Rates:
    """From the same atoms at two times. The error is the noise, and what half the knots miss."""
    size = len(after) // 2 * 2
    before, after = (np.ascontiguousarray(flow.space.wrap(x[:size])) for x in (before, after))
    force = mean_field.gradient(after, np.full(size, 1 / size))
    if (volume := flow.energy.internal.volume) is not None:
        force[:, 1] -= T * volume.slope(after[:, 1])
    axes, mobility = flow.space.axes or (), flow.space.mobility * np.ones(2)

    def projected(count: int) -> Rates:
        first, second = (_knots(x, axis, count) for x, axis in zip(after.T, axes))
        if not min(first.width, second.width) > 0:
            return Rates(np.nan, np.nan, np.nan)
        lows, widths = np.array([first[:2], second[:2]]).T.copy()
        basis = np.kron(first.mixtures, second.mixtures)
        old, new = (_moments(x, force, T, mobility, lows, widths, count) for x in (before, after))
        # Where there are few atoms a spline is mostly noise, so each piece gets a fifth of one.
        places = (np.arange(2 * count) + 0.5) / 2
        even = lows + widths * product_points(places, places)
        prior = basis @ _moments(even, even, T, mobility, lows, widths, count)[2] @ basis.T / 20
        prior += 1e-8 * prior.diagonal().max() * np.eye(len(basis))  # A constant has no gradient.
        solved = lambda gram, rows: np.linalg.solve(basis @ gram @ basis.T + prior, rows.T).T
        moves, pulls = (new[0] - old[0]) @ basis.T, new[1] @ basis.T
        distance = solved((old[2] + new[2]) / 2, moves)[0] @ moves[1]
        a, b = solved(new[2], pulls)
        return Rates(
            *(4 / size * np.array([distance, a @ pulls[1], (a - b) @ (pulls[0] - pulls[1]) / 4]))
        )

    count = 2 * int(np.clip(size**0.25 / 2.5, 2, 6))
    fine, coarse = run_tasks(projected, (count, count // 2))
    # The noise is spread over ten times as many splines as on a line, so it strays a third as far.
    return fine._replace(
        noise=fine.noise / 3 + max(0.0, fine.slope - coarse.slope - fine.noise) / 2
    )


def entropy(flow: Flow, x: Array) -> float:
    """int rho log rho, from distances between neighbours (Kozachenko and Leonenko, 1987)."""
    from scipy.spatial import KDTree
    from scipy.special import digamma

    x = flow.space.wrap(x)
    scales = np.sqrt(np.mean(flow.space.offsets(x, np.full(len(x), 1 / len(x))) ** 2, axis=0))
    if not scales.min() > 0:
        return np.inf
    rows = with_images(x, flow.space, 20 * scales / np.sqrt(len(x)))[0] / scales
    r = KDTree(rows, balanced_tree=False).query(rows[: len(x)], [_NEIGHBOUR + 1])[0]
    with np.errstate(divide="ignore"):
        areas = np.log(np.pi * scales.prod() * r * r).mean()
    volume = flow.energy.internal.volume
    weight = 0.0 if volume is None else volume.log(x[:, 1]).mean()
    return float(digamma(_NEIGHBOUR) - digamma(len(x)) - areas - weight)
