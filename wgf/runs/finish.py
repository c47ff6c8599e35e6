"""Taking a run to its end, and what the user hears of it there."""

import math
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from weakref import WeakKeyDictionary

from wgf._base.doubts import Doubt
from wgf._base.errors import Unsuitable, warn
from wgf._base.terminal import interrupts, progress_bar
from wgf._base.threads import serial_blas
from wgf.geometry.measures import Measure
from wgf.runs.clock import seconds_worked
from wgf.runs.run import Run
from wgf.runs.trajectory import Trajectory, record_of
from wgf.stepping.job import Job
from wgf.stepping.solver import Solver, written


def finished(
    run: Run, progress: bool | None, most_steps: float = math.inf, most_seconds: float = math.inf
) -> Trajectory:
    """Compute the frames that are missing. An exception carries those so far."""
    stepper, start, began = run.stepper, run.flow.start_time, seconds_worked()

    def report(elapsed: float) -> None:
        heed()
        show(start + elapsed)
        late = most_seconds < math.inf and seconds_worked() - began > most_seconds
        if late or stepper.steps > most_steps:
            raise Unsuitable(
                f"it had only reached t = {start + elapsed:.3g} after {stepper.steps:,} steps. "
                f"Pass {written(stepper.solver)} yourself to run it to the end."
            )

    run.march.report = report
    try:
        with (
            interrupts() as heed,
            progress_bar(progress, stepper.solver.name, run.times[-1]) as show,
        ):
            run.finish()
    except (Exception, KeyboardInterrupt) as error:
        error.trajectory = Trajectory(run.record(), run.job, stepper.solver)  # type: ignore[union-attr]
        raise
    result = Trajectory(run.record(), run.job, stepper.solver)
    run.warnings += closing_warnings(result)
    return result


def closing_warnings(run: Trajectory) -> Iterator[tuple[Doubt, str]]:
    """Of a failed balance, and of a level that was never crossed."""
    header = record_of(run).header
    if (balance := run.balance).status == "failed":
        yield (
            Doubt.BALANCE,
            (
                f"This {header.solver_name} run fails the energy balance, with a residual of "
                f"{balance.residual:.2g} against {balance.tolerance:.2g}, so it is not yet the "
                "gradient flow. Use a smaller step or rtol, or more cells or atoms."
            ),
        )
    if header.until is not None and run.crossing is None:
        name, level = header.until
        last = record_of(run).values[-1, header.quantities.index(name)]
        yield (
            Doubt.UNCROSSED,
            (
                f"The {name} never crossed until's level of {level:g}, and is {last:.6g} at "
                f"t = {run.times[-1]:g}. This is the whole run; to go on, pass it as start=."
            ),
        )


class Attempts:
    """Runs of one job, of which only the one that is kept gives its warnings.

    With `beside`, the frames are held in a nameless file in that file's folder, and not in memory.
    """

    def __init__(self, job: Job, progress: bool | None = None, beside: Path | None = None) -> None:
        self.job, self.progress, self.beside = job, progress, beside
        self._messages: WeakKeyDictionary[Trajectory, list[tuple[Doubt, str]]] = WeakKeyDictionary()
        self._seconds: WeakKeyDictionary[Trajectory, float] = WeakKeyDictionary()

    def run(
        self,
        solver: Solver,
        job: Job | None = None,
        most_steps: float = math.inf,
        most_seconds: float = math.inf,
        vet: Callable[[Measure], None] | None = None,
    ) -> Trajectory:
        """One attempt, perhaps at a finer form of the `job`. `vet` may refuse any frame."""
        with serial_blas(), interrupts(), ExitStack() as stack:
            run = Run(job or self.job, solver)
            if self.beside is None:
                run.keep_in_memory()
            else:
                nameless = self.beside.with_name(f".{uuid.uuid4().hex}.tmp")
                run.stream_to(nameless, False, stack)
                nameless.unlink()
            run.vet = vet or run.vet
            return self.finish(run, most_steps, most_seconds)

    def finish(self, run: Run, *limits: float) -> Trajectory:
        """Take a run to its end as an attempt, within the limits that `finished` takes."""
        began = seconds_worked()
        result = finished(run, self.progress, *limits)
        self._messages[result], self._seconds[result] = run.warnings, seconds_worked() - began
        return result

    def seconds(self, run: Trajectory) -> float:
        """What an attempt cost. With many threads, the time on the wall is less."""
        return min(self._seconds.get(run, math.inf), run.seconds)

    def note(self, run: Trajectory, code: Doubt, message: str) -> None:
        """Add a warning to those of an attempt."""
        self._messages.setdefault(run, []).append((code, message))

    def warn_of(self, run: Trajectory, but: Doubt = Doubt.NONE) -> None:
        """Give the warnings of an attempt, `but` for those with these codes."""
        for code, message in self._messages.get(run, ()):
            if not code & but:
                warn(message)
