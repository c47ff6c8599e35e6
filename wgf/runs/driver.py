"""`solve`: the one way in to a run of any solver."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf._base.threads import serial_blas
from wgf.files import reading, storage, writing
from wgf.files.record import Record
from wgf.geometry.measures import Atoms, Density, Measure
from wgf.problems.continuation import continued
from wgf.problems.flow import Flow
from wgf.problems.observables import as_observables
from wgf.problems.problem import Problem, as_flow
from wgf.runs.accuracy import refine
from wgf.runs.finish import Attempts, finished, judged
from wgf.runs.job import Job, ignore
from wgf.runs.resume import require_same_run, with_stored_resolution, with_stored_settings
from wgf.runs.run import Run
from wgf.runs.terminal import interrupts
from wgf.runs.times import as_times
from wgf.runs.trajectory import Trajectory, record_of
from wgf.solvers.protocol import Solver, as_solver


def solve(
    problem: Problem,
    solver: Solver,
    times: ArrayLike,
    *,
    start: Trajectory | Measure | None = None,
    until: tuple[str, float] | None = None,
    accuracy: float | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool | None = None,
    observables: Mapping[str, Callable[[Array], Any]] | None = None,
) -> Trajectory:
    """Run a solver from t = 0 or from the end of another run, and keep a frame at each of `times`.

    Parameters
    ----------
    times
        Increasing times; there is a frame at the start only if its time is listed. A single number
        means 101 even frames from the start up to it.
    start
        A run to go on from, with its last measure and time and with fresh noise. It may be of
        another problem or solver. `times` are on its clock, and the balance counts from there.
        A measure takes the place of the problem's own start, at t = 0.
    until
        ``(name, level)``. The run ends where ``"risk"``, ``"energy"`` or an observable first
        crosses the level, with a last frame there. If it never does, there is a warning.
    accuracy
        Refine the solver's settings until every error bar is at most this. If that is out of
        reach, a warning says why, and the result is the best run. `out` gets each better run whole.
    out
        An HDF5 file that gets each frame as it is finished. Memory then stays flat.
    resume
        Go on from the last whole frame in `out`, if that file exists, to the same bits as an
        uninterrupted run. Settings that were left to the library come from the file.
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
    solver, (flow, frames) = as_solver(solver), _from_its_start(as_flow(problem), times, start)
    recorded, path = as_observables(observables), None if out is None else storage.as_path(out)
    if resume and (path is None or overwrite):
        raise ValueError("resume=True needs out=, the file to go on with, and overwrite=False.")
    resume = resume and path is not None and path.is_file()
    if path is not None and not resume:
        storage.require_free(path, overwrite)
    job = Job(problem, replace(flow, frames=tuple(frames.tolist())), frames, recorded, until)
    if accuracy is not None and accuracy is not False:
        accuracy = checks.number(accuracy, "accuracy", above=0)
        return _to_accuracy(job, solver, accuracy, path, resume, progress)
    with serial_blas(), interrupts(), ExitStack() as stack:
        if path is None or not resume:
            run = Run(job, solver, warn)
            run.keep_in_memory() if path is None else run.stream_to(path, overwrite, stack)
            return finished(run, progress)
        stored = writing.Reopened(stack.enter_context(open(path, "r+b", buffering=0)), path)
        if flow.noise_key and not stored.record.header.noise_key:  # It began in format 1.
            job = replace(job, flow=replace(flow, keyed_noise=False))
        run = Run(job, solver, warn)
        if (older := with_stored_settings(solver, run.header, stored.record.header)) is not None:
            run = Run(job, older, warn)
        require_same_run(path, stored.record, run.record(), run.job)
        if stored.record.complete:
            return judged(Trajectory(stored.record, run.job, run.stepper.solver), warn)
        run.take_over(stored, stack)
        return finished(run, progress)


def _to_accuracy(
    job: Job, solver: Solver, accuracy: float, path: Path | None, resume: bool, progress: Any
) -> Trajectory:
    """Refine from the solver's settings, or from the best run so far in a file."""
    attempts, run = Attempts(job, progress), None
    if resume and path is not None:
        if not isinstance(stored := reading.read(path), Record):
            raise ValueError(f"{path} holds a comparison, which cannot be resumed.")
        solver = with_stored_resolution(solver, stored.header)
        asked = Run(job, solver, ignore)
        require_same_run(path, stored, asked.record(), asked.job)
        run = Trajectory(stored, asked.job, asked.stepper.solver) if stored.complete else None
    keep = lambda best: best.save(path, overwrite=True) if path is not None else None
    best, shortfall = refine(run or attempts.run(solver), accuracy, attempts.run, keep)
    attempts.warn_of(best)
    if shortfall is not None:
        warn(shortfall)
    return best


def _from_its_start(flow: Flow, times: ArrayLike, start: Any) -> tuple[Flow, Array]:
    """The flow from where the run starts, and the checked times."""
    if start is None:
        return flow, as_times(times)
    if isinstance(start, Atoms | Density):
        return continued(flow, start, 0.0, flow.reduction.coordinate), as_times(times)
    if not isinstance(start, Trajectory):
        raise TypeError(
            "start must be a run, from wgf.solve or wgf.load, or a measure, but it is a "
            f"{type(start).__name__}. Give a law or a function to the problem as initial."
        )
    if not len(start.times):
        raise ValueError("The run given as start has no finished frame. Resume it first.")
    frames = as_times(times, float(start.times[-1]))
    time, coordinate = min(start.times[-1], frames[0]), record_of(start).header.coordinate
    return continued(flow, start.measures[-1], float(time), coordinate), frames
