"""The quadratic flow in py-pde: its compiled operators, under its SciPy stepper with LSODA."""

from collections.abc import Callable
from functools import cache

import numba
import numpy as np
import pde

from benchmarks.inputs import Array
from benchmarks.quadratic import END, WALL, T, exact_masses
from benchmarks.worker import Job

Rate = Callable[[Array, float], Array]


@cache
def _rate(cells: int) -> Rate:
    """Compiled once for each grid. No mass comes near the walls, so it is held at 0 there."""
    grid = pde.CartesianGrid([(-WALL, WALL)], cells)
    laplace = grid.make_operator("laplace", {"value": 0}, backend="numba")
    derivative = grid.make_operator("d_dx", {"value": 0}, backend="numba")
    x = grid.axes_coords[0]
    return numba.njit(lambda m, t: T * laplace(m) + derivative((2 * x - np.sum(x * m)) * m))


class _Flow(pde.PDEBase):
    def evolution_rate(self, state: pde.ScalarField, t: float = 0) -> pde.ScalarField:
        return pde.ScalarField(state.grid, _rate(len(state.data))(state.data, t))

    def make_evolution_rate(self, state: pde.ScalarField, backend: object) -> Rate:
        return _rate(len(state.data))


def job(cells: int, tolerance: float) -> Job:
    grid = pde.CartesianGrid([(-WALL, WALL)], cells)
    limits = {"rtol": tolerance, "atol": tolerance * 2 * WALL / cells}
    solver = pde.ScipySolver(_Flow(), backend="numba", method="LSODA", lband=1, uband=1, **limits)
    stepper = solver.make_stepper(pde.ScalarField(grid))

    def solve() -> Array:
        state = pde.ScalarField(grid, exact_masses(cells, 0))
        stepper(state, 0.0, END)
        return state.data

    return solve
