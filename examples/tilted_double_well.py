"""A small tilt opens the double well's pitchfork into a fold and a branch that is joined to none.

The three states at one temperature are drawn beside the diagram, each with its leading rate.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import scipy.stats as st
from matplotlib.figure import Figure

import wgf


def tilted(temperature):
    return wgf.Problem(
        V=lambda x: x**4 / 4 - x**2 / 2 + 0.02 * x,
        U=lambda x, y: (x - y) ** 2 / 2,
        space=wgf.Interval(-4, 4),
        initial=st.norm(0, 0.5),
        temperature=temperature,
    )


def main(small: bool = False) -> Figure:
    diagram = wgf.branches(tilted, (0.1, 0.7), starts=2 if small else 12)
    print(diagram)
    figure, (left, right) = plt.subplots(1, 2, figsize=(10.4, 3.8), layout="constrained")
    diagram.plot("mean", left).set(xlabel="temperature T", title="Every resting state")
    for state in diagram.at(0.3):
        found = wgf.stability(tilted(0.3), state)
        label = f"{found.status}, rate {found.rates[0]:+.4f}"
        right.plot(state.centers, state.density, "-" if found.stable else "--", label=label)
    right.set(xlim=(-2, 2), ylim=(0, 1.4), xlabel="x", ylabel="density", title="At T = 0.3")
    right.legend()
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
