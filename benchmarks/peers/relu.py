"""Unit ReLU neurons that learn one ReLU teacher, in JAX with the gradient derived by hand."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.inputs import neurons
from benchmarks.timing import fastest
from benchmarks.worker import Job


def _slope(cosine: Array) -> Array:
    return jnp.arccos(jnp.clip(-cosine, -1, 1)) / (2 * jnp.pi)


def _kernel(cosine: Array) -> Array:
    return jnp.sqrt(jnp.maximum(1 - cosine**2, 0)) / (2 * jnp.pi) + cosine * _slope(cosine)


@partial(jax.jit, static_argnums=1)
def velocity(w: Array, strips: int) -> Array:
    """The matrix of cosines is made whole, or in `strips` parts that stay in cache."""
    push = lambda rows: _slope(rows @ w.T) @ w
    total = push(w) if strips == 1 else jax.lax.map(push, w.reshape(strips, -1, w.shape[1]))
    force = (total.reshape(w.shape) / -len(w)).at[:, 0].add(_slope(w[:, 0]))
    return force - w * jnp.sum(w * force, axis=1, keepdims=True)


def risk(w: Array, strips: int) -> Array:
    pairs = jax.lax.map(lambda rows: _kernel(rows @ w.T).mean(), w.reshape(strips, -1, w.shape[1]))
    return 0.25 - _kernel(w[:, 0]).mean() + pairs.mean() / 2


def velocity_job(count: int, dim: int) -> Job:
    w = jnp.asarray(neurons(count, dim))
    return fastest(*(lambda k=k: np.asarray(velocity(w, k)) for k in (1, 8, 32)))
