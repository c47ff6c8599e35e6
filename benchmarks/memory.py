"""Peak memory."""

import resource
import tracemalloc
from pathlib import Path

from benchmarks.worker import Job


def peak_resident() -> int:
    """The most memory that this process has held, in bytes."""
    status = Path("/proc/self/status")
    if not status.exists():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss would carry over the peak of the parent process.
    line = next(line for line in status.read_text().splitlines() if line.startswith("VmHWM"))
    return 1024 * int(line.split()[1])


def peak_allocated(job: Job) -> int:
    """The most bytes that Python, NumPy and numba hold for a job at one time."""
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
