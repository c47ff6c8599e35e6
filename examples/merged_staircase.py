"""A network learns z1 + z1 z2 + z1 z2 z3, and at infinite dimension never learns z1 z2 z3 alone.

To be learnt in a time that does not grow with d, each term must add at most one new coordinate.
This is the merged-staircase property of Abbe, Boix-Adsera and Misiakiewicz (arXiv:2202.08658). At
a finite d, SGD does leave the plateau in the end, since its neurons start with a small overlap.
"""

import itertools
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats as st
from matplotlib.figure import Figure

import wgf

CORNERS = np.array(list(itertools.product([-1, 1], repeat=3)))
LINKS = {"z₁ + z₁z₂ + z₁z₂z₃": lambda z: z.cumprod(1).sum(1), "z₁z₂z₃": lambda z: z.prod(1)}


def activation(z):
    """Shifted, so that none of its derivatives vanishes at 0. Plain tanh stalls on both links."""
    return 4 / (1 + np.exp(0.5 - z))


def main(small: bool = False) -> Figure:
    dim, width, times = (40, 100, np.arange(0, 101, 20)) if small else (200, 1000, np.arange(101))
    law, limits, networks = st.uniform(-1, 2), [], []
    for link in LINKS.values():
        data = wgf.data.MultiIndex(dim, link, rank=3, inputs="hypercube", draws=4096)
        limit = wgf.problems.latent_network(data, activation, initial=law)
        real = wgf.problems.network(data, activation, initial={"a": law})
        limits.append(wgf.solve(limit, wgf.Particles(100), times))
        networks.append(
            wgf.solve(real, wgf.SGD(width, step=0.05 / dim), times[:: 2 - small], accuracy=False)
        )
    print("final risks:", *(f"{run.risk[-1]:.2g}" for run in limits + networks))
    assert limits[0].risk[-1] < 1e-3 and abs(limits[1].risk[-1] - 0.5) < 1e-6
    assert networks[0].risk[-1] < 0.05

    figure, (left, right) = plt.subplots(1, 2, figsize=(10.4, 3.8), layout="constrained")
    for k, (name, limit, network) in enumerate(zip(LINKS, limits, networks)):
        left.plot(limit.times, limit.risk, f"C{k}", label=f"{name}, in the limit")
        left.plot(network.times, network.risk, f"C{k}.", label=f"SGD, d = {dim}, {width} neurons")
    left.set(xlabel="time t", ylabel="risk")
    outputs = np.array([limits[0].predict(CORNERS, k) for k in range(len(times))])
    right.plot(times, outputs @ CORNERS.cumprod(1) / 8, label=["z₁", "z₁z₂", "z₁z₂z₃"])
    right.set(xlabel="time t", ylabel="coefficient in the limit's output")
    left.legend()
    right.legend()
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
