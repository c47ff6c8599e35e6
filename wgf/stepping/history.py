"""What the backward differentiation formulas (BDF) take from the last few steps.

With y the newest state and c_k what the steps before it added, newest first, the polynomial through
the last states is y + sum of w_k c_k a time dt later. And the state whose polynomial with them has
the slope f is y + sum of v_k c_k + tau f, where tau is the effective step.
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, in_place_kernel
from wgf.stepping.saved import Saved


@helper
def _age(sizes: Array, dt: float, back: int) -> float:
    """How long before the step's end lies the state that is so many steps `back`."""
    for j in range(back):
        dt += sizes[j]
    return dt


@helper
def fill_weights(sizes: Array, dt: float, states: int, implicit: bool, out: Array) -> float:
    """Fill in w for so many `states`, or v if `implicit`; and return tau.

    `sizes` are the last steps, newest first. For w, a negative dt is a time within them.
    """
    rate = 0.0
    for j in range(states):
        rate += 1 / _age(sizes, dt, j)
    for k in range(len(out)):
        out[k] = 0.0
    for j in range(states):
        age, lagrange = _age(sizes, dt, j), 1.0
        for k in range(states):
            if k != j:
                lagrange *= _age(sizes, dt, k) / (_age(sizes, dt, k) - age)
        for k in range(j):
            out[k] -= lagrange / (age * rate) if implicit else lagrange
    return 1 / rate


_fill_weights = in_place_kernel(fill_weights)


def weights(sizes: Array, dt: float, states: int, implicit: bool = False) -> tuple[Array, float]:
    """`fill_weights`, for Python."""
    out = np.empty(len(sizes))
    return out, _fill_weights(sizes, float(dt), states, implicit, out)


class History(Saved):
    """The last `depth` changes of an array, and the `sizes` of their steps. So many are `known`.

    They lie in a ring, so that a step copies none of them.
    """

    saved = ("changes", "sizes", "known", "newest")

    def __init__(self, shape: tuple[int, ...], depth: int) -> None:
        self.changes, self.sizes = np.zeros((depth, *shape)), np.ones(depth)
        self.depth, self.known, self.newest = depth, 0, 0

    def weights(self, dt: float, states: int, implicit: bool = False) -> tuple[Array, float]:
        """Those of the `changes` as they lie, and the effective step."""
        found, step = weights(self.sizes, dt, states, implicit)
        return np.concatenate((found[-self.newest :], found[: -self.newest])), step

    def combined(self, weights: Array) -> Array:
        """The sum of the changes with these weights."""
        return (weights @ self.changes.reshape(self.depth, -1)).reshape(self.changes.shape[1:])

    def push(self, change: Array, dt: float) -> None:
        """Add a step."""
        self.newest = (self.newest - 1) % self.depth
        self.changes[self.newest] = change
        self.sizes[1:], self.sizes[0] = self.sizes[:-1], dt
        self.known = min(self.known + 1, self.depth)
