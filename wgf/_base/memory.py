"""How much memory this process may still take."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
#: By the controller of a control group: the files of its limit and its use, and its idle cache.
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_memory() -> float:
    """In bytes: the machine's, or less under the limit of a container, a scheduler or ulimit."""
    import psutil

    room = [psutil.virtual_memory().available, *_room_in_groups()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            room.append(limit - process.memory_info().vms)
    return float(max(min(room), 0))


def _room_in_groups() -> Iterator[int]:
    """A limit may be on any group above this one. In a container, its own group is the root."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents) if controller in _FILES else ():
            folder, (limit, used, idle) = _GROUPS / controller / group, _FILES[controller]
            with contextlib.suppress(OSError, ValueError):  # It is not there, or is "max".
                room = int((folder / limit).read_text()) - int((folder / used).read_text())
                stat = folder / "memory.stat"
                counts = (
                    dict(map(str.split, stat.read_text().splitlines())) if stat.exists() else {}
                )
                yield room + int(counts.get(idle, 0))
