"""A batch that is used again teaches what fresh ones do not (Dandi and others, arXiv:2402.03220).

The link has no Hermite coefficient below degree 3, so a few steps on fresh batches of O(d) examples
do not find the direction. Steps on one and the same batch turn the neurons toward it.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf


def main(small: bool = False) -> Figure:
    dim, steps, step = (600, 8, 0.007) if small else (2000, 20, 0.007)
    data = wgf.data.SingleIndex(dim, "he3")
    options = {"scale": 0.01, "sphere": True, "outer_rate": 0, "initial": {"a": wgf.Atoms([-1, 1])}}
    times, overlaps = step * np.arange(steps + 1), {}
    cosine = {"cosine": lambda neurons: np.abs(neurons[:, 1])}
    for name, source, batch in [
        ("the same batch", wgf.data.Samples(*data.sample(4 * dim)), "full"),
        ("fresh batches", wgf.data.Stream(data.draw, dim, draws=256), 4 * dim),
    ]:
        problem = wgf.problems.network(source, "tanh", **options)
        run = wgf.solve(problem, wgf.SGD(20, step=step, batch=batch), times, observables=cosine)
        overlaps[name] = run.observables["cosine"]
    print({name: round(float(values[-1]), 3) for name, values in overlaps.items()})
    assert overlaps["the same batch"][-1] > 3 * overlaps["fresh batches"].mean()

    figure, ax = plt.subplots(figsize=(5.6, 3.8), layout="constrained")
    for name, values in overlaps.items():
        ax.plot(times / step, values, "o-", label=name)
    ax.axhline((2 / np.pi / dim) ** 0.5, color="0.5", linestyle=":", label="by chance")
    ax.set(xlabel="steps", ylabel="mean |cosine| to the hidden direction", ylim=(0, None))
    ax.legend(frameon=False)
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
