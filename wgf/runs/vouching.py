"""What `solve` hands back: a run that meets its goal, or an error that says why there is none."""

from collections.abc import Callable

from wgf._base.errors import AccuracyError, BlowUp, warn
from wgf.runs.accuracy import refine
from wgf.runs.collapse import timed
from wgf.runs.finish import Attempts, closing_warnings
from wgf.runs.goal import Goal
from wgf.runs.run import Run
from wgf.runs.trajectory import Trajectory


def vouched(
    first: Run | Trajectory,
    goal: Goal | None,
    attempts: Attempts,
    keep: Callable[[Trajectory], None],
) -> Trajectory:
    """Finish the first guess, unless it comes whole from a file, and refine it if there is a goal.

    `keep` gets each run that is the best yet. Only the one that is returned gives its warnings.
    """
    if isinstance(first, Trajectory):
        for code, message in closing_warnings(first):
            attempts.note(first, code, message)
    while True:
        try:
            run = attempts.finish(first) if isinstance(first, Run) else first
            best, shortfall = (run, None) if goal is None else refine(run, goal, attempts, keep)
            break
        except BlowUp as stop:
            if goal is None:
                raise
            if isinstance(outcome := timed(stop, goal, attempts), BlowUp):
                raise outcome from None
            first = outcome
    if shortfall is not None and goal is not None and goal.accuracy is None:
        error = AccuracyError(
            f"{type(best.solver).__name__} {shortfall} The best run is this error's trajectory, "
            "and accuracy=False takes the first guess unchecked."
        )
        error.trajectory = best
        raise error
    attempts.warn_of(best)
    if shortfall is not None:
        warn(f"{best.solver.name} {shortfall}")
    return best
