"""Users' functions that are written with JAX, which computes in single precision by default."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.freezing import frozen


@dataclass(frozen=True, eq=False)
class InDouble:
    """Calls a function with JAX's double precision on, for this thread and this call alone."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Array:
        if "jax" not in sys.modules:  # In a new process, the function imports it when first called.
            self.function(*arguments)
        jax = sys.modules["jax"]
        with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
            return np.array(self.function(*arguments), dtype=np.float64)


def adopted(function: Any, *arguments: Any) -> Any:
    """A user's function as a problem keeps it: frozen, and in double precision if it uses JAX.

    It is tried on `arguments`. None stays None.
    """
    function = frozen(function)
    try:
        with np.errstate(all="ignore"):
            usual = function(*arguments)
            if (jax := sys.modules.get("jax")) is None:
                return function
            same = np.array_equal(InDouble(function)(*arguments), usual, equal_nan=True)
    except Exception:  # The caller's own checks say what is wrong with it.
        return function
    return function if same and not isinstance(usual, jax.Array) else InDouble(function)
