"""The rates at which mass crosses the faces between cells.

Face j lies between cells j and j + 1; on the circle the last face closes the ring. With the Peclet
number x = (Psi_j - Psi_(j+1)) / T and B(x) = x / (e^x - 1), the flux of Scharfetter and Gummel
(1969) is

    (T / h^2) (B(-x) m_j - B(x) m_(j+1)).

Alone it falls to first order as T goes to 0, so it is multiplied by 1 + L(x / 2) s, where L is
Langevin's function and s is the limited relative slope in the upwind cell. That factor is not
negative, so the flux keeps its sign, Gibbs states stay at rest, and the energy falls.
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, kernel
from wgf.geometry.measures import GridAxis


@helper
def _limited(behind: float, ahead: float) -> float:
    """The monotonised central slope of van Leer (1977)."""
    size = min(2 * min(abs(behind), abs(ahead)), abs(behind + ahead) / 2)
    return (size if ahead > 0 else -size) if behind * ahead > 0 else 0.0


@helper
def limited_slopes(m: Array, periodic: bool, slopes: Array) -> None:
    """Half the limited slope in each cell, over its mass. `m` ends with its first entry again."""
    n = len(m) - 1
    for i in range(n - 1):
        slopes[i + 1] = _limited(m[i + 1] - m[i], m[i + 2] - m[i + 1]) / (2 * m[i + 1] + 1e-300)
    if periodic:
        slopes[0] = _limited(m[0] - m[n - 1], m[1] - m[0]) / (2 * m[0] + 1e-300)
    else:  # One-sided at a wall, within what keeps both faces positive.
        slopes[0] = min(1.0, (m[1] - m[0]) / (2 * m[0] + 1e-300))
        slopes[n - 1] = max(-1.0, (m[n - 1] - m[max(n - 2, 0)]) / (2 * m[n - 1] + 1e-300))
    slopes[n] = slopes[0]


@helper
def fitted_rates(
    diffusivity: Array, phi: Array, slopes: Array, h: float, forward: Array, back: Array
) -> None:
    """The rates of the exponentially fitted flux, for a positive diffusivity at each face."""
    n, scale = len(forward), 1 / (h * h)
    for j in range(n):
        x = (phi[j] - phi[j + 1]) / diffusivity[j]
        s = x * x  # The series of L(x / 2) = coth(x / 2) - 2 / x, good to 1e-12 for |x| < 1.
        series = 1 / 23950080 - s * (691 / 653837184000 - s * (1 / 37362124800))
        back[j] = x * (1 / 6 - s * (1 / 360 - s * (1 / 15120 - s * (1 / 604800 - s * series))))
        forward[j] = x
    for j in range(n):
        if abs(forward[j]) > 1:
            back[j] = 1 / np.tanh(forward[j] / 2) - 2 / forward[j]
    for j in range(n):
        x, langevin = forward[j], back[j]
        factor = diffusivity[j] * scale * (1 + langevin * (slopes[j] if x > 0 else slopes[j + 1]))
        bernoulli = max(0.0, 1 + (langevin * x - abs(x)) / 2)  # B(|x|).
        forward[j], back[j] = (
            factor * (bernoulli + max(x, 0.0)),
            factor * (bernoulli + max(-x, 0.0)),
        )


@helper
def pressures(T: float, p: float, m: Array, volume: float, out: Array) -> None:
    """f'(rho) in each cell, for a power p > 1."""
    if p == 2:
        for j in range(len(out)):
            out[j] = 2 * T / volume * m[j]
    else:
        for j in range(len(out)):
            out[j] = T * p / (p - 1) * (m[j] / volume) ** (p - 1)


@helper
def pressure_rates(
    T: float,
    p: float,
    m: Array,
    phi: Array,
    slopes: Array,
    h: float,
    volume: float,
    forward: Array,
    back: Array,
) -> None:
    """For a power p > 1: the upwind flux of Carrillo, Chertock and Huang (2015), with the
    pressure's part of it made implicit.
    """
    n, scale = len(forward), 1 / (h * h)
    pressures(T, p, m[1:], volume, forward)  # Until the last loop, those after and before a face.
    pressures(T, p, m, volume, back[:1])
    for j in range(n - 1):
        back[j + 1] = forward[j]
    for j in range(n):
        a, b, left, right = m[j] / volume, m[j + 1] / volume, back[j], forward[j]
        apart = abs(a - b) > 1e-6 * a
        stiffness = (left - right if apart else (p - 1) * left) / (a - b if apart else a + 1e-300)
        fall, behind, ahead = phi[j] - phi[j + 1] + (left - right), slopes[j], slopes[j + 1]
        factor = scale * (1 + behind if fall > 0 else 1 - ahead)
        forward[j] = factor * (stiffness * b + max(fall, 0.0))
        back[j] = factor * (stiffness * a + max(-fall, 0.0))


@kernel
def along_rows(
    law: tuple[float, float, float], diffusivity: Array, m: Array, phi: Array, axis: GridAxis
) -> tuple[Array, Array]:
    """The rates at the face after each cell of each row.

    They are fitted to the `diffusivity` there. If that is empty, they are those of the `law`, which
    is T, p and a cell's volume.
    """
    (rows, n), (T, p, volume) = m.shape, law
    forward, back, work = np.empty(m.shape), np.empty(m.shape), np.empty((3, n + 1))
    masses, levels, slopes = work[0], work[1], work[2]
    for i in range(rows):
        for j in range(n):
            masses[j], levels[j] = m[i, j], phi[i, j]
        masses[n], levels[n] = masses[0], levels[0]
        limited_slopes(masses, axis.periodic, slopes)
        if len(diffusivity):
            fitted_rates(diffusivity[i], levels, slopes, axis.width, forward[i], back[i])
        else:
            pressure_rates(T, p, masses, levels, slopes, axis.width, volume, forward[i], back[i])
        if not axis.periodic or n == 1:
            forward[i, n - 1] = back[i, n - 1] = 0.0
    return forward, back
