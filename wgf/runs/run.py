"""A run in progress: it steps any solver, records frames, and streams them to a file."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf._base.errors import SolverError
from wgf._base.schedule import SCHEDULE
from wgf.files import storage, writing
from wgf.files.record import Arrays, Columns, Header, Record
from wgf.geometry.measures import Measure
from wgf.geometry.stored import plain
from wgf.problems.estimates import risk_noise
from wgf.runs.balance import balance_floor
from wgf.runs.job import Job, Warn
from wgf.runs.resume import for_a_file
from wgf.runs.sensitivity import is_unstable
from wgf.runs.times import without_slivers
from wgf.runs.until import Until
from wgf.solvers.protocol import Solver
from wgf.solvers.stepper import Frame

_PATIENCE = 5000  # Calls to a stepper, after which it must have made some headway.


class Run:
    """`times` are on the user's clock, and `elapsed` are the same on the stepper's.

    Without `measured`, the run has no balance and watches for no blind spot.
    """

    def __init__(self, job: Job, solver: Solver, warn: Warn, measured: bool = True) -> None:
        self.started, self.warn = time.perf_counter(), warn
        flow, times, observables, until = job.flow, job.times, job.observables, job.until
        self.times, self.elapsed = times, without_slivers(times - flow.start_time)
        self.stepper = stepper = solver.start(flow, float(self.elapsed[-1]) or 1.0)
        stepper.measured = measured
        self.flow, self.first = stepper.flow, stepper.frame(0.0)
        self.job = job
        if self.flow.space.size < flow.space.size:
            self.job = replace(job, problem=job.problem.reduced(), flow=flow.require_line())
        self.observables = {**self.flow.observables, **observables}
        self.until = None if until is None else Until(until, self.observables, self.first)
        stepper.stepwise = until is not None
        arrays = self.first.measure.arrays()
        self.constants = {name: arrays.pop(name) for name in stepper.constant_arrays}
        settings = stepper.solver.settings()
        self.header = Header(
            problem=self.flow.settings,
            solver={"name": solver.name}
            | {k: SCHEDULE if solver.is_schedule(k, v) else plain(v) for k, v in settings.items()},
            space=self.flow.space,
            measure=type(self.first.measure).__name__,
            shapes={name: list(array.shape) for name, array in arrays.items()},
            observables=list(self.observables),
            diagnostics=list(self.first.diagnostics),
            coordinate=self.flow.reduction.coordinate,
            sampled=bool(stepper.sampled),
            estimated=bool(stepper.estimated),
            until=[self.until.name, self.until.level] if self.until else None,
            schedules=[
                *(stepper.timeline.signature if stepper.timeline else ()),
                *stepper.signature,
            ],
            noise_key=list(self.flow.noise_key),
            predictor=None if self.flow.predictor is None else self.flow.predictor.plain,
        )
        self.table = np.empty((len(times), len(self.header.names)))
        self.frames: list[Arrays] = []
        self.file: tuple[writing.Writer, Path] | None = None
        self.warned: set[str] = set()
        self.report: Callable[[float], Any] = lambda now: None
        self.vet: Callable[[Measure], Any] = lambda measure: None  # It may raise.
        self.done, self.calls, self.mark = 0, 0, 0.0
        self.doubts, self.stops = Doubt.NONE, np.empty(0)
        self._inspect(self.first, flow.start_time)
        for observable in observables.values():  # A user's mistake shows now, not after the run.
            observable(self.first.measure)

    def record(self) -> Record:
        """The frames so far. If they are in a file, this gives up the claim on it."""
        if self.file is not None:
            return self.file[0].read_back(self.file[1])
        table, frames = self.table[: self.done], self.frames[: self.done]
        return Record(self.header, self.times, self.constants, table, frames)

    def keep_in_memory(self) -> None:
        """Refuse frames that would not fit."""
        checks.require_memory(
            8.0 * len(self.times) * self.header.frame_size,
            f"Keeping {len(self.times):,} frames",
            "Save fewer, or stream them to a file with out=.",
        )

    def stream_to(self, path: Path, overwrite: bool, stack: ExitStack) -> None:
        """Write the frames to a new file."""
        record = for_a_file(self.record(), self.job)
        self.file = writing.create(path, record, self.stepper.state(), overwrite), path
        stack.enter_context(self.file[0].file)

    def take_over(self, stored: writing.Reopened, stack: ExitStack) -> None:
        """Go on from the last frame of an unfinished file."""
        table, stepper = stored.record.table, self.stepper
        self.done, self.table[: len(table)] = len(table), table
        if self.done:
            self.started -= stored.record.columns.seconds[-1]
            self.doubts = Doubt(int(stored.record.columns.doubts[-1]))
        state, fresh = stored.state, stepper.state()
        if state is not None and len(fresh) - len(state) in (0, len(stepper.watch)):
            stepper.restore(np.append(state, fresh[len(state) :]))  # Format 1 has no watch.
        else:  # With no state to go on from, the steps are redone.
            for target in self.elapsed[: self.done].tolist():
                self._reach(target)
        if self.until and self.done:
            self.until.checked = float(self.elapsed[self.done - 1])
        self.file = stored.writer(stepper.state()), stored.path
        stack.enter_context(self.file[0].file)

    def finish(self) -> None:
        """Compute and keep each frame that is still missing."""
        for now, target in zip(
            self.times[self.done :].tolist(), self.elapsed[self.done :].tolist()
        ):
            reached, frame = self._reach(target)
            crossed = self.until is not None and self.until.margin(frame) <= 0
            if reached < target:
                earliest = np.nextafter(self.times[self.done - 1], np.inf) if self.done else 0.0
                now = min(max(self.flow.start_time + reached, earliest), now)
            self.vet(frame.measure)
            self._inspect(frame, now)
            if self.stepper.measured and (crossed or now == self.times[-1]):
                times = np.append(self.elapsed[: self.done], reached)
                self._doubt(Doubt.UNSTABLE * is_unstable(self.stepper, times), now)
            self._keep(self._row(frame, now, crossed), self._arrays(frame, now))
            if crossed:
                return

    def _reach(self, target: float) -> tuple[float, Frame]:
        """The time and the frame at `target`, or where the run ends before it."""
        stepper, self.calls, self.mark = self.stepper, 0, self.stepper.time
        if not target or (self.until and self.until.margin(self.first) <= 0):
            return 0.0, self.first
        if self.until and target > self.until.checked:
            return self.until.reach(stepper, target, self._advance)
        while stepper.time < target:
            ahead = self.stops[self.stops.searchsorted(stepper.time, "right") :]
            self._advance(min(target, float(ahead[0])) if len(ahead) else target)
        return target, stepper.frame(target)

    def _advance(self, target: float) -> None:
        stepper, mark = self.stepper, self.mark
        stepper.advance(target)
        self.report(stepper.time)
        self.calls += 1
        if self.calls % _PATIENCE == 0 and getattr(stepper.solver, "step", None) is None:
            if stepper.time - mark < min(1e-3 * (stepper.duration - mark), 0.1 * mark):
                raise stepper.failure(
                    "the steps are so short that the run would need millions more",
                    "The problem is stiff or its force jumps. Use JKO or FiniteVolume, whose "
                    "steps are implicit, or raise rtol, or fix the step.",
                )
            self.mark = stepper.time

    def _inspect(self, frame: Frame, now: float) -> None:
        if not math.isfinite(frame.risk):
            raise SolverError(f"At t = {now:g}, the risk is {frame.risk}. Check V and U there.")
        if (fault := self.flow.energy.internal.fault(frame.measure)) is not None:
            raise SolverError(f"At t = {now:g}, {fault}")
        if not self.stepper.measured:
            return
        self._doubt(self.stepper.doubts(frame), now)
        caveat = self.flow.caveat and self.flow.caveat(frame.measure, frame.risk)
        for message in (self.stepper.inspect(frame), caveat):
            if message and message not in self.warned:
                self.warned.add(message)
                self.warn(f"At t = {now:.4g}, {message}")

    def _doubt(self, doubts: int, now: float) -> None:
        for cause in Doubt(doubts & ~self.doubts).causes:
            self.warn(f"By t = {now:.4g}, {cause}")
        self.doubts |= doubts

    def _arrays(self, frame: Frame, now: float) -> Arrays:
        """The arrays that change, which must be those that the header promised."""
        arrays = frame.measure.arrays()
        for name, first in self.constants.items():
            if (array := arrays.pop(name)) is not first and not np.array_equal(array, first):
                raise SolverError(
                    f"At t = {now:g}, the solver has changed its {name}. Take that name out of "
                    "its stepper's constant_arrays."
                )
        if (shapes := {name: list(a.shape) for name, a in arrays.items()}) != self.header.shapes:
            raise SolverError(
                f"At t = {now:g}, the solver's arrays have the shapes {shapes}, but began with "
                f"{self.header.shapes}. Keep their shapes; a weight may be 0."
            )
        return arrays

    def _row(self, frame: Frame, now: float, crossed: bool) -> Array:
        stepper, flow, measure, first = self.stepper, self.flow, frame.measure, self.first
        size, elapsed = (
            max(abs(frame.risk), abs(first.energy), abs(frame.energy)),
            now - flow.start_time,
        )
        floor = 1e-10 * size
        if stepper.measured and (crossed or now == self.times[-1]):
            floor = balance_floor(flow.energy_at(elapsed), measure, size, elapsed)
        noisy = stepper.sampled and stepper.measured
        own = Columns(
            time=now,
            risk=frame.risk,
            energy=frame.energy,
            drop=first.energy - frame.energy,
            speed=frame.speed,
            slope=frame.slope,
            work=frame.work,
            floor=floor if elapsed and self.stepper.time else np.nan,
            error=frame.error,
            risk_noise=risk_noise(flow.energy_at(elapsed), measure) if noisy else 0.0,
            steps=frame.steps or stepper.steps,
            seconds=time.perf_counter() - self.started,
            crossed=crossed,
            doubts=int(self.doubts),
            misplaced=stepper.watch.misplaced,
        )
        observed = (observable(measure) for observable in self.observables.values())
        return np.array([*own, *observed, *frame.diagnostics.values()])

    def _keep(self, row: Array, arrays: Arrays) -> None:
        if self.file is None:
            self.frames.append(arrays)
        else:
            writer, path = self.file
            with storage.disk_errors(path, 8 * len(self.times) * self.header.frame_size):
                writer.write(self.done, row, arrays, self.stepper.state())
        self.table[self.done] = row
        self.done += 1
