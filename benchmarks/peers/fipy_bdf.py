"""The quadratic flow in FiPy. Its own step is of first order, so this builds BDF2 from it."""

import fipy
import numpy as np

from benchmarks.inputs import Array
from benchmarks.quadratic import END, WALL, T, exact_masses
from benchmarks.worker import Job

_FLUXES = {
    "fitted": fipy.ExponentialConvectionTerm,
    "central": fipy.CentralDifferenceConvectionTerm,
}


def job(cells: int, flux: str, steps: int) -> Job:
    mesh = fipy.Grid1D(nx=cells, dx=2 * WALL / cells)
    x, faces = mesh.cellCenters.value[0] - WALL, mesh.faceCenters.value - WALL
    m, pull = fipy.CellVariable(mesh), fipy.FaceVariable(mesh, rank=1)
    equation = fipy.TransientTerm() == fipy.DiffusionTerm(T) + _FLUXES[flux](pull)
    solver = fipy.LinearLUSolver(tolerance=1e-12)
    sizes = np.diff(END * np.linspace(0, 1, steps + 1) ** 1.7)  # Short where the bump is narrow.

    def solve() -> Array:
        before = now = exact_masses(cells, 0)
        for size, ratio in zip(sizes, sizes / np.append(np.inf, sizes[:-1])):
            pull.value = 2 * faces - x @ (now + ratio * (now - before))
            m.value = now + ratio**2 / (1 + 2 * ratio) * (now - before)
            equation.solve(m, dt=size * (1 + ratio) / (1 + 2 * ratio), solver=solver)
            before, now = now, m.value.copy()
        return now

    return solve
