"""The loop that attempts a step, and accepts it or tries a shorter one."""

import math
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf.flow.flow import Flow
from wgf.geometry.measures import Measure
from wgf.stepping.control import Control, judged
from wgf.stepping.paths import Move, clears, narrowest_crossed
from wgf.stepping.stepper import Frame, Stepper
from wgf.terms.functional import Functional

if TYPE_CHECKING:
    from wgf.stepping.solver import Solver

#: That of the log of the slope, in a step that counts in the balance.
_MOST_CHANGE = 0.25


class Attempt(NamedTuple):
    """A step that has been computed, but not yet accepted.

    Attributes
    ----------
    end
        Where it ends.
    error
        Its estimated error over the allowed one, so that it passes up to 1. NaN fails.
    order
        That error goes as the step to this power plus one. By default it is the solver's order.
    retry
        If the step has failed for another reason, the share of it to try in its place.
    """

    end: Any
    error: float = 0.0
    order: float | None = None
    retry: float = 0.0


class Controlled(Stepper):
    """A stepper that only attempts steps, and takes those that it is told to.

    `size` is the length of the next attempt, and the last step began at the time `earlier`.
    """

    control = Control()
    #: Whether steps land on the frames. If not, `frame` must reach into the last step.
    lands = True
    size, earlier = math.inf, 0.0

    @abstractmethod
    def attempt(self, later: float) -> Attempt:
        """Compute the step from `time` to `later`, without moving the clock or the state."""

    @abstractmethod
    def accept(self, end: Any) -> None:
        """Take up the `end` of the attempt that has passed. The clock has moved already."""

    @abstractmethod
    def jump(self, later: float) -> None:
        """Pass the instant in which the energy jumps. It does work, but nothing moves."""

    def longest(self) -> float:
        """A bound on the next step, whatever its error."""
        return math.inf

    def diverged(self) -> SolverError:
        """The error for a fixed step that fails."""
        return self.failure(
            f"the step {self.fixed_step:g} diverges", "Use a smaller step, or none to let it adapt."
        )

    def step_end(self, target: float) -> float:
        """Where the next attempt ends. It also sets `jumping`."""
        if self.fixed_step:
            return self.next_fixed_time()
        return self.next_time(min(self.size, self.longest()), target if self.lands else None)

    def advance(self, target: float) -> None:
        with np.errstate(all="ignore"):
            later = self.step_end(target)
            if self.jumping:
                return self.jump(later)
            end, error, order, retry = self.attempt(later)
            order = self.solver.order_in_time(self.flow) if order is None else order
            passed, factor = (False, retry) if retry else judged(self.control, float(error), order)
            if not self.fixed_step:
                self.size = (later - self.time) * factor
            elif retry or not error < math.inf:
                raise self.diverged()
            if passed or self.fixed_step:
                self.tick(later)
                self.accept(end)

    def tick(self, later: float) -> None:
        """Move the clock by one step."""
        self.earlier, self.time, self.steps = self.time, later, self.steps + 1

    def _state_names(self) -> tuple[str, ...]:
        return *super()._state_names(), "size", "earlier"

    def steps_over(self, mean_field: Functional, move: Move, least: float = 0.0) -> bool:
        """Whether a move clears a feature that is higher than `least`, and so must be shorter.

        No step is short enough for a jump in V, which has no force. That is left as a doubt.
        """
        if clears(mean_field.features, self.space, move.before, move.after, least):
            return True
        return self.meets_a_feature(mean_field, move, self.narrowest_met, least)

    def meets_a_feature(
        self, mean_field: Functional, move: Move, known: float, least: float
    ) -> bool:
        """Scan the terms whose features are not known, finely enough for the `known` width."""
        for term in mean_field.unscanned() if self.narrowest_met else ():
            width = narrowest_crossed(term, self.space, move, known, least)
            if width < math.inf:
                self.narrowest_met = min(self.narrowest_met, width)
                return bool(width)
        return False


class AdaptiveStepper(Controlled):
    """A one-step method whose state is its `measure`. Subclass it, and write `attempt`.

    The library then chooses the steps, keeps the balance, makes the frames and saves the state.
    Steps land on the frames, and adapt unless the solver has a `step`.
    """

    def __init__(self, flow: Flow, duration: float, solver: "Solver", measure: Measure) -> None:
        super().__init__(flow, duration, solver)
        self.measure, self.size = measure.on(flow.space), self.fixed_step or 1e-7 * duration
        self.longest_step, self.fixed_step = self.fixed_step or math.inf, None
        self.dissipation = self.dissipation._replace(rate=float(flow.slope(self.measure, 0.0)))
        if self.longest_step < math.inf:  # Any finite error passes, and only NaN shortens a step.
            self.control = Control(least=1.0, slack=math.inf)

    @abstractmethod
    def attempt(self, later: float) -> Attempt:
        """The measure at `later`, from `measure` at `time`, and its error over the allowed one."""

    def longest(self) -> float:
        return self.longest_step

    def accept(self, end: Measure) -> None:
        flow, h, before = self.flow, self.time - self.earlier, self.measure
        self.measure = end = end.on(self.space)
        speed, rate = h * flow.speed(before, end, h), flow.slope(end, self.time)
        change = abs(math.log((rate + 1e-300) / (self.dissipation.rate + 1e-300)))
        self.dissipation = self.dissipation.after(self.time, speed, rate)
        self.work += flow.work(before, end, self.earlier, self.time)
        # A method of high order would take steps too long for the balance's rule, of order 2.
        if self.longest_step == math.inf and speed > 1e-3 * self.dissipation.speed:
            self.size = min(self.size, h * max(_MOST_CHANGE / (change + 1e-300), 0.5))

    def jump(self, later: float) -> None:
        self.work += self.flow.work(self.measure, self.measure, self.time, later)
        self.dissipation = self.dissipation.restarted(later, self.flow.slope(self.measure, later))
        self.tick(later)

    def frame(self, time: float) -> Frame:
        energy, measure, so_far = self.flow.energy_at(time), self.measure, self.dissipation
        values = energy.risk(measure), energy.value(measure)
        return Frame(measure, *values, so_far.speed, so_far.slope, self.work)

    def state(self) -> Array:
        return np.concatenate([*self.measure.arrays().values(), super().state()], axis=None)

    def restore(self, state: Array) -> None:
        arrays = self.measure.arrays()
        *parts, rest = np.split(state.copy(), np.cumsum([x.size for x in arrays.values()]))
        arrays = {name: part.reshape(x.shape) for (name, x), part in zip(arrays.items(), parts)}
        self.measure = self.measure.from_arrays(arrays, self.space)
        super().restore(rest)
