"""Sums of a user's V, U or V(x, t) that is written with JAX, and their exact gradients."""

from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.tracing import Traced, each, each_with_gradient, filled, number

#: Fewer sources than these are padded to a power of 4. A run has few larger counts.
_FEW = 256


def _matrix(jax: Any, f: Any, x: Any, y: Any) -> Any:
    return [jax.vmap(lambda p: jax.vmap(lambda q: number(f(p, q)))(y))(x)]


def _pair_sums(jax: Any, f: Any, x: Any, y: Any, weights: Any) -> Any:
    """U is symmetric, so where points meet its gradient is half that of U(x, x).

    At a kink JAX would give one side's slope there, or NaN.
    """
    jnp = jax.numpy

    def at(p: Any) -> Any:
        values, pulls = jax.vmap(jax.value_and_grad(lambda a, b: number(f(a, b))), (None, 0))(p, y)
        same = (p == y).reshape(len(y), -1).all(1)
        own = jnp.nan_to_num(jax.grad(lambda a: number(f(a, a)))(p), nan=0.0) / 2
        pulls = pulls.reshape(len(y), -1)
        each = [jnp.where(same, mine, pulls[:, k]) @ weights for k, mine in enumerate(own.ravel())]
        return values @ weights, jnp.stack(each).reshape(p.shape)

    return jax.vmap(at)(x)


class TracedPairs(Traced):
    """What `Pointwise` offers of f(x, y), where y is the `second` argument or is ignored."""

    def __init__(self, function: Any, second: str | None) -> None:
        super().__init__(function)
        self.second = second

    def _plan(self, y: Array) -> tuple[Array, int]:
        """The padded sources, and the rows of a block."""
        count = len(y) if len(y) > _FEW else 4 ** int(np.ceil(np.log2(len(y)) / 2))
        what = f"A sum over {len(y):,} atoms"
        self.device.require_room(6 * y.size, what, "Use fewer.")
        return filled(y, count), int(
            np.clip(2 * self.device.block // (count * y[0].size), 1, 2**14)
        )

    def pairs(self, x: Array, y: Array) -> Array:
        """Between each row of x and the same row of y."""
        return self.by_rows(each, [x, y] if self.second else [x])[0]

    def matrix(self, x: Array, y: Array) -> Array:
        """At each pair."""
        if not self.second:
            return np.repeat(self.pairs(x, x)[:, None], len(y), axis=1)
        if len(y) > _FEW * 16:  # Scans have many sizes.
            return np.hstack([self.matrix(x, y[k : k + _FEW]) for k in range(0, len(y), _FEW)])
        others, most = self._plan(y)
        return self.by_rows(_matrix, [x], others, most=most)[0][:, : len(y)]

    def sums(self, x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        """Over y, of the function and of its gradient in x. A time comes alone."""
        if self.second != "point":
            rows = [x, np.full(len(x), y[0])] if self.second else [x]
            values, slopes = self.by_rows(each_with_gradient, rows)
            return values * weights.sum(), slopes * weights.sum()
        others, most = self._plan(y)
        weights = np.pad(weights, (0, len(others) - len(y)))
        values, slopes = self.by_rows(_pair_sums, [x], others, weights, most=most)
        return values, slopes
