"""The thin parts of a start, which birth and death can make the whole of the measure.

Transport keeps every mass as it is, so there a tail may be cut. Selection multiplies the mass at x
by exp(alpha int (the mean of Psi - Psi(x)) dt), and a finer run would cut the tail just the same.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.polynomial.legendre import leggauss

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry.grid import density_on
from wgf.geometry.laws import Line, Start
from wgf.geometry.measures import Atoms, Density
from wgf.geometry.mesh import Edges, centres

#: The least mass that is followed. Its products with rates and tolerances are still normal floats.
LEAST = 1e-280
#: A difference of a distribution function that is less than this has few digits left.
_THIN = 1e-10
#: Selection that can raise the log of a mass by no more than this needs no nodes of its own.
_MILD = 4.0
#: A tail is searched up to so many widths from the median. An exponential one underflows by then.
_FARTHEST = 1e3
#: A start counts as cut too soon once so much mass comes of its last node, or of what was cut.
HEAVY = 1e-3


def with_tails(start: Start, edges: Edges, masses: Array) -> Array:
    """The masses of a start's cells, of which the thin ones are taken from its density."""
    density = None if isinstance(start, Atoms) else getattr(start, "density", None)
    if density is None or not (thin := masses < _THIN).any():
        return masses
    masses, volumes = masses.copy(), density_on(edges, masses, None).volumes
    masses[thin] = np.minimum(_read(density, centres(edges)[thin.ravel()]) * volumes[thin], _THIN)
    return masses / masses.sum()


def growth(flow: Flow, internal: InternalEnergy, cells: Density, psi: Array) -> Array:
    """The rate at which selection raises the log of each cell's mass; -inf in an obstacle.

    The entropy's push on a very thin cell fades as that grows, and so do its errors. It is capped.
    """
    phi = psi + internal.variation(cells.with_masses(np.maximum(cells.masses, _THIN**2)))
    return flow.birth_death * (np.sum(cells.masses * np.where(phi < np.inf, phi, 0)) - phi)


def seeds(flow: Flow, masses: Array, least: float, floored: bool) -> Array:
    """The log of what a grid may have wrong in each cell that has less than the `least` mass.

    That is as much, if the scheme is `floored` at it or the start has underflowed, and else 0.
    Without birth and death the array is empty.
    """
    if not flow.birth_death:
        return np.empty(0)
    unknown = floored or np.any((masses > 0) & (masses < least / _THIN**5))
    return np.where((masses < least) & unknown, np.log(least), -np.inf)


def grown(logs: Array, masses: Array, gains: Array) -> Array:
    """The seeds after a step. One no longer counts once far more mass has come to its cell."""
    logs = logs + gains
    return np.where(masses * _THIN > np.exp(np.minimum(logs, 0)), -np.inf, logs)


def sprouted(logs: Array) -> float:
    """The mass of the largest seed."""
    return float(np.exp(min(logs.max(initial=-np.inf), 0.0)))


def _read(density: Callable[[Array], Array], points: Array) -> Array:
    """Far out, a formula may overflow on its way to 0."""
    with np.errstate(all="ignore"):
        return np.maximum(np.nan_to_num(np.asarray(density(points), float), posinf=0), 0)


def nodes(flow: Flow, count: int, duration: float) -> tuple[Array, Array]:
    """Quadrature points and weights for a start on a line, as far out as selection can reach.

    Half the cells are those of a plain flow, and half are spread over all that may come to matter.
    In each, the rule is Gauss's for an even density, since selection flattens the part it favours.
    """
    law = flow.start_density
    assert isinstance(law, Line)
    plain = law.nodes(count)
    if not flow.birth_death or law.density is None or count < 8:
        return plain
    median = float(law.quantile(np.array([0.5]))[0])
    low, high = np.clip(median + _FARTHEST * law.width * np.array([-1, 1]), *flow.space.ends)
    stretched = np.arcsinh((np.array([low, high]) - median) / (10 * law.width))
    x = np.clip(
        median + 10 * law.width * np.sinh(np.linspace(stretched[0], stretched[1], 4000)), low, high
    )
    wanted = _within_reach(flow, duration, plain, x, _read(law.density, x) * law.width)
    if not wanted.any():
        return plain
    even = np.append(0, np.cumsum(wanted[1:] | wanted[:-1]))
    known = np.union1d(x, law.graded_cells(count)[0])
    shares = law.graded_shares(known) + np.interp(known, x, even / even[-1])
    kept = slice(shares.searchsorted(shares[0], "right") - 1, shares.searchsorted(shares[-1]) + 1)
    edges = np.interp(np.linspace(shares[0], shares[-1], count // 2 + 1), shares[kept], known[kept])
    points = (edges[:-1, None] + np.diff(edges)[:, None] * (1 + leggauss(2)[0]) / 2).ravel()
    weights = (_read(law.density, points) * np.diff(edges).repeat(2) / 2).reshape(-1, 2) + 1e-300
    masses = law.masses(edges)[:, None]
    weights = np.where(masses < _THIN, weights, masses * weights / weights.sum(1, keepdims=True))
    weights = weights.ravel() / weights.sum()
    if count % 2:  # The heaviest node counts twice.
        k = weights.argmax()
        weights[k] /= 2
        points, weights = np.insert(points, k, points[k]), np.insert(weights, k, weights[k])
    return points, weights


def _within_reach(
    flow: Flow, duration: float, atoms: tuple[Array, Array], x: Array, masses: Array
) -> Array:
    """Which of the sorted points x, with about these masses near them, selection may favour.

    Mass runs downhill, so that is any point on the way to a place where Psi is below its mean.
    """
    held, wanted = masses > LEAST, np.zeros(len(x), bool)
    if not held.any():
        return wanted
    (points, weights), gain, ends = atoms, 0.0, [float(atoms[1] @ atoms[0])]
    times = np.linspace(0, duration, 9 if flow.driven else 1).tolist()
    # Psi may move with the mass, so it is also read with all of that in either tail.
    for time, part in product(times, (slice(None), slice(2), slice(-2, None))):
        sources = points[part], weights[part] / weights[part].sum()
        with np.errstate(all="ignore"):
            field = flow.energy_at(time).mean_field.field(
                *sources, np.append(points, x[held]), True
            )
            bulk, psi = np.split(np.nan_to_num(field.values, posinf=1e100), [len(points)])
        gain = max(gain, weights @ bulk - psi.min())
        ends += x[held][psi < weights @ bulk].tolist()
    if (gain := flow.birth_death * duration * gain) > _MILD:
        wanted = held & (masses > _THIN * np.exp(-min(gain, 700)))
    return wanted if flow.space.period else wanted & (min(ends) <= x) & (x <= max(ends))


def cut_ends(flow: Flow) -> Array:
    """At each end of a start on a line, whether it goes on beyond what `Line.cdf` holds."""
    law = flow.start
    if not isinstance(law, Line) or law.density is None or flow.space.period:
        return np.zeros(2, bool)
    beyond = np.array([law.low, law.high]) + 1e-3 * law.width * np.array([-1, 1])
    inside = np.clip(beyond, *flow.space.walls)
    return (inside == beyond) & (_read(law.density, inside) > 0)
