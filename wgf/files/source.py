"""The bytes of a file that is read for as long as its run lives."""

import io
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from weakref import WeakKeyDictionary

#: So many finished files stay open, which are those that were read last.
_MOST_OPEN = 32
_OPEN: "WeakKeyDictionary[Source, None]" = WeakKeyDictionary()
_LOCK = threading.RLock()


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


class Source(io.RawIOBase):
    """Reads an open file at a position of its own, which no other reader or forked child moves."""

    def __init__(self, source: IO[bytes], path: Path) -> None:
        self._file, self._position = io.FileIO(os.dup(source.fileno())), 0
        self._path, self._identity = path.absolute(), tuple[int, ...]()

    def share_descriptors(self) -> None:
        """From now on it may be closed to make room, and opened again by its name."""
        self._identity = _identity(os.fstat(self._file.fileno()))
        self._opened()

    def _has_its_name(self) -> bool:
        with suppress(OSError):
            return _identity(self._path.stat()) == self._identity
        return False

    def _opened(self) -> io.FileIO:
        if not self._identity:
            return self._file
        with _LOCK:
            if self._file.closed:
                if not self._has_its_name():
                    raise OSError(f"{self._path} has changed since it was loaded. Load it again.")
                self._file = io.FileIO(self._path)
            _OPEN.pop(self, None)
            _OPEN[self] = None
            for other in list(_OPEN)[:-_MOST_OPEN]:
                del _OPEN[other]
                if other._has_its_name():  # Otherwise its descriptor is all that is left of it.
                    other._file.close()
        return self._file

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        size = os.fstat(self._opened().fileno()).st_size if whence == os.SEEK_END else 0
        self._position = offset + (self._position if whence == os.SEEK_CUR else size)
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        while view and (data := self._read_at(min(len(view), 2**26))):
            view[: len(data)], self._position = data, self._position + len(data)
            view = view[len(data) :]
        return self._position - start

    def _read_at(self, count: int) -> bytes:
        with _LOCK:
            file = self._opened()
            if sys.platform == "win32":  # It has no pread, and no fork.
                file.seek(self._position)
                return file.read(count)
            return os.pread(file.fileno(), count, self._position)

    def close(self) -> None:
        self._file.close()
        super().close()
