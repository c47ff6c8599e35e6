"""The velocity of very many atoms, which goes through a mesh."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import search
from benchmarks.cases.scaling import allocated
from benchmarks.inputs import Array, cloud, clumps
from benchmarks.peers import fast_sums
from benchmarks.report import Report, Row, Table, duration, factor, require, size
from benchmarks.timing import race, workers
from benchmarks.worker import Job, seconds

COUNT, ERROR = 100_000, 1e-6
#: For each kind of work: the points, their dimension, the power of W or None, and any peer.
WORK = {
    "Gaussian kernel": (cloud, 2, None, ("FINUFFT", fast_sums.gaussian)),
    "logarithm": (cloud, 2, 0, None),
    "logarithm, in clumps": (clumps, 2, 0, None),
    "Coulomb in three dimensions": (cloud, 3, -1, ("fmm3dpy", fast_sums.coulomb)),
}


def ours(name: str, count: int, tolerance: float | None = None) -> Job:
    import wgf

    points, dim, power, _ = WORK[name]
    if power is None:
        term = wgf.terms.Radial(lambda r: np.exp(-r * r / 2), tolerance=tolerance)
    else:
        term = wgf.terms.Power(power, -1, tolerance=tolerance)
    atoms = wgf.Atoms(points(count, dim))
    return partial(
        wgf.Problem(terms=[term], space=wgf.Euclidean(dim), initial=atoms).velocity, atoms
    )


def direct(name: str) -> tuple[float, Array]:
    """The time of one direct sum, which is long enough to need no second try; and its result."""
    ours(name, 1000, 0)()
    job, found = ours(name, COUNT, 0), []
    return seconds(lambda: found.append(job())), found[0]


def error(found: Array, exact: Array) -> float:
    return float(np.linalg.norm(found - exact) / np.linalg.norm(exact))


def tuned(peer: Callable[..., Job], exact: Array) -> partial[Job]:
    ladder = partial(peer, COUNT), "tolerance", search.tolerances(3, 9, 1)
    return search.cheapest([ladder], lambda found: error(found, exact) <= ERROR)


def measure() -> Report:
    rows, lines = [], []
    for name, (*_, peer) in WORK.items():
        with workers("wgf", "large", "peer") as pool:
            slow, exact = pool["wgf"].call(direct, name)
            sides = {"wgf": partial(ours, name, COUNT), "large": partial(ours, name, 10 * COUNT)}
            if peer:
                sides["peer"] = pool["peer"].call(tuned, peer[1], exact)
            timed = race(sides, 2, pool)
            peaks = [pool[side].call(allocated, sides[side]) for side in ("wgf", "large")]
        work, mine, large = f"velocity of {COUNT:,} atoms, {name}", timed["wgf"], timed["large"]
        rows.append(Row(work, "the direct sum", mine.seconds, slow))
        if peer:
            rows.append(Row(work, peer[0], mine.seconds, timed["peer"].seconds))
        missed = require(error(mine.value, exact), ERROR, name)
        growth = duration(large.seconds), factor(large.seconds / mine.seconds)
        lines.append((name, f"{missed:.1e}", *growth, *map(size, peaks)))
    method = f"""`problem.velocity` at the default tolerance, in the plane unless it says otherwise.
        The atoms are Gaussian, or in twenty clumps with deviations from 0.001 to 0.1. Each side is
        within {ERROR:g} of the direct sum, in L². FINUFFT is planned beforehand, and takes both
        components of the force in one transform. Memory is the peak that a sum allocates."""
    header = "work", "error", "time at 10⁶", "growth", "memory", "memory at 10⁶"
    return Report("Fast sums", method, rows, [Table(header, lines)])
