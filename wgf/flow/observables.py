"""Numbers that a run records at each frame."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.freezing import frozen
from wgf.geometry import symmetry
from wgf.geometry.grid import Grid
from wgf.geometry.measures import Cells, Measure, trusted_atoms
from wgf.geometry.space import Space, dot, row_dots
from wgf.geometry.spaces import Ball, Sphere

Observable = Callable[[Measure], float]


def mean_of(function: Callable[[Array], Any], name: str = "") -> Observable:
    """The observable that averages a function of an array of points."""
    return partial(_mean_of, function, name)


def _mean_of(function: Callable[[Array], Any], name: str, measure: Measure) -> float:
    space = measure.space
    try:
        value = measure.expect(function if space is None else lambda x: function(space.wrap(x)))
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
    return {name: mean_of(frozen(function), name) for name, function in functions.items()}


def _mean(measure: Measure) -> float:
    if isinstance(measure, Cells):
        return dot(measure.masses, measure.centers)
    return dot(*measure.nodes())


def _variance(measure: Measure) -> float:
    points, weights = measure.nodes()
    return dot(weights, (points - dot(points, weights)) ** 2)


def _order(scale: float, measure: Measure) -> float:
    waves = (lambda x: np.cos(scale * x), lambda x: np.sin(scale * x))
    return float(np.hypot(*map(measure.expect, waves)))


def _along(observable: Observable, axis: int, measure: Measure) -> float:
    if isinstance(measure, Grid):
        return observable(measure.marginal(axis))
    points, weights = measure.nodes()
    return observable(trusted_atoms(points[:, axis], weights, None))


def _total_variance(measure: Measure) -> float:
    return sum(_along(_variance, axis, measure) for axis in range(measure.coordinates))


def _covariance(pair: tuple[int, int], measure: Measure) -> float:
    means = np.array([_along(_mean, axis, measure) for axis in pair])
    if isinstance(measure, Grid):
        x, y = (measure.centers[axis] - mean for axis, mean in zip(pair, means))
        others = tuple(set(range(measure.coordinates)) - set(pair))
        return float(np.einsum("i,ij,j", x, measure.masses.sum(others), y))
    points, weights = measure.nodes()
    return dot(weights, np.prod(points[:, pair] - means, axis=1))


def _squared_radius(points: Array) -> Array:
    return row_dots(points, points)


def _first_coordinate(points: Array) -> Array:
    return points[:, 0]


def standard_observables(space: Space) -> dict[str, Observable]:
    """Moments on a line and in a box, and order parameters |E exp(ix)| on a circle and a torus."""
    if isinstance(space, Ball):
        return {"radius": mean_of(symmetry.radius), "variance": mean_of(_squared_radius)}
    if isinstance(space, Sphere):
        return {"overlap": mean_of(_first_coordinate)}
    if space.period:
        return {"order": partial(_order, 2 * np.pi / space.period)}
    if not (space.is_box and space.axes):
        return {"mean": _mean, "variance": _variance} if space.size == 1 else {}
    if space.axes[0].periodic:
        orders = (partial(_order, 2 * np.pi / axis.high) for axis in space.axes)
        return {f"order_{k}": partial(_along, order, k) for k, order in enumerate(orders)}
    each, axes = {"mean": _mean, "variance": _variance}, range(space.size)
    along = {f"{name}_{k}": partial(_along, f, k) for name, f in each.items() for k in axes}
    pairs = list(combinations(axes, 2))
    name = lambda pair: "covariance" + "_{}{}".format(*pair) * (len(pairs) > 1)
    across = {name(pair): partial(_covariance, pair) for pair in pairs}
    return {**along, **across, "variance": _total_variance}
