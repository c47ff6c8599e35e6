"""The terms of the balance for a law on a line that is known only through a sample.

Speed and slope are squares, which noise would bias upward. So each is the product of two
estimates, one from each half of the sample.
"""

import bisect

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Measure, trusted_cells
from wgf.geometry.spaces import TURN, Circle
from wgf.potentials.base import Potential, dot
from wgf.problems.problem import Problem

#: Below this many atoms nothing is estimated.
FEWEST = 400


def _levels(count: int, size: int) -> Array:
    """Ranks from first to last that cut a sample into `count` cells, smaller toward the ends."""
    return np.round((size - 1) * np.sin(np.linspace(0, np.pi / 2, count + 1)) ** 2).astype(int)


def halves(x: Array) -> Array:
    """The even and the odd entries of a sample, each sorted, as two rows."""
    return np.sort(x[: len(x) // 2 * 2].reshape(-1, 2).T, axis=1)


def entropy_term(problem: Problem, x: Array) -> float:
    """T int rho log rho, from a histogram on quantiles."""
    x = np.sort(x)
    ranks = np.unique(_levels(int(2 * len(x) ** (1 / 3)), len(x)))
    cells = trusted_cells(x[ranks], np.diff(ranks) / (len(x) - 1), problem.space)
    return problem._diffusion.energy(cells)


def squared_distance(problem: Problem, before: Array, after: Array) -> float:
    """W2^2 between the laws behind two samples, each given as `halves`."""
    if isinstance(problem.space, Circle):
        after = np.array([_turned(a, b) for a, b in zip(before, after)])
    moves = after - before
    return dot(moves[0], moves[1]) / moves.shape[1]


def _turned(a: Array, b: Array) -> Array:
    """The sorted angles b, started at the rank that brings them closest to a."""
    n, line = len(b), np.concatenate([b - TURN, b, b + TURN])
    cost = lambda k: float(np.sum((line[k : k + n] - a) ** 2))
    best = bisect.bisect(range(2 * n), 0.0, key=lambda k: cost(k + 1) - cost(k))
    return line[best : best + n]


def slope(problem: Problem, potential: Potential, sample: Array) -> tuple[float, float]:
    """The slope from `halves`, and the size of its noise.

    The field grad(Psi + T log rho) is projected on hat functions f. Integration by parts gives
    its product with each, E[f Psi' - T f'], with no need for the density.
    """
    T, size, diffusion = problem.temperature, sample.shape[1], problem._diffusion
    force = potential.field(sample.ravel(), np.full(2 * size, 0.5 / size)).gradient
    if diffusion.volume is not None:
        force -= T * diffusion.volume.slope(sample.ravel())
    knots = sample[:, _levels(int(np.clip(size**0.27, 4, 24)), size)].mean(0)
    knots[[0, -1]] = sample[:, 0].min(), sample[:, -1].max()
    circular = isinstance(problem.space, Circle)
    walls = np.array(problem.space._ends)
    touching = circular | (np.abs(knots[[0, -1]] - walls) < np.abs(knots[[1, -2]] - knots[[0, -1]]))
    knots[[0, -1]] = np.where(touching, walls, knots[[0, -1]])
    if np.diff(knots).min() <= 0:
        return np.nan, np.nan
    gram, products = np.zeros((len(knots),) * 2), np.zeros((2, len(knots)))
    for x, pull, product in zip(sample, force.reshape(2, -1), products):
        cuts = np.concatenate([[0], x.searchsorted(knots[1:-1]), [size]])
        for k, width in enumerate(np.diff(knots)):
            s, f = (x[cuts[k] : cuts[k + 1]] - knots[k]) / width, pull[cuts[k] : cuts[k + 1]]
            first, second, right = s.sum(), dot(s, s), dot(s, f) - T * len(s) / width
            product[k : k + 2] += f.sum() - right, right
            cross = first - second
            gram[k : k + 2, k : k + 2] += [[len(s) - first - cross, cross], [cross, second]]
    basis = np.eye(len(knots))
    if circular:
        basis[0, -1] = 1.0
    # The velocity vanishes at a wall, and the two ends of the circle are one point.
    basis = basis[int(touching[0] and not circular) : len(knots) - int(touching[1])]
    a, b = products @ basis.T / size
    inverse = np.linalg.pinv(basis @ gram @ basis.T / (2 * size), hermitian=True)
    return float(a @ inverse @ b), float((a - b) @ inverse @ (a - b) / 4)


def standard_error(temperature: float, count: int, dissipated: float, noise: float) -> float:
    """The sampling error of the three terms, given the slope and its noise, both integrated."""
    histogram = temperature * 2 * count ** (1 / 6) / count
    return float(
        np.sqrt(8 * temperature * abs(dissipated) / count + (noise / 3) ** 2 + histogram**2)
    )


def risk_noise(problem: Problem, measure: Measure) -> float:
    """How far the risk of n random atoms strays from their law's: its deviation plus its bias."""
    points = measure._nodes()[0]
    n, potential = len(points), problem._potential
    if n < 4:
        return np.inf
    some, others = points[: min(32, n // 2)], slice(min(32, n // 2), 4096)
    pairs = potential.U(some[:16], some[:16])
    psi = potential.field(
        points[others], np.full(len(points[others]), 1 / len(points[others])), some, values=True
    ).values
    return float(psi.std() / np.sqrt(n) + abs(pairs.diagonal().mean() - pairs.mean()) / (2 * n))
