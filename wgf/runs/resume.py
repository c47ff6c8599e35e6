"""Whether a file holds the run that is asked to go on with it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from wgf.runs.record import Record


def _differences(stored: Any, asked: Any, name: str) -> Iterator[str]:
    if (
        isinstance(stored, dict)
        and isinstance(asked, dict)
        and stored.get("name") == asked.get("name")
    ):
        for key in stored | asked:
            yield from _differences(stored.get(key), asked.get(key), f"{name} {key}".strip())
    elif stored != asked:
        old, new = (v.get("name", v) if isinstance(v, dict) else v for v in (stored, asked))
        if isinstance(old, list) and isinstance(new, list) and name != "observables":
            yield f"{name} differs"
        else:
            yield f"{name} is {old!r} in the file and {new!r} here"


def require_same_run(path: Path, stored: Record, asked: Record) -> None:
    """Refuse to mix two runs in one file, and name what differs."""
    keys = "problem", "solver", "observables"
    old, new = ({key: record.header[key] for key in keys} for record in (stored, asked))
    found = list(_differences(old, new, ""))
    if not np.array_equal(stored.requested, asked.requested):
        old_times, new_times = (
            f"{len(r.requested)} up to {r.requested[-1]:g}" for r in (stored, asked)
        )
        found.append(f"the times differ ({old_times} in the file, {new_times} here)")
    if not found and stored.header["shape"] != asked.header["shape"]:
        found.append("the frames have another shape")
    if found:
        raise ValueError(
            f"{path} holds a different run: {'; '.join(found)}. "
            "Use the same settings, or another file, or overwrite=True in place of resume."
        )
