"""With no weight decay, a wide ReLU network tends to the classifier of largest margin.

The margin is min y f(x) over the variation norm, int |a| |(w, b)|, and the best is a linear
programme over signed measures on unit neurons (Chizat and Bach, arXiv:2002.04486).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats as st
from matplotlib.figure import Figure
from scipy.optimize import linprog

import wgf


def main(small: bool = False) -> Figure:
    X = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    y, times = np.sign(X[:, 0] * X[:, 1]), np.geomspace(10, 1e6, 26)
    problem = wgf.problems.network(wgf.data.Samples(X, y), "relu", loss="exponential", bias=True)
    run = wgf.solve(problem, wgf.Particles(100 if small else 400), times, accuracy=False)
    size = lambda x: np.abs(x[:, 0]) * np.linalg.norm(x[:, 1:], axis=1)
    margins = [min(y * problem.predict(X, m)) / m.expect(size) for m in run.measures]

    units = st.uniform_direction(3).rvs(3000 if small else 30_000, random_state=0)
    features = lambda X: np.maximum(X @ units[:, :2].T + units[:, 2], 0)
    signed = y[:, None] * features(X)
    best = linprog(np.ones(2 * len(units)), np.hstack([-signed, signed]), -np.ones(len(y)))
    print(f"the margin is {margins[-1] * best.fun:.1%} of the best")
    assert 0.85 < margins[-1] * best.fun < 1.02

    figure, (left, right) = plt.subplots(1, 2, figsize=(9.4, 4.2), layout="constrained")
    axis = np.linspace(-1.1, 1.1, 30 if small else 200)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1)
    shares = np.subtract(*np.split(best.x, 2))
    units, shares = units[shares != 0], shares[shares != 0]
    ours, theirs = (
        run.predict(grid.reshape(-1, 2)).reshape(len(axis), -1),
        features(grid.reshape(-1, 2)) @ shares,
    )
    left.contourf(axis, axis, ours, [-np.inf, 0, np.inf], colors=["C0", "C3"], alpha=0.15)
    left.contour(axis, axis, theirs.reshape(ours.shape), [0], colors="k", linestyles="--")
    left.plot(*X[y > 0].T, "C3+", *X[y < 0].T, "C0o")
    left.set(xlabel="x₁", ylabel="x₂", aspect=1, title="The network, and the best (dashed)")
    right.semilogx(times, np.multiply(margins, best.fun))
    right.axhline(1, color="k", linestyle="--")
    right.set(xlabel="time t", ylabel="margin over the best", ylim=(0, 1.05))
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
