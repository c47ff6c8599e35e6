"""The population risk for one Gaussian input, of neurons (w, b) that are piecewise linear.

Any two such neurons are aligned, which is where a Hermite series is slowest. But the network is a
linear spline, so a Gauss rule between its knots is exact, and Psi comes from partial sums of that.
"""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf.activations.activation import Activation
from wgf.kernels.base import Field
from wgf.layer import Layer
from wgf.numerics.hermite import panel_rule
from wgf.terms.functional import Functional

REACH = 12.0


def _rule(edges: Array) -> tuple[Array, Array]:
    z, shares = panel_rule(edges)
    return z, shares * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


class Splines(Functional):
    """E (f - y)^2 / 2, for y = `target` of a column of inputs, which is smooth between `breaks`."""

    convex = quadratic = True

    def __init__(
        self, activation: Activation, target: Callable[[Array], Array], breaks: Array, noise: float
    ) -> None:
        self.activation, self.target = activation, target
        self.edges = np.union1d(np.linspace(-REACH, REACH, 25), np.clip(breaks, -REACH, REACH))
        z, shares = _rule(self.edges)
        self.constant = self.magnitude = float(shares @ target(z[:, None]) ** 2 + noise**2) / 2

    def _knots(self, neurons: Array) -> Array:
        """The input at which each neuron meets each kink."""
        w, b = neurons[:, :1], neurons[:, 1:]
        knots = (self.activation.hinges[1:, 0] - b) / np.where(w == 0, 1e-200, w)
        return np.clip(np.nan_to_num(knots), -REACH, REACH)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        at, hinges = sources if points is None else points, self.activation.hinges
        (intercept, slope), (kinks, turns), (w, b) = hinges[0], hinges[1:].T, at.T
        corners = np.union1d(self.edges, self._knots(sources))
        heights = Layer(self.activation, 2).outputs(np.vander(corners, 2), sources, weights)[:, 0]
        edges = np.union1d(corners, knots := self._knots(at))
        z, shares = _rule(edges)
        f, y = np.interp(z, corners, heights), self.target(z[:, None])
        # The means of the residual times x and times 1, up to each edge.
        panels = (shares * (f - y) * np.vander(z, 2).T).reshape(2, len(edges) - 1, -1).sum(2)
        below = np.pad(np.cumsum(panels, axis=1), ((0, 0), (1, 0)))
        total, before = below[:, -1:], below[:, edges.searchsorted(knots)]
        beyond = np.where(w[:, None] < 0, before, total[:, :, None] - before)
        gradient = slope * total + beyond @ turns
        psi = w * gradient[0] + b * gradient[1] + intercept * total[1] - beyond[1] @ (turns * kinks)
        return Field(float(shares @ (f * (f / 2 - y))), psi, np.ascontiguousarray(gradient.T))

    def V(self, points: Array) -> Array:
        return self.field(points[:1], np.zeros(1), points).values

    def U(self, points: Array, others: Array) -> Array:
        alone = [self.field(other[None], np.ones(1), points).values for other in others]
        return np.column_stack(alone) - self.V(points)[:, None]
