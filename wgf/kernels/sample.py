"""A network's loss on a sample, and its gradient, in one pass over the rows.

A block of rows takes a matrix product for the neurons' inputs. The activation, the loss and its
slope are applied while those are in cache, and a second product adds to the gradient.

A neuron is a row (a, w), with an outer weight for each of K outputs, or else w alone with a = 1.
With r the loss's slope at a row x, its correlations are the K means of r sigma(<w, x>). Psi is
their product with a. Inner weights are packed in panels of shape (d, PANEL), as the products read.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, in_place_kernel
from wgf._base.products import PANEL, ROWS, multiply, use_all_lanes
from wgf._base.scratch import scratch
from wgf._base.threads import run_tasks, spans
from wgf.activations.activation import Activation
from wgf.kernels.base import Field
from wgf.kernels.losses import LOSSES, to_slopes
from wgf.kernels.neurons import RAYS, Compiled, activate, compiled
from wgf.numerics.piecewise import Unresolved

#: A task has about this many multiplications, counting 16 for an activation.
_TASK = 2.4e7
#: The rows in a block.
_HEIGHT = 32
#: An input beyond this size has diverged, and no table is made for it.
_FARTHEST = 1e12


class _Neurons(NamedTuple):
    """Inner weights in panels, and outer ones with shape (K, m), or none if they factor out."""

    panels: Array
    outer: Array


_NONE = _Neurons(np.empty((0, 0, 0)), np.empty((0, 0)))


@in_place_kernel
def _pack(neurons: Array, weights: Array, panels: Array, outer: Array) -> None:
    """Fill in the panels, and any rows of `outer` with a times the weights."""
    first = neurons.shape[1] - panels.shape[1]
    for j in range(len(panels) * PANEL):
        panel, column = panels[j // PANEL], j % PANEL
        for k in range(len(panel)):
            panel[k, column] = neurons[j, first + k] if j < len(neurons) else 0.0
    for k in range(len(outer)):
        for j in range(len(neurons)):
            outer[k, j] = weights[j] * neurons[j, k] if first else weights[j]


@in_place_kernel
def _unpack(
    neurons: Array, first: int, sums: Array, parts: Array, count: int, psi: Array, gradient: Array
) -> None:
    """Psi and its gradient, from the tasks' totals over `count` rows. w starts at `first`."""
    for part in range(1, len(sums)):
        for k in range(sums.shape[1]):
            for j in range(len(neurons)):
                sums[0, k, j] += sums[part, k, j]
        for p in range(parts.shape[1]):
            for k in range(parts.shape[2]):
                for j in range(PANEL):
                    parts[0, p, k, j] += parts[part, p, k, j]
    for j in range(len(neurons)):
        psi[j] = 0.0 if first else sums[0, 0, j] / count
        for k in range(first):
            gradient[j, k] = sums[0, k, j] / count
            psi[j] += neurons[j, k] * gradient[j, k]
        # Several outer weights are in the totals already. A single one factors out.
        factor, panel = (neurons[j, 0] if first == 1 else 1.0) / count, parts[0, j // PANEL]
        for k in range(gradient.shape[1] - first):
            gradient[j, first + k] = factor * panel[k, j % PANEL]


@helper
def _output_of_rays(slopes: Array, outer: Array, z: Array) -> float:
    """A row's output, for sigma(z) = z sigma'(z) with these two slopes. z becomes sigma'(z)."""
    below, above, f = slopes[0], slopes[1], 0.0
    for j in range(len(outer)):
        rise = above if z[j] > 0 else below
        f += outer[j] * z[j] * rise
        z[j] = rise
    return f


@helper
def _correlations_of_rays(panels: Array, gradient: Array, sums: Array) -> None:
    """By Euler's identity, each is the product of its gradient with w."""
    for j in range(len(sums)):
        w, rise, column = panels[j // PANEL], gradient[j // PANEL], j % PANEL
        for k in range(len(w)):
            sums[j] += w[k, column] * rise[k, column]


@in_place_kernel
def _rows(
    activation: Compiled,
    loss: int,
    X: Array,
    y: Array,
    shares: Array,
    network: _Neurons,
    at: _Neurons,
    apart: bool,
    work: Array,
    spare: Array,
    weighted: Array,
    correlations: Array,
    gradient: Array,
) -> tuple[float, bool]:
    """Add these rows to the totals of the neurons `at`, which are the network's unless `apart`.

    The `gradient` in w is in panels. Returns the loss, and whether the activation reached every
    input.
    """
    use_all_lanes()
    z, signal = work[0], work[-1]
    count, wanted, height = network.outer.shape[1], correlations.shape[1], len(z)
    value, slope, r, total = spare[0], spare[1], spare[2, : y.shape[1]], 0.0
    rays = activation.kind == RAYS and len(r) == 1 and not apart
    for start in range(0, len(y), height):
        block, rows = X[start : start + height, :], min(height, len(y) - start)
        for side in range(1 + apart):
            panels = at.panels if side else network.panels
            for p in range(len(panels)):
                out = work[side, : len(block), p * PANEL : (p + 1) * PANEL]
                multiply(block[:, : panels.shape[1]], panels[p][:, :], out, False)
        for i in range(rows):
            if rays:
                r[0] = _output_of_rays(activation.numbers, network.outer[0], z[i])
                total += shares[start + i] * to_slopes(loss, r, y[start + i])
                residual = shares[start + i] * r[0]
                for k in range(block.shape[1]):
                    weighted[i, k] = residual * block[i, k]
                continue
            if not activate(activation, z[i], value[:count], slope):
                return total, False
            for k in range(len(r)):
                f, outer = 0.0, network.outer[k]
                for j in range(count):
                    f += outer[j] * value[j]
                r[k] = f
            total += shares[start + i] * to_slopes(loss, r, y[start + i])
            if apart and not activate(activation, signal[i], value[:wanted], slope):
                return total, False
            row = signal[i]
            for k in range(len(r)):
                residual, sums = shares[start + i] * r[k], correlations[k]
                if len(at.outer):
                    own, kept = at.outer[k], 1.0 if k else 0.0
                    for j in range(wanted):
                        sums[j] += residual * value[j]
                        row[j] = kept * row[j] + residual * own[j] * slope[j]
                else:
                    for j in range(wanted):
                        sums[j] += residual * value[j]
                        row[j] = residual * slope[j]
        left = weighted[:rows, :] if rays else block[:rows, :]
        for p in range(len(gradient)):
            columns = signal[:rows, p * PANEL : (p + 1) * PANEL]
            multiply(left.T, columns, gradient[p][:, :], start > 0)
    if rays:
        _correlations_of_rays(at.panels, gradient, correlations[0])
    return total, True


def _plain(array: Array) -> Array:
    """Contiguous and writable, since any other kind would compile the kernels again."""
    return array if array.flags.carray else array.copy()


@lru_cache(64)
def _plan(rows: int, columns: int, width: int, large: bool) -> tuple[int, list[slice]]:
    """The rows in a block, and those of each task, for `width` neurons."""
    height = min(_HEIGHT, rows, ROWS * max(2**19 // width, 1))
    # Each task has a gradient of its own, so large ones are few.
    most = min(2 if large else 16, rows // height)
    parts = min(2 ** int(math.log2(1 + rows * width * (columns + 16) / _TASK)), most)
    return height, spans(rows, ROWS * -(-rows // (ROWS * parts)))


class Sample:
    """Inputs X, and targets with shape (n, K), under a loss. Any `shares` weigh the rows."""

    def __init__(
        self, X: Array, targets: Array, shares: Array | None, activation: Activation, loss: str
    ) -> None:
        self.X = np.ascontiguousarray(np.pad(X, [(0, -size % ROWS) for size in X.shape]))
        self.targets, self.activation = np.array(targets, np.float64, order="C"), activation
        self.shares = np.ones(len(X)) if shares is None else shares.copy()
        self.loss, self.dim = LOSSES.index(loss), X.shape[1]

    def mean_loss(self, sources: Array, weights: Array) -> float:
        """Of the network of these weighted neurons."""
        return self._sums(self._packed("network", sources, weights), _NONE, False, 0)[0]

    def field(self, sources: Array, weights: Array, points: Array | None) -> Field:
        """That mean loss, with its first variation at `points`, by default the sources."""
        network = self._packed("network", sources := _plain(sources), weights)
        if apart := points is not None:
            panels = self._packed("others", points := _plain(points), None).panels
        else:
            points, panels = sources, network.panels
        first = points.shape[1] - self.dim
        at = _Neurons(panels, points[:, :first].T.copy() if first > 1 else _NONE.outer)
        loss, sums, parts = self._sums(network, at, apart, len(points))
        psi, gradient = np.empty(len(points)), np.empty(points.shape)
        _unpack(points, first, sums, parts, len(self.targets), psi, gradient)
        return Field(loss, psi, gradient)

    def _packed(self, name: str, neurons: Array, weights: Array | None) -> _Neurons:
        panels = scratch(name, -(-len(neurons) // PANEL), self.dim, PANEL)
        outer = np.empty((0 if weights is None else self.targets.shape[1], len(neurons)))
        _pack(_plain(neurons), np.empty(0) if weights is None else _plain(weights), panels, outer)
        return _Neurons(panels, outer)

    def _sums(
        self, network: _Neurons, at: _Neurons, apart: bool, wanted: int
    ) -> tuple[float, Array, Array]:
        """The mean loss, and each task's totals of the correlations and of the gradient."""
        X, y, width = self.X, self.targets, PANEL * max(len(network.panels), len(at.panels))
        height, tasks = _plan(*X.shape, width, at.panels.size >= 2**21)
        sums = np.zeros((len(tasks), y.shape[1], wanted))
        gradients = scratch("gradients", len(tasks), len(at.panels), X.shape[1], PANEL)

        def task(number: int) -> float:
            reach, rows = 0.0, tasks[number]
            data = self.loss, X[rows], y[rows], self.shares[rows], network, at, apart
            work = scratch("inputs", 1 + apart, height, width + 8)
            spare = scratch("values", 3, max(width, y.shape[1]))
            room = work, spare, scratch("weighted", height, X.shape[1])
            while (activation := self._within(reach)) is not None:
                total, done = _rows(activation, *data, *room, sums[number], gradients[number])
                if done:
                    return total
                reach, sums[number] = 2 * activation.reach, 0.0
            gradients[number] = sums[number] = np.nan
            return np.nan

        return sum(run_tasks(task, range(len(tasks)))) / len(y), sums, gradients

    def _within(self, reach: float) -> Compiled | None:
        """The activation out to `reach`, or None if the neurons have diverged."""
        if not reach:
            return compiled(self.activation)
        try:
            with np.errstate(all="ignore"):
                return compiled(self.activation, reach) if reach < _FARTHEST else None
        except Unresolved:
            if self.activation.known is None:
                raise
            return None
