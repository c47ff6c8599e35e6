"""From the flow's velocity on a batch to the direction of a step.

An optimiser knows nothing of the network. Its `memory` has `slots` arrays of the velocity's shape,
which start at 0. `direction` may write to both, and `count` is the number of earlier steps.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import in_place_kernel


class HeavyBall(NamedTuple):
    """v <- momentum * v + velocity (Polyak, 1964). With no momentum it is plain descent."""

    momentum: float = 0.0

    @property
    def slots(self) -> int:
        return int(self.momentum > 0)

    def direction(self, velocity: Array, memory: Array, count: int) -> Array:
        if not self.momentum:
            return velocity
        memory[0] *= self.momentum
        memory[0] += velocity
        return memory[0]


class Moments(NamedTuple):
    """Adam: the mean of the velocity over the root of its mean square (Kingma and Ba, 2015)."""

    betas: tuple[float, float]
    eps: float

    @property
    def slots(self) -> int:
        return 2

    def direction(self, velocity: Array, memory: Array, count: int) -> Array:
        seen = tuple(1 - beta ** (count + 1) for beta in self.betas)
        flat = np.ravel(velocity)
        _adam(flat, memory[0].reshape(-1), memory[1].reshape(-1), self.betas, seen, self.eps)
        return flat.reshape(velocity.shape)


@in_place_kernel
def _adam(
    velocity: Array,
    mean: Array,
    square: Array,
    betas: tuple[float, float],
    seen: tuple[float, float],
    eps: float,
) -> None:
    for i in range(len(velocity)):
        mean[i] = betas[0] * mean[i] + (1 - betas[0]) * velocity[i]
        square[i] = betas[1] * square[i] + (1 - betas[1]) * velocity[i] ** 2
        velocity[i] = mean[i] / seen[0] / (np.sqrt(square[i] / seen[1]) + eps)


Optimiser = HeavyBall | Moments
