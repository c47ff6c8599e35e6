"""Open what a run, a comparison or a sweep saved."""

from os import PathLike
from typing import Any

from wgf.files import reading, storage
from wgf.files.record import Record
from wgf.runs.trajectory import Trajectory
from wgf.studies.comparison import from_bundle
from wgf.sweeps.reader import read_table


def load(path: str | PathLike[str]) -> Any:
    """The `Trajectory` or `Comparison` in a file, or the table in a sweep's folder.

    It needs none of the code that made them. A file that is being written, or whose run was killed,
    gives the frames finished so far.

    Raises
    ------
    FileFormatError
        If the file is truncated, foreign, or from a newer version. The message says which.
    """
    if (path := storage.as_path(path)).is_dir():
        return read_table(path)
    content = reading.read(path)
    return Trajectory(content) if isinstance(content, Record) else from_bundle(content)
