"""Velocities from all pairs in jitted JAX, with gradients derived by hand, in several forms."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

#: From two sets of points, the matrix of their pairs.
Pairs = Callable[[Array, Array], Array]


def _in_strips(pairs: Pairs, x: Array, carried: Array, count: int) -> Array:
    """pairs(x, x) @ carried."""
    strips = x.reshape(count, -1, x.shape[1])
    return jax.lax.map(lambda rows: pairs(rows, x) @ carried, strips).reshape(carried.shape)


def _in_tiles(pairs: Pairs, x: Array, carried: Array, count: int) -> Array:
    """The same, where each tile above the diagonal serves its mirror image too."""
    parts, loads = (v.reshape(count, -1, v.shape[1]) for v in (x, carried))

    def add(total: Array, index: Any) -> tuple[Array, None]:
        i, j = index
        tile = pairs(parts[i], parts[j])
        return total.at[i].add(tile @ loads[j]).at[j].add(tile.T @ loads[i]), None

    own = jax.lax.map(lambda both: pairs(both[0], both[0]) @ both[1], (parts, loads))
    return jax.lax.scan(add, own, np.triu_indices(count, 1))[0].reshape(carried.shape)


def _slope(cosine: Array) -> Array:
    return jnp.arccos(jnp.clip(-cosine, -1, 1)) / (2 * jnp.pi)


def _relu(times: Any, count: int, w: Array) -> Array:
    force = times(lambda a, b: _slope(a @ b.T), w, w, count) / -len(w)
    force = force.at[:, 0].add(_slope(w[:, 0]))
    return force - w * jnp.sum(w * force, axis=1, keepdims=True)


def _bump(a: Array, b: Array) -> Array:
    return jnp.exp(sum((a[:, k, None] - b[:, k]) ** 2 for k in range(a.shape[1])) / -2)


def _gaussian(times: Any, count: int, x: Array) -> Array:
    sums = times(_bump, x, jnp.column_stack([x, jnp.ones_like(x[:, 0])]), count)
    return (x * sums[:, -1:] - sums[:, :-1]) / len(x)


def _gaussian_in_one_pass(x: Array) -> Array:
    gaps = [column[:, None] - column for column in x.T]
    kernel = jnp.exp(sum(gap * gap for gap in gaps) / -2)
    add, zeros = lambda a, b: [p + q for p, q in zip(a, b)], [x.dtype.type(0)] * len(gaps)
    return jnp.stack(jax.lax.reduce([kernel * gap for gap in gaps], zeros, add, [1]), 1) / len(x)


_WAYS = [(_in_strips, 25), (_in_tiles, 10), (_in_tiles, 25)]
RELU = [jax.jit(partial(_relu, *way)) for way in _WAYS]
GAUSSIAN = [jax.jit(partial(_gaussian, *way)) for way in _WAYS] + [jax.jit(_gaussian_in_one_pass)]
