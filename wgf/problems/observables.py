"""Numbers that a run records at each frame."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Cells, Measure
from wgf.geometry.spaces import Circle, Space
from wgf.potentials.base import dot

Observable = Callable[[Measure], float]


def mean_of(function: Callable[[Array], Any], name: str = "") -> Observable:
    """The observable that averages a function of an array of points."""
    return partial(_mean_of, function, name)


def _mean_of(function: Callable[[Array], Any], name: str, measure: Measure) -> float:
    try:
        value = measure.expect(function)
    except (TypeError, IndexError) as error:
        raise TypeError(
            f"The observable {name!r} is called once on a whole array of points, and that fails: "
            f"{error}. Write it with NumPy."
        ) from error
    if not isinstance(value, float):
        raise ValueError(
            f"The observable {name!r} must give one real number for each point, but its mean is "
            f"{value!r}. Make an observable of each component."
        )
    return value


def as_observables(functions: Any) -> dict[str, Observable]:
    """Check a user's `observables` argument."""
    if functions is None:
        return {}
    if not isinstance(functions, Mapping) or not all(
        isinstance(name, str) and callable(function) for name, function in functions.items()
    ):
        raise TypeError(
            "observables must map names to functions, such as {'second': lambda x: x**2}, "
            f"but it is {functions!r}."
        )
    return {name: mean_of(function, name) for name, function in functions.items()}


def _mean(measure: Measure) -> float:
    if isinstance(measure, Cells):
        return dot(measure.masses, measure.centers)
    return dot(*measure._nodes())


def _variance(measure: Measure) -> float:
    points, weights = measure._nodes()
    return dot(weights, (points - dot(points, weights)) ** 2)


def _order(measure: Measure) -> float:
    return float(np.hypot(measure.expect(np.cos), measure.expect(np.sin)))


def standard_observables(space: Space) -> dict[str, Observable]:
    """The mean and variance on a line, and the order parameter |E exp(ix)| on the circle."""
    if isinstance(space, Circle):
        return {"order": _order}
    return {"mean": _mean, "variance": _variance} if space._size == 1 else {}
