"""Width alone does not teach a lazy network the features that a mean-field network finds.

Both are two-layer softplus networks on the same samples, with d << n << d^2. The lazy one tends to
its kernel's error, near the target's weight above degree 1. The mean-field one turns its neurons
towards the hidden direction, and a few of them are enough.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import wgf
from wgf import lazy


def lazy_error(data, X, y, width, seed):
    """A network at large alpha is its kernel. Leave-one-out error chooses the ridge."""
    kernel = lazy.NTK("softplus", data.dim, width, seed)
    ridge = lazy.KernelRidge(kernel, 1.0).fit(X, y).path(np.geomspace(1e-3, 10, 9)).best_ridge
    return data.error(lazy.KernelRidge(kernel, ridge).fit(X, y), 4000)


def mean_field_error(data, X, y, width, seed, time):
    problem = wgf.problems.network(wgf.data.Samples(X, y), "softplus", ridge=0.01)
    neurons = wgf.solve(problem, wgf.Particles(width, seed=seed), [time], accuracy=False).measures[
        -1
    ]
    return data.error(lambda new: problem.predict(new, neurons), 4000)


def main(small: bool = False) -> Figure:
    dim, n, repeats, time = (8, 60, 1, 2) if small else (60, 700, 2, 30)
    widths = [4, 8] if small else [2, 4, 8, 16, 32, 64, 128]
    data = wgf.data.SingleIndex(dim, wgf.Hermite([0, 1, 1]), noise=0.1)
    X, y = data.sample(n)
    seeds = range(repeats)
    curves = {
        "lazy": [[lazy_error(data, X, y, m, seed) for seed in seeds] for m in widths],
        "mean field": [[mean_field_error(data, X, y, m, s, time) for s in seeds] for m in widths],
    }
    levels = {"lazy, infinite width": lazy_error(data, X, y, None, 0)}
    ax = wgf.plots.error_curves(widths, curves, levels=levels, xlabel="width m")
    ax.set_title(f"y = z + he2(z) + noise, d = {dim}, n = {n}")
    return ax.figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
