"""How far a run is from the continuous flow."""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf._base.errors import SolverError, warn
from wgf._base.threads import serial_blas
from wgf.checks.error_bars.companions import Companions
from wgf.checks.error_bars.refinement import Parts, by_one_companion, by_refinement, error_of_rule
from wgf.checks.error_bars.replicas import by_replicas, error_of_draws
from wgf.checks.error_bars.shared_errors import with_crossing_by_noise, with_shared_errors
from wgf.checks.error_bars.thinning import filled_in, telling_frames
from wgf.files.record import Errors, Record
from wgf.flow.flow import Flow
from wgf.geometry.measures import Atoms, atoms_in
from wgf.runs.remedies import with_remedies
from wgf.runs.trajectory import Trajectory, job_for, job_of, record_of
from wgf.stepping.solver import Solver

#: No bar is below this share of its quantity's size, which is how well V and U are known.
_ROUND_OFF = 1e-12


class Estimate(NamedTuple):
    """A run's bars by their source, as a goal judges them.

    The columns are the quantities, and then any crossing time. The rows are the frames, and then
    any crossing, where each companion is read at its own. If the bars are not `known`, `doubts`
    has any blind spots that are the reason.
    """

    parts: Parts
    round_off: Array
    known: bool
    doubts: Doubt
    rough: bool


def error_bars(run: Trajectory) -> dict[str, Array]:
    """Estimate the distance of the risk, the energy and each observable from the flow's.

    A run that `solve` has checked has them already. For another, it solves the problem again a
    few times, at other resolutions and with other seeds. The bars cover the error in space and in
    time, and four standard errors of any sampling. They are infinite if the run has met a blind
    spot, of which there is a warning. The result stays with the run as ``run.error_bars``, and
    `save` stores it.

    Returns
    -------
    dict
        From each name to an array with a value for each frame; and if ``until`` ended the run,
        from ``"crossing"`` to one number.
    """
    if not isinstance(run, Trajectory):
        raise TypeError(f"run must be a result of wgf.solve, but it is a {type(run).__name__}.")
    if run.error_bars is None:
        if job_of(run) is None:
            raise ValueError(
                "Error bars need the problem, which a file or a pickle does not hold. Call "
                "error_bars before saving, or get the run with solve(..., out=, resume=True)."
            )
        if not len(run.times):
            raise ValueError("This run has no finished frame. Resume it first.")
        estimate(run)
        record = record_of(run)
        for cause in [] if record.doubts else record.causes:  # A run warns of its own doubts.
            warn(f"The error of this run is unknown: {cause}")
    assert run.error_bars is not None
    return run.error_bars


def complete_bars(run: Trajectory) -> None:
    """Give a run the bars of a full study, in W2 too, if it lacks them and still has its job."""
    errors = record_of(run).errors
    wanting = errors is None or (errors.rough and not errors.causes)
    if wanting and job_of(run) is not None and len(run.times):
        estimate(run)


def can_estimate(run: Trajectory) -> bool:
    """Whether a run's solver has the settings that its companions need."""
    return _lacks(run.solver, record_of(run)) is None


def _lacks(solver: Solver, record: Record) -> str | None:
    if solver.refined(2) == solver:
        return (
            f"{solver.name} has no setting to refine. Name its settings n, cells, step or rtol, "
            "or give it a method `refined`."
        )
    if record.header.sampled and "seed" not in solver.settings():
        return f"{solver.name} is random, but has no setting `seed` to vary."
    return None


def keeps_its_atoms(run: Trajectory) -> bool:
    """Whether a run moves the very atoms of its start, so that their number is the user's."""
    header, flow = record_of(run).header, job_for(run).flow
    return all(
        isinstance(member.start, Atoms)
        and header.shapes.get(prefix + "points") == list(member.start.points.shape)
        for member, (prefix, *_) in zip(flow.members, header.species)
    )


def has_own_atoms(run: Trajectory) -> bool:
    """Whether it does so without noise, and so is exact in space."""
    return keeps_its_atoms(run) and not record_of(run).header.sampled


def estimate(run: Trajectory, rough: bool = False, in_w2: bool = True) -> Estimate:
    """Give a run, which must have its job, its error bars.

    With `rough`, those of a deterministic run come from one companion, at some of the frames.
    """
    record, job, solver = record_of(run), job_for(run), run.solver
    values, crossed, doubts = record.values, run.crossing is not None, record.doubts
    rough = rough and not (record.header.sampled or doubts)
    unknown = np.full(np.add(values.shape, (crossed, crossed + 1)), np.inf)
    parts, causes = Parts.of(space=unknown), list(filter(None, [_lacks(solver, record)]))
    try:
        if not (doubts or causes):  # Companions would share the blind spot.
            with serial_blas(), np.errstate(invalid="ignore"):  # An energy may be infinite.
                parts, doubts = _parts(run, rough, in_w2)
    except (SolverError, ValueError) as error:
        causes = [f"a coarser run fails: {error}"]
    causes += with_remedies(doubts, job.flow, solver, record)
    size = np.abs(np.nan_to_num(values, posinf=0)).max(0)
    size[:2] += job.flow.mass * job.flow.energy.mean_field.magnitude
    size = np.append(size, [run.times[-1]] * crossed + [0.0])  # For the crossing, and for W2.
    round_off = max(_ROUND_OFF, 10 * job.flow.round_off) * size
    total = unknown if causes else sum(parts) + round_off
    count, width = values.shape
    crossing = float(total[-1, width]) if crossed else None
    shown = lambda bars: bars[:count, [*range(width), -1]]
    record.errors = Errors(
        shown(total), shown(parts.sampling), causes, crossing, not (in_w2 or record.header.sampled)
    )
    record.errors.total[:, :width][~np.isfinite(values)] = np.nan
    judged = (_as_judged(part, job.flow, record) for part in parts)
    return Estimate(Parts(*judged), round_off[:-1], not causes, doubts, rough)


def _as_judged(bars: Array, flow: Flow, record: Record) -> Array:
    """Without W2, and without the bars that no resolution would make small."""
    count, width = record.values.shape
    bars = np.nan_to_num(bars[:, :-1], nan=np.inf, posinf=np.inf)
    bars[:count, :width][~np.isfinite(record.values)] = 0
    bars[:count, width:] = 0  # Only the row of a crossing has a time.
    if flow.starts_infinite:
        bars[:count, 1][record.columns.time == flow.start_time] = 0
    return bars


def _parts(run: Trajectory, rough: bool, in_w2: bool) -> tuple[Parts, Doubt]:
    record, job, solver = record_of(run), job_for(run), run.solver
    frames = telling_frames(record) if rough else np.arange(len(record.table))
    companions, doubts = Companions.of(job, record, frames, in_w2), Doubt.NONE
    last = record.measure(len(record.table) - 1)
    if record.header.sampled:
        parts, doubts = by_replicas(companions, solver, atoms_in(last))
        parts = with_crossing_by_noise(parts, job, record)
    else:
        in_space = not has_own_atoms(run) and solver.in_space(2) != solver
        parts = (by_one_companion if rough else by_refinement)(companions, solver, in_space)
        parts = with_shared_errors(parts, job, solver, record, frames)
        parts = parts._replace(sampling=parts.sampling + error_of_draws(companions, solver))
    parts = parts._replace(rule=parts.rule + error_of_rule(companions, solver, last))
    return Parts(*filled_in(np.array(parts), frames, record)), doubts
