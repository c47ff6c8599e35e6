"""The fixed grid of a solver: whether a flow can have one, its edges, and its first masses."""

import math
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf.flow.flow import Flow
from wgf.geometry.grid import density_on
from wgf.geometry.grid_laws import GridLaw
from wgf.geometry.laws import draw
from wgf.geometry.measures import Atoms, Density
from wgf.geometry.mesh import Edges, centres, is_even
from wgf.geometry.shares import deposit
from wgf.geometry.smoothing import smoothed_on
from wgf.geometry.space import GRID_DIMENSIONS
from wgf.solvers.first_atoms import require_room
from wgf.solvers.tails import with_tails
from wgf.solvers.window import ranges

#: A default grid has at least this many cells along each axis.
_FEWEST = 32
#: The balance follows masses down to this share of the largest.
_MEASURABLE = 1e-14


def why_no_grid(flow: Flow, solver: str) -> str | None:
    """Why neither the flow nor its reduction can be put on a grid."""
    space = (flow.line or flow).space
    if space.size == 1 and not space.is_bounded:
        return f"{solver} needs a bounded line, such as an Interval, but it is {flow.space}."
    if space.size == 1:
        return None
    if space.size > GRID_DIMENSIONS and space.is_bounded:
        return (
            f"{solver} takes a grid in up to three dimensions, but {space} has {space.size}. Grids "
            "of four or more dimensions are not supported."
        )
    if not (space.is_box or flow.on_outer_and_angle):
        return (
            f"{solver} needs a one-dimensional problem, or a two-dimensional one on a Box or a "
            f"Torus, or such a one in three dimensions, but {flow.why_no_line}"
        )
    if not isinstance(flow.start, GridLaw | Atoms):
        return f"{solver} needs a start with a density, but this one can only be sampled."
    if flow.on_outer_and_angle and isinstance(flow.start, GridLaw) and not flow.start.widths[1]:
        return f"{solver} needs a density in the angle, which there is not at infinite dimension."
    return None


def start_widths(flow: Flow) -> Array:
    """The scale of the start along each axis; inf where it has no density."""
    widths = np.array(
        flow.start.widths if isinstance(flow.start, GridLaw) else [0.0] * flow.space.size
    )
    widths = np.where(widths > 0, widths, np.inf)
    if flow.energy.internal.capped:  # About the deviation of a full ball.
        return np.minimum(widths, 0.35 * flow.energy.internal.cap ** (-1 / len(widths)))
    return widths


def grid_edges(
    flow: Flow,
    duration: float,
    cells: Any,
    usual: int,
    across: float,
    most: int,
    square: bool = False,
) -> Edges:
    """Even edges in several dimensions. `cells` is one number, a number for each axis, or None.

    By default there are `usual` squared cells in all, which are square in the metric; or more, up
    to `most` squared, so that the start's deviation has `across` of them. With `square`, every axis
    of a box gets the finest width. A start that is given on a grid keeps it, unless that has less
    than half as many along an axis.
    """
    ends, given = ranges(flow, duration), getattr(flow.start, "grid", None)
    size = len(ends)
    side = lambda counts: np.prod(counts) ** (1 / size)  # Of a cube with as many cells.
    if cells is None:
        lengths, usual_side, longest = np.ptp(ends, axis=1), side(usual**2), side(most**2)
        sides = lengths / np.sqrt(np.clip(flow.space.positive_mobility, 0.1, 10))
        cells = np.maximum(usual_side * sides / side(sides), across * lengths / start_widths(flow))
        fewest = min(_FEWEST ** (2 / size), longest)
        if square and flow.space.is_box:
            cells, fewest = sides * np.max(cells / sides), 2
        cells = np.maximum(cells * min(1, longest / side(cells)), fewest)
        cells = 2 * np.round(cells / 2).astype(int)
        if given is not None and is_even(given.edges):
            covers = np.allclose([x[[0, -1]] for x in given.edges], ends)
            if covers and 0.5 <= side(given.masses.shape) / side(cells) <= 2:
                cells = given.masses.shape
    if np.size(cells) not in (1, size):
        raise ValueError(
            f"cells is {cells}, but the grid has {size} axes. Give one number or {size}."
        )
    counts = np.broadcast_to(cells, size).tolist()
    require_room(math.prod(counts), 125 * size, "cells")
    return tuple(np.linspace(low, high, n + 1) for (low, high), n in zip(ends, counts))


def line_edges(flow: Flow, cells: Any) -> Edges:
    """Even edges on a line."""
    if not isinstance(cells, int):
        raise ValueError(
            f"cells is the pair {cells}, but the problem is on a line. Give one number."
        )
    return (np.linspace(*flow.space.ends, cells + 1),)


def counts_of(edges: Edges) -> Any:
    """The setting `cells` of a grid."""
    counts = tuple(len(x) - 1 for x in edges)
    return counts if len(counts) > 1 else counts[0]


def first_density(flow: Flow, edges: Edges) -> Density:
    """The start on a grid, outside any obstacle and under any cap."""
    law, start = flow.start_density, flow.start
    if isinstance(start, GridLaw):
        masses = start.masses(edges)
    elif law is None:
        assert isinstance(start, Atoms)
        stand_in = len(edges) > 1 and flow.continued_from is not None
        masses = (smoothed_on if stand_in else deposit)(start, edges)
    elif law.cells is not None and np.array_equal(law.cells.edges, edges[0]):
        masses = law.cells.masses.copy()
    else:
        masses = law.masses(edges[0])
    # Selection amplifies thin tails, and under fast diffusion they hold much of the energy.
    if flow.birth_death or flow.energy.internal.is_fast:
        masses = with_tails(law or start, edges, masses)
    given, energy = density_on(edges, masses, flow.space), flow.energy
    cells = _outside_obstacles(flow, given) if energy.mean_field.obstacles else given
    if energy.internal.capped:
        require_below_cap(flow, given)
        cells = cells.with_masses(under_cap(cells.masses, energy.internal.cap * cells.volumes))
    return cells


def has_balance(flow: Flow, first: Density) -> bool:
    """Whether speed and slope on a grid can account for the energy that leaves this start.

    Under diffusion, that of atoms is infinite. Under very fast diffusion, a part of it leaves
    through densities so low that their speed and slope are round-off.
    """
    internal = flow.energy.internal
    if internal.is_fast:
        filled = first.with_masses(np.maximum(first.masses, _MEASURABLE * first.masses.max()))
        if abs(internal.value(filled) - internal.value(first)) > 1e-3 * abs(internal.value(first)):
            return False
    diffuses = internal.temperature > 0 or bool(internal.tables)
    return not (diffuses and isinstance(flow.start, Atoms) and flow.continued_from is None)


def _outside_obstacles(flow: Flow, cells: Density) -> Density:
    energy = flow.energy
    kept = np.where(np.isinf(energy.cell_psi(cells)), 0.0, cells.masses)
    source = cells.nodes()[0][:1], np.ones(1)
    inside = lambda x: energy.mean_field.field(*source, x, True).values == np.inf
    # Cells that only touch an obstacle are closed too, which is the grid's own error.
    lost = cells.masses.ravel()[inside(centres(cells.mesh.edges))].sum()
    message = f"The start has {100 * lost:.3g}% of its mass where V is infinite."
    if kept.sum() < 0.5:
        if inside(draw(flow.start, 1000, np.random.default_rng(0))).mean() < 0.4:
            raise ValueError(
                "Most of the start is in cells that touch an obstacle. Use more cells."
            )
        raise ValueError(f"{message} Start outside the obstacle.")
    if lost > 1e-2:
        warn(f"{message} The rest is rescaled to the whole mass.")
    return cells.with_masses(kept / kept.sum())


def require_below_cap(flow: Flow, cells: Density) -> None:
    """Refuse a start of infinite energy. Cutting it into cells may have added a little."""
    cap = flow.energy.internal.cap
    if np.maximum(cells.masses - cap * cells.volumes, 0).sum() > 2e-3:
        raise ValueError(
            f"The start's density reaches {cells.density.max():.4g}, which is above the cap of "
            f"{cap:g}, so its energy is infinite. Use a wider start, or a higher cap."
        )


def under_cap(masses: Array, room: Array | float) -> Array:
    """Masses of sum 1, with a small excess over `room` shared among the cells that have both."""
    masses = np.minimum(masses, room)
    spare = masses * (room - masses)
    if (missing := 1 - masses.sum()) * np.max(room) > spare.sum():  # A block that is full all over.
        spare = room - masses
    return masses + spare * (missing / spare.sum()) if missing > 1e-15 else masses
