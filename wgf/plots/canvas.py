"""Figures and labels. Matplotlib is imported on first use."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def axes(ax: "Axes | None") -> "Axes":
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=(5.2, 3.8), layout="constrained")[1]


def panels(rows: int, columns: int) -> "tuple[Figure, list[Axes]]":
    """A new figure and its axes, row by row."""
    import matplotlib.pyplot as plt

    size = (5.2 * columns, 3.6 * rows)
    figure, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    return figure, list(grid.ravel())


def text(label: Any) -> str:
    """A user's label, kept as text: no mathtext, and no hiding by a leading underscore."""
    label = str(label).replace("$", r"\$")
    return " " + label if label.startswith("_") else label


def save_figure(draw: "Callable[[], Figure]", path: Path) -> None:
    """Draw a figure with no window, and write it to `path`."""
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    figure = draw()
    figure.savefig(path, dpi=110)
    plt.close(figure)
