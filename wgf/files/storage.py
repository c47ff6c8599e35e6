"""Files that appear whole or not at all, and that one run at a time may write."""

import errno
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from wgf._base.checks import in_bytes

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def as_path(path: Any) -> Path:
    """Check a user's path."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"A file name must be text or a Path, but it is {path!r}.")
    return Path(path).expanduser()


def require_free(path: Path, overwrite: bool) -> None:
    """Refuse a name that is taken."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give a file name, such as {path / 'run.h5'}.")
    if path.exists() and not overwrite:
        raise FileExistsError(
            f"{path} exists. Choose another name, or pass overwrite=True to replace it; "
            "solve also takes resume=True to go on with it."
        )


@contextmanager
def disk_errors(path: Path, size: float) -> Iterator[None]:
    """Say what a full disk means for this file."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_SPACE:
            raise
        raise OSError(
            error.errno,
            f"The disk has no space for {path}, which needs about {in_bytes(size)} "
            f"({error.strerror}). Free some space, or save fewer frames or atoms",
        ) from None


def reserve(file: IO[bytes], size: int) -> None:
    """Claim the disk space now, so that no later write can fail for the lack of it."""
    if hasattr(os, "posix_fallocate"):
        with _unless_unsupported():
            os.posix_fallocate(file.fileno(), 0, size)


@contextmanager
def _unless_unsupported() -> Iterator[None]:
    """File systems refuse locks, links and reserving with all manner of codes. None is needed."""
    try:
        yield
    except OSError as error:
        if isinstance(error, BlockingIOError | FileExistsError) or error.errno in _NO_SPACE:
            raise


def claim(file: IO[bytes], path: Path) -> None:
    """Become the file's only writer. The lock is then shared, so that HDF5's readers get in."""
    if sys.platform == "win32":
        return
    import fcntl

    try:
        with _unless_unsupported():
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_SH)
    except BlockingIOError:
        raise FileExistsError(
            f"{path} is in use: another run is writing it, or a program has it open. "
            "Wait for that to end, or choose another name."
        ) from None


def release(file: IO[bytes]) -> None:
    """End a claim, which a copy of the file's descriptor would otherwise keep alive."""
    if sys.platform != "win32":
        import fcntl

        with _unless_unsupported():
            fcntl.flock(file, fcntl.LOCK_UN)


@contextmanager
def draft(path: Path, size: int, overwrite: bool) -> Iterator[Path]:
    """A temporary file with room for `size` bytes, which takes the name `path` on success."""
    require_free(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with disk_errors(path, size):
            if size > (free := shutil.disk_usage(path.parent).free):
                raise OSError(errno.ENOSPC, f"{in_bytes(free)} is free")
            with open(temporary, "xb") as file:
                reserve(file, size)
            yield temporary
        if not overwrite:
            try:  # Unlike a rename, a link fails if another run has taken the name meanwhile.
                with _unless_unsupported():
                    os.link(temporary, path)
                    return
            except FileExistsError:
                pass
            require_free(path, overwrite)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
