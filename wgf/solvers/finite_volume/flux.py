"""The rates at which mass crosses the faces between cells.

Face j lies between cells j and j + 1. With the Peclet number x = (Psi_j - Psi_(j+1)) / T and
B(x) = x / (e^x - 1), the flux of Scharfetter and Gummel (1969) is

    (T / h^2) (B(-x) m_j - B(x) m_(j+1)).

Alone it falls to first order as T goes to 0, so it is multiplied by 1 + L(x / 2) s, where L is
Langevin's function and s is the limited relative slope in the upwind cell. That factor is not
negative, so the flux keeps its sign, Gibbs states stay at rest, and the energy falls.

Under a nonlinear diffusion, T is replaced at each face by (the rise of f') / (the rise of log rho),
after Bessemoulin-Chatard (2012). The flux then vanishes exactly where f'(rho) + Psi is constant. A
power above 1 has a flux of its own, which keeps fronts sharp.

The helpers take a pair of flat arrays for each quantity: its values before the faces, and after.
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, kernel
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry.mesh import Mesh, after
from wgf.geometry.stencil import close_last_faces, shift, stride_of

Sides = tuple[Array, Array]
#: Cells beyond the last with this much mass sit a step out, and keep what they have.
EMPTY = 1e-20


@helper
def limited_slopes(before: Array, m: Array, after: Array, out: Array) -> None:
    """Half the monotonised central slope of van Leer (1977) in each cell, over its mass."""
    for i in range(len(out)):
        behind, ahead = m[i] - before[i], after[i] - m[i]
        size = min(2 * min(abs(behind), abs(ahead)), abs(behind + ahead) / 2)
        out[i] = ((size if ahead > 0 else -size) if behind * ahead > 0 else 0.0) / (
            2 * m[i] + 1e-300
        )


@helper
def slope_at_a_wall(m: float, inner: float) -> float:
    """The same toward the `inner` cell: one-sided, within what keeps both faces positive."""
    return min(1.0, (inner - m) / (2 * m + 1e-300))


@helper
def fitted_rates(
    diffusivity: Array, phi: Sides, slopes: Sides, scale: float, forward: Array, back: Array
) -> None:
    """The rates of the exponentially fitted flux, for a positive diffusivity at each face."""
    n, (here, there), (behind, ahead) = len(forward), phi, slopes
    for j in range(n):
        x = (here[j] - there[j]) / diffusivity[j]
        s = x * x  # The series of L(x / 2) = coth(x / 2) - 2 / x, good to 1e-12 for |x| < 1.
        series = 1 / 23950080 - s * (691 / 653837184000 - s * (1 / 37362124800))
        back[j] = x * (1 / 6 - s * (1 / 360 - s * (1 / 15120 - s * (1 / 604800 - s * series))))
        forward[j] = x
    for j in range(n):
        if abs(forward[j]) > 1:
            back[j] = 1 / np.tanh(forward[j] / 2) - 2 / forward[j]
    for j in range(n):
        x, langevin, first, second = forward[j], back[j], behind[j], ahead[j]
        factor = diffusivity[j] * scale * (1 + langevin * (first if x > 0 else second))
        bernoulli = max(0.0, 1 + (langevin * x - abs(x)) / 2)  # B(|x|).
        forward[j] = factor * (bernoulli + max(x, 0.0))
        back[j] = factor * (bernoulli + max(-x, 0.0))


@helper
def upwind_rates(
    p: float,
    m: Sides,
    pressure: Sides,
    phi: Sides,
    slopes: Sides,
    scale: float,
    forward: Array,
    back: Array,
) -> None:
    """The flux of Carrillo, Chertock and Huang (2015), with the pressure's part made implicit.

    The `pressure` is f'(rho) for a power p > 1, or 0.
    """
    for j in range(len(forward)):
        a, b, left, right = m[0][j], m[1][j], pressure[0][j], pressure[1][j]
        apart = abs(a - b) > 1e-6 * a
        stiffness = (left - right if apart else (p - 1) * left) / (a - b if apart else a + 1e-300)
        fall, behind, ahead = phi[0][j] - phi[1][j] + (left - right), slopes[0][j], slopes[1][j]
        factor = scale * (1 + behind if fall > 0 else 1 - ahead)
        forward[j] = factor * (stiffness * b + max(fall, 0.0))
        back[j] = factor * (stiffness * a + max(-fall, 0.0))


def fluxes(internal: InternalEnergy, mesh: Mesh, masses: Array, phi: Array, dt: float) -> Array:
    """The masses that go forward and back across each face in a time, of shape (2, axes, *cells).

    The masses must be positive, and may be those of a box within the mesh.
    """
    grid = masses.ravel(), phi.ravel(), np.array(masses.shape), mesh.rings, dt * mesh.rates
    if internal.porous or not (internal.temperature or internal.tables):
        pressure = internal.chemical_potential(masses / mesh.volume).reshape(1, -1)
        found = _fluxes(*grid, float(internal.exponent), pressure)
    else:
        each = [_face_diffusivity(internal, masses, mesh.volume, k) for k in range(masses.ndim)]
        found = _fluxes(*grid, 0.0, np.reshape(each, (masses.ndim, -1)))
    return found.reshape(2, masses.ndim, *masses.shape)


@kernel
def _fluxes(
    m: Array, phi: Array, shape: Array, rings: Array, scales: Array, p: float, law: Array
) -> Array:
    """`law` has a row of the pressure for the power p; or if that is 0, each axis' diffusivity."""
    found, work = np.empty((2, len(shape), len(m))), np.empty((5, len(m)))
    next_m, next_phi, slopes, next_slopes, spare = work[0], work[1], work[2], work[3], work[4]
    for k in range(len(shape)):
        forward, back, walled = found[0, k], found[1, k], not rings[k] or shape[k] == 1
        shift(m, shape, k, True, next_m)
        shift(m, shape, k, False, spare)
        limited_slopes(spare, m, next_m, slopes)
        stride = stride_of(shape, k)
        across = stride * (shape[k] - 1)  # From a cell at one wall to that at the other.
        for block in range(0, len(m) * walled, across + stride):
            for i in range(block, block + stride):
                slopes[i] = slope_at_a_wall(m[i], next_m[i])
                slopes[i + across] = -slope_at_a_wall(m[i + across], spare[i + across])
        shift(phi, shape, k, True, next_phi)
        shift(slopes, shape, k, True, next_slopes)
        phis, both = (phi, next_phi), (slopes, next_slopes)
        if p:
            shift(law[0], shape, k, True, spare)
            upwind_rates(p, (m, next_m), (law[0], spare), phis, both, scales[k], forward, back)
        else:
            fitted_rates(law[k], phis, both, scales[k], forward, back)
        for i in range(len(m)):
            forward[i], back[i] = forward[i] * m[i], back[i] * next_m[i]
        if walled:
            close_last_faces(forward, shape, k)
            close_last_faces(back, shape, k)
    return found


def _face_diffusivity(internal: InternalEnergy, masses: Array, volume: float, axis: int) -> Array:
    """What stands for T at each face."""
    if internal.linear:
        return np.full(masses.shape, internal.temperature)
    density = np.maximum(masses, EMPTY * masses.max()) / volume
    local, logs = internal.local(density), np.log(density)
    run, potential = after(logs, axis) - logs, local.chemical_potential
    diffusivity = (local.diffusivity + after(local.diffusivity, axis)) / 2
    np.divide(after(potential, axis) - potential, run, diffusivity, where=np.abs(run) > 1e-4)
    return np.maximum(diffusivity, 1e-30)
