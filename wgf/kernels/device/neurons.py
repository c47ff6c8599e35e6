"""Activations and losses in JAX. An activation with no formula here is read from its table."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wgf.activations.activation import Activation
from wgf.numerics.piecewise import Unresolved

#: At a kink the derivative is the one from the left, and a NaN stays one.
_FORMULAS: dict[str | None, Callable[[Any], Any]] = {
    "relu": lambda z: jnp.where(z <= 0, 0, z),
    "abs": lambda z: jnp.where(z <= 0, -z, z),
    "linear": lambda z: z,
    "ramp": lambda z: jnp.where(z <= 0.5, -2.5, jnp.where(z > 1.5, 7.5, 10 * z - 7.5)),
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "gelu": lambda z: jax.nn.gelu(z, approximate=False),
    "silu": jax.nn.silu,
    "erf": jax.lax.erf,
    "sin": jnp.sin,
    "cos": jnp.cos,
}
#: An input beyond this size has diverged, and no table is made for it.
_FARTHEST = 1e12


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Neuron:
    """An activation by its `name`, or by the `edges` and the `rows` of `Piecewise.packed`."""

    name: str | None = field(default=None, metadata={"static": True})
    edges: Any = None
    rows: Any = None

    @classmethod
    def within(cls, activation: Activation, reach: float) -> "Neuron | None":
        """One that holds for inputs up to `reach`, or None if the neurons have diverged."""
        if activation.known in _FORMULAS:
            return cls(activation.known)
        if not reach < _FARTHEST:
            return None
        try:
            with np.errstate(all="ignore"):
                edges, rows, _ = activation.table(reach).packed
        except Unresolved:
            if activation.known is None:
                raise
            return None
        return cls(None, edges, rows)

    @property
    def reach(self) -> float:
        return np.inf if self.name else float(self.edges[-1])

    def __call__(self, z: Any) -> tuple[Any, Any, Any]:
        """The values, the slopes, and the largest input if there is a table to outgrow."""
        if self.name:
            value, slope = jax.jvp(_FORMULAS[self.name], (z,), (jnp.ones_like(z),))
            return value, slope, jnp.zeros(())
        edges, rows = self.edges.astype(z.dtype), self.rows.astype(z.dtype)
        panel = jnp.searchsorted(edges[1:-1], z)
        *powers, centre, scale = jnp.unstack(rows.at[panel].get(mode="clip"), axis=-1)
        u, value, slope = (z - centre) * scale, powers[-1], 0.0
        for power in powers[-2::-1]:
            value, slope = value * u + power, slope * u + value
        return value, slope * scale, jnp.abs(z).max().astype(float)


def loss_and_slopes(loss: str, f: Any, y: Any) -> tuple[Any, Any]:
    """Each row's loss and its gradient in the outputs f, in double precision. Shapes are (n, K)."""
    f = f.astype(float)
    if loss == "square":
        return ((f - y) ** 2).sum(1) / 2, f - y
    if loss == "exponential":
        return jnp.exp(-y * f).sum(1), -y * jnp.exp(-y * f)
    if loss == "logistic":
        return jax.nn.softplus(-y * f).sum(1), -y * jax.nn.sigmoid(-y * f)
    if loss == "hinge":
        return jnp.maximum(1 - y * f, 0).sum(1), jnp.where(y * f >= 1, 0, -y)
    if loss == "huber":
        slopes = jnp.clip(f - y, -1, 1)
        return (slopes * (f - y - slopes / 2)).sum(1), slopes
    assert loss == "softmax"
    # The top output is kept apart, so that a tiny loss has its digits.
    top, f = f.argmax(1)[:, None] == jnp.arange(f.shape[1]), f - f.max(1, keepdims=True)
    rest = jnp.where(top, 0, jnp.exp(f)).sum(1, keepdims=True)
    slopes = jnp.where(top, (1 - y) - rest / (1 + rest), jnp.exp(f) / (1 + rest) - y)
    return jnp.log1p(rest[:, 0]) - (y * f).sum(1), slopes
