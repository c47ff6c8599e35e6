"""Six ReLU neurons can get stuck on six orthonormal teachers (Safran and Shamir, arXiv:1712.08968).

For six neurons the state is stable, but it is no minimiser. A wider network is not stuck there,
since splitting a neuron in two lowers the risk.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf


def main(small: bool = False) -> Figure:
    teacher = wgf.data.Teacher(np.eye(6), np.ones(6), "relu")
    start = 0.9 * np.eye(6)
    start[0], start[1:, 0] = [-0.6, *[0.3] * 5], 0.25  # No neuron points at the first teacher.
    stuck, free = (
        wgf.problems.network(teacher, "relu", outer="fixed", scale=6, initial=wgf.Atoms(w))
        for w in (start, np.abs(start))
    )
    state = wgf.stationary(stuck)
    rates, certificate = wgf.stability(stuck, state, split=False), wgf.certify(stuck, state)
    print(f"risk {stuck.risk(state):.7f}", rates, certificate, sep="\n")
    assert abs(stuck.risk(state) - 0.0250806) < 1e-6 and free.risk(wgf.stationary(free)) < 1e-6
    assert rates.stable and abs(-6 * rates.rates[0] - 0.0047004) < 1e-6  # The Hessian's least.
    assert not certificate.is_minimizer
    assert stuck.risk(certificate.stability.perturbed(size=0.1)) < stuck.risk(state) - 1e-5

    figure, (left, right) = plt.subplots(1, 2, figsize=(9.2, 3.6), layout="constrained")
    times = np.geomspace(0.1, 500, 8 if small else 60)
    runs = {"stuck": stuck, "with the first weight's sign changed": free}
    wgf.plots.risk({name: wgf.solve(p, wgf.Particles(), times) for name, p in runs.items()}, left)
    left.set_ylim(1e-5, 1)
    image = right.pcolormesh(*[np.arange(1, 7)] * 2, state.points, cmap="RdBu_r", vmin=-1, vmax=1)
    figure.colorbar(image, label="weight")
    right.set(xlabel="teacher", ylabel="student", title="The spurious minimum")
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
