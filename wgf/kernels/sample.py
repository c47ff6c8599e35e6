"""A network's loss on a sample, and its gradient, in one pass over the rows.

A block of rows takes a matrix product for the neurons' inputs. The activation, the loss and its
slope are applied while those are in cache, and a second product adds to the gradient. Neurons are
stored in panels of shape (d, PANEL), as the products read them.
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
from wgf.kernels.losses import LOSSES, to_slopes
from wgf.kernels.neurons import RAYS, Compiled, activate, compiled
from wgf.special.activations import Activation
from wgf.special.piecewise import Unresolved

#: A task has about this many multiplications, counting 16 for an activation.
_TASK = 2.4e7
#: The rows in a block.
_HEIGHT = 32
#: An input beyond this size has diverged, and no table is made for it.
_FARTHEST = 1e12


class Sums(NamedTuple):
    """With r the loss's slope at each row: the mean loss, and two means for each neuron.

    They are that of r sigma(<w, x>), with shape (m, K), and the gradient in w of its product with
    the neuron's outer weights.
    """

    loss: float
    correlations: Array
    gradient: Array


class _Neurons(NamedTuple):
    """Inner weights in panels, and outer ones with shape (K, m), or (0, m) if they are all 1."""

    panels: Array
    outer: Array


_NONE = _Neurons(np.empty((0, 0, 0)), np.empty((0, 0)))


@in_place_kernel
def _pack(w: Array, panels: Array) -> None:
    for j in range(len(panels) * PANEL):
        panel, column = panels[j // PANEL], j % PANEL
        for k in range(w.shape[1]):
            panel[k, column] = w[j, k] if j < len(w) else 0.0


@in_place_kernel
def _mean_of_parts(sums: Array, parts: Array, count: int, correlations: Array, out: Array) -> None:
    """Add up the tasks' totals over `count` rows, into a row for each neuron."""
    for k in range(sums.shape[1]):
        for part in range(1, len(sums)):
            for j in range(len(out)):
                sums[0, k, j] += sums[part, k, j]
        for j in range(len(out)):
            correlations[j, k] = sums[0, k, j] * (1 / count)
    for p in range(parts.shape[1]):
        total = parts[0, p]
        for part in range(1, len(parts)):
            for k in range(len(total)):
                for j in range(PANEL):
                    total[k, j] += parts[part, p, k, j]
        for j in range(min(PANEL, len(out) - p * PANEL)):
            for k in range(out.shape[1]):
                out[p * PANEL + j, k] = total[k, j] * (1 / count)


@helper
def _row_of_rays(
    slopes: Array, loss: int, y: Array, outer: Array, r: Array, z: Array, sums: Array
) -> float:
    """One row's loss, for a ReLU and one output. It adds to `sums`, and turns z into r sigma'(z).

    Such an activation costs less to find twice than to store.
    """
    below, above, f = slopes[0], slopes[1], 0.0
    for j in range(len(outer)):
        f += outer[j] * z[j] * (above if z[j] > 0 else below)
    r[0] = f
    total = to_slopes(loss, r, y)
    below, above = r[0] * below, r[0] * above
    for j in range(len(sums)):
        rise = above if z[j] > 0 else below
        sums[j] += rise * z[j]
        z[j] = rise
    return total


@in_place_kernel
def _rows(
    activation: Compiled,
    loss: int,
    X: Array,
    y: Array,
    network: _Neurons,
    at: _Neurons,
    apart: bool,
    work: Array,
    spare: Array,
    correlations: Array,
    gradient: Array,
) -> tuple[float, bool]:
    """Add up the `Sums` of these rows at the neurons `at`, which are the network's unless `apart`.

    The `gradient` is in panels. Returns the loss, and whether the activation reached every input.
    """
    use_all_lanes()
    z, signal = work[0], work[-1]
    count, wanted, height = network.outer.shape[1], correlations.shape[1], len(z)
    value, slope, r, total = spare[0], spare[1], spare[2, : y.shape[1]], 0.0
    rays = activation.kind == RAYS and len(r) == 1 and not (apart or len(at.outer))
    for start in range(0, len(y), height):
        block = X[start : start + height, :]
        for side in range(1 + apart):
            panels = at.panels if side else network.panels
            for p in range(len(panels)):
                out = work[side, : len(block), p * PANEL : (p + 1) * PANEL]
                multiply(block[:, : panels.shape[1]], panels[p][:, :], out, False)
        for i in range(min(height, len(y) - start)):
            if rays:
                outer, sums = network.outer[0], correlations[0]
                total += _row_of_rays(activation.numbers, loss, y[start + i], outer, r, z[i], sums)
                continue
            if not activate(activation, z[i], value[:count], slope):
                return total, False
            for k in range(len(r)):
                f, outer = 0.0, network.outer[k]
                for j in range(count):
                    f += outer[j] * value[j]
                r[k] = f
            total += to_slopes(loss, r, y[start + i])
            if apart and not activate(activation, signal[i], value[:wanted], slope):
                return total, False
            row = signal[i]
            for k in range(len(r)):
                residual, sums = r[k], correlations[k]
                if len(at.outer):
                    own, kept = at.outer[k], 1.0 if k else 0.0
                    for j in range(wanted):
                        sums[j] += residual * value[j]
                        row[j] = kept * row[j] + residual * own[j] * slope[j]
                else:
                    for j in range(wanted):
                        sums[j] += residual * value[j]
                        row[j] = residual * slope[j]
        for p in range(len(gradient)):
            columns = signal[: len(block), p * PANEL : (p + 1) * PANEL]
            multiply(block.T, columns, gradient[p][:, :], start > 0)
    return total, True


def _neurons(name: str, w: Array, outer: Array | None) -> _Neurons:
    panels = scratch(name, -(-len(w) // PANEL), w.shape[1], PANEL)
    _pack(w if w.flags.carray else w.copy(), panels)
    return _Neurons(panels, _NONE.outer if outer is None else outer.T.copy())


@lru_cache(64)
def _plan(rows: int, columns: int, width: int, large: bool) -> tuple[int, list[slice]]:
    """The rows in a block, and those of each task, for `width` neurons."""
    height = min(_HEIGHT, rows, ROWS * max(2**19 // width, 1))
    # Each task has a gradient of its own, so large ones are few.
    most = min(2 if large else 16, rows // height)
    parts = min(2 ** int(math.log2(1 + rows * width * (columns + 16) / _TASK)), most)
    return height, spans(rows, ROWS * -(-rows // (ROWS * parts)))


class Sample:
    """Inputs X, and targets with shape (n, K), under a loss."""

    def __init__(self, X: Array, targets: Array, activation: Activation, loss: str) -> None:
        self.X = np.ascontiguousarray(np.pad(X, [(0, -size % ROWS) for size in X.shape]))
        self.targets, self.activation = np.array(targets, np.float64, order="C"), activation
        self.loss = LOSSES.index(loss)

    def mean_loss(self, w: Array, outer: Array) -> float:
        """Of the network of neurons w, with shape (m, d), and `outer`, with shape (m, K)."""
        return self._sums(_neurons("network", w, outer), _NONE, False, 0)[0]

    def sums(self, w: Array, outer: Array, at: Array | None, a: Array | None) -> Sums:
        """For that network, at the neurons `at`, by default w. Their outer weights are a, or 1."""
        network, gradient = _neurons("network", w, outer), np.empty((w if at is None else at).shape)
        if at is None:
            own = _Neurons(network.panels, _NONE.outer if a is None else a.T.copy())
        else:
            own = _neurons("others", at, a)
        loss, sums, panels = self._sums(network, own, at is not None, len(gradient))
        correlations = np.empty((len(gradient), self.targets.shape[1]))
        _mean_of_parts(sums, panels, len(self.targets), correlations, gradient)
        return Sums(loss, correlations, gradient)

    def _sums(
        self, network: _Neurons, at: _Neurons, apart: bool, wanted: int
    ) -> tuple[float, Array, Array]:
        """The mean loss, and each task's totals of the correlations and of the gradient."""
        X, y, width = self.X, self.targets, PANEL * max(len(network.panels), len(at.panels))
        height, tasks = _plan(*X.shape, width, at.panels.size >= 2**21)
        sums = np.zeros((len(tasks), y.shape[1], wanted))
        gradients = scratch("gradients", len(tasks), len(at.panels), X.shape[1], PANEL)

        def task(number: int) -> float:
            reach, data = 0.0, (self.loss, X[tasks[number]], y[tasks[number]], network, at, apart)
            work = scratch("inputs", 1 + apart, height, width + 8)
            spare = scratch("values", 3, max(width, y.shape[1]))
            while (activation := self._within(reach)) is not None:
                total, done = _rows(activation, *data, work, spare, sums[number], gradients[number])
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
