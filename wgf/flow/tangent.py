"""The tangent kernel of a network's neurons."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.threads import serial_blas
from wgf.flow.ensemble import UnitPredictor
from wgf.flow.predictor import Predictor
from wgf.geometry.products import Cylinder, factors
from wgf.geometry.space import Space
from wgf.geometry.spaces import Sphere


@dataclass(frozen=True, eq=False, repr=False)
class TangentKernel:
    """K(x, z), with which the outputs on a sample follow df/dt = -K (the loss's slope) / n.

    It is the mean over neurons of the product of their gradients at x and at z, in the flow's
    metric. Birth and death add their rate times the covariance of the neurons' outputs.
    """

    predictor: Predictor | UnitPredictor
    space: Space
    birth_death: float
    points: Array
    weights: Array

    def __repr__(self) -> str:
        kind = getattr(self.predictor, "activation", self.predictor)
        return f"TangentKernel({len(self.weights)} {kind} neurons)"

    def __call__(self, X: Any, Z: Any = None) -> Array:
        """The matrix, with shape (n, n'), or (n, K, n', K) for K outputs. By default Z is X."""
        model, spaces, weights = self.predictor.real("kernel"), factors(self.space), self.weights
        left = model.checked(X)
        right, outputs = left if Z is None else model.checked(Z, "Z"), max(model.outer, 1)
        checks.require_memory(
            32.0 * left.shape[0] * right.shape[0] * outputs**2,
            f"A kernel matrix of {left.shape[0] * outputs:,} by {right.shape[0] * outputs:,}",
            "Call the kernel on fewer rows at a time.",
        )
        rate = sum(space.rate for space in spaces if isinstance(space, Cylinder))
        with serial_blas():
            found = model.kernel(
                left, right, self.points, weights, rate, isinstance(spaces[-1], Sphere)
            )
            if self.birth_death and isinstance(model, Predictor):
                a = model.scale * model.outer_weights(self.points).T
                mine, theirs = (model.features(x, self.points)[:, None] * a for x in (left, right))
                mine = (mine - (mine @ weights)[..., None]) * weights
                found += self.birth_death * np.tensordot(mine, theirs, (2, 2))
        return found if outputs > 1 else found.reshape(len(found), -1)
