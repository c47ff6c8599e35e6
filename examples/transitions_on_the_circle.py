"""A continuous and a discontinuous transition on the circle.

Under W = -cos r - b cos 2r the uniform state loses its stability at T = 1/2, whatever b < 1 is.
With b = 0 order grows from there. With b = 0.9 the branch leaves backward and turns at a fold, so
order and disorder are both stable in between, and the minimiser jumps where their energies cross.
"""

from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats as st
from matplotlib.figure import Figure

import wgf


def rotators(b, temperature):
    return wgf.Problem(
        U=lambda x, y: -np.cos(x - y) - b * np.cos(2 * (x - y)),
        space=wgf.Circle(),
        initial=st.vonmises(1),
        temperature=temperature,
    )


def main(small: bool = False) -> Figure:
    figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
    for ax, b, title in zip(axes, (0.0, 0.9), ("Continuous", "Discontinuous")):
        diagram = wgf.branches(partial(rotators, b), (0.46, 0.6), starts=2 if small else 12)
        print(diagram)
        diagram.plot("order", ax).set(xlabel="temperature T", title=f"{title}: b = {b:g}")
    for T, energy, stable in diagram.curves("energy"):
        excess = energy + T * np.log(2 * np.pi)
        axes[2].plot(T, excess, "C0-" if stable else "C3--")
    axes[2].set(xlabel="temperature T", ylabel="energy above the uniform state's", title="b = 0.9")
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
