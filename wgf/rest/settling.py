"""Following a flow with implicit steps until it rests."""

from dataclasses import replace

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf.checks.watch import watched
from wgf.flow.flow import Flow
from wgf.flow.gibbs import least_masses
from wgf.geometry.grid import Grid
from wgf.geometry.measures import Atoms, Density, Measure, first_law, trusted_atoms
from wgf.geometry.mixture import Mixture, over_species
from wgf.geometry.transport import w2
from wgf.rest.stability.grid_state import GridState
from wgf.solvers.eulerian import ModelSteps
from wgf.solvers.finite_volume import FiniteVolume
from wgf.solvers.finite_volume.fixed_mesh import FixedMesh
from wgf.solvers.finite_volume.fused import FusedSteps
from wgf.solvers.first_atoms import default_atoms, first_atoms
from wgf.solvers.grids import why_no_grid
from wgf.solvers.jko import JKO
from wgf.stepping.stepper import Stepper

_FOREVER = 1e15
#: A force below this share of the energy's size is round-off.
_NO_FORCE = 1e-12


def long_run(flow: Flow, n: int | None = None) -> Stepper:
    """The implicit solver that suits this flow, with no end time to speak of."""
    stepper = watched(_implicit(flow, n))
    stepper.timed = stepper.measured = False
    return stepper


def _implicit(flow: Flow, n: int | None) -> Stepper:
    if flow.needs_a_model or (flow.members != [flow] and flow.diffusive):
        return FiniteVolume(n).start(flow, _FOREVER)
    mean_field, on_a_grid = flow.energy.mean_field, why_no_grid(flow, "stationary") is None
    if on_a_grid and (
        flow.diffusive
        or mean_field.obstacles
        or (mean_field.steep and not isinstance(flow.start, Atoms))
    ):
        if FiniteVolume().refusal(flow):
            moving = flow.space.size == 1 and not mean_field.obstacles
            return (JKO(n, order=2, rtol=1e-5) if moving else JKO(cells=n)).start(flow, _FOREVER)
        if flow.space.size > 1:
            return FiniteVolume(n).start(flow, _FOREVER)
        if n is None and not mean_field.pairwise:
            n = max(2000, FiniteVolume().default_cells(flow))
        return FiniteVolume(n, rtol=1e-7).start(flow, _FOREVER)
    if not flow.diffusive:
        default = 200 if flow.space.size == 1 else default_atoms(flow)
        atoms = lambda own: trusted_atoms(*first_atoms(own, n, default=default)[:2], own.space)
        flow = flow.each(lambda member: replace(member, start=atoms(member)))
        return JKO(order=2, rtol=1e-5).start(flow, _FOREVER)
    if flow.space.size > 1:
        raise ValueError(
            f"At a positive temperature stationary needs a one-dimensional problem, or a Box or a "
            "Torus of up to three dimensions, but "
            f"{flow.why_no_line} Sample the state with a long run of Particles."
        )
    return JKO(n or (400 if mean_field.pairwise else 2000), order=2, rtol=1e-5).start(
        flow, _FOREVER
    )


def settle(stepper: Stepper, tolerance: float, most_calls: int = 30_000) -> tuple[Measure, bool]:
    """The last state, and whether it is at rest."""
    flow, measure = stepper.flow, stepper.frame(0.0).measure
    if isinstance(stepper, FusedSteps):  # It takes many steps in a call.
        most_calls //= 100
    elif isinstance(first_law(measure), Grid):
        most_calls //= 5
    elif isinstance(stepper, FixedMesh):
        most_calls *= 2
    start, target, moved, steepest, calls = measure, 2.0**-6, 0.0, 0.0, 0
    candidate, drifts, creeping = None, [], 0
    while target < _FOREVER:
        while stepper.time < target:
            if (calls := calls + 1) > most_calls:
                return measure, False
            try:
                stepper.advance_observed(target)
            except SolverError as error:
                error.measure = measure  # type: ignore[attr-defined]
                raise
        previous, measure, before = measure, stepper.frame(target).measure, moved
        moved = _distance(previous, measure)
        # One atom at rest has no size of its own, and still moves by round-off.
        size = max(start.spread() or 1e-9, measure.spread(), _distance(start, measure))
        slope = flow.slope(measure, 0.0)
        steepest = max(steepest, slope)
        # A flow that settles like a power of time reaches round-off in its velocity first.
        slowing = moved <= before and (moved <= tolerance * size or slope < 1e-18 * steepest)
        if size > 1e9 * max(start.spread(), 1.0):  # The mass is escaping.
            break
        still = slowing or moved <= 1e-14 * size
        if isinstance(first_law(measure), Density):
            if still and _in_balance(stepper, measure, tolerance):
                return measure, True
            creeping = creeping + 1 if 0.4 * before < moved < before else 0
            if creeping >= 5 and (limit := _limit(stepper, measure, 5 * moved)) is not None:
                return limit, True
        else:
            # How far the present velocity would carry the atoms in the time so far. On a plateau
            # that doubles with the time, however small it is; toward a resting state it falls.
            drifts.append(np.sqrt(slope) * target)
            falling = len(drifts) > 3 and drifts[-4] > drifts[-3] > drifts[-2] > drifts[-1]
            lost = slope < (_NO_FORCE * (1 + flow.energy.mean_field.magnitude)) ** 2
            candidate = (candidate or target) if still or moved <= tolerance * size else None
            kinked = not flow.energy.mean_field.smooth and target >= 2**12 * (candidate or np.inf)
            if (still and lost) or kinked or (candidate and falling and target >= 4 * candidate):
                return measure, True
        target *= 2
    return measure, False


def _limit(stepper: Stepper, measure: Measure, reach: float) -> Density | None:
    """The resting state within `reach`, by Newton's method, if there is one.

    At a critical point the flow creeps to it like a power of time, and meets round-off first.
    """
    flow = stepper.flow
    plain = isinstance(stepper, FixedMesh) and flow.brownian and not flow.energy.mean_field.steep
    if not (plain and isinstance(measure, Density) and _in_balance(stepper, measure, 1e-5)):
        return None
    grid = GridState(flow, measure, measure.mesh.edges)
    if not grid.polish(40):
        return None
    limit = measure.with_masses(grid.state.masses)
    return limit if _distance(measure, limit) <= reach else None


def _distance(a: Measure, b: Measure) -> float:
    """W2; for atoms, which keep their labels, their displacement and change of weight.

    For a grid, the mass that has changed cells times the spread.
    """
    if isinstance(a, Mixture):
        return over_species(_distance, a, b)
    if isinstance(a, Atoms) and isinstance(b, Atoms) and a.space is not None:
        moved = a.weights @ a.space.squared_norms(a.space.log(a.points, b.points))
        return float(np.sqrt(moved + np.abs(a.weights - b.weights).sum() ** 2 * a.spread() ** 2))
    if isinstance(a, Grid) and isinstance(b, Grid):
        return float(np.abs(a.masses - b.masses).sum() * a.spread())
    return w2(a, b)


def _in_balance(stepper: Stepper, measure: Measure, tolerance: float) -> bool:
    """Whether cells on a grid are a Gibbs state, and not one that leaks over a barrier."""
    if stepper.members:
        each = zip(stepper.members, stepper.flow.held(measure), stepper.flow.laws_of(measure))
        return all(_is_gibbs(member, flow, law, tolerance) for member, flow, law in each)
    if isinstance(stepper, ModelSteps):
        return _is_level(stepper, tolerance)
    return _is_gibbs(stepper, stepper.flow, measure, tolerance)


def _is_level(stepper: ModelSteps, tolerance: float) -> bool:
    """Whether no species that reaches everywhere has a place of lower potential left to fill."""
    model, masses = stepper.model, stepper.masses
    density = model.density(masses)
    phi = model.potential(density, model.mean_field(masses, 0.0)[1], 0.0)
    for k in np.flatnonzero(model.singular[:, 0]):
        free = model.open[k] & (masses[k] < (1 - 1e-4) * model.high[k])
        heat = abs(np.sum(masses[k] * density[k] * model.curvatures(density, 0.0)[k, k]))
        level = np.average(phi[k][free], weights=masses[k][free]) if free.any() else -np.inf
        if np.any(phi[k][free] < level - max(1e3 * tolerance, 0.01) * heat):
            return False
    return True


def _is_gibbs(stepper: Stepper, flow: Flow, measure: Measure, tolerance: float) -> bool:
    energy = flow.energy
    if not (
        isinstance(stepper, FixedMesh)
        and isinstance(measure, Density)
        and flow.brownian
        and not energy.mean_field.obstacles
    ):
        return True
    misplaced = np.abs(response(flow, measure) - measure.masses).sum()
    return bool(misplaced < max(tolerance, 1e-5))


def response(flow: Flow, cells: Density) -> Array:
    """The masses that would rest in the Psi of these."""
    internal = flow.energy.internal
    volume = internal.temperature * internal.log_volumes(cells.mesh.edges[-1])
    return least_masses(internal, flow.energy.cell_psi(cells) - volume, cells.volumes)
