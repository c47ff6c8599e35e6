"""Atoms that stand in for grids, so that exact transport between them is affordable.

Grids are cut into strips at quantiles of the first coordinate, and each strip at quantiles of the
next. A piece becomes an atom at its centre of mass. All the grids are cut at the same levels, so
their atoms have the same weights, and a shift of one moves its atoms by just that. The levels are
even ones, and those at which each grid passes even places: so no piece is heavy, and none is wide.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.grid import Grid, density_on
from wgf.geometry.measures import Atoms, trusted_atoms


def _levels(lines: Sequence[tuple[Array, Array]], pieces: int) -> Array:
    """For several (edges, masses) on a line, the levels of about `pieces` pieces."""
    count = pieces // (len(lines) + 1)
    levels = [np.linspace(0, 1, count + 1)]
    for edges, masses in lines:
        below = np.append(0, np.cumsum(masses)) / masses.sum()
        ends = np.interp([1e-4, 1 - 1e-4], below, edges)
        levels.append(np.interp(np.linspace(ends[0], ends[1], count + 2)[1:-1], edges, below))
    return np.unique(np.round(np.concatenate(levels), 9))


def _cut(edges: Array, masses: Array, levels: Array) -> tuple[Array, Array]:
    """For each piece and each cell: the share of the cell that is in it, and that part's centre."""
    masses = masses / masses.sum()
    passed = np.clip((levels[:, None] - (np.cumsum(masses) - masses)) / (masses + 1e-300), 0, 1)
    return np.diff(passed, axis=0), edges[:-1] + np.diff(edges) * (passed[1:] + passed[:-1]) / 2


def summaries(grids: Sequence[Grid], pieces: int) -> list[Atoms]:
    """At most `pieces` squared atoms for each grid."""
    each = round(pieces ** (2 / grids[0].coordinates))
    weights, sums = _pieces(grids, [grid.masses[None] for grid in grids], each)
    kept = weights > 1e-12
    weights = weights[kept] / weights[kept].sum()
    return [trusted_atoms(s[kept, 1:] / s[kept, :1], weights, g.space) for s, g in zip(sums, grids)]


def _pieces(grids: Sequence[Grid], strips: list[Array], count: int) -> tuple[Array, list[Array]]:
    """The shares of a strip's pieces, and for each grid their masses and first moments, as rows.

    A strip is a stack of tables over the axes that are still to be cut: the masses, and their
    moments along the earlier axes.
    """
    axis = len(strips[0]) - 1
    lines = [(g.edges[axis], s[0].reshape(len(s[0]), -1).sum(1)) for g, s in zip(grids, strips)]
    levels, cut = _levels(lines, count), []
    for line, strip in zip(lines, strips):
        shares, x = _cut(*line, levels)
        moment = np.tensordot(shares * x, strip[:1], (1, 1))
        cut.append(np.concatenate([np.tensordot(shares, strip, (1, 1)), moment], axis=1))
    if axis + 1 == grids[0].coordinates:
        return np.diff(levels), cut
    weights, sums = zip(*(_pieces(grids, list(parts), count) for parts in zip(*cut)))
    weights = tuple(share * within for share, within in zip(np.diff(levels), weights))
    return np.concatenate(weights), [np.vstack(rows) for rows in zip(*sums)]


def binned(atoms: Atoms) -> Grid:
    """A large sample as a histogram, of about 16,000 cells."""
    x = atoms.space.wrap(atoms.points) if atoms.space else atoms.points
    margin = 1e-9 * (np.abs(x).max(0) + 1e-100)
    window = np.column_stack([x.min(0) - margin, x.max(0) + margin])
    count = round(128 ** (2 / atoms.coordinates))
    masses, edges = np.histogramdd(x, count, window.tolist(), weights=atoms.weights)
    return cast(Grid, density_on(tuple(edges), masses, atoms.space))
