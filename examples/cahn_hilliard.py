"""Two phases separate and then coarsen, as the energy of their interfaces falls like t^(-1/3).

That is the law of Lifshitz and Slyozov, which Kohn and Otto (2002) prove as a bound. Coarsening
forgets its start, so no resolution fixes each drop: this run is about the law, and is not checked.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf
from wgf import terms


def main(small: bool = False) -> Figure:
    cells, end = (48, 20) if small else (192, 3000)
    noise = 1 + 0.05 * np.random.default_rng(0).standard_normal((cells, cells))
    mixture = wgf.Problem(
        space=wgf.Torus(cells, cells),
        initial=wgf.Grid([np.arange(cells + 1)] * 2, noise / noise.sum()),
        mass=2 * cells**2,  # The wells are at the densities 1 and 3.
        mobility=np.ones_like,
        terms=[terms.Dirichlet(1), terms.Internal(lambda rho: ((rho - 2) ** 2 - 1) ** 2 / 4)],
    )
    times = np.geomspace(1, end, 25)
    run = wgf.solve(mixture, wgf.FiniteVolume(cells, rtol=3e-4), times, accuracy=False)
    power = np.polyfit(np.log(times[-9:]), np.log(run.energy[-9:]), 1)[0]
    print(f"the energy falls like t^{power:.2f}; {run.balance}")
    assert run.balance.ok and (small or abs(power + 1 / 3) < 0.06)

    figure, axes = plt.subplots(1, 3, figsize=(13.6, 3.8), layout="constrained")
    axes[0].loglog(times, run.energy, "o", markersize=3, label="energy")
    axes[0].loglog(
        times[-12:], run.energy[-1] * (times[-12:] / end) ** (-1 / 3), "k:", label="t^(−1/3)"
    )
    axes[0].set(xlabel="time t", ylabel="energy")
    axes[0].legend()
    for frame, ax in zip((14, -1), axes[1:]):
        wgf.plots.density(run.measures[frame], ax).set_title(f"t = {times[frame]:.0f}")
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
