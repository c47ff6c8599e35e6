"""Keller-Segel with a million Langevin atoms, whose forces go through a mesh.

With U = chi log r and T = 1 in the plane, the variance changes at the rate 4 - chi, whatever the
start. Here that is three clumps of different sizes. A direct sum would take half an hour a step.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf


def main(small: bool = False) -> Figure:
    n, chi, rng = 6000 if small else 1_000_000, 3.0, np.random.default_rng(0)
    centres, sizes = np.array([[-0.8, 0], [0.7, 0.5], [0.4, -0.9]]), np.array([[0.2], [0.3], [0.4]])
    clump = np.arange(n) % 3
    start = wgf.Atoms(centres[clump] + sizes[clump] * rng.standard_normal((n, 2)))
    problem = wgf.Problem(
        space=wgf.Euclidean(2), initial=start, temperature=1, terms=[wgf.terms.Power(0, chi)]
    )
    times = np.linspace(0, 0.04 if small else 0.2, 3 if small else 6)
    run = wgf.solve(problem, wgf.Particles(n, step=0.01), times, accuracy=False)
    variance = np.array([atoms.spread() ** 2 for atoms in run.measures])
    law = variance[0] + (4 - chi) * times
    noise = np.sqrt(8 * variance[-1] * times[-1] / n)  # The deviation of the sample's variance.
    print(
        f"The variance is within {np.abs(variance - law).max():.1g} of its law; noise {noise:.1g}"
    )
    assert np.abs(variance - law).max() < 3 * noise

    figure, axes = plt.subplots(1, 3, figsize=(12.6, 3.8), layout="constrained")
    axes[0].plot(times, variance, "o", label=f"{n:,} atoms")
    axes[0].plot(times, law, "k:", label="slope 4 − χ")
    axes[0].plot(times, variance[0] + 4 * times, "--", color="grey", label="diffusion alone")
    axes[0].set(xlabel="time t", ylabel="variance")
    axes[0].legend()
    for ax, k in zip(axes[1:], (0, -1)):
        ax.hist2d(*run.measures[k].points.T, bins=200, range=[(-2, 2)] * 2, density=True)
        ax.set(title=f"t = {times[k]:g}", xlabel="x", ylabel="y", aspect="equal")
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
