"""Velocities of many equal atoms, by the non-uniform FFT and by the fast multipole method."""

import numpy as np

from benchmarks.inputs import Array, cloud
from benchmarks.worker import Job


def gaussian(count: int, tolerance: float) -> Job:
    """W = exp(-r^2 / 2), as a Fourier series on a box that leaves room for its range."""
    import finufft

    x, weights = cloud(count).T.copy(), np.full(count, 1 / count, complex)
    reach = np.sqrt(-2 * np.log(tolerance))
    period = np.ptp(x) + reach
    modes = 2 * int(reach * period / (2 * np.pi) + 1)
    k = np.array(
        np.meshgrid(*[2 * np.pi / period * (np.arange(modes) - modes // 2)] * 2, indexing="ij")
    )
    # One complex transform carries both components of the force.
    symbol = -1j * (k[0] + 1j * k[1]) * 2 * np.pi * np.exp(-(k**2).sum(0) / 2) / period**2
    plan = finufft.Plan(1, (modes, modes), eps=tolerance, isign=-1, spread_sort=0)

    def job() -> Array:
        plan.setpts(*(2 * np.pi / period * x))
        force = plan.execute_adjoint(symbol * plan.execute(weights))
        return force.view(float).reshape(-1, 2)

    return job


def coulomb(count: int, tolerance: float) -> Job:
    """W = 1 / r in three dimensions."""
    import fmm3dpy

    x, charges = cloud(count, 3).T, np.full(count, 4 * np.pi / count)
    return lambda: -fmm3dpy.lfmm3d(eps=tolerance, sources=x, charges=charges, pg=2).grad.T
