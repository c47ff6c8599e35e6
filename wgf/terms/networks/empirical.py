"""A network's risk on a fixed sample, at O(nmd)."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import spans
from wgf.kernels.base import Field
from wgf.kernels.losses import LOSSES, row_slopes
from wgf.kernels.own_loss import OwnLoss
from wgf.kernels.sample import Sample
from wgf.layer import Layer
from wgf.terms.functional import Functional

#: Among so many rows, the jump that one row's kink gives to the force is small.
_MANY_ROWS = 500
#: A sketch has so many rows, and is made of a sample with more inputs in all than the second.
_SKETCH, _LARGE = 128, 2**19


def _rows(w: Array) -> Array:
    return w.reshape(len(w), -1)


class Batch(NamedTuple):
    """Inputs, and targets with shape (n, K). The rows' `shares` have the mean 1, or are all 1."""

    X: Any
    targets: Array
    shares: Array | None = None

    def part(self, rows: slice) -> "Batch":
        """Some of the rows."""
        return Batch(*(None if values is None else values[rows] for values in self))  # type: ignore[arg-type]

    def loss(self, loss: str | OwnLoss, rows: slice, f: Array) -> tuple[float, Array]:
        """What these rows add to the mean loss, and its gradient in their outputs f."""
        y = np.ascontiguousarray(self.targets[rows])
        if isinstance(loss, OwnLoss):
            values, slopes = loss.values(f, y), loss.slopes(f, y)
        else:
            row_slopes(LOSSES.index(loss), slopes := f.copy(), y, values := np.empty(len(y)))
        shares = (np.ones(len(y)) if self.shares is None else self.shares[rows]) / len(self.targets)
        return float(np.einsum("i,i", shares, values)), slopes * shares[:, None]


class OnSample(Functional):
    """The mean over a batch of loss(f(x), y), plus `floor`, where f is linear in the measure.

    With the square loss, V(w) = -mean(y f_w) and U(w, w') = mean(f_w f_w'), where f_w is the output
    of one neuron. `smooth` says whether that has a continuous gradient.
    """

    def __init__(self, batch: Batch, loss: str | OwnLoss, smooth: bool, floor: float) -> None:
        self.batch, self.loss, (_, targets, shares) = batch, loss, batch
        self.convex, self.quadratic = isinstance(loss, str), loss == "square"
        self.smooth = smooth and getattr(loss, "smooth", loss != "hinge")
        self.nearly_smooth = len(targets) >= _MANY_ROWS
        # Other losses tend to 0 as margins grow, and a constant would cost them their digits.
        squares = targets**2 if shares is None else targets**2 * shares[:, None]
        self.at_zero = float(np.sum(squares)) / (2 * len(targets)) if self.quadratic else 0.0
        self.constant = self.magnitude = self.at_zero + floor
        if loss == "exponential":
            self.pitfall = (
                "The exponential loss overflows where a margin y f is below -700. Standardise X, "
                'start from smaller weights, or use loss="logistic".'
            )
        elif isinstance(loss, OwnLoss):
            self.pitfall = "Check that your loss is finite for every real f."

    @abstractmethod
    def _products(self, X: Any, shares: Array | None, points: Array, others: Array) -> Array:
        """The sum over these rows of f_w f_w'."""

    def V(self, points: Array) -> Array:
        self._require_quadratic()
        return self.field(points[:1], np.zeros(1), points).values

    def U(self, points: Array, others: Array) -> Array:
        self._require_quadratic()
        total, count = np.zeros((len(points), len(others))), len(self.batch.targets)
        for X, _, shares in map(self.batch.part, spans(count, 512)):
            total += self._products(X, shares, points, others)
        return total / count

    def _require_quadratic(self) -> None:
        if not self.quadratic:
            raise ValueError(
                "V and U exist only for a risk that is quadratic in the measure, as with the "
                f"square loss, but this network has the {getattr(self.loss, 'name', self.loss)} "
                "loss. problem.potential(points, measure) gives the first variation of any risk."
            )


class Empirical(OnSample):
    """That of a layer.

    `value` and `field` also take neurons (a, w) with K outer weights, and for K above 1 the sources
    must be such. `sample` has the compiled sums, which take dense inputs and a loss with a name.
    """

    def __init__(self, batch: Batch, layer: Layer, loss: str | OwnLoss, floor: float = 0.0) -> None:
        super().__init__(batch, loss, not len(layer.activation.kinks), floor)
        self.layer = layer
        self.sample: Any = None
        if isinstance(loss, str) and isinstance(batch.X, np.ndarray):
            self.sample = Sample(*batch, layer.activation, loss)
        self.jitter = 1e-15 * layer.scale * (layer.scale > 1)  # Paired neurons cancel in f.

    def _loss(self, rows: slice, f: Array) -> tuple[float, Array]:
        return self.batch.loss(self.loss, rows, f)

    def value(self, sources: Array, weights: Array) -> float:
        loss = math.nan
        if self.sample is not None:
            loss = self.sample.mean_loss(_rows(sources), self.layer.scale * weights)
        if math.isnan(loss):  # The compiled sums also give that beyond the activation's table.
            with np.errstate(all="ignore"):
                loss = self._loss(slice(None), self.layer.outputs(self.batch.X, sources, weights))[
                    0
                ]
        return loss - self.at_zero

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        at, scale, loss = None if points is None else _rows(points), self.layer.scale, math.nan
        if self.sample is not None:
            loss, psi, gradient = self.sample.field(_rows(sources), scale * weights, at)
            if scale != 1:
                psi, gradient = scale * psi, scale * gradient
        if math.isnan(loss):
            loss, psi, gradient = self._by_the_layer(_rows(sources), weights, at)
        shape = (sources if points is None else points).shape
        return Field(loss - self.at_zero, psi, gradient.reshape(shape))

    def _by_the_layer(self, sources: Array, weights: Array, points: Array | None) -> Field:
        """Psi is linear in a, so it comes from the gradient in a. Neurons with none get a = 1."""
        own = self.layer.split(sources if points is None else points)[0].shape[1]
        whole = lambda w: (
            w if self.layer.split(w)[0].size else np.pad(w, ((0, 0), (1, 0)), constant_values=1)
        )
        sources, points = whole(sources), None if points is None else whole(points)
        with np.errstate(all="ignore"):
            loss, gradient = self.layer.descend(self.batch.X, sources, weights, self._loss, points)
        a, pulls = (
            self.layer.split(x)[0] for x in (sources if points is None else points, gradient)
        )
        return Field(
            loss, np.einsum("jk,jk->j", a, pulls), gradient if own else gradient[:, 1:].copy()
        )

    def sketched(self) -> "Empirical":
        count = len(self.batch.targets)
        large = count > 4 * _SKETCH and count * self.batch.X.shape[1] > _LARGE
        return self._sketch if large else self

    @cached_property
    def _sketch(self) -> "Empirical":
        rows = slice(None, None, len(self.batch.targets) // _SKETCH)
        return Empirical(self.batch.part(rows), self.layer, self.loss)

    def _products(self, X: Any, shares: Array | None, points: Array, others: Array) -> Array:
        mine, theirs = (self.layer.features(X, w) for w in (points, others))
        return self.layer.scale**2 * ((mine.T if shares is None else mine.T * shares) @ theirs)
