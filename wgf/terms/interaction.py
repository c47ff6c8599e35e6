"""The interaction energy, (1/2) iint U d(rho) d(rho)."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.functions import elementwise
from wgf._base.precision import adopted
from wgf._base.threads import serial_blas
from wgf.geometry.measures import Density
from wgf.geometry.space import Space
from wgf.geometry.spaces import Ball, Euclidean
from wgf.kernels.base import Factors, Field, PairKernel
from wgf.kernels.batches import of_a_point
from wgf.kernels.by_distance import MaybeRadial
from wgf.kernels.low_rank import Windowed, compress, series_tolerance
from wgf.kernels.noise import Noise, allowance, denoised, noise_of
from wgf.kernels.pointwise import Direct, Pointwise
from wgf.kernels.rectangle import OnRectangle, expanded
from wgf.scans.features import features_of
from wgf.scans.survey import is_plain, survey
from wgf.terms import probing
from wgf.terms.functional import CellForm, Functional
from wgf.terms.term import Term


class Interaction(Term):
    """F = (1/2) iint U(x, y) d(rho) d(rho), whose first variation is int U(., y) d(rho).

    An atom interacts with itself too.

    Parameters
    ----------
    U
        A symmetric function of two points, which is finite where they meet. `Radial` takes one
        that is not.
    gradient
        Its gradient in the first point, which is checked against it.
    """

    def __init__(self, U: Callable[..., Any], gradient: Callable[..., Any] | None = None) -> None:
        probing.require_function("U", U)
        probing.require_function("The gradient of U", gradient, optional=True)
        self._U, self._gradient = U, gradient

    def value(self, points: Array, weights: Array) -> float:
        return float(weights @ self.variation(points, points, weights)) / 2

    def variation(self, at: Array, points: Array, weights: Array) -> Array:
        return np.array([[self._U(x, y) for y in points] for x in at], dtype=np.float64) @ weights

    def _on_space(self, space: Space, probes: Array) -> Functional:
        return two_body(self._U, self._gradient, space, probes, "Interaction's gradient")


class TwoBody(Functional):
    """A U with no V. Its `kernel` does the sums."""

    quadratic = True

    def __init__(self, kernel: PairKernel) -> None:
        self.kernel, self.magnitude, self.smooth = kernel, kernel.magnitude, kernel.smooth
        self.convex, self.pairwise, self.costly = kernel.definite, kernel.pairwise, kernel.pairwise
        self._sharpened: dict[float, Functional | None] = {}

    def V(self, points: Array) -> Array:
        return np.zeros(len(points))

    def U(self, points: Array, others: Array) -> Array:
        return self.kernel.matrix(points, others)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        return self.kernel.field(sources, weights, points, values)

    def gradient(self, sources: Array, weights: Array) -> Array:
        return self.kernel.gradient(sources, weights)

    def sharpened(self, tolerance: float) -> Functional:
        if tolerance not in self._sharpened:  # They are kept, for the sake of their own tables.
            kernel = self.kernel.sharpened(tolerance)
            self._sharpened[tolerance] = None if kernel is self.kernel else self._with(kernel)
        return self._sharpened[tolerance] or self

    def _with(self, kernel: Any) -> Functional:
        term = copy.copy(self)
        term.kernel, term._sharpened = kernel, {}
        return term

    def factors(self, edges: Array) -> Factors:
        return self.kernel.factors(edges)

    def visits_cell_pairs(self) -> bool:
        return not self.kernel.has_fast_form()

    def on_grid(self, cells: Density) -> CellForm:
        sums = self.kernel.on_grid(cells)

        def form(masses: Array, time: float) -> tuple[float, Array]:
            psi = sums(masses)
            with serial_blas():
                return float(np.vdot(masses, psi)) / 2, psi

        return form


def two_body(U: Any, gradient: Any, space: Space, probes: Array, label: str) -> TwoBody:
    """Check U, and give it its fastest faithful form. `label` names the gradient in errors."""
    U, gradient = of_a_point(U, *probes[:2]), adopted(gradient, *probes[:2])
    probing.require_takes_points("U(x, y)", U, probes[:2])
    x, y = probes, np.roll(probes, 1, axis=0)
    kernel: PairKernel | None = None
    each = lambda a, b: np.array([U(p, q) for p, q in zip(a, b)])
    function = elementwise(U, x, y) if space.is_bounded_line else each
    probing.require_numbers("U", function(x, y), x)
    noise = noise_of(lambda a: function(a, np.resize(np.roll(y, 2, axis=0), a.shape)), space, x)
    _require_symmetric_and_finite(function, x, y, noise)
    probing.require_periodic("U", lambda a: function(a, np.resize(x[0], a.shape)), space, x, noise)
    if space.is_bounded_line and _is_plain(function, space, noise):
        matrix = lambda a, b: function(*np.meshgrid(a, b, indexing="ij"))
        kernel = compress(matrix, space, series_tolerance(noise))
    kernel = kernel or _at_each_pair(Pointwise(U, None, space, probes, "point"), space, probes)
    if gradient is not None:
        given, found = [gradient(p, y[0]) for p in x[:-1]], kernel.field(y[:1], np.ones(1), x[:-1])
        probing.require_gradient(label, "U", given, found.gradient, x[:-1], space, bool(noise))
    if isinstance(kernel, Direct):
        if gradient is not None and _holds_on_the_diagonal(gradient, kernel, x):
            kernel.function = Pointwise(U, gradient, space, probes, "point")
        kernel.smooth = _is_smooth(kernel, x[:1], y[:1])
        if kernel.smooth and space.size == 1 and not space.is_bounded_line:
            kernel = Windowed(kernel, probes, space, series_tolerance(noise))
        elif kernel.smooth and space.is_box and not kernel.function.traced:
            sizes = (8, 16, 26) if kernel.function.quick else (8, 14)
            kernel = (
                expanded(kernel, space, sizes, max(1e-11, 1e3 * series_tolerance(noise))) or kernel
            )
    term = TwoBody(kernel)
    term.jitter = allowance(noise, function(x, y)) * kernel.pairwise
    if isinstance(kernel, Direct) and space.size == 1:
        force = kernel.field(
            x[:1], np.ones(1), x[:1] + np.array([-1, 1]) * (1e-3 if noise else 1e-6)
        ).gradient
        term.sticky = not (kernel.smooth or space.period) and bool(force[1] > force[0])
        if space.is_bounded_line:
            term.pair_width = _narrowest(function, space, noise)
    return term


def _at_each_pair(function: Pointwise, space: Space, probes: Array) -> Direct:
    if space.is_box:
        return OnRectangle(function, space, probes)
    if isinstance(space, Ball | Euclidean) or space.is_bounded_line:
        return MaybeRadial(function, space, probes)
    return Direct(function, space)


def _slices(U: Callable[[Array, Array], Array], space: Space) -> dict[float, Any]:
    """U(., y) for one y near an end, which sees nearly every distance, and one inside."""
    low, high = space.ends
    others = low + (high - low) * np.array([0.0137, 0.6180])
    return {y: lambda x, y=y: U(x, np.full(x.shape, y)) for y in others.tolist()}


def _is_plain(U: Callable[[Array, Array], Array], space: Space, noise: Noise | None) -> bool:
    """Whether two slices and the diagonal are free of features that a series would step over."""
    lines = [*_slices(U, space).values(), lambda x: U(x, x)]
    return all(is_plain(denoised(line, noise, *space.ends), *space.ends) for line in lines)


def _narrowest(U: Callable[[Array, Array], Array], space: Space, noise: Noise | None) -> float:
    """The width of the narrowest feature of those slices that is well off the diagonal."""
    widths = [np.inf]
    for y, line in _slices(U, space).items():
        with contextlib.suppress(ValueError):
            features = features_of(survey(denoised(line, noise, *space.ends), *space.ends, "U"))
            widths += [
                *features.widths[
                    np.abs(space.log(features.places, np.array(y))) > 10 * features.widths
                ]
            ]
    return float(min(widths))


def _require_symmetric_and_finite(
    U: Callable[[Array, Array], Array], x: Array, y: Array, noise: Noise | None
) -> None:
    forth, back = U(x, y), U(y, x)
    allowed = 1e-9 * np.abs(forth).max() + 1e-14 + allowance(noise, forth)
    if (gap := np.abs(forth - back)).max() > allowed:
        k = gap.argmax()
        raise ValueError(
            f"U must be symmetric, but U(x, y) = {forth[k]:.6g} and U(y, x) = {back[k]:.6g} at "
            f"x = {x[k]}, y = {y[k]}. Use (U(x, y) + U(y, x)) / 2."
        )
    try:
        with np.errstate(all="ignore"):
            finite = bool(np.isfinite(U(x, x)).all())
    except (ZeroDivisionError, ValueError):  # As from math.log(0).
        finite = False
    if not finite:
        raise ValueError(
            "U(x, x) must be finite, because an atom interacts with itself. For a singular kernel "
            "use terms=[wgf.terms.Power(k, strength)] or wgf.terms.Radial(W), which average it "
            "over cells. Soften it only if you mean a finite core."
        )


def _holds_on_the_diagonal(gradient: Any, kernel: Direct, x: Array) -> bool:
    """Whether a user's gradient is right where x = y. Differences give no force there at a kink."""
    found = [kernel.field(x[k : k + 1], np.ones(1)).gradient[0] for k in range(len(x))]
    try:
        with np.errstate(all="ignore"):
            given = [gradient(p, p) for p in x]
    except ZeroDivisionError:
        return False
    tangent = lambda v: kernel.space.tangent(x, np.array(v, dtype=float))
    return bool(
        np.allclose(tangent(given), tangent(found), atol=1e-3 if kernel.function.noise else 1e-6)
    )


def _is_smooth(kernel: Direct, source: Array, other: Array) -> bool:
    """Whether the force is continuous where a point passes through the source."""
    space = kernel.space
    nudge = (1e-3 if kernel.function.noise else 1e-6) * space.log(source, other)
    near = np.concatenate([space.exp(source, nudge), space.exp(source, -nudge), other])
    force = space.tangent(near, kernel.field(source, np.ones(1), near).gradient)
    return bool(np.abs(force[0] - force[1]).max() <= 1e-2 * np.abs(force).max() + 1e-4)
