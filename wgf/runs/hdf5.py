"""The file format (see docs/file-format.md). The only module that imports h5py.

h5py lays out a file of fixed-size, contiguous datasets and closes it. Frames are then written
straight to their offsets, so no kill can ever leave the file's structure half changed.
"""

import json
import os
import re
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import FileFormatError
from wgf._base.version import VERSION
from wgf.runs import storage
from wgf.runs.record import COLUMNS, FIXED, OnDemand, Record

FORMAT_VERSION = 1
#: Frames that take more bytes than this, in all, stay in the file until they are asked for.
EAGER_BYTES = 2**21
_AXES = {"points": "atom", "weights": "atom", "masses": "cell", "edges": "edge"}
_TAKEN = {*_AXES, *_AXES.values(), *COLUMNS, "time", "requested_time", "coordinate"}
_TAKEN |= {"checkpoint", "slot", "state"}


def _identifiers(names: Iterable[str], taken: Iterable[str], stem: str) -> list[str]:
    """Users' names where HDF5 and netCDF can take them as they are, and numbered ones elsewhere."""
    used, result = set(taken), []
    for k, name in enumerate(names):
        key = name if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name) else f"{stem}_{k}"
        while key in used:
            key += "_"
        used.add(key)
        result.append(key)
    return result


def _variables(record: Record) -> list[str]:
    return [*COLUMNS, *_identifiers(record.names[len(COLUMNS) :], _TAKEN, "observable")]


def _lay_out(group: Any, record: Record, state_size: int) -> dict[str, int]:
    """Create a run's datasets, with no frame written. Return the offset of each."""
    import h5py

    header, count = record.header, len(record.requested)
    moving, shape = header["moving"], tuple(header["shape"])
    for key, value in header.items():
        group.attrs[key] = json.dumps(value)
    group.attrs["variables"] = json.dumps(_variables(record))
    group.attrs["seed"] = str(header["solver"].get("seed", "none"))
    offsets = {}

    def create(name: str, axes: dict[str, int], data: Any = None) -> None:
        options = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        options.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        size = tuple(axes.values())
        dataset = group.create_dataset(name, size, "<f8", data, dcpl=options, fill_time="never")
        offsets[name] = dataset.id.get_offset()
        if name == "time":
            dataset.make_scale("time")
            return
        for k, (axis, length) in enumerate(axes.items()):
            if axis not in group:
                label = f"This is a netCDF dimension but not a netCDF variable.{length:10d}"
                group.create_dataset(axis, (length,), "<f4").make_scale(label)
            dataset.dims[k].attach_scale(group[axis])

    for name in ("time", *_variables(record)):
        create(name, {"time": count}, np.full(count, np.nan))
    create("requested_time", {"time": count}, record.requested)
    create(FIXED[moving], {_AXES[FIXED[moving]]: len(record.fixed)}, record.fixed)
    create(moving, {"time": count, **dict(zip((_AXES[moving], "coordinate"), shape))})
    if state_size:
        create("checkpoint", {"slot": 2, "state": state_size + 1})
    return offsets


def _bytes(record: Record, state_size: int) -> int:
    row = int(np.prod(record.header["shape"])) + len(record.names) + 2
    numbers = len(record.requested) * row + len(record.fixed) + 2 * state_size
    return 8 * numbers + 2**16 + 2000 * len(record.names)


def _stamp(file: Any, kind: str) -> None:
    file.attrs.update(
        format="wgf", format_version=FORMAT_VERSION, library_version=VERSION, kind=kind
    )


class Writer:
    """Writes frames into a file that has been laid out, and opened with no buffer."""

    def __init__(self, file: IO[bytes], record: Record, offsets: Mapping[str, int]) -> None:
        self.file, self.offsets = file, offsets
        self.variables, self.moving = _variables(record), record.header["moving"]
        self.times = record.requested

    def _put(self, name: str, index: int, values: Any) -> None:
        values = np.ascontiguousarray(values, dtype="<f8")
        self.file.seek(self.offsets[name] + index * values.nbytes)
        rest = values.reshape(-1).view(np.uint8).data
        while rest:
            rest = rest[self.file.write(rest) :]

    def write(self, index: int, row: Array, frame: Array, state: Array | None = None) -> None:
        """The data first and the time last, so that a frame with a time is whole."""
        for name, value in zip(self.variables, row):
            self._put(name, index, value)
        self._put(self.moving, index, frame)
        if state is not None and "checkpoint" in self.offsets:
            # The two slots take turns, so the last whole frame always has its state.
            self._put("checkpoint", index % 2, np.append(index + 1, state))
        self._put("time", index, self.times[index])


def create(path: Path, record: Record, state_size: int, overwrite: bool) -> Writer:
    """Start a run's file. The caller closes ``writer.file``."""
    import h5py

    with storage.draft(path, _bytes(record, state_size), overwrite) as temporary:
        with h5py.File(temporary, "w", locking=False) as file:
            _stamp(file, "trajectory")
            offsets = _lay_out(file, record, state_size)
        raw = open(temporary, "r+b", buffering=0)  # noqa: SIM115
        storage.reserve(raw, temporary.stat().st_size)
        storage.claim(raw, path)
    return Writer(raw, record, offsets)


def reopen(path: Path) -> tuple[Writer, Record, Array | None]:
    """Take over a run's file: its writer, its record, and the state at its last frame, if any."""
    raw = open(path, "r+b", buffering=0)  # noqa: SIM115
    try:
        storage.claim(raw, path)
        record = read(path)
        if not isinstance(record, Record):
            raise ValueError(
                f"{path} holds a comparison, which cannot be resumed. Use another name."
            )
        with open(path, "rb") as source, _opened(source, path) as file:
            names = {"time", record.header["moving"], *_variables(record), "checkpoint"} & set(file)
            offsets = {name: file[name].id.get_offset() for name in names}
            done = len(record.table)
            slot = file["checkpoint"][(done - 1) % 2] if done and "checkpoint" in file else [0]
            if None in offsets.values():
                raise ValueError(f"{path} has been repacked, so it can be read but not resumed.")
    except BaseException:
        raw.close()
        raise
    state = np.asarray(slot[1:]) if done and slot[0] == done else None
    return Writer(raw, record, offsets), record, state


def save(
    path: Path, content: Record | Mapping[str, Record], overwrite: bool, notes: Any = None
) -> None:
    """Write a finished run, or the named runs of a comparison with its `notes`."""
    import h5py

    records = [content] if isinstance(content, Record) else list(content.values())
    with storage.draft(path, sum(_bytes(record, 0) for record in records), overwrite) as temporary:
        with h5py.File(temporary, "w", locking=False) as file:
            _stamp(file, "trajectory" if isinstance(content, Record) else "comparison")
            groups = [file]
            if not isinstance(content, Record):
                keys = _identifiers(content, (), "run")
                file.attrs.update(
                    runs=json.dumps(dict(zip(content, keys))), skipped=json.dumps(notes)
                )
                groups = [file.create_group(key) for key in keys]
            layouts = [_lay_out(group, record, 0) for group, record in zip(groups, records)]
        with open(temporary, "r+b", buffering=0) as raw:
            for record, offsets in zip(records, layouts):
                writer = Writer(raw, record, offsets)
                for index, (row, frame) in enumerate(zip(record.table, record.frames)):
                    writer.write(index, row, frame)


def _open(source: IO[bytes], path: Path) -> tuple[Any, IO[bytes]]:
    """Through a Python file, HDF5 takes no lock and shares no cache with other readers.

    It reads the file that `source` has open, even if the name has since been removed or reused.
    """
    import h5py

    raw = open(os.dup(source.fileno()), "rb", buffering=0)  # noqa: SIM115
    try:
        return h5py.File(raw, "r"), raw
    except OSError as error:
        raw.seek(0)
        start = raw.read(8)
        raw.close()
        if not b"\x89HDF\r\n\x1a\n".startswith(start):
            raise FileFormatError(
                f"{path} is not a wgf file: it is not an HDF5 file at all."
            ) from None
        raise FileFormatError(
            f"{path} is {'truncated or damaged' if start else 'empty, or truncated'}. "
            f"Copy it again, or rerun with overwrite=True. HDF5 says: {error}"
        ) from None


def _close(file: Any, raw: IO[bytes]) -> None:
    file.close()
    raw.close()


@contextmanager
def _opened(source: IO[bytes], path: Path) -> Iterator[Any]:
    file, raw = _open(source, path)
    try:
        if str(file.attrs.get("format")) != "wgf":
            raise FileFormatError(
                f"{path} is an HDF5 file, but not a wgf file: another program made it."
            )
        if (version := file.attrs["format_version"]) > FORMAT_VERSION:
            raise FileFormatError(
                f"{path} has format version {version}, from a newer wgf "
                f"({file.attrs.get('library_version')}). This one reads up to version "
                f"{FORMAT_VERSION}. Upgrade wgf."
            )
        yield file
    except FileFormatError:
        raise
    except (KeyError, OSError, RuntimeError, json.JSONDecodeError) as error:
        raise FileFormatError(f"{path} is a damaged wgf file: {error}") from None
    finally:
        _close(file, raw)


def _read_record(source: IO[bytes], path: Path, group: Any) -> Record:
    keys = "problem solver space moving shape observables diagnostics coordinate sampled estimated"
    header = {key: json.loads(group.attrs[key]) for key in keys.split()}
    # The times are read first: a frame that has one is whole, even while the file is written.
    done = int(np.isnan(np.append(group["time"][:], np.nan)).argmax())
    table = np.column_stack([group[name][:done] for name in json.loads(group.attrs["variables"])])
    moving = group[header["moving"]]
    frames: Any
    if moving.nbytes <= EAGER_BYTES:
        frames = moving[:done]
    else:
        file, raw = _open(source, path)
        frames = OnDemand(done, file[moving.name].__getitem__)
        weakref.finalize(frames, _close, file, raw)
    return Record(
        header, group["requested_time"][:], group[FIXED[header["moving"]]][:], table, frames
    )


def read(path: Path) -> Record | tuple[dict[str, Record], dict[str, str]]:
    """A run's record; or a comparison's records, and the solvers that it skipped."""
    with open(path, "rb") as source, _opened(source, path) as file:
        if file.attrs["kind"] == "trajectory":
            return _read_record(source, path, file)
        runs = json.loads(file.attrs["runs"])
        records = {name: _read_record(source, path, file[key]) for name, key in runs.items()}
        return records, json.loads(file.attrs["skipped"])


def read_back(writer: Writer, path: Path) -> Record:
    """The record of what has been written. The writer gives up its claim on the file."""
    storage.release(writer.file)
    with _opened(writer.file, path) as file:
        return _read_record(writer.file, path, file)
