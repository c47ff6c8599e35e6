"""The velocity of neurons on a sample, by `jax.grad`."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.inputs import network_on_a_sample
from benchmarks.timing import fastest
from benchmarks.worker import Job


def job(activation: str, rows: int, count: int, dim: int) -> Job:
    X, y, points = map(jnp.asarray, network_on_a_sample(rows, count, dim))
    sigma = {"tanh": jnp.tanh, "relu": jax.nn.relu}[activation]

    def written(flipped: bool) -> Job:
        def risk(points: jax.Array, X: jax.Array, y: jax.Array) -> jax.Array:
            a, w = points[:, 0], points[:, 1:]
            f = (a @ sigma(w @ X.T) if flipped else sigma(X @ w.T) @ a) / count
            return jnp.mean((f - y) ** 2) / 2

        velocity = jax.jit(lambda *arrays: -count * jax.grad(risk)(*arrays))
        return lambda: np.asarray(velocity(points, X, y))

    return fastest(written(False), written(True))
