"""`solve`: the one way in to a run of any solver."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from wgf._base.checks import Array
from wgf._base.terminal import interrupts
from wgf._base.threads import serial_blas
from wgf.files import reading, storage, writing
from wgf.flow.continuation import continued
from wgf.flow.devices import on_device
from wgf.flow.divides import Divided
from wgf.flow.flow import Flow
from wgf.flow.observables import as_observables, standard_observables
from wgf.flow.problem import Problem, as_flow
from wgf.geometry.measures import Measure
from wgf.geometry.mixture import as_state
from wgf.problems.networks import as_stored
from wgf.runs.finish import Attempts
from wgf.runs.goal import Goal
from wgf.runs.resume import (
    for_a_file,
    require_same_run,
    with_stored_resolution,
    with_stored_settings,
)
from wgf.runs.run import Run
from wgf.runs.trajectory import Trajectory, job_of, record_of
from wgf.runs.vouching import vouched
from wgf.stepping.job import Job
from wgf.stepping.solver import Solver, as_solver
from wgf.stepping.times import as_times


def solve(
    problem: Problem,
    solver: Solver,
    times: ArrayLike,
    *,
    start: Trajectory | Measure | None = None,
    until: tuple[str, float] | None = None,
    accuracy: float | Literal[False] | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool | None = None,
    observables: Mapping[str, Callable[[Array], Any]] | None = None,
    device: Any = None,
    precision: str = "double",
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
        By default, the settings that were left to the library are refined until each error bar is
        within 1% of the range that its quantity covers, or within the sampling error. A number
        refines any setting until every bar is at most that; if it is out of reach, a warning says
        why, and the result is the best run. False takes the first guess, unchecked.
    out
        An HDF5 file that gets each frame as it is finished. Memory then stays flat. The checked
        run then replaces it, with its error bars.
    resume
        Go on from the last whole frame in `out`, if that file exists, to the same bits as an
        uninterrupted run. Settings that were left to the library come from the file.
    overwrite
        Replace `out` if it exists.
    progress
        Whether to show a progress bar. By default, long runs show one on a terminal.
    observables
        More names, and functions of an array of points, whose means to record.
    device
        ``"gpu"``, ``"cpu"`` or one of ``jax.devices()``. JAX does the sums over samples and pairs
        there, and the data stay there. By default numba does them. Only a CPU repeats its bits.
    precision
        ``"double"``, or on a device ``"single"``, whose round-off the error bars then include.

    Raises
    ------
    AccuracyError
        If the default accuracy is out of reach. Its ``trajectory`` is the best run.
    BlowUp
        If the flow ends in a collapse, with the ``time`` of that and its ``error``.
    SolverError
        If the run cannot go on. Its ``trajectory`` holds the finished frames, as does that of a
        ``KeyboardInterrupt``.
    """
    solver, flow = as_solver(solver), as_flow(on_device(problem, device, precision))
    flow, frames = _from_its_start(flow, times, start)
    recorded = flow.for_each_species(as_observables(observables))
    path = None if out is None else storage.as_path(out)
    if resume and (path is None or overwrite):
        raise ValueError("resume=True needs out=, the file to go on with, and overwrite=False.")
    if path is not None and sys.platform == "win32":
        raise OSError(
            "out= renames a file while it is open, which Windows does not allow. Leave it out and "
            "call run.save(path), or run under WSL."
        )
    resume = resume and path is not None and path.is_file()
    if path is not None and not resume:
        storage.require_free(path, overwrite)
    job = Job(problem, flow, frames, recorded, until)
    goal, attempts = Goal.of(accuracy, solver), Attempts(job, progress, path)
    with serial_blas(), interrupts(), ExitStack() as stack:
        keep: Callable[[Trajectory], None] = lambda best: None
        if path is not None and resume:
            held = stack.enter_context(open(path, "r+b", buffering=0))
            stack.callback(storage.release, held)
            run, done = _resumed(job, solver, writing.Reopened(held, path), goal)
            keep = partial(_store, path, held)
        else:
            run, done = Run(job, solver), None
            run.keep_in_memory() if path is None else run.stream_to(path, overwrite, stack)
            keep = keep if run.file is None else partial(_store, run.file[1], run.file[0].file)
        return vouched(done or run, goal, attempts, keep)


def _store(path: Path, held: IO[bytes], run: Trajectory) -> None:
    """Replace the claimed file by a run, which then reads its frames from the new one."""
    record = record_of(run)
    writing.save(path, for_a_file(record, job_of(run)), True, held)
    with reading.opened(held, path) as file:
        record.frames = reading.read_record(held, path, file).frames


def _resumed(
    job: Job, solver: Solver, stored: writing.Reopened, goal: Goal | None
) -> tuple[Run, Trajectory | None]:
    """The run that goes on with a file, and what the file holds if that is complete."""
    header = stored.record.header
    flow = as_stored(job.flow, header.problem)
    # What the library chose for the run is in the file: the key of its noise, and its observables.
    added = standard_observables(flow.space).keys() - header.observables
    observables = {name: f for name, f in flow.observables.items() if name not in added}
    flow = replace(flow, stored_noise_key=tuple(header.noise_key), observables=observables)
    if goal is not None and goal.accuracy is not None:
        solver = with_stored_resolution(solver, header)
    run = Run(job := replace(job, flow=flow), solver)
    if (older := with_stored_settings(solver, run.header, header)) is not None:
        run = Run(job, solver := older)
    if isinstance(run.flow.start_density, Divided) and not all(
        np.array_equal(array, stored.record.constants.get(name, ()))
        for name, array in run.constants.items()
    ):
        run = Run(replace(job, flow=replace(flow, crowds_summits=False)), solver)
    require_same_run(stored.path, stored.record, run.record(), run.job)
    if not stored.record.complete:
        run.take_over(stored)
        return run, None
    return run, Trajectory(replace(stored.record, origin=run.origin), run.job, run.stepper.solver)


def _from_its_start(flow: Flow, times: ArrayLike, start: Any) -> tuple[Flow, Array]:
    """The flow from where the run starts, and the checked times."""
    if start is None:
        return flow, as_times(times)
    if isinstance(start, Measure | dict):
        return continued(flow, as_state(start, "start"), 0.0, flow.reduction.coordinate), as_times(
            times
        )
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
