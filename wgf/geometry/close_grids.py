"""W2^2 between two densities on cells, where no mass moves by more than a part of a cell.

It is then int |F|^2 / rho for the least flux F that turns one into the other, with rho their mean.
On cells that both share, two-point fluxes give F on the faces, and it is linear between them, as in
Raviart and Thomas's element. That is exact along one axis, however rough the densities are.
"""

import numpy as np

from wgf._base.checks import Array

#: Empty space conducts like this share of the highest density.
_FLOOR = 1e-12


def _fluxes(load: Array, density: Array, widths: list[Array], rings: list[bool]) -> list[Array]:
    """Along each axis, the mass that leaves each cell for the next."""
    from scipy.sparse import coo_array, diags_array
    from scipy.sparse.linalg import splu

    index, links = np.arange(load.size).reshape(load.shape), []
    for k in (0, 1):
        resistance = widths[k] / (2 * density * widths[1 - k])
        links.append(1 / (resistance + np.roll(resistance, -1, k)))
        links[k].swapaxes(0, k)[-1] *= rings[k] and load.shape[k] > 1
    places = np.tile(index.ravel(), 2), np.ravel([np.roll(index, -1, k) for k in (0, 1)])
    half = coo_array((np.ravel(links), places), (load.size,) * 2).tocsr()
    both = half + half.T
    diagonal = both.sum(1)
    diagonal[density.argmax()] *= 2  # This fixes the potential's constant.
    matrix = (diags_array(diagonal) - both).tocsc()
    factors = splu(matrix, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    potential = factors.solve(load.ravel()).reshape(load.shape)
    return [links[k] * (potential - np.roll(potential, -1, k)) for k in (0, 1)]


def _would_leap(density: Array, moves: Array, width: Array, k: int, ring: bool) -> bool:
    """Whether the flux goes round a valley along this axis, where mass would sooner jump it."""
    rims = np.minimum(
        np.maximum.accumulate(density, k), np.flip(np.maximum.accumulate(np.flip(density, k), k), k)
    )
    rims = density.max(k, keepdims=True) if ring else rims
    valley = (density < 0.1 * rims) & (rims > 1e-6 * density.max())
    return bool((np.abs(moves) > np.median(width) / 2)[valley].any())


def linearised(
    a: Array, b: Array, edges: list[Array], rings: list[bool]
) -> tuple[float, float, float]:
    """From the masses: W2^2, its error from the cells, and its error from the linearisation."""
    widths = [np.diff(edges[0])[:, None], np.diff(edges[1])[None, :]]
    areas = widths[0] * widths[1]
    density = (a + b) / (2 * areas)
    density += _FLOOR * density.max()
    masses, energy, shear, bent, leaps = density * areas, 0 * areas, 0.0, 0.0, False
    for k, flux in enumerate(_fluxes(a - b, density, widths, rings)):
        low, high = (f / (density * widths[1 - k]) for f in (np.roll(flux, 1, k), flux))
        energy += masses * (low**2 + low * high + high**2) / 3
        # Mass that crosses a step of the density changes its pace on the way.
        bent += np.sum(np.abs(flux) * (high - np.roll(low, -1, k)) ** 2) / 6
        leaps |= _would_leap(density, (low + high) / 2, widths[k], k, rings[k])
        # The true move is a gradient, and does not slip from one line of cells to the next.
        low, high = (np.roll(move, -1, 1 - k) - move for move in (low, high))
        slips = (masses + np.roll(masses, -1, 1 - k)) / 2 * (low**2 + low * high + high**2) / 3
        shear += slips.swapaxes(0, 1 - k)[: None if rings[1 - k] else -1].sum() / 12
    faded = np.inf if leaps else np.sum(energy * ((a - b) / (2 * masses)) ** 2)
    return float(energy.sum() - shear - bent), float(shear / 2), float(bent / 2 + faded)
