"""The Gibbs kernel exp(-|x - y|^2 / epsilon) of a grid, which separates by axis."""

from functools import cached_property
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import spans
from wgf.geometry.measures import Density
from wgf.geometry.mesh import after

#: The kernel reaches this many deviations, since a strong force weighs its tail up.
_REACH = 12
#: Up to this many cells on a line, a dense product is faster than a sparse one.
_DENSE = 400
#: In several dimensions, a kernel's band is cut into dense blocks of so many rows.
_BLOCK = 32


def _along(closed: Array, deviation: float, periodic: bool) -> Any:
    """The sparse kernel along each row of cells. It is reflected at walls and at closed cells.

    So it is symmetric, its rows sum to 1, and it carries no mass through an obstacle.
    """
    from scipy.sparse import csr_array

    # On whole numbers a Gaussian has less than its variance, by Poisson's summation formula. That
    # would slow the flow by 2e-4 on any grid.
    waves = 2 * (np.pi * deviation) ** 2
    deviation *= 1 + 2 * waves * np.exp(-waves)
    reach = int(np.ceil(_REACH * deviation))
    steps = np.arange(-reach, reach + 1)
    weights = np.exp(-((steps / (deviation + 1e-100)) ** 2) / 2)
    count, turns = closed.shape[1], 3 if periodic else 1
    # For each cell, the run of open cells that it lies in; on a ring, within three turns.
    ring, places = np.tile(closed, turns), np.arange(turns * count) - count * (turns // 2)
    low = np.maximum.accumulate(np.where(ring, places + 1, places[0]), axis=1)
    high = np.minimum.accumulate(np.where(ring, places, places[-1] + 1)[:, ::-1], axis=1)[:, ::-1]
    own = np.arange(count)
    low, high = (
        np.where(closed, own + k, x[:, own - places[0]])[..., None]
        for k, x in enumerate((low, high))
    )
    folded = (own[:, None] + steps - low) % (2 * (high - low))
    targets = low + np.minimum(folded, 2 * (high - low) - 1 - folded)
    if periodic:
        targets = np.where(closed.any(1).reshape(-1, 1, 1), targets, own[:, None] + steps) % count
    columns = (targets + count * np.arange(len(closed))[:, None, None]).ravel()
    starts = len(steps) * np.arange(closed.size + 1)
    return csr_array(
        (np.resize(weights / weights.sum(), len(columns)), columns, starts), (closed.size,) * 2
    )


def _blocks(kernel: Any) -> list[tuple[slice, slice, Array]]:
    """The rows, the columns and the entries of each."""
    found = []
    for rows in spans(kernel.shape[0], _BLOCK if kernel.shape[0] > 3 * _BLOCK else 3 * _BLOCK):
        part = kernel[rows]
        columns = slice(part.indices.min(), part.indices.max() + 1)
        found.append((rows, columns, part[:, columns].toarray()))
    return found


class Blur:
    """The kernel of the given variance in the metric, on the cells that are not `closed`.

    `links` is that variance in cells, across each face that is open.
    """

    def __init__(self, cells: Density, closed: Array, variance: float) -> None:
        self.variance, self.obstructed = variance, closed.ndim > 1 and closed.any()
        self.factors, self.links = [], np.zeros((closed.ndim, *closed.shape))
        for k, axis in enumerate(cells.mesh.axes):
            rows = closed.swapaxes(k, -1).reshape(-1, closed.shape[k])
            deviation = np.sqrt(variance * axis.mobility) / axis.width
            factor = _along(rows if self.obstructed else rows[:1], deviation, axis.periodic)
            if closed.ndim > 1 and not self.obstructed:
                factor = _blocks(factor)
            elif factor.shape[0] <= _DENSE:
                factor = factor.toarray()
            self.factors.append(factor)
            self.links[k] = deviation**2 * ~(closed | after(closed, k))
            self.links[k].swapaxes(0, k)[-1] *= axis.periodic

    def _across(self, x: Array, k: int) -> Array:
        factor = self.factors[k]
        if not isinstance(factor, list):
            rows = x.swapaxes(k, -1)
            return (factor @ rows.ravel()).reshape(rows.shape).swapaxes(k, -1)
        out = np.empty(x.shape)
        for rows, columns, block in factor:
            if k == x.ndim - 1:
                np.matmul(x[..., columns], block.T, out=out[..., rows])
            else:
                np.matmul(
                    block, x.swapaxes(k, -2)[..., columns, :], out=out.swapaxes(k, -2)[..., rows, :]
                )
        return out

    def __call__(self, x: Array, transposed: bool = False) -> Array:
        """Around an obstacle the factors do not commute, so the transpose has the other order."""
        for k in range(x.ndim)[:: -1 if transposed else 1]:
            x = self._across(x, k)
        return x

    @cached_property
    def logs(self) -> Array:
        """The log of the whole kernel of a line."""
        factor = self.factors[0]
        with np.errstate(divide="ignore"):
            return np.log(factor if isinstance(factor, np.ndarray) else factor.toarray())
