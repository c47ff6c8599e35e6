"""A species at any time near its last few steps, for the others to feel."""

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Atoms, Measure, trusted_atoms
from wgf.numerics.piecewise import lagrange
from wgf.stepping.saved import Saved


class Forecast(Saved):
    """The polynomial in time through its last `depth` laws, of which so many are `known`.

    That is a signed measure, so it needs no labels: atoms may swap them, and cells be cut anew.
    Atoms that are `labelled`, and move smoothly, are extrapolated one by one, so that sums over
    them cost no more than over one law.
    """

    saved = ("times", "rows", "known")

    def __init__(self, depth: int, labelled: bool) -> None:
        self.times, self.known, self.labelled = np.zeros(depth), 0, labelled
        self.laws: list[Measure] = []

    def __call__(self, time: float) -> list[tuple[float, Measure]]:
        if not self.laws:
            return []
        parts = list(zip(lagrange(self.times[: self.known], time).tolist(), self.laws))
        if not (self.labelled and isinstance(last := self.laws[0], Atoms) and last.space):
            return parts
        nodes, space = [(factor, *law.nodes()) for factor, law in parts], last.space
        move = np.sum([factor * space.log(last.points, x) for factor, x, _ in nodes], axis=0)
        weights = np.sum([factor * w for factor, _, w in nodes], axis=0)
        return [(1.0, trusted_atoms(space.retract(space.exp(last.points, move)), weights, space))]

    def restart(self, time: float, law: Measure) -> None:
        """Forget the past."""
        self.known, self.laws = 0, []
        self.push(time, law)

    def push(self, time: float, law: Measure) -> None:
        """Add a law. It replaces the last if that is so near that it would magnify errors."""
        times = self.times[: self.known].tolist()
        near = int(len(times) > 1 and time - times[0] < 0.05 * (times[0] - times[1]))
        copied = law.from_arrays({k: x.copy() for k, x in law.arrays().items()}, law.space)
        self.laws = [copied, *self.laws[near:]][: len(self.times)]
        self.known = len(self.laws)
        self.times[: self.known] = [time, *times[near:]][: self.known]

    @property
    def rows(self) -> Array:
        """The arrays of each law, as a file holds them."""
        laws = (self.laws * len(self.times))[: len(self.times)]
        return np.array([np.concatenate([*law.arrays().values()], axis=None) for law in laws])

    @rows.setter
    def rows(self, rows: Array) -> None:
        like, arrays = self.laws[0], self.laws[0].arrays()
        cuts = np.cumsum([x.size for x in arrays.values()])[:-1]
        shaped = lambda row: {
            name: part.reshape(x.shape)
            for (name, x), part in zip(arrays.items(), np.split(row, cuts))
        }
        self.laws = [like.from_arrays(shaped(row), like.space) for row in rows]

    def restore(self, state: Array) -> None:
        super().restore(state)
        self.laws = self.laws[: self.known]
