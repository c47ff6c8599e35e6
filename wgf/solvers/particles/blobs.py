"""Nonlinear diffusion for deterministic atoms, by the blob method.

With g = f(rho) / rho and the smoothed density rho_R = k_R * rho, the internal energy becomes
sum of w_i g(rho_R(x_i)), after Carrillo, Craig and Patacchini (2019). Its first variation is

    g(rho_R(x)) + sum of w_j g'(rho_R(x_j)) k_R(x - x_j).

The kernel is Wendland's (1 - q)^4 (1 + 4 q), with q = r / R, reflected at walls. It is positive
definite, without which atoms would pair up. R is a fixed multiple of the atoms' spread, so that
blobs go on overlapping as they part. That makes R a function of the measure, and the first
variation has a term for it.
"""

import copy
from dataclasses import replace

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel
from wgf._base.threads import run_tasks, spans
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry.images import with_images
from wgf.geometry.space import Space, dot, row_dots
from wgf.kernels.base import Field
from wgf.terms.functional import Functional, Sum

#: The kernel's integral over the unit ball, on a line and in the plane.
_INTEGRALS = {1: 2 / 3, 2: np.pi / 7}
#: A blob covers this many times n^(1/5) atoms. More than a fixed number makes the method converge.
_NEIGHBOURS = {1: 8, 2: 11}


@kernel
def _sums(
    points: Array, keys: Array, span: float, xy: Array, weights: Array, radius: float, out: Array
) -> None:
    """At each point, the sum of w k, r times its slope, and its gradient.

    The sources lie in strips as tall as the radius. Their sorted `keys` are x + span * the strip.
    """
    scale = 1 / (radius * radius)
    for i in range(len(points)):
        p, q = points[i, 0], points[i, 1]
        total = across = up = radial = 0.0
        for strip in range(-1, 2):
            key = p + span * (np.floor(q / radius) + strip)
            low, high = np.searchsorted(keys, key - radius), np.searchsorted(keys, key + radius)
            xs, ys, ws = xy[0, low:high], xy[1, low:high], weights[low:high]
            for j in range(len(xs)):
                dx, dy = p - xs[j], q - ys[j]
                square = (dx * dx + dy * dy) * scale
                ratio = np.sqrt(square)
                rest = max(1 - ratio, 0.0)
                cube = ws[j] * rest * rest * rest
                total, radial = total + cube * rest * (1 + 4 * ratio), radial + cube * square
                across, up = across + cube * dx, up + cube * dy
        out[i, 0], out[i, 1] = total, -20 * radial
        out[i, 2], out[i, 3] = -20 * scale * across, -20 * scale * up


class Blobs(Functional):
    """An internal energy, as atoms that start at `points` feel it."""

    pairwise = True

    def __init__(
        self, internal: InternalEnergy, space: Space, points: Array, weights: Array
    ) -> None:
        from scipy.spatial import KDTree

        self.internal, self.space, self.driven = internal, space, internal.schedule is not None
        self.constant_part = sum(table.constant(space) for table in internal.tables)
        rows, count = points.reshape(len(points), -1), len(points)
        covered = min(round(_NEIGHBOURS[space.size] * count**0.2), count - 1)
        distances = KDTree(rows).query(rows, [covered + 1])[0][:, 0]
        self.radius = float(np.exp(dot(weights, np.log(distances + 1e-300))))
        self.magnitude = internal.temperature
        # On a circle or a torus the spread is not smooth in the atoms, so R stays as it is.
        self.scales = not any(axis.periodic for axis in space.axes or ())
        self.first_variance = dot(weights, row_dots(*[rows - weights @ rows] * 2))

    def at(self, time: float) -> "Blobs":
        later = copy.copy(self)
        later.internal = self.internal.at(time)
        return later

    def _smoothed(self, points: Array, sources: Array, weights: Array, radius: float) -> Array:
        """Columns: k_R * the sources, minus R times its derivative in R, and its gradient."""
        dim, (rows, owners) = self.space.size, with_images(sources, self.space, radius)
        rows, at = (np.pad(x, ((0, 0), (0, 2 - dim))) for x in (rows, points))
        span = float(np.ptp(np.append(rows[:, 0], at[:, 0]))) + 3 * radius
        keys, out = rows[:, 0] + span * np.floor(rows[:, 1] / radius), np.empty((len(at), 4))
        order = np.argsort(keys, kind="stable")
        shares = weights[owners[order]] / (_INTEGRALS[dim] * radius**dim)
        fixed = keys[order], span, np.ascontiguousarray(rows[order].T), shares, radius
        run_tasks(lambda part: _sums(at[part], *fixed, out[part]), spans(len(at), 1000))
        out[:, 1] += dim * out[:, 0]
        return out[:, : 2 + dim]

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        as_rows = lambda x: self.space.wrap(x).reshape(len(x), -1)
        y, shape = as_rows(sources), (sources if points is None else points).shape
        x, mean = y if points is None else as_rows(points), weights @ y
        variance = dot(weights, row_dots(y - mean, y - mean))
        radius = self.radius * (np.sqrt(variance / self.first_variance) if self.scales else 1.0)
        at_atoms = self._smoothed(y, y, weights, radius)
        local = self.internal.local(at_atoms[:, 0])
        loads = weights * local.pressure_per_mass / np.maximum(at_atoms[:, 0], 1e-300)  # w g'.
        here = at_atoms if points is None else self._smoothed(x, y, weights, radius)
        there, own = self._smoothed(x, y, loads, radius), self.internal.local(here[:, 0])
        slopes = own.pressure_per_mass / np.maximum(here[:, 0], 1e-300)
        widening = (
            -dot(loads, at_atoms[:, 1]) / variance * self.scales
        )  # R dF/dR over the variance.
        psi = own.per_mass + there[:, 0] + widening * row_dots(x - mean, x - mean) / 2
        gradient = slopes[:, None] * here[:, 2:] + there[:, 2:] + widening * (x - mean)
        return Field(
            dot(weights, local.per_mass) + self.constant_part, psi, gradient.reshape(shape)
        )


def with_blobs(flow: Flow, points: Array, weights: Array) -> Flow:
    """The flow with its internal energy as blobs. Like weight decay, they are not in the risk."""
    energy = flow.energy
    blobs = Blobs(energy.internal, flow.space, points, weights)
    outside_the_risk = blobs if energy.decay is None else Sum([energy.decay, blobs])
    return replace(flow, energy=Energy(energy.risk_terms, None, outside_the_risk, energy.time))
