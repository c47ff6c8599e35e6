"""Figures and labels. Matplotlib is imported on first use."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def axes(ax: "Axes | None") -> "Axes":
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(5.2, 3.8), layout="constrained")[1]


def panels(rows: int, columns: int, wide: int = 0) -> "tuple[Figure, list[Axes]]":
    """A new figure and its axes, row by row. Below them are `wide` more, each a whole row."""
    import matplotlib.pyplot as plt

    figure = plt.figure(figsize=(5.2 * columns, 3.6 * (rows + wide)), layout="constrained")
    grid = figure.add_gridspec(rows + wide, columns)
    places = [grid[k] for k in range(rows * columns)] + [grid[rows + k, :] for k in range(wide)]
    if "inline" in plt.get_backend():
        figure._ipython_display_ = partial(_show_once, figure)  # type: ignore[attr-defined]
    return figure, [figure.add_subplot(place) for place in places]


def _show_once(figure: Any) -> None:
    """A notebook shows a cell's value, and then each open figure. So this one is closed first."""
    import matplotlib.pyplot as plt
    from IPython.display import display

    del figure._ipython_display_
    plt.close(figure)
    display(figure)


def text(label: Any) -> str:
    """A user's label: mathematics where that is valid, and otherwise plain text.

    Dollars open a formula only by Pandoc's rule, so "$5 and $6" is text. A leading underscore does
    not hide the label.
    """
    label = str(label)
    if "$" in label and not _is_mathematics(label):
        label = re.sub(r"(?<!\\)\$", r"\\$", label)
    return " " + label if label.startswith("_") else label


def _is_mathematics(label: str) -> bool:
    from matplotlib.mathtext import MathTextParser

    if "$" in re.sub(r"\\\$|\$[^\s$]([^$\n]*[^\s$])?\$(?!\d)", "", label):
        return False
    try:
        return all(MathTextParser("path").parse(line) for line in label.splitlines())
    except (ValueError, RecursionError):
        return False


def time_axis(ax: "Axes", times: Any) -> None:
    """Label the x axis, and make it logarithmic if the frames are spaced so."""
    positive = np.asarray(times)[np.asarray(times) > 0]
    ax.set_xlabel("time")
    if len(positive) > 3 and positive[-1] > 30 * positive[0]:
        unevenness = lambda x: np.std(np.diff(x)) / np.mean(np.diff(x))
        if unevenness(np.log(positive)) < unevenness(positive) / 2:
            ax.set(xscale="log", xlim=positive[[0, -1]])


def save_figure(draw: "Callable[[], Figure]", path: Path) -> None:
    """Draw a figure with no window, and write it to `path`."""
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    figure = draw()
    figure.savefig(path, dpi=110)
    plt.close(figure)
