"""How far a run's error bars are from its goal."""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf._base.errors import SolverError
from wgf.checks.error_bars.companions import Companions
from wgf.checks.error_bars.refinement import RATIO
from wgf.checks.error_bars.thinning import telling_frames
from wgf.runs.error_bars import Estimate, can_estimate, estimate, has_own_atoms, keeps_its_atoms
from wgf.runs.goal import Goal, sizes
from wgf.runs.trajectory import Trajectory, job_for, record_of
from wgf.stepping.solver import written

#: A user's own setting is too coarse if it errs by this many times the default accuracy, and by
#: this share of a quantity's size.
_TOO_COARSE, _NOTICEABLE = 10, 0.03
#: The seconds that a finer run may take to show that.
_WORTH_A_WARNING = 120.0
#: A crossing is sudden if its frame would need the time to be this many times as well known.
_SUDDEN = 30


class Excess(NamedTuple):
    """The largest ratio of a bar to what is allowed: of all that may be refined, and by source.

    `bars` names those that are too wide, and `warning` is about settings that the user gave.
    """

    total: float
    space: float = 0.0
    time: float = 0.0
    sampling: float = 0.0
    rule: float = 0.0
    bars: str = ""
    warning: str | None = None


def needs_a_check(run: Trajectory, goal: Goal) -> bool:
    """Whether the library chose anything, can tell how good that was, and has not done so yet."""
    flow, record = job_for(run).flow, record_of(run)
    if _has_good_bars(run, goal):
        return False
    if goal.accuracy is not None or record.doubts & _faults(run, goal):
        return True
    drawn = flow.rule is not None and flow.rule.random and not flow.rule.given
    return (goal.in_time or drawn or refines_in_space(run, goal)) and can_estimate(run)


def refines_in_space(run: Trajectory, goal: Goal) -> bool:
    """Whether the run may get more cells or atoms, and would gain by them."""
    return goal.in_space and not keeps_its_atoms(run)


def excess_of(run: Trajectory, goal: Goal, rough: bool, seconds: float) -> Excess:
    """Give its bars to a run that took so many `seconds`.

    With `rough`, one companion is enough if it shows the run to be good.
    """
    # A fixed step may be too long for one companion to tell its error from that of the cells.
    # And an error of a low order may be the same in that one by accident.
    plain = (
        not run.solver.settings().get("step") and run.solver.order_in_space(job_for(run).flow) > 1
    )
    found = estimate(run, rough=rough and plain, in_w2=not rough)
    if found.rough and not (found.known and _weighed(run, Goal(None), found).total <= 1):
        found = estimate(run, in_w2=False)
    if found.known:
        return _weighed(run, goal, found)._replace(warning=_too_coarse(run, goal, found, seconds))
    record = record_of(run)
    if goal.accuracy is not None or found.doubts & _faults(run, goal):
        return Excess(np.inf)
    if found.doubts:  # The run has warned of its own, but not of what only its replicas show.
        return Excess(0.0, warning=None if record.doubts else " ".join(record.causes))
    if refines_in_space(run, goal) or has_own_atoms(run):
        return Excess(np.inf)
    record.errors = None  # All that failed is a run coarser still than the user's setting.
    return Excess(0.0)


def _faults(run: Trajectory, goal: Goal) -> Doubt:
    """The blind spots that are the library's fault. The others come of the user's own settings."""
    rule = job_for(run).flow.rule
    chosen = goal.in_time if has_own_atoms(run) else refines_in_space(run, goal)
    faults = Doubt.WINDOW | ((~Doubt.SERIES).blind if chosen else Doubt.NONE)
    return faults | Doubt.SERIES if rule is not None and not rule.given else faults


def _has_good_bars(run: Trajectory, goal: Goal) -> bool:
    """Whether a run from a file needs no second look."""
    if (errors := record_of(run).errors) is None or errors.causes:
        return False
    by_default = goal.accuracy is None
    if by_default and (np.any(errors.sampling > 0) or not refines_in_space(run, goal)):
        return True  # Its bars are mostly what the default does not bound.
    frames = errors.total[:-1] if by_default and errors.crossing is not None else errors.total
    bars = _widest(frames)[:-1]
    bars = bars if errors.crossing is None else np.append(bars, errors.crossing)
    return bool(np.all(bars <= goal.allowed(job_for(run), record_of(run), bars)))


def _widest(bars: Array) -> Array:
    return np.fmax.reduce(bars, initial=0.0)


def _weighed(run: Trajectory, goal: Goal, found: Estimate) -> Excess:
    job, record, parts = job_for(run), record_of(run), found.parts
    absolute, rule = goal.accuracy is not None, job.flow.rule
    counted = goal.in_space, goal.in_time, absolute, rule is not None and not rule.given
    sources = parts.space, parts.time + parts.noise * absolute, parts.sampling, parts.rule
    each = [np.where(counts, part, 0.0) for counts, part in zip(counted, sources)]
    total = sum(each, found.round_off * absolute)
    # By default a random run need not be better than its sampling error.
    room = goal.allowed(job, record, _widest(total))
    chance = _widest(np.nan_to_num(parts.sampling + parts.noise, posinf=0))
    room = room if absolute else np.fmax(room, chance)
    if run.crossing is not None and not absolute and _is_sudden(total / room):
        for part in (total, *each):
            part[-2] = 0
    ratios = [float(_widest(part / room).max()) for part in (total, *each)]
    named = zip([*record.header.quantities, "crossing"], _widest(total), _widest(total / room))
    listed = ", ".join(f"{name} {bar:.1e}" for name, bar, ratio in named if ratio > 1)
    return Excess._make([*ratios, listed, None])


def _is_sudden(ratios: Array) -> bool:
    """Whether the last frame, at its own time, is beyond what a good time of crossing can give.

    That frame then stands for the moment of the crossing. Only a good time can show otherwise.
    """
    frame, crossing = ratios[-2].max(), ratios[-1, -1]
    return bool(crossing > 1 or frame > max(1, _SUDDEN * crossing))


def _too_coarse(run: Trajectory, goal: Goal, found: Estimate, seconds: float) -> str | None:
    """A warning about the settings that the user gave. SGD is studied for its long steps.

    Companions of a coarse run may be so poor that its bars are far too wide. So the evidence is
    what a finer run changes.
    """
    solver, record = run.solver, record_of(run)
    if (goal.in_space and goal.in_time) or solver.shares_noise:
        return None
    if run.balance.status == "failed":  # That has its own warning.
        return None
    given = _weighed(run, Goal(None, not goal.in_space, not goal.in_time), found)
    if max(given.space, given.time) <= _TOO_COARSE:
        return None
    in_space = given.space > given.time
    if in_space and job_for(run).flow.space.size > 1 and not solver.on_a_grid:
        return None  # So many neurons are a network of that width.
    if seconds * RATIO ** solver.cost_in_space(job_for(run).flow) > _WORTH_A_WARNING:
        return f"{written(solver)} may be too coarse, with the error bars {given.bars}."
    finer = solver.in_space(RATIO) if in_space else solver.in_time(RATIO**2)
    companions = Companions.of(job_for(run), record, frames := telling_frames(record), False)
    try:
        with np.errstate(invalid="ignore"):
            gaps = companions.own.gaps(companions.run(finer))[: len(frames)]
    except (SolverError, ValueError):
        return None
    names = record.header.quantities
    gaps = np.nan_to_num(_widest(gaps)[: len(names)], posinf=0)
    noise = _widest(found.parts.sampling)[: len(names)]
    least = np.fmax(Goal(None).allowed(job_for(run), record, gaps), noise) * _TOO_COARSE
    shares = gaps / np.fmax(least, _NOTICEABLE * sizes(job_for(run), record))
    if shares.max() <= 1:
        return None
    return (
        f"{written(solver)} is too coarse: {written(finer)} changes the "
        f"{names[shares.argmax()]} by {gaps[shares.argmax()]:.2g}. Leave the "
        f"{'count' if in_space else 'steps'} to the library."
    )
