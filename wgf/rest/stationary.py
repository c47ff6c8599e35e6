"""The state that a flow settles in."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf._base.errors import AccuracyError, SolverError, warn
from wgf._base.threads import serial_blas
from wgf.checks.atoms import would_split
from wgf.checks.watch import doubts_at, watched
from wgf.flow.flow import Flow
from wgf.flow.least import least_masses
from wgf.flow.problem import Problem, as_flow
from wgf.geometry.grid import Grid
from wgf.geometry.measures import Atoms, Cells, Density, Measure, trusted_atoms
from wgf.geometry.mesh import roughness
from wgf.geometry.spaces import Interval
from wgf.geometry.starts import as_start
from wgf.geometry.transport import w2
from wgf.rest.resolving import graded_gibbs, needed_counts
from wgf.rest.stability.grid_state import GridState
from wgf.runs.remedies import warning_of
from wgf.solvers.finite_volume import FiniteVolume
from wgf.solvers.finite_volume.fixed_mesh import FixedMesh
from wgf.solvers.finite_volume.fused import FusedSteps
from wgf.solvers.first_atoms import default_atoms, first_atoms
from wgf.solvers.grids import why_no_grid
from wgf.solvers.jko import JKO
from wgf.solvers.jko.entropic import EntropicSteps
from wgf.stepping.stepper import Stepper

_FOREVER = 1e15
#: The error of a default state, as a share of the range that a quantity covers on the way to it.
_ACCURACY = 1e-2
#: A force below this share of the energy's size is round-off.
_NO_FORCE = 1e-12


def stationary(problem: Problem, *, tolerance: float = 1e-5, n: int | None = None) -> Measure:
    """The state to which the flow converges from its start, on the reduced problem if there is one.

    It follows the flow with implicit steps, doubling the time until a doubling moves the measure
    by less than `tolerance` of its size. The state must then show that it is at rest, and not slow:
    a density by being a Gibbs state, and atoms by slowing down further. Near a critical point,
    where a density only creeps, Newton's method finishes. The result is a fixed point;
    `certify` says whether it is a minimiser.

    Parameters
    ----------
    n
        The number of cells along each axis, or at T = 0 of atoms. A singular U gets cells at T = 0
        too. By default it is doubled until the state's energy, mean and spread are good to 1% of
        their range.

    Raises
    ------
    SolverError
        If the flow does not settle. Its ``measure`` is the last state.
    AccuracyError
        If `n` is left out, and none that is affordable will do. It has a ``measure`` too.
    """
    flow = as_flow(problem)
    flow.require_steady("stationary")
    with serial_blas():
        return _stationary(flow, checks.number(tolerance, "tolerance", above=0), n)


class _End(NamedTuple):
    """Where a run at the resolution `n` has settled, and where it began."""

    stepper: Stepper
    measure: Measure
    start: Measure
    n: Any

    def faults(self) -> tuple[list[str], bool]:
        """What it shows to be wrong with itself, and whether more cells may cure all of that."""
        doubts = _doubts(self.stepper, self.measure)
        if isinstance(self.measure, Grid):
            missed = needed_counts(self.stepper.flow, self.measure) > self.measure.masses.shape
            doubts |= Doubt.FEATURE * bool(missed.any())
        notes = [warning_of(d, self.stepper.flow, self.measure) for d in doubts if not d.blind]
        return notes + doubts.causes, not doubts.blind & ~(Doubt.FEATURE | Doubt.PINNED)


def _stationary(flow: Flow, tolerance: float, n: int | None) -> Measure:
    end = _end(flow, tolerance, n)
    if n is None:
        return _vouched(flow, tolerance, end)
    for fault in end.faults()[0]:
        warn(f"In the stationary state, {fault}")
    return end.measure


def _vouched(flow: Flow, tolerance: float, end: _End) -> Measure:
    """The first state that shows no fault, and agrees with one at half its resolution."""
    coarse, most = None, _most(end)
    if isinstance(end.measure, Grid):
        needed = needed_counts(end.stepper.flow, end.measure)
        if (needed > end.n).any() and (state := graded_gibbs(flow, end.measure)) is not None:
            return state
        most *= needed.prod() <= most
    while True:
        faults, curable = end.faults()
        if not faults:
            if end.n is None:  # The user's own atoms.
                return end.measure
            with suppress(SolverError):
                coarse = coarse or _end(flow, max(tolerance, 1e-4), _scaled(end.n, 1 / 2))
            if coarse and (gap := _gap(end, coarse)) <= _ACCURACY:
                return end.measure
            change = f"changes it by {gap:.1%}" if coarse else "leaves it unsettled"
            faults = [f"halving the resolution {change}."]
        if not curable or end.n is None or np.prod(_scaled(end.n, 2)) > most:
            break
        coarse, end = end, _end(flow, tolerance, _scaled(end.n, 2))
    at = "" if end.n is None else f" at n = {end.n}"
    smaller = " A smaller space around the state gives finer cells." * isinstance(
        end.measure, Density
    )
    error = AccuracyError(
        f"stationary cannot vouch for its state{at}: {' '.join(faults)}{smaller * curable} "
        "Give n to take a state unchecked."
    )
    error.measure = end.measure  # type: ignore[attr-defined]
    raise error


def _most(end: _End) -> int:
    """The most cells or atoms in all that are tried."""
    terms = end.stepper.flow.energy.mean_field
    if isinstance(end.measure, Atoms):
        return 4 * (end.n or 0)
    dense = terms.pairwise and terms.visits_cell_pairs()
    return 6400 if dense else 64_000 if isinstance(end.measure, Cells) else 800**2


def _scaled(n: Any, factor: float) -> Any:
    return tuple(_scaled(k, factor) for k in n) if np.ndim(n) else max(int(factor * n), 1)


def _gap(fine: _End, coarse: _End) -> float:
    """The error of the finer state, in its energy and its moments, over the range of each.

    Cells are trusted to an order of 1.6, and drawn atoms are allowed their sampling error.
    """
    flow, measure = fine.stepper.flow, fine.measure

    def moments(state: Measure) -> Array:
        points, weights = state.nodes()
        embedded = flow.space.embedded(points)
        x = (points if embedded is None else embedded).reshape(len(points), -1)
        return np.array([mean := weights @ x, np.sqrt(weights @ (x - mean) ** 2)])

    first, last, other = map(moments, (fine.start, measure, coarse.measure))
    size = max(map(np.linalg.norm, (first[1], last[1], last - first))) + 1e-300
    energies = [flow.energy.value(state) for state in (fine.start, measure, coarse.measure)]
    span = (
        np.nan_to_num(abs(energies[0] - energies[1]), posinf=0) + flow.energy.internal.temperature
    )
    span += abs(energies[1]) / 10 + 1e-9 * (1 + flow.energy.mean_field.magnitude)
    gap = np.max([np.linalg.norm(last - other) / size, abs(energies[1] - energies[2]) / span])
    if isinstance(measure, Atoms):
        return float(gap - (measure.coordinates > 2) * 3 / np.sqrt(fine.n))
    return float(gap / 2)


def _end(flow: Flow, tolerance: float, n: Any) -> _End:
    stepper = long_run(flow.line or flow, n)
    start = stepper.frame(0.0).measure
    measure, settled = settle(stepper, tolerance)
    if settled and (boxed := _where_it_leaks(stepper, measure)) is not None:
        space, stepper = stepper.space, long_run(boxed, n)
        measure, settled = settle(stepper, tolerance)
        measure = measure.on(space)
    if not settled:
        error = stepper.failure(
            "the flow has still not settled",
            "It may have no stationary state. If a barrier holds it, start it in the lowest well. "
            "The last state is this error's measure.",
        )
        error.measure = measure  # type: ignore[attr-defined]
        raise error
    if isinstance(stepper, EntropicSteps) and isinstance(measure, Density):
        measure = _without_bias(stepper.flow, measure)
    if isinstance(start, Atoms):
        n = None if isinstance((flow.line or flow).start, Atoms) else len(start.weights)
    elif isinstance(measure, Density):
        n = measure.masses.shape if isinstance(measure, Grid) else len(measure.masses)
    return _End(stepper, measure, start, n)


def _without_bias(flow: Flow, cells: Density) -> Density:
    """Entropic steps rest with smeared fronts. This is the grid's own state, if one is near."""
    internal, masses = flow.energy.internal, cells.masses
    volume = internal.temperature * internal.log_volumes(cells.mesh.edges[-1])
    for _ in range(100):
        psi = flow.energy.cell_psi(cells.with_masses(masses)) - volume
        before, masses = masses, least_masses(internal, psi, cells.volumes)
        if np.abs(masses - cells.masses).sum() > roughness(cells.masses).sum() + 0.05:
            break
        if np.abs(masses - before).sum() < 1e-9:
            return cells.with_masses(masses)
    return cells


def _doubts(stepper: Stepper, measure: Measure) -> Doubt:
    """Those that bear on where the flow ends."""
    doubts = doubts_at(stepper, stepper.frame(stepper.time)) & ~Doubt.BARRIER
    flow = stepper.flow
    splits = (
        isinstance(measure, Atoms) and flow.network is None and flow.reduction.coordinate is None
    )
    if splits and isinstance(measure, Atoms):
        doubts |= Doubt.SPLIT_ATOM * would_split(flow.energy.mean_field, flow.space, measure)
    return doubts


def _where_it_leaks(stepper: Stepper, measure: Measure) -> Flow | None:
    """If moving cells on the whole line have stopped short of a Gibbs state, the flow from there.

    Its interval holds them and every well, so that a grid can carry the mass over the barriers.
    """
    flow, internal = stepper.flow, stepper.flow.energy.internal
    if isinstance(stepper, FixedMesh | EntropicSteps) or not (
        isinstance(measure, Cells) and internal.linear
    ):
        return None
    edges, far = measure.edges, np.sinh(np.linspace(-7, 7, 20_001))
    x = np.union1d(np.clip(np.median(edges) + np.ptp(edges) * far, *flow.space.walls), edges)
    with np.errstate(all="ignore"):
        psi = flow.energy.mean_field.field(*measure.nodes(), (x[1:] + x[:-1]) / 2, True).values
    heights = (np.nan_to_num(psi, nan=np.inf) - np.nanmin(psi)) / internal.temperature
    gibbs = np.append(0, np.cumsum(np.exp(-heights) * np.diff(x)))
    if np.abs(np.interp(edges[1:], x, gibbs / gibbs[-1]) - np.cumsum(measure.masses)).max() < 1e-4:
        return None
    low = np.flatnonzero(heights < 40)  # Beyond, the density is below round-off.
    ends = min(x[low[0]], edges[0]), max(x[low[-1] + 1], edges[-1])
    if max(np.abs(ends - np.median(edges))) > 500 * np.ptp(edges):
        raise stepper.failure(
            "the flow has not settled, but leaks toward infinity", "It has no stationary state."
        )
    space = Interval(*map(float, ends))
    return replace(flow, space=space, start=as_start(measure.on(space), space))


def long_run(flow: Flow, n: int | None = None) -> Stepper:
    """The implicit solver that suits this flow, with no end time to speak of."""
    stepper = watched(_implicit(flow, n))
    stepper.timed = stepper.measured = False
    return stepper


def _implicit(flow: Flow, n: int | None) -> Stepper:
    mean_field, on_a_grid = flow.energy.mean_field, why_no_grid(flow, "stationary") is None
    if on_a_grid and (
        flow.diffusive
        or mean_field.obstacles
        or (mean_field.steep and not isinstance(flow.start, Atoms))
    ):
        if FiniteVolume().obstacle(flow):
            moving = flow.space.size == 1 and not mean_field.obstacles
            return (JKO(n, order=2, rtol=1e-5) if moving else JKO(cells=n)).start(flow, _FOREVER)
        if flow.space.size > 1:
            return FiniteVolume(n).start(flow, _FOREVER)
        if n is None and not mean_field.pairwise:
            n = max(2000, FiniteVolume().default_cells(flow))
        return FiniteVolume(n, rtol=1e-7).start(flow, _FOREVER)
    if not flow.diffusive:
        default = 200 if flow.space.size == 1 else default_atoms(flow)
        points, weights, _ = first_atoms(flow, n, default=default)
        start = trusted_atoms(points, weights, flow.space)
        return JKO(order=2, rtol=1e-5).start(replace(flow, start=start), _FOREVER)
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
    elif isinstance(measure, Grid):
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
        if isinstance(measure, Density):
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


def _limit(stepper: Stepper, measure: Density, reach: float) -> Density | None:
    """The resting state within `reach`, by Newton's method, if there is one.

    At a critical point the flow creeps to it like a power of time, and meets round-off first.
    """
    flow = stepper.flow
    plain = isinstance(stepper, FixedMesh) and flow.brownian and not flow.energy.mean_field.steep
    if not (plain and _in_balance(stepper, measure, 1e-5)):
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
    if isinstance(a, Atoms) and isinstance(b, Atoms) and a.space is not None:
        moved = a.weights @ a.space.squared_norms(a.space.log(a.points, b.points))
        return float(np.sqrt(moved + np.abs(a.weights - b.weights).sum() ** 2 * a.spread() ** 2))
    if isinstance(a, Grid) and isinstance(b, Grid):
        return float(np.abs(a.masses - b.masses).sum() * a.spread())
    return w2(a, b)


def _in_balance(stepper: Stepper, measure: Measure, tolerance: float) -> bool:
    """Whether cells on a grid are a Gibbs state, and not one that leaks over a barrier."""
    energy = stepper.flow.energy
    if not (
        isinstance(stepper, FixedMesh)
        and isinstance(measure, Density)
        and stepper.flow.brownian
        and not energy.mean_field.obstacles
    ):
        return True
    logs = (
        energy.internal.log_volumes(measure.mesh.edges[-1])
        - energy.cell_psi(measure) / energy.internal.temperature
    )
    gibbs = np.exp(logs - logs.max())
    return bool(np.abs(gibbs / gibbs.sum() - measure.masses).sum() < max(tolerance, 1e-5))
