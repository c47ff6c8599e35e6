"""What kinks do to atoms on a line at T = 0.

A convex kink of V is a trap while the force on both sides points at it. The flow's velocity there
is the least in the subdifferential, which is 0. Plain steps would zigzag across it for ever.
"""

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.space import Space
from wgf.terms.functional import Functional


class Traps:
    """The convex kinks of an energy. Atoms within `margin` of one are on it."""

    def __init__(self, space: Space, kinks: Array) -> None:
        self.space, self.kinks = space, space.wrap(kinks)
        self.margin = 1e-12 * (np.abs(kinks).max() + 1)

    @classmethod
    def of(cls, space: Space, mean_field: Functional) -> "Traps | None":
        """None if there is no convex kink."""
        features = mean_field.features
        return (
            cls(space, features.kinks[features.turns > 0]) if (features.turns > 0).any() else None
        )

    def _sides(self, mean_field: Functional, x: Array, weights: Array, at: Array) -> Array:
        """The gradient just left and just right of each of `at`, as two rows."""
        near = np.append(at - 1e4 * self.margin, at + 1e4 * self.margin)
        return mean_field.field(x, weights, near).gradient.reshape(2, -1)

    def closed(self, mean_field: Functional, x: Array, weights: Array) -> Array:
        """The kinks that hold atoms now."""
        left, right = self._sides(mean_field, x, weights, self.kinks)
        return self.kinks[(left < 0) & (right > 0)]

    def _room(self, x: Array, kinks: Array) -> tuple[Array, Array]:
        """How far each atom may go to the left and to the right before it meets one of `kinks`."""
        period = self.space.period or np.inf
        around = np.concatenate([kinks[-1:] - period, kinks, kinks[:1] + period])
        x = self.space.wrap(x)
        k = np.clip(around.searchsorted(x), 1, len(around) - 1)
        return x - around[k - 1], around[k] - x

    def holds(self, x: Array, kinks: Array) -> Array:
        """Whether each atom is on one of `kinks`."""
        if not len(kinks):
            return np.zeros(len(x), bool)
        return np.minimum(*self._room(x, kinks)) <= self.margin

    def least_gradient(self, mean_field: Functional, x: Array, weights: Array, out: Array) -> None:
        """Replace the gradient of each atom on a kink by the least of its subgradients."""
        if (on := self.holds(x, self.kinks)).any():
            places, which = np.unique(x[on], return_inverse=True)
            left, right = self._sides(mean_field, x, weights, places)
            out[on] = np.clip(0.0, left, right)[which]

    def caught(self, x: Array, moved: Array, closed: Array) -> Array:
        """The atoms `moved`, with those that met one of the kinks `closed` since x left on it."""
        if not len(closed):
            return moved
        left, right = self._room(x, closed)
        return np.where(self.holds(x, closed), x, np.clip(moved, x - left, x + right))


def merged(x: Array, weights: Array, moved: Array) -> Array:
    """Atoms under an attractive kink of U stick where they meet, at their centre of mass."""
    from scipy.optimize import isotonic_regression

    order, out = np.argsort(x, kind="stable"), np.empty(len(x))
    out[order] = isotonic_regression(moved[order], weights=weights[order] + 1e-300).x
    return out
