"""W2 between two grids, as densities that are constant on their cells.

Products are measured on their two lines, and close grids by the flux between them. Any others are
spread on a square lattice, where the Sinkhorn divergence at two blurs is extrapolated to none. The
lattice is halved, to well within the cells if need be, until the answer holds still.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import AccuracyError
from wgf.geometry import close_grids, quantiles, sinkhorn
from wgf.geometry.grid import Grid
from wgf.geometry.measures import trusted_cells
from wgf.geometry.space import Space

#: The relative error sought for smooth images or on cheap lattices, and the one that is allowed.
_SOUGHT, _ALLOWED = 1e-3, 2e-2
#: The nodes of the largest lattice that is cheap, and of the largest of all.
_CHEAP, _MOST = 100_000, 1_200_000
#: The most cells on which the flux between close grids is found, and those that are cut finer.
_MOST_SHARED, _FEW_SHARED = 1_100_000, 80_000
#: Epsilon over the squared spacing. With less, a short move would feel the lattice.
_BLUR = 1.25


class _Image(NamedTuple):
    """A grid in the units of the metric, without the empty margins along its open axes."""

    edges: tuple[Array, ...]
    masses: Array

    @classmethod
    def of(cls, grid: Grid, scales: Array) -> "_Image":
        masses, edges = grid.masses, []
        for k, x in enumerate(grid.edges):
            used = np.flatnonzero(grid.masses.sum(1 - k) > 1e-18)
            masses = masses.take(np.arange(used[0], used[-1] + 1), k)
            edges.append(x[used[0] : used[-1] + 2] / scales[k])
        return cls(tuple(edges), masses)

    def moments(self, k: int) -> tuple[float, float]:
        """The mean and the deviation along an axis."""
        x, masses = self.edges[k], self.masses.sum(1 - k)
        mean = masses @ (centres := (x[1:] + x[:-1]) / 2)
        return mean, np.sqrt(masses @ ((centres - mean) ** 2 + np.diff(x) ** 2 / 12))

    def cell(self) -> float:
        """The shorter side of the cell that a unit of mass typically lies in."""
        logs = (self.masses.sum(1 - k) @ np.log(np.diff(x)) for k, x in enumerate(self.edges))
        return float(np.exp(min(logs)))

    def cut(self, edges: list[Array], periods: list[float]) -> Array:
        """The masses between edges that include its own."""
        masses = self.masses
        for own, x, period in zip(self.edges, edges, periods):
            places = (x[1:] + x[:-1]) / 2
            cells = own.searchsorted((places - own[0]) % period + own[0] if period else places)
            shares = np.diff(x) / np.pad(np.diff(own), 1, constant_values=np.inf)[cells]
            masses = (np.pad(masses, ((1, 1), (0, 0)))[cells] * shares[:, None]).T
        return masses / masses.sum()

    def steps(self) -> tuple[float, float]:
        """From cell to cell: the largest over the peak, and the mean square of the relative."""
        density = self.masses / np.outer(*map(np.diff, self.edges))
        largest, squares = 0.0, 0.0
        for levels, masses in (density, self.masses), (density.T, self.masses.T):
            rises = np.abs(levels[1:] - levels[:-1])
            relative = 2 * rises / (levels[1:] + levels[:-1] + 1e-300)
            largest = max(largest, rises.max(initial=0) / density.max())
            squares += np.sum((masses[1:] + masses[:-1]) / 2 * relative**2)
        return largest, squares


class _Lattice:
    """Nodes at most `spacing` apart, over both images. A period of 0 marks an open axis."""

    def __init__(self, images: list[_Image], periods: list[float], spacing: float) -> None:
        self.images, self.periods, self.spacing = images, periods, spacing
        self.firsts, self.steps, self.shape = [], [], []
        for k, period in enumerate(periods):
            ends = [image.edges[k][end] for image in images for end in (0, -1)]
            # Nodes on the cells' edges leak no mass into an empty cell, so a gap keeps its width.
            edges = max((image.edges[k] for image in images), key=lambda x: len(x) / np.ptp(x))
            unit = np.ptp(edges) / (len(edges) - 1)
            step = unit / np.ceil(unit / spacing - 1e-6) if unit > spacing else spacing
            first = edges[0] - step * np.ceil((edges[0] - min(ends)) / step + 1)
            count = int(np.ceil((period or max(ends) - first + 2 * step) / step * (1 - 1e-9)))
            self.firsts.append(edges[0] if period else first)
            self.steps.append(period / count or step)
            self.shape.append(count)
        self.size = self.shape[0] * self.shape[1]

    def masses(self) -> list[Array]:
        """Each image, with its mass and its mean kept and, where it is smooth, its variance."""
        found = []
        for image in self.images:
            masses = image.masses
            for k, edges in enumerate(image.edges):
                masses = _sharpened(self._spread(k, edges, masses)).T
            found.append(np.where(masses > 1e-22, masses / masses.sum(), 0.0))
        return found

    def _spread(self, k: int, edges: Array, masses: Array) -> Array:
        """Rows of cells as rows of nodes, each of which takes the integral of its hat function."""
        from scipy.sparse import csr_array

        x = (edges - self.firsts[k]) / self.steps[k]
        cuts = np.union1d(x, np.arange(np.ceil(x[0]), x[-1]))
        cells, nodes = x.searchsorted(cuts[:-1], "right") - 1, np.floor(cuts[:-1]).astype(int)
        shares, upper = np.diff(cuts) / np.diff(x)[cells], (cuts[1:] + cuts[:-1]) / 2 - nodes
        places = np.append(nodes, nodes + 1) % self.shape[k], np.tile(cells, 2)
        weights = np.append(shares * (1 - upper), shares * upper)
        return csr_array((weights, places), (self.shape[k], len(masses))) @ masses

    def carried(self, values: Array, coarse: "_Lattice") -> Array:
        """A function on the nodes of another lattice, at these."""
        from scipy.ndimage import affine_transform

        for k, period in enumerate(self.periods):
            offset = (self.firsts[k] - coarse.firsts[k]) / coarse.steps[k]
            zoom, shape = self.steps[k] / coarse.steps[k], (self.shape[k], values.shape[1])
            mode = "grid-wrap" if period else "nearest"
            values = affine_transform(values, [zoom, 1], [offset, 0], shape, order=1, mode=mode).T
        return values


def _sharpened(rows: Array) -> Array:
    """Without the variance that hat functions add, as far as the masses stay positive."""
    around = lambda values: (np.roll(values, 1, 0), np.roll(values, -1, 0))
    drawn = np.minimum(rows / 12, np.minimum(*around(rows)) / 2)
    return np.maximum(rows + 2 * drawn - np.add(*around(drawn)), 0)


def _standardised(images: list[_Image], periods: list[float]) -> tuple[list[_Image], float]:
    """The images with one mean and deviation along each open axis, and the cost that this saves.

    The optimal plan has the largest mean of <x, y>, so it is the same if each image is shifted, or
    if one is stretched along an axis by as much as the other is shrunk.
    """
    saved, edges = 0.0, [list(image.edges) for image in images]
    for k in np.flatnonzero(np.equal(periods, 0)).tolist():
        means, deviations = np.transpose([image.moments(k) for image in images])
        saved += np.ptp(means) ** 2 + np.ptp(deviations) ** 2
        for x, mean, deviation in zip(edges, means, deviations):
            x[k] = (x[k] - mean) * (np.sqrt(deviations.prod()) / deviation)
    return [_Image(tuple(x), image.masses) for x, image in zip(edges, images)], saved


def _unseen(fine: _Lattice, spacing: float) -> float:
    """About what it costs to undo the detail of the images' difference that is below `spacing`."""
    from scipy.ndimage import uniform_filter

    (a, b), modes = fine.masses(), ["wrap" if period else "constant" for period in fine.periods]
    detail = np.abs(a - b - uniform_filter(a - b, 2 * int(spacing / fine.spacing) + 1, mode=modes))
    return 0.2 * spacing**2 * float(np.sum(detail**2 / (detail + a + b + 1e-300)))


def _estimates(lattice: _Lattice, known: float) -> Iterator[tuple[float, float, _Lattice]]:
    """On this lattice and on finer ones: W2^2, the iteration's error in it, and the next one."""
    potential, periodic = np.zeros(lattice.shape), tuple(map(bool, lattice.periods))
    while True:
        checks.require_memory(1200.0 * lattice.size, "W2 between these grids", "Use fewer cells.")
        (a, b), values, error = lattice.masses(), [], 0.0
        for epsilon in _BLUR * lattice.spacing**2 * np.array([2, 1]):
            blur = sinkhorn.Blur(tuple(epsilon / step**2 for step in lattice.steps), periodic)
            found = sinkhorn.divergence(a, b, blur, potential / epsilon, known / epsilon)
            potential, error = epsilon * found.potential, error + epsilon * found.error
            values.append(epsilon * found.value)
        finer = _Lattice(lattice.images, lattice.periods, lattice.spacing / 2)
        yield known + (4 * values[1] - values[0]) / 3, error, finer
        lattice, potential = finer, finer.carried(potential, lattice)


def _left(values: list[float]) -> float:
    """What further halvings may add. No order above 2 is trusted, nor a sudden agreement."""
    if len(values) < 3:
        return np.inf
    before, last = np.abs(np.diff(values[-3:]))
    ratio = np.clip(last / (before + 1e-300), 1 / 4, 2 / 3)
    return float(max(last, before / 30) * ratio / (1 - ratio))


def _on_lattices(images: list[_Image], periods: list[float], smooth: bool) -> tuple[float, float]:
    """W2^2, and the relative error of its root."""
    squares = max(image.steps()[1] for image in images)
    standard, known = _standardised(images, periods)
    # A move of less than a cell would only put the edges of close grids out of line.
    close = known < (cell := max(image.cell() for image in images)) ** 2
    images, known = (images, 0.0) if close else (standard, known)
    first = fine = _Lattice(images, periods, min(image.cell() for image in images) / 2)
    while max(first.shape) > 24:
        first = _Lattice(images, periods, 2 * first.spacing)
        fine = first if fine.size > 4 * _MOST else fine
    values: list[float] = []
    for value, error, finer in _estimates(first, known):
        values.append(value)
        error, share = error + _left(values), _ALLOWED
        if finer.size <= (_MOST if smooth else _CHEAP):
            # The steps of the density slow a short move, which shows only well within the cells.
            unfelt = squares / 12 * min(value, cell**2) * (finer.spacing > cell / 6)
            error, share = error + unfelt, _SOUGHT
        # Round-off leaves a floor, which is a millionth of the spacing in the distance.
        size = 2 * abs(value) + 1e-9 * finer.spacing**2
        if error <= _ALLOWED * size and finer.spacing > fine.spacing / 1.5:
            error += _unseen(fine, 2 * finer.spacing)
        if error <= share * size or finer.size > _MOST:
            break
    return value, error / size


def _shared_edges(images: list[_Image], k: int, period: float) -> Array:
    x = np.concatenate([image.edges[k] for image in images])
    x = np.sort(np.append((x - x[0]) % period, period) + x[0] if period else x)
    return x[np.diff(x, prepend=-np.inf) > 1e-9 * np.ptp(x)]


def _if_close(images: list[_Image], periods: list[float]) -> tuple[float, float]:
    """W2^2 by the flux, and the relative error of its root, which is large for a long move."""
    edges = [_shared_edges(images, k, period) for k, period in enumerate(periods)]
    value, error = 0.0, np.inf
    while (cells := (len(edges[0]) - 1) * (len(edges[1]) - 1)) <= _MOST_SHARED:
        checks.require_memory(1500.0 * cells, "W2 between these grids", "Use fewer cells.")
        a, b = (image.cut(edges, periods) for image in images)
        if not 1e-14 < (moved := np.abs(a - b).sum()) < 0.5:
            return 0.0, np.inf if moved > 1e-14 else 0.0
        value, coarse, bent = close_grids.linearised(a, b, edges, list(map(bool, periods)))
        error = (coarse + bent) / (2 * value) if value > 0 else np.inf
        if error <= _SOUGHT or coarse < bent or (error <= _ALLOWED and cells > _FEW_SHARED):
            break
        if bent > 2 * _ALLOWED * abs(value):
            break
        edges = [np.union1d(x, (x[1:] + x[:-1]) / 2) for x in edges]
    return value, error


def _between(images: list[_Image], periods: list[float]) -> float:
    smooth = max(image.steps()[0] for image in images) < 0.3
    value, error = _if_close(images, periods)
    # No lattice is fine enough to do better on a move that is a small part of a cell.
    hopeful = smooth and value > (min(image.cell() for image in images) / 8) ** 2
    if error > (_SOUGHT if hopeful else _ALLOWED):
        value, error = min(
            (value, error), _on_lattices(images, periods, smooth), key=lambda x: x[1]
        )
    if error > _ALLOWED:
        raise AccuracyError(
            f"W2 between these grids is about {np.sqrt(abs(value)):.2g}, but {_MOST:,} points "
            f"cannot tell it to {_ALLOWED:.0%}: they differ mostly in detail as fine as their "
            "cells. Compare a part of them, or sum their cells into larger ones."
        )
    return value


def _is_product(masses: Array) -> bool:
    return bool(np.abs(masses - np.outer(masses.sum(1), masses.sum(0))).sum() < 1e-14)


def squared_distance(a: Grid, b: Grid, space: Space) -> float:
    """Exact if each density is a product; otherwise as `w2` says."""
    scales = np.sqrt(space.positive_mobility * np.ones(2))
    periods = [axis.high / s if axis.periodic else 0.0 for axis, s in zip(space.axes or (), scales)]
    images = [_Image.of(grid, scales) for grid in (a, b)]
    if all(_is_product(image.masses) for image in images):
        total = 0.0
        for k, period in enumerate(periods):
            first, second = (trusted_cells(m.edges[k], m.masses.sum(1 - k), None) for m in images)
            total += quantiles.squared_length(quantiles.couple(first, second, period))
        return total
    return _between(images, periods)
