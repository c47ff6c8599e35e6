"""The folder in which a sweep keeps its finished points."""

import contextlib
import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from wgf._base.errors import FileFormatError
from wgf.sweeps.codec import decode, encode
from wgf.sweeps.identity import LIBRARY, SOURCE, fingerprint

_FORMAT, _VERSION = "wgf sweep", 1
_PARTIAL = ".wgf-partial-"
_HEADER, POINTS = "sweep.json", "points"


@contextlib.contextmanager
def _atomic(path: Path) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all."""
    partial = path.with_name(_PARTIAL + uuid.uuid4().hex)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot write {path}: {error.strerror}. out must be a writable folder with free "
            "space. Fix that and run again; any points already stored are kept.",
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with _atomic(path) as file:
        file.write(json.dumps(content, indent=1).encode() + b"\n")


def _read_json(path: Path) -> dict[str, Any]:
    """The content, which is empty if the file is missing or is not a JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def require_readable(folder: Path) -> bool:
    """Whether a folder holds a sweep. One in a newer format is refused."""
    content = _read_json(folder / _HEADER)
    if content.get("format") == _FORMAT and content.get("version") != _VERSION:
        raise FileFormatError(
            f"{folder} is in sweep format {content.get('version')}, from a newer version of "
            f"wgf; this one reads format {_VERSION}. Upgrade wgf, or choose another path."
        )
    return content.get("format") == _FORMAT


class StoredPoint(NamedTuple):
    """A point's settings, as text, and its result."""

    settings: dict[str, str]
    result: Any


def read_point(path: Path) -> StoredPoint | None:
    """What a point's file holds, or None if it is damaged."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            record = json.loads(arrays["record"].item())
            return StoredPoint(record["settings"], decode(record["result"], arrays))
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
        return None


class Store:
    """One file for each finished point, all from one function."""

    def __init__(self, out: Any, function: Callable[..., Any]) -> None:
        if not isinstance(out, str | os.PathLike):
            raise TypeError(f"out must be the path of a folder, or None, but it is {out!r}.")
        self._folder = Path(out).expanduser().absolute()
        self._points, self._record = self._folder / POINTS, self._folder / "function.json"
        self._function, self._parts = function, fingerprint(function)
        self._claim()
        if not self._record.exists() or (self._changes() and not any(self._points.glob("*.npz"))):
            _write_json(self._record, {name: [part] for name, part in self._parts.items()})
        self._check_function()
        known = _read_json(self._record)
        #: The other versions of the library that have stored points here.
        self.versions = [v for v in known.get(LIBRARY, []) if v != self._parts[LIBRARY]]
        if not self._parts.keys() <= known.keys():
            _write_json(self._record, {name: [p] for name, p in self._parts.items()} | known)

    def _claim(self) -> None:
        folder, header = self._folder, self._folder / _HEADER
        if not folder.exists() or (
            folder.is_dir() and all(name.startswith(_PARTIAL) for name in os.listdir(folder))
        ):
            _write_json(header, {"format": _FORMAT, "version": _VERSION})
        if not require_readable(folder):
            found = "holds other files and no valid sweep.json" if folder.is_dir() else "is a file"
            raise FileFormatError(
                f"out must be a new folder, an empty one or an earlier sweep's, but {folder} "
                f"{found}. Choose another path, such as a new subfolder."
            )

    def _changes(self) -> list[str]:
        known = _read_json(self._record)
        # The first release recorded no sources.
        excused = lambda name: name == LIBRARY or (name.startswith(SOURCE) and name not in known)
        parts = self._parts.items()
        return [
            name for name, part in parts if part not in known.get(name, []) and not excused(name)
        ]

    def _check_function(self) -> None:
        if changes := self._changes():
            raise ValueError(
                f"{self._folder} holds the results of a different function, which could be stale. "
                f"What changed: {', '.join(changes)}. Choose another out to start afresh. If the "
                f"stored results are still right, delete {self._record} and run again to keep them."
            )

    def accept_side_effects(self) -> None:
        """Know the function also as its own calls have left it, with a cache or a log filled."""
        known, parts = _read_json(self._record), fingerprint(self._function)
        if parts != self._parts and not self._changes():
            both = {name: sorted({*known.get(name, []), part}) for name, part in parts.items()}
            _write_json(self._record, known | both)

    def save(self, key: str, point: dict[str, Any], result: Any) -> None:
        """Store one point. Its settings are written as text, for people; `key` identifies it."""
        arrays: dict[str, Any] = {}
        settings = {name: str(value) for name, value in point.items()}
        record = json.dumps({"settings": settings, "result": encode(result, arrays)})
        self._check_function()  # Another sweep may have claimed the folder while it was empty.
        with _atomic(self._points / f"{key}.npz") as file:
            np.savez(file, record=np.bytes_(record), **arrays)

    def load(self, keys: list[str]) -> tuple[dict[int, Any], list[str]]:
        """The stored results by position in `keys`, and the names of any damaged files."""
        results, damaged = {}, []
        for row, key in enumerate(keys):
            if (path := self._points / f"{key}.npz").exists():
                if (stored := read_point(path)) is None:
                    damaged.append(path.name)
                else:
                    results[row] = stored.result
        return results, damaged
