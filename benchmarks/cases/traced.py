"""Velocities from a user's JAX functions, against `jax.grad` of the energy."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.inputs import cloud
from benchmarks.report import Report, Row, gap, require
from benchmarks.timing import fastest, race
from benchmarks.worker import Job

ATOMS, ROWS, UNITS, ERROR = 2000, 1000, 500, 1e-12
X, THETA = cloud(ROWS, 32), cloud(UNITS, 12) / 2
Y = np.sin(X[:, 0])


def U(x: Any, y: Any) -> Any:
    import jax.numpy as jnp

    return jnp.exp(-((x[0] - y[0]) ** 2) - (x[1] - y[1]) ** 2 / 2) + x[0] * y[0]


def head(theta: Any, x: Any) -> Any:
    import jax

    tokens = x.reshape(8, 4)
    query = theta[:4] + theta[4:8] * tokens[0]
    return jax.nn.softmax(tokens @ query) @ (tokens @ theta[8:])


def ours(ensemble: bool) -> Job:
    import wgf

    atoms = wgf.Atoms(THETA if ensemble else cloud(ATOMS))
    if ensemble:
        problem = wgf.problems.ensemble(wgf.data.Samples(X, Y), head, initial=atoms)
    else:
        problem = wgf.Problem(None, U, space=wgf.Euclidean(2), initial=atoms)
    return partial(problem.velocity, atoms)


def theirs(ensemble: bool) -> Job:
    import jax

    table = lambda f: jax.vmap(jax.vmap(f, (None, 0)), (0, None))
    points, inputs = map(jax.numpy.asarray, (THETA if ensemble else cloud(ATOMS), X))
    if ensemble:
        risk = lambda theta, X: ((table(head)(theta, X).mean(0) - Y) ** 2).mean() / 2
        ways = [(lambda theta, X: -UNITS * risk(theta, X), inputs)]
    else:
        ways = [
            (lambda x, _: -table(U)(x, x).sum() / (2 * ATOMS), points),
            (lambda x, y: -table(U)(x, y).sum() / ATOMS, points),
        ]
    call = lambda gradient, other: np.asarray(gradient(points, other))
    return fastest(*(partial(call, jax.jit(jax.grad(f)), other) for f, other in ways))


def measure() -> Report:
    rows, works = (
        [],
        (f"a U in JAX, on {ATOMS:,} atoms", f"an `ensemble` of {UNITS} attention heads"),
    )
    for ensemble, work in enumerate(works):
        mine, peer = race(
            {"wgf": partial(ours, ensemble), "jax": partial(theirs, ensemble)}
        ).values()
        require(gap(mine.value, peer.value), ERROR, "JAX's velocity")
        rows.append(Row(f"velocity from {work}", "`jax.grad`, jitted", mine.seconds, peer.seconds))
    method = f"""The U is no function of the distance, and its peer is the faster of the gradient in
        both arguments and in one. The heads read {ROWS:,} rows of eight tokens. The sides agree to
        {ERROR:g}."""
    return Report("Functions in JAX", method, rows)
