"""Stochastic gradient descent on a network of finite width, on the flow's clock."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from wgf.flow.flow import Flow
from wgf.solvers.first_atoms import default_atoms, first_atoms, require_room
from wgf.solvers.sgd.descent import Descent
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import Stepper


@dataclass(frozen=True)
class SGD(Solver):
    """theta <- theta - step * n * grad loss(f(x), y), on a clock that sums the steps.

    Each step draws fresh examples, or rows with replacement from `data.Samples`.
    Weight decay, the outer rate, unit norms and the temperature act as they do in the flow.
    The balance of such a run is ``"unmeasured"``.

    Parameters
    ----------
    n
        The number of neurons, by default 1,000.
    step
        The time step, or a function that gives it from the time. By default 0.01 * batch / d,
        divided by the square of the activation's steepest slope on [-2, 2] if that is above 1,
        and 0.01 at most.
    batch
        The number of examples that each step averages.
    seed
        For the start, the data and the noise. The same seed gives `Particles` the same neurons.
    """

    n: int | None = None
    _: KW_ONLY
    step: float | Callable[[float], float] | None = None
    batch: int = 1
    seed: int = 0

    name = "sgd"
    shares_noise = explicit = True

    def order_in_time(self, flow: Flow) -> float:
        return 0.5

    def is_schedule(self, name: str, value: Any) -> bool:
        return name == "step" and callable(value)

    def obstacle(self, flow: Flow) -> str | None:
        if flow.network is None:
            return (
                "SGD needs a network with its data, in full space, such as wgf.problems.network "
                "or single_index before reduced()."
            )
        return (
            "SGD's neurons keep their weights, so it has no birth and death."
            if flow.birth_death
            else None
        )

    def discretise(self, flow: Flow, duration: float) -> Stepper:
        model = flow.network
        assert model is not None
        points, weights, _ = first_atoms(
            flow, self.n, default=default_atoms(flow), seed=self.seed, random=True
        )
        require_room(self.batch, 2 * len(points) + model.data.dim, "examples in a batch")
        slopes = model.activation.derivative(np.linspace(-2, 2, 41))
        steepest = max(1.0, float(np.abs(slopes).max()))
        inputs = model.data.dim + model.bias
        step = self.step or 0.01 * min(1.0, self.batch / (inputs * steepest**2))
        chosen = replace(self, n=len(points), step=step)
        if flow.device is None or flow.diffusive:  # Drawing the noise here would outlast a step.
            return Descent(flow, duration, chosen, model, points, weights)
        from wgf.solvers.sgd.on_device import DeviceDescent  # This imports JAX.

        return DeviceDescent(flow, duration, chosen, model, points, weights)
