"""The density of least energy on given cells, for a fixed Psi."""

import numpy as np

from wgf._base.checks import Array
from wgf.flow.internal_energy import InternalEnergy


def least_masses(internal: InternalEnergy, psi: Array, volumes: Array, total: float = 1.0) -> Array:
    """The masses of this `total` that minimise int Psi d(rho) + the internal energy.

    There f'(rho) + Psi is one level wherever the density is above 0 and below any cap. The level
    is found by bisection, and cells that tie at it share what is left.
    """
    logs = np.linspace(-70, 30, 200_001)
    potentials = np.maximum.accumulate(internal.local(np.exp(logs)).chemical_potential)
    room = np.minimum(internal.cap * volumes, 2 * total) * np.isfinite(psi)

    def masses(level: float) -> Array:
        return np.minimum(volumes * np.exp(np.interp(level - psi, potentials, logs)), room)

    finite, even = psi[np.isfinite(psi)], np.interp(np.log(total / volumes.sum()), logs, potentials)
    low, high = even + finite.min() - 1, even + finite.max() + 1
    while masses(high).sum() < total and high - low < 1e100:
        high += high - low
    for _ in range(64):
        middle = (low + high) / 2
        low, high = (middle, high) if masses(middle).sum() < total else (low, middle)
    less, more = masses(low), masses(high)
    return less + (more - less) * min((total - less.sum()) / ((more - less).sum() + 1e-300), 1.0)
