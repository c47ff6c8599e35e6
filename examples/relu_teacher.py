"""Neurons that start small turn toward those of a ReLU teacher, and then grow along them.

With many more neurons than the teacher has, the flow finds the global minimum (Chizat and Bach,
arXiv:1805.09545). A neuron is drawn at |a| w, which with the sign of a is all that the output sees.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats as st
from matplotlib.figure import Figure

import wgf


def main(small: bool = False) -> Figure:
    angles, outer = np.array([0.3, 2.2, 4.4]), np.array([1.0, -1.0, 1.2])
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    teacher = wgf.data.Teacher(directions, outer, "relu")
    start = {"a": wgf.Atoms([-0.1, 0.1]), "w": st.norm(0, 0.07)}
    problem = wgf.problems.network(teacher, "relu", initial=start)
    run = wgf.solve(
        problem,
        wgf.Particles(60 if small else 150, rtol=1e-6),
        np.geomspace(0.1, 1000, 200),
        accuracy=False,
    )
    place = lambda x: np.abs(x[:, :1]) * x[:, 1:]
    ends = place(run.measures[-1].points)
    aligned = np.max(ends @ directions.T, axis=1).sum() / np.linalg.norm(ends, axis=1).sum()
    print(f"risk {run.risk[-1]:.1e}; mean cosine to the nearest teacher {aligned:.4f}")
    assert run.risk[-1] < 1e-3 and aligned > 0.99

    figure, ax = plt.subplots(figsize=(5.2, 4.8), layout="constrained")
    wgf.plots.paths(run, place, ax)
    for direction, a in zip(1.1 * np.abs(ends).max() * directions, outer):
        ax.plot([0, direction[0]], [0, direction[1]], "C3:" if a > 0 else "C0:")
    ax.set(xlabel="|a| w₁", ylabel="|a| w₂", aspect=1, title="Red has a > 0; the teacher is dotted")
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
