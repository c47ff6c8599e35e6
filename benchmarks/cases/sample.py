"""The velocity of a network on a user's sample."""

from functools import partial

from benchmarks.inputs import network_on_a_sample
from benchmarks.report import Report, Row, gap, require
from benchmarks.timing import race, workers
from benchmarks.worker import Job

SIZES, ERROR = [(2000, 1000, 20), (2000, 1000, 64), (300, 200, 10)], 1e-11


def ours(activation: str, rows: int, count: int, dim: int) -> Job:
    import wgf

    X, y, points = network_on_a_sample(rows, count, dim)
    problem = wgf.problems.network(wgf.data.Samples(X, y), activation)
    return partial(problem.velocity, wgf.Atoms(points))


def measure() -> Report:
    from benchmarks.peers import sample

    rows = []
    with workers("wgf", "jax") as pool:
        for size in SIZES:
            for name in "tanh", "relu":
                sides = {"wgf": partial(ours, name, *size), "jax": partial(sample.job, name, *size)}
                mine, peer = race(sides, 9, pool).values()
                require(gap(mine.value, peer.value), ERROR, "JAX's velocity")
                work = "velocity on {:,} rows, {:,} {name} neurons, d = {}".format(*size, name=name)
                rows.append(Row(work, "`jax.grad`, jitted", mine.seconds, peer.seconds))
    method = f"""`problem.velocity` of a `network` on `Samples`, with the square loss and trained
        outer weights. JAX has the faster of two layouts. The sides agree to {ERROR:g}."""
    return Report("Velocity on a sample", method, rows)
