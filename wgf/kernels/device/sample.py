"""A network's loss on a sample, and its gradient, in blocks of rows."""

from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from wgf._base.checks import Array
from wgf._base.device import Device
from wgf.kernels.base import Field
from wgf.kernels.device.neurons import Neuron, loss_and_slopes
from wgf.kernels.losses import LOSSES
from wgf.kernels.sample import Sample

#: Rows are sent once, and stay on a device for as long as their sample lives.
_SENT: WeakKeyDictionary[Sample, dict[Device, tuple[Any, Any]]] = WeakKeyDictionary()


def _split(neurons: Any, dim: int) -> tuple[Any, Any]:
    """The outer weights, which are 1 if a neuron has none, and the inner ones."""
    first = neurons.shape[1] - dim
    return neurons[:, :first] if first else jnp.ones((len(neurons), 1)), neurons[:, first:]


@partial(jax.jit, static_argnames=("loss", "blocks", "slopes"))
def _sums(
    neuron: Neuron,
    X: Any,
    y: Any,
    shares: Any,
    sources: Any,
    weights: Any,
    points: Any,
    loss: str,
    blocks: int,
    slopes: bool,
) -> tuple[Any, ...]:
    """The mean loss and the largest input; and with `slopes`, Psi and its gradient."""
    (count, dim), at = X.shape, sources if points is None else points
    height, (b, v), (a, w) = -(-count // blocks), _split(sources, dim), _split(at, dim)
    outer, v, own, w = (part.astype(X.dtype) for part in (weights[:, None] * b, v, a, w))

    def add(k: Any, totals: tuple[Any, ...]) -> tuple[Any, ...]:
        start = jnp.minimum(k * height, count - height)  # The last block overlaps the one before.
        x, targets, fresh = (jax.lax.dynamic_slice_in_dim(v, start, height) for v in (X, y, shares))
        fresh = fresh * (start + jnp.arange(height) >= k * height)
        value, slope, largest = neuron(x @ v.T)
        losses, r = loss_and_slopes(loss, value @ outer, targets)
        total, largest = totals[0] + losses @ fresh, jnp.maximum(totals[1], largest)
        if not slopes:
            return total, largest
        if points is not None:
            value, slope, theirs = neuron(x @ w.T)
            largest = jnp.maximum(largest, theirs)
        r = (r * fresh[:, None]).astype(X.dtype)
        return total, largest, totals[2] + value.T @ r, totals[3] + signal(r, own, slope).T @ x

    zeros = tuple(map(jnp.zeros, [(), (), a.shape, w.shape][: 4 if slopes else 2]))
    total, largest, *sums = jax.lax.fori_loop(0, blocks, add, zeros)
    if not slopes:
        return total / count, largest
    gradient = jnp.hstack(sums) if at.shape[1] > dim else sums[1]
    return total / count, largest, (a * sums[0]).sum(1) / count, gradient / count


def signal(r: Any, a: Any, slope: Any) -> Any:
    """The loss's derivative in each neuron's input, from its slopes r and the outer weights."""
    return r @ a.T * slope


class DeviceSample:
    """What a `Sample` offers, on a device."""

    def __init__(self, host: Sample, device: Device) -> None:
        self.host, self.device = host, device
        if device not in _SENT.get(host, {}):
            rows, size = len(host.targets), host.X.size / (1 + device.single) + host.targets.size
            remedy = "Use fewer rows" + ', or precision="single"' * (not device.single) + "."
            device.require_room(size, f"A sample of {rows:,} rows of {host.dim:,} inputs", remedy)

    def rows(self) -> tuple[Any, Any]:
        """The inputs and the targets, on the device. Call it in the device's scope."""
        host, sent = self.host, _SENT.setdefault(self.host, {})
        if self.device not in sent:
            X = np.ascontiguousarray(host.X[: len(host.targets), : host.dim], self.device.dtype)
            sent[self.device] = jax.device_put(X), jax.device_put(host.targets)
        return sent[self.device]

    def mean_loss(self, sources: Array, weights: Array) -> float:
        return self._sums(sources, weights, None, False).energy

    def field(self, sources: Array, weights: Array, points: Array | None) -> Field:
        return self._sums(sources, weights, points, True)

    def _sums(self, sources: Array, weights: Array, points: Array | None, slopes: bool) -> Field:
        device, at, reach = self.device, sources if points is None else points, 0.0
        width, count = max(len(sources), len(at)), len(self.host.targets)
        device.require_room(6 * width * at.shape[1], f"A sum over {width:,} neurons", "Use fewer.")
        # A block needs some tens of rows for its products to be fast, unless it would not fit.
        height = max(device.block // width, min(32, at.shape[1]))
        plan = LOSSES[self.host.loss], -(-count // height), slopes
        while (neuron := Neuron.within(self.host.activation, reach)) is not None:
            with device.scope():
                found = _sums(
                    neuron, *self.rows(), self.host.shares, sources, weights, points, *plan
                )
                loss, reach, *field = jax.device_get(found)
            if not reach > neuron.reach:
                return Field(float(loss), *map(np.array, field or ((), ())))
        return Field(np.nan, np.full(len(at), np.nan), np.full(at.shape, np.nan))
