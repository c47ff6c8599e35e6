"""Birth and death recover a few spikes from their blurred image, where transport stalls.

The risk is the squared gap between the blurred measure and the image. Descent on both the positions
and the weights of many atoms finds its minimum (Chizat, "Sparse optimization on measures with
over-parameterized gradient descent", Mathematical Programming). Transport must make do with equal
weights.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf

SPIKES = wgf.Atoms([1.0, 2.2, 4.5], [0.52, 0.17, 0.31], wgf.Circle())
PIXELS = np.linspace(0, 2 * np.pi, 40, endpoint=False)


def blur(x):
    return np.exp(8 * np.cos(PIXELS - x[:, None])) / (2 * np.pi * np.i0(8))


def main(small: bool = False) -> Figure:
    image, runs = SPIKES.weights @ blur(SPIKES.points), {}
    start = wgf.Atoms(np.linspace(0, 2 * np.pi, 20, endpoint=False))
    for name, rate in {"transport alone": 0, "with birth and death": 10}.items():
        fit = wgf.terms.Fit(blur, image)
        problem = wgf.Problem(space=wgf.Circle(), initial=start, terms=[fit], birth_death=rate)
        runs[name] = wgf.solve(
            problem, wgf.Particles(), np.geomspace(0.1, 1000, 100), accuracy=False
        )
    plain, reacting = (wgf.w2(run.measures[-1], SPIKES) for run in runs.values())
    print(f"W2 to the spikes: {plain:.2g} by transport, {reacting:.2g} with birth and death")
    assert reacting < 0.05 and plain > 0.2 and all(run.balance.ok for run in runs.values())

    figure, (left, right) = plt.subplots(1, 2, figsize=(10.4, 3.8), layout="constrained")
    wgf.plots.risk(runs, left).set(xscale="log")
    wgf.plots.paths(runs["with birth and death"], ax=right)
    for x in SPIKES.points:
        right.axhline(x, color="k", linestyle=":", linewidth=1)
    right.set(xscale="log", title="Atoms, sized by their last weight; the spikes are dotted")
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
