"""Keller-Segel in three dimensions: a light cloud spreads, and a heavy one collapses.

Both depend on the radius alone, so they are solved on a line of shells.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats as st
from matplotlib.figure import Figure

import wgf
from wgf import terms


def main(small: bool = False) -> Figure:
    def cloud(mass: float) -> wgf.Problem:
        newton, ball = terms.Power(-1, 1 / (4 * np.pi)), wgf.Ball(3, 5)
        return wgf.Problem(
            space=ball, initial=st.norm(0, 0.5), temperature=1, terms=[newton], mass=mass
        )

    times = np.linspace(0, 0.2, 11 if small else 81)
    runs = {20: wgf.solve(cloud(20).reduced(), wgf.FiniteVolume(), times)}
    try:
        wgf.solve(cloud(65).reduced(), wgf.FiniteVolume(), times)
    except wgf.BlowUp as blow_up:
        print(f"the mass 65 blows up at t = {blow_up.time:.4f} +- {blow_up.error:.4f}")
        runs[65] = blow_up.trajectory
    assert runs[65].times[-1] < 0.2 and runs[20].balance.ok

    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    for mass, run in runs.items():
        axes[0].plot(run.times, run.observables["variance"], label=f"mass {mass}")
        shells = run.measures[-1]
        density = shells.masses / np.diff(4 * np.pi / 3 * shells.edges**3)
        axes[1].loglog(
            shells.centers, density + 1e-9, label=f"mass {mass}, t = {run.times[-1]:.3g}"
        )
    axes[0].set(xlabel="time t", ylabel="mean of |x|²")
    axes[1].set(xlabel="radius", ylabel="density", ylim=(1e-3, None))
    for ax in axes:
        ax.legend()
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
