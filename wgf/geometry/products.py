"""The spaces of neurons, whose weights lie side by side in one point."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.space import Axis, Space
from wgf.geometry.spaces import Euclidean


class _Product(Space):
    """Points of `base`, with flat coordinates before or after them.

    `_flat` and `_curved` are the columns of the two parts.
    """

    base: Space
    _flat: slice
    _curved: slice

    def inner(self, x: Array) -> Array:
        """The part of each point that lies in `base`."""
        return x[:, self._curved.start] if self.base.size == 1 else x[:, self._curved]

    def _joined(self, flat: Array, inner: Array) -> Array:
        x = np.empty((len(flat), self.size))
        x[:, self._flat], x[:, self._curved] = flat, inner.reshape(len(flat), self.base.size)
        return x

    def _with_inner(self, whole: Array, old: Array, new: Array) -> Array:
        """`whole`, whose part `old` has become `new`. Most bases leave most points alone."""
        return whole if new is old else self._joined(whole[:, self._flat], new)

    def require_inside(self, x: Array, name: str) -> Array:
        inner, label = self.inner(x), f"the inner weights of {name}"
        return self._with_inner(x, inner, self.base.require_inside(inner, label))

    def retract(self, x: Array) -> Array:
        return self._with_inner(x, inner := self.inner(x), self.base.retract(inner))

    def diffuse(self, x: Array, variance: float, noise: Array) -> Array:
        deviation = np.sqrt((self.mobility * np.ones(self.size))[self._flat] * variance)
        inner = self.base.diffuse(self.inner(x), variance, self.inner(noise))
        return self._joined(x[:, self._flat] + deviation * noise[:, self._flat], inner)

    def tangent(self, x: Array, v: Array) -> Array:
        return self._with_inner(v, part := self.inner(v), self.base.tangent(self.inner(x), part))

    def within_walls(self, x: Array, v: Array) -> Array:
        return self._with_inner(
            v, part := self.inner(v), self.base.within_walls(self.inner(x), part)
        )

    def log(self, x: Array, y: Array) -> Array:
        flat = y[:, self._flat] - x[:, self._flat]
        return self._joined(flat, self.base.log(self.inner(x), self.inner(y)))

    def exp(self, x: Array, v: Array) -> Array:
        flat = x[:, self._flat] + v[:, self._flat]
        return self._joined(flat, self.base.exp(self.inner(x), self.inner(v)))

    def squared_distances(self, x: Array, y: Array) -> Array:
        ends = x[:, self._flat], y[:, self._flat]
        mobility = (self.positive_mobility * np.ones(self.size))[self._flat.start]
        flat = Euclidean(ends[0].shape[1]).squared_distances(*ends) / mobility
        return flat + self.base.squared_distances(self.inner(x), self.inner(y))

    def embedded(self, x: Array) -> Array:
        return x / np.sqrt(self.positive_mobility)


@dataclass(frozen=True, repr=False)
class Cylinder(_Product):
    """Points (a, w): a real outer weight for each of the `outputs`, then a point of `base`.

    The metric is da^2 / rate + dw^2, so a learns `rate` times as fast as w.
    """

    base: Space
    rate: float = 1.0
    outputs: int = 1

    def __post_init__(self) -> None:
        object.__setattr__(self, "_flat", slice(0, self.outputs))
        object.__setattr__(self, "_curved", slice(self.outputs, self.size))

    def arguments(self) -> dict[str, Any]:
        several = {"outputs": self.outputs} if self.outputs > 1 else {}
        return {"base": self.base, "rate": self.rate, **several}

    @property
    def size(self) -> int:
        return self.outputs + self.base.size

    @property
    def axes(self) -> tuple[Axis, ...] | None:
        inner = self.base.axes
        return inner and (Axis(-np.inf, np.inf, mobility=self.rate),) * self.outputs + inner

    @cached_property
    def mobility(self) -> Any:
        return np.append(np.full(self.outputs, self.rate), np.ones(self.base.size))


@dataclass(frozen=True)
class Biased(_Product):
    """Points (w, b): a point of `base`, then a real bias."""

    base: Space

    def __post_init__(self) -> None:
        object.__setattr__(self, "_flat", slice(self.base.size, self.size))
        object.__setattr__(self, "_curved", slice(0, self.base.size))

    @property
    def size(self) -> int:
        return self.base.size + 1


@dataclass(frozen=True)
class Scaled(Space):
    """The points of `base`, with every distance multiplied by `scale`."""

    base: Space
    scale: float

    @property
    def size(self) -> int:
        return self.base.size

    @property
    def dimension(self) -> int:
        return self.base.dimension

    @property
    def axes(self) -> None:
        return None

    @cached_property
    def mobility(self) -> Any:
        return self.base.mobility / self.scale**2

    @cached_property
    def positive_mobility(self) -> Any:
        return self.base.positive_mobility / self.scale**2

    def require_inside(self, x: Array, name: str) -> Array:
        return self.base.require_inside(x, name)

    def retract(self, x: Array) -> Array:
        return self.base.retract(x)

    def tangent(self, x: Array, v: Array) -> Array:
        return self.base.tangent(x, v)

    def log(self, x: Array, y: Array) -> Array:
        return self.base.log(x, y)

    def exp(self, x: Array, v: Array) -> Array:
        return self.base.exp(x, v)

    def diffuse(self, x: Array, variance: float, noise: Array) -> Array:
        return self.base.diffuse(x, variance / self.scale**2, noise)

    def squared_distances(self, x: Array, y: Array) -> Array:
        return self.scale**2 * self.base.squared_distances(x, y)

    def embedded(self, x: Array) -> Array | None:
        rows = self.base.embedded(x)
        return None if rows is None else self.scale * rows


def factors(space: Space) -> list[Space]:
    """The space, its base if it has one, and so on."""
    return [space, *(factors(space.base) if isinstance(space, _Product | Scaled) else ())]


def unscaled(space: Any) -> Any:
    """The space without any scale."""
    return space.base if isinstance(space, Scaled) else space
