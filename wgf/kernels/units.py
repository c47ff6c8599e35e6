"""The model f(x) = the sum over units of weight * unit(theta, x), for a user's JAX function.

It offers what a `Layer` does. Inputs have shape (n, d), outputs (n, K), and units are rows.
"""

from functools import cache, partial
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import spans
from wgf._base.tracing import Recipe, Traced


def _table(jax: Any, unit: Any, X: Any, units: Any) -> Any:
    """Shape (rows, units, K)."""
    one = lambda theta, x: jax.numpy.ravel(unit(theta, x)) * 1.0
    return jax.vmap(jax.vmap(one, (0, None)), (None, 0))(units, X)


def _features(jax: Any, unit: Any, X: Any, units: Any) -> Any:
    return [_table(jax, unit, X, units)]


def _jacobians(jax: Any, unit: Any, X: Any, units: Any) -> Any:
    """Shape (rows, K, units, the length of theta)."""
    one = jax.jacrev(lambda theta, x: jax.numpy.ravel(unit(theta, x)) * 1.0)
    return [jax.vmap(jax.vmap(one, (0, None), 1), (None, 0))(units, X)]


def _over_blocks(jax: Any, blocks: int, add: Any, totals: Any, X: Any, *columns: Any) -> Any:
    """Fold ``add(totals, start, fresh, *parts)`` over blocks of rows. The last may overlap."""
    height = -(-len(X) // blocks)

    def step(k: Any, totals: Any) -> Any:
        start = jax.numpy.minimum(k * height, len(X) - height)
        parts = (jax.lax.dynamic_slice_in_dim(v, start, height) for v in (X, *columns))
        return add(totals, start, start + jax.numpy.arange(height) >= k * height, *parts)

    return jax.lax.fori_loop(0, blocks, step, totals) if blocks > 1 else step(0, totals)


def _outputs(blocks: int, count: int, jax: Any, unit: Any, X: Any, units: Any, weights: Any) -> Any:
    def add(f: Any, start: Any, _: Any, x: Any) -> Any:
        part = jax.numpy.einsum("ijk,j", _table(jax, unit, x, units), weights).astype(float)
        return jax.lax.dynamic_update_slice_in_dim(f, part, start, 0)

    return [_over_blocks(jax, blocks, add, jax.numpy.zeros((len(X), count)), X)]


def _descent(blocks: int, loss: str | None, jax: Any, unit: Any, *arrays: Any) -> Any:
    """The loss, Psi and its gradient. With no `loss`, y holds its slopes in the outputs."""
    from wgf.kernels.device.neurons import loss_and_slopes

    jnp, (X, y, shares, units, weights) = jax.numpy, arrays

    def add(totals: Any, _: Any, fresh: Any, x: Any, targets: Any, share: Any) -> Any:
        table, pull = jax.vjp(partial(_table, jax, unit, x), units)
        losses, r = jnp.zeros(len(x)), targets
        if loss is not None:
            losses, r = loss_and_slopes(loss, jnp.einsum("ijk,j", table, weights), targets)
        r = (r * (fresh * share)[:, None]).astype(table.dtype)
        parts = losses @ (fresh * share), jnp.einsum("ijk,ik", table, r)
        return [a + b for a, b in zip(totals, (*parts, *pull(r[:, None] + jnp.zeros_like(table))))]

    zeros = [jnp.zeros(shape) for shape in ((), len(units), units.shape)]
    return _over_blocks(jax, blocks, add, zeros, X, y, shares)


@cache
def _fixed(recipe: Recipe, *settings: Any) -> Recipe:
    """The same object for the same settings, so that it is compiled once."""
    return partial(recipe, *settings)


def _rows(units: Array) -> Array:
    return units.reshape(len(units), -1)


class Units(Traced):
    """For inputs of length `dim`, and a theta of length `size`. It has `outer` outputs."""

    scale = 1.0

    def __init__(self, unit: Any, dim: int, size: int) -> None:
        super().__init__(unit)
        self.dim, self.size = dim, size
        # No other length of a unit's arrays has these two factors.
        program = self.program(_table, np.ones((101, dim)), np.ones((103, size)))
        self.outer: int = program.out_avals[0].shape[2]
        sizes = [value.aval.size for step in program.eqns for value in step.outvars]
        #: About how many numbers one unit makes of one row.
        self.width = max(sum(n // (101 * 103) for n in sizes if n % (101 * 103) == 0), 8)

    def _height(self, count: int) -> int:
        """The rows of a block, for so many units."""
        what, numbers = f"A sum over {count:,} units", count * (6 * self.size + 2 * self.width)
        self.device.require_room(numbers, what, "Use fewer.")
        # Products need some tens of rows to be fast, unless those would not fit.
        fitting = 8 * self.device.block // (count * self.width)
        return max(fitting, min(32, 16 * fitting), 1)

    def _blocks(self, X: Any, units: Array) -> int:
        return -(-len(X) // self._height(len(units)))

    def features(self, X: Array, units: Array) -> Array:
        """Each unit's outputs: shape (n, m), or (n, m, K) for several."""
        table = self.by_rows(_features, [X], _rows(units), most=self._height(len(units)))[0]
        return table if self.outer > 1 else table[..., 0]

    def outputs(self, X: Any, units: Array, weights: Array) -> Array:
        """f at each row."""
        recipe = _fixed(_outputs, self._blocks(X, units), self.outer)
        return self.run(recipe, X, _rows(units), weights)[0]

    def descend(
        self, rows: tuple[Any, ...], loss: str, units: Array, weights: Array
    ) -> list[Array]:
        """A named loss, its first variation and the gradient of that, in one pass.

        `rows` are the inputs, the targets, and each row's share of the mean.
        """
        recipe = _fixed(_descent, self._blocks(rows[0], units), loss)
        return self.run(recipe, *rows, _rows(units), weights)

    def pull(self, X: Any, slopes: Array, units: Array) -> list[Array]:
        """The sum over rows of slopes * unit, and its gradient, at each of these units."""
        recipe = _fixed(_descent, self._blocks(X, units), None)
        return self.run(recipe, X, slopes, np.ones(len(X)), _rows(units), np.ones(0))[1:]

    def parts(self, rows: int, units: int) -> list[slice]:
        """JAX has its own threads."""
        return [slice(None)]

    def linearised(self, X: Array, units: Array) -> "list[tuple[slice, _Jacobian]]":
        """As a layer's."""
        return [(slice(None), _Jacobian(self, X, units))]

    def jacobians(self, X: Array, units: Array) -> Array:
        """Each output's gradient in each unit: shape (n, K, m, the length of theta)."""
        most = max(
            self._height(len(units)) * self.width // (self.width + self.size * self.outer), 1
        )
        return self.by_rows(_jacobians, [X], _rows(units), most=most)[0]

    def kernel(self, X: Array, Z: Array, units: Array, weights: Array, *_: Any) -> Array:
        """The mean over units of the product of two gradients, with shape (n, K, n', K)."""
        found = np.zeros((len(X), self.outer, len(Z), self.outer))
        each = self.outer * self.size * max(len(X), len(Z))
        for part in spans(len(units), max(2**23 // each, 1)):
            left = self.jacobians(X, units[part])
            right = left if Z is X else self.jacobians(Z, units[part])
            found += np.tensordot(left * weights[part, None], right, ((2, 3), (2, 3)))
        return found


class _Jacobian:
    """What an optimiser needs of some units on a batch."""

    def __init__(self, model: Units, X: Array, units: Array) -> None:
        self.model, self.X, self.units = model, X, units

    def outputs(self, weights: Array) -> Array:
        return self.model.outputs(self.X, self.units, weights)

    def pull(self, slopes: Array) -> Array:
        return self.model.pull(self.X, slopes, self.units)[1].reshape(self.units.shape)
