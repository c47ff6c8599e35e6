"""Functions of a vector that take many in one call: SciPy's interpolators."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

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
    return _OnRows(function) if listed and not isinstance(function, InDouble) else function


def batched(function: Any) -> Callable[..., Any] | None:
    """The function with a row of each argument for each call, if it is of a kind to take them.

    Other functions are not tried: ``np.sum(x**2)`` in a narrow term would pass for right.
    """
    return function.function if isinstance(function, _OnRows) else None
