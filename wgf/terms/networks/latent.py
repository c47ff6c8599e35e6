"""The risk of a network at infinite dimension, whose neurons are w = (u, s).

u is the part of a neuron in the coordinates z that the labels depend on, and s is the length of the
rest, which meets the other inputs as a Gaussian. So a neuron's output is E sigma(<u, z> + s G).
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import run_tasks, serial_blas, spans
from wgf.activations.blurred import Blurred
from wgf.kernels.base import Field
from wgf.numerics.cubature import Cubature
from wgf.terms.functional import Functional

#: A block takes about this many values of the activation, which stay in cache.
_BLOCK = 2**15


def features(blurred: Blurred, z: Array, w: Array) -> Array:
    """Each neuron's output at each row of z, and its derivatives in <u, z> and s: (3, m, K)."""
    rule, result = blurred.rule_for(w[:, -1]), np.empty((3, len(w), len(z)))
    count = max(1, _BLOCK // (len(z) * len(rule[0])))

    def fill(task: slice) -> None:
        with np.errstate(all="ignore"):
            for start in range(task.start, task.stop, count):
                rows = slice(start, min(start + count, task.stop))
                result[:, rows] = blurred(w[rows, :-1] @ z.T, w[rows, -1], rule)

    with serial_blas():
        run_tasks(fill, spans(len(w), 8 * count))
    return result


class Latent(Functional):
    """E (link(z) - f(z))^2 / 2 + noise^2 / 2, by a cubature in z."""

    convex = quadratic = nearly_smooth = True
    pitfall = "The activation cannot be averaged over so large an s. Use a smaller init_scale."

    def __init__(self, cubature: Cubature, blurred: Blurred, noise: float) -> None:
        self.cubature, self.blurred = cubature, blurred
        self.smooth = not len(blurred.corners)  # A kink is blurred only until s falls to 0.
        square = cubature.targets @ cubature.targets + cubature.rest
        self.constant = self.magnitude = float(square + noise**2) / 2

    def _outputs(self, w: Array) -> Array:
        return features(self.blurred, self.cubature.nodes, w)[0] * self.cubature.roots

    def V(self, points: Array) -> Array:
        return -self._outputs(points) @ self.cubature.targets

    def U(self, points: Array, others: Array) -> Array:
        return self._outputs(points) @ self._outputs(others).T

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        z, roots, targets, _ = self.cubature
        found = features(self.blurred, z, sources)
        f = roots * (weights @ found[0])
        value, along, across = found if points is None else features(self.blurred, z, points)
        residual = roots * (f - targets)
        gradient = np.column_stack([along @ (z * residual[:, None]), across @ residual])
        return Field(float(f @ (f / 2 - targets)), value @ residual, gradient)
