"""What a solver is to the driver: frozen settings that make a stepper."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import SolverError, warn
from wgf.geometry.laws import Line
from wgf.geometry.measures import Atoms, Measure
from wgf.problems.problem import Problem

#: A change in energy below this share of its size is round-off.
ROUND_OFF = 1e-14
_MOST_STEPS = 1e10


@dataclass
class Frame:
    """A solver's state at a saved time. `speed` and `slope` are integrals from time 0, or NaN.

    `error` is the standard error of the balance's terms, where they are estimates.
    """

    measure: Measure
    risk: float
    energy: float
    speed: float = math.nan
    slope: float = math.nan
    error: float = 0.0
    diagnostics: dict[str, float] = field(default_factory=dict)
    #: The steps that led here, if that is not the stepper's own count.
    steps: int | None = None


class Stepper(ABC):
    """One run of one solver, from time 0 to `end`."""

    #: The attributes, numbers or arrays of a fixed shape, from which a run resumes bit for bit.
    saved: ClassVar[tuple[str, ...]] = ()
    #: Whether the start or the steps are random, and whether the balance is only estimated.
    sampled = estimated = False
    #: The attribute of a frame's measure that changes with time.
    moving = "points"

    def __init__(self, problem: Problem, end: float, chosen: dict[str, Any]) -> None:
        self.problem, self.space, self.end, self.chosen = problem, problem.space, end, chosen
        self.time, self.steps = 0.0, 0
        if (step := chosen.get("step")) and end / step > _MOST_STEPS:
            raise ValueError(
                f"A step of {step:g} up to t = {end:g} makes {end / step:.1e} steps, and the "
                f"limit is {_MOST_STEPS:.0e}. Use a longer step or an earlier end."
            )

    @abstractmethod
    def advance(self, target: float) -> None:
        """Work toward `target` for a fraction of a second. The last step may pass it."""

    @abstractmethod
    def frame(self, time: float) -> Frame:
        """The state at `time`, which lies within the last step."""

    def inspect(self, frame: Frame) -> str | None:
        """A warning about a frame."""
        return None

    def state(self) -> Array:
        """The saved attributes, as one vector."""
        names = ("time", "steps", *self.saved)
        return np.concatenate([np.ravel(getattr(self, name)) for name in names], dtype=np.float64)

    def restore(self, state: Array) -> None:
        """The inverse of `state`."""
        for name in ("time", "steps", *self.saved):
            old = getattr(self, name)
            part, state = state[: np.size(old)], state[np.size(old) :]
            new = (
                part.reshape(old.shape).copy()
                if isinstance(old, np.ndarray)
                else type(old)(part[0])
            )
            setattr(self, name, new)

    def next_time(self, size: float) -> float:
        """The end of the next step, for steps that ignore the frames: fixed, or else of `size`."""
        fixed = self.chosen["step"]
        later = on_grid(self.steps + 1, fixed, self.end) if fixed else self.time + size
        later = min(later, self.end)
        self.require_headway(later - self.time)
        return later

    def require_headway(self, size: float) -> None:
        """Stop if a step of this size is lost in round-off."""
        if size <= 1e-14 * self.time or size < 1e-40 * self.end:
            raise self.stalled()

    def failure(self, cause: str, remedy: str) -> SolverError:
        """The error for a run that cannot go on."""
        return SolverError(f"At t = {self.time:.6g}, {cause}. {remedy}")

    def stalled(self) -> SolverError:
        """The error for an adaptive step that has shrunk to nothing."""
        return self.failure(
            "the step has shrunk to nothing",
            "The flow may blow up here, or V or U may be singular or not finite. Stop earlier, "
            "soften them, or raise rtol.",
        )


@dataclass(frozen=True)
class Solver(ABC):
    """Settings. None means chosen from the problem, and the run records the choice."""

    _name: ClassVar[str]

    def __post_init__(self) -> None:
        for name, value in vars(self).copy().items():
            if value is None and name not in ("seed", "order", "batch"):
                continue
            if name in ("n", "cells", "batch", "order", "seed"):
                value = checks.integer(value, name, least=0 if name == "seed" else 1)
            elif name in ("step", "rtol"):
                value = checks.number(value, name, above=0 if name == "step" else 1e-15)
            object.__setattr__(self, name, value)

    @abstractmethod
    def _stepper(self, problem: Problem, end: float) -> Stepper:
        """Discretise the problem, or raise `Unsuitable`."""


def as_solver(solver: Any) -> Solver:
    """Check a user's `solver` argument."""
    if not isinstance(solver, Solver):
        raise TypeError(
            "solver must be wgf.Particles(), wgf.FiniteVolume(), wgf.JKO() or wgf.SGD(), "
            f"brackets included, but it is {solver!r}."
        )
    return solver


def require_room(count: int, width: int, what: str) -> None:
    """Refuse a discretisation of `count` things, each with `width` numbers of working memory."""
    checks.require_memory(8.0 * count * width, f"A run with {count:,} {what}", "Use fewer.")


def first_atoms(
    problem: Problem, n: int | None, default: int, seed: int, random: bool
) -> tuple[Array, Array, bool]:
    """The points and weights to start from, and whether they were drawn at random.

    Quadrature nodes are used where the law has them, unless `random` asks for draws.
    """
    start = problem._start
    if isinstance(start, Atoms):
        if n not in (None, len(start.weights)):
            warn(
                f"n is {n}, but the start is {len(start.weights)} atoms, which are used as they "
                "are. Leave n out."
            )
        return start.points.copy(), start.weights.copy(), False
    n = n or default
    require_room(n, 20 * problem.space._size + 20 * isinstance(start, Line), "atoms")
    if start.nodes is not None and not random:
        return *start.nodes(n), False
    return start.draw(n, np.random.default_rng(seed)), np.full(n, 1 / n), True


def stream(seed: int, *labels: int) -> np.random.Generator:
    """Random numbers named by a step, so that resuming needs no generator's state."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=labels)))


def toward(time: float, target: float, step: float) -> float:
    """The end of the first of the equal steps, none longer than `step`, that reach `target`."""
    count = math.ceil((target - time) / step * (1 - 1e-9))
    return target if count <= 1 else time + (target - time) / count


def on_grid(count: int, step: float, end: float) -> float:
    """The end of step number `count`. The last step is cut short at `end`."""
    return end if count * step > end - 1e-9 * step else count * step
