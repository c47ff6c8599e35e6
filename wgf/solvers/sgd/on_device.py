"""A run of SGD whose steps are taken on a device, with the same examples as on numba."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from wgf._base.checks import Array
from wgf.data import Samples
from wgf.kernels.device import descent
from wgf.kernels.device.neurons import Neuron
from wgf.solvers.sgd.descent import FARTHEST, Descent
from wgf.solvers.sgd.training import State
from wgf.terms.devices import sample_of

#: Steps are sent in lots of these lengths, each of which is compiled.
_LOTS = 256, 16, 1
#: The weights come back after this many steps at most.
_STRETCH = 2048


class DeviceDescent(Descent):
    """Examples come in `Descent`'s blocks, of `drawn` steps. A `block` here is many of those.

    The rows of a fixed sample are on the device already, so only their numbers are sent.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        assert self.flow.device is not None
        self.device, model, count = self.flow.device, self.model, len(self.weights)
        self.drawn, self.block = self.block, self.block * -(-_STRETCH // self.block)
        fixed = isinstance(model.data, Samples)
        self.sample = sample_of(self.flow.energy.risk_terms) if fixed else None
        self.dim, rate = model.data.dim + model.bias, model.rate if model.trained else 0.0
        self.rule = descent.Rule(
            model.coding.loss, rate, model.ridge / model.scale, model.data.dim * model.sphere
        )
        numbers = self.batch * (1 if fixed else self.dim)
        self.lots = [lot for lot in _LOTS if lot == 1 or lot * numbers <= 2**23]
        what = f"SGD with {count:,} neurons and a batch of {self.batch:,}"
        size = 6 * self.w.size + 4 * self.batch * (count + self.dim) + self.lots[0] * numbers
        self.device.require_room(size, what, "Use fewer, or a smaller batch.")

    def _draw(self, block: int) -> tuple[Array, ...]:
        """A block's inputs and targets, or the numbers of its rows, with a first axis of steps."""
        parts = (
            self.batches.block(block)[:2] if self.sample is None else (self.batches.rows(block),)
        )
        return tuple(part.reshape(self.drawn, self.batch, *part.shape[1:]) for part in parts)

    def _lots(self, first: int, sizes: Array) -> Iterator[tuple[Any, ...]]:
        """Inputs, targets, rows and step sizes. The next lot is drawn while the device works."""
        blocks: dict[int, tuple[Array, ...]] = {}
        while len(sizes):
            lot = next(lot for lot in self.lots if lot <= len(sizes))
            numbers = range(first // self.drawn, (first + lot - 1) // self.drawn + 1)
            blocks = {k: blocks.get(k) or self._draw(k) for k in numbers}
            parts = [np.concatenate(p)[first % self.drawn :][:lot] for p in zip(*blocks.values())]
            if self.sample is None:
                X, y = (part.reshape(lot * self.batch, -1) for part in parts)
                rows = np.arange(len(X)).reshape(lot, -1)
                yield X.astype(self.device.dtype, copy=False), y, rows, sizes[:lot]
            else:
                yield *self.sample.rows(), parts[0], sizes[:lot]
            first, sizes = first + lot, sizes[lot:]

    def _neuron(self, reach: float) -> Neuron | None:
        try:
            return Neuron.within(self.model.activation, reach)
        except ValueError:  # The neurons are further out than the activation can be tabulated.
            return None

    def _compiled(self, state: State, first: int, sizes: Array) -> State | None:
        a, w, reach = state
        while reach < FARTHEST and (neuron := self._neuron(reach)) is not None:
            with self.device.scope():
                state, weights = jax.device_put(
                    ((a, w[: self.dim], np.zeros(())), self.padded_weights)
                )
                for lot in self._lots(first, sizes / self.model.scale):
                    state = descent.steps(self.rule, neuron, state, weights, *lot)
                outer, inner, largest = jax.device_get(state)
            if not largest > neuron.reach:
                return outer.copy(), np.pad(inner, ((0, self.extra[1]), (0, 0))), reach
            reach *= 4  # Past the table's end all is wrong, so `largest` is no guide.
        return None
