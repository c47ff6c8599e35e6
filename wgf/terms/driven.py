"""A potential that changes with time."""

import contextlib
import copy
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base.checks import Array
from wgf._base.schedule import as_breaks
from wgf._base.threads import spans
from wgf._base.tracing import uses_jax
from wgf.geometry.domain import confined
from wgf.geometry.measures import Density
from wgf.geometry.mesh import cell_nodes, centres
from wgf.geometry.space import Space, dot
from wgf.kernels.batches import of_a_point
from wgf.kernels.differences import gradients
from wgf.kernels.noise import allowance, noise_of
from wgf.kernels.pointwise import Pointwise
from wgf.terms import probing
from wgf.terms.functional import CellForm, Functional, OneBody
from wgf.terms.term import Term


class Driven(Term):
    """F = int V(x, t) d(rho). It does work on the measure at the rate int dV/dt d(rho).

    Parameters
    ----------
    V
        A function of one point and the time. It may jump in time, but not in space.
    breaks
        Times at which V may jump. Steps land on them, so no pulse between two is too short.
    """

    convex, driven, pairwise = True, True, False

    def __init__(self, V: Callable[..., Any], breaks: ArrayLike = ()) -> None:
        probing.require_function("V", V)
        self._V, self.breaks = V, as_breaks(breaks)

    def value(self, points: Array, weights: Array, time: float = 0.0) -> float:
        return float(weights @ self.variation(points, points, weights, time))

    def variation(self, at: Array, points: Array, weights: Array, time: float = 0.0) -> Array:
        return np.array([self._V(x, time) for x in at], dtype=np.float64)

    def _on_space(self, space: Space, probes: Array) -> OneBody:
        V = of_a_point(self._V, probes[0], 0.0)
        probing.require_takes_points("V(x, t)", lambda x: V(x, 0.0), probes[:1])
        return _AtTime(V, space, probes)


class _AtTime(OneBody):
    """V(., time). On a line it gets whole arrays of points, if it takes them."""

    driven, time = True, 0.0

    def __init__(self, V: Callable[..., Any], space: Space, probes: Array) -> None:
        self.function, self.space, self.pointwise = V, space, None
        if uses_jax(V) or not (space.size == 1 and self._takes_arrays(probes)):
            probing.require_numbers("V", [V(x, 0.0) for x in probes], probes)
            self.pointwise = Pointwise(V, None, space, probes, "time")
            self.in_python = not self.pointwise.quick
        self.magnitude = float(np.abs(probing.require_numbers("V", self.V(probes), probes)).min())
        self.noise = self.pointwise.noise if self.pointwise else noise_of(self.V, space, probes)
        self.jitter = allowance(self.noise, self.V(probes))
        probing.require_periodic("V", self.V, space, probes, self.noise)
        self.smooth = probing.is_smooth("V", self.V, space, probes, self.noise)

    def _takes_arrays(self, x: Array) -> bool:
        try:
            together = np.zeros(len(x)) + self.function(x, 0.0)
        except Exception:  # Any failure on an array means that it wants numbers.
            return False
        try:
            apart = [self.function(point, 0.0) for point in x]
        except Exception:  # It wants arrays.
            return True
        return bool(np.allclose(together, apart, rtol=1e-6, equal_nan=True))

    def _inside(self, x: Array) -> Array:
        if self.pointwise is not None:
            return self.pointwise.matrix(x, np.array([self.time]))[:, 0]
        with np.errstate(all="ignore"):
            try:
                return np.zeros(len(x)) + self.function(x, self.time)
            except (TypeError, ValueError):  # At this time it takes a branch that wants numbers.
                return np.array([self.function(point, self.time) for point in x], dtype=float)

    def at(self, time: float) -> "_AtTime":
        later = copy.copy(self)
        later.time = time if self.driven else self.time
        return later

    def unscanned(self) -> list[Functional]:
        return [self]

    def V(self, points: Array) -> Array:
        return self._inside(confined(self.space, points))

    def value(self, sources: Array, weights: Array) -> float:
        return dot(weights, self.V(sources))

    def over_time(self, sources: Array, weights: Array, times: Array) -> Array:
        x, values = confined(self.space, sources), np.empty(len(times))
        for rows in spans(len(times), max(1, 2**15 // len(x))):
            values[rows] = np.einsum("ij,j", self._table(x, times[rows]), weights)
        return values

    def _table(self, x: Array, times: Array) -> Array:
        """V with a row for each time. A scan of a run makes 100,000 rows, so this is lean."""
        if self.pointwise is not None:
            return self.pointwise.matrix(x, times).T
        table, V = np.empty((len(times), len(x))), self.function
        with np.errstate(all="ignore"):
            with contextlib.suppress(Exception):  # Any failure means that it wants one time.
                table[:] = V(x, times[:, None])
                if all(np.allclose(table[k], V(x, float(times[k])), 1e-12, 0) for k in (0, -1)):
                    return table
            for k, time in enumerate(times.tolist()):
                try:
                    table[k] = V(x, time)
                except (TypeError, ValueError):
                    table[k] = self.at(time)._inside(x)
        return table

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        if self.pointwise is not None:
            return self.pointwise.sums(points, np.array([self.time]), np.ones(1))
        return self.V(points), gradients(self._inside, points, self.space, self.noise)

    def on_grid(self, cells: Density) -> CellForm:
        # V is called afresh at each step, so it gets one point in a cell.
        points, shape = centres(cells.mesh.edges), cells.masses.shape
        return _linear(lambda time: self.at(time).V(points).reshape(shape))

    def on_cells(self, edges: Array) -> CellForm:
        nodes, shares = cell_nodes(edges)
        return _linear(lambda time: shares @ self.at(time).V(nodes.ravel()).reshape(nodes.shape))


def _linear(psi_at: Callable[[float], Array]) -> CellForm:
    """The form of a potential. A step reads it several times at each of its two ends."""
    at = lru_cache(3)(psi_at)
    return lambda masses, time: (dot(masses.ravel(), at(time).ravel()), at(time))
