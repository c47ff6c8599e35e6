"""An activation or its derivative along a uniform direction, expanded at every norm."""

import numpy as np
from numpy.polynomial import chebyshev

from wgf._base.checks import Array
from wgf.activations.activation import Activation
from wgf.numerics.harmonics import sphere_rule, sphere_sums

_NODES = chebyshev.chebpts1(20)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
# The ratio of the largest to the smallest norm that one interpolating polynomial covers.
PANEL = 2**0.5


class Slopes:
    """sigma'(z) = a continuous part + the sum of heights[j] * (z > kinks[j]), for |z| < reach.

    `straight` says that the continuous part is the constant `base`. Without `tangent`, sigma takes
    the place of sigma', and has no jumps. If it is then a z + b |z|, `rays` has a and b.
    """

    def __init__(self, activation: Activation, dim: int, reach: float, tangent: bool) -> None:
        self.dim, self.tangent = dim, tangent
        self.g = activation.derivative if tangent else activation
        table = activation.table(reach)
        self._edges = table.edges
        kinks = table.kinks[np.diff(table.kinks, prepend=-np.inf) > 1e-7]
        self.kinks = np.where(np.abs(kinks) < 1e-9, 0.0, kinks)
        nudge = 1e-8 * np.maximum(np.abs(self.kinks), 1)
        slope = activation.derivative
        self.heights = slope(self.kinks + nudge) - slope(self.kinks - nudge)

        wide = np.diff(table.edges) > 1e-6
        z = (table.edges[:-1, None] + np.diff(table.edges)[:, None] * [0.2, 0.5, 0.9])[wide].ravel()
        rest = slope(z) - self.steps(z)
        self.base = float(np.median(rest))
        self.straight = bool(np.ptp(rest) <= 1e-8 * np.abs(slope(z)).max())
        self.rays = None
        if not tangent:
            if self.straight and not self.kinks.any() and not activation(0.0):
                self.rays = self.base + self.heights.sum() / 2, self.heights.sum() / 2
            self.kinks, self.straight = self.kinks[:0], False
        self._panels: dict[tuple[int, int], Array | None] = {}

    def steps(self, z: Array) -> Array:
        """The part of sigma' that jumps."""
        return np.append(0.0, np.cumsum(self.heights))[np.searchsorted(self.kinks, z)]

    def exact(self, radius: float, count: int) -> Array:
        """E[g(radius u)^2], then E[g(radius u) p_l(u)] for l < `count`, along the last axis.

        The first row has g = sigma'. If there are kinks, two more have its jumping part and its
        continuous part.
        """
        u, weights = sphere_rule(self.dim, count, self._edges / radius)
        values = self.g(radius * u)[None]
        if len(self.kinks):
            values = np.concatenate([values, self.steps(radius * u)[None]])
        sums = sphere_sums(u, values * weights, self.dim, count)
        if len(self.kinks):
            values, sums = (np.vstack([a, a[0] - a[1]]) for a in (values, sums))
        return np.column_stack([values**2 @ weights, sums])

    def __call__(self, radii: Array, count: int) -> Array:
        """`exact` at many positive radii, which run along a third axis."""
        place = np.log(radii) / np.log(PANEL)
        panels = np.floor(place).astype(int)
        out = np.empty((3 if len(self.kinks) else 1, count + 1, len(radii)))
        for panel in np.unique(panels).tolist():
            inside = panels == panel
            if (table := self._panel(panel, count)) is None:
                distinct, which = np.unique(radii[inside], return_inverse=True)
                out[..., inside] = self._stack(distinct, count)[..., which]
            else:
                basis = chebyshev.chebvander(2 * (place[inside] - panel) - 1, len(_NODES) - 1)
                out[..., inside] = table @ basis.T
        return out

    def _stack(self, radii: Array, count: int) -> Array:
        return np.stack([self.exact(radius, count) for radius in radii], axis=-1)

    def _panel(self, panel: int, count: int) -> Array | None:
        """Chebyshev coefficients in log radius, or None if they do not converge."""
        if (panel, count) not in self._panels:
            values = self._stack(PANEL ** (panel + (1 + _NODES) / 2), count)
            table = values @ _TO_CHEBYSHEV.T
            last, size = np.abs(table[..., -2:]), values[0, 0].min()
            smooth = last[:, 0].max() <= 1e-11 * size and last[:, 1:].max() <= 1e-11 * size**0.5
            self._panels[panel, count] = table if smooth and size > 0 else None
        return self._panels[panel, count]
