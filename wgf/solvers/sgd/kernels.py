"""Compiled SGD steps.

The outer weights a have shape (K, m) and the inner ones (d, m), so that neurons are innermost.
Inputs have shape (steps, batch, d), and targets (steps, batch, K). A kernel returns new weights,
and how many steps were done before the activation's table ran out. It works on copies, since
numba's arrays, unlike NumPy's, are aligned for vectors.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel
from wgf._base.products import multiply
from wgf.kernels.losses import to_slopes
from wgf.kernels.neurons import Compiled, activate

#: Single examples go in groups of this many.
GROUP = 12


class Rule(NamedTuple):
    """The update's constants."""

    sizes: Array  # Of each step.
    loss: int  # Its place in LOSSES.
    outer_rate: float  # 0 if a is fixed.
    ridge: float
    units: int  # This many first rows of w are held to length 1.


@kernel
def single_steps(
    rule: Rule, activation: Compiled, outer: Array, w: Array, weights: Array, X: Array, y: Array
) -> tuple[Array, Array, int]:
    """One example a step, and one output. m and d are multiples of the vector width.

    Each step is exact, but w is written only once in a group: until then a neuron is
    scale * (w + the sum of updates[k] * x[k]), which turns the work into two matrix products.
    """
    outer, w, m, shrinks = outer.copy(), w.copy(), len(weights), rule.units > 0 or rule.ridge > 0
    a = outer[0]
    z, updates = np.empty((GROUP, m)), np.zeros((GROUP, m))
    scale, overlaps, output = np.ones(m), np.empty(GROUP), np.empty(1)
    value, slope, inputs = np.empty(m), np.empty(m), np.zeros((GROUP, len(w)))
    for start in range(0, len(y), GROUP):
        count = min(GROUP, len(y) - start)
        for n in range(count):
            for k in range(X.shape[2]):
                inputs[n, k] = X[start + n, 0, k]
        multiply(inputs[:, :], w[:, :], z[:, :], False)
        for n in range(count):
            now, update, square, step = z[n], updates[n], 0.0, rule.sizes[start + n]
            overlaps[:] = 0.0
            for k in range(n + 1):
                square = 0.0
                for j in range(len(w)):
                    square += inputs[n, j] * inputs[k, j]
                overlaps[k] = square if k < n else 0.0
            for k in range(0, n, 4):
                c0, c1, c2, c3 = overlaps[k], overlaps[k + 1], overlaps[k + 2], overlaps[k + 3]
                p0, p1, p2, p3 = updates[k], updates[k + 1], updates[k + 2], updates[k + 3]
                for i in range(m):
                    now[i] += c0 * p0[i] + c1 * p1[i] + c2 * p2[i] + c3 * p3[i]
            for i in range(m if shrinks else 0):
                now[i] *= scale[i]
            if not activate(activation, now, value, slope):
                return outer, w, start + n
            f = 0.0
            for i in range(m):
                f += weights[i] * a[i] * value[i]
            output[0] = f
            to_slopes(rule.loss, output, y[start + n, 0])
            residual = -output[0]
            for i in range(m):
                update[i] = step * residual * a[i] * slope[i]
            for i in range(m if rule.outer_rate else 0):
                a[i] += step * rule.outer_rate * (residual * value[i] - rule.ridge * a[i])
            if rule.units:
                for i in range(m):
                    kept = scale[i] * (1 - update[i] * now[i])
                    kept = kept if kept != 0 else 1e-17 * scale[i]
                    scale[i] = kept / np.sqrt(1 + update[i] ** 2 * (square - now[i] ** 2))
                    update[i] /= kept
            elif shrinks:
                for i in range(m):
                    scale[i] *= (1 - step * rule.ridge) or 1e-17
                    update[i] /= scale[i]
        multiply(inputs[:count].T, updates[:, :], w[:, :], True)
        for k in range(len(w) if shrinks else 0):
            for i in range(m):
                w[k, i] *= scale[i]
        scale[:] = 1.0
    return outer, w, len(y)


@kernel
def batch_steps(
    rule: Rule, activation: Compiled, a: Array, w: Array, weights: Array, X: Array, y: Array
) -> tuple[Array, Array, int]:
    """A batch a step, by matrix products."""
    a, w, m, batch = a.copy(), w.copy(), len(weights), X.shape[1]
    z, move, push = np.empty((batch, m)), np.empty(w.shape), np.empty(a.shape)
    value, slope, signal, residuals = np.empty(m), np.empty(m), np.empty(m), np.empty(len(a))
    for n in range(len(X)):
        np.dot(X[n], w, z)
        push[:] = 0.0
        for b in range(batch):
            if not activate(activation, z[b], value, slope):
                return a, w, n
            for k in range(len(a)):
                f = 0.0
                for i in range(m):
                    f += weights[i] * a[k, i] * value[i]
                residuals[k] = f
            to_slopes(rule.loss, residuals, y[n, b])
            signal[:] = 0.0
            for k in range(len(a)):
                residual = -residuals[k] * rule.sizes[n] / batch
                for i in range(m):
                    push[k, i] += residual * value[i]
                    signal[i] += residual * a[k, i]
            for i in range(m):
                z[b, i] = signal[i] * slope[i]
        np.dot(X[n].T, z, move)
        decay = rule.sizes[n] * rule.ridge
        for k in range(len(a)):
            for i in range(m):
                a[k, i] += rule.outer_rate * (push[k, i] - decay * a[k, i])
        for k in range(rule.units, len(w)):
            for i in range(m):
                w[k, i] += move[k, i] - decay * w[k, i]
        if rule.units:
            _on_the_sphere(w[: rule.units], move, value, slope)
    return a, w, len(X)


@kernel
def _on_the_sphere(w: Array, move: Array, along: Array, scale: Array) -> None:
    """Move each column of w by the tangent part of its move, and scale it to length 1."""
    along[:], scale[:] = 0.0, 0.0
    for k in range(len(w)):
        for i in range(len(along)):
            along[i] += move[k, i] * w[k, i]
    for k in range(len(w)):
        for i in range(len(along)):
            w[k, i] += move[k, i] - along[i] * w[k, i]
            scale[i] += w[k, i] ** 2
    for i in range(len(along)):
        scale[i] = 1 / np.sqrt(scale[i])
    for k in range(len(w)):
        for i in range(len(along)):
            w[k, i] *= scale[i]
