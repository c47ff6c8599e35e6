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
from wgf.checks.watch import doubts_at
from wgf.flow.flow import Flow
from wgf.flow.gibbs import least_masses
from wgf.flow.problem import Problem, as_flow
from wgf.geometry.grid import Grid
from wgf.geometry.measures import Atoms, Cells, Density, Measure, first_law
from wgf.geometry.mesh import roughness
from wgf.geometry.spaces import Interval
from wgf.geometry.starts import as_start
from wgf.rest.resolving import graded_gibbs, needed_counts
from wgf.rest.settling import long_run, response, settle
from wgf.runs.remedies import warning_of
from wgf.solvers.eulerian import ModelSteps
from wgf.solvers.finite_volume.fixed_mesh import FixedMesh
from wgf.solvers.jko.entropic import EntropicSteps
from wgf.stepping.stepper import Stepper

#: The error of a default state, as a share of the range that a quantity covers on the way to it.
_ACCURACY = 1e-2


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
        try:
            return flow.in_full(
                _stationary(flow, checks.number(tolerance, "tolerance", above=0), n)
            )
        except SolverError as error:
            if hasattr(error, "measure"):
                error.measure = flow.in_full(error.measure)
            raise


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
    if isinstance(end.measure, Grid) and not flow.eulerian:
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
        first_law(end.measure), Density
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
    if isinstance(first_law(end.measure), Atoms):
        return 4 * (end.n or 0)
    dense = terms.pairwise and terms.visits_cell_pairs()
    return 6400 if dense else 64_000 if isinstance(first_law(end.measure), Cells) else 800**2


def _scaled(n: Any, factor: float) -> Any:
    return tuple(_scaled(k, factor) for k in n) if np.ndim(n) else max(int(factor * n), 1)


def _gap(fine: _End, coarse: _End) -> float:
    """The error of the finer state, in its energy and its moments, over the range of each.

    Cells are trusted to an order of 1.6, and drawn atoms are allowed their sampling error.
    """
    flow, measure = fine.stepper.flow, fine.measure

    def moments(whole: Measure) -> Array:
        return np.hstack([of_a_law(law) for _, law in whole.laws()])

    def of_a_law(state: Measure) -> Array:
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
    if isinstance(first_law(measure), Atoms):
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
    if isinstance(first := first_law(start), Atoms):
        given = all(isinstance(member.start, Atoms) for member in (flow.line or flow).members)
        n = None if given else len(first.weights)
    elif isinstance(last := first_law(measure), Density):
        n = last.masses.shape if isinstance(last, Grid) else len(last.masses)
    return _End(stepper, measure, start, n)


def _without_bias(flow: Flow, cells: Density) -> Density:
    """Entropic steps rest with smeared fronts. This is the grid's own state, if one is near."""
    masses = cells.masses
    for _ in range(100):
        before, masses = masses, response(flow, cells.with_masses(masses))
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
    if isinstance(stepper, FixedMesh | EntropicSteps | ModelSteps) or not (
        isinstance(measure, Cells) and internal.linear
    ):
        return None
    edges, far = measure.edges, np.sinh(np.linspace(-7, 7, 20_001))
    x = np.union1d(np.clip(np.median(edges) + np.ptp(edges) * far, *flow.space.walls), edges)
    with np.errstate(all="ignore"):
        psi = flow.energy.mean_field.field(*measure.nodes(), (x[1:] + x[:-1]) / 2, True).values
    psi = np.nan_to_num(psi, nan=np.inf, posinf=np.inf)
    below = np.append(0, np.cumsum(least_masses(internal, psi, np.diff(x))))
    if np.abs(np.interp(edges[1:], x, below) - np.cumsum(measure.masses)).max() < 1e-4:
        return None
    low = np.flatnonzero(psi < psi.min() + 40 * internal.temperature)  # The rest is round-off.
    ends = min(x[low[0]], edges[0]), max(x[low[-1] + 1], edges[-1])
    if max(np.abs(ends - np.median(edges))) > 500 * np.ptp(edges):
        raise stepper.failure(
            "the flow has not settled, but leaks toward infinity", "It has no stationary state."
        )
    space = Interval(*map(float, ends))
    return replace(flow, space=space, start=as_start(measure.on(space), space))
