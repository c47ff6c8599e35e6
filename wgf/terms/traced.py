"""A user's `Term` that is written with JAX: its exact gradient, and its variation if it has none.

The variation at a point is the derivative of the value in the weight of one more atom there, at the
weight 0. The arguments that follow the weights are the time, if there is one.
"""

from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.tracing import Traced, number

#: Points at which a variation is wanted join the measure so many at a time.
_GUESTS = 256


def _value(jax: Any, f: Any, *measure: Any) -> Any:
    return [number(f(*measure))]


def _at_the_atoms(jax: Any, f: Any, *measure: Any) -> Any:
    value, (pulls, psi) = jax.value_and_grad(lambda *m: number(f(*m)), (0, 1))(*measure)
    return value, psi, (pulls.T / measure[1]).T


def _derived(jax: Any, f: Any, at: Any, points: Any, weights: Any, *when: Any) -> Any:
    join = jax.numpy.concatenate
    with_guests = lambda shares: number(f(join([points, at]), join([weights, shares]), *when))
    return [jax.grad(with_guests)(jax.numpy.zeros(len(at), weights.dtype))]


def _given(jax: Any, f: Any, at: Any, *measure: Any) -> Any:
    return [f(at, *measure) + jax.numpy.zeros(len(at), at.dtype)]


def _derived_gradient(jax: Any, f: Any, at: Any, *measure: Any) -> Any:
    return [jax.grad(lambda x: _derived(jax, f, x, *measure)[0].sum())(at)]


def _given_gradient(jax: Any, f: Any, at: Any, *measure: Any) -> Any:
    return [jax.grad(lambda x: _given(jax, f, x, *measure)[0].sum())(at)]


class TracedValue(Traced):
    """A term's `value`, and all that follows from it."""

    def value(self, *measure: Any) -> Array:
        return self.run(_value, *measure)[0]

    def variation(self, at: Array, *measure: Any) -> Array:
        if at is measure[0]:
            return self.run(_at_the_atoms, *measure)[1]
        return self.by_rows(_derived, [at], *measure, most=_GUESTS)[0]

    def gradient(self, at: Array, *measure: Any) -> Array:
        """At the atoms themselves it is the value's gradient over their weights."""
        if at is measure[0] and np.min(measure[1]) > (1e-20 if self.device.single else 1e-200):
            return self.run(_at_the_atoms, *measure)[2]
        return self.by_rows(_derived_gradient, [at], *measure, most=_GUESTS)[0]


class TracedVariation(Traced):
    """A term's own `variation`."""

    def _most(self, points: Array) -> int:
        return int(np.clip(4 * self.device.block // points.size, 16, 2**14))

    def variation(self, at: Array, *measure: Any) -> Array:
        return self.by_rows(_given, [at], *measure, most=self._most(measure[0]))[0]

    def gradient(self, at: Array, *measure: Any) -> Array:
        return self.by_rows(_given_gradient, [at], *measure, most=self._most(measure[0]))[0]
