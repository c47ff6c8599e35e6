"""A bifurcation diagram."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from wgf._base.checks import Array
from wgf.plots.canvas import axes, text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def diagram(
    curves: Sequence[tuple[Array, Array, bool]],
    marks: Sequence[tuple[float, float, bool]],
    name: str,
    ax: "Axes | None",
) -> "Axes":
    """A curve is x, y and whether it is stable. A mark is x, y and whether it is a fold."""
    ax, legend = axes(ax), {}
    for x, y, stable in sorted(curves, key=lambda curve: curve[2]):
        style, color = ("-", "C0") if stable else ("--", "C3")
        line = ax.plot(x, y, style, color=color, linewidth=1.8 if stable else 1.2)
        legend["stable" if stable else "unstable"] = line[0]
    for value, height, fold in marks:
        ax.axvline(value, color="0.75", linestyle=":", linewidth=0.8, zorder=0)
        point = ax.plot(value, height, "o" if fold else "s", color="0.15", markersize=4.5)
        legend["fold" if fold else "branch point"] = point[0]
    ax.set(xlabel="parameter", ylabel=text(name))
    ax.legend(legend.values(), legend.keys())
    return ax
