"""A loss that a user has written."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.functions import signature
from wgf._base.precision import adopted
from wgf._base.tracing import Traced, succeeds, uses_jax

#: The step of a central difference, which balances its error against round-off.
_STEP = 2.0**-17


class OwnLoss:
    """loss(f, y), whose arrays have shape (n,) for one output and (n, K) for several.

    It is tried on some `targets`, of shape (n, K).
    """

    def __init__(self, function: Callable[..., Any], targets: Array) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        # So many rows that no shape can be taken for another.
        y = np.resize(
            targets[:: 1 + len(targets) // 16], (17 + (targets.shape[1] == 17), targets.shape[1])
        )
        f: Array = np.asarray(np.random.default_rng(0).standard_normal(y.shape))
        self.function = adopted(function, *map(_as_given, (f, y)))
        self.traced = Traced(self.function) if uses_jax(self.function) else None
        if self.traced and not succeeds(partial(self.slopes, f, y)):
            self.traced = None
        if not np.isfinite(values := self._called(f, y)).all():
            row = int(np.isfinite(values).argmin())
            raise ValueError(
                f"loss is {values[row]} at f = {f[row].squeeze()}, y = {y[row].squeeze()}. It must "
                "be finite for every real f."
            )
        if not np.allclose(self._called(f[:5], y[:5]), values[:5], 1e-5, 1e-12):
            raise ValueError(
                "loss must give each example a value that depends on that example alone, but its "
                "values change with the other rows. The library takes the mean."
            )
        #: What a file records.
        self.settings = {"name": self.name, "values": list(signature(values))}
        self.smooth = not any(self._has_kinks(row) for row in y[:3])

    def values(self, f: Array, y: Array) -> Array:
        """Of each row."""
        return self.traced.by_rows(_with_slopes, [f, y])[0] if self.traced else self._called(f, y)

    def _called(self, f: Array, y: Array) -> Array:
        rule = f"loss(f, y) must map arrays of shape {_as_given(f).shape} to shape ({len(f)},)"
        try:
            with np.errstate(all="ignore"):
                values = np.asarray(self.function(_as_given(f), _as_given(y)), dtype=np.float64)
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(f"{rule}, but it fails: {error}. Write it with NumPy.") from error
        if values.shape != (len(f),):
            remedy = "Sum over the outputs alone." if f.shape[1] > 1 else "Take no mean."
            raise ValueError(f"{rule}, but its result has shape {values.shape}. {remedy}")
        return values

    def slopes(self, f: Array, y: Array) -> Array:
        """The gradient in the outputs, from JAX or else by differences."""
        if self.traced:
            return self.traced.by_rows(_with_slopes, [f, y])[1]
        found, steps = np.empty(f.shape), _STEP * (1 + np.abs(f))
        for k, way in enumerate(np.eye(f.shape[1])):
            above, below = f + steps * way, f - steps * way
            found[:, k] = (self.values(above, y) - self.values(below, y)) / (above - below)[:, k]
        return found

    def _has_kinks(self, target: Array) -> bool:
        """Whether the slope jumps along a line of outputs through the target."""
        way = np.cos(np.arange(len(target)) ** 2)
        f = target + np.outer(np.linspace(-8, 8, 2000) * (1 + np.abs(target).max()), way)
        return has_jumps(self.slopes(f, np.tile(target, (len(f), 1))) @ way)


def has_jumps(slopes: Array) -> bool:
    """Whether slopes at close, even steps along a line show a kink."""
    slopes = np.nan_to_num(slopes)
    rises, noise = np.abs(np.diff(slopes)), 1e-6 * np.maximum(np.abs(slopes[2:-3]), 1e-3)
    return bool(np.any(rises[2:-2] > 10 * (rises[:-4] + rises[4:]) + noise))


def _with_slopes(jax: Any, loss: Any, f: Any, y: Any) -> Any:
    values, pull = jax.vjp(lambda outputs: loss(_as_given(outputs), _as_given(y)), f)
    return values, pull(jax.numpy.ones_like(values))[0]


def _as_given(values: Array) -> Array:
    """A copy, which the user's function may write to."""
    return (values[:, 0] if values.shape[1] == 1 else values).copy()
