"""The flow linearised at a state of species, or under a mobility or a `Dirichlet`.

Such a state has no Gibbs map. On the cells where it is strictly within its bounds, a small change
of the masses obeys d(dm)/dt = -L H dm, with the whole Hessian H. The matrices are dense.
"""

from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.flow.cell_model import CellModel, on_even_cells
from wgf.flow.flow import Flow
from wgf.geometry.grid import density_on, rebinned
from wgf.geometry.measures import Measure
from wgf.rest.resolving import needed_counts
from wgf.rest.stability.grid_checks import carried, fault_of, report, require_near, require_unknowns
from wgf.rest.stability.spectrum import (
    ACCURACY,
    MOST_UNKNOWNS,
    SHARES,
    Spectrum,
    extrapolated,
    leading,
)

#: A cell takes part if it is this share of the largest mass away from its bounds.
_ACTIVE = 1e-9
#: The unknowns of the first try, on a line and elsewhere; and the most that the library chooses.
_FIRST, _MOST = (480, 1300), 3000


class _Level(NamedTuple):
    """On one grid: the model, its masses at rest, its rates, their round-off and their modes."""

    model: CellModel
    masses: Array
    rates: Array
    noise: float
    modes: Array
    fronts: bool


def _polished(model: CellModel, masses: Array, pairs: Array) -> Array:
    """At rest, by implicit steps that are so long that they are Newton's."""
    tails = model.singular[:, :1].reshape(model.totals.shape)
    for _ in range(40):
        rates = model.rates(masses, model.mean_field(masses, 0.0)[1], 0.0)
        decay = model.laplacian(rates.links) @ (model.hessian(masses, 0.0).toarray() + pairs)
        decay[np.diag_indices(masses.size)] += 1e-11 * np.abs(decay.diagonal()).max() + 1e-100
        step = np.linalg.solve(decay, rates.change.ravel()).reshape(masses.shape)
        size = np.abs(step).sum()
        step = np.where(tails, np.maximum(step, -0.9 * masses), step)
        masses = model.within_bounds(masses + step * min(1, 0.05 / (size + 1e-99)))
        if size < 1e-8:
            break
    return masses


def _shifts(model: CellModel, masses: Array) -> list[Array]:
    """What each translation does to the masses, if it keeps the energy and moves the state."""
    found, energy = [], model.energy(masses, 0.0)
    for k in range(1, masses.ndim):
        ahead, behind = np.roll(masses, 1, k), np.roll(masses, -1, k)
        moves = np.abs(ahead - behind).sum() > 1e-4 / masses.shape[k]
        free = model.mesh.rings[k - 1] or masses.take([0, -1], k).max() < 1e-7 * masses.max()
        change = max(abs(model.energy(x, 0.0) - energy) for x in (ahead, behind))
        found += [ahead - behind] * bool(moves and free and change < 1e-10 * (1 + abs(energy)))
    return found


def _level(flow: Flow, given: CellModel, masses: Array, counts: Array, count: int) -> _Level:
    edges = tuple(np.linspace(x[0], x[-1], int(n) + 1) for x, n in zip(given.mesh.edges, counts))
    masses = np.array([rebinned(given.cells.with_masses(x), edges, smooth=True) for x in masses])
    model = CellModel(flow, density_on(edges, masses[0], flow.space))
    masses = model.within_bounds(masses)
    pairs = model.second_variation(masses)
    masses = _polished(model, masses, pairs)
    gaps = np.minimum(masses - model.low, model.high - masses)
    active = (gaps > _ACTIVE * masses.max()).ravel()
    first, second = model.sides
    links = np.concatenate(model.central_links(masses), axis=None)
    links *= active[first] & active[second]
    # Weighted by the masses the Hessian is symmetric, and by these roots it is well scaled.
    weights = np.repeat(model.weights, masses[0].size)[active]
    roots, held = np.sqrt(gaps.ravel()[active]), np.ix_(active, active)
    laplacian = model.laplacian([links]).toarray()[held]
    sizes, axes = np.linalg.eigh(laplacian / np.outer(roots * weights, roots))
    kept = sizes > 1e-13 * sizes.max(initial=0)
    root = roots[:, None] * axes[:, kept] * np.sqrt(sizes[kept])
    hessian = (model.hessian(masses, 0.0).toarray() + pairs)[held]
    matrix = -root.T @ (weights[:, None] * hessian) @ root
    shifts = np.reshape(_shifts(model, masses), (-1, masses.size))[:, active] / roots
    neutral = (shifts @ axes[:, kept] / np.sqrt(sizes[kept])).T
    rates, vectors = leading((matrix + matrix.T) / 2, neutral, count)
    modes = np.zeros((len(rates), masses.size))
    modes[:, active] = (root @ vectors).T
    ends = [masses - model.low, model.high - masses]
    touching = [(x <= _ACTIVE * masses.max()) & model.open for x in ends]
    fronts = np.any(np.reshape(touching, (2, len(masses), -1)).any(2).T & ~model.singular)
    noise = 1e-14 * np.abs(matrix).max(initial=0) + 1e-7 * np.abs(rates).max(initial=0)
    return _Level(model, masses, rates, noise, modes.reshape(-1, *masses.shape), bool(fronts))


def linearised(
    flow: Flow, state: Measure, count: int, tolerance: float, unknowns: int | None
) -> Spectrum:
    """The leading rates of densities on a bounded space."""
    if not flow.space.is_bounded or flow.birth_death:
        raise ValueError(
            "For this problem stability needs densities on an Interval, a Circle, a Box or a "
            "Torus, and no birth and death."
        )
    require_unknowns(unknowns, MOST_UNKNOWNS)
    given, masses = on_even_cells(flow, state)
    shape, total = np.array(masses.shape[1:]), unknowns or _FIRST[masses.ndim > 2]
    while True:
        counts = 4 * np.ceil(shape * (total / masses.size) ** (1 / len(shape)) / 4)
        finest = _level(flow, given, masses, counts, count)
        cells = finest.model.cells
        for own, resting in zip(masses, finest.masses):
            require_near(given.cells.with_masses(own), cells.with_masses(resting), tolerance)
        levels = [finest, *(_level(flow, given, masses, x * counts, count) for x in SHARES[1:])]
        kept = slice(min(len(level.rates) for level in levels))
        rates, errors = extrapolated([level.rates[kept] for level in levels], finest.fronts)
        errors += finest.noise
        # Near a transition a rate is a small difference, and is held to the size of the others.
        allowed = ACCURACY * np.maximum(np.abs(rates), np.abs(rates).mean() / 10) + 3 * finest.noise
        excess = float(np.max(errors / allowed, initial=0))
        blind = any((needed_counts(m, cells) > counts).any() for m in flow.members)
        if unknowns or total >= _MOST or not (blind or excess > 1):
            break
        total = min(int(2.5 * total), _MOST)
    if blind or excess > 1:
        report(fault_of(excess, blind), cells, unknowns)
    order = np.argsort(-rates, kind="stable")
    modes = [[carried(x, cells, given.mesh.edges) for x in finest.modes[k]] for k in order]
    return _presented(flow, given, masses, rates[order], errors[order], given.totals * modes)


def _presented(
    flow: Flow, model: CellModel, masses: Array, rates: Array, errors: Array, modes: Array
) -> Spectrum:
    """`modes` are changes of the species' own masses."""
    modes = modes / np.abs(modes).sum(tuple(range(1, modes.ndim)), keepdims=True)
    measure = lambda values: flow.assembled([model.cells.with_masses(x) for x in values])

    def perturbed(k: int, size: float) -> Measure:
        return measure(model.within_bounds(masses + size * flow.mass * modes[k] / model.totals))

    names = getattr(flow, "species", None)
    shown: Any = dict(zip(names, modes.swapaxes(0, 1))) if names else modes[:, 0]
    return Spectrum(rates, errors, shown, measure(masses), perturbed)
