"""Time and memory at ten times the size."""

import math
from collections.abc import Callable
from functools import partial

from benchmarks import workloads
from benchmarks.memory import peak_allocated, peak_resident
from benchmarks.report import Report, Table, duration, factor, size, verdict
from benchmarks.timing import race, workers
from benchmarks.worker import Job, Worker

#: The work, its maker, the smaller size, and the power of the size that its time should follow.
_WORK = [
    ("Particles, 1D", workloads.particles, 20_000, 1),
    ("Particles, 1D, T > 0", workloads.langevin, 20_000, 1),
    ("FiniteVolume", workloads.finite_volume, 2000, 1),
    ("JKO, 1D", workloads.jko, 2000, 1),
    ("Particles, d = 100", workloads.network, 600, 2),
]
_SLACK, _FRAMES, _FLAT = 0.2, 40, 1.1


def allocated(make: Callable[[], Job]) -> int:
    return peak_allocated(make())


def resident(frames: int) -> int:
    workloads.streamed(frames)()
    return peak_resident()


def _line(work: str, what: str, values: list[float], form: Callable, most: float) -> list[str]:
    growth = values[1] / values[0]
    outcome = factor(growth), f"≤ {factor(most)}", verdict(growth <= most)
    return [work, what, *map(form, values), *outcome]


def measure() -> Report:
    lines, limit = [], lambda power: math.pow(10, power + _SLACK)
    with workers("small", "large") as pool:
        for name, make, n, power in _WORK:
            sides = {"small": partial(make, n), "large": partial(make, 10 * n)}
            times = [timed.seconds for timed in race(sides, 2, pool).values()]
            peaks = [pool[side].call(allocated, job) for side, job in sides.items()]
            work = f"{name}, {n:,} to {10 * n:,}"
            lines.append(_line(work, "time", times, duration, limit(power)))
            lines.append(_line(work, "memory", peaks, size, limit(1)))
    peaks = []
    for frames in 2, _FRAMES, 10 * _FRAMES:  # The first only fills the compiler's cache.
        with Worker() as worker:
            peaks.append(worker.call(resident, frames))
    work = f"streaming, {_FRAMES} to {10 * _FRAMES} frames"
    lines.append(_line(work, "resident memory", peaks[1:], size, _FLAT))
    method = f"""`wgf.solve` with a fixed step, at a size and at ten times that size. Time should be
        linear in 1D and quadratic in full space, and memory linear; the limits allow {_SLACK} more
        in the exponent. Memory is the peak that a run allocates, by `tracemalloc`. Streaming writes
        frames of 0.8 MB with `out=`, and the peak resident size of its process should stay flat."""
    header = "work", "measure", "small", "large", "growth", "target", "result"
    return Report("Scaling", method, tables=[Table(header, lines)])
