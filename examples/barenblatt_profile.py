"""Finite volumes and JKO follow Barenblatt's solution of the porous-medium equation.

Under rho' = (rho^2)'' the density is a parabola whose front moves at a finite speed. The error is
the sum, over a solver's own cells, of the difference between its mass and the exact mass.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf

START = 2.0  # A run's clock starts at 0, when the profile has this age.


def main(small: bool = False) -> Figure:
    problem = wgf.problems.porous_medium(exponent=2, start=START)
    times = np.linspace(0, 1, 3) if small else np.linspace(0, 10, 41)
    solvers = {"finite volumes": wgf.FiniteVolume(), "JKO": wgf.JKO(order=2)}
    styles = [{"color": "C0", "linestyle": "--"}, {"color": "C1", "linestyle": ":", "linewidth": 2}]
    shown = [0, len(times) // 4, len(times) - 1]

    figure, (left, right) = plt.subplots(1, 2, figsize=(10.4, 3.8), layout="constrained")
    for k in shown:
        exact = problem.exact(times[k], np.linspace(-5, 5, 2001))
        label = "Barenblatt" if k == shown[-1] else None
        left.plot(exact.centers, exact.density, color="0.82", linewidth=5, label=label)
        left.text(0, exact.density.max() + 0.01, f"t = {START + times[k]:g}", ha="center")
    for (name, solver), style in zip(solvers.items(), styles):
        measures = wgf.solve(problem, solver, times).measures
        for k in shown:
            label = name if k == shown[-1] else None
            left.plot(measures[k].centers, measures[k].density, label=label, **style)
        errors = [
            np.abs(cells.masses - problem.exact(t, cells.edges).masses).sum()
            for t, cells in zip(times[1:], measures[1:])
        ]
        right.semilogy(START + times[1:], errors, "o-", markersize=3, label=name)
        print(f"{name}: largest L1 error {max(errors):.1e}")
    left.set(title="The spreading profile", xlabel="x", ylabel="density", ylim=(-0.01, 0.33))
    right.set(title="Error against Barenblatt", xlabel="time t", ylabel="$L^1$ error")
    right.set_ylim(1e-6, 1e-4)
    left.legend()
    right.legend()
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
