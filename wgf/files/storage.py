"""Files that appear whole or not at all, and that one run at a time may write."""

import errno
import os
import shutil
import struct
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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
    """Refuse a name that is taken; with `overwrite`, only if a run is writing there."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give a file name, such as {path / 'run.h5'}.")
    if path.exists() and not overwrite:
        raise FileExistsError(
            f"{path} exists. Choose another name, or pass overwrite=True to replace it; "
            "solve also takes resume=True to go on with it."
        )
    with _kept_from_writers(path):
        pass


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


def _in_use(path: Path) -> FileExistsError:
    return FileExistsError(
        f"{path} is in use: another run is writing it, or a program has it open. "
        "Wait for that to end, or choose another name."
    )


def _mark(file: IO[bytes], command: str, kind: str) -> bool:
    """Set, clear or test the lock on one far byte, by which Linux tells a writer from a reader.

    For a test, the result is whether the byte is known to be free.
    """
    import fcntl

    if sys.platform == "linux":
        request = struct.pack("hhqqq", getattr(fcntl, kind), os.SEEK_SET, 2**62, 1, 0)
        with suppress(OSError):
            answer = fcntl.fcntl(file, getattr(fcntl, command), request)
            return struct.unpack_from("h", answer)[0] == fcntl.F_UNLCK
    return False


def claim(file: IO[bytes], path: Path, to_replace: bool = False) -> None:
    """Become the only writer of the file at `path`.

    The lock is then shared, so that HDF5's readers get in. They are no bar to replacing the file,
    since they keep the one that they have open.
    """
    if sys.platform == "win32":
        return
    import fcntl

    _mark(file, "F_OFD_SETLK", "F_RDLCK")
    try:
        with _unless_unsupported():
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not (to_replace and _mark(file, "F_OFD_GETLK", "F_WRLCK")):
                    raise
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _in_use(path) from None
    if not os.path.samestat(os.fstat(file.fileno()), path.stat()):  # It has just been replaced.
        raise _in_use(path)


def release(file: IO[bytes]) -> None:
    """End a claim, which a copy of the file's descriptor would otherwise keep alive."""
    if sys.platform != "win32":
        import fcntl

        with _unless_unsupported():
            fcntl.flock(file, fcntl.LOCK_UN)
        _mark(file, "F_OFD_SETLK", "F_UNLCK")


@contextmanager
def _kept_from_writers(path: Path) -> Iterator[None]:
    """Claim a file that is about to be replaced, if there is one."""
    with ExitStack() as stack:
        if sys.platform != "win32" and path.is_file():  # Windows itself keeps an open file.
            mode = "r+b" if os.access(path, os.W_OK) else "rb"  # NFS locks only for a writer.
            with suppress(FileNotFoundError, PermissionError):
                claim(stack.enter_context(open(path, mode)), path, to_replace=True)
        yield


@contextmanager
def draft(path: Path, size: int, overwrite: bool, held: IO[bytes] | None = None) -> Iterator[Path]:
    """A temporary file with room for `size` bytes, which takes the name `path` on success.

    `held` is the file now at `path`, if the caller has claimed it. It is then left open on the new
    file, with the claim, and the name is never missing or unclaimed.
    """
    if held is None:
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
        _rename(temporary, path, overwrite) if held is None else _hand_over(temporary, path, held)
    finally:
        temporary.unlink(missing_ok=True)


def _rename(temporary: Path, path: Path, overwrite: bool) -> None:
    # Unlike a rename, a link fails if another run has taken the name meanwhile.
    with suppress(FileExistsError), _unless_unsupported():
        os.link(temporary, path)
        return
    if not overwrite:
        require_free(path, overwrite)
    with _kept_from_writers(path):
        os.replace(temporary, path)


def _hand_over(temporary: Path, path: Path, held: IO[bytes]) -> None:
    with open(temporary, "r+b", buffering=0) as new:
        claim(new, temporary)
        os.replace(temporary, path)
        release(held)
        os.dup2(new.fileno(), held.fileno(), inheritable=False)
