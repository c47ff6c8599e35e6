"""The loss on a sample of an ensemble of a user's units."""

from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.device import Device
from wgf.kernels.base import Field
from wgf.kernels.own_loss import OwnLoss
from wgf.kernels.units import Units
from wgf.terms.networks.empirical import Batch, OnSample


class OfUnits(OnSample):
    """`smooth` says whether a unit has a continuous gradient."""

    def __init__(
        self, batch: Batch, units: Units, smooth: bool, loss: str | OwnLoss, floor: float = 0.0
    ) -> None:
        super().__init__(batch, loss, smooth, floor)
        self.traced = units
        self.pitfall = self.pitfall or "Check that the unit and its gradient are finite there."
        self._sent: dict[Device, tuple[Any, ...]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sent": {}}

    def __copy__(self) -> "OfUnits":
        """A copy on a device shares the rows that have been sent."""
        other = object.__new__(OfUnits)
        vars(other).update(vars(self))
        return other

    def _rows(self) -> tuple[Any, ...]:
        """The inputs, the targets and the rows' shares, which stay on the device."""
        device, (X, targets, shares) = self.traced.device, self.batch
        if device not in self._sent:
            what = f"A sample of {len(X):,} rows of {X.shape[1]:,} inputs"
            device.require_room(
                X.size / (1 + device.single) + targets.size, what, "Use fewer rows."
            )
            shares = (np.ones(len(X)) if shares is None else shares) / len(X)
            self._sent[device] = device.sent((X.astype(device.dtype, copy=False), targets, shares))
        return self._sent[device]

    def _loss(self, sources: Array, weights: Array) -> tuple[float, Array]:
        with np.errstate(all="ignore"):
            f = self.traced.outputs(self._rows()[0], sources, weights)
            return self.batch.loss(self.loss, slice(None), f)

    def value(self, sources: Array, weights: Array) -> float:
        return self._loss(sources, weights)[0] - self.at_zero

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        at = sources if points is None else points
        loss: Any
        if points is None and isinstance(self.loss, str):
            loss, psi, gradient = self.traced.descend(self._rows(), self.loss, sources, weights)
        else:
            loss, slopes = self._loss(sources, weights)
            psi, gradient = self.traced.pull(self._rows()[0], slopes, at)
        return Field(float(loss) - self.at_zero, psi, gradient.reshape(at.shape))

    def _products(self, X: Any, shares: Array | None, points: Array, others: Array) -> Array:
        mine, theirs = (np.atleast_3d(self.traced.features(X, w)) for w in (points, others))
        return np.tensordot(
            mine if shares is None else mine * shares[:, None, None], theirs, ((0, 2), (0, 2))
        )
