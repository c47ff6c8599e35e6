"""One dial turns feature learning off (Chizat, Oyallon and Bach, arXiv:1812.07956).

As the scale grows, the tangent kernel stops moving, and the test error rises to that of the kernel.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

import wgf
from wgf import lazy


def main(small: bool = False) -> Figure:
    data = wgf.data.SingleIndex(8 if small else 20, "he2")
    X, y = data.sample(60 if small else 250)
    scales, end = np.geomspace(0.3, 300, 3 if small else 10), 100
    errors, drifts = [], []
    for scale in scales:
        problem = wgf.problems.network(wgf.data.Samples(X, y), "gelu", scale=scale, paired=True)
        run = wgf.solve(
            problem, wgf.Particles(40 if small else 200, rtol=1e-5), [0, end], accuracy=False
        )
        first, last = run.kernel(X, frame=0), run.kernel(X)
        errors.append(data.error(run, 4000))
        drifts.append(np.linalg.norm(last - first) / np.linalg.norm(first))
    limit = data.error(lazy.KernelFlow(problem.kernel(run.measures[0]), end).fit(X, y), 4000)
    print(f"test error {errors[0]:.3g} rich, {errors[-1]:.3g} lazy, {limit:.3g} for the kernel")
    assert errors[0] < 0.7 * limit and abs(errors[-1] / limit - 1) < 0.01
    assert drifts[0] > 1 and drifts[-1] < 1e-2

    figure, (left, right) = plt.subplots(1, 2, figsize=(9.6, 3.6), layout="constrained")
    levels = {"the linearised flow": limit}
    wgf.plots.error_curves(scales, {"network": errors}, levels=levels, xlabel="scale", ax=left)
    ylabel = "relative change of the tangent kernel"
    wgf.plots.error_curves(scales, {"network": drifts}, xlabel="scale", ylabel=ylabel, ax=right)
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
