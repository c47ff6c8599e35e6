"""Refining a run until its error bars meet a goal."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf._base.errors import BlowUp, SolverError, TooLarge, Unsuitable
from wgf.runs.error_bars import Estimate, can_estimate, estimate, has_own_atoms
from wgf.runs.finish import Attempts
from wgf.runs.goal import Goal
from wgf.runs.job import Job
from wgf.runs.refinement import RATIO, factor_in_time
from wgf.runs.trajectory import Trajectory, job_of, record_of
from wgf.solvers.protocol import Solver, alternatives, written

#: Refinement stops short of a run that would take more seconds than this, unless the first took a
#: good part of that.
PATIENCE, _TIMES_THE_FIRST = 240.0, 8
#: The most that one round refines along an axis and in time, since orders are only estimates.
_MOST_IN_SPACE, _MOST_IN_TIME = 10.0, 30.0
_MOST_ROUNDS = 8
#: A user's own setting is too coarse if its part of a bar is this many times the default accuracy.
_TOO_COARSE = 10
#: The blind spots that more cells may cure.
_CURABLE = Doubt.FEATURE | Doubt.BARRIER | Doubt.PINNED


class Outcome(NamedTuple):
    """The best run, and what keeps it from the goal if anything does."""

    run: Trajectory
    shortfall: str | None = None


class _Excess(NamedTuple):
    """The largest ratio of a bar to what is allowed: of all that may be refined, and by source."""

    total: float
    space: float = 0.0
    time: float = 0.0
    sampling: float = 0.0
    rule: float = 0.0
    #: The bars that are too wide, in words.
    bars: str = ""


def refine(
    run: Trajectory,
    goal: Goal,
    attempts: Attempts,
    keep: Callable[[Trajectory], None] = lambda run: None,
    patience: float = PATIENCE,
    rough: bool = True,
) -> Outcome:
    """Go on from `run`. `keep` gets each run that is the best yet, with its bars.

    With `rough`, one companion is enough if it shows that a run is good. An interrupt carries the
    best run as its ``trajectory``.
    """
    if not _is_checked(run, goal):
        return Outcome(run)
    if _is_known_to_meet(run, goal):
        return Outcome(run)
    best, least, setbacks = run, None, 0
    try:
        for count in range(_MOST_ROUNDS):
            started = time.process_time()
            excess = _excess(run, goal, attempts, rough and goal.accuracy is None)
            # The run may have spent its time compiling, which its companions did not.
            checking = time.process_time() - started
            seconds = checking + min(attempts.seconds(run), 20 * checking or np.inf)
            if least is None or excess.total <= max(least.total, 1):
                best, setbacks = run, 0 if least is None or excess.total < 0.8 * least.total else 1
                least = excess
                keep(best)
            else:
                setbacks += 1
            if excess.total <= 1:
                return Outcome(best)
            if setbacks > (goal.accuracy is None) and np.isfinite(least.total):
                reason = "refining no longer helps, so round-off or a kink is the limit."
                break
            patience = patience if count else max(patience, _TIMES_THE_FIRST * seconds * rough)
            if isinstance(finer := _finer(run, goal, excess, seconds, patience), str):
                reason = finer
                break
            run = attempts.run(*finer, most_seconds=2 * patience)
        else:
            reason = " ".join(record_of(best).causes) or f"{_MOST_ROUNDS} rounds were not enough."
    except BlowUp:
        raise
    except (SolverError, TooLarge, Unsuitable) as error:
        reason = " ".join(record_of(best).causes) or f"a finer run failed: {error}"
    except KeyboardInterrupt as error:
        error.trajectory = best  # type: ignore[attr-defined]
        raise
    assert least is not None
    return Outcome(best, _shortfall(best, goal, reason, least.bars))


def _job(run: Trajectory) -> Job:
    assert (job := job_of(run)) is not None
    return job


def _is_checked(run: Trajectory, goal: Goal) -> bool:
    """Whether the library chose anything, and can tell how good that was."""
    flow, record = _job(run).flow, record_of(run)
    if goal.accuracy is not None or (record.doubts & _faults(run, goal)):
        return True
    drawn = flow.rule is not None and flow.rule.random and not flow.rule.given
    chosen = goal.in_time or drawn or (goal.in_space and not has_own_atoms(flow, record))
    return chosen and can_estimate(run.solver, record)


def _faults(run: Trajectory, goal: Goal) -> Doubt:
    """The blind spots that are the library's fault. The others come of the user's own settings."""
    flow = _job(run).flow
    chosen = goal.in_time if has_own_atoms(flow, record_of(run)) else goal.in_space
    faults = Doubt.WINDOW | (~Doubt.SERIES if chosen else Doubt.NONE)
    return faults | Doubt.SERIES if flow.rule and not flow.rule.given else faults


def _is_known_to_meet(run: Trajectory, goal: Goal) -> bool:
    """Whether a run from a file has bars that need no second look."""
    record = record_of(run)
    if (errors := record.errors) is None or errors.causes:
        return False
    noise = errors.sampling * (goal.accuracy is None)
    bars = np.fmax.reduce((errors.total - 2 * noise)[:, :-1], initial=0.0)
    bars = bars if errors.crossing is None else np.append(bars, errors.crossing)
    return bool(np.all(bars <= goal.allowed(_job(run), record, bars)))


def _excess(run: Trajectory, goal: Goal, attempts: Attempts, rough: bool) -> _Excess:
    """Give a run its bars, from one companion if `rough` allows that and they meet the goal."""
    found = estimate(run, rough=rough, in_w2=not rough)
    if found.rough and not _weighed(run, Goal(None), found).total <= 1:
        found = estimate(run, in_w2=False)
    if found.known:
        if goal.accuracy is None and (coarse := _too_coarse(run, goal, found)):
            attempts.note(run, coarse)
        return _weighed(run, goal, found)
    if found.doubts & _faults(run, goal) or goal.accuracy is not None:
        return _Excess(np.inf)
    if not found.doubts and (goal.in_space or has_own_atoms(_job(run).flow, record_of(run))):
        return _Excess(np.inf)
    if not found.doubts:  # Companions that are coarser still than the user's setting have failed.
        record_of(run).errors = None
    elif not record_of(run).doubts:  # Only its replicas show it.
        attempts.note(run, " ".join(record_of(run).causes))
    return _Excess(0.0)


def _weighed(run: Trajectory, goal: Goal, found: Estimate) -> _Excess:
    record, parts = record_of(run), found.parts
    space, step = parts.space * goal.in_space, parts.time * goal.in_time
    rule = parts.rule * bool((own := _job(run).flow.rule) and not own.given)
    sampling = parts.sampling * (goal.accuracy is not None)
    total = space + step + rule + sampling + found.round_off * (goal.accuracy is not None)
    widest = lambda bars: np.fmax.reduce(bars, initial=0.0)
    allowed: Array = goal.allowed(_job(run), record, widest(total))
    # By default a random run need not be better than its sampling error.
    room = np.fmax(allowed, parts.sampling * (goal.accuracy is None))
    ratios = [float(widest(part / room).max()) for part in (total, space, step, sampling, rule)]
    missed = zip([*record.header.quantities, "crossing"], widest(total), widest(total / room))
    listed = [f"{name} {bar:.1e}" for name, bar, ratio in missed if ratio > 1]
    return _Excess._make([*ratios, ", ".join(listed)])


def _too_coarse(run: Trajectory, goal: Goal, found: Estimate) -> str | None:
    """A warning about the settings that the user gave."""
    given = _weighed(run, Goal(None, not goal.in_space, not goal.in_time), found)
    if max(given.space, given.time) <= _TOO_COARSE:
        return None
    names = "n or cells" if given.space > given.time else "step and rtol"
    return (
        f"{written(run.solver)} is too coarse, with the error bars {given.bars}. Leave out "
        f"{names}, and the library will choose."
    )


def _finer(
    run: Trajectory, goal: Goal, excess: _Excess, seconds: float, patience: float
) -> tuple[Solver, Job] | str:
    """The solver and the job for the next round, or why there is none."""
    solver, job, record = run.solver, _job(run), record_of(run)
    flow, doubts, causes = job.flow, record.doubts, " ".join(record.causes)
    if Doubt.SERIES in doubts or excess.rule > 0.5:
        if flow.rule is None or (rule := flow.rule.finer()) is None:
            return causes or f"it would take more {flow.rule and flow.rule.name} than is allowed."
        if seconds * rule.count / flow.rule.count > patience:
            return flow.rule.advice
        return solver, replace(job, flow=flow.with_rule(rule))
    refinable = goal.in_space and not has_own_atoms(flow, record)
    if np.isinf(excess.total) and causes:
        # Companions may fail only because they are coarser.
        if doubts & ~_CURABLE or not refinable or record.header.sampled:
            return causes
        in_space, in_time = RATIO**2, 1.0
    elif excess.total - sum(excess[1:5]) > 1 or (goal.accuracy or 1) < 1e-13:  # type: ignore[arg-type]
        return "that is below the round-off in its values."
    else:
        # The parts share 70% of what is allowed, and the rest is a margin.
        share = 0.7 / sum(part > 0.1 for part in (excess.space + excess.sampling, excess.time, 0))
        in_space = max(1.0, (excess.space / share) ** (1 / 2), (excess.sampling / share) ** 2)
        in_space = in_space if in_space == 1 else max(in_space, RATIO**0.5)
        in_time = max(1.0, excess.time / share)
    more_steps = in_time ** (1 / solver.order_in_time(flow))
    cost = lambda factor: seconds * more_steps * factor ** solver.cost_in_space(flow)
    # A run that is far from converged says little of what it would take, so a cheap try is made.
    worth_a_try = goal.accuracy is None and cost(RATIO**2) < patience / 10
    if cost(in_space) > patience and worth_a_try:
        in_space = min(in_space, RATIO**2)
    elif cost(in_space) > patience or (in_space > 1 and solver.in_space(in_space) == solver):
        needs = {"atoms or cells": in_space, "steps": more_steps}
        listed = " and ".join(f"{k:.2g} times the {what}" for what, k in needs.items() if k > 1.5)
        hint = ", since sampling error falls as the root of n" * (excess.sampling > 1)
        return causes or (
            f"that would take {listed or 'a longer run'}{hint}, and about {cost(in_space):.0g} s."
        )
    finer = solver.in_time(min(factor_in_time(solver, flow, in_time), _MOST_IN_TIME))
    return finer.in_space(min(in_space, _MOST_IN_SPACE)), job


def _shortfall(best: Trajectory, goal: Goal, reason: str, bars: str) -> str:
    solver, record = best.solver, record_of(best)
    bars = bars and f" The best run, {written(solver)}, has the error bars {bars}."
    if goal.accuracy is not None:
        return f"{solver.name} cannot reach accuracy={goal.accuracy:g}: {reason}{bars}"
    others = "" if record.doubts else f" {alternatives(_job(best).flow, but=solver.name)}"
    text = f"cannot reach the default accuracy: {reason}{bars}{others}"
    if record.errors is not None and not record.errors.causes:
        record.errors = record.errors._replace(causes=[f"the solver {text}"])
    return f"{type(solver).__name__} {text}"
