"""Interpolating noisy labels is harmless in high dimension and harmful in low dimension.

The interpolant is a linear function plus spikes at the training points. The spikes carry the
noise at every d, but their L2 norm falls as d grows, so the error nears that of the best ridge.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf
from wgf import lazy

NOISE = 0.5


def measure(dim, seed):
    data = wgf.data.SingleIndex(dim, "linear", NOISE, inputs="sphere")
    X, y = data.sample(10 * dim, seed)
    kernel = lazy.NTK("relu", dim)
    interpolant = lazy.KernelRidge(kernel).fit(X, y)
    ridge = interpolant.path(np.geomspace(0.01, 100, 25)).best_ridge
    parts = interpolant.split(1)
    return (
        data.error(interpolant, 2000),
        data.error(lazy.KernelRidge(kernel, ridge).fit(X, y), 2000),
        np.sqrt(np.mean(parts.spiky(X) ** 2)),
        parts.spiky_norm,
    )


def main(small: bool = False) -> Figure:
    dims, repeats = ([3, 10], 2) if small else ([3, 5, 10, 20, 40, 80, 160], 8)
    table = np.array([[measure(dim, seed) for seed in range(repeats)] for dim in dims])
    interpolant, tuned, at_samples, elsewhere = table.transpose(2, 0, 1)

    figure, (left, right) = plt.subplots(1, 2, figsize=(10.4, 3.8), layout="constrained")
    errors = {"zero ridge": interpolant, "ridge by leave-one-out": tuned}
    wgf.plots.error_curves(dims, errors, xlabel="dimension d", ax=left)
    left.set_title(f"A linear target, n = 10 d, noise {NOISE}")
    wgf.plots.error_curves(
        dims,
        {"at the training points": at_samples, "over the sphere": elsewhere},
        xlabel="dimension d",
        ylabel="root mean square",
        ax=right,
    )
    right.set_title("The spiky part of the interpolant")
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
