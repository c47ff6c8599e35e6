"""A kernel learns a target one degree at a time, and degree l takes about d^l samples.

On the left, simulated fits follow the prediction at d = 20. On the right the prediction alone
goes to d = 1,000, where the plateaus are flat: each is the target's weight above a degree.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf
from wgf import lazy

LINK = wgf.Hermite([0, 1, 0.6, 0.35])


def draw(dim, sizes, largest, repeats, ax):
    data = wgf.data.SingleIndex(dim, LINK, inputs="sphere")
    # Shifting the kink gives the kernel weight at every degree, which plain ReLU lacks.
    kernel = lazy.NTK(lambda z: np.maximum(z - 0.8, 0), dim)
    model = lazy.KernelRidge(kernel)
    errors = [
        [data.error(model.fit(*data.sample(n, seed)), 2000, n + seed) for seed in range(repeats)]
        for n in sizes
    ]
    grid = np.geomspace(2, largest, 200)
    wgf.plots.error_curves(
        sizes,
        {"simulation": errors} if sizes else {},
        predicted={"prediction": (grid, lazy.predicted_error(kernel, data, grid))},
        levels={f"above degree {k}": lazy.staircase(data, k) for k in range(3)},
        ax=ax,
    )
    ax.set(title=f"d = {dim:,}", ylim=(0.02, 3))


def main(small: bool = False) -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10.4, 3.8), layout="constrained")
    sizes = [5, 40] if small else [3, 6, 12, 25, 50, 100, 200, 400, 800, 1600, 3200]
    draw(20, sizes, 4000, 2 if small else 5, left)
    draw(1000, [], 1e9, 0, right)
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
