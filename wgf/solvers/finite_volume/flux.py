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
from wgf._base.jit import helper, in_place_kernel
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry.mesh import Mesh, after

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
def slope_at_a_wall(m: Array, inner: Array) -> Array:
    """The same toward the `inner` cell: one-sided, within what keeps both faces positive."""
    return np.minimum(1.0, (inner - m) / (2 * m + 1e-300))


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


_slopes, _fitted, _upwind = map(in_place_kernel, (limited_slopes, fitted_rates, upwind_rates))


def fluxes(internal: InternalEnergy, mesh: Mesh, masses: Array, phi: Array, dt: float) -> Array:
    """The masses that go forward and back across each face in a time, of shape (2, axes, *cells).

    The masses must be positive, and may be those of a box within the mesh.
    """
    found, slopes = np.empty((2, masses.ndim, *masses.shape)), np.empty(masses.shape)
    upwind = internal.porous or not (internal.temperature or internal.tables)
    if upwind:
        pressure = internal.chemical_potential(masses / mesh.volume)
    for k, axis in enumerate(mesh.axes):
        sides = lambda values, k=k: (values.ravel(), after(values, k).ravel())
        m, (forward, back) = sides(masses), found[:, k].reshape(2, -1)
        _slopes(after(masses, k, -1).ravel(), *m, slopes.ravel())
        lines, ends = masses.swapaxes(0, k), slopes.swapaxes(0, k)
        if not axis.periodic and len(lines) > 1:
            ends[0] = slope_at_a_wall(lines[0], lines[1])
            ends[-1] = -slope_at_a_wall(lines[-1], lines[-2])
        rest = sides(phi), sides(slopes), dt * axis.mobility / axis.width**2, forward, back
        if upwind:
            _upwind(float(internal.exponent), m, sides(pressure), *rest)
        else:
            _fitted(_face_diffusivity(internal, masses, mesh.volume, k).ravel(), *rest)
        forward *= m[0]
        back *= m[1]
        if not axis.periodic or len(lines) == 1:
            found[:, k].swapaxes(1, k + 1)[:, -1] = 0.0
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
