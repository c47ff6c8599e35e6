"""The continuous symmetries of an energy, each of which gives a state a rate of 0 for no reason.

A field of velocities xi is a symmetry if int <grad Psi, xi> d(mu) = 0 for every measure mu. The
candidates are affine: translations, rotations, and stretches of the coordinates, which ReLU
networks have. Each random measure gives one linear condition on their coefficients.
"""

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.geometry.measures import Measure

#: If this many conditions are still independent, the search gives up and finds no symmetry.
_MOST_CONDITIONS = 512
#: A condition is met if this share of the forces is left.
_UNBROKEN = 1e-8


class Symmetries:
    """Those of a flow near a measure. With `rigid`, the ones that keep every entropy too."""

    def __init__(self, flow: Flow, measure: Measure, rigid: bool) -> None:
        self.flow, self.space, self.rng = flow, flow.space, np.random.default_rng(0)
        self.points, self.weights = measure.nodes()
        self.origin, self.length = self.points[[self.weights.argmax()]], measure.spread() or 1.0
        size = self.space.size
        self.periodic = any(axis.periodic for axis in self.space.axes or ())
        self.pairs = np.triu_indices(0 if rigid and self.periodic else size, 1)
        self.stretches = np.arange(0 if rigid else size)
        self.count = size + len(self.pairs[0]) + len(self.stretches)
        self.conditions = np.empty((0, self.count))
        if flow.energy.internal.volume is not None and rigid:
            self.require(np.eye(self.count))
        for drawn in range(16, _MOST_CONDITIONS + 1, 16):
            self.require(np.array([self._condition() for _ in range(16)]))
            if len(self.conditions) < drawn - 4 or len(self.conditions) == self.count:
                return
        self.count = len(self.conditions)

    def require(self, conditions: Array) -> None:
        """Keep only the fields whose coefficients are orthogonal to these rows too."""
        rows = np.vstack([self.conditions, conditions])
        _, sizes, directions = np.linalg.svd(rows, full_matrices=False)
        # Weighting by the sizes lets a weak condition stay weak when more are added.
        self.conditions = (sizes[:, None] * directions)[sizes > _UNBROKEN]

    def _coordinates(self, points: Array) -> Array:
        x = self.space.log(self.origin, points) if self.periodic else points
        return x.reshape(len(x), -1) / self.length

    def work_of(self, points: Array, forces: Array) -> Array:
        """The sum over the points of <force, xi>, for each candidate xi."""
        forces = self.space.tangent(points, forces).reshape(len(points), -1)
        moments = forces.T @ self._coordinates(points)
        turns = (moments - moments.T)[self.pairs]
        return np.concatenate([forces.sum(0), turns, moments.diagonal()[self.stretches]])

    def _condition(self) -> Array:
        x = self.points[self.rng.choice(len(self.points), 5, p=self.weights / self.weights.sum())]
        noise = self.rng.standard_normal(x.shape) * 0.3 * self.length / np.sqrt(self.space.size)
        x = self.space.exp(x, self.space.tangent(x, noise))
        with np.errstate(all="ignore"):
            forces = np.nan_to_num(self.flow.energy.mean_field.gradient(x, np.full(5, 0.2)))
        return self.work_of(x, forces) / (np.abs(forces).sum() + 1e-300)

    def drawn(self, most: int) -> Array:
        """Orthonormal rows of coefficients: of all the symmetries, or of `most` random ones."""
        from scipy.linalg import orth

        if not (count := min(self.count - len(self.conditions), most)):
            return np.empty((0, self.conditions.shape[1]))
        broken = self.conditions / np.linalg.norm(self.conditions, axis=1, keepdims=True)
        rows = self.rng.standard_normal((count, self.count))
        return orth((rows - rows @ broken.T @ broken).T).T

    def field(self, coefficients: Array, points: Array) -> Array:
        """One symmetry's velocity at each point."""
        size = self.space.size
        shift, turns, stretches = np.split(coefficients, [size, size + len(self.pairs[0])])
        matrix = np.zeros((size, size))
        matrix[self.pairs] = turns
        matrix -= matrix.T.copy()
        matrix[self.stretches, self.stretches] = stretches
        velocity = shift + self._coordinates(points) @ matrix.T
        return self.space.tangent(points, velocity.reshape(points.shape))
