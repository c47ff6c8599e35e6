"""On real data the test risk turns up while the training risk falls, unless weights decay.

The data are scikit-learn's 442 diabetes patients, standardised by the training rows. The network
has tanh neurons with both layers trained, and a constant input gives each a bias.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_diabetes

import wgf


def split(training_rows=300):
    table = np.column_stack(load_diabetes(return_X_y=True))
    table = np.random.default_rng(0).permutation(table)
    table = (table - table[:training_rows].mean(0)) / table[:training_rows].std(0)
    X, y = np.column_stack([table[:, :-1], np.ones(len(table))]), table[:, -1]
    return X[:training_rows], y[:training_rows], X[training_rows:], y[training_rows:]


def main(small: bool = False) -> Figure:
    width, end, frames = (10, 2, 5) if small else (100, 1000, 60)
    X, y, X_test, y_test = split()
    times = np.geomspace(0.01, end, frames)
    risk = lambda predictions: np.mean((y_test - predictions) ** 2) / 2
    linear = risk(X_test @ np.linalg.lstsq(X, y, rcond=None)[0])

    figure, axes = plt.subplots(1, 2, figsize=(10.4, 3.8), sharey=True, layout="constrained")
    for ax, ridge in zip(axes, [0.0, 0.02]):
        problem = wgf.problems.network(wgf.data.Samples(X, y), "tanh", ridge=ridge)
        run = wgf.solve(problem, wgf.Particles(width, rtol=1e-6), times, accuracy=False)
        test = [risk(problem.predict(X_test, neurons)) for neurons in run.measures]
        print(
            f"weight decay {ridge:g}: train {run.risk[-1]:.3f}, test {test[-1]:.3f} "
            f"(best {min(test):.3f}, least squares {linear:.3f})"
        )
        ax.semilogx(times, run.risk, label=f"train, {len(y)} patients")
        ax.semilogx(times, test, label=f"test, {len(y_test)} patients")
        ax.axhline(linear, color="0.4", linestyle=":", label="test, least squares")
        ax.set(title=f"{width} neurons, weight decay {ridge:g}", xlabel="time")
        ax.legend(loc="lower left")
    axes[0].set(ylabel="risk (half the mean squared error)", ylim=(0, None))
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
