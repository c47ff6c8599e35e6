"""Writing files, so that no kill can ever leave one's structure half changed.

h5py lays out a file of fixed-size, contiguous datasets and closes it. Frames are then written
straight to their offsets.
"""

import json
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from wgf._base.checks import Array
from wgf.files import layout, reading, storage
from wgf.files.layout import CHECKPOINT, FINISHED
from wgf.files.record import Arrays, Bundle, Header, Record


class Writer:
    """Writes frames into a file that has been laid out, and opened with no buffer."""

    def __init__(self, file: IO[bytes], header: Header, offsets: Mapping[str, int]) -> None:
        self.file, self.offsets, self.variables = file, offsets, layout.variables(header)

    def _put(self, name: str, index: int, values: Any, kind: str = "<f8") -> None:
        values = np.ascontiguousarray(values, dtype=kind)
        self.file.seek(self.offsets[name] + index * values.nbytes)
        rest = values.reshape(-1).view(np.uint8).data
        while rest:
            rest = rest[self.file.write(rest) :]

    def write(self, index: int, row: Array, frame: Arrays, state: Array | None = None) -> None:
        """The data first and the flag last, so that a frame with its flag is whole."""
        for name, values in (*zip(self.variables, row), *frame.items()):
            self._put(name, index, values)
        if state is not None:
            # The two slots take turns, so the last whole frame always has its state.
            self._put(CHECKPOINT, index % 2, np.append(index + 1, state))
        self._put(FINISHED, index, 1, "i1")

    def write_all(self, record: Record, state: Array | None = None) -> None:
        """A record's finished frames, and the state at the last of them."""
        for index, (row, frame) in enumerate(zip(record.table, record.frames)):
            self.write(index, row, frame, state if index == len(record.table) - 1 else None)

    def read_back(self, path: Path) -> Record:
        """The record of what has been written.

        It may read through a copy of the descriptor, so closing the file does not end the claim on
        it, and `storage.release` must.
        """
        with reading.opened(self.file, path) as file:
            return reading.read_record(self.file, path, file)


def create(
    path: Path, record: Record, state: Array, overwrite: bool, held: IO[bytes] | None = None
) -> Writer:
    """Start a run's file, with any frames that it has so far. The caller closes ``writer.file``.

    `held` is as in `storage.draft`, and is then the writer's file.
    """
    import h5py

    size = layout.size_in_bytes(record, len(state))
    with ExitStack() as unless_kept:
        with storage.draft(path, size, overwrite, held) as temporary:
            with h5py.File(temporary, "w", locking=False) as file:
                layout.stamp(file, "trajectory")
                offsets = layout.lay_out(file, record, len(state))
            raw = unless_kept.enter_context(open(temporary, "r+b", buffering=0))
            storage.reserve(raw, temporary.stat().st_size)
            if held is None:
                storage.claim(raw, temporary)
            Writer(raw, record.header, offsets).write_all(record, state)
        if held is None:
            unless_kept.pop_all()
    return Writer(held or raw, record.header, offsets)


class Reopened:
    """A run's file, claimed in order to go on with it. The caller closes `file`.

    Attributes
    ----------
    record, state
        What it holds, and the solver's state at the last frame if it has that.
    """

    def __init__(self, file: IO[bytes], path: Path) -> None:
        storage.claim(file, path)
        self.file, self.path = file, path
        with reading.opened(file, path) as content:  # SMB bars every other descriptor.
            if not reading.holds_one_run(content):
                raise ValueError(
                    f"{path} holds a comparison, which cannot be resumed. Use another name."
                )
            self.record = reading.read_record(file, path, content)
            header, done = self.record.header, len(self.record.table)
            # The checkpoints of earlier formats hold the solvers' states in other ways.
            current = reading.version(content) == layout.FORMAT_VERSION
            slots = content.get(CHECKPOINT) if current else None
            self._state_size = 0 if slots is None else slots.shape[1] - 1
            slot = slots[(done - 1) % 2] if done and slots is not None else [0]
            self.state: Array | None = np.asarray(slot[1:]) if done and slot[0] == done else None
            names = {*layout.variables(header), *header.shapes, FINISHED, CHECKPOINT}
            self._offsets = {name: content[name].id.get_offset() for name in names & set(content)}
            # Another tool may have compressed the datasets, which then have no offsets.
            self._writable = current and None not in self._offsets.values()

    def writer(self, state: Array) -> Writer:
        """Go on in place if the layout fits this state, or else in a copy that replaces it."""
        if self._writable and self._state_size == len(state):
            return Writer(self.file, self.record.header, self._offsets)
        return create(self.path, self.record, state, overwrite=True, held=self.file)


def save(
    path: Path, content: Record | Bundle, overwrite: bool, held: IO[bytes] | None = None
) -> None:
    """Write a run or a comparison, as far as it is finished. `held` is as in `storage.draft`."""
    import h5py

    records = [content] if isinstance(content, Record) else list(content.runs.values())
    size = sum(layout.size_in_bytes(record, 0) for record in records)
    with storage.draft(path, size, overwrite, held) as temporary:
        with h5py.File(temporary, "w", locking=False) as file:
            layout.stamp(file, "trajectory" if isinstance(content, Record) else "comparison")
            groups = [file]
            if isinstance(content, Bundle):
                keys = layout.identifiers(content.runs, (), "run")
                file.attrs.update(
                    runs=json.dumps(dict(zip(content.runs, keys))),
                    skipped=json.dumps(content.skipped),
                    pairs=json.dumps(content.pairs),
                )
                groups = [file.create_group(key) for key in keys]
            layouts = [layout.lay_out(group, record, 0) for group, record in zip(groups, records)]
        with open(temporary, "r+b", buffering=0) as raw:
            for record, offsets in zip(records, layouts):
                Writer(raw, record.header, offsets).write_all(record)
