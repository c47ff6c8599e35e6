"""The neurons of a trained network follow the density on (a, angle) that a grid computes.

The grid's cost does not depend on the width or on the dimension. Neurons with a > 0 turn toward
the teacher, and the others away from it.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf


def main(small: bool = False) -> Figure:
    dim, times, settings = (
        20,
        np.linspace(0, 2 if small else 8, 17),
        {"temperature": 0.002, "ridge": 0.01},
    )
    limit = wgf.problems.symmetric_network(dim, "tanh", "tanh", **settings)
    network = wgf.problems.network(
        wgf.data.SingleIndex(dim, "tanh"), "tanh", sphere=True, **settings
    )
    grid = wgf.solve(limit, wgf.FiniteVolume((150, 64) if small else None), times)
    neurons = wgf.solve(network, wgf.Particles(300 if small else 2000), times, accuracy=False)
    print(
        f"The risks differ by {np.abs(grid.risk - neurons.risk).max():.1g} at most; {grid.balance}"
    )
    assert np.abs(grid.risk - neurons.risk).max() < (0.04 if small else 0.01)

    figure, (left, right) = plt.subplots(1, 2, figsize=(10.4, 3.8), layout="constrained")
    wgf.plots.risk({"finite volumes": grid, "real neurons": neurons}, left)
    last = {
        "finite volumes": grid.measures[-1],
        "real neurons": limit.project(neurons.measures[-1]),
    }
    wgf.plots.density(last, right).set(
        xlabel="outer weight a", ylabel="angle to the teacher", title=f"t = {times[-1]:g}"
    )
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
