"""The velocity of neurons in full space."""

from functools import partial

import numpy as np
from numpy.polynomial import Polynomial

from benchmarks.inputs import Array, neurons
from benchmarks.report import Report, Row, Table, duration, gap, require
from benchmarks.series import tanh_powers
from benchmarks.timing import race
from benchmarks.worker import Job

COUNT, SQUARE, ERROR = 4096, 2048, 1e-9

#: The derivative of U in the cosine.
_SLOPES = {
    "relu": lambda t: np.arccos(np.clip(-t, -1, 1)) / (2 * np.pi),
    "tanh": lambda t: Polynomial(tanh_powers()).deriv()(t),
    "erf": lambda t: 4 / np.pi / np.sqrt(9 - 4 * t * t),
}


def ours(activation: str, dim: int, count: int = COUNT) -> Job:
    import wgf

    problem = wgf.problems.single_index(dim, activation, activation)
    return partial(problem.velocity, wgf.Atoms(neurons(count, dim)))


def matrix_product() -> Job:
    a, b, out = np.random.default_rng(0).standard_normal((3, SQUARE, SQUARE))
    return lambda: np.matmul(a, b, out=out)[0, 0]


def _formula(activation: str, dim: int, rows: slice) -> Array:
    w, slope = neurons(COUNT, dim), _SLOPES[activation]
    some = w[rows]
    force = np.outer(slope(some[:, 0]), np.eye(dim)[0]) - slope(some @ w.T) @ w / COUNT
    return force - some * np.sum(some * force, axis=1, keepdims=True)


def measure() -> Report:
    from benchmarks.peers import relu

    kinds = ("relu", 20), ("relu", 100), ("relu", 400), ("tanh", 100), ("erf", 100)
    sides = {f"{name} {dim}": partial(ours, name, dim) for name, dim in kinds}
    sides |= {f"jax {dim}": partial(relu.velocity_job, COUNT, dim) for dim in (20, 100)}
    timed = race(sides | {"product": matrix_product})
    some, rows = slice(None, None, 127), []
    for name, dim in kinds:
        found = timed[f"{name} {dim}"].value[some]
        require(gap(found, _formula(name, dim, some)), ERROR, f"The {name} velocity at d = {dim}")
    work = lambda name, dim: f"velocity of {COUNT:,} {name} neurons, d = {dim}"
    for dim in 20, 100:
        mine, peer = timed[f"relu {dim}"], timed[f"jax {dim}"]
        require(gap(mine.value, peer.value), ERROR, f"JAX's velocity at d = {dim}")
        rows.append(Row(work("ReLU", dim), "jitted JAX", mine.seconds, peer.seconds))
    peak, lines = 2 * SQUARE**3 / timed["product"].seconds, []
    for name, dim in kinds[2:]:
        seconds = timed[f"{name} {dim}"].seconds
        lines.append(
            (name, str(dim), duration(seconds), f"{3 * COUNT**2 * dim / seconds / peak:.0%}")
        )
    table = Table(("activation", "d", "time", "share of a matrix product's rate"), lines)
    method = f"""`problem.velocity` of `single_index`, checked to {ERROR:g} against JAX and the
        formula in NumPy. JAX has the gradient derived by hand, and the fastest of one whole matrix
        of cosines and two sizes of strip. The rate counts 3 m² d flops, against NumPy's product of
        two matrices of order {SQUARE:,}."""
    return Report("Velocity in full space", method, rows, [table])
