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
from wgf.checks.balance import balance_floor
from wgf.checks.sensitivity import is_unstable
from wgf.checks.watch import Watch
from wgf.files import storage, writing
from wgf.files.record import Arrays, Columns, Header, Origin, Record
from wgf.flow.estimates import risk_noise
from wgf.geometry.measures import Measure
from wgf.geometry.mixture import Mixture
from wgf.geometry.stored import plain
from wgf.runs.remedies import warning_of, with_remedies
from wgf.runs.resume import for_a_file
from wgf.stepping.job import Job
from wgf.stepping.march import March
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import Frame


def _kind(measure: Measure) -> Any:
    if isinstance(measure, Mixture):
        return {name: _kind(part) for name, part in measure.items()}
    return type(measure).__name__


class Run:
    """`times` are on the user's clock, and those of its `march` on the stepper's."""

    def __init__(self, job: Job, solver: Solver) -> None:
        self.started, self.times = time.perf_counter(), job.times
        self.warnings: list[tuple[Doubt, str]] = []  # They are given only if the run is kept.
        if job.flow.network is not None:
            job.flow.network.require_width(solver.settings().get("n"))
        self.march = march = March(job, solver, Watch)
        self.stepper = stepper = march.stepper
        assert isinstance(stepper.observer, Watch)
        self.watch = stepper.observer
        self.flow, self.first, self.job, until = stepper.flow, march.first, job, march.until
        if self.flow.space.size < job.flow.space.size:
            self.job = replace(job, problem=job.problem.reduced(), flow=job.flow.require_line())
        arrays = self.flow.in_full(self.first.measure).arrays()
        self.constants = {name: arrays.pop(name) for name in stepper.constant_arrays}
        settings = stepper.solver.settings()
        self.header = Header(
            problem=self.flow.settings,
            solver={"name": solver.name}
            | {k: SCHEDULE if solver.is_schedule(k, v) else plain(v) for k, v in settings.items()},
            space=self.flow.space,
            measure=_kind(self.first.measure),
            shapes={name: list(array.shape) for name, array in arrays.items()},
            observables=list(march.observables),
            diagnostics=list(self.first.diagnostics),
            coordinate=self.flow.reduction.coordinate,
            sampled=bool(stepper.sampled),
            estimated=bool(stepper.estimated),
            until=[until.name, until.level] if until else None,
            schedules=[
                *(stepper.timeline.signature if stepper.timeline else ()),
                *stepper.signature,
            ],
            noise_key=list(self.flow.noise_key),
            predictor=None if self.flow.predictor is None else self.flow.predictor.plain,
        )
        self.table = np.empty((len(job.times), len(self.header.names)))
        self.frames: list[Arrays] = []
        self.file: tuple[writing.Writer, Path] | None = None
        self.said: set[str] = set()  # The warnings of a user's stepper.
        self.vet: Callable[[Measure], Any] = lambda measure: None  # It may raise.
        self.done, self.doubts = 0, Doubt.NONE
        self._inspect(self.first, job.flow.start_time)
        # A user's mistake in an observable shows now, and not after the run.
        self.origin = Origin(self.first.measure, np.array(march.quantities(self.first)))

    def record(self) -> Record:
        """The frames so far."""
        if self.file is not None:
            return replace(self.file[0].read_back(self.file[1]), origin=self.origin)
        table, frames = self.table[: self.done], self.frames[: self.done]
        return Record(self.header, self.times, self.constants, table, frames, origin=self.origin)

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
        stack.callback(storage.release, stack.enter_context(self.file[0].file))

    def take_over(self, stored: writing.Reopened) -> None:
        """Go on from the last frame of an unfinished file."""
        table, march, stepper = stored.record.table, self.march, self.stepper
        self.done, self.table[: len(table)] = len(table), table
        if self.done:
            self.started -= stored.record.columns.seconds[-1]
            self.doubts = Doubt(int(stored.record.columns.doubts[-1]))
        if stored.state is not None and len(stored.state) == len(stepper.state()):
            stepper.restore(stored.state)
        else:  # With no state to go on from, the steps are redone.
            for target in march.elapsed[: self.done].tolist():
                march.reach(target)
        if march.until and self.done:
            march.until.resume(stepper, float(march.elapsed[self.done - 1]))
        self.file = stored.writer(stepper.state()), stored.path

    def finish(self) -> None:
        """Compute and keep each frame that is still missing."""
        march, rest = self.march, slice(self.done, None)
        for now, target in zip(self.times[rest].tolist(), march.elapsed[rest].tolist()):
            reached, frame = march.reach(target)
            crossed = march.has_crossed(frame)
            if reached < target:
                earliest = np.nextafter(self.times[self.done - 1], np.inf) if self.done else 0.0
                now = min(max(self.flow.start_time + reached, earliest), now)
            self.vet(frame.measure)
            self._inspect(frame, now)
            if crossed or now == self.times[-1]:
                times = np.append(march.elapsed[: self.done], reached)
                self._doubt(Doubt(Doubt.UNSTABLE * is_unstable(self.stepper, times)), frame, now)
            self._keep(self._row(frame, now, crossed), self._arrays(frame, now))
            if crossed:
                return

    def _inspect(self, frame: Frame, now: float) -> None:
        if not math.isfinite(frame.risk):
            raise SolverError(f"At t = {now:g}, the risk is {frame.risk}. Check V and U there.")
        for member, law in zip(self.flow.members, self.flow.laws_of(frame.measure)):
            if (fault := member.energy.internal.fault(law)) is not None:
                raise SolverError(f"At t = {now:g}, {fault}")
        self._doubt(self.watch.at_frame(self.stepper, frame), frame, now)
        if (message := self.stepper.inspect(frame)) and message not in self.said:
            self.said.add(message)
            self.warnings.append((Doubt.OWN, f"At t = {now:.4g}, {message}"))

    def _doubt(self, doubts: Doubt, frame: Frame, now: float) -> None:
        for doubt in Doubt(doubts & ~self.doubts):
            if doubt.blind:
                text = (
                    f"By t = {now:.4g}, {with_remedies(doubt, self.flow, self.stepper.solver)[0]}"
                )
            else:
                text = f"At t = {now:.4g}, {warning_of(doubt, self.flow, frame.measure)}"
            self.warnings.append((doubt, text))
        self.doubts |= doubts

    def _arrays(self, frame: Frame, now: float) -> Arrays:
        """The arrays that change, which must be those that the header promised."""
        arrays = self.flow.in_full(frame.measure).arrays()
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
        if crossed or now == self.times[-1]:
            floor = balance_floor(flow, elapsed, measure, size, elapsed)
        floor += flow.round_off * (size + flow.energy.mean_field.magnitude)
        own = Columns(
            time=now,
            risk=self.march.risk(frame),
            energy=frame.energy,
            drop=first.energy - frame.energy,
            speed=frame.speed,
            slope=frame.slope,
            work=frame.work,
            floor=floor if elapsed and self.stepper.time else np.nan,
            error=frame.error,
            risk_noise=risk_noise(flow, elapsed, measure) if stepper.sampled else 0.0,
            steps=frame.steps or stepper.steps,
            seconds=time.perf_counter() - self.started,
            crossed=crossed,
            doubts=int(self.doubts.blind),
            misplaced=self.watch.misplaced,
        )
        observed = (observable(measure) for observable in self.march.observables.values())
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
