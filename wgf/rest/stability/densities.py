"""The flow linearised at a density.

The rates are found on three grids, and extrapolated in the squared width. By default the grids are
refined until every rate holds.
"""

from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import AccuracyError, warn
from wgf.flow.flow import Flow
from wgf.flow.gibbs import rises_across
from wgf.geometry.grid import density_on, rebinned
from wgf.geometry.measures import Density
from wgf.geometry.mesh import Edges, centres
from wgf.rest.resolving import needed_counts
from wgf.rest.stability.grid_checks import carried, fault_of, report, require_unknowns
from wgf.rest.stability.grid_rates import grid_rates
from wgf.rest.stability.grid_state import GridState
from wgf.rest.stability.spectrum import ACCURACY, MOST_UNKNOWNS, SHARES, Spectrum, extrapolated
from wgf.rest.stability.symmetries import Symmetries

#: The three grids: their shares of the cells along each axis, and their steps of Newton's method.
#: At a critical point that converges slowly, which then shows in the error.
_LEVELS = tuple(zip(SHARES, (8, 5, 3)))
#: The most cells with mass that a user may ask for, under diffusion.
_MOST_SPARSE = 500_000


class _Budget(NamedTuple):
    """Cells along an axis of the first look; unknowns at first; all cells; the tail that is cut."""

    survey: int
    unknowns: int
    cells: int
    tail: float


def _budget(flow: Flow, unknowns: int | None) -> _Budget:
    slow = flow.energy.mean_field.visits_cell_pairs() and flow.energy.mean_field.pairwise
    if flow.space.size == 1:
        budget = _Budget(1500 if slow else 8000, 800, 6000 if slow else 64_000, 1e-20)
    else:
        budget = _Budget(
            round((48 if slow else 192) ** (2 / flow.space.size)),
            2400,
            4096 if slow else 2**18,
            1e-9,
        )
    if unknowns is None:
        return budget
    return budget._replace(
        unknowns=unknowns, cells=max(budget.cells, unknowns * (1 if slow else 2))
    )


def _even(ends: Any, counts: Any) -> Edges:
    return tuple(np.linspace(low, high, int(n) + 1) for (low, high), n in zip(ends, counts))


def _window(cells: Density, held: Array, margin: float) -> list[tuple[float, float]]:
    """Along each axis, the range of the cells that are `held`, with this share more each side."""
    ends = []
    assert cells.space is not None
    for k, (x, axis) in enumerate(zip(cells.mesh.edges, cells.space.axes or ())):
        used = np.flatnonzero(held.swapaxes(0, k).reshape(len(x) - 1, -1).any(1))
        low, high = x[used[0]], x[used[-1] + 1]
        room = np.inf if axis.periodic else margin * (high - low)
        ends.append((max(low - room, axis.low), min(high + room, axis.high)))
    return ends


def _faintest(grid: GridState) -> float:
    """The least share of the peak density at which a slow mode may live.

    Under the entropy that is wherever the drift is weak: in a well, on a pass or on a plateau,
    however little mass rests there.
    """
    if not grid.flow.brownian:
        return 1.0
    masses, cells = grid.state.masses, grid.cells
    drifts = sum((r / a.width) ** 2 for r, a in zip(rises_across(grid.psi, cells), cells.mesh.axes))
    weak = (drifts <= 10 * np.sum(masses * drifts)) & (masses > 1e-200 * masses.max())
    return float(masses[weak].min() / masses.max())


def _surveyed(flow: Flow, given: Density, budget: _Budget) -> GridState:
    """The state on fine cells, which reach every place where a mode may live."""
    density, counts = (
        np.where(given.volumes > 0, given.density, 0.0),
        [budget.survey] * given.coordinates,
    )
    if not density.any():
        raise ValueError("These cells have no width. Give stability wgf.Atoms.")
    held = density > 1e-12 * density.max()
    ends = np.array(_window(given, held, 0.6 / given.coordinates**2))
    if flow.brownian:
        walls = [axis[:2] for axis in flow.space.axes or ()]
        whole = np.where(np.isfinite(walls), walls, _window(given, held, 3 * (held.ndim == 1)))
        wide = GridState(flow, given, _even(whole, counts))
        if (faintest := _faintest(wide)) < 1e-6:
            reached = wide.state.masses > budget.tail * faintest * wide.state.masses.max()
            both = np.hstack([ends, _window(wide.cells, reached, 0.0)])
            ends = np.column_stack([both.min(1), both.max(1)])
    survey = GridState(flow, given, _even(ends, counts))
    if (needed := needed_counts(flow, survey.cells)).max() <= budget.survey:
        return survey
    if needed.prod() > budget.cells:
        raise AccuracyError(
            f"stability needs even cells, and V or U has a feature so narrow that it would take "
            f"{' by '.join(f'{n:,.0f}' for n in needed)}. Use a smaller space around the state."
        )
    return GridState(flow, given, _even(ends, needed))


def _finest(survey: GridState, budget: _Budget) -> tuple[list[tuple[float, float]], Array]:
    """The window and the counts that put the unknowns where the mass is, and changes fastest."""
    masses, cells = survey.state.masses, survey.cells
    held = masses > budget.tail * _faintest(survey) * masses.max()
    ends = _window(cells, held, 0.03 * survey.fronts * survey.flow.diffusive)
    spans = np.ptp(ends, axis=1) / [axis.width for axis in cells.mesh.axes]
    steepness = np.array([np.abs(rise).sum() for rise in rises_across(masses, cells)])
    counts = np.hypot(spans * steepness, 6)
    total = min(budget.unknowns * spans.prod() / held.sum(), budget.cells)
    counts *= (total / counts.prod()) ** (1 / len(counts))
    if survey.fronts and not survey.flow.diffusive:  # Nothing finer is known than the given cells.
        widths = [np.median(np.diff(x)) for x in survey.given.mesh.edges]
        counts = np.minimum(counts, np.maximum(np.ptp(ends, axis=1) / widths, 24))
    return ends, 8 * np.maximum(np.round(counts / 8), 1)


def _orbit(grid: GridState, symmetries: Symmetries, rows: Array) -> Array:
    """What each of these symmetries does to the masses, as rows."""
    cells, state = grid.cells, grid.state
    if grid.flow.diffusive:
        rises = [state.capacities * rise for rise in rises_across(grid.psi, cells)]
    else:
        rises = rises_across(-state.masses, cells)
    slopes = np.column_stack([r.ravel() / axis.width for r, axis in zip(rises, cells.mesh.axes)])
    points = centres(cells.mesh.edges)
    changes = [
        (symmetries.field(row, points).reshape(slopes.shape) * slopes).sum(1) for row in rows
    ]
    return np.reshape(changes, (len(rows), len(points)))


def _moving_symmetries(survey: GridState, symmetries: Symmetries) -> Array:
    """Those that no wall hinders, and that do not leave the state as it is."""
    cells, masses = survey.cells, survey.state.masses
    points, shares = centres(cells.mesh.edges), (masses / masses.max()).ravel()
    first, second, _ = cells.mesh.faces()
    closed, index = ~survey.open.ravel(), np.arange(masses.size).reshape(masses.shape)
    beside = np.append(first[closed[second]], second[closed[first]])
    for k, (axis, normal) in enumerate(zip(cells.mesh.axes, np.eye(masses.ndim))):
        edge = np.append(beside, index.take([] if axis.periodic else [0, -1], k)).astype(int)
        pushes = 1e-2 * shares[edge, None] * normal  # So a millionth of the peak counts as none.
        work = [symmetries.work_of(points[[i]], push[None]) for i, push in zip(edge, pushes)]
        symmetries.require(np.reshape(work, (-1, symmetries.conditions.shape[1])))
    if not len(rows := symmetries.drawn(3)):
        return rows
    mixtures, _, _ = np.linalg.svd(changes := _orbit(survey, symmetries, rows), full_matrices=False)
    gross = sum(
        np.abs(r).sum() / a.width for r, a in zip(rises_across(masses, cells), cells.mesh.axes)
    )
    moved = np.abs(mixtures.T @ changes).sum(1)
    return (mixtures.T @ rows)[moved > 5e-3 * gross + 1e-7 / symmetries.length]


class _Found(NamedTuple):
    """The finest grid, and its modes. `excess` is the largest error over what is allowed."""

    rates: Array
    errors: Array
    modes: Array
    cells: Density
    excess: float


def linearised(
    flow: Flow, given: Density, count: int, tolerance: float, unknowns: int | None
) -> Spectrum:
    """The leading rates of a density."""
    require_unknowns(unknowns, _MOST_SPARSE if flow.diffusive else MOST_UNKNOWNS)
    survey = _surveyed(flow, given, budget := _budget(flow, unknowns))
    survey.require_rest(tolerance)
    survey.polish(8)
    symmetries = Symmetries(flow, survey.cells, rigid=True)
    neutral, faintest = _moving_symmetries(survey, symmetries), _faintest(survey)
    ends, counts = _finest(survey, budget)

    def on(counts: Array) -> _Found:
        grids, levels = [GridState(flow, given, _even(ends, s * counts)) for s, _ in _LEVELS], []
        for grid, (share, steps) in zip(grids, _LEVELS):
            grid.polish(steps)
            tail = faintest * budget.tail ** (0.8 + 0.2 * share)  # The error shows what tails do.
            levels.append(grid_rates(grid, _orbit(grid, symmetries, neutral), tail, count))
        kept = slice(min(len(level.rates) for level in levels))
        rates, errors = extrapolated([level.rates[kept] for level in levels], survey.fronts)
        _, modes, noise, gross, floor = (part[kept] for part in levels[0])
        # Near a transition a rate is a small difference, and is held to the size of its parts.
        allowed = ACCURACY * np.maximum(np.abs(rates), gross / 10) + 30 * floor
        excess = float(np.max((errors + noise) / allowed, initial=0))
        return _Found(rates, errors + noise, modes, grids[0].cells, excess)

    # All three grids would agree on missing a narrow feature.
    masses = rebinned(survey.cells.with_masses(survey.state.masses), edges := _even(ends, counts))
    needed = 8 * np.ceil(needed_counts(flow, density_on(edges, masses, flow.space)) / 8)
    refinable = unknowns is None and flow.diffusive
    counts = needed if refinable and needed.prod() <= budget.cells else counts
    found, blind = on(counts), bool((counts < needed).any())
    while refinable and found.excess > 1 and not blind:
        room = (budget.cells / counts.prod()) ** (1 / len(counts))
        if (factor := min(np.clip(1.2 * np.sqrt(found.excess), 1.5, 3), room)) < 1.2:
            break
        found = on(counts := 8 * np.ceil(factor * counts / 8))
    if blind or found.excess > 1:
        _report(flow, found, blind, unknowns)
    order = np.argsort(-found.rates, kind="stable")
    modes = np.array([_carried(found.modes[k], found.cells, given) for k in order])

    def perturbed(k: int, size: float) -> Density:
        masses = np.maximum(given.masses + size * modes[k], 0)
        return given.with_masses(masses / masses.sum())

    return Spectrum(found.rates[order], found.errors[order], modes, given, perturbed)


def _report(flow: Flow, found: _Found, blind: bool, unknowns: int | None) -> None:
    fault = fault_of(found.excess, blind)
    if not (unknowns or flow.diffusive) and flow.space.size == 1:
        return warn(f"On the state's own cells, {fault}. Give a state that has more.")
    cold = (
        "At T = 0, flows that only stir a density show on a grid as false rates. Give stability "
        "wgf.Atoms, or give the problem a small temperature."
    )
    report(fault, found.cells, unknowns, None if flow.diffusive else cold)


def _carried(mode: Array, cells: Density, given: Density) -> Array:
    """A change of the masses, on the given cells. It has sum 0, and its sizes have sum 1."""
    change = carried(mode, cells, given.mesh.edges)
    gained, lost = np.maximum(change, 0), np.maximum(-change, 0)
    return (gained / (gained.sum() + 1e-300) - lost / (lost.sum() + 1e-300)) / 2
