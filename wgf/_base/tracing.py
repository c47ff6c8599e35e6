"""Users' functions that JAX can trace, and so batch and differentiate exactly.

A recipe is a function ``recipe(jax, f, *arrays)`` that computes something from the user's f. It is
compiled once for each shape, so rows are sent in blocks of a few fixed heights.
"""

import copy
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from wgf._base.checks import Array
from wgf._base.device import Device
from wgf._base.precision import InDouble

Recipe = Callable[..., Any]
_LOWEST, _HIGHEST = 64, 2**14


class Traced:
    """A user's function on a `device`, which is JAX's CPU unless a run asks for another."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function.function if isinstance(function, InDouble) else function
        self.device = Device("cpu")
        self._compiled: dict[Recipe, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": {}}

    def on(self, device: Device) -> Self:
        """The same function there."""
        other = copy.copy(self)
        other.device, other._compiled = device, self._compiled
        return other

    def _started(self, recipe: Recipe, arrays: Sequence[Any]) -> Any:
        """JAX's arrays, which it may still be computing. Call it in the device's scope."""
        import jax

        if recipe not in self._compiled:
            self._compiled[recipe] = jax.jit(partial(recipe, jax, self.function))
        if self.device.single:
            arrays = [np.float32(x) if isinstance(x, np.ndarray) else x for x in arrays]
        return self._compiled[recipe](*arrays)

    def run(self, recipe: Recipe, *arrays: Any) -> list[Array]:
        """The recipe's results."""
        with self.device.scope():
            return [np.array(x, dtype=np.float64) for x in self._started(recipe, arrays)]

    def program(self, recipe: Recipe, *arrays: Any) -> Any:
        """The operations that the recipe would do, with their shapes."""
        import jax

        with self.device.scope():
            return jax.make_jaxpr(partial(recipe, jax, self.function))(*arrays)

    def by_rows(
        self, recipe: Recipe, rows: Sequence[Array], *shared: Any, most: int = _HIGHEST
    ) -> list[Array]:
        """Those of a recipe that treats each of some arrays' `rows` alone, the `most` at a time."""
        count, height = len(rows[0]), min(_LOWEST, most)
        while height < min(count, most):
            height = min(4 * height, most)
        with self.device.scope():
            parts = [
                self._started(recipe, [*(filled(x[k : k + height], height) for x in rows), *shared])
                for k in range(0, max(count, 1), height)
            ]
            return [np.concatenate(x, dtype=np.float64)[:count] for x in zip(*parts)]


def filled(rows: Array, count: int) -> Array:
    """The rows, repeated until there are so many."""
    return rows if len(rows) == count else np.resize(rows, (count, *rows.shape[1:]))


def uses_jax(function: Any) -> bool:
    """Whether an `adopted` function is written with a JAX that is recent enough to be traced."""
    return isinstance(function, InDouble) and hasattr(sys.modules.get("jax"), "enable_x64")


def succeeds(attempt: Callable[[], Any]) -> bool:
    """A function that branches in Python, or calls NumPy on its arguments, cannot be traced."""
    try:
        return attempt() is not False
    except Exception:  # JAX reports that in many ways.
        return False


def number(value: Any) -> Any:
    """A traced result as a float with no axes."""
    import jax.numpy as jnp

    return jnp.reshape(value, ()) * 1.0


def each(jax: Any, f: Any, *rows: Any) -> Any:
    """The recipe for f at each row of its arguments."""
    return [jax.vmap(lambda *row: number(f(*row)))(*rows)]


def each_with_gradient(jax: Any, f: Any, *rows: Any) -> Any:
    """That for its gradient in the first argument too."""
    return jax.vmap(jax.value_and_grad(lambda *row: number(f(*row))))(*rows)


class Elementwise(Traced):
    """A function of numbers, on arrays of one shape."""

    def __call__(self, *arrays: Array) -> Array:
        rows = [np.asarray(x, dtype=np.float64).ravel() for x in arrays]
        return self.by_rows(each, rows)[0].reshape(np.shape(arrays[0]))

    def with_derivative(self, x: Array) -> tuple[Array, Array]:
        """Both, for a function of one number."""
        values, slopes = self.by_rows(each_with_gradient, [x.ravel()])
        return values.reshape(x.shape), slopes.reshape(x.shape)

    def derivative(self, x: Array) -> Array:
        """That alone."""
        return self.with_derivative(x)[1]
