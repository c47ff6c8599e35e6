"""Users' V and U, called point by point: compiled if numba can, and as they are if not."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba.extending import register_jitable

from wgf._base.checks import Array
from wgf._base.jit import uncached
from wgf._base.threads import run_tasks, spans
from wgf.geometry.spaces import Space
from wgf.potentials.base import Field, OneBody, Potential, dot

_FIRST_STEP = 2.0**-11
_LAST_STEP = 2.0**-36


@register_jitable
def _settled(near: float, far: float, size: float, h: float) -> bool:
    """Whether central differences over h and 2h agree, as they do away from a kink."""
    return h < _LAST_STEP or abs(near - far) <= 1e-6 * abs(near) + 4e-15 * size / h


def _line_sums(f: Any, g: Any, x: Array, y: Array, w: Array, values: Array, slopes: Array) -> None:
    """Sum w[j] f(x[i], y[j]) over j, and its derivative in x: from g, or else by differences."""
    for i in range(len(x)):
        point = x[i]
        for j in range(len(y)):
            other, slope = y[j], 0.0
            values[i] += w[j] * f(point, other)
            if g is not None:
                slope = g(point, other)
            else:
                h = _FIRST_STEP
                while True:
                    ahead, behind = f(point + h, other), f(point - h, other)
                    near = (ahead - behind) / (2 * h)
                    far = (f(point + 2 * h, other) - f(point - 2 * h, other)) / (4 * h)
                    slope = near + (near - far) / 3
                    if _settled(near, far, abs(ahead) + abs(near * point), h):
                        break
                    h /= 8
            slopes[i] += w[j] * slope


def _vector_sums(
    f: Any, g: Any, x: Array, y: Array, w: Array, values: Array, slopes: Array
) -> None:
    """The same for points with several coordinates."""
    for i in range(len(x)):
        point = x[i].copy()
        for j in range(len(y)):
            other = y[j]
            values[i] += w[j] * f(point, other)
            if g is not None:
                gradient = g(point, other)
                for k in range(len(point)):
                    slopes[i, k] += w[j] * gradient[k]
                continue
            for k in range(len(point)):
                centre, h = point[k], _FIRST_STEP
                while True:
                    point[k] = centre + h
                    ahead = f(point, other)
                    point[k] = centre - h
                    near = (ahead - f(point, other)) / (2 * h)
                    point[k] = centre + 2 * h
                    far = f(point, other)
                    point[k] = centre - 2 * h
                    far = (far - f(point, other)) / (4 * h)
                    if _settled(near, far, abs(ahead) + abs(near * centre), h):
                        break
                    h /= 8
                point[k] = centre
                slopes[i, k] += w[j] * (near + (near - far) / 3)


def _matrix(f: Any, x: Array, y: Array, out: Array) -> None:
    for i in range(len(x)):
        for j in range(len(y)):
            out[i, j] = f(x[i], y[j])


_compiled_loop = cache(uncached)


def _ignoring_other(function: Any) -> Any:
    return lambda x, _: function(x)


class Pointwise:
    """A function of one point or of two, and its gradient in the first."""

    def __init__(self, function: Any, gradient: Any, arity: int, probes: Array) -> None:
        adapt = _ignoring_other if arity == 1 else lambda f: f
        self.function, self.gradient = adapt(function), gradient and adapt(gradient)
        self._sums: Callable[..., None] = _line_sums if probes.ndim == 1 else _vector_sums
        self._matrix: Callable[..., None] = _matrix
        self.compiled = False
        plain = self.__dict__.copy()
        weights = np.ones(len(probes))
        expected = self.matrix(probes, probes)
        try:
            with warnings.catch_warnings(action="ignore"):
                jit = lambda f: uncached(getattr(f, "py_func", f))
                self.function = jit(adapt(jit(function)))
                self.gradient = gradient and jit(adapt(jit(gradient)))
                self._sums, self._matrix = _compiled_loop(self._sums), _compiled_loop(_matrix)
                self.sums(probes, probes, weights)
                self.compiled = np.allclose(self.matrix(probes, probes), expected, equal_nan=True)
        except Exception:  # numba reports what it cannot compile in many ways.
            self.compiled = False
        if not self.compiled:
            self.__dict__.update(plain)

    def matrix(self, x: Array, y: Array) -> Array:
        """The function at each pair."""
        out = np.empty((len(x), len(y)))
        with np.errstate(all="ignore"):
            self._matrix(self.function, np.ascontiguousarray(x), np.ascontiguousarray(y), out)
        return out

    def sums(self, x: Array, y: Array, w: Array, given: bool = True) -> tuple[Array, Array]:
        """Weighted sums over y of the function and its gradient; by differences unless `given`."""
        x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
        values, slopes = np.zeros(len(x)), np.zeros(x.shape)
        f, g = self.function, self.gradient if given else None
        task = lambda rows: self._sums(f, g, x[rows], y, w, values[rows], slopes[rows])
        with np.errstate(all="ignore"):
            run_tasks(task, spans(len(x), max(64, 2**15 // len(y)) if self.compiled else len(x)))
        return values, slopes


class DirectV(OneBody):
    """V, called at each point."""

    def __init__(self, function: Pointwise, space: Space) -> None:
        self.function, self.space = function, space

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        return self.function.sums(self.space._wrap(points), points[:1], np.ones(1))


class DirectU(Potential):
    """U, called at each pair of points."""

    pairwise, convex = True, False

    def __init__(self, function: Pointwise, space: Space, smooth: bool) -> None:
        self.function, self.space, self.smooth = function, space, smooth

    def V(self, points: Array) -> Array:
        return np.zeros(len(points))

    def U(self, points: Array, others: Array) -> Array:
        return self.function.matrix(self.space._wrap(points), self.space._wrap(others))

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        y = self.space._wrap(sources)
        psi, gradient = self.function.sums(
            y if points is None else self.space._wrap(points), y, weights
        )
        return Field(dot(weights, psi) / 2 if points is None else np.nan, psi, gradient)
