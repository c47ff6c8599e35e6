"""How a target function's squared norm is spread over degrees."""

import math
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.data.teachers import SingleIndex, Teacher
from wgf.numerics.gegenbauer import upward
from wgf.numerics.harmonics import extent, sphere_rule, sphere_sums
from wgf.numerics.hermite import gaussian_rule, hermite_sums


def staircase(data: Any, degree: int) -> float:
    """The squared L2 norm of the target above `degree`, under the data's law of inputs.

    It is the error of the best polynomial of that degree, and the plateau of a kernel's error
    for d^degree << n << d^(degree + 1).

    Parameters
    ----------
    data
        A `SingleIndex` or a `Teacher`. Its label noise plays no part.
    degree
        0 or more.
    """
    target = Target(data)
    count = checks.integer(degree, "degree", least=0) + 1
    if data.inputs == "gaussian":
        weights, total = target.hermite(count)
    elif data.dim == 1:
        ends = target.activation([1.0, -1.0])
        weights, total = np.array([ends.mean() ** 2, ends.var()])[:count], np.mean(ends**2)
    else:
        series, total = target.harmonics(np.sqrt([data.dim]), np.ones(1), count)
        weights = series[:, 0, 0]
    rest = float(total - weights.sum())
    return rest if rest > 1e-14 * total else 0.0


class Target:
    """f(x) = sum over j of outer[j] * activation(norms[j] <e_j, x>), for unit vectors e_j."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, SingleIndex):
            self.activation, self.outer, weights = data.link, np.ones(1), np.ones((1, 1))
        elif isinstance(data, Teacher):
            self.activation, self.outer, weights = data.activation, data.outer, data.weights
        else:
            raise TypeError(
                "data must be a wgf.data.SingleIndex or a wgf.data.Teacher, whose target is known, "
                f"but it is {data!r}. For a data set, use KernelRidge.path for leave-one-out error."
            )
        data.require_isotropic(
            "An expansion by degree",
            "Use lazy.learning_curve with lazy.spectrum(kernel, X=X, y=y).",
        )
        self.dim, self.gaussian = data.dim, data.inputs == "gaussian"
        self.norms = np.linalg.norm(weights, axis=1)
        # A zero neuron is a constant, for which any direction will do.
        weights = np.where(self.norms[:, None] > 0, weights, 1.0)
        directions = weights / np.linalg.norm(weights, axis=1, keepdims=True)
        self.cosines = np.clip(directions @ directions.T, -1, 1)

    def _breaks(self, scale: float, reach: float) -> Array:
        return self.activation.table(scale * reach).edges / scale if scale else np.zeros(1)

    def hermite(self, count: int) -> tuple[Array, float]:
        """The squared norm at each Hermite degree below `count`, and in all, for Gaussian x."""
        parallel = np.abs(self.cosines) > 1 - 1e-14
        closest = np.abs(self.cosines).max(where=~parallel, initial=0.5)
        terms = max(count, min(4096, math.ceil(-32 / math.log(closest))))
        series = np.empty((terms, len(self.outer)))
        for norm in np.unique(self.norms):
            z, weights = gaussian_rule(self._breaks(norm, 14), terms)
            sums = hermite_sums(z, weights * self.activation(norm * z), terms)
            series[:, self.norms == norm] = sums[:, None]
        series *= self.outer
        degrees, power, total = np.empty(terms), np.ones_like(self.cosines), 0.0
        for k, row in enumerate(series):
            degrees[k] = row @ power @ row
            total += float(row @ (power * ~parallel) @ row)
            power *= self.cosines
        # Between neurons on one line the series is slow, but the mean is a single integral.
        line = np.argmax(parallel, axis=1)
        for first in np.unique(line):
            members = line == first
            scales = self.norms[members] * np.sign(self.cosines[first, members])
            breaks = np.concatenate([np.sign(s) * self._breaks(abs(s), 14) for s in set(scales)])
            z, weights = gaussian_rule(breaks)
            total += weights @ (self.activation(np.outer(z, scales)) @ self.outer[members]) ** 2
        return degrees[:count], total

    def harmonics(self, radii: Array, masses: Array, count: int) -> tuple[Array, float]:
        """The products of f's harmonic parts, and its whole squared norm.

        Entry [l, i, j] is the mean over unit e of f_l(radii[i] e) f_l(radii[j] e), times
        sqrt(masses[i] masses[j]), where f_l is the part of degree l.
        """
        series, total = np.empty((count, len(self.outer), len(radii))), 0.0
        for norm in np.unique(self.norms):
            for i, scale in enumerate(norm * radii):
                u, weights = sphere_rule(self.dim, count, self._breaks(scale, extent(self.dim)))
                values = self.activation(scale * u) * math.sqrt(masses[i])
                sums = sphere_sums(u, weights * values, self.dim, count)
                series[:, self.norms == norm, i] = sums[:, None]
                total += float(weights @ values**2)
        series *= self.outer[:, None]
        products = np.empty((count, len(radii), len(radii)))
        previous = current = np.ones_like(self.cosines)
        for k, up in enumerate(upward(self.dim, count)):
            products[k] = series[k].T @ current @ series[k]
            previous, current = current, (self.cosines * current - (1 - up) * previous) / up
        return products, self.hermite(1)[1] if self.gaussian else total
