"""Which split of a sum is the quickest of those that should be accurate enough.

Both the cost and the error are estimated from the distances between a sample of the pairs. The
choice depends on the atoms alone, and never on the clock or on earlier sums.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel
from wgf.kernels.mesh_sums.splines import ORDER
from wgf.kernels.mesh_sums.splitting import BINS, LOWEST

#: Spacings are powers of 2 with this many to the octave, and a radius has so many of them.
_LEVELS, _RADII = 3, np.array([0, 4, 5, 6, 8, 11, 16])
# Costs in nanoseconds, by the dimension where they are lists: of a direct pair; of a pair within
# the radius; of a point on the mesh; of a node of the FFT; and of calling any mesh.
DIRECT, NEAR, _POINT, _NODE, _CALL = 2.5, [0, 6.0, 7.0, 9.0], [0, 50, 150, 900], 14.0, 5e5
#: That of a point in a crowd, which gets a finer mesh of its own; and about how much finer.
CROWD, _GAIN = [0, 700.0, 2500.0, 20_000.0], [0, 300, 10, 4]
#: An FFT has at most so many nodes for each atom, beyond the first few million.
_NODES_AN_ATOM, _FIRST_NODES = 32, 2**24


class Plan(NamedTuple):
    """A mesh's spacing as a power of 2, and the radius in spacings."""

    level: int
    cells: int

    @property
    def spacing(self) -> float:
        return 2.0 ** (self.level / _LEVELS)


@kernel
def _binned(x: Array, y: Array, weights: Array, periods: Array) -> tuple[Array, Array]:
    """For each column of x the number of those of y in each bin, and in all their weight."""
    counts, masses, s = np.zeros((x.shape[1], BINS)), np.zeros(BINS), np.empty(len(weights))
    exponents = s.view(np.int64)
    for i in range(len(counts)):
        s[:] = 0.0
        for k in range(len(x)):
            own, others, period = x[k, i], y[k], periods[k]
            for j in range(len(s)):
                z = own - others[j]
                s[j] += (z - period * np.rint(z / period) if period else z) ** 2
        for j in range(len(s)):
            place = np.uint64(min(max((exponents[j] >> 52) - 1023 + LOWEST, 0), BINS - 1))
            counts[i, place] += 1
            masses[place] += weights[j]
    return counts, masses


def some_of(count: int, most: int, offset: float = 0.5) -> Array:
    """Numbers that are spread over a range, and fall in step with no pattern of the atoms."""
    if count <= most:
        return np.arange(count)
    shares = np.arange(most)
    return ((shares + (offset + shares * (5**0.5 - 1) / 2) % 1) * (count / most)).astype(int)


class Survey:
    """Of points x and weighted sources y, as columns, within the `reach` of a kernel."""

    def __init__(self, x: Array, y: Array, weights: Array, periods: Array, reach: float) -> None:
        self.count, self.sources, self.reach = x.shape[1], len(weights), reach
        self.low, self.periods = np.minimum(x.min(1), y.min(1)), periods
        self.extents = np.maximum(x.max(1), y.max(1)) - self.low
        mine = some_of(self.count, int(np.clip(self.count // 1000, 24, 256)))
        theirs = some_of(self.sources, int(np.clip(self.sources // 25, 512, 16_384)), 0.1)
        sizes, share = np.abs(weights[theirs]), self.sources / len(theirs)
        counts, masses = _binned(x.take(mine, 1), y.take(theirs, 1), sizes, periods)
        self.masses, self.grain = (
            masses * (share / len(mine)),
            np.sum(sizes**2) / (sizes.sum() + 1e-300),
        )
        if reach < np.inf:
            self.masses[int(self._bin(reach)) + 1 :] = 0
        self.within, self.held = np.cumsum(counts, axis=1) * share, np.cumsum(self.masses)

    @staticmethod
    def _bin(distance: Array | float) -> Array:
        return np.clip(2 * np.log2(distance) + LOWEST, 1, BINS - 1)

    def neighbours(self) -> float:
        """The mean number of sources within the reach of a point."""
        return float(self.within[:, int(self._bin(self.reach) - 0.5)].mean())

    def error(self, spacing: float, errors: Array) -> float:
        """Of the force, as if each cell's mass erred by itself. `errors` are a `Split`'s."""
        cell = max(self.held[int(self._bin(0.4 * spacing))], self.grain)
        return math.sqrt(2 * cell * float(np.einsum("i,i", self.masses, errors)))

    def plans(self, rival: float) -> Iterator[Plan]:
        """Those that should cost less than the `rival`, the cheapest first."""
        size, lengths = len(self.extents), np.where(self.periods > 0, self.periods, self.extents)
        top = math.ceil(
            _LEVELS * math.log2(max(lengths.max(), 1e-12 * np.abs(self.low).max(), 1e-15) / 8)
        )
        levels = top - np.arange(_LEVELS * (18 if size == 1 else 10))
        spacings = 2.0 ** (levels / _LEVELS)[:, None]
        counts = lengths / spacings + ORDER
        padding = np.minimum(counts, self.reach / spacings + 2 * ORDER) * (self.periods == 0)
        nodes, radii = np.prod(1.1 * (counts + padding), axis=1)[:, None], spacings * _RADII
        # A crowded point pays for each finer mesh that it needs, however many its neighbours.
        direct = NEAR[size] * self.within + 100
        meshes = np.cumsum(direct > CROWD[size], axis=1) / (2 * math.log2(_GAIN[size]))
        near = (np.minimum(direct, CROWD[size]) + CROWD[size] * meshes).mean(0)
        near = np.interp(self._bin(radii + 1e-300) - 1, np.arange(BINS), near)
        costs = _CALL + _NODE * nodes + _POINT[size] * (self.count + self.sources) / 2
        costs = costs + self.count * near * (_RADII > 0)
        # A finer split must gain on the last, and no atom may be near two images of another.
        widest = min(
            self.reach / 2, 0.45 * self.periods.min(where=self.periods > 0, initial=np.inf)
        )
        costs[(radii > widest) | (nodes > _FIRST_NODES + _NODES_AN_ATOM * self.sources)] = np.inf
        for index in np.argsort(costs, axis=None, kind="stable").tolist():
            if costs.flat[index] >= rival:
                return
            yield Plan(int(levels[index // len(_RADII)]), int(_RADII[index % len(_RADII)]))
