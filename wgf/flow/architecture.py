"""What a two-layer network is made of, and how its neurons lie in a point."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wgf._base.checks import Array
from wgf.activations.activation import Activation
from wgf.data.labels import Coding
from wgf.data.source import Source
from wgf.flow.predictor import Predictor, with_ones
from wgf.geometry.products import Biased, Cylinder
from wgf.geometry.space import Space
from wgf.geometry.spaces import Euclidean, Sphere


@dataclass(frozen=True, eq=False)
class Network:
    """f(x) = int a activation(<w, x> + b) rho(da, dw, db), and the data that it learns.

    A point is (a, w, b), without a unless it is `trained`, and without b unless there is a `bias`.
    `sphere` holds w to length 1, and `rate` is how many times as fast as w the outer weights learn.
    """

    data: Source
    activation: Activation
    trained: bool = False
    sphere: bool = False
    ridge: float = 0.0
    rate: float = 1.0
    bias: bool = False
    coding: Coding = Coding()

    @property
    def outer(self) -> int:
        """The number of outer weights in a point."""
        return self.coding.outputs if self.trained else 0

    @property
    def inner(self) -> slice:
        """The columns of w."""
        return slice(self.outer, self.outer + self.data.dim)

    @cached_property
    def space(self) -> Space:
        base: Space = Euclidean(self.data.dim + self.bias)
        if self.sphere:
            base = Biased(Sphere(self.data.dim)) if self.bias else Sphere(self.data.dim)
        return Cylinder(base, self.rate, self.outer) if self.trained else base

    @cached_property
    def predictor(self) -> Predictor:
        classes = None if self.coding.classes is None else self.coding.classes.tolist()
        data = self.data
        return Predictor(self.activation, data.dim, self.outer, self.bias, data.columns, classes)

    def coded(self, X: Array, labels: Array, name: str = "y") -> tuple[Array, Array]:
        """Examples as the inputs that (w, b) multiplies, and targets with a column per output."""
        return with_ones(X) if self.bias else X, self.coding.targets(labels, name)

    def examples(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Fresh examples, coded."""
        return self.coded(*self.data.labelled(n, rng), "A fresh draw")
