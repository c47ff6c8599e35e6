"""The velocity of particles on the angle."""

from functools import partial

from benchmarks.inputs import angles
from benchmarks.report import Report, Row, gap, require
from benchmarks.timing import race
from benchmarks.worker import Job

COUNT, DIM, ERROR = 10**6, 20, 1e-9
_FORMS = "recurrence", "powers"


def ours(count: int = COUNT) -> Job:
    import wgf

    problem = wgf.problems.single_index(DIM, "tanh", "tanh").reduced()
    return partial(problem.velocity, wgf.Atoms(angles(count, DIM)))


def measure() -> Report:
    from benchmarks.peers import rings

    peers = {f"jitted JAX, {form}": partial(rings.job, COUNT, DIM, ERROR, form) for form in _FORMS}
    timed = race({"wgf": ours} | peers)
    mine = timed["wgf"]
    for side in peers:
        require(gap(mine.value, timed[side].value), ERROR, f"The velocity by {side}")
    work = f"velocity of {COUNT:,} reduced particles, tanh, d = {DIM}"
    rows = [Row(work, "jitted JAX", mine.seconds, min(timed[side].seconds for side in peers))]
    method = f"""`problem.reduced().velocity`. JAX sums the same Gegenbauer series with the fewest
        terms that reach {ERROR:g}, by its recurrence or rewritten in odd powers of the cosine. The
        sides agree to that error."""
    return Report("Velocity of reduced particles", method, rows)
