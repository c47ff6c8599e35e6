"""Cells that are nearly square, which entropic steps need.

Their kernel is round, and as wide as a cell's longer side. Across thin cells it would blur away
what they resolve. So such cells are stepped in parts, which frames join again.
"""

import numpy as np

from wgf.flow.flow import Flow
from wgf.geometry.grid import density_on
from wgf.geometry.measures import Density
from wgf.geometry.mesh import Edges
from wgf.solvers.first_atoms import require_room

#: A cell may be this many times as long as it is wide.
_OBLONG = 2.0


def squared(flow: Flow, edges: Edges) -> Edges:
    """Even edges of a box or a torus, with its long cells cut into equal parts."""
    if not flow.space.is_box:
        return edges
    widths = np.array([x[1] - x[0] for x in edges]) / np.sqrt(flow.space.positive_mobility)
    parts = np.ceil(widths / (_OBLONG * widths.min()) - 1e-9).astype(int).tolist()
    counts = [(len(x) - 1) * k for x, k in zip(edges, parts)]
    require_room(int(np.prod(counts)), 125 * len(counts), "nearly square parts of cells")
    return tuple(np.linspace(x[0], x[-1], n + 1) for x, n in zip(edges, counts))


def joined(cells: Density, edges: Edges) -> Density:
    """The inverse, for a density on the parts."""
    counts = tuple(len(x) - 1 for x in edges)
    if counts == cells.masses.shape:
        return cells
    split = [n for count, parts in zip(counts, cells.masses.shape) for n in (count, parts // count)]
    masses = cells.masses.reshape(split).sum(tuple(range(1, len(split), 2)))
    return density_on(edges, masses, cells.space)
