"""Risk curves, densities and the three dissipation terms."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf.geometry.grid import Grid
from wgf.geometry.measures import Cells, Measure, as_measure, first_law
from wgf.geometry.mesh import other_axes
from wgf.geometry.mixture import Mixture
from wgf.plots.canvas import axes, panels, text, time_axis
from wgf.plots.plane import density_in_the_plane
from wgf.plots.species import by_species, side_by_side, slices

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Curves that agree lie on top of each other, so each is thinner than the last, and broken.
_STYLES: list[dict[str, Any]] = [
    {"linewidth": 4.5, "alpha": 0.45},
    {"linewidth": 2.0, "linestyle": "--"},
    {"linewidth": 1.8, "linestyle": ":"},
    {"linewidth": 1.0},
]


def _style(k: int, count: int) -> dict[str, Any]:
    return _STYLES[min(k, len(_STYLES) - 1)] if count > 1 else {}


def _named(things: Any) -> Mapping[Any, Any]:
    things = getattr(things, "runs", things)
    if isinstance(things, list | tuple):
        return dict(enumerate(things))
    return (
        things
        if isinstance(things, Mapping) and not isinstance(things, Mixture)
        else {None: things}
    )


def risk(runs: Any, ax: "Axes | None" = None) -> "Axes":
    """Risk against time, for a run, a comparison, or a dict of named runs.

    A run that has error bars gets them as a band.
    """
    return _against_time("risk", _named(runs), axes(ax))


def _against_time(quantity: str, runs: Mapping[Any, Any], ax: "Axes") -> "Axes":
    bands = []
    for k, (name, run) in enumerate(runs.items()):
        curve, label = getattr(run, quantity), None if name is None else text(name)
        (line,) = ax.plot(run.times, curve, label=label, **_style(k, len(runs)))
        if (bar := (getattr(run, "error_bars", None) or {}).get(quantity)) is not None:
            bands.append((run.times, curve, bar, line.get_color()))
    values = np.concatenate([getattr(run, quantity) for run in runs.values()])
    if 0 < 10 * values.min() < values.max():
        ax.set_yscale("log")
    limits = ax.get_ylim()  # A wide band must not squeeze the curves.
    for times, middle, bar, colour in bands:
        low, high = (np.clip(middle + sign * bar, *limits) for sign in (-1, 1))
        ax.fill_between(times, low, high, color=colour, alpha=0.15, linewidth=0)
    if bands:
        ax.set_ylim(limits)
    ax.set_ylabel(quantity)
    time_axis(ax, max((run.times for run in runs.values()), key=len))
    if None not in runs:
        ax.legend()
    return ax


def _period(measure: Measure) -> float | None:
    return None if measure.space is None else measure.space.period


def _levels(measure: Measure, x: Array) -> Array:
    """The mass up to each x. Atoms of unequal weight are quadrature nodes, and are smoothed."""
    period = _period(measure)
    mass, low, high = measure.ramps(period)
    if isinstance(measure, Cells):
        knots, levels = np.append(low, high[-1]), np.append(0, np.cumsum(mass))
    else:
        knots, levels = low, np.cumsum(mass) - mass / 2
    turns = (0.0, period) if period else (0.0,)
    return np.sum(
        [np.interp(x + turn, knots, levels, left=0, right=measure.mass) for turn in turns], axis=0
    )


def _window(measures: Sequence[Measure]) -> tuple[float, float]:
    """The range that holds all but a trace of the mass."""
    for measure in measures:
        if as_measure(measure).coordinates != 1:
            raise ValueError("This plot needs measures on a line. Use problem.project(measure).")
    if period := _period(measures[0]):
        return 0.0, period
    ends, walls = [], (-np.inf, np.inf)
    for measure in measures:
        mass, low, high = measure.law().ramps()
        first, last = np.cumsum(mass).searchsorted([2e-4, 1 - 2e-4])
        ends += [low[first], high[last]]
        walls = measure.space.walls if measure.space else walls
    margin = 0.08 * (max(ends) - min(ends)) or 0.5
    return max(min(ends) - margin, walls[0]), min(max(ends) + margin, walls[1])


def density(measures: Any, ax: "Axes | None" = None) -> "Axes":
    """Cells as curves over atoms as histograms, for a 1D measure or a dict of named ones.

    In the plane a grid is a colour, and a second one is contours. Atoms there are dots, or a
    colour if there are thousands. Species there stand side by side, and so do the slices of a cube
    through its densest cell. Those are new axes, in the place of the one that is returned.
    """
    ax, species = axes(ax), by_species(_named(measures))
    every = [as_measure(m) for own in species.values() for m in own.values()]
    if all(m.coordinates == 2 or _in_a_cube(m) for m in every):
        _planes(species, ax)
        return ax
    measures = {
        ", ".join(str(x) for x in (kind, name) if x is not None) or None: measure
        for kind, own in species.items()
        for name, measure in own.items()
    }
    (low, high), each = _window(every), len(next(iter(species.values())))
    for k, (name, measure) in enumerate(measures.items()):
        shared: dict[str, Any] = {"label": None if name is None else text(name), "color": f"C{k}"}
        if isinstance(measure, Cells):
            x, height = np.repeat(measure.edges, 2)[1:-1], np.repeat(measure.density, 2)
            if period := _period(measure):  # A copy a turn away fills what the window cuts.
                x = x - period * np.ceil(x[0] / period)
                x, height = np.append(x, x + period), np.tile(height, 2)
            if len(measure.masses) > 100:  # Steps this fine would only blur a broken line.
                fine = np.repeat(np.diff(x)[::2] < (high - low) / 60, 2)
                x = np.where(fine, np.repeat((x[::2] + x[1::2]) / 2, 2), x)
            ax.plot(x, height, **shared, **(_style(k % each, each) if k % each else {}))
        else:
            edges = np.linspace(low, high, int(np.clip(len(measure.weights) ** 0.5, 40, 80)) + 1)
            height = np.diff(_levels(measure, edges)) / np.diff(edges)
            ax.stairs(height, edges, fill=k % each == 0, alpha=0.9 if k % each else 0.35, **shared)
    ax.set(xlim=(low, high), xlabel="x", ylabel="density")
    ax.set_ylim(bottom=0)
    if None not in measures:
        ax.legend()
    return ax


def _planes(species: Mapping[Any, Mapping[Any, Measure]], ax: "Axes") -> None:
    """Draw each species in the plane or in a cube."""
    panels: list[tuple[str, Mapping[Any, Measure], tuple[int, ...]]] = []
    for name, measures in species.items():
        title = "" if name is None else text(name)
        cubes = [m for m in measures.values() if isinstance(m, Grid) and m.coordinates == 3]
        for k, (place, layer) in slices(cubes[0]).items() if cubes else ():
            label = f"{title}{title and ', '}coordinate {k} = {place:.2g}"
            panels.append((label, {None: layer}, other_axes(k, 3)))
        panels += [(title, measures, (0, 1))] * (not cubes)
    for part, (title, measures, shown) in zip(side_by_side(ax, len(panels)), panels):
        density_in_the_plane(measures, part).set_title(title, fontsize="medium")
        part.set(xlabel=f"coordinate {shown[0]}", ylabel=f"coordinate {shown[1]}")


def _in_a_cube(measure: Measure) -> bool:
    boxed = isinstance(measure, Grid) or (measure.space is not None and measure.space.is_box)
    return boxed and measure.coordinates == 3


def spacetime(times: ArrayLike, measures: Sequence[Measure], ax: "Axes | None" = None) -> "Axes":
    """The density of 1D measures as a colour, with time across and position up."""
    ax, times = axes(ax), checks.array(times, "times")
    if times.shape != (len(measures),):
        raise ValueError(
            f"There are {times.size} times and {len(measures)} measures. Give one each."
        )
    if isinstance(first := measures[0], Mixture):
        for part, name in zip(side_by_side(ax, len(first)), first):
            own: list[Any] = [frame[name] for frame in measures]  # type: ignore[index]
            spacetime(times, own, part).set_title(text(name), fontsize="medium")
        return ax
    shown = np.unique(np.linspace(0, len(times) - 1, 300).astype(int))
    frames = [measures[k] for k in shown]
    bins = (
        300
        if isinstance(frames[0], Cells)
        else int(np.clip(len(frames[0].nodes()[1]) ** 0.5, 40, 200))
    )
    edges = np.linspace(*_window(frames), bins + 1)
    image = np.array([np.diff(_levels(measure, edges)) for measure in frames]).T / (
        edges[1] - edges[0]
    )
    # One sharp peak must not darken the rest.
    top = min(image.max(), 3 * np.median(image.max(0)))
    centres = (edges[1:] + edges[:-1]) / 2
    mesh = ax.pcolormesh(
        times[shown], centres, image, cmap="magma", vmin=0, vmax=top, rasterized=True
    )
    ax.figure.colorbar(
        mesh, ax=ax, label="density", extend="max" if top < image.max() else "neither"
    )
    ax.set_ylabel("x")
    time_axis(ax, times)
    return ax


def dissipation(times: ArrayLike, balance: Any, ax: "Axes | None" = None) -> "Axes":
    """Drop plus any work, speed and slope against time. On a gradient flow they coincide."""
    ax = axes(ax)
    released = "drop + work" if np.any(balance.work) else "drop"
    curves = {released: balance.released, "speed": balance.speed, "slope": balance.slope}
    for k, (name, curve) in enumerate(curves.items()):
        ax.plot(times, curve, label=name, **_style(k, 3))
    verdict = "" if np.isnan(balance.residual) else f", residual {balance.residual:.1e}"
    ax.set_ylabel("energy dissipated" + " (estimated)" * balance.estimated)
    time_axis(ax, times)
    ax.legend(title=balance.status + verdict)
    return ax


def overview(
    runs: Mapping[str, Any], lines: Mapping[str, Sequence[Measure]], label: str, title: str
) -> "Figure":
    """Risk, balance, and, from the measures in `lines`, the last density and its history.

    In the plane the history is the first frame. The energy stands in for a risk that is always 0.
    """
    shown = [line[0] for line in lines.values()]
    several = any(m.coordinates + isinstance(m, Mixture) > 2 for m in shown)  # Panels to a frame.
    figure, grid = panels(1, 2, wide=2) if several else panels(2 if lines else 1, 2)
    figure.suptitle(text(title), fontsize="medium", wrap=True)
    barred = any(run.error_bars for run in runs.values())
    flat = all(not np.any(run.risk) and np.isfinite(run.energy).any() for run in runs.values())
    quantity = "energy" if flat else "risk"
    bands = ", with error bars as bands" * barred
    _against_time(quantity, runs, grid[0]).set_title(quantity.capitalize() + bands)
    rank = {"failed": 2, "passed": 1, "unmeasured": 0}
    worst = max(
        runs, key=lambda n: (rank[runs[n].balance.status], np.nan_to_num(runs[n].balance.residual))
    )
    which = f": {text(worst)}, the largest residual" if len(runs) > 1 else ""
    dissipation(runs[worst].times, runs[worst].balance, grid[1]).set_title("Balance" + which)
    if lines:
        end = min(runs[name].times[-1] for name in lines)
        last = {name: line[int(runs[name].times.searchsorted(end))] for name, line in lines.items()}
        if next(iter(last.values())).coordinates > 1:
            first, start = (
                {name: line[0] for name, line in lines.items()},
                runs[next(iter(lines))].times[0],
            )
            for ax, frames, time in ((grid[2], first, start), (grid[3], last, end)):
                with _headed(ax, "Density at ", f"t = {time:g}"):
                    _planes(by_species(frames), ax)
                if label == "outer and angle":
                    ax.set(xlabel="a", ylabel="angle")
            return figure
        density(last, grid[2]).set(title=f"Density at t = {end:g}", xlabel=label)
        name = max(lines, key=lambda n: isinstance(first_law(last[n]), Cells))
        with _headed(grid[3], "Density: ", text(name)):
            spacetime(runs[name].times, lines[name], grid[3]).set_ylabel(label)
    return figure


@contextmanager
def _headed(ax: "Axes", what: str, detail: str) -> Iterator[None]:
    """Give `ax` a title; or, if titled axes are drawn in its place, add the detail to theirs."""
    earlier = len(ax.figure.axes)
    yield
    parts = [part for part in ax.figure.axes[earlier:] if part.get_title()]
    for part in parts:
        part.set_title(f"{part.get_title()}\n{detail}", fontsize="medium")
    ax.set_title("" if parts else what + detail)
