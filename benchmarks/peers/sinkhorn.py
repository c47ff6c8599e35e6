"""Entropic JKO steps for V = |x|^2 / 2 on a grid, by POT's Sinkhorn solver on the dense costs.

The plan's entropy adds a diffusion epsilon / (4 tau), which is taken out of the temperature.
"""

import numpy as np
import ot
from scipy.special import ndtr

from benchmarks.inputs import Array
from benchmarks.worker import Job

CELLS, WALL, T, STEP, STEPS = 64, 4.0, 0.5, 0.0125, 8
MEAN, VARIANCE = 0.7, 0.3


def exact_masses(time: float) -> Array:
    deviation = np.sqrt(T + (VARIANCE - T) * np.exp(-2 * time))
    line = np.diff(ndtr((np.linspace(-WALL, WALL, CELLS + 1) - MEAN * np.exp(-time)) / deviation))
    return np.outer(line, line) / line.sum() ** 2


def job(tolerance: float) -> Job:
    x = WALL * ((2 * np.arange(CELLS) + 1) / CELLS - 1)
    points = np.stack(np.meshgrid(x, x, indexing="ij"), -1).reshape(-1, 2)
    V, epsilon = np.sum(points**2, 1) / 2, 3 * T * STEP
    relaxation = 2 * STEP * T - epsilon / 2
    cost, ones = ot.dist(points) + 2 * STEP * V, np.ones((len(V),) * 2)

    def solve() -> Array:
        masses = exact_masses(0).ravel()
        for _ in range(STEPS):
            plan = ot.unbalanced.sinkhorn_unbalanced(
                masses,
                ones[0],
                cost,
                epsilon,
                (np.inf, relaxation),
                c=ones,
                stopThr=tolerance,
            )
            masses = plan.sum(0) / plan.sum()
        return masses.reshape(CELLS, CELLS)

    return solve
