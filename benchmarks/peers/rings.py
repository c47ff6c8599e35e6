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


@partial(jax.jit, static_argnames=("dim", "unroll"))
def _by_recurrence(angle: jax.Array, c: Array, dim: int, unroll: bool) -> jax.Array:
    """Q and its derivative from the three-term recurrence, two degrees at a time."""
    s = jnp.cos(angle)

    def advance(state: tuple, term: tuple) -> tuple[tuple, None]:
        (before, q, slope_before, slope, total), (degree, weight) = state, term
        total += weight * (q.mean() - 1) * slope
        for k in degree, degree + 1:
            a, b = (2 * k + dim - 2) / (k + dim - 2), k / (k + dim - 2)
            slope_before, slope = slope, a * (q + s * slope) - b * slope_before
            before, q = q, a * s * q - b * before
        return (before, q, slope_before, slope, total), None

    one, zero, degrees = jnp.ones_like(s), jnp.zeros_like(s), 2.0 * jnp.arange(len(c)) + 1
    total = jax.lax.scan(advance, (one, s, zero, one, zero), (degrees, c), unroll=unroll)[0][-1]
    return jnp.sqrt(1 - s * s) * total


def job(count: int, dim: int, error: float, form: str) -> Job:
    """With the fewest terms that reach `error`, in "powers" or by the "recurrence"."""
    angle, series = jnp.asarray(angles(count, dim)), gegenbauer(tanh_powers(), dim)[1::2]

    def velocity(terms: int, blocks: int) -> Job:
        c, table = jnp.asarray(series[:terms]), jnp.asarray(_odd_polynomials(dim, terms))
        return lambda: np.asarray(_velocity(angle, c, table, blocks))

    exact = velocity(16, 1)()
    terms = next(k for k in range(2, 17) if np.abs(velocity(k, 1)() - exact).max() <= 0.9 * error)
    if form == "powers":
        return fastest(*(velocity(terms, blocks) for blocks in (1, 25, 250)))
    recur = lambda unroll: np.asarray(_by_recurrence(angle, series[:terms], dim, unroll))
    return fastest(partial(recur, False), partial(recur, True))
