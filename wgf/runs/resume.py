"""Whether a file holds the run that is asked to go on with it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wgf._base.schedule import SCHEDULE
from wgf.files.record import Header, Record
from wgf.runs.fingerprints import changed, fingerprints
from wgf.stepping.job import Job
from wgf.stepping.solver import COUNTS, STEPS, Solver


def with_stored_settings(solver: Solver, chosen: Header, stored: Header) -> Solver | None:
    """The solver with what the user left to the library taken from a file, if that differs.

    So a job outlives a change in the library's defaults.
    """
    left = [name for name, value in solver.settings().items() if value is None]
    changes = {name: stored.solver[name] for name in left if name in stored.solver}
    same = all(chosen.solver.get(name) == value for name, value in changes.items())
    if same or chosen.solver_name != stored.solver_name or SCHEDULE in changes.values():
        return None
    return replace(solver, **changes)


def with_stored_resolution(solver: Solver, stored: Header) -> Solver:
    """The solver with the atoms, cells and steps to which the run in a file was refined."""
    names = [name for name in solver.settings() if name in (*COUNTS, *STEPS)]
    kept = {name: stored.solver[name] for name in names if name in stored.solver}
    return replace(solver, **{name: value for name, value in kept.items() if value != SCHEDULE})


def _differences(stored: Any, asked: Any, name: str) -> Iterator[str]:
    if (
        isinstance(stored, dict)
        and isinstance(asked, dict)
        and stored.get("name") == asked.get("name")
    ):
        for key in (key for key in stored | asked if key != "arguments"):  # Those are for show.
            yield from _differences(stored.get(key), asked.get(key), f"{name} {key}")
    elif stored != asked:
        old, new = (v.get("name", v) if isinstance(v, dict) else v for v in (stored, asked))
        if name not in ("observables", "until") and (
            isinstance(old, list) or isinstance(new, list)
        ):
            yield f"{name} differs"
        else:
            yield f"{name} is {old!r} in the file and {new!r} here"


def for_a_file(record: Record, job: Job | None) -> Record:
    """The record with the fingerprints of its job, which a run in memory does not pay for."""
    if job is None or record.header.fingerprints is not None:
        return record
    found = fingerprints(job.flow, job.observables)
    return replace(record, header=replace(record.header, fingerprints=found))


def require_same_run(path: Path, stored: Record, asked: Record, job: Job) -> None:
    """Refuse to mix two runs in one file, and name what differs."""
    old, new = stored.header, for_a_file(asked, job).header
    names = "problem", "solver", "observables", "until"
    found = [text for n in names for text in _differences(getattr(old, n), getattr(new, n), n)]
    if not np.array_equal(stored.requested, asked.requested):
        old_times, new_times = (
            f"{len(r.requested)} up to {r.requested[-1]:g}" for r in (stored, asked)
        )
        found.append(f"the times differ ({old_times} in the file, {new_times} here)")
    elif list(old.schedules) != list(new.schedules):
        found.append("a schedule or a driven term depends on time in another way")
    if not found:
        others = changed(old.fingerprints or {}, new.fingerprints or {})
        found = [f"{name} is another function" for name in others]
    if not found and (old.shapes, old.diagnostics) != (new.shapes, new.diagnostics):
        found.append("the frames have another shape")
    if found:
        raise ValueError(
            f"{path} holds a different run: {'; '.join(found)}. "
            "Use the same settings, or another file, or overwrite=True in place of resume."
        )
