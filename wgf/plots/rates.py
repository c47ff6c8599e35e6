"""Errors against a setting, on logarithmic axes."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf.plots.canvas import axes, text

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def rate(
    values: ArrayLike,
    errors: ArrayLike,
    bars: ArrayLike | None = None,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Errors, with their error bars, and the power law fitted to them."""
    ax, x, y = axes(ax), checks.array(values, "values"), checks.array(errors, "errors")
    shown = None if label is None else text(label)
    bars = checks.array(bars, "bars") if bars is not None and np.any(bars) else None
    points = ax.errorbar(x, y, bars, fmt="o", capsize=3, label=shown)
    if (y > 0).all():
        fitted = np.exp(np.polyval(np.polyfit(np.log(x), np.log(y), 1), np.log(x)))
        ax.plot(x, fitted, color=points.lines[0].get_color(), linewidth=1)
    ax.set(xscale="log", yscale="log", ylabel="error")
    ax.tick_params(axis="x", which="minor", labelbottom=bool(x.max() < 3 * x.min()))
    if label is not None:
        ax.legend(loc="lower right" if (x[-1] - x[0]) * (y[-1] - y[0]) > 0 else "lower left")
    return ax
