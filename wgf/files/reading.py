"""Reading files of every format, also while they are being written."""

import json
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
from wgf.files.source import Source

#: Frames that take more bytes than this, in all, stay in the file until they are asked for.
EAGER_BYTES = 2**21
_NOT_IN_FORMAT_1 = ("work", "crossed", "doubts", "misplaced")


def _open(source: IO[bytes], path: Path) -> tuple[Any, Source]:
    """Through a Python file, HDF5 takes no lock and shares no cache with other readers.

    It reads the file that `source` has open, even if the name has since been removed or reused.
    """
    import h5py

    raw = Source(source, path)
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


def _close(file: Any, raw: Source) -> None:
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
        if (
            len(table) == len(group[REQUESTED])
            or Columns(*table.T[: len(Columns._fields)]).crossed.any()
        ):
            raw.share_descriptors()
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
