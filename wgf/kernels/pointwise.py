"""Users' V and U, called point by point: compiled if numba can, and as they are if not."""

import warnings
from functools import cache
from typing import Any

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf._base.functions import elementwise
from wgf._base.jit import uncached
from wgf._base.threads import run_tasks, spans
from wgf.geometry.space import Space, dot
from wgf.kernels.base import Factors, Field, PairKernel
from wgf.kernels.compiling import compiled, far_and_wide, has_integer_power
from wgf.kernels.differences import derivatives, first_step, settled
from wgf.special.hermite import panel_rule

_MANY_ATOMS = 20
_IN_PYTHON = (
    "numba cannot compile U, so Python calls it for every pair of atoms, which is about a hundred "
    "times as slow. Write it with arithmetic, math and simple NumPy functions; or use "
    "wgf.terms.Radial for a function of the distance, wgf.terms.DotProduct for one of <x, y>, or "
    "wgf.terms.Fit for a sum over features. Giving its gradient saves most of the calls."
)


def _line_sums(f: Any, g: Any, x: Array, y: Array, w: Array, values: Array, slopes: Array) -> None:
    """Sum w[j] f(x[i], y[j]) over j, and its derivative in x: from g, or else by differences."""
    for i in range(len(x)):
        point, first = x[i], first_step(abs(x[i]))
        for j in range(len(y)):
            other, slope = y[j], 0.0
            values[i] += w[j] * f(point, other)
            if g is not None:
                slope = g(point, other)
            else:
                h = first
                while True:
                    ahead, behind = f(point + h, other), f(point - h, other)
                    near = (ahead - behind) / (2 * h)
                    far = (f(point + 2 * h, other) - f(point - 2 * h, other)) / (4 * h)
                    slope = near + (near - far) / 3
                    if settled(near, far, abs(ahead) + abs(near * point), h, first):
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
                centre = point[k]
                h = first = first_step(abs(centre))
                while True:
                    point[k] = centre + h
                    ahead = f(point, other)
                    point[k] = centre - h
                    near = (ahead - f(point, other)) / (2 * h)
                    point[k] = centre + 2 * h
                    far = f(point, other)
                    point[k] = centre - 2 * h
                    far = (far - f(point, other)) / (4 * h)
                    if settled(near, far, abs(ahead) + abs(near * centre), h, first):
                        break
                    h /= 8
                point[k] = centre
                slopes[i, k] += w[j] * (near + (near - far) / 3)


def _matrix(f: Any, x: Array, y: Array, out: Array) -> None:
    for i in range(len(x)):
        for j in range(len(y)):
            out[i, j] = f(x[i], y[j])


def _pairs(f: Any, x: Array, y: Array, out: Array) -> None:
    for i in range(len(x)):
        out[i] = f(x[i], y[i])


def _array_sums(f: Any, g: Any, x: Array, y: Array, w: Array, values: Array, slopes: Array) -> None:
    """`_line_sums` for functions that numba cannot compile, on whole arrays of pairs."""
    point, other = (grid.ravel() for grid in np.meshgrid(x, y, indexing="ij"))
    values += f(point, other).reshape(len(x), -1) @ w
    by_differences = lambda: derivatives(lambda at, rows: f(at, other[rows]), point)
    slope = by_differences() if g is None else g(point, other)
    slopes += slope.reshape(len(x), -1) @ w


def _array_matrix(f: Any, x: Array, y: Array, out: Array) -> None:
    out[:] = f(*np.meshgrid(x, y, indexing="ij"))


_compiled_loop = cache(uncached)


def _ignoring_other(function: Any) -> Any:
    return lambda x, _: function(x)


class Pointwise:
    """A function f(x, y) and its gradient in x, which are tried at `probes` and `others`.

    y is a second point or a time. Without `others` it is a function of x alone, and ignores y.
    """

    def __init__(
        self, function: Any, gradient: Any, probes: Array, others: Array | None = None
    ) -> None:
        arity, others = (1, probes) if others is None else (2, others)
        f, g = (_ignoring_other(h) if h and arity == 1 else h for h in (function, gradient))
        on_line = probes.ndim == 1
        plain: tuple[Any, ...] = f, g, _vector_sums, _matrix
        if on_line:
            f, g = (h and elementwise(h, probes, others[::-1]) for h in (f, g))
            plain = f, g, _array_sums, _array_matrix
        self.function, self.gradient, self._sums, self._matrix = plain
        self.compiled, wide = False, far_and_wide(probes)
        self.matrix(probes, others)
        try:
            expected = self.matrix(wide, others[:2])
        except (ArithmeticError, ValueError):  # It is defined near the start alone.
            wide, expected = probes, self.matrix(probes, others[:2])
        try:
            # The filters are the process's. numba changes them under this lock too.
            with global_compiler_lock, warnings.catch_warnings(action="ignore"):
                made: dict[Any, Any] = {}
                own = [h and compiled(h, made) for h in (function, gradient)]
                self.function, self.gradient = (
                    uncached(_ignoring_other(h)) if h and arity == 1 else h for h in own
                )
                self._sums = _compiled_loop(_line_sums if on_line else _vector_sums)
                self._matrix = _compiled_loop(_matrix)
                self.sums(probes, others, np.ones(len(probes)))
                same = np.allclose(self.matrix(wide, others[:2]), expected, equal_nan=True)
                self.compiled = same and not any(map(has_integer_power, made.values()))
        except Exception:  # numba reports what it cannot compile in many ways.
            self.compiled = False
        if not self.compiled:
            self.function, self.gradient, self._sums, self._matrix = plain

    def matrix(self, x: Array, y: Array) -> Array:
        """The function at each pair."""
        out = np.empty((len(x), len(y)))
        with np.errstate(all="ignore"):
            self._matrix(self.function, np.ascontiguousarray(x), np.ascontiguousarray(y), out)
        return out

    def pairs(self, x: Array, y: Array) -> Array:
        """The function between each row of x and the same row of y."""
        out, loop = np.empty(len(x)), _compiled_loop(_pairs) if self.compiled else _pairs
        with np.errstate(all="ignore"):
            loop(self.function, np.ascontiguousarray(x), np.ascontiguousarray(y), out)
        return out

    def sums(self, x: Array, y: Array, w: Array, given: bool = True) -> tuple[Array, Array]:
        """Weighted sums over y of the function and its gradient; by differences unless `given`."""
        x, y = np.ascontiguousarray(x), np.ascontiguousarray(y)
        values, slopes = np.zeros(len(x)), np.zeros(x.shape)
        f, g = self.function, self.gradient if given else None
        task = lambda rows: self._sums(f, g, x[rows], y, w, values[rows], slopes[rows])
        with np.errstate(all="ignore"):
            blocks = spans(len(x), max(16, 2**16 // len(y)))
            list(run_tasks(task, blocks) if self.compiled else map(task, blocks))
        return values, slopes


class Direct(PairKernel):
    """U, called at each pair of points."""

    pairwise = True

    def __init__(self, function: Pointwise, space: Space) -> None:
        self.function, self.space, self._warned = function, space, False

    def matrix(self, points: Array, others: Array) -> Array:
        return self.function.matrix(self.space.wrap(points), self.space.wrap(others))

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        y = self.space.wrap(sources)
        if not (self.function.compiled or self._warned) and y.ndim > 1 and len(y) >= _MANY_ATOMS:
            self._warned = True
            warn(_IN_PYTHON, UserWarning)
        psi, gradient = self.function.sums(
            y if points is None else self.space.wrap(points), y, weights
        )
        return Field(dot(weights, psi) / 2 if points is None else np.nan, psi, gradient)

    def factors(self, edges: Array) -> Factors:
        """Gauss nodes meet on the diagonal, so a U that is sharp there is averaged with care."""
        factors, width = super().factors(edges), edges[1] - edges[0]
        centres = (edges[1:] + edges[:-1]) / 2
        middle = centres[len(centres) // 2 :][:1]
        at, near, far = self.matrix(middle, middle - width * np.array([0, 1e-3, 0.5]))[0]
        if abs(near - at) > 0.02 * abs(far - at) + 1e-12 * abs(at):
            self._average_near_pairs(factors.right, centres, width)
        return factors

    def _average_near_pairs(self, matrix: Array, centres: Array, width: float) -> None:
        """The distance between points of two cells has a triangular law. Panels halve toward 0."""
        half, weights = panel_rule(np.concatenate([[0], 0.5 ** np.arange(40.0, -1, -1), [2, 3]]))
        r, weights, count = np.append(-half, half), np.tile(weights, 2), len(centres)
        offsets = np.arange(-2, 3)
        laws = weights * np.maximum(1 - np.abs(r - offsets[:, None]), 0)
        for i, x in enumerate(centres):
            means = laws @ self.matrix(centres[i : i + 1], self.space.retract(x + width * r))[0]
            others = (i + offsets) % count if self.space.period else i + offsets
            inside = (others >= 0) & (others < count)
            matrix[i, others[inside]] = means[inside]
        matrix += matrix.T.copy()
        matrix /= 2
