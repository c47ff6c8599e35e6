"""Functions of a vector that take many in one call: SciPy's interpolators, and those of JAX."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.precision import InDouble, adopted


@dataclass(frozen=True, eq=False)
class _OnRows:
    """A function that takes one vector for a list of one, and so returns shape (1,)."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> float:
        return float(np.asarray(self.function(*arguments)).item())


def of_a_point(function: Any, point: Any, *others: Any) -> Any:
    """A user's function of a point, `adopted`, and giving a number where it gave a list of one."""
    function = adopted(function, point, *others)
    try:
        with np.errstate(all="ignore"):
            listed = np.ndim(point) and np.shape(function(point, *others)) == (1,)
    except Exception:  # The caller's own checks say what is wrong with it.
        return function
    return _OnRows(function) if listed else function


def batched(function: Any) -> Callable[..., Any] | None:
    """The function with a row of each argument for each call, if it is of a kind to take them.

    Other functions are not tried: ``np.sum(x**2)`` in a narrow term would pass for right.
    """
    if isinstance(function, _OnRows):
        return function.function
    if not isinstance(function, InDouble):
        return None
    jax = sys.modules["jax"]
    mapped = InDouble(jax.jit(jax.vmap(function.function)))

    def padded(x: Array, *others: Array) -> Array:
        """JAX compiles for each shape, so there are few."""
        count = 4 ** int(np.ceil(np.log(max(len(x), 256)) / np.log(4)))
        return mapped(*(np.resize(a, (count, *np.shape(a)[1:])) for a in (x, *others)))[: len(x)]

    return padded
