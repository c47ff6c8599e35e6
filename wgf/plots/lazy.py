"""Errors against a size: learning curves, staircases and studies of width."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf.plots.canvas import axes, text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "osD^v<>"


def error_curves(
    sizes: ArrayLike,
    errors: Mapping[Any, ArrayLike] | ArrayLike,
    *,
    predicted: Mapping[Any, tuple[ArrayLike, ArrayLike]] | None = None,
    levels: Mapping[Any, float] | None = None,
    xlabel: str = "samples n",
    ylabel: str = "test error",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw measured errors against a size, on logarithmic axes.

    Parameters
    ----------
    sizes
        Positive numbers, such as sample sizes or widths, shape (k,).
    errors
        Errors by label, or one array of them. Shape (k,), or (k, repeats) to draw the mean with
        its standard error.
    predicted
        Pairs (sizes, errors) by label, drawn as lines.
    levels
        Values by label, such as a staircase's plateaus, drawn as dotted horizontal lines.
    xlabel, ylabel
        The axes' labels.
    ax
        Axes to draw on. By default, those of a new figure.
    """
    named = errors if isinstance(errors, Mapping) else {"measured": errors}
    points = {label: _curve(sizes, values, label) for label, values in named.items()}
    lines = {label: _curve(x, y, label) for label, (x, y) in (predicted or {}).items()}
    heights = {key: checks.number(v, f"The level {key!r}") for key, v in (levels or {}).items()}
    ax = axes(ax)
    for label, (x, values) in lines.items():
        ax.plot(x, values.mean(axis=1), color="0.25", linewidth=1.2, label=text(label))
    for k, (label, (x, values)) in enumerate(points.items()):
        repeats = values.shape[1]
        ax.errorbar(
            x,
            values.mean(axis=1),
            values.std(axis=1, ddof=1) / repeats**0.5 if repeats > 1 else None,
            marker=_MARKERS[k % len(_MARKERS)],
            markersize=4,
            linestyle="none" if lines else "-",
            label=text(label),
        )
    drawn = [values.mean(axis=1) for _, values in [*points.values(), *lines.values()]]
    for label, height in heights.items():
        # Write at the end of the line from which the curves keep further away.
        gaps = [[abs(y[k] - height) / (abs(y[k] + height) or 1) for y in drawn] for k in (0, -1)]
        right = min(gaps[0], default=1) < min([0.2, *gaps[1]])
        ax.axhline(height, color="0.5", linestyle=":", linewidth=1)
        ax.annotate(
            text(label),
            (int(right), height),
            (-4 if right else 4, -2),
            xycoords=ax.get_yaxis_transform(),
            textcoords="offset points",
            ha="right" if right else "left",
            va="top",
            color="0.35",
            fontsize="small",
        )
    # A logarithmic axis would hide an error of exactly zero.
    positive = all(np.all(values > 0) for values in [*drawn, *heights.values()])
    ax.set(xscale="log", yscale="log" if positive else "linear")
    ax.set(xlabel=text(xlabel), ylabel=text(ylabel))
    ax.margins(y=0.08)
    if drawn:
        ax.legend(frameon=False, fontsize="small")
    return ax


def _curve(sizes: ArrayLike, errors: ArrayLike, label: Any) -> tuple[Array, Array]:
    x, y = checks.array(sizes, "sizes"), checks.array(errors, f"The curve {label!r}")
    if x.ndim != 1 or not len(x) or x.min() <= 0:
        raise ValueError(f"sizes must be a flat list of positive numbers, but it is {sizes!r}.")
    if y.ndim not in (1, 2) or len(y) != len(x) or not y.size:
        raise ValueError(
            f"The curve {label!r} must have shape ({len(x)},) or ({len(x)}, repeats), one row for "
            f"each size, but it has shape {y.shape}."
        )
    order = np.argsort(x)
    return x[order], y.reshape(len(x), -1)[order]
