"""SGD strays from the mean-field flow by about width^(-1/2) + step^(1/2).

Three dynamics start from the same neurons: SGD, the gradient flow of the finite network, and
independent neurons driven by the limit. The distances between them separate the two errors.
"""

from pathlib import Path

from matplotlib.figure import Figure

import wgf


def main(small: bool = False) -> Figure:
    widths = [25, 50] if small else [25, 50, 100, 200, 400, 800]
    steps, seeds = ([1e-2, 1e-3], 2) if small else ([1e-2, 3e-3, 1e-3, 3e-4, 1e-4], 16)
    problem = wgf.problems.single_index(dim=10, link="tanh", activation="tanh", noise=0.3)
    study = wgf.chaos(problem, widths, steps, times=2.0, seeds=seeds)
    print(study)

    figure = study.plot()
    left, right = figure.axes
    left.set(xlabel="width m", ylabel="RMS distance between coupled neurons")
    left.set_xticks(widths, [str(width) for width in widths])
    left.set_xticks([], minor=True)
    right.set_ylim(bottom=study.step.errors.min() / 1.7)  # Room for the legend.
    right.set(title=f"SGD on {widths[-1]} neurons", xlabel="step", ylabel=left.get_ylabel())
    return figure


if __name__ == "__main__":
    Path("results").mkdir(exist_ok=True)
    main().savefig(f"results/{Path(__file__).stem}.png", dpi=110)
