"""The one driver: it steps any solver, records frames, and streams them to a file."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import SolverError, warn
from wgf._base.threads import serial_blas
from wgf.geometry.spaces import space_to_json
from wgf.problems.estimates import risk_noise
from wgf.problems.observables import Observable, as_observables
from wgf.problems.problem import Problem, as_problem
from wgf.runs import hdf5, storage
from wgf.runs.balance import balance_floor
from wgf.runs.record import COLUMNS, FIXED, Record
from wgf.runs.resume import require_same_run
from wgf.runs.terminal import interrupts, progress_bar
from wgf.runs.times import as_times
from wgf.runs.trajectory import Trajectory
from wgf.solvers.protocol import Frame, Solver, Stepper, as_solver

_PATIENCE = 5000  # Calls to a stepper, after which it must have made some headway.
_KINK_ADVICE = (
    " Here the force jumps, so atoms may be zigzagging along a kink, which adds to the speed and "
    "the slope at any step. A smooth activation or potential cures that."
)


def solve(
    problem: Problem,
    solver: Solver,
    times: ArrayLike,
    *,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool | None = None,
    observables: Mapping[str, Callable[[Array], Any]] | None = None,
) -> Trajectory:
    """Run a solver from t = 0, and keep a frame at each of `times`.

    Parameters
    ----------
    times
        Increasing times; there is a frame at 0 only if 0 is listed. A single number means 101
        even frames up to it.
    out
        An HDF5 file that gets each frame as it is finished. Memory then stays flat.
    resume
        Go on from the last whole frame in `out`, if that file exists, to the same bits as an
        uninterrupted run.
    overwrite
        Replace `out` if it exists.
    progress
        Whether to show a progress bar. By default, long runs show one on a terminal.
    observables
        More names, and functions of an array of points, whose means to record.

    Raises
    ------
    SolverError
        If the run cannot go on. Its ``trajectory`` holds the finished frames, as does that of a
        ``KeyboardInterrupt``.
    """
    problem, solver, frames = as_problem(problem), as_solver(solver), as_times(times)
    path = None if out is None else storage.as_path(out)
    if resume and (path is None or overwrite):
        raise ValueError("resume=True needs out=, the file to go on with, and overwrite=False.")
    resume = resume and path is not None and path.is_file()
    if path is not None and not resume:
        storage.require_free(path, overwrite)
    with serial_blas(), interrupts() as heed, ExitStack() as stack:
        run = _Run(problem, solver, frames, as_observables(observables), path)
        run.open(resume, overwrite, stack)
        try:
            show = stack.enter_context(progress_bar(progress, solver._name, frames[-1]))
            run.finish(lambda now: (heed(), show(now)))
        except (Exception, KeyboardInterrupt) as error:
            error.trajectory = run.trajectory()  # type: ignore[union-attr]
            raise
        trajectory = run.trajectory()
    if (balance := trajectory.balance).status == "failed":
        warn(
            f"This {solver._name} run fails the energy balance, with a residual of "
            f"{balance.residual:.2g} against {balance.tolerance:.2g}, so it is not yet the "
            "gradient flow. Use a smaller step or rtol, or more cells or atoms."
            + ("" if run.problem._drive.smooth else _KINK_ADVICE)
        )
    return trajectory


class _Run:
    def __init__(
        self,
        problem: Problem,
        solver: Solver,
        times: Array,
        observables: dict[str, Observable],
        path: Path | None,
    ) -> None:
        self.started = time.perf_counter()
        self.stepper: Stepper = solver._stepper(problem, float(times[-1]) or 1.0)
        self.problem, self.times, self.path = self.stepper.problem, times, path
        self.observables = self.problem._observables | observables
        self.first = self.stepper.frame(0.0)
        self.warned: set[str] = set()
        self.writer: hdf5.Writer | None = None
        self.frames: list[Array] = []
        self.done = 0
        moving = self.stepper.moving
        self.header: dict[str, Any] = {
            "problem": self.problem._settings,
            "solver": {"name": solver._name, **self.stepper.chosen},
            "space": space_to_json(self.problem.space),
            "moving": moving,
            "shape": list(getattr(self.first.measure, moving).shape),
            "observables": list(self.observables),
            "diagnostics": list(self.first.diagnostics),
            "coordinate": self.problem._coordinate,
            "sampled": self.stepper.sampled,
            "estimated": self.stepper.estimated,
        }
        self.fixed = getattr(self.first.measure, FIXED[moving])
        width = len(COLUMNS) + len(self.observables) + len(self.first.diagnostics)
        self.table = np.empty((len(times), width))
        self._inspect(self.first, 0.0)
        for observable in observables.values():  # A user's mistake shows now, not after the run.
            observable(self.first.measure)

    def _record(self) -> Record:
        table, frames = self.table[: self.done], self.frames[: self.done]
        return Record(self.header, self.times, self.fixed, table, frames)

    def open(self, resume: bool, overwrite: bool, stack: ExitStack) -> None:
        """Make room for the frames, or take over those that a file has."""
        if self.path is None:
            checks.require_memory(
                8.0 * len(self.times) * np.prod(self.header["shape"]),
                f"Keeping {len(self.times):,} frames",
                "Save fewer, or stream them to a file with out=.",
            )
            return
        if not resume:
            self.writer = hdf5.create(
                self.path, self._record(), len(self.stepper.state()), overwrite
            )
            stack.enter_context(self.writer.file)
            return
        self.writer, stored, state = hdf5.reopen(self.path)
        stack.enter_context(self.writer.file)
        require_same_run(self.path, stored, self._record())
        self.done = len(stored.table)
        self.table[: self.done] = stored.table
        if self.done:
            self.started -= stored.table[-1, COLUMNS.index("seconds")]
        if state is not None and len(state) == len(self.stepper.state()):
            self.stepper.restore(state)
        elif self.done < len(self.times):  # With no state to go on from, the steps are redone.
            for target in self.times[: self.done].tolist():
                self._reach(target, lambda now: None)

    def finish(self, report: Callable[[float], Any]) -> None:
        """Compute and keep each frame that is still missing."""
        for target in self.times[self.done :].tolist():
            frame = self._reach(target, report) if target else self.first
            self._inspect(frame, target)
            row = self._row(frame, target)
            moving = getattr(frame.measure, self.stepper.moving)
            if self.writer is None or self.path is None:
                self.frames.append(moving)
            else:
                with storage.disk_errors(self.path, len(self.times) * moving.nbytes):
                    self.writer.write(self.done, row, moving, self.stepper.state())
            self.table[self.done] = row
            self.done += 1

    def _reach(self, target: float, report: Callable[[float], Any]) -> Frame:
        stepper, calls, mark = self.stepper, 0, self.stepper.time
        while stepper.time < target:
            stepper.advance(target)
            report(stepper.time)
            calls += 1
            if calls % _PATIENCE == 0 and stepper.chosen["step"] is None:
                if stepper.time - mark < min(1e-3 * (stepper.end - mark), 0.1 * mark):
                    raise stepper.failure(
                        "the steps are so short that the run would need millions more",
                        "The problem is stiff or its force jumps. Use JKO or FiniteVolume, whose "
                        "steps are implicit, or raise rtol, or fix the step.",
                    )
                mark = stepper.time
        return stepper.frame(target)

    def _inspect(self, frame: Frame, now: float) -> None:
        if not math.isfinite(frame.risk):
            raise SolverError(f"At t = {now:g}, the risk is {frame.risk}. Check V and U there.")
        for message in (self.stepper.inspect(frame), self.problem._inspect(frame.measure)):
            if message and message not in self.warned:
                self.warned.add(message)
                warn(f"At t = {now:.4g}, {message}")

    def _row(self, frame: Frame, now: float) -> Array:
        stepper, problem, measure = self.stepper, self.problem, frame.measure
        size = max(abs(frame.risk), abs(self.first.energy), abs(frame.energy))
        floor = (
            balance_floor(problem, measure, size, now) if now == self.times[-1] else 1e-10 * size
        )
        noise = risk_noise(problem, measure) if stepper.sampled else 0.0
        return np.array(
            [
                *(frame.risk, frame.energy, self.first.energy - frame.energy),
                *(frame.speed, frame.slope, floor if now else np.nan, frame.error, noise),
                *(frame.steps or stepper.steps, time.perf_counter() - self.started),
                *(observable(measure) for observable in self.observables.values()),
                *frame.diagnostics.values(),
            ]
        )

    def trajectory(self) -> Trajectory:
        """The frames so far."""
        record = self._record()
        if self.writer is not None and self.path is not None:
            record = hdf5.read_back(self.writer, self.path)
        return Trajectory(record, self.problem)
