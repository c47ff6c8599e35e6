"""Training a network of finite width by an optimiser, on the flow's clock."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

import numpy as np

from wgf._base import checks
from wgf.data import Samples
from wgf.flow.flow import Flow
from wgf.solvers.first_atoms import default_atoms, first_atoms, require_room
from wgf.solvers.sgd.descent import Descent, has_compiled_steps
from wgf.solvers.sgd.optimisers import HeavyBall, Moments, Optimiser
from wgf.solvers.sgd.step_sizes import default_step
from wgf.solvers.sgd.training import Training
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import Stepper


@dataclass(frozen=True)
class Trainer(Solver):
    """What `SGD` and `Adam` share."""

    n: int | None = None
    _: KW_ONLY
    step: float | Callable[[float], float] | None = None
    batch: int | Literal["full"] = 1
    replace: bool = True
    seed: int = 0

    shares_noise = explicit = True

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "replace", checks.flag(self.replace, "replace"))

    @abstractmethod
    def optimiser(self) -> Optimiser:
        """The rule of a step."""

    def order_in_time(self, flow: Flow) -> float:
        return 1 if self.batch == "full" else 0.5

    def is_schedule(self, name: str, value: Any) -> bool:
        return name == "step" and callable(value)

    def obstacle(self, flow: Flow) -> str | None:
        name = type(self).__name__
        if flow.network is None:
            return (
                f"{name} needs a network with its data, in full space, such as "
                "wgf.problems.network or single_index before reduced()."
            )
        if flow.birth_death:
            return f"{name}'s neurons keep their weights, so it has no birth and death."
        return None

    def discretise(self, flow: Flow, duration: float) -> Stepper:
        assert (model := flow.network) is not None
        points, weights, drawn = first_atoms(
            flow, self.n, default=default_atoms(flow), seed=self.seed, random=True
        )
        if self.batch != "full":
            self._check_batch(model.data, self.batch)
            require_room(self.batch, 4 * len(points) + model.data.dim, "examples in a batch")
        size = np.inf if self.batch == "full" else self.batch
        step = self.step or default_step(model, points, size, duration) * self._share_of_a_step()
        chosen = replace(self, n=len(points), step=step)
        kind: Callable[..., Training] = Training
        if has_compiled_steps(model, chosen):
            # On a device, drawing the noise would outlast a step.
            if flow.device is not None and not flow.diffusive:
                from wgf.solvers.sgd.on_device import DeviceDescent  # This imports JAX.

                kind = DeviceDescent
            elif len(model.layer.parts(int(size), len(points))) == 1 or size == 1:
                kind = Descent
        stepper = kind(flow, duration, chosen, points, weights)
        stepper.sampled = drawn or flow.diffusive or self.batch != "full"
        return stepper

    def _share_of_a_step(self) -> float:
        return 1.0

    def _check_batch(self, data: Any, batch: int) -> None:
        if self.replace:
            return
        if not isinstance(data, Samples):
            raise ValueError(
                "replace=False goes through the rows of a data set, but this network draws fresh "
                "examples from a law. Train on wgf.data.Samples(*data.sample(n))."
            )
        if batch > len(data.y):
            raise ValueError(
                f"batch is {batch:,}, but an epoch has only {len(data.y):,} rows. Use a smaller "
                'one, or batch="full".'
            )


@dataclass(frozen=True)
class SGD(Trainer):
    """v <- momentum * v + velocity, theta <- theta + step * v, on a clock that sums the steps.

    The velocity is the flow's, on a batch: with n neurons, -n grad loss(f(x), y) / scale^2. Weight
    decay, the outer rate, unit norms and the temperature act as they do in the flow. The balance
    of such a run is ``"unmeasured"``.

    Parameters
    ----------
    n
        The number of neurons, by default 1,000.
    step
        The time step, or a function that gives it from the time. It is taken however large it is,
        unless numbers overflow. By default it follows the scale of the data. On standardised inputs
        it is about 0.01 * batch / d, and 0.01 at most.
    batch
        The number of examples that each step averages. ``"full"`` is gradient descent on the risk.
    momentum
        At least 0, and below 1. Short steps then go 1 / (1 - momentum) times as fast as the flow.
    replace
        Whether the rows of `data.Samples` are drawn with replacement, or in shuffled epochs. A law
        gives fresh examples.
    seed
        For the start, the data and the noise. The same seed gives `Particles` the same neurons.
    """

    _: KW_ONLY
    momentum: float = 0.0

    name = "sgd"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "momentum", _share(self.momentum, "momentum"))

    def optimiser(self) -> Optimiser:
        return HeavyBall(self.momentum)

    def _share_of_a_step(self) -> float:
        return 1 - self.momentum


@dataclass(frozen=True)
class Adam(Trainer):
    """Adam, with bias correction, on the same velocity as `SGD`. The clock is the sum of the steps.

    Parameters
    ----------
    n, step, batch, replace, seed
        As in `SGD`.
    betas
        How much a step keeps of the mean of the velocity, and of its mean square.
    eps
        It is added to the root of that mean square.
    """

    _: KW_ONLY
    step: float | Callable[[float], float] | None = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8

    name = "adam"

    def __post_init__(self) -> None:
        super().__post_init__()
        if np.shape(self.betas) != (2,):
            raise ValueError(f"betas must be two numbers, as in (0.9, 0.999), not {self.betas!r}.")
        object.__setattr__(self, "betas", tuple(_share(b, "Each of betas") for b in self.betas))
        object.__setattr__(self, "eps", checks.number(self.eps, "eps", above=0))

    def optimiser(self) -> Optimiser:
        return Moments(self.betas, self.eps)


def _share(value: Any, name: str) -> float:
    if (share := checks.number(value, name, least=0)) >= 1:
        raise ValueError(f"{name} must be below 1, but it is {value}.")
    return share
