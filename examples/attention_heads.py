"""An ensemble of attention heads learns to pick out a token, along its gradient flow.

An input is four tokens in the plane. The label is the second coordinate of the token whose first is
largest, softened. A head is a query q and a value v, and gives softmax(<q, tokens>) <v, tokens>.
"""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import scipy.stats as st
from matplotlib.figure import Figure
from scipy.special import softmax

import wgf


def head(theta: jax.Array, x: jax.Array) -> jax.Array:
    tokens = x.reshape(4, 2)
    return jax.nn.softmax(tokens @ theta[:2]) @ (tokens @ theta[2:])


def main(small: bool = False) -> Figure:
    X = np.random.default_rng(0).standard_normal((200 if small else 2000, 8))
    y = np.sum(softmax(3 * X[:, ::2], axis=1) * X[:, 1::2], axis=1)
    train, test = wgf.data.Samples(X[::2], y[::2]), (X[1::2], y[1::2])
    problem = wgf.problems.ensemble(train, head, initial=st.norm(0, 0.5), size=4, test=test)
    times = np.append(0, np.geomspace(0.1, 300, 10 if small else 60))
    run = wgf.solve(problem, wgf.Particles(16 if small else 200, rtol=1e-5), times, accuracy=False)
    print(run.balance)
    assert run.balance.ok and run.observables["test_risk"][-1] < run.risk[0] / 30

    figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
    axes[0].loglog(times[1:], run.risk[1:], label="training")
    axes[0].loglog(times[1:], run.observables["test_risk"][1:], "--", label="test")
    axes[0].set(xlabel="time t", ylabel="risk")
    axes[0].legend()
    wgf.plots.dissipation(run.times, run.balance, axes[1])
    wgf.plots.paths(run, (0, 3), axes[2])
    axes[2].plot([3], [1], "k*", markersize=12, label="the teacher's head")
    axes[2].set(xlabel="query's first entry", ylabel="value's second entry")
    axes[2].legend()
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
