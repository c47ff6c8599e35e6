"""The potential energy, int V d(rho)."""

import contextlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev
from numpy.typing import ArrayLike

from wgf._base.checks import Array
from wgf._base.functions import elementwise
from wgf._base.precision import adopted
from wgf._base.tracing import Elementwise
from wgf.geometry.domain import confined
from wgf.geometry.mesh import cell_nodes
from wgf.geometry.space import Space
from wgf.kernels.batches import of_a_point
from wgf.kernels.noise import allowance, denoised, noise_of
from wgf.kernels.pointwise import Pointwise
from wgf.kernels.recurrence import Basis
from wgf.numerics.piecewise import Piecewise, typical_size
from wgf.scans.features import features_of
from wgf.scans.survey import survey
from wgf.terms import probing
from wgf.terms.functional import Functional, OneBody
from wgf.terms.image import Image, as_values
from wgf.terms.obstacle import Obstructed, obstacle_points
from wgf.terms.term import Term


class Potential(Term):
    """F = int V d(rho), whose first variation is V.

    Parameters
    ----------
    V
        A function of one point: a number on a one-dimensional space, and a vector otherwise.
        On a bounded space it may be ``inf`` in places, which are then obstacles. There it may
        also be an array, with an axis for each coordinate, of the values at the centres of even
        cells. They are interpolated smoothly, and a cell whose value is ``inf`` is an obstacle.
    gradient
        Its gradient, which is checked against it. It saves time in several dimensions.
    """

    convex, pairwise = True, False

    def __init__(
        self, V: Callable[..., Any] | ArrayLike, gradient: Callable[..., Any] | None = None
    ) -> None:
        probing.require_function("The gradient of V", gradient, optional=True)
        self._V, self._gradient = as_potential(V), gradient

    def value(self, points: Array, weights: Array) -> float:
        return float(weights @ self.variation(points, points, weights))

    def variation(self, at: Array, points: Array, weights: Array) -> Array:
        if not callable(self._V):
            raise ValueError(
                "An array has values only on a problem's space. Use problem.V(points)."
            )
        return np.array([self._V(x) for x in at], dtype=np.float64).reshape(len(at))

    def _on_space(self, space: Space, probes: Array) -> OneBody:
        return one_body(self._V, self._gradient, space, probes, "Potential's gradient")


def as_potential(V: Any) -> Any:
    """Check a user's V, which is a function or an array."""
    return V if callable(V) else as_values(V)


def one_body(V: Any, gradient: Any, space: Space, probes: Array, label: str) -> OneBody:
    """Check V, and give it its fastest faithful form. `label` names the gradient in errors."""
    if not callable(V):
        if gradient is not None:
            raise ValueError(
                f"{label} is given, but V is an array, which needs none. Leave it out."
            )
        return _from_array(Image(V, space))
    V, gradient = of_a_point(V, probes[0]), adopted(gradient, probes[0])
    probing.require_takes_points("V(x)", V, probes[:1])
    term: Tabulated | Obstructed | _Direct
    if space.is_bounded_line:
        function = elementwise(V, probes)
        noise = noise_of(function, space, probes)
        probing.require_periodic("V", function, space, probes, noise)
        if len(inside := obstacle_points(function, space, 4096)):
            term = Obstructed(function, space, inside)
        else:
            clean = denoised(function, noise, *space.ends, periodic=bool(space.period))
            term = Tabulated(clean, space)
            if isinstance(function, Elementwise) and term.smooth:
                term.exact = function
    else:
        values = np.array([V(x) for x in probes], dtype=float)
        closed = (values == np.inf) & (space.is_box and space.size == 2)
        probing.require_numbers("V", np.where(closed, 0.0, values), probes)
        pointwise = Pointwise(V, gradient, space, probes)
        function, noise = lambda x: pointwise.matrix(x, probes[:1])[:, 0], pointwise.noise
        probing.require_periodic("V", function, space, probes, noise)
        term = _Direct(pointwise, space, probes)
        if space.is_box and space.size == 2:  # Only there are the doors between obstacles found.
            inside = obstacle_points(function, space, 1024 if pointwise.quick else 200)
            term = Obstructed(function, space, inside) if len(inside) else term
        term.in_python = not pointwise.quick
    if term.obstacles:
        probes = probes[np.isfinite(term.V(probes))]
    if gradient is not None and len(probes):
        given, found = [gradient(x) for x in probes], term.own_gradient(probes)
        probing.require_gradient(label, "V", given, found, probes, space, noise is not None)
    return term


def _from_array(image: Image) -> OneBody:
    if image.closed.any():
        return Obstructed(image.with_obstacles, image.space, image.obstacle_points())
    return Tabulated(image.table(), image.space) if image.space.size == 1 else _Interpolated(image)


class _Interpolated(OneBody):
    """V from an array, in several dimensions."""

    def __init__(self, image: Image) -> None:
        self.image, self.magnitude = image, float(np.abs(image.values).min())

    def unscanned(self) -> list[Functional]:
        return [self]

    def V(self, points: Array) -> Array:
        return self.image(points)

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        return self.image(points), self.image.gradient(points)


class Tabulated(OneBody):
    """A piecewise smooth V on a bounded line, as a piecewise polynomial."""

    #: The V itself, if JAX has its derivative.
    exact: Elementwise | None = None

    def __init__(self, V: Callable[[Array], Array] | Piecewise, space: Space) -> None:
        self.table = V if isinstance(V, Piecewise) else survey(V, *space.ends, "V")
        self.space = space
        if len(jumps := self.table.jumps):
            raise ValueError(
                f"V jumps or is infinite at {jumps[0]:.6g}, so it has no gradient there. "
                "Smooth it, or end the interval there."
            )
        self.magnitude = float(np.abs(self.table.powers).sum(1).min())
        self.features = features_of(self.table, bool(space.period))
        self.smooth = not len(self.features.kinks)

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        if self.exact:
            return self.exact.with_derivative(confined(self.space, points))
        return self.table(self.space.wrap(points))

    def own_gradient(self, points: Array) -> Array:
        """The gradient from the values of V alone."""
        return self.evaluate(points)[1]

    def relaxed(self) -> Functional:
        return self._as_one_series

    @cached_property
    def _as_one_series(self) -> Functional:
        """One Chebyshev series, which vectorises, if a short one has the gradient everywhere."""
        x = cell_nodes(self.table.edges)[0].ravel()
        slopes, ends = self.table(x)[1], self.space.ends
        for count in (8, 16, 32) if self.smooth else ():
            series = Chebyshev.interpolate(self.V, count - 1, ends)
            allowed = 1e-7 * (np.abs(slopes) + typical_size(np.abs(slopes)))
            if (np.abs(series.deriv()(x) - slopes) <= allowed).all():
                return _Series(self, series.coef)
        return self


class _Series(OneBody):
    """A table of V, with its gradient from a Chebyshev series."""

    def __init__(self, table: Tabulated, series: Array) -> None:
        self.table, self.series = table, series
        self.magnitude, self.features = table.magnitude, table.features
        self.basis = Basis(2, len(series), table.space.ends)

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        return self.table.evaluate(points)

    def gradient(self, sources: Array, weights: Array) -> Array:
        return self.basis.series(self.table.space.wrap(sources), self.series, derivative=True)


class _Direct(OneBody):
    """V, called at each point."""

    def __init__(self, function: Pointwise, space: Space, probes: Array) -> None:
        self.function, self.space = function, space
        self.jitter = allowance(function.noise, self.V(probes))
        if space.size == 1:
            self._chart(probes)

    def _chart(self, probes: Array) -> None:
        """Find the features on the widest window around the start on which V can be tabulated."""
        V = lambda x: self.function.matrix(x, probes[:1])[:, 0]
        for reach in max(np.ptp(probes), 1.0) * np.array([30, 4, 0.5]):
            low, high = np.clip([probes.min() - reach, probes.max() + reach], *self.space.walls)
            with contextlib.suppress(ArithmeticError, ValueError):
                clean = denoised(V, self.function.noise, low, high)
                self.features = features_of(survey(clean, low, high, "V"))
                self.smooth = not (self.features.turns > 0).any()
                return

    def unscanned(self) -> list[Functional]:
        return [self]

    def V(self, points: Array) -> Array:
        return self.function.matrix(points, points[:1])[:, 0]

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        return self.function.sums(points, points[:1], np.ones(1))

    def own_gradient(self, points: Array) -> Array:
        """The gradient from the values of V alone."""
        return self.function.sums(points, points[:1], np.ones(1), given=False)[1]
