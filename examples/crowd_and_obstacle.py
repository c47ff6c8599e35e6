"""A crowd that walks to the right jams in front of a pillar, and flows round it.

Its density may not pass 1, which is the model of Maury, Roudneff-Chupin and Santambrogio
(arXiv:1002.0686). The pillar is a place where V is infinite.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf


def V(x):
    return np.inf if x[0] ** 2 + x[1] ** 2 < 0.35**2 else -x[0]


def crowd(x):
    return np.maximum(1 - ((x[0] + 1.4) / 0.85) ** 4, 0) * np.maximum(1 - (x[1] / 0.8) ** 4, 0)


def main(small: bool = False) -> Figure:
    problem = wgf.Problem(
        V, space=wgf.Box((-2.4, 2.4), (-1, 1)), initial=crowd, terms=[wgf.terms.Cap(1)]
    )
    times = [0, 0.1, 0.2, 0.3] if small else [0, 1, 1.8, 2.6]
    # The pillar's edge is a staircase of cells, so no affordable grid has the times to 1%.
    run = wgf.solve(problem, wgf.JKO(cells=(120, 50) if small else None), times, accuracy=False)
    highest = max(grid.density.max() for grid in run.measures)
    inside = max(grid.expect(lambda x: np.isinf(problem.V(x))) for grid in run.measures)
    print(f"highest density {highest:.6g}; mass in the pillar {inside:g}; {run.balance}")
    assert highest < 1 + 1e-9 and inside == 0

    figure, axes = plt.subplots(2, 2, figsize=(10.4, 4.8), layout="constrained")
    angle = np.linspace(0, 2 * np.pi, 100)
    for time, grid, ax in zip(run.times, run.measures, axes.ravel()):
        wgf.plots.density(grid, ax).collections[0].set_clim(0, 1)
        ax.plot(0.35 * np.cos(angle), 0.35 * np.sin(angle), "k")
        ax.set(
            title=f"t = {time:g}",
            xlabel="x",
            ylabel="y",
            xlim=(-2.4, 2.4),
            ylim=(-1, 1),
            aspect="equal",
        )
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
