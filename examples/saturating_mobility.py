"""A crowd whose mobility vanishes at density 1 jams in a bowl.

With m = rho (1 - rho), the entropy and V = x^2 / 2, a mass above sqrt(2 pi) rests at
exp(-(x^2 - l^2)+ / 2): a full block with Gaussian flanks (Bailo, Carrillo and Hu, 2023).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats as st
from matplotlib.figure import Figure

import wgf


def main(small: bool = False) -> Figure:
    crowd = wgf.Problem(
        lambda x: x**2 / 2,
        space=wgf.Interval(-8, 8),
        initial=st.norm(0, 1.6),
        temperature=1,
        mass=3.32,
        mobility=lambda rho: rho * (1 - rho),
    )
    run = wgf.solve(crowd, wgf.FiniteVolume(), np.linspace(0, 12, 25 if small else 121))
    x = (last := run.measures[-1]).centers
    rest = np.exp(-np.maximum(x * x - 1.006579**2, 0) / 2)
    print(f"the density is within {np.abs(last.density - rest).max():.1g} of the jam")
    assert np.abs(last.density - rest).max() < 1e-2 and last.density.max() <= 1 + 1e-14

    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    wgf.plots.density({"start": run.measures[0], "t = 12": last}, axes[0])
    axes[0].plot(x, rest, "k:", linewidth=1, label="exact jam")
    axes[0].legend()
    wgf.plots.spacetime(run.times, run.measures, axes[1])
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
