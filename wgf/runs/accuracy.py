"""Refining a run until its error bars meet a goal."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wgf._base.doubts import Doubt
from wgf._base.errors import BlowUp, SolverError, TooLarge, Unsuitable
from wgf.runs.clock import seconds_worked
from wgf.runs.excess import Excess, excess_of, needs_a_check
from wgf.runs.finer import Finer, finer_runs
from wgf.runs.finish import Attempts
from wgf.runs.goal import Goal
from wgf.runs.remedies import likelier_solver
from wgf.runs.trajectory import Trajectory, job_for, record_of
from wgf.stepping.solver import written

#: Refinement stops short of a run that would take more of the processor's seconds than this, or
#: than so many first runs if that is more.
PATIENCE, _FIRST_RUNS = 240.0, 8
#: A finer run is given up after so many seconds more than three times its estimate.
_LEAST_WAIT = 20.0
_MOST_ROUNDS = 8


class Outcome(NamedTuple):
    """The best run, and if it misses the goal, the predicate of a sentence that says why."""

    run: Trajectory
    shortfall: str | None = None


def refine(
    run: Trajectory,
    goal: Goal,
    attempts: Attempts,
    keep: Callable[[Trajectory], None] = lambda run: None,
    patience: float | None = None,
    rough: bool = True,
) -> Outcome:
    """Go on from `run`. `keep` gets each run that is the best yet, with its bars.

    With `rough`, one companion is enough if it shows that a run has the default accuracy. Only
    when to give up depends on the clock, and never which run comes next. An exception carries the
    best run as its ``trajectory``.
    """
    if not needs_a_check(run, goal):
        return Outcome(run)
    best, least, setbacks = run, Excess(np.inf), 0
    try:
        for _ in range(_MOST_ROUNDS):
            started = seconds_worked()
            excess = excess_of(run, goal, rough and goal.accuracy is None, attempts.seconds(run))
            seconds = attempts.seconds(run) + seconds_worked() - started
            patience = patience or max(PATIENCE, _FIRST_RUNS * seconds)
            helped = excess.total < 0.8 * least.total or np.isinf(least.total)
            if excess.total <= least.total:
                best, least = run, excess
                keep(best)
            if excess.warning is not None:
                attempts.note(run, Doubt.COARSE, excess.warning)
            if excess.total <= 1:
                return Outcome(best)
            # A first guess may be too coarse to have begun to converge, so it gets a second try.
            if (setbacks := 0 if helped else setbacks + 1) > (goal.accuracy is None):
                reason = "refining no longer helps, so round-off or a kink is the limit."
                break
            if isinstance(options := finer_runs(run, goal, excess), str):
                reason = options
                break
            first, needed = options[0], options[-1]
            if seconds * min(needed.cost, 2 * first.cost) > patience:
                reason = " ".join(record_of(run).causes) or _too_long(options, seconds, run)
                break
            limit = min(2 * patience, _LEAST_WAIT + 3 * seconds * first.cost)
            run = attempts.run(first.solver, first.job, most_seconds=limit)
        else:
            reason = " ".join(record_of(best).causes) or f"{_MOST_ROUNDS} rounds were not enough."
    except BlowUp:
        raise
    except (SolverError, TooLarge, Unsuitable) as error:
        reason = " ".join(record_of(best).causes) or f"a finer run failed: {error}"
    except (Exception, KeyboardInterrupt) as error:
        error.trajectory = best  # type: ignore[union-attr]
        raise
    return Outcome(best, _shortfall(best, goal, reason, least.bars))


def _too_long(options: list[Finer], seconds: float, run: Trajectory) -> str:
    first, needed = options[0], options[-1]
    cost = f", and about {seconds * needed.cost:.0g} s" if needed.cost < np.inf else ""
    wait = (
        f" To wait for a finer run, give {written(first.solver)}."
        if first.solver != run.solver
        else ""
    )
    return f"that would take {needed.needs}{cost}.{wait}"


def _shortfall(best: Trajectory, goal: Goal, reason: str, bars: str) -> str:
    """The message, without its subject. The run keeps it too, for files and verdicts."""
    solver, record = best.solver, record_of(best)
    bars = bars and f" The best run, {written(solver)}, has the error bars {bars}."
    if goal.accuracy is not None:
        return f"cannot reach accuracy={goal.accuracy:g}: {reason}{bars}"
    others = "" if record.doubts else likelier_solver(job_for(best).flow, solver)
    text = f"cannot reach the default accuracy: {reason}{bars}{others}"
    if record.errors is not None and not record.errors.causes:
        record.errors = record.errors._replace(causes=[f"the solver {text}"])
    return text
