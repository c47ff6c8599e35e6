"""Tokens under self-attention gather into clusters, which merge ever more slowly.

Unnormalised attention on the sphere is the gradient flow of -(1 / 2 beta) iint exp(beta <x, y>)
(Geshkovski, Letrouit, Polyanskiy and Rigollet, arXiv:2312.10794). Here that is scaled by
exp(-beta), so that one cluster has the energy -1 / (2 beta).
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.stats as st
from matplotlib.figure import Figure

import wgf


def main(small: bool = False) -> Figure:
    figure, (left, right) = plt.subplots(1, 2, figsize=(10.4, 3.8), layout="constrained")
    times = np.append(0, np.geomspace(0.1, 300 if small else 3000, 150))
    for beta in (1, 4, 8):
        attention = wgf.terms.DotProduct(lambda c, beta=beta: -np.exp(beta * (c - 1)) / beta)
        problem = wgf.Problem(space=wgf.Sphere(3), initial=st.norm(), terms=[attention])
        run = wgf.solve(problem, wgf.Particles(40 if small else 300), times, accuracy=False)
        clusters = -1 / (2 * beta * run.energy)  # For k equal clusters that are far apart, it is k.
        print(f"beta = {beta}: {clusters[-1]:.3g} clusters at the end; {run.balance}")
        assert run.balance.ok and (beta > 1 or abs(clusters[-1] - 1) < 1e-6)
        left.semilogx(times[1:], clusters[1:], label=f"β = {beta}")
    left.set(xlabel="time t", ylabel="effective number of clusters")
    left.legend()
    on_a_map = lambda x: np.column_stack([np.arctan2(x[:, 1], x[:, 0]), x[:, 2]])
    for time, size in ((0, 4), (100, 12), (times[-1], 60)):
        x, z = on_a_map(run.measures[times.searchsorted(time)].points).T
        right.plot(
            x, z, "o", markersize=size**0.5, label=f"t = {times[times.searchsorted(time)]:.0f}"
        )
    right.set(xlabel="longitude", ylabel="height", title=f"β = {beta}")
    right.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
