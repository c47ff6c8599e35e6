"""When a learns much faster than w, the network learns its target one degree at a time.

The risk rests at half the target's weight above each Hermite degree. Dimension and width are both
infinite. The flow is stiff, so the particles take implicit steps.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from scipy.stats import uniform

import wgf

LINK = np.array([1, 1, 0.8])


def main(small: bool = False) -> Figure:
    powers, atoms, frames = ([6], 4, 30) if small else ([2, 6, 10], 32, 400)
    link, activation = wgf.Hermite(LINK), wgf.Hermite([1, 1, 1])
    times = np.geomspace(0.01 / 10 ** max(powers), 3, frames)

    figure, ax = plt.subplots(figsize=(8.4, 4.2), layout="constrained")
    for power in powers:
        problem = wgf.problems.symmetric_network(
            np.inf, link, activation, outer_rate=10.0**power, initial=uniform(-1, 2)
        )
        run = wgf.solve(problem, wgf.Particles(atoms), times, accuracy=False)
        ax.semilogx(times, run.risk, linewidth=2, label=f"$10^{{{power}}}$")
    for degree, name in enumerate(["constant", "linear part"]):
        height = np.sum(LINK[degree + 1 :] ** 2) / 2
        ax.axhline(height, color="0.4", linestyle=":", zorder=1)
        ax.text(1.5 * times[0], height - 0.06, f"{name} learned: {height:.2f}")
        near = run.risk[np.abs(run.risk - height) < 0.05]
        print(f"{name} learned: risk {np.median(near):.4f}, predicted {height:.4f}")
    ax.set(title="y = 1 + z + 0.8 he2(z), with predicted plateaus dotted", xlabel="time")
    ax.set(ylabel="risk", xlim=times[[0, -1]])
    ax.legend(title="rate of a / rate of w")
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
