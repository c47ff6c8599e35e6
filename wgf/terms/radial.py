"""Interactions that depend only on the distance, or on the angle between unit vectors."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.functions import elementwise
from wgf._base.precision import adopted
from wgf._base.tracing import Elementwise
from wgf.geometry.measures import Cells, trusted_cells
from wgf.geometry.space import Space
from wgf.geometry.spaces import Ball, Circle, Euclidean, Sphere
from wgf.kernels.base import NO_CORRECTION, Correction
from wgf.kernels.low_rank import compress
from wgf.kernels.profile import Profile
from wgf.kernels.radial import RadialKernel
from wgf.kernels.rectangle import expanded
from wgf.terms import probing
from wgf.terms.functional import CellForm, Functional
from wgf.terms.interaction import TwoBody
from wgf.terms.term import Term


class Radial(Term):
    """F = (1/2) iint W(r) d(rho) d(rho), where r is the distance in the problem's space.

    Cells take the mean of W over each pair of them, through the FFT. If W(0) is infinite, an atom
    leaves out its own pair, so n atoms feel 1 - 1/n of the force.

    Parameters
    ----------
    W
        A continuous function of an array of distances. It may have an integrable singularity at 0.
    tolerance
        In one to three dimensions, thousands of atoms are summed through a mesh where that is
        quicker. This bounds the relative L2 error of the forces, and at 0 every sum is direct. By
        default it is 1e-6, and less for a run whose `rtol` asks for more.
    """

    _name = "Radial's W"

    def __init__(self, W: Callable[[Array], Any], *, tolerance: float | None = None) -> None:
        probing.require_function("W", W)
        self._W = W
        self.tolerance = (
            None if tolerance is None else checks.number(tolerance, "tolerance", least=0)
        )

    def value(self, points: Array, weights: Array) -> float:
        return float(weights @ self.variation(points, points, weights)) / 2

    def variation(self, at: Array, points: Array, weights: Array) -> Array:
        r = np.sqrt(Euclidean(1).squared_distances(np.asarray(at), np.asarray(points)))
        values = elementwise(self._W, r.ravel()[-3:])(r)
        return np.where((r == 0) & ~np.isfinite(values), 0.0, values) @ weights

    def _profile(self, reach: float, bounded: bool) -> Profile:
        probes = reach * np.array([0.04, 0.22, 0.6])
        W = elementwise(adopted(self._W, probes[1]), probes)
        profile = Profile.of(W, reach, bounded)
        if isinstance(W, Elementwise):
            profile.table.take_slopes(W.derivative, reach if bounded else np.inf)
        return profile

    def _kernel(self, space: Space, probes: Array) -> RadialKernel:
        bounded = space.is_bounded or isinstance(space, Ball | Sphere)
        return RadialKernel(
            self._profile(_reach(space, probes), bounded), space, False, self.tolerance
        )

    def _on_space(self, space: Space, probes: Array) -> Functional:
        kernel = self._kernel(space, probes)
        profile, dim = kernel.profile, space.dimension
        if profile.power <= -dim:
            raise ValueError(
                f"{self._name} goes as r^{profile.power:.3g} near 0, which has no finite integral "
                f"on {space}. Use a power above {-dim}, or soften it."
            )
        if profile.error > 3e-3:
            raise ValueError(
                f"{self._name} jumps or is not finite near the distance {profile.worst:.4g}. It "
                "must be continuous for every distance above 0."
            )
        # A smooth W may have a low rank, and then a sum over atoms costs O(n).
        if profile.power >= 2 and kernel.smooth and space.is_bounded:
            if space.size == 1 and (low := compress(kernel.matrix, space, 1e-13)):
                return TwoBody(low)
            if polynomial := expanded(kernel, space, (8,), 1e-11):
                return TwoBody(polynomial)
        return _Radial(kernel)


class Power(Radial):
    """`Radial` with W = strength * r^k / k, or strength * log r at k = 0.

    A positive strength attracts. k must be above minus the dimension.
    """

    _name = "Power's W"

    def __init__(self, k: float, strength: float = 1.0, *, tolerance: float | None = None) -> None:
        self.k, self.strength = checks.number(k, "k"), checks.number(strength, "strength")
        super().__init__(self._rise, tolerance=tolerance)

    def _rise(self, r: Array) -> Array:
        return self.strength * (r**self.k / self.k if self.k else np.log(r))

    def _profile(self, reach: float, bounded: bool) -> Profile:
        if not self.strength:
            return Profile(np.zeros_like, 0.0, 2.0, False, reach)
        return Profile(copy.copy(self)._rise, 0.0, self.k, self.strength > 0, reach)

    def _on_space(self, space: Space, probes: Array) -> Functional:
        term = super()._on_space(space, probes)
        flat = space.axes is not None and not any(axis.periodic for axis in space.axes)
        flat = flat or isinstance(space, Ball)
        term.convex = term.convex or (flat and self.strength <= 0 and self.k <= 2)
        return term


class DotProduct(Radial):
    """F = (1/2) iint k(<x, y>) d(rho) d(rho), for unit vectors on a `Sphere` or on the `Circle`.

    Parameters
    ----------
    k
        A function of an array of inner products. It may have an integrable singularity at 1.
    """

    _name = "DotProduct's k"

    def __init__(self, k: Callable[[Array], Any]) -> None:
        probing.require_function("k", k)
        self._given, self._k = k, elementwise(adopted(k, 0.13), np.array([-0.7, 0.13, 0.6]))
        super().__init__(self._of_angle)

    def _of_angle(self, angle: Array) -> Array:
        """Near 0 a cosine loses the angle, so there a singular k goes on as a power or a log."""
        values = self._k(np.cos(np.maximum(angle, _SMALLEST * self._singular)))
        if not self._singular:
            return values
        first, second, third = self._k(np.cos(_SMALLEST * np.array([1, 2, 4])))
        power = np.round(np.log2((third - second) / (second - first)), 4) or 1e-200
        shape = np.expm1(power * np.log(angle / _SMALLEST)) / np.expm1(power * np.log(2))
        return np.where(angle < _SMALLEST, first + (second - first) * shape, values)

    @cached_property
    def _singular(self) -> bool:
        try:
            return bool(np.isinf(self._k(np.ones(1))[0]))
        except (ArithmeticError, ValueError):
            return True

    def variation(self, at: Array, points: Array, weights: Array) -> Array:
        values = self._k(np.clip(np.asarray(at) @ np.asarray(points).T, -1, 1))
        return np.where(np.isinf(values), 0.0, values) @ weights

    def _on_space(self, space: Space, probes: Array) -> Functional:
        return Radial._on_space(DotProduct(self._given), space, probes)  # With k as it is now.

    def _kernel(self, space: Space, probes: Array) -> RadialKernel:
        if not isinstance(space, Sphere | Circle):
            raise ValueError(
                f"DotProduct needs a Sphere or the Circle, but the space is {space}. Write it as "
                "Interaction(lambda x, y: k(x @ y))."
            )
        if isinstance(space, Sphere) and not self._singular:  # Chords need no arcsine.
            profile = Profile.of(lambda r: self._k(np.maximum(1 - r * r / 2, -1)), 2.0)
            if profile.error < 1e-10 and profile.power >= 2:
                return RadialKernel(profile, space, chords=True)
        return super()._kernel(space, probes)


#: The cosine of this angle still has it to eight digits.
_SMALLEST = 2.0**-12


def _reach(space: Space, probes: Array) -> float:
    """The longest distance in a bounded space, and otherwise well beyond those of the start."""
    if isinstance(space, Sphere):
        return np.pi
    if isinstance(space, Ball):
        return 2 * space.radius
    if space.is_bounded:
        return float(
            np.linalg.norm([(a.high - a.low) / (1 + a.periodic) for a in space.axes or ()])
        )
    return 4 * float(np.sqrt(space.squared_distances(probes, probes).max()))


class _Radial(TwoBody):
    """A softened one keeps the `original` profile, from which a blow-up is told."""

    kernel: RadialKernel

    def __init__(self, kernel: RadialKernel, original: Profile | None = None) -> None:
        super().__init__(kernel)
        profile, space, self.original = kernel.profile, kernel.space, original or kernel.profile
        self.steep, self.convolves, self.costly = self.original.steep, True, not kernel.compiled
        self.sticky = space.size == 1 and not space.period and profile.kinked and profile.attractive
        self.singular = self.original.singular
        self._softened: dict[float, Functional] = {}

    def on_cells(self, edges: Array) -> CellForm:
        return self.on_grid(trusted_cells(edges, np.diff(edges), self.kernel.space))

    def correction(self, cells: Cells) -> Correction:
        return self.kernel.correction(cells) if self.kernel.profile.steep else NO_CORRECTION

    def virial(self, distance: float) -> float:
        return distance * float(self.original.table(np.array([distance]))[1][0]) * self.steep

    def _with(self, kernel: RadialKernel) -> Functional:
        return _Radial(kernel, self.original)

    def mollified(self, radius: float) -> Functional:
        if not self.singular:
            return self
        return _Radial(self.kernel.with_profile(self.original.mollified(radius)), self.original)

    def softened(self, radius: float) -> Functional:
        if not self.steep:
            return self
        radius = 2 ** (np.round(2 * np.log2(radius)) / 2)  # The joint is then on a panel's edge.
        if radius not in self._softened:
            profile = self.original.softened(radius, self.kernel.space.dimension)
            self._softened[radius] = _Radial(self.kernel.with_profile(profile), self.original)
        return self._softened[radius]
