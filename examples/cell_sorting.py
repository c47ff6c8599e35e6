"""Two kinds of cell that start mixed sort themselves: the stickier one ends inside the other.

Both feel one pressure, and attract their own kind and each other. This is Steinberg's differential
adhesion, in the model of Carrillo, Murakawa, Sato, Togashi and Trush (2019).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats as st
from matplotlib.figure import Figure

import wgf
from wgf import terms


def main(small: bool = False) -> Figure:
    adhesion = lambda strength: lambda r: -strength * np.exp(-2 * r * r)

    def cells(strength: float, centre: float) -> wgf.Problem:
        start, own = st.multivariate_normal([centre, 0], 0.3), [terms.Radial(adhesion(strength))]
        space = wgf.Box((-3, 3), (-3, 3))
        return wgf.Problem(space=space, initial=start, terms=own, temperature=0.02, mass=1.5)

    pressure = terms.Joint(lambda u, v: (u + v) ** 2 / 2)
    species = {"sticky": cells(2.4, -0.2), "loose": cells(1.0, 0.2)}
    tissue = wgf.System(species, [pressure, terms.Cross("sticky", "loose", adhesion(1.3))])
    count, end = (90, 0.5) if small else (160, 3)
    run = wgf.solve(tissue, wgf.FiniteVolume(count), np.linspace(0, end, 11))
    inner, outer = (run.observables[f"{name}.variance"] for name in species)
    print(f"the variances end at {inner[-1]:.3f} and {outer[-1]:.3f}; {run.balance}")
    assert outer[-1] > (1.2 if small else 2) * inner[-1]

    figure, axes = plt.subplots(1, 3, figsize=(13.6, 3.8), layout="constrained")
    axes[0].plot(run.times, np.column_stack([inner, outer]), label=list(species))
    axes[0].set(xlabel="time t", ylabel="variance")
    axes[0].legend()
    for name, ax in zip(species, axes[1:]):
        wgf.plots.density(run.measures[-1][name], ax)
        ax.set(title=f"{name}, t = {end}", xlim=(-2, 2), ylim=(-2, 2))
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
