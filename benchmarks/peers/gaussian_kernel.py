"""The velocity under U = exp(-|x - y|^2 / 2) in jitted JAX, with the gradient derived by hand."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.inputs import cloud
from benchmarks.timing import fastest
from benchmarks.worker import Job


def _kernel(x: Array, y: Array) -> Array:
    return jnp.exp(-((x[:, :1] - y[:, 0]) ** 2 + (x[:, 1:] - y[:, 1]) ** 2) / 2)


def _by_product(x: Array, y: Array) -> Array:
    sums = _kernel(x, y) @ jnp.column_stack([y, jnp.ones(len(y))])
    return (x * sums[:, 2:] - sums[:, :2]) / len(y)


def _by_sums(x: Array, y: Array) -> Array:
    kernel = _kernel(x, y)
    return jnp.stack([jnp.mean(kernel * (x[:, k, None] - y[:, k]), 1) for k in (0, 1)], 1)


def _in_strips(x: Array, y: Array) -> Array:
    return jax.lax.map(partial(_by_product, y=y), x.reshape(20, -1, 2)).reshape(x.shape)


def job(count: int) -> Job:
    x, forms = jnp.asarray(cloud(count)), map(jax.jit, (_by_product, _by_sums, _in_strips))
    return fastest(*(partial(lambda form: np.asarray(form(x, x)), form) for form in forms))
