"""What the network problems have in common: a model that predicts, or the reduction of one."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from wgf._base.checks import Array
from wgf.data.source import Source, as_inputs
from wgf.geometry.measures import Measure, coordinates, on_space
from wgf.geometry.spaces import Space
from wgf.potentials.empirical import predict
from wgf.problems.problem import Problem
from wgf.special.activations import Activation


class Model(Problem):
    """A two-layer network f(x) = int a activation(<w, x>) rho(da, dw) and the data it learns."""

    def __init__(
        self, data: Source, activation: Activation, trained: bool, sphere: bool, ridge: float
    ) -> None:
        self.data, self._activation = data, activation
        self._trained, self._sphere, self._ridge = trained, sphere, ridge

    def predict(self, X: ArrayLike, measure: Measure) -> Array:
        """The network's output, shape (n,), on inputs X with the neurons of any frame."""
        if coordinates(measure) != self.space._size:
            raise ValueError(
                f"predict needs real neurons with {self.space._size} coordinates, but the measure "
                f"has {coordinates(measure)}. Solve the full problem with Particles, JKO or SGD."
            )
        inputs = as_inputs(X, self.data.dim, self.data._columns)
        points, weights = on_space(measure, self.space)._nodes()
        if self._trained:
            points, weights = np.ascontiguousarray(points[:, 1:]), weights * points[:, 0]
        return predict(inputs, points, weights, self._activation)

    def _reduce(self) -> Problem:
        raise NotImplementedError

    @cached_property
    def _reduction(self) -> Problem | None:  # type: ignore[override]
        return super()._reduction if self._coordinate is None else self._reduce()

    @property
    def _target(self) -> Space:
        return self.reduced().space


class Reduced(Problem):
    """A network's flow on the coordinates that its symmetry leaves."""

    def __init__(self, coordinate: str, full_size: float) -> None:
        self._coordinate, self._size_in_full = coordinate, full_size

    @property
    def _full_size(self) -> float:
        return self._size_in_full
