"""Starting laws in the plane that have a density, which a grid can hold."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.grid import Edges, Grid, rebinned, same_edges
from wgf.geometry.laws import Line, Sampler, draw
from wgf.geometry.lookup import density_of
from wgf.geometry.measures import Atoms
from wgf.geometry.shares import deposit

_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, kw_only=True)
class Plane(Sampler):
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
    widths: tuple[float, float]
    grid: Grid | None = field(default=None, compare=False)
    density: Callable[[Array], Array] | None = None


def _lattice(n: int, rng: np.random.Generator) -> Array:
    """Points that fill the unit square evenly: a golden lattice, shifted and shuffled at random."""
    k, shift = rng.permutation(n), rng.random(2)
    return np.column_stack([(k + shift[0]) / n, (k * _GOLDEN + shift[1]) % 1])


def product_law(
    first: Line | Atoms,
    second: Line | Atoms,
    nodes: Callable[[int], tuple[Array, Array]] | None = None,
) -> Plane:
    """Two independent coordinates."""
    laws = first, second

    def quantile(law: Line | Atoms, levels: Array) -> Array:
        if isinstance(law, Line):
            return law.quantile(levels)
        mass, x, _ = law.ramps()
        return x[np.minimum(np.cumsum(mass).searchsorted(levels), len(x) - 1)]

    def along(law: Line | Atoms, edges: Array) -> Array:
        return law.masses(edges) if isinstance(law, Line) else deposit(law, (edges,))

    f, g = (getattr(law, "density", None) if isinstance(law, Line) else None for law in laws)
    width = lambda law: law.width if isinstance(law, Line) else 0.0
    return Plane(
        draw=lambda n, rng: np.column_stack([draw(law, n, rng) for law in laws]),
        even=lambda n, rng: np.column_stack(list(map(quantile, laws, _lattice(n, rng).T))),
        nodes=nodes,
        masses=lambda edges: np.outer(*map(along, laws, edges)),
        widths=(width(first), width(second)),
        density=f and g and (lambda x: f(x[:, 0]) * g(x[:, 1])),
    )


def tabulated_law(
    table: Grid, smooth: bool, given: bool = False, density: Callable[[Array], Array] | None = None
) -> Plane:
    """The law of a grid. With `smooth`, that stands for a continuous `density`."""

    def masses(edges: Edges) -> Array:
        if same_edges(edges, table.edges):
            return table.masses.copy()
        found = rebinned(table, edges, smooth)
        return found / found.sum()

    place = partial(_from_the_unit_square, table)
    return Plane(
        draw=lambda n, rng: place(rng.random((n, 2))),
        even=lambda n, rng: place(_lattice(n, rng)),
        masses=masses,
        widths=(_width(table, 0), _width(table, 1)),
        grid=table if given else None,
        density=density or density_of(table, smooth),
    )


def _from_the_unit_square(table: Grid, u: Array) -> Array:
    """Knothe's map: a quantile of the first coordinate, then one of the second given the first."""
    (x, y), masses = table.edges, table.masses
    below = np.append(0, np.cumsum(masses))
    columns = below[:: masses.shape[1]]

    def located(levels: Array, wanted: Array) -> tuple[Array, Array]:
        wanted = np.minimum(wanted, levels[-1] * (1 - 1e-15))
        k = levels.searchsorted(wanted, "right") - 1
        return k, (wanted - levels[k]) / (levels[k + 1] - levels[k])

    i, across = located(columns, u[:, 0])
    cell, up = located(below, columns[i] + u[:, 1] * (columns[i + 1] - columns[i]))
    j = cell % masses.shape[1]
    return np.column_stack([x[i] + across * np.diff(x)[i], y[j] + up * np.diff(y)[j]])


def _width(table: Grid, axis: int) -> float:
    """The deviation of a Gaussian whose slices along the axis have the same peaks."""
    widths = np.expand_dims(np.diff(table.edges[axis]), 1 - axis)
    return float(1 / np.sqrt(2 * np.pi) / (table.masses / widths).max(axis).sum())
