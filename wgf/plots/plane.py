"""Measures in the plane."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.grid import Grid
from wgf.geometry.measures import Atoms, Measure
from wgf.geometry.rectangles import Box, Torus
from wgf.geometry.spaces import Ball, Euclidean
from wgf.plots.canvas import text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: More atoms than this are too many to draw one by one.
_MOST_DOTS = 2000


def dot_areas(weights: Array) -> Array:
    """Areas that follow the weights, within what can be seen."""
    return np.clip(8 * len(weights) * weights, 0.5, 150)


def from_above(measure: Measure) -> Measure:
    """Its marginal on the first two coordinates."""
    if measure.coordinates == 2:
        return measure
    points, weights = measure.law().nodes()
    return Atoms(points[:, :2], weights).scaled(measure.mass)


def density_in_the_plane(measures: Mapping[Any, Measure], ax: "Axes") -> "Axes":
    """The first grid as a colour, other grids as its contours, and atoms as dots.

    With no grid, the first measure is the colour if it has many atoms.
    """
    spaces = [measure.space for measure in measures.values()]
    measures = {name: from_above(measure) for name, measure in measures.items()}
    grids = [measure for measure in measures.values() if isinstance(measure, Grid)]
    for k, (name, measure) in enumerate(measures.items()):
        k += bool(grids) and grids[0] not in list(measures.values())[:k]  # Blue is the grid's.
        label, colour = None if name is None else text(name), f"C{k}"
        if not isinstance(measure, Grid):
            _atoms(measure, ax, label, colour, beneath=k == 0, over=bool(grids))
        elif measure is grids[0]:
            mesh = ax.pcolormesh(
                *measure.edges, measure.density.T, cmap="Blues", vmin=0, rasterized=True, zorder=0
            )
            ax.figure.colorbar(mesh, ax=ax, label=label or "density")
        else:
            levels = grids[0].density.max() * np.array([0.1, 0.4, 0.7])
            ax.contour(*measure.centers, measure.density.T, levels, colors=colour, linewidths=1.2)
            ax.plot([], [], color=colour, linewidth=1.2, label=label)
    if grids:
        ax.set(xlim=_window(grids, 0), ylim=_window(grids, 1))
    width, height = ax.dataLim.size
    if (
        all(s is None or isinstance(s, Ball | Box | Torus | Euclidean) for s in spaces)
        and 0.2 * width < height < 5 * width
    ):
        ax.set_aspect("equal")  # A ring must look like one.
    ax.set(xlabel="coordinate 0", ylabel="coordinate 1")
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax


def _atoms(
    atoms: Measure, ax: "Axes", label: str | None, colour: str, beneath: bool, over: bool
) -> None:
    """Dots `over` a grid are fewer and smaller, so that it shows through."""
    points, weights = atoms.law().nodes()
    x, y = points.T
    if beneath and len(weights) > _MOST_DOTS:
        bins = int(np.clip(2 * len(weights) ** (1 / 3), 20, 200))
        heights, *edges = np.histogram2d(x, y, bins, weights=weights, density=True)
        mesh = ax.pcolormesh(*edges, atoms.mass * heights.T, cmap="Blues")
        ax.figure.colorbar(mesh, ax=ax, label=label or "density")
        return
    some = slice(None, None, -(-len(weights) // (_MOST_DOTS // (1 + over))))
    areas = dot_areas(weights)[some] / (1 + 2 * over)
    ax.scatter(x[some], y[some], s=areas, c=colour, linewidths=0, label=label)


def _window(grids: list[Grid], axis: int) -> tuple[float, float]:
    """The range that holds all but a trace of the mass, with a margin."""
    ends = [
        grid.edges[axis][
            np.cumsum(grid.law().masses.sum(1 - axis)).searchsorted([1e-4, 1 - 1e-4]) + np.arange(2)
        ]
        for grid in grids
    ]
    margin, edges = 0.2 * np.ptp(ends), grids[0].edges[axis]
    return max(np.min(ends) - margin, edges[0]), min(np.max(ends) + margin, edges[-1])
