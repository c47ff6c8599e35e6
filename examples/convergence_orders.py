"""Each solver converges to the Gaussian closed form at its own order.

With quadratic V and U a Gaussian stays Gaussian. Finite volumes are second order in the cell width,
JKO is first or second order in the step, and Langevin particles have the Monte Carlo rate 1/2.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf


def main(small: bool = False) -> Figure:
    problem = wgf.problems.gaussian(variance=0.04)
    count, seeds, jko_cells, time = (2, 2, 200, 0.4) if small else (5, 12, 1600, 1.0)
    doubling = 2 ** np.arange(count)
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
    studies = [
        (left, "Langevin", wgf.Particles(), "n", 100 * doubling**2),
        (middle, "cell masses", wgf.FiniteVolume(), "cells", 200 * doubling),
        (right, "implicit Euler", wgf.JKO(jko_cells), "step", 0.2 / doubling),
        (right, "BDF2", wgf.JKO(jko_cells, order=2), "step", 0.2 / doubling),
    ]
    for ax, name, solver, vary, values in studies:
        study = wgf.convergence(problem, solver, vary, values, [time], seeds=seeds)
        print(f"{name}: order {study.order:.2f}, against {study.reference}")
        study.plot(ax, name)
        ax.set_xticks(values, [f"{value:,g}" for value in values])
        ax.set_xticks([], minor=True)
    left.set(title="Particles", xlabel="number of particles", ylabel=f"$W_2$ error at t = {time:g}")
    middle.set(
        title="Finite volumes", xlabel="number of cells", ylabel=f"$L^1$ error at t = {time:g}"
    )
    right.set(title="JKO", xlabel="time step", ylabel=f"$W_2$ error at t = {time:g}")
    right.set_ylim(bottom=study.errors.min() / 8)  # Room for the legend.
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
