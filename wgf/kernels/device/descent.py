"""SGD's steps. The outer weights a have shape (K, m) and the inner ones (d, m).

The weights stay in double precision, since single precision would lose a short step altogether.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from wgf.kernels.device.neurons import Neuron, loss_and_slopes
from wgf.kernels.device.sample import signal


class Rule(NamedTuple):
    """The update's constants. The first `units` rows of w are held to length 1."""

    loss: str
    outer_rate: float
    ridge: float
    units: int


@partial(jax.jit, static_argnames="rule")
def steps(
    rule: Rule, neuron: Neuron, state: Any, weights: Any, X: Any, y: Any, rows: Any, sizes: Any
) -> tuple[Any, Any, Any]:
    """The state (a, w, largest input) after a step on each batch of `rows` of X and y."""

    def step(state: Any, batch: Any) -> tuple[Any, None]:
        (a, w, largest), (rows, size), units = state, batch, rule.units
        x, targets = (data.at[rows].get(mode="promise_in_bounds") for data in (X, y))
        value, slope, reached = neuron(x @ w.astype(x.dtype))
        r = loss_and_slopes(rule.loss, value @ (weights * a).T.astype(x.dtype), targets)[1]
        r = (r * (-size / len(rows))).astype(x.dtype)
        move, kept = x.T @ signal(r, a.T.astype(x.dtype), slope), size * rule.ridge
        free = w[units:] + (move[units:] - kept * w[units:] if rule.ridge else move[units:])
        if units:
            u = w[:units] + move[:units] - (move[:units] * w[:units]).sum(0) * w[:units]
            free = jnp.vstack([u * jax.lax.rsqrt((u * u).sum(0)), free])
        if rule.outer_rate:
            a = a + rule.outer_rate * (r.T @ value - kept * a)
        return (a, free, jnp.fmax(largest, reached)), None

    return jax.lax.scan(step, state, (rows, sizes))[0]
