"""Starting laws in several dimensions that have a density, which a grid can hold."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.grid import Grid, rebinned
from wgf.geometry.laws import Line, Sampler, checked_density, draw
from wgf.geometry.lookup import density_of
from wgf.geometry.measures import Atoms
from wgf.geometry.mesh import Edges, cell_means, other_axes, same_edges
from wgf.geometry.shares import deposit

_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, kw_only=True)
class GridLaw(Sampler):
    """A law that can also give its mass in each cell of a grid.

    Attributes
    ----------
    masses
        From edges to masses.
    widths
        Along each axis, the scale of its narrowest bump; 0 if it has atoms there.
    grid
        The grid that it was given on, which a solver of that kind keeps.
    density
        At rows of points. It keeps its digits far out in the tails, where `masses` do not.
    """

    masses: Callable[[Edges], Array]
    widths: tuple[float, ...]
    grid: Grid | None = field(default=None, compare=False)
    density: Callable[[Array], Array] | None = None


def _evenly(place: Callable[[Array], Array], dimension: int) -> Any:
    """Draws that cover a law evenly, given its map from the unit cube.

    They are a golden lattice, shifted and shuffled at random, which only the plane has.
    """

    def even(n: int, rng: np.random.Generator) -> Array:
        k, shift = rng.permutation(n), rng.random(2)
        return place(np.column_stack([(k + shift[0]) / n, (k * _GOLDEN + shift[1]) % 1]))

    return even if dimension == 2 else None


def product_law(
    *laws: Line | Atoms, nodes: Callable[[int], tuple[Array, Array]] | None = None
) -> GridLaw:
    """Independent coordinates."""

    def quantile(law: Line | Atoms, levels: Array) -> Array:
        if isinstance(law, Line):
            return law.quantile(levels)
        mass, x, _ = law.ramps()
        return x[np.minimum(np.cumsum(mass).searchsorted(levels), len(x) - 1)]

    def along(law: Line | Atoms, edges: Array) -> Array:
        return law.masses(edges) if isinstance(law, Line) else deposit(law, (edges,))

    factors: list[Any] = [law.density if isinstance(law, Line) else None for law in laws]
    density = lambda x: np.prod([f(column) for f, column in zip(factors, x.T)], axis=0)
    return GridLaw(
        draw=lambda n, rng: np.column_stack([draw(law, n, rng) for law in laws]),
        even=_evenly(lambda u: np.column_stack(list(map(quantile, laws, u.T))), len(laws)),
        nodes=nodes,
        masses=lambda edges: reduce(np.multiply.outer, map(along, laws, edges)),
        widths=tuple(law.width if isinstance(law, Line) else 0.0 for law in laws),
        density=density if all(factors) else None,
    )


def _keeping_the_last(masses: Callable[[Edges], Array]) -> Callable[[Edges], Array]:
    """Companions and species ask again for the same cells, which may cost dozens of steps."""
    last: list[tuple[Edges, Array]] = []

    def kept(edges: Edges) -> Array:
        known, found = last[0] if last else ((), None)
        if found is None or not same_edges(known, edges):
            last[:] = [(edges, found := masses(edges))]
        return found.copy()

    return kept


def integrated_law(sampler: Sampler, density: Callable[[Array], Array]) -> GridLaw:
    """The law of a `density` with any total, from which the sampler draws."""

    @_keeping_the_last
    def masses(edges: Edges) -> Array:
        with np.errstate(all="ignore"):
            found = cell_means(lambda x: checked_density(density(x), x), edges)
        return found / found.sum()

    low, high = np.quantile(sampler.draw(400, np.random.default_rng(0)), [0.16, 0.84], axis=0)
    widths = tuple((high - low) / 2)
    return GridLaw(draw=sampler.draw, masses=masses, widths=widths, density=density)


def tabulated_law(
    table: Grid, smooth: bool, given: bool = False, density: Callable[[Array], Array] | None = None
) -> GridLaw:
    """The law of a grid. With `smooth`, that stands for a continuous `density`."""

    @_keeping_the_last
    def masses(edges: Edges) -> Array:
        if same_edges(edges, table.edges):
            return table.masses
        found = rebinned(table, edges, smooth)
        return found / found.sum()

    place, dimension = partial(_from_the_unit_cube, table), table.coordinates
    return GridLaw(
        draw=lambda n, rng: place(rng.random((n, dimension))),
        even=_evenly(place, dimension),
        masses=masses,
        widths=tuple(_width(table, k) for k in range(dimension)),
        grid=table if given else None,
        density=density or density_of(table, smooth),
    )


def _from_the_unit_cube(table: Grid, u: Array) -> Array:
    """Knothe's map: a quantile of each coordinate in turn, given the cells of the earlier ones."""
    below, points = np.append(0, np.cumsum(table.masses)), np.empty(u.shape)
    first, span = np.zeros(len(u), int), table.masses.size
    for k, (edges, widths) in enumerate(zip(table.edges, table.mesh.widths)):
        wanted = below[first] + u[:, k] * (below[first + span] - below[first])
        wanted, span = np.minimum(wanted, below[-1] * (1 - 1e-15)), span // len(widths)
        slab = below[::span].searchsorted(wanted, "right") - 1
        first, cell = slab * span, slab % len(widths)
        share = (wanted - below[first]) / (below[first + span] - below[first])
        points[:, k] = edges[cell] + share * widths[cell]
    return points


def _width(table: Grid, axis: int) -> float:
    """The deviation of a Gaussian whose slices along the axis have the same peaks."""
    widths = np.expand_dims(table.mesh.widths[axis], other_axes(axis, table.coordinates))
    return float(1 / np.sqrt(2 * np.pi) / (table.masses / widths).max(axis).sum())
