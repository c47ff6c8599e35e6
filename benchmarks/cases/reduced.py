"""The velocity of particles on the angle."""

from functools import partial

from benchmarks.inputs import angles
from benchmarks.report import Report, faster, gap, require
from benchmarks.timing import race
from benchmarks.worker import Job

COUNT, DIM, ERROR = 10**6, 20, 1e-9


def ours(count: int = COUNT) -> Job:
    import wgf

    problem = wgf.problems.single_index(DIM, "tanh", "tanh").reduced()
    return partial(problem.velocity, wgf.Atoms(angles(count, DIM)))


def measure() -> Report:
    from benchmarks.peers import rings

    mine, peer = race({"wgf": ours, "jax": partial(rings.job, COUNT, DIM, ERROR)}).values()
    require(gap(mine.value, peer.value), ERROR, "JAX's reduced velocity")
    work = f"velocity of {COUNT:,} reduced particles, tanh, d = {DIM}"
    row = faster(work, "jitted JAX", mine.seconds, peer.seconds, 8)
    method = f"""`problem.reduced().velocity`. JAX sums the same Gegenbauer series, over odd degrees
        and with the fewest terms that reach {ERROR:g}, as a polynomial in the cosine, whole or in
        blocks. The two sides agree to that error."""
    return Report("Velocity of reduced particles", method, [row])
