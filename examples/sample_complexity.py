"""Methods that learn the direction need about d samples, where a kernel needs about d^2.

All four see the same samples of y = z + he2(z) + noise, with z one coordinate of x. The kernel
and the mean-field network share an activation. Only the single neuron is told the link.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import wgf
from wgf import lazy
from wgf.estimators import SingleNeuron, TwoStep

LINK = wgf.Hermite([0, 1, 1])


def errors(data, n, seed, time):
    X, y = data.sample(n, seed)
    kernel = lazy.NTK("softplus", data.dim)
    ridge = lazy.KernelRidge(kernel, 1.0).fit(X, y).path(np.geomspace(1e-3, 10, 9)).best_ridge
    problem = wgf.problems.network(wgf.data.Samples(X, y), "softplus", ridge=0.01)
    neurons = wgf.solve(problem, wgf.Particles(24, seed=seed), [time], accuracy=False).measures[-1]
    predictors = {
        "NTK, best ridge": lazy.KernelRidge(kernel, ridge).fit(X, y),
        "two steps": TwoStep().fit(X, y),
        "mean-field network": lambda new: problem.predict(new, neurons),
        "single neuron": SingleNeuron(LINK).fit(X, y),
    }
    return {name: data.error(predict, 2000, seed) for name, predict in predictors.items()}


def main(small: bool = False) -> Figure:
    dim, sizes, repeats, time = (8, [200], 1, 2) if small else (80, [400, 700, 1200, 2000], 2, 30)
    data = wgf.data.SingleIndex(dim, LINK, noise=0.1)
    table = [[errors(data, n, seed, time) for seed in range(repeats)] for n in sizes]
    curves = {name: [[run[name] for run in row] for row in table] for name in table[0][0]}
    ax = wgf.plots.error_curves(sizes, curves, levels={"above degree 1": lazy.staircase(data, 1)})
    ax.set_title(f"Four methods on the same samples, d = {dim}")
    return ax.figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
