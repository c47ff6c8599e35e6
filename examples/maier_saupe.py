"""Rods that align: the phase diagram of Maier and Saupe on the sphere, with U = -beta <x, y>^2.

An ordered state appears at a fold, before the uniform one loses its stability at beta = 7.5. So the
transition is of first order (Liu, Zhang and Zhang, 2005).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats as st
from matplotlib.figure import Figure

import wgf
from wgf import terms


def main(small: bool = False) -> Figure:
    def rods(beta: float) -> wgf.Problem:
        alignment = terms.DotProduct(lambda cosine: -beta * cosine**2)
        start = st.uniform_direction(3)
        return wgf.Problem(space=wgf.Sphere(3), initial=start, temperature=1, terms=[alignment])

    diagram = wgf.branches(rods, (5, 10), cells=600 if small else None, starts=4 if small else 12)
    print(diagram)
    assert np.allclose(diagram.critical, [6.7315, 7.5], atol=1e-3)

    figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
    order = lambda angle: (3 * np.cos(angle) ** 2 - 1) / 2
    diagram.plot(order, axes[0]).set(xlabel="β", ylabel="nematic order")
    states = {f"order {state.expect(order):.2f}": state for state in diagram.at(9)}
    wgf.plots.density(states, axes[1]).set(xlabel="angle to the axis", title="β = 9")
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
