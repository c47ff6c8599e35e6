"""The one model of a two-layer network: its outputs, its gradient and its tangent kernel.

f(x) = scale * the sum over neurons of weight * a * activation(<w, x> + b). A neuron is a row
(a, w, b), whose a has an entry for each of K outputs. If it has none, a = 1.

Inputs are arrays or sparse matrices of shape (n, d), and outputs have shape (n, K). The compiled
sums of `kernels/sample.py` and of SGD are fast paths of this.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import run_tasks, serial_blas, spans
from wgf.activations.activation import Activation

#: From some rows and the outputs there, their loss and its gradient in those outputs.
Loss = Callable[[slice, Array], tuple[float, Array]]
#: A task has at least so many multiplications, and a block of rows at most so many features.
_TASK, _FEATURES = 2**23, 2**20


@dataclass(frozen=True, eq=False)
class Layer:
    """All that the model is apart from its neurons."""

    activation: Activation
    dim: int
    _: KW_ONLY
    bias: bool = False
    scale: float = 1.0

    def split(self, neurons: Array) -> tuple[Array, Array, Array]:
        """Views of a, w and b. The first and the last may have no columns."""
        rows = neurons.reshape(len(neurons), -1)
        first = rows.shape[1] - self.dim - self.bias
        return rows[:, :first], rows[:, first : first + self.dim], rows[:, first + self.dim :]

    def outer_weights(self, neurons: Array) -> Array:
        """a, with shape (m, K)."""
        a = self.split(neurons)[0]
        return a if a.size else np.ones((len(a), 1))

    def inputs(self, X: Any, neurons: Array) -> Array:
        """<w, x> + b, with shape (n, m)."""
        _, w, b = self.split(neurons)
        z = X @ w.T
        return z + b.T if self.bias else z

    def features(self, X: Any, neurons: Array) -> Array:
        """The activation of those."""
        with np.errstate(all="ignore"):
            return self.activation(self.inputs(X, neurons))

    def outputs(self, X: Any, neurons: Array, weights: Array) -> Array:
        """f at each row."""
        outer = self.scale * weights[:, None] * self.outer_weights(neurons)
        # A matrix product needs some tens of rows to be fast, unless they would fill the memory.
        height = max(
            2**13 // len(neurons), min(max(64, self.dim // 2), _FEATURES // len(neurons)), 1
        )
        with serial_blas():
            block = lambda rows: self.features(X[rows], neurons) @ outer
            return np.concatenate(run_tasks(block, spans(X.shape[0], height)))

    def parts(self, rows: int, neurons: int) -> list[slice]:
        """The neurons of each task, for so many rows at a time."""
        tasks = 2 ** int(np.log2(np.clip(rows * neurons * (self.dim + 16) / _TASK, 1, 8)))
        return spans(neurons, max(-(-neurons // tasks), 64))

    def descend(
        self, X: Any, neurons: Array, weights: Array, loss: Loss, at: Array | None = None
    ) -> tuple[float, Array]:
        """The loss summed over the rows, and the gradient of its first variation.

        That is taken `at` other neurons, or else at the network's own, and has their shape.
        """
        others, total = neurons if at is None else at, 0.0
        gradient = np.zeros(others.shape)
        with serial_blas():
            for rows in spans(X.shape[0], max(_FEATURES // max(len(neurons), len(others)), 1)):
                linear = self.linearised(block := X[rows], neurons)
                value, slopes = loss(rows, outputs_of(linear, weights))
                total += value

                def add(task: tuple[slice, Jacobian], slopes: Array = slopes) -> None:
                    gradient[task[0]] += task[1].pull(slopes)

                run_tasks(add, linear if at is None else self.linearised(block, at))
        return total, gradient

    def linearised(self, X: Any, neurons: Array) -> "list[tuple[slice, Jacobian]]":
        """The `Jacobian` of each of the `parts`."""
        parts = self.parts(X.shape[0], len(neurons))
        return run_tasks(lambda part: (part, Jacobian(self, X, neurons[part])), parts)

    def kernel(
        self, X: Any, Z: Any, neurons: Array, weights: Array, outer_rate: float, unit: bool
    ) -> Array:
        """The mean over neurons of the product of two gradients, with shape (n, K, n', K).

        The part in a is multiplied by `outer_rate`. For `unit` neurons, that in w is tangent to
        the sphere. It does not depend on the scale, whose square is in the metric.
        """
        a, (own, w, _) = self.outer_weights(neurons), self.split(neurons)
        inner, count = X @ Z.T, a.shape[1]
        inner = (inner.toarray() if hasattr(inner, "toarray") else inner) + self.bias
        found = np.zeros((X.shape[0], count, Z.shape[0], count))
        for part in spans(len(a), max(2**22 // (count * max(inner.shape)), 1)):
            left, right = (Jacobian(self, rows, neurons[part]) for rows in (X, Z))
            roots = np.sqrt(weights[part])
            each = roots * a[part].T
            found += _paired(left.slopes, right.slopes, each) * inner[:, None, :, None]
            if unit:
                along = left.slopes * (X @ w[part].T), right.slopes * (Z @ w[part].T)
                found -= _paired(*along, each)
            shared = outer_rate * (left.values * roots) @ (right.values * roots).T
            for k in range(own.shape[1]):
                found[:, k, :, k] += shared
        return found


def _paired(first: Array, second: Array, each: Array) -> Array:
    """The sum over j of first[i, j] each[k, j] second[l, j] each[m, j], at [i, k, l, m]."""
    left, right = ((x[:, None] * each).reshape(-1, x.shape[1]) for x in (first, second))
    return (left @ right.T).reshape(len(first), len(each), len(second), len(each))


def outputs_of(parts: "list[tuple[slice, Jacobian]]", weights: Array) -> Array:
    """f, from `Layer.linearised`."""
    return reduce(np.add, (jacobian.outputs(weights[part]) for part, jacobian in parts))


class Jacobian:
    """The outputs at the rows of X, and their derivative in some neurons."""

    def __init__(self, layer: Layer, X: Any, neurons: Array) -> None:
        self.layer, self.X, self.shape = layer, X, neurons.shape
        self.outer = layer.scale * layer.outer_weights(neurons)
        with np.errstate(all="ignore"):
            self.values, self.slopes = layer.activation.with_derivative(layer.inputs(X, neurons))

    def outputs(self, weights: Array) -> Array:
        """What these neurons add to f."""
        return self.values @ (weights[:, None] * self.outer)

    def push(self, weights: Array, change: Array) -> Array:
        """What a small change of the neurons adds to it."""
        layer, shares = self.layer, weights[:, None]
        moved = (self.slopes * layer.inputs(self.X, change)) @ (shares * self.outer)
        a = layer.split(change)[0]
        return moved + self.values @ (layer.scale * shares * a) if a.size else moved

    def pull(self, slopes: Array) -> Array:
        """The transpose of `push`, for unit weights: from `slopes` in f to a gradient."""
        gradient = np.empty(self.shape)
        (a, w, b), signal = self.layer.split(gradient), slopes @ self.outer.T
        signal *= self.slopes
        if isinstance(self.X, np.ndarray):
            np.matmul(signal.T, self.X, out=w)
        else:
            w[:] = signal.T @ self.X
        if a.size:
            a[:] = self.values.T @ (self.layer.scale * slopes)
        if b.size:
            b[:, 0] = signal.sum(0)
        return gradient
