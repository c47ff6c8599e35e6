"""Users' V and U, called point by point: traced or compiled if they can be, or as they are."""

import warnings
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf._base.functions import elementwise
from wgf._base.jit import uncached
from wgf._base.threads import run_tasks, spans
from wgf._base.tracing import succeeds, uses_jax
from wgf.geometry.domain import confined, near_an_edge
from wgf.geometry.space import Space, dot, per_point
from wgf.geometry.spaces import Sphere
from wgf.kernels.base import Factors, Field, PairKernel
from wgf.kernels.batches import batched
from wgf.kernels.compiling import compiled, far_and_wide, gives_floats, has_integer_power
from wgf.kernels.differences import derivatives, first_step, gradients, partials, settled
from wgf.kernels.noise import noise_of
from wgf.kernels.traced import TracedPairs
from wgf.numerics.hermite import panel_rule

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


@register_jitable
def _moved(point: Array, k: int, value: float, unit: Array) -> Array:
    """The point with another value of one coordinate; on a sphere, scaled back onto it."""
    point[k] = value
    if not len(unit):
        return point
    total = 0.0
    for x in point:
        total += x * x
    for n in range(len(point)):
        unit[n] = point[n] * (1 / np.sqrt(total))
    return unit


def _vector_sums(
    f: Any, g: Any, x: Array, y: Array, w: Array, values: Array, slopes: Array, sphere: bool
) -> None:
    """The same for points with several coordinates."""
    unit = np.empty(x.shape[1] if sphere else 0)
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
                    ahead = f(_moved(point, k, centre + h, unit), other)
                    near = (ahead - f(_moved(point, k, centre - h, unit), other)) / (2 * h)
                    far = f(_moved(point, k, centre + 2 * h, unit), other)
                    far = (far - f(_moved(point, k, centre - 2 * h, unit), other)) / (4 * h)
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


@lru_cache(64)
def _compiled_ignoring_other(function: Any) -> Any:
    return uncached(_ignoring_other(function))


def _batch_matrix(many: Any, f: Any, x: Array, y: Array, out: Array) -> None:
    for rows in spans(len(x), 1 + 2**18 // len(y)):
        points = np.repeat(x[rows], len(y), axis=0)
        try:
            out[rows] = many(points, np.resize(y, (len(points), *y.shape[1:]))).reshape(-1, len(y))
        except (TypeError, ValueError):  # It branches on the time, so it wants one.
            for j in range(len(y)):
                out[rows, j] = many(x[rows], y[j])


class Pointwise:
    """A function f(x, y) and its gradient in x, which are called within the space alone.

    y is the `second` argument: a ``"point"``, a ``"time"``, or None if there is none, and then y
    is ignored.

    Attributes
    ----------
    compiled, batched
        Whether numba has it, and else whether one call takes many vectors.
    traced
        Its form for JAX, if it is written with that. It then counts as batched.
    noise
        That of its values, if it computes in single precision.
    """

    def __init__(
        self, function: Any, gradient: Any, space: Space, probes: Array, second: str | None = None
    ) -> None:
        self.space, self.paired = space, second == "point"
        others = np.zeros(len(probes)) if second == "time" else probes
        self.traced: TracedPairs | None = None
        if uses_jax(function):
            traced = TracedPairs(function, second)
            if succeeds(partial(traced.sums, probes, others[:1], np.ones(1))):
                self.traced, self.compiled, self.batched, self.noise = traced, False, True, None
                return
        f, g = (_ignoring_other(h) if h and not second else h for h in (function, gradient))
        on_line = probes.ndim == 1
        plain: tuple[Any, ...] = f, g, _vector_sums, _matrix
        if on_line:
            f, g = (h and elementwise(h, probes, others[::-1]) for h in (f, g))
            plain = f, g, _array_sums, _array_matrix
        self.function, self.gradient, self._sums, self._matrix = plain
        self.compiled, wide = False, far_and_wide(space, probes)
        self.matrix(probes, others)
        try:
            expected = self.matrix(wide, others[:2])
        except (ArithmeticError, LookupError, ValueError):  # It is defined near the start alone.
            wide, expected = probes, self.matrix(probes, others[:2])
        faithful = lambda: np.allclose(self.matrix(wide, others[:2]), expected, equal_nan=True)
        self.batched, self.noise = False, None
        try:
            if not on_line and (many := batched(function)):
                many = many if second else _ignoring_other(many)
                self._matrix = partial(_batch_matrix, many)
                self.batched = faithful()
            else:
                self.compiled = self._compile(function, gradient, second, probes, others, faithful)
        except Exception:  # numba and JAX report what they cannot take in many ways.
            self.compiled = False
        if not (self.compiled or self.batched):
            self.function, self.gradient, self._sums, self._matrix = plain
        apart = lambda x: self.pairs(
            x, np.resize(np.roll(others, 3, 0), (len(x), *others.shape[1:]))
        )
        alone = lambda x: self.matrix(x, others[:1])[:, 0]
        self.noise = noise_of(apart if self.paired and not self.batched else alone, space, probes)

    @property
    def quick(self) -> bool:
        """Whether many points cost far less than a Python call for each."""
        return self.compiled or self.batched

    def _compile(
        self, function: Any, gradient: Any, second: Any, x: Array, y: Array, faithful: Any
    ) -> bool:
        """Take numba's forms of the functions, and say whether they mean the same."""
        # The filters are the process's. numba changes them under this lock too.
        with global_compiler_lock, warnings.catch_warnings(action="ignore"):
            own = [h and compiled(h) for h in (function, gradient)]
            self.function, self.gradient = (
                h and (h.function if second else _compiled_ignoring_other(h.function)) for h in own
            )
            self._sums = _compiled_loop(_line_sums if x.ndim == 1 else _vector_sums)
            self._matrix = _compiled_loop(_matrix)
            same = faithful()
            if gradient is not None or not gives_floats(self.function):
                # The loop may refuse these. With no points, this only compiles it.
                nothing = x[:0], y, np.ones(0), np.ones(0), x[:0], *(False,) * (x.ndim - 1)
                self._sums(self.function, self.gradient, *nothing)
            parts = [part for h in own if h for part in h.parts]
            return same and not any(map(has_integer_power, parts))

    def _inside(self, x: Array, y: Array) -> tuple[Array, Array]:
        x, y = confined(self.space, x), confined(self.space, y) if self.paired else y
        return np.ascontiguousarray(x), np.ascontiguousarray(y)

    def matrix(self, x: Array, y: Array) -> Array:
        """The function at each pair."""
        if self.traced:
            return self.traced.matrix(*self._inside(x, y))
        out = np.empty((len(x), len(y)))
        with np.errstate(all="ignore"):
            self._matrix(self.function, *self._inside(x, y), out)
        return out

    def pairs(self, x: Array, y: Array) -> Array:
        """The function between each row of x and the same row of y."""
        if self.traced:
            return self.traced.pairs(*self._inside(x, y))
        if x.ndim == 1 and not self.compiled:
            return self.function(*self._inside(x, y))
        out, loop = np.empty(len(x)), _compiled_loop(_pairs) if self.compiled else _pairs
        with np.errstate(all="ignore"):
            loop(self.function, *self._inside(x, y), out)
        return out

    def sums(self, x: Array, y: Array, w: Array, given: bool = True) -> tuple[Array, Array]:
        """Weighted sums over y of the function and its gradient; by differences unless `given`."""
        x, y = self._inside(x, y)
        if self.traced:
            values, slopes = self.traced.sums(x, y, w)
            # At the tip of a cone JAX gives NaN, and differences give the mean of the sides.
            tips = np.isnan(slopes.reshape(len(x), -1).sum(1)) & np.isfinite(values)
            if tips.any():
                slopes[tips] = self._summed(x[tips], y, w)[1]
            return values, slopes
        g = self.gradient if given else None
        if g is None and (self.batched or self.noise):
            return self._summed(x, y, w)
        if g is not None or isinstance(self.space, Sphere):
            return self._loop_sums(g, x, y, w)
        near = near_an_edge(self.space, x, 2 * first_step(np.abs(x).max(initial=0.0)))
        if not near.any():
            return self._loop_sums(g, x, y, w)
        values, slopes = np.empty(len(x)), np.empty(x.shape)
        values[~near], slopes[~near] = self._loop_sums(g, x[~near], y, w)
        for rows in np.array_split(np.flatnonzero(near), 1 + near.sum() * y.size // 2**18):
            values[rows], slopes[rows] = self._at_an_edge(x[rows], y, w)
        return values, slopes

    def _loop_sums(self, g: Any, x: Array, y: Array, w: Array) -> tuple[Array, Array]:
        values, slopes = np.zeros(len(x)), np.zeros(x.shape)
        f, more = self.function, (isinstance(self.space, Sphere),) * (x.ndim - 1)
        task = lambda rows: self._sums(f, g, x[rows], y, w, values[rows], slopes[rows], *more)
        with np.errstate(all="ignore"):
            blocks = spans(len(x), max(16, 2**16 // len(y)))
            list(run_tasks(task, blocks) if self.compiled else map(task, blocks))
        return values, slopes

    def _summed(self, x: Array, y: Array, w: Array) -> tuple[Array, Array]:
        """The sum first, and then its differences."""

        def total(at: Array) -> Array:
            blocks = spans(len(at), 1 + 2**20 // len(y))
            return np.concatenate([np.einsum("ij,j", self.matrix(at[k], y), w) for k in blocks])

        return total(x), gradients(total, x, self.space, self.noise)

    def _at_an_edge(self, x: Array, y: Array, w: Array) -> tuple[Array, Array]:
        """Where the loops' differences would leave the space.

        One side of a kink would push an atom off itself. But U is symmetric, so where x = y its
        gradient is half that of U(x, x).
        """
        points = np.repeat(x, len(y), axis=0)
        others = np.resize(y, (len(points), *y.shape[1:]))
        same = np.zeros(len(points), bool)
        if self.paired:
            same = (points == others).reshape(len(points), self.space.size).all(1)

        def f(at: Array, rows: Array) -> Array:
            if not self.paired:
                return self.matrix(at, y[:1])[:, 0]
            partners = np.where(per_point(same[rows], at), at, others[rows])
            return self.pairs(at, partners) / (1 + same[rows])

        slopes = partials(f, points, self.space).reshape(len(x), len(y), *x.shape[1:])
        return np.einsum("ij,j", self.matrix(x, y), w), np.einsum("ij...,j->i...", slopes, w)


class Direct(PairKernel):
    """U, called at each pair of points."""

    pairwise = True

    def __init__(self, function: Pointwise, space: Space) -> None:
        self.function, self.space, self._warned = function, space, False

    def matrix(self, points: Array, others: Array) -> Array:
        return self.function.matrix(points, others)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        y = sources
        if not (self.function.quick or self._warned) and y.ndim > 1 and len(y) >= _MANY_ATOMS:
            self._warned = True
            warn(_IN_PYTHON, UserWarning)
        psi, gradient = self.function.sums(y if points is None else points, y, weights)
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
            means = laws @ self.matrix(centres[i : i + 1], x + width * r)[0]
            others = (i + offsets) % count if self.space.period else i + offsets
            inside = (others >= 0) & (others < count)
            matrix[i, others[inside]] = means[inside]
        matrix += matrix.T.copy()
        matrix /= 2
