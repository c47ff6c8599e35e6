"""Where atoms go."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.geometry.measures import Atoms
from wgf.geometry.mixture import Mixture
from wgf.geometry.products import Cylinder, unscaled
from wgf.plots.canvas import axes, text
from wgf.plots.plane import dot_areas
from wgf.plots.species import side_by_side

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: More paths than this would be a blur.
_MOST_PATHS = 500


def paths(run: Any, coordinates: Any = None, ax: "Axes | None" = None) -> "Axes":
    """The path of each atom through a run's frames, with a dot at its end.

    A dot's area follows its atom's weight. With one outer weight, red is a > 0 and blue is a < 0
    at the end. Of more than 500 atoms, 500 are drawn.

    Parameters
    ----------
    coordinates
        Two indices into a point, or a function from an array of n points to shape (n, 2). By
        default the first two inner weights of a network, or the first two coordinates of other
        points. On a line the default is the position against time.
    """
    frames = getattr(run, "measures", None)
    if frames and isinstance(frames[-1], Mixture):
        ax = axes(ax)
        for part, name in zip(side_by_side(ax, len(frames[-1])), frames[-1]):
            own = SimpleNamespace(times=run.times, measures=[frame[name] for frame in frames])
            paths(own, coordinates, part).set_title(text(name))
        return ax
    if not frames or not isinstance(last := frames[-1], Atoms):
        raise ValueError(
            "paths needs one run that moves atoms, with a finished frame. For densities on a "
            "line, use wgf.plots.spacetime."
        )
    count = len(last.weights)
    shown = np.unique(np.linspace(0, count - 1, _MOST_PATHS).astype(int))
    outer = space.outputs if isinstance(space := unscaled(last.space), Cylinder) else 0
    period = last.space.period if last.space else None
    if last.coordinates == 1 and coordinates is None:
        y = np.array([frame.points[shown] for frame in frames])
        x, labels = np.broadcast_to(run.times[:, None], y.shape), ["time", "x"]
    else:
        place, labels = _plane(coordinates, last.coordinates, outer)
        placed = np.array([place(frame.points[shown]) for frame in frames])
        x, y, period = placed[..., 0], placed[..., 1], None
    ax = axes(ax)
    colours = np.where(last.points[shown, 0] > 0, "C3", "C0") if outer == 1 else ["C0"] * len(shown)
    for colour, xs, ys in zip(colours, x.T, y.T):
        if period:  # A path is broken where it passes the end of the circle.
            jumps = 1 + np.flatnonzero(np.abs(np.diff(ys)) > period / 2)
            xs, ys = np.insert(xs, jumps, np.nan), np.insert(ys, jumps, np.nan)
        ax.plot(xs, ys, color=colour, linewidth=0.6, alpha=0.5)
    areas = dot_areas(last.law().weights)[shown]
    ax.scatter(x[-1], y[-1], areas, list(colours), linewidths=0, zorder=3)
    ax.set(xlabel=labels[0], ylabel=labels[1])
    return ax


def _plane(coordinates: Any, size: int, outer: int) -> tuple[Callable[[Array], Array], list[str]]:
    """The map from points to the plane of the plot, and the names of its axes."""
    if callable(coordinates):

        def place(points: Array) -> Array:
            values = checks.array(coordinates(points), "The result of coordinates")
            if values.shape != (len(points), 2):
                raise ValueError(
                    f"coordinates must map {len(points)} points to shape ({len(points)}, 2), but "
                    f"it returned shape {values.shape}."
                )
            return values

        return place, ["x", "y"]
    if coordinates is None:
        coordinates = min(outer, size - 2) + np.arange(2)
    pair = checks.array(coordinates, "coordinates")
    if pair.shape != (2,) or np.any(pair % 1) or pair.min() < -size or pair.max() >= size:
        raise ValueError(
            f"coordinates must be two indices into a point, which has {size} coordinates, but it "
            f"is {coordinates!r}."
        )
    columns = pair.astype(int) % size
    return lambda x: x.reshape(len(x), -1)[:, columns], [f"coordinate {k}" for k in columns]
