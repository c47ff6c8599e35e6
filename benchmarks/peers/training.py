"""Training a classifier in jitted JAX, with the risk on all the rows at each frame."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.inputs import Array
from benchmarks.worker import Job


def _risk(a, w, X, y):
    return -jnp.mean(jnp.sum(y * jax.nn.log_softmax(jax.nn.relu(X @ w) @ a / len(a)), axis=1))


def _by_hand(a, w, X, y):
    value = jax.nn.relu(X @ w)
    logs = jax.nn.log_softmax(value @ a / len(a))
    r = (jnp.exp(logs) - y) / (len(X) * len(a))
    return -jnp.sum(y * logs) / len(X), (value.T @ r, X.T @ jnp.where(value > 0, r @ a.T, 0))


def job(points: Array, X: Array, y: Array, step: float, rows: Array | None, frames: int) -> Job:
    """`rows` has shape (frames, steps in each, batch). With None, a frame is one step on all."""
    outputs, data = y.shape[1], (jnp.asarray(X), jnp.asarray(y))
    start = jnp.asarray(points[:, :outputs]), jnp.asarray(points[:, outputs:].T)

    def stepped(state, X, y):
        risk, slopes = _by_hand(*state, X, y)
        return tuple(x - step * len(points) * g for x, g in zip(state, slopes)), risk

    @jax.jit
    def frame(state, X, y, rows):
        if rows is None:  # The risk comes with the gradient.
            return stepped(state, X, y)
        later = jax.lax.scan(lambda s, k: stepped(s, X[k], y[k]), state, rows)[0]
        return later, _risk(*state, X, y)

    last = jax.jit(_risk)

    def run() -> Array:
        states, risks = [start], []
        for k in range(frames):
            state, risk = frame(states[-1], *data, None if rows is None else rows[k])
            states.append(state)
            risks.append(risk)
        return np.array([*risks, last(*states[-1], *data)])

    return run
