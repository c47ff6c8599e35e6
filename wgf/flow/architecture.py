"""What a two-layer network is made of, and how its neurons lie in a point."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import Unsuitable
from wgf.activations.activation import Activation
from wgf.data.labels import Coding
from wgf.data.source import Source, is_sparse
from wgf.flow.predictor import Predictor
from wgf.geometry.products import Biased, Cylinder, Scaled
from wgf.geometry.space import Space
from wgf.geometry.spaces import Euclidean, Sphere
from wgf.kernels.own_loss import OwnLoss
from wgf.layer import Layer


@dataclass(frozen=True, eq=False)
class Network:
    """f(x) = scale int a activation(<w, x> + b) rho(da, dw, db), and the data that it learns.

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
    scale: float = 1.0
    paired: bool = False
    own_loss: OwnLoss | None = None

    @property
    def outer(self) -> int:
        """The number of outer weights in a point."""
        return self.coding.outputs if self.trained else 0

    @property
    def inner(self) -> slice:
        """The columns of w."""
        return slice(self.outer, self.outer + self.data.dim)

    @property
    def loss(self) -> str | OwnLoss:
        """Its name, or the user's function."""
        return self.own_loss or self.coding.loss

    @cached_property
    def space(self) -> Space:
        base: Space = Euclidean(self.data.dim + self.bias)
        if self.sphere:
            base = Biased(Sphere(self.data.dim)) if self.bias else Sphere(self.data.dim)
        base = Cylinder(base, self.rate, self.outer) if self.trained else base
        return base if self.scale == 1 else Scaled(base, self.scale)

    @cached_property
    def predictor(self) -> Predictor:
        classes = None if self.coding.classes is None else self.coding.classes.tolist()
        names = self.data.columns, classes
        return Predictor(
            self.activation, self.data.dim, self.outer, *names, bias=self.bias, scale=self.scale
        )

    @cached_property
    def layer(self) -> Layer:
        """The model on `coded` inputs, for which a bias is one more weight."""
        return Layer(self.activation, self.data.dim + self.bias, scale=self.scale)

    def coded(self, X: Any, labels: Array, name: str = "y") -> tuple[Any, Array]:
        """Examples as the inputs that (w, b) multiplies, and targets with a column per output."""
        return _with_ones(X) if self.bias else X, self.coding.targets(labels, name)

    def require_width(self, n: int | None) -> None:
        """Refuse a number of neurons that cannot be paired."""
        if self.paired and n and n % 2:
            raise Unsuitable(f"Paired neurons need an even n, but it is {n}. Use n={n + 1}.")


def _with_ones(X: Any) -> Any:
    if not is_sparse(X):
        return np.column_stack([X, np.ones(len(X))])
    from scipy.sparse import hstack

    return hstack([X, np.ones((X.shape[0], 1))], format="csr")
