"""The reduced velocity for tanh in JAX, from the same Gegenbauer series.

With m_l the mean of Q_l(cos a), Psi = sum of c_l (m_l - 1) Q_l, over odd l alone.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Polynomial

from benchmarks.inputs import Array, angles
from benchmarks.series import gegenbauer, tanh_powers
from benchmarks.timing import fastest
from benchmarks.worker import Job


def _odd_polynomials(dim: int, terms: int) -> Array:
    """Row j holds the coefficients of s, s^3, s^5, ... in Q of degree 2j + 1."""
    s, table = Polynomial([0, 1]), np.zeros((terms, terms))
    before, q = Polynomial([1]), s
    for k in range(1, 2 * terms):
        if k % 2:
            table[k // 2, : k // 2 + 1] = q.coef[1::2]
        before, q = q, ((2 * k + dim - 2) * s * q - k * before) / (k + dim - 2)
    return table


@partial(jax.jit, static_argnames="blocks")
def _velocity(angle: jax.Array, c: Array, table: Array, blocks: int) -> jax.Array:
    """In powers of s the sums need no recurrence, and Psi' is one Horner pass."""

    def sums(s: jax.Array) -> jax.Array:
        return jnp.stack([jnp.sum(s ** (2 * k + 1)) for k in range(len(c))])

    s = jnp.cos(angle)
    totals = sums(s) if blocks == 1 else jax.lax.map(sums, s.reshape(blocks, -1)).sum(0)
    powers = (c * (table @ totals / len(s) - 1)) @ table * (2 * jnp.arange(len(c)) + 1)
    return jnp.sqrt(1 - s * s) * jnp.polyval(powers[::-1], s * s, unroll=len(c))


def job(count: int, dim: int, error: float) -> Job:
    """With the fewest terms that reach `error`."""
    angle, series = jnp.asarray(angles(count, dim)), gegenbauer(tanh_powers(), dim)[1::2]

    def velocity(terms: int, blocks: int) -> Job:
        c, table = jnp.asarray(series[:terms]), jnp.asarray(_odd_polynomials(dim, terms))
        return lambda: np.asarray(_velocity(angle, c, table, blocks))

    exact = velocity(16, 1)()
    terms = next(k for k in range(2, 17) if np.abs(velocity(k, 1)() - exact).max() <= 0.9 * error)
    return fastest(*(velocity(terms, blocks) for blocks in (1, 25, 250)))
