"""A lazy network matches its infinite-width limit once m d is well above n.

The copied half adds no free parameters, so interpolation starts at m d / 2 = n, where the error
peaks. Beyond it the kernel's distance from its limit falls as m^(-1/2).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf
from wgf import lazy


def main(small: bool = False) -> Figure:
    dim, n, repeats = (10, 60, 2) if small else (20, 400, 5)
    widths = [4, 24, 96] if small else [6, 10, 20, 30, 36, 44, 56, 80, 160, 400, 1200, 4000]
    data = wgf.data.SingleIndex(dim, wgf.Hermite([0, 1, 1]), noise=0.3, inputs="sphere")
    errors, distances = np.empty((2, len(widths), repeats))
    limit = 0.0
    for seed in range(repeats):
        X, y = data.sample(n, seed)
        limit += data.error(lazy.KernelRidge(lazy.NTK("relu", dim)).fit(X, y), 2000) / repeats
        for k, width in enumerate(widths):
            kernel = lazy.NTK("relu", dim, width, seed)
            errors[k, seed] = data.error(lazy.KernelRidge(kernel).fit(X, y), 2000)
            distances[k, seed] = lazy.concentration(kernel, X)

    figure, (left, right) = plt.subplots(1, 2, figsize=(10.4, 3.8), layout="constrained")
    wgf.plots.error_curves(
        widths,
        {"finite width": errors},
        levels={"infinite width": limit},
        xlabel="width m",
        ax=left,
    )
    left.axvline(2 * n / dim, color="0.5", linestyle="--", linewidth=1)
    left.set_title(f"d = {dim}, n = {n}; dashed: m d / 2 = n")
    slope = distances[-1].mean() * np.sqrt(widths[-1] / np.array(widths))
    wgf.plots.error_curves(
        widths,
        {"measured": distances},
        predicted={"slope -1/2": (widths, slope)},
        xlabel="width m",
        ylabel="relative distance from the infinite kernel",
        ax=right,
    )
    right.set_title("Concentration of the kernel")
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
