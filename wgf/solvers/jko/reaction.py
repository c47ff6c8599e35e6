"""The Fisher-Rao half of a step with birth and death: new masses, at fixed positions.

They minimise F(m) + KL(m | anchor) / (alpha tau), whose condition is implicit Euler for the logs:

    log m = log anchor - alpha tau phi(m) + a constant.

A Wasserstein step with those masses follows, as in the splitting of Gallouet and Monsaingeon
(2017). They use the Hellinger distance, which agrees with KL to second order.
"""

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import normalised_weights
from wgf.geometry.space import dot
from wgf.solvers.jko.descent import Lagrangian, Unconverged, Variation
from wgf.stepping.stepper import ROUND_OFF

#: No mass gets below e to this power, so that the transport step keeps its matrices regular.
_LEAST = -300.0


def masses_of(logs: Array, alive: Array) -> Array:
    """Masses from their logs. `alive` is 0 for those that started from nothing, and 1 otherwise."""
    return normalised_weights(alive, np.maximum(logs, _LEAST))


def react(
    mesh: Lagrangian, x: Array, anchor: Array, guess: Array, rate: float, tolerance: float
) -> Array:
    """The logs of the new masses, from logs. `rate` is alpha tau.

    It takes Newton steps on the diagonal of the Hessian, halved until the objective falls.
    """
    alive = np.sign(mesh.masses)

    def objective(logs: Array) -> tuple[Array, Array, Variation, float]:
        logs = logs - np.logaddexp.reduce(logs[alive > 0])
        masses = masses_of(logs, alive)
        found = mesh.under(mesh.energy, masses).variation(x)
        return logs, masses, found, rate * found.energy + dot(masses, logs - anchor)

    logs, masses, found, value = objective(guess)
    for _ in range(300):
        residual, damping = logs - anchor + rate * found.phi, 1 / (1 + rate * found.diffusivity)
        step = damping * (dot(masses, damping * residual) / dot(masses, damping) - residual)
        change = logs + step - anchor
        round_off = ROUND_OFF * (1 + rate * (abs(found.energy) + mesh.energy.mean_field.magnitude))
        allowed = tolerance**2 * dot(masses, change * change) + round_off**2
        if not np.isfinite(value + np.sum(step)):
            break
        if dot(masses, step * step) <= max(allowed, 0.1 * round_off * (rate > 1)):
            return logs + step - np.logaddexp.reduce((logs + step)[alive > 0])
        for halvings in range(30):
            if (trial := objective(logs + step * 0.5**halvings))[-1] <= value + round_off:
                break
        else:
            break
        logs, masses, found, value = trial
    raise Unconverged
