"""Reading files of every format, also while they are being written."""

import io
import json
import os
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from wgf._base.errors import FileFormatError
from wgf.files.layout import (
    FINISHED,
    FORMAT_VERSION,
    REQUESTED,
    TIME,
    attribute,
    read_errors,
    read_header,
)
from wgf.files.record import Arrays, Bundle, Columns, OnDemand, Record

#: Frames that take more bytes than this, in all, stay in the file until they are asked for.
EAGER_BYTES = 2**21
_NOT_IN_FORMAT_1 = ("work", "crossed", "doubts", "misplaced")


class _OwnPosition(io.RawIOBase):
    """Reads an open file at a position of its own, which no other reader or forked child moves."""

    def __init__(self, source: IO[bytes]) -> None:
        self._file, self._position = io.FileIO(os.dup(source.fileno())), 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        size = os.fstat(self._file.fileno()).st_size if whence == os.SEEK_END else 0
        self._position = offset + (self._position if whence == os.SEEK_CUR else size)
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        while view and (data := self._read_at(min(len(view), 2**26))):
            view[: len(data)], self._position = data, self._position + len(data)
            view = view[len(data) :]
        return self._position - start

    def _read_at(self, count: int) -> bytes:
        if sys.platform == "win32":  # It has no pread, and no fork.
            self._file.seek(self._position)
            return self._file.read(count)
        return os.pread(self._file.fileno(), count, self._position)

    def close(self) -> None:
        self._file.close()
        super().close()


def _open(source: IO[bytes], path: Path) -> tuple[Any, _OwnPosition]:
    """Through a Python file, HDF5 takes no lock and shares no cache with other readers.

    It reads the file that `source` has open, even if the name has since been removed or reused.
    """
    import h5py

    raw = _OwnPosition(source)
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


def _close(file: Any, raw: _OwnPosition) -> None:
    file.close()
    raw.close()


@contextmanager
def opened(source: IO[bytes], path: Path) -> Iterator[Any]:
    """The HDF5 file that `source` has open, if it is one of ours that this version can read."""
    file, raw = _open(source, path)
    try:
        if str(file.attrs.get("format")) != "wgf":
            raise FileFormatError(
                f"{path} is an HDF5 file, but not a wgf file: another program made it."
            )
        if version(file) > FORMAT_VERSION:
            raise FileFormatError(
                f"{path} has format version {version(file)}, from a newer wgf "
                f"({file.attrs.get('library_version')}). This one reads up to version "
                f"{FORMAT_VERSION}. Upgrade wgf."
            )
        yield file
    except FileFormatError:
        raise
    except (KeyError, OSError, RuntimeError, TypeError, json.JSONDecodeError) as error:
        raise FileFormatError(f"{path} is a damaged wgf file: {error}") from None
    finally:
        _close(file, raw)


def version(group: Any) -> int:
    """The format version of the file that a group is in."""
    return int(group.file.attrs["format_version"])


def holds_one_run(file: Any) -> bool:
    """Whether a file is a run's, and not a comparison's."""
    return file.attrs["kind"] == "trajectory"


def _table(group: Any) -> Any:
    """The rows of the finished frames. Their marks are read first, so each is whole."""
    names = attribute(group, "variables")
    if version(group) == 1:  # The time marked a frame, and some columns did not exist.
        finished = ~np.isnan(group[TIME][:])
        own = [None if name in _NOT_IN_FORMAT_1 else name for name in Columns._fields]
        names = own + names[len(own) - len(_NOT_IN_FORMAT_1) - 1 :]
    else:
        finished = group[FINISHED][:] == 1
    done = int(np.append(finished, False).argmin())
    return np.column_stack([group[name][:done] if name else np.zeros(done) for name in names])


def read_record(source: IO[bytes], path: Path, group: Any) -> Record:
    """The run in a group of the file that `source` has open."""
    header, table = read_header(group, version(group)), _table(group)
    names = header.layout
    constants = {name: group[name][:] for name in names if name not in header.shapes}
    frames: Sequence[Arrays]
    if sum(group[name].nbytes for name in header.shapes) <= EAGER_BYTES:
        arrays = {name: group[name][: len(table)] for name in header.shapes}
        frames = [{name: array[k] for name, array in arrays.items()} for k in range(len(table))]
    else:
        file, raw = _open(source, path)
        datasets = {name: file[group[name].name] for name in header.shapes}
        frames = OnDemand(len(table), lambda k: {name: data[k] for name, data in datasets.items()})
        weakref.finalize(frames, _close, file, raw)
    return Record(
        header, group[REQUESTED][:], constants, table, frames, read_errors(group, len(table))
    )


def read(path: Path) -> Record | Bundle:
    """A run or a comparison."""
    with open(path, "rb") as source, opened(source, path) as file:
        if holds_one_run(file):
            return read_record(source, path, file)
        groups = attribute(file, "runs")
        runs = {name: read_record(source, path, file[key]) for name, key in groups.items()}
        return Bundle(runs, attribute(file, "skipped"), attribute(file, "pairs"))
