"""Open what a run or a comparison saved."""

from os import PathLike
from typing import Any

from wgf.runs import hdf5, storage
from wgf.runs.record import Record
from wgf.runs.trajectory import Trajectory
from wgf.studies.comparison import Comparison


def load(path: str | PathLike[str]) -> Any:
    """The `Trajectory` or `Comparison` in a file, without the code that made it.

    A file that is being written, or whose run was killed, gives the frames finished so far.

    Raises
    ------
    FileFormatError
        If the file is truncated, foreign, or from a newer version. The message says which.
    """
    content = hdf5.read(storage.as_path(path))
    if isinstance(content, Record):
        return Trajectory(content)
    records, skipped = content
    comparison = Comparison({name: Trajectory(record) for name, record in records.items()})
    comparison.skipped = skipped
    return comparison
