"""The flow linearised at a density.

At rest the first variation is level, so a small change dm of the cells' masses obeys

    d(dm)/dt = -L (1 / C + H) dm.

L is the Laplacian weighted by the density, plus birth and death; C has the cells' capacities; and
H is the second variation of the other terms. With L = R R', the rates are the eigenvalues of the
symmetric -R' (1 / C + H) R. They are found on three grids, and extrapolated in the squared width.
"""

from typing import Any, NamedTuple

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.geometry.grid import Edges, centres, rebinned
from wgf.geometry.measures import Density
from wgf.problems.flow import Flow
from wgf.problems.gibbs import law_of, rises_across, second_variation
from wgf.studies.stability.grid_state import GridState, faces
from wgf.studies.stability.spectrum import MOST_UNKNOWNS, Spectrum, leading
from wgf.studies.stability.symmetries import Symmetries

#: The three grids: their shares of the cells along each axis, and their steps of Newton's method.
#: At a critical point that converges slowly, which then shows in the error.
_LEVELS = ((1.0, 8), (0.75, 5), (0.5, 3))


class _Budget(NamedTuple):
    """Cells along an axis of the first look; unknowns; all cells; the least share of the peak."""

    survey: int
    unknowns: int
    cells: int
    tail: float


def _budget(flow: Flow, unknowns: int | None) -> _Budget:
    slow = flow.energy.mean_field.visits_cell_pairs() and flow.energy.mean_field.pairwise
    if flow.space.size == 1:
        unknowns = unknowns or 800
        return _Budget(
            1500 if slow else 8000, unknowns, max(2000, unknowns) if slow else 64_000, 1e-20
        )
    unknowns = unknowns or 2400
    return _Budget(48 if slow else 192, unknowns, 4096 if slow else 2**16, 1e-9)


def _even(ends: Any, counts: Any) -> Edges:
    return tuple(np.linspace(low, high, int(n) + 1) for (low, high), n in zip(ends, counts))


def _window(cells: Density, held: Array, margin: float) -> list[tuple[float, float]]:
    """Along each axis, the range of the cells that are `held`, with this share more each side."""
    ends = []
    assert cells.space is not None
    for k, (x, axis) in enumerate(zip(cells.axis_edges, cells.space.axes or ())):
        used = np.flatnonzero(held.swapaxes(0, k).reshape(len(x) - 1, -1).any(1))
        low, high = x[used[0]], x[used[-1] + 1]
        room = np.inf if axis.periodic else margin * (high - low)
        ends.append((max(low - room, axis.low), min(high + room, axis.high)))
    return ends


def _finest(survey: GridState, budget: _Budget) -> tuple[list[tuple[float, float]], Array]:
    """The window and the counts that put the unknowns where the mass is, and changes fastest."""
    masses, cells = survey.state.masses, survey.cells
    held = masses > budget.tail * masses.max()
    ends = _window(cells, held, 0.03 * survey.fronts * survey.flow.diffusive)
    spans = np.ptp(ends, axis=1) / [axis.width for axis in cells.grid_axes]
    steepness = np.array([np.abs(rise).sum() for rise in rises_across(masses, cells)])
    counts = np.hypot(spans * steepness, 6)
    total = min(budget.unknowns * spans.prod() / held.sum(), budget.cells)
    counts *= (total / counts.prod()) ** (1 / len(counts))
    if survey.fronts and not survey.flow.diffusive:  # Nothing finer is known than the given cells.
        widths = [np.median(np.diff(x)) for x in survey.given.axis_edges]
        counts = np.minimum(counts, np.maximum(np.ptp(ends, axis=1) / widths, 24))
    return ends, 8 * np.maximum(np.round(counts / 8), 1)


def _orbit(grid: GridState, symmetries: Symmetries, rows: Array) -> Array:
    """What each of these symmetries does to the masses, as rows."""
    cells, state = grid.cells, grid.state
    if grid.flow.diffusive:
        rises = [state.capacities * rise for rise in rises_across(grid.psi, cells)]
    else:
        rises = rises_across(-state.masses, cells)
    slopes = np.column_stack([r.ravel() / axis.width for r, axis in zip(rises, cells.grid_axes)])
    points = centres(cells.axis_edges)
    changes = [
        (symmetries.field(row, points).reshape(slopes.shape) * slopes).sum(1) for row in rows
    ]
    return np.reshape(changes, (len(rows), len(points)))


def _moving_symmetries(survey: GridState, symmetries: Symmetries) -> Array:
    """Those that no wall hinders, and that do not leave the state as it is."""
    cells, masses = survey.cells, survey.state.masses
    points, shares = centres(cells.axis_edges), (masses / masses.max()).ravel()
    first, second, _ = faces(cells)
    closed, index = ~survey.open.ravel(), np.arange(masses.size).reshape(masses.shape)
    beside = np.append(first[closed[second]], second[closed[first]])
    for k, (axis, normal) in enumerate(zip(cells.grid_axes, np.eye(masses.ndim))):
        edge = np.append(beside, index.take([] if axis.periodic else [0, -1], k)).astype(int)
        pushes = 1e-2 * shares[edge, None] * normal  # So a millionth of the peak counts as none.
        work = [symmetries.work_of(points[[i]], push[None]) for i, push in zip(edge, pushes)]
        symmetries.require(np.reshape(work, (-1, symmetries.conditions.shape[1])))
    if not len(rows := symmetries.drawn(3)):
        return rows
    mixtures, _, _ = np.linalg.svd(changes := _orbit(survey, symmetries, rows), full_matrices=False)
    gross = sum(
        np.abs(r).sum() / a.width for r, a in zip(rises_across(masses, cells), cells.grid_axes)
    )
    moved = np.abs(mixtures.T @ changes).sum(1)
    return (mixtures.T @ rows)[moved > 5e-3 * gross + 1e-7 / symmetries.length]


def _laplacian(grid: GridState, active: Array) -> Array:
    """L, between the active cells."""
    (first, second, factors), masses = faces(grid.cells), grid.state.masses.ravel()
    first, second, factors = (x[active[first] & active[second]] for x in (first, second, factors))
    if grid.flow.diffusive:
        u = grid.state.potentials.ravel()
        on_faces = (
            law_of(grid.internal).density((u[first] + u[second]) / 2) * grid.cells.volumes.mean()
        )
        # A cell that a front cuts must still be joined to its neighbour.
        on_faces = np.maximum(on_faces, np.minimum(masses[first], masses[second]) / 2)
    else:
        on_faces = (masses[first] + masses[second]) / 2
    place, held = np.cumsum(active) - 1, masses[active]
    matrix = np.zeros((len(held),) * 2)
    np.subtract.at(matrix, (place[first], place[second]), factors * on_faces)
    matrix += matrix.T.copy()
    matrix -= grid.flow.birth_death * np.outer(held, held)
    matrix[np.diag_indices(len(held))] -= matrix.sum(1)
    return matrix


def _hessian(grid: GridState, active: Array) -> Array:
    """H, between the active cells."""
    masses = grid.state.masses
    product = second_variation(grid.form, masses, grid.flow.energy.mean_field.quadratic)
    rows = np.empty((active.sum(),) * 2)
    for row, cell in zip(rows, np.flatnonzero(active)):
        unit = np.zeros(masses.shape)
        unit.flat[cell] = 1
        row[:] = product(unit).ravel()[active]
    # No change of the masses feels a function of one cell, and leaving those out saves digits.
    held = masses.ravel()[active]
    rows -= held @ rows
    rows -= (rows @ held)[:, None]
    return (rows + rows.T) / 2


def _rates(grid: GridState, orbit: Array, tail: float, count: int) -> tuple[Array, Array, float]:
    """The leading rates, their changes of the masses as rows, and their round-off."""
    from scipy.linalg import cholesky, solve_triangular

    masses, labels = grid.state.masses.ravel(), grid.clumps.labels.ravel()
    active = masses > tail * masses.max()
    roots, size = np.sqrt(grid.state.capacities.ravel()[active]), int(active.sum())
    checks.require_memory(56.0 * size**2, f"A matrix on {size:,} cells", "Use fewer cells.")
    scale = np.outer(roots, roots)
    laplacian, energy = _laplacian(grid, active) / scale, _hessian(grid, active) * scale
    energy[np.diag_indices(size)] += grid.flow.diffusive
    # Each clump keeps its mass. Its null vector is lifted, so that there is a Cholesky factor.
    kept = roots[:, None] * (labels[active, None] == np.unique(labels[active]))
    kept /= np.linalg.norm(kept, axis=0)
    top = laplacian.diagonal().max()
    laplacian += np.median(laplacian.diagonal()) * kept @ kept.T
    laplacian[np.diag_indices(size)] *= 1 + 1e-14
    laplacian[np.diag_indices(size)] += 1e-16 * top
    factor = cholesky(laplacian, lower=True)
    neutral = orbit[:, active].T / roots[:, None]
    neutral = solve_triangular(factor, neutral - kept @ (kept.T @ neutral), lower=True)
    matrix = -factor.T @ energy @ factor
    rates, vectors = leading(matrix, np.hstack([factor.T @ kept, neutral]), count)
    modes = np.zeros((len(rates), len(masses)))
    modes[:, active] = (factor @ vectors).T * roots
    noise = 1e-13 * top * np.abs(energy).sum(1).max()
    return rates, modes.reshape(-1, *grid.psi.shape), float(noise)


def linearised(
    flow: Flow, given: Density, count: int, tolerance: float, unknowns: int | None
) -> Spectrum:
    """The leading rates of a density."""
    if unknowns and not 64 <= unknowns <= MOST_UNKNOWNS:
        raise ValueError(f"cells must be from 64 to {MOST_UNKNOWNS:,}, but it is {unknowns:,}.")
    budget, density = _budget(flow, unknowns), np.where(given.volumes > 0, given.density, 0.0)
    if not density.any():
        raise ValueError("These cells have no width. Give stability wgf.Atoms.")
    ends = _window(given, density > 1e-12 * density.max(), 0.6 / given.coordinates**2)
    survey = GridState(flow, given, _even(ends, [budget.survey] * len(ends)))
    survey.require_rest(tolerance)
    survey.polish(8)
    symmetries = Symmetries(flow, survey.cells, rigid=True)
    neutral, (ends, counts) = _moving_symmetries(survey, symmetries), _finest(survey, budget)
    levels = []
    for share, steps in _LEVELS:
        grid = GridState(flow, given, _even(ends, share * counts))
        grid.polish(steps)
        tail = budget.tail ** (0.8 + 0.2 * share)  # So that the error shows what the tails do.
        levels.append((grid.cells, *_rates(grid, _orbit(grid, symmetries, neutral), tail, count)))
    count = min(len(level[1]) for level in levels)
    rates, errors = _extrapolated([level[1][:count] for level in levels], survey.fronts)
    cells, _, modes, noise = levels[0]
    order = np.argsort(-rates, kind="stable")
    modes = np.array([_carried(modes[k], cells, given) for k in order])

    def perturbed(k: int, size: float) -> Density:
        masses = np.maximum(given.masses + size * modes[k], 0)
        return given.with_masses(masses / masses.sum())

    return Spectrum(rates[order], errors[order] + noise, modes, given, perturbed)


def _extrapolated(levels: list[Array], fronts: bool) -> tuple[Array, Array]:
    """The rates at width 0, and their errors.

    Each pair of grids gives a limit. Three times their gap covers a convergence of first order.
    Fronts make the error erratic, so with them the whole correction is in doubt too.
    """
    (fine, middle, coarse), (a, b, c) = levels, (share**2 for share, _ in _LEVELS)
    best, second = (a * fine - b * middle) / (a - b), (b * middle - c * coarse) / (b - c)
    return best, 3 * np.abs(best - second) + (1.0 if fronts else 0.1) * np.abs(best - fine)


def _carried(mode: Array, cells: Density, given: Density) -> Array:
    """A change of the masses, on the given cells. It has sum 0, and its sizes have sum 1."""
    gained, lost = (
        rebinned(cells.with_masses(np.maximum(sign * mode, 0)), given.axis_edges, smooth=True)
        for sign in (1, -1)
    )
    change = gained / (gained.sum() + 1e-300) - lost / (lost.sum() + 1e-300)
    return change / (np.abs(change).sum() + 1e-300)
