"""The terms of the balance for a law on a line that is known only through a sample.

Speed and slope are squares, which noise would bias upward. So each is the product of two
estimates, one from each half of the sample.
"""

import bisect
from functools import cache

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import in_place_kernel
from wgf._base.threads import by_blocks
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow
from wgf.geometry.measures import Measure, trusted_cells
from wgf.geometry.space import Space, dot
from wgf.terms.functional import Functional

#: Below this many atoms nothing is estimated.
FEWEST = 400


def is_planar(flow: Flow) -> bool:
    """Whether its estimates are those of `plane_estimates`."""
    return flow.line is None and flow.space.size == 2 and flow.space.axes is not None


@cache
def _levels(count: int, size: int) -> Array:
    """Ranks from first to last that cut a sample into `count` cells, smaller toward the ends."""
    ranks = np.round((size - 1) * np.sin(np.linspace(0, np.pi / 2, count + 1)) ** 2)
    return np.unique(ranks.astype(int))


def halves(x: Array) -> Array:
    """The even and the odd entries of a sample, each sorted, as two rows."""
    return by_blocks(lambda _, rows: np.sort(rows.copy()), x[: len(x) // 2 * 2].reshape(-1, 2).T)


def entropy(line: Flow, x: Array) -> float:
    """int rho log rho, from a histogram on quantiles, with the usual n^(1/3) bins or so."""
    x = np.sort(x)
    ranks = _levels(int(2 * len(x) ** (1 / 3)), len(x))
    cells = trusted_cells(x[ranks], np.diff(ranks) / (len(x) - 1), line.space)
    return line.energy.internal.entropy(cells)


def squared_distance(space: Space, before: Array, after: Array) -> float:
    """W2^2 between the laws behind two samples, each given as `halves`."""
    if space.period:
        after = np.array([_turned(a, b, space.period) for a, b in zip(before, after)])
    moves = after - before
    return dot(moves[0], moves[1]) / moves.shape[1]


def _turned(a: Array, b: Array, period: float) -> Array:
    """The sorted angles b, started at the rank that brings them closest to a."""
    n, line = len(b), np.concatenate([b - period, b, b + period])
    cost = lambda k: float(np.sum((line[k : k + n] - a) ** 2))
    best = bisect.bisect(range(2 * n), 0.0, key=lambda k: cost(k + 1) - cost(k))
    return line[best : best + n]


def _knots(sample: Array) -> Array:
    """An odd number of knots, spaced by the cube root of the density so that gaps get some too."""
    size = sample.shape[1]
    ranks = _levels(min(400, size // 8), size)
    ranks = ranks[(ranks >= 8) & (ranks < size - 8)]
    x = sample[:, ranks].mean(0)
    places = np.append(0, np.cumsum(np.cbrt(np.diff(ranks) * np.diff(x) ** 2)))
    count = 2 * int(np.clip(size**0.3 / 2, 2, 16))
    return np.interp(np.linspace(0, places[-1], count + 1), places, x)


@in_place_kernel
def _add_hats(
    x: Array, force: Array, T: float, knots: Array, cuts: Array, gram: Array, products: Array
) -> None:
    """Add the sums of f g and of f Psi' - T f' over sorted x, for the hats f and g."""
    for k in range(len(knots) - 1):
        low, high = cuts[k - 1] if k else 0, cuts[k] if k < len(cuts) else len(x)
        own, pulls, left, scale = x[low:high], force[low:high], knots[k], knots[k + 1] - knots[k]
        first = second = total = right = 0.0
        for i in range(len(own)):
            s = (own[i] - left) / scale
            first, second = first + s, second + s * s
            total, right = total + pulls[i], right + s * pulls[i]
        right -= T * len(own) / scale
        products[k] += total - right
        products[k + 1] += right
        gram[k, k] += len(own) - 2 * first + second
        gram[k, k + 1] += first - second
        gram[k + 1, k] += first - second
        gram[k + 1, k + 1] += second


def slope(line: Flow, mean_field: Functional, T: float, sample: Array) -> tuple[float, float]:
    """The slope from `halves`, and the size of its error: noise, and what half the knots miss.

    The field grad(Psi + T log rho) is projected on hat functions f. Integration by parts gives
    its product with each, E[f Psi' - T f'], with no need for the density.
    """
    size = sample.shape[1]
    force = mean_field.gradient(sample.ravel(), np.full(2 * size, 0.5 / size))
    if (volume := line.energy.internal.volume) is not None:
        force -= by_blocks(lambda _, x: T * volume.slope(x), sample.ravel())
    knots = _knots(sample)
    knots[[0, -1]] = sample[:, 0].min(), sample[:, -1].max()
    circular = bool(line.space.period)
    walls = np.array(line.space.ends)
    touching = circular | (np.abs(knots[[0, -1]] - walls) < np.abs(knots[[1, -2]] - knots[[0, -1]]))
    knots[[0, -1]] = np.where(touching, walls, knots[[0, -1]])
    if np.diff(knots).min() <= 0:
        return np.nan, np.nan
    gram, products = np.zeros((len(knots),) * 2), np.zeros((2, len(knots)))
    for x, pull, product in zip(sample, force.reshape(2, -1), products):
        _add_hats(x, pull, T, knots, x.searchsorted(knots[1:-1]), gram, product)

    def projected(every: int) -> tuple[float, float]:
        basis = np.array(
            [np.interp(knots, knots[::every], hat) for hat in np.eye(len(knots[::every]))]
        )
        if circular:  # The two ends are one point.
            basis[0] += basis[-1]
        # The velocity vanishes at a wall.
        basis = basis[int(touching[0] and not circular) : len(basis) - int(touching[1])]
        a, b = products @ basis.T / size
        inverse = np.linalg.pinv(basis @ gram @ basis.T / (2 * size), hermitian=True)
        return float(a @ inverse @ b), float((a - b) @ inverse @ (a - b) / 4)

    (fine, noise), (coarse, _) = projected(1), projected(2)
    return fine, noise + max(0.0, fine - coarse - noise) / 2


def standard_error(
    temperature: float, count: int, dissipated: float, noise: float, planar_steps: int = 0
) -> float:
    """The sampling error of the three terms, given the slope and its noise, both integrated.

    By Ito's formula the energy of n atoms has the variance 2 T dissipated / n, and speed and
    slope each stray about twice as far. A histogram of B bins biases the entropy by about B / n.
    In the plane, neighbours give the entropy to about 1 / sqrt(n), and each step adds to the speed
    a noise of 4 T / n for each of about sqrt(n) splines.
    """
    histogram = temperature * 2 * count ** (1 / 6) / count
    if planar_steps:
        histogram = temperature * np.sqrt(1 / count + 16 * planar_steps * count**-1.5)
    return float(
        np.sqrt(8 * temperature * abs(dissipated) / count + (noise / 3) ** 2 + histogram**2)
    )


def risk_noise(flow: Flow, time: float, measure: Measure) -> float:
    """How far the risk of random atoms strays from their law's, summed over the species."""
    each = zip(flow.held(measure), flow.laws_of(measure))
    return sum(member.mass * _risk_noise(member.energy_at(time), law) for member, law in each)


def _risk_noise(energy: Energy, measure: Measure) -> float:
    """For n atoms, the risk's deviation plus its bias.

    They are sd(Psi) / sqrt(n), and the mean of U on the diagonal less its whole mean, over 2n.
    """
    (points, weights), risk = measure.nodes(), energy.risk_terms.sketched()
    if len(points) < 4:
        return np.inf
    even, some = np.ptp(weights) == 0, slice(min(32, len(points) // 2))
    n = len(points) if even else 1 / dot(weights, weights)  # The effective size of the sample.
    part = lambda rows: (points[rows], weights[rows] / (weights[rows].sum() or 1.0))
    psi = risk.field(*part(slice(some.stop, 4096)), points[some], values=True).values
    if risk.quadratic:
        pairs = np.nan_to_num(risk.U(points[some][:16], points[some][:16]), posinf=0, neginf=0)
        bias = (pairs.diagonal().mean() - pairs.mean()) / (2 * n)
    else:  # Half a sample has twice the bias.
        first = np.arange(len(points)) % 4 < 2  # Paired neurons stay together.
        halved = [risk.value(*part(half)) for half in (first, ~first)]
        bias = np.mean(halved) - risk.value(points, weights)
    return float(psi.std() / np.sqrt(n) + abs(bias))
