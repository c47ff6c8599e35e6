"""SGD on 800 neurons follows the mean-field PDE, and a shorter step follows it more closely.

The task is that of Mei, Montanari and Nguyen (2018): to tell two centred Gaussians apart by their
scale. By symmetry the PDE lives on the radius |w|, where a small part of the mass splits off
towards 0.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf

DIM, DELTA = 40, 0.8


def main(small: bool = False) -> Figure:
    width, steps, end, cells = (50, [1e-3], 0.5, 1000) if small else (800, [2e-4, 2e-5], 10, None)
    problem = wgf.problems.isotropic_gaussians(DIM, DELTA)
    times = np.linspace(0, end, 3 if small else 41)
    pde = wgf.solve(problem.reduced(), wgf.FiniteVolume(cells), times)

    figure, (left, right) = plt.subplots(1, 2, figsize=(10.4, 3.8), layout="constrained")
    left.plot(times, pde.risk, color="0.2", label="PDE", zorder=3)
    for step in steps:
        sgd = wgf.solve(problem, wgf.SGD(width, step=step), times, accuracy=False)
        left.plot(times, sgd.risk, "o", markersize=4, label=f"SGD, step {step:.0e}")
        print(f"step {step:g}: final risk {sgd.risk[-1]:.4f}, against {pde.risk[-1]:.4f}")
    left.set(title=rf"d = {DIM}, $\Delta$ = {DELTA}, {width} neurons", xlabel="time", ylabel="risk")
    left.legend()

    radii, limit = problem.project(sgd.measures[-1]).points, pde.measures[-1]
    edges = np.linspace(0, 1.1 * radii.max(), 51)
    right.hist(radii, edges, density=True, color="C1", alpha=0.6, label=f"SGD, step {step:.0e}")
    masses = np.diff(np.interp(edges, limit.edges[1:], np.cumsum(limit.masses)))
    right.stairs(masses / np.diff(edges), edges, color="0.2", label="PDE, in the same bins")
    right.set(title=f"The neurons at t = {end:g}", xlabel="radius |w|", ylabel="density")
    right.legend()
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
