"""Taking a run to its end, and what the user hears of it there."""

from collections.abc import Callable

from wgf._base.errors import Unsuitable, warn
from wgf._base.threads import serial_blas
from wgf.geometry.measures import Measure
from wgf.runs.job import Job, Warn
from wgf.runs.run import Run
from wgf.runs.terminal import interrupts, progress_bar
from wgf.runs.trajectory import Trajectory, record_of
from wgf.solvers.protocol import Solver


def finished(run: Run, progress: bool | None, most_steps: float = float("inf")) -> Trajectory:
    """Compute the frames that are missing. An exception carries those so far."""
    stepper, start = run.stepper, run.flow.start_time

    def report(elapsed: float) -> None:
        heed()
        show(start + elapsed)
        if stepper.steps > most_steps:
            raise Unsuitable(
                f"it had reached t = {start + elapsed:.3g} after {most_steps:,.0f} steps. Pass the "
                "solver yourself to run it to the end."
            )

    run.report = report
    try:
        with (
            interrupts() as heed,
            progress_bar(progress, stepper.solver.name, run.times[-1]) as show,
        ):
            run.finish()
    except (Exception, KeyboardInterrupt) as error:
        error.trajectory = Trajectory(run.record(), run.job, stepper.solver)  # type: ignore[union-attr]
        raise
    return judged(Trajectory(run.record(), run.job, stepper.solver), run.warn)


def judged(run: Trajectory, warn: Warn) -> Trajectory:
    """Warn of a failed balance, and of a level that was never crossed."""
    header = record_of(run).header
    if (balance := run.balance).status == "failed":
        warn(
            f"This {header.solver_name} run fails the energy balance, with a residual of "
            f"{balance.residual:.2g} against {balance.tolerance:.2g}, so it is not yet the "
            "gradient flow. Use a smaller step or rtol, or more cells or atoms."
        )
    if header.until is not None and run.crossing is None:
        name, level = header.until
        last = record_of(run).values[-1, header.quantities.index(name)]
        warn(
            f"The {name} never crossed until's level of {level:g}, and is {last:.6g} at "
            f"t = {run.times[-1]:g}. This is the whole run; to go on, pass it as start=."
        )
    return run


class Attempts:
    """Runs of one job, of which only the one that is kept gives its warnings."""

    def __init__(self, job: Job, progress: bool | None = None) -> None:
        self.job, self.progress = job, progress
        self._messages: dict[Solver, list[str]] = {}

    def run(
        self,
        solver: Solver,
        most_steps: float = float("inf"),
        vet: Callable[[Measure], None] | None = None,
    ) -> Trajectory:
        """One attempt, in memory. `vet` sees each frame, and may refuse it."""
        messages: list[str] = []
        with serial_blas(), interrupts():
            run = Run(self.job, solver, messages.append)
            run.keep_in_memory()
            run.vet = vet or run.vet
            self._messages[run.stepper.solver] = messages
            return finished(run, self.progress, most_steps)

    def warn_of(self, run: Trajectory, but: tuple[str, ...] = ()) -> None:
        """Give the warnings of an attempt, `but` for those with any of these phrases."""
        for message in self._messages.get(run.solver, ()):
            if not any(phrase in message for phrase in but):
                warn(message)
