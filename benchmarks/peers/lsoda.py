"""The quadratic flow by SciPy's LSODA, with a banded Jacobian.

The force is mean - 2x. The Jacobian leaves out the mean's own small, dense part.
"""

import numba
import numpy as np
from scipy.integrate import odeint

from benchmarks.inputs import Array
from benchmarks.quadratic import END, WALL, T, exact_masses
from benchmarks.worker import Job

_jit = numba.njit(fastmath=True, error_model="numpy")


@_jit
def _rates(m: Array, x: Array, faces: Array, fitted: bool) -> tuple[Array, Array]:
    """The rates at which mass crosses each face, to the right and to the left."""
    width = x[1] - x[0]
    drift, diffusion = faces + (x @ m) / width, T / width**2
    left = drift / np.expm1(drift / diffusion) if fitted else diffusion - drift / 2
    return left + drift, left


@_jit
def _change(m: Array, t: float, x: Array, faces: Array, fitted: bool) -> Array:
    right, left = _rates(m, x, faces, fitted)
    flux = np.zeros(len(m) + 1)
    flux[1:-1] = right * m[:-1] - left * m[1:]
    return flux[:-1] - flux[1:]


@_jit
def _jacobian(m: Array, t: float, x: Array, faces: Array, fitted: bool) -> Array:
    bands = np.zeros((3, len(m)))
    bands[2, :-1], bands[0, 1:] = _rates(m, x, faces, fitted)
    bands[1] = -bands[0] - bands[2]
    return bands


def job(cells: int, flux: str, tolerance: float) -> Job:
    def solve() -> Array:
        edges, width = np.linspace(-WALL, WALL, cells + 1, retstep=True)
        # The small shift keeps the drift off exactly 0, where the fitted rate is 0 / 0.
        args = edges[1:] - width / 2, 1e-9 - 2 * edges[1:-1] / width, flux == "fitted"
        limits = {"rtol": tolerance, "atol": tolerance * width, "mxstep": 100_000}
        start = exact_masses(cells, 0)
        return odeint(_change, start, [0, END], args, _jacobian, ml=1, mu=1, **limits)[-1]

    return solve
