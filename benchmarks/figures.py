"""Plots of error against time."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.report import Plot

_COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#555555"


def draw(plot: Plot, path: Path) -> None:
    figure = Figure((2.2 + 4.4 * len(plot.panels), 4.2), layout="constrained")
    axes = figure.subplots(1, len(plot.panels), sharex=True, sharey=True, squeeze=False)[0]
    for ax, (title, curves) in zip(axes, plot.panels.items()):
        for (name, points), colour, marker in zip(curves.items(), _COLOURS, "osD^vP"):
            ax.loglog(*zip(*points), color=colour, marker=marker, markersize=5, label=name)
        ax.set(title=title, xlabel="wall time (s)")
        ax.grid(alpha=0.3)
    axes[0].set_ylabel(plot.error)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)
