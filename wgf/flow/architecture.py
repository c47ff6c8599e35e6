"""What a model that learns from data is made of, and how its neurons lie in a point."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass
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
class Learner(ABC):
    """A mean of neurons of any kind, and the data that it learns."""

    data: Source
    _: KW_ONLY
    ridge: float = 0.0
    coding: Coding = Coding()
    own_loss: OwnLoss | None = None

    @property
    def loss(self) -> str | OwnLoss:
        """Its name, or the user's function."""
        return self.own_loss or self.coding.loss

    @property
    @abstractmethod
    def space(self) -> Space:
        """That of a neuron."""

    @property
    @abstractmethod
    def predictor(self) -> Any:
        """The model on users' inputs."""

    @property
    @abstractmethod
    def layer(self) -> Any:
        """The model on `coded` inputs."""

    @abstractmethod
    def coded(self, X: Any, labels: Array, name: str = "y") -> tuple[Any, Array]:
        """Examples as the `layer`'s inputs, and targets with a column for each output."""

    @abstractmethod
    def fastest_rate(self, X: Any, points: Array, batch: float) -> tuple[float, float]:
        """A bound on how fast outputs change, or a batch's noise matters; and its usual value."""

    def require_width(self, n: int | None) -> None:  # noqa: B027
        """Refuse a number of neurons that the model cannot have."""


@dataclass(frozen=True, eq=False)
class Network(Learner):
    """f(x) = scale int a activation(<w, x> + b) rho(da, dw, db).

    A point is (a, w, b), without a unless it is `trained`, and without b unless there is a `bias`.
    `sphere` holds w to length 1, and `rate` is how many times as fast as w the outer weights learn.
    """

    activation: Activation
    _: KW_ONLY
    trained: bool = False
    sphere: bool = False
    rate: float = 1.0
    bias: bool = False
    scale: float = 1.0
    paired: bool = False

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
        return _with_ones(X) if self.bias else X, self.coding.targets(labels, name)

    def fastest_rate(self, X: Any, points: Array, batch: float) -> tuple[float, float]:
        """From bounds on the tangent kernel. The usual value is that of standardised inputs."""
        layer, slopes = self.layer, self.activation.derivative(np.linspace(-2, 2, 41))
        some, steep = points[:: 1 + len(points) // 256], max(1.0, float(np.abs(slopes).max())) ** 2
        way, first, second = np.ones(layer.dim), X[::2], X[1::2]
        for _ in range(8):  # One half finds the widest direction, and the other measures it.
            way = first.T @ (first @ way)
            way /= np.linalg.norm(way) + 1e-300
        square, widest = (X * X).sum() / X.shape[0], np.mean((second @ way) ** 2)
        outer = np.mean(layer.outer_weights(some) ** 2)
        features = self.trained * self.rate * np.mean(layer.features(X, some) ** 2)
        inner = max(outer, 1.0) * max(square * steep / batch, widest, square / layer.dim)
        return max(inner, np.nan_to_num(features)), max(layer.dim * steep / batch, 1.0)

    def require_width(self, n: int | None) -> None:
        if self.paired and n and n % 2:
            raise Unsuitable(f"Paired neurons need an even n, but it is {n}. Use n={n + 1}.")


def _with_ones(X: Any) -> Any:
    if not is_sparse(X):
        return np.column_stack([X, np.ones(len(X))])
    from scipy.sparse import hstack

    return hstack([X, np.ones((X.shape[0], 1))], format="csr")
