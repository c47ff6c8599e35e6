"""One large step of the inner weights finds the direction (Ba and others, arXiv:2205.01445).

Ridge regression on the features after it, with fresh samples, beats every linear function. After a
small step it does no better than random features.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf
from wgf import lazy


def main(small: bool = False) -> Figure:
    dim, width = (30, 100) if small else (100, 400)
    data = wgf.data.SingleIndex(dim, wgf.Hermite([0, 1, 0.7]))
    first, (X, y) = wgf.data.Samples(*data.sample(20 * dim)), data.sample(6 * dim, seed=1)
    start = {"a": wgf.Atoms([-1, 1])}
    problem = wgf.problems.network(
        first, "relu", bias=True, paired=True, outer_rate=0, initial=start
    )
    steps, errors = np.geomspace(0.03, 30, 3 if small else 10), []
    for step in steps:
        run = wgf.solve(problem, wgf.SGD(width, step=step, batch="full"), [step])
        model = lazy.KernelRidge(lambda F, G: F @ G.T / width, ridge=0.1).fit(run.features(X), y)
        errors.append(
            data.error(lambda Z, run=run, model=model: model.predict(run.features(Z)), 4000)
        )
    linear = lazy.staircase(data, 1)
    print(f"test error {errors[0]:.3g} after a small step and {errors[-1]:.3g} after a giant one")
    assert errors[0] > linear > 3 * errors[-1]

    figure, ax = plt.subplots(figsize=(5.6, 3.8), layout="constrained")
    curves, levels = {"ridge on the features": errors}, {"the best linear function": linear}
    wgf.plots.error_curves(steps, curves, levels=levels, xlabel="size of the one step", ax=ax)
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
