"""The density that rests in a given Psi, and how it responds to a change of Psi.

At rest f'(rho) + Psi is level wherever the density is above 0 and below any cap, with f the
internal energy. So rho is a function of the chemical potential u = level - Psi; under the entropy
it is exp(u / T - 1).
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry.measures import Density
from wgf.terms.functional import CellForm

_LOG_DENSITIES = np.linspace(-70, 30, 2001)


class Gibbs(NamedTuple):
    """In each cell: the mass, its derivative in the chemical potential, and that potential."""

    masses: Array
    capacities: Array
    potentials: Array


class Clumps(NamedTuple):
    """The number of the clump that may fill each cell, or -1; and the mass of each clump."""

    labels: Array
    totals: Array

    @classmethod
    def single(cls, shape: tuple[int, ...]) -> "Clumps":
        """All the mass, free to go anywhere."""
        return cls(np.zeros(shape, int), np.ones(1))


def has_fronts(internal: InternalEnergy) -> bool:
    """Whether a density at rest can vanish, as it can if f'(0) is finite."""
    thinnest, thin, usual = internal.local(np.array([1e-200, 1e-100, 1.0])).chemical_potential
    return bool(thin - thinnest <= 1e-3 * (usual - thin))


class Law(NamedTuple):
    """Functions of the chemical potential. The density is the derivative of the pressure."""

    density: Callable[[Array], Array]
    pressure: Callable[[Array], Array]


@lru_cache(8)
def law_of(internal: InternalEnergy) -> Law:
    """The inverse of f', in closed form or as a spline."""
    T, p = internal.temperature, internal.exponent
    if not (T or internal.tables):  # Nothing resists, so mass fills what lies below the level.
        return Law(lambda u: np.where(u > 0, np.inf, 0.0), np.zeros_like)
    if not internal.tables:
        least = 0.0 if p > 1 else 1e-30
        power = lambda u: np.maximum(u * (p - 1) / (T * p), least) ** (1 / (p - 1))
        density = (lambda u: np.exp(u / T - 1)) if p == 1 else power
        return Law(density, lambda u: T * density(u) ** p)
    from scipy.interpolate import CubicHermiteSpline

    local = internal.local(rho := np.exp(_LOG_DENSITIES))
    knots = np.maximum.accumulate(local.chemical_potential)
    kept = np.flatnonzero(np.diff(knots) > 1e-7 * np.abs(knots[1:]))
    spline = CubicHermiteSpline(knots[kept], (rho * local.pressure_per_mass)[kept], rho[kept])
    (low, high), slope = spline.x[[0, -1]], spline.derivative()
    return Law(
        lambda u: np.maximum(slope(np.clip(u, low, high)), 0) * (u > low),
        lambda u: spline(np.clip(u, low, high)),
    )


def least_masses(internal: InternalEnergy, psi: Array, volumes: Array, total: float = 1.0) -> Array:
    """The masses of this `total` that minimise int Psi d(rho) + the internal energy."""
    return _levelled(internal, psi, volumes, total)[0]


def excess_energy(internal: InternalEnergy, psi: Array, volumes: Array, masses: Array) -> float:
    """How far that energy lies above its least, for the same total mass."""

    def energy(masses: Array) -> float:
        held = masses > 0
        local = internal.local(masses[held] / volumes[held])
        return float(masses[held] @ (psi[held] + local.per_mass))

    return energy(masses) - energy(least_masses(internal, psi, volumes, masses.sum()))


def gibbs(
    internal: InternalEnergy, psi: Array, cells: Density, clumps: Clumps | None = None
) -> Gibbs:
    """The state at rest in `psi`, on even cells. Each of the `clumps` has its own level.

    Psi is taken as linear across a cell. The mean density is then a secant of the pressure, which
    stays exact where a front cuts the cell.
    """
    volume = cells.mesh.volume
    if internal.linear:
        masses, level = _levelled(internal, psi, volume, 1.0)
        return Gibbs(masses, masses / internal.temperature, level - psi)
    law, clumps = law_of(internal), clumps or Clumps.single(psi.shape)
    # Under fast diffusion a secant could reach a pole.
    rises = np.sqrt(sum(rise**2 for rise in rises_across(psi, cells))) * (internal.exponent >= 1)
    state = Gibbs(np.zeros(psi.shape), np.zeros(psi.shape), np.full(psi.shape, -np.inf))
    for label, total in enumerate(clumps.totals):
        own = (clumps.labels == label) & np.isfinite(psi)
        usual = internal.local(total / volume * np.array([0.5 / own.sum(), 4.0])).diffusivity
        rise = np.maximum(rises[own], 3e-4 * usual.min())  # A smaller one would lose digits.
        state.masses[own], level = _levelled(internal, psi[own], volume, total, rise)
        state.potentials[own] = u = level - psi[own]
        state.capacities[own] = volume * _secant(law.density, u, rise)
    return state


def _secant(function: Callable[[Array], Array], u: Array, rise: Array) -> Array:
    return np.maximum(function(u + rise / 2) - function(u - rise / 2), 0) / rise


def _levelled(
    internal: InternalEnergy,
    psi: Array,
    volumes: Array | float,
    total: float,
    rises: Array | None = None,
) -> tuple[Array, float]:
    """The masses at the level of f'(rho) + Psi at which they have this `total`, and that level.

    Cells that tie at the level, as under a cap, share what is left. Both are NaN if there is none.
    """
    T, lowest = internal.temperature, psi.min()
    if internal.linear and T:
        masses = volumes * np.exp((lowest - psi) / T)
        share = total / masses.sum()
        return share * masses, lowest + T * (1 + np.log(share))
    from scipy.optimize import brentq

    law, volumes = law_of(internal), np.broadcast_to(volumes, psi.shape)
    room = np.minimum(internal.cap * volumes, 2 * total) * np.isfinite(psi)

    def at(level: float) -> Array:
        with np.errstate(all="ignore"):
            u = level - psi
            density = law.density(u) if rises is None else _secant(law.pressure, u, rises)
            return np.fmin(volumes * density, room)

    excess = lambda level: np.log(at(level).sum() / total + 1e-300)
    # The densities of the mass spread thinly, and gathered in one cell, bracket the level.
    local = internal.local(total * np.array([0.5 / volumes.sum(), 4 / volumes.min()]))
    top = psi[np.isfinite(psi)].max() if internal.capped else lowest
    margin = 1e-9 * (abs(lowest) + abs(top)) + 1e-200 + (0 if rises is None else rises.max() / 2)
    low, high = local.chemical_potential + [lowest - margin, top + margin]
    if not excess(low) < 0 <= excess(high):
        return room * (total / room.sum() if internal.capped else np.nan), np.nan
    slack = 1e-14 * (abs(low) + local.diffusivity[0] + top - lowest + margin)
    level = brentq(excess, low, high, xtol=slack, maxiter=200)
    less, more = (at(level + sign * (2 * slack + 2e-15 * abs(level))) for sign in (-1, 1))
    share = np.clip((total - less.sum()) / ((more - less).sum() + 1e-300), 0, 1)
    masses = less + share * (more - less)
    return masses * (total / masses.sum()), level


def rises_across(values: Array, cells: Density) -> list[Array]:
    """Along each axis, the change of a function across each cell. It is 0 beside an obstacle."""
    with np.errstate(invalid="ignore"):
        rises = [
            (np.roll(values, -1, k) - np.roll(values, 1, k)) / 2
            if axis.periodic
            else np.gradient(values, axis=k)
            for k, axis in enumerate(cells.mesh.axes)
        ]
    return [np.where(np.isfinite(rise), rise, 0.0) for rise in rises]


def second_variation(form: CellForm, masses: Array, quadratic: bool) -> Callable[[Array], Array]:
    """From a small change of the masses, that of Psi, up to a constant. It is 0 in obstacles."""

    def psi(at: Array) -> Array:
        return np.nan_to_num(form(at, 0.0)[1], posinf=0.0)

    base = psi(0 * masses if quadratic else masses)

    def product(change: Array) -> Array:
        size = np.abs(change).sum() + 1e-300
        if quadratic:
            return (psi(change / size) - base) * size
        step = (change - change.sum() * masses) * (1e-4 / size)
        return (4 * psi(masses + step) - psi(masses + 2 * step) - 3 * base) * (size / 2e-4)

    return product
