"""The error of random features peaks where they are as many as the samples, and then falls again.

The formula needs only the spectrum of the infinitely wide kernel, and the target's coefficients.
A small ridge takes the peak away (Mei and Montanari, arXiv:1908.05355).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf
from wgf import lazy


def main(small: bool = False) -> Figure:
    dim, n, noise, repeats = 30, 100, 0.3, 20 if small else 150
    data = wgf.data.SingleIndex(dim, "linear", noise, inputs="sphere")
    modes = lazy.spectrum(lazy.RandomFeatures("relu", dim), degree=4)
    values = np.repeat(modes.eigenvalues, modes.multiplicities.astype(int))
    target = np.arange(len(values)) == 1  # One harmonic of degree 1.
    widths = np.array(
        [50, 130, 1000] if small else [10, 20, 35, 50, 70, 85, 120, 150, 250, 500, 2000]
    )

    def error(width, ridge, seed):
        model = lazy.KernelRidge(lazy.RandomFeatures("relu", dim, width, seed), ridge)
        return data.error(model.fit(*data.sample(n, seed)), 1000, seed)

    curve = lambda p, ridge: lazy.learning_curve(
        values, target, n, ridge=ridge, noise=noise, features=p
    )
    measured = {
        r: np.array([[error(p, r, k) for k in range(repeats)] for p in widths]) for r in (0, 0.3)
    }
    gaps = np.array([errors.mean(1) / curve(widths, r) - 1 for r, errors in measured.items()])
    print(f"the formula is within {np.abs(gaps).max():.0%} of the fits")
    assert np.abs(gaps).max() < 0.2 and curve(105, 0) > 3 * max(curve(50, 0), curve(1000, 0))

    figure, ax = plt.subplots(figsize=(5.6, 3.8), layout="constrained")
    fine = np.union1d(np.geomspace(10, 96, 30), np.geomspace(104, 2000, 30))
    wgf.plots.error_curves(
        widths,
        {f"ridge {ridge}": errors for ridge, errors in measured.items()},
        predicted={"formula": (fine, curve(fine, 0))},
        xlabel=f"random features, for {n} samples",
        ax=ax,
    )
    ax.plot(fine, curve(fine, 0.3), color="0.25", linewidth=1.2)
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
