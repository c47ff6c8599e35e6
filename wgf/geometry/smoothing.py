"""From the measure that one solver ends with, a smooth law that another can start from."""

from dataclasses import replace
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.laws import Line
from wgf.geometry.lookup import density_of
from wgf.geometry.measures import Atoms, Cells, trusted_cells
from wgf.geometry.shares import deposit
from wgf.geometry.space import Space
from wgf.geometry.starts import restricted

#: Fewer atoms than this are taken for what they are, and not for a sample of a density.
_FEWEST = 100


def interpolated(cells: Cells, space: Space) -> Line:
    """A law with the same masses between the edges, and a continuous density."""
    from scipy.interpolate import PchipInterpolator

    held = np.flatnonzero(cells.masses)
    edges, masses = cells.edges[held[0] : held[-1] + 2], cells.masses[held[0] : held[-1] + 1]
    edges, first = np.unique(edges, return_index=True)
    with np.errstate(all="ignore"):
        curve = PchipInterpolator(edges, np.append(0, np.cumsum(masses))[first])
    law = Line(lambda x: curve(np.clip(x, edges[0], edges[-1])), edges[0], edges[-1])
    law = replace(law, density=density_of(cells, smooth=True))
    return replace(restricted(law, space), cells=cells if cells.space == space else None)


def smoothed(atoms: Atoms) -> Line | None:
    """A kernel estimate of the density behind atoms on a line, if they are enough for one.

    A Gaussian kernel of bandwidth b would add b^2 to the variance. Multiplying the estimate by the
    smoothed ratio of the atoms to it removes that bias (Jones, Linton and Nielsen, 1995).
    """
    space, count = atoms.space or Space(), len(atoms.weights)
    if atoms.coordinates > 1 or count < _FEWEST:
        return None
    mass, x, _ = atoms.ramps(space.period)
    levels = np.cumsum(mass) - mass / 2
    rough = Line(lambda y: np.interp(y, x, levels), x[0], x[-1], lambda u: np.interp(u, levels, x))
    bandwidth = rough.width * count**-0.2
    low, high = np.clip([x[0] - 6 * bandwidth, x[-1] + 6 * bandwidth], *space.walls)
    low, high = space.ends if space.period else (low, high)
    if not bandwidth > 1e-5 * (high - low) + 1e-12 * np.abs(x).max():
        return None
    edges = np.linspace(low, high, int(16 * (high - low) / bandwidth) + 2)
    return interpolated(trusted_cells(edges, _estimate(atoms, (edges,), [bandwidth]), None), space)


def smoothed_on(atoms: Atoms, edges: tuple[Array, ...]) -> Array:
    """The same estimate as masses of an even grid. A few atoms are only deposited."""
    if (count := len(atoms.weights)) < _FEWEST:
        return deposit(atoms, edges)
    offsets = (atoms.space or Space()).offsets(atoms.points, atoms.weights)
    return _estimate(atoms, edges, np.sqrt(atoms.weights @ offsets**2) * count**-0.2)


def _estimate(atoms: Atoms, edges: tuple[Array, ...], bandwidths: Any) -> Array:
    from scipy.ndimage import gaussian_filter

    axes = (atoms.space or Space()).axes or ()
    deviations = [bandwidth / (x[1] - x[0]) for bandwidth, x in zip(bandwidths, edges)]
    modes = ["wrap" if axis.periodic else "reflect" for axis in axes]
    blur = lambda values: gaussian_filter(values, deviations, mode=modes, truncate=6)
    masses = deposit(atoms, edges)
    pilot = blur(masses)
    masses = pilot * blur(masses / (pilot + 1e-300))
    return masses / masses.sum()
