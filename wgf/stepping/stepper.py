"""One run of one solver, as the driver sees it: steps, frames and a state to resume from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf.flow.flow import Flow
from wgf.flow.timeline import Changes, Timeline
from wgf.geometry.measures import Measure
from wgf.stepping.control import has_vanished, on_grid, toward
from wgf.stepping.dissipation import Dissipation
from wgf.stepping.saved import Saved

if TYPE_CHECKING:
    from wgf.stepping.solver import Solver

#: A change in energy below this share of its size is round-off.
ROUND_OFF = 1e-14
_MOST_STEPS = 1e10


@dataclass
class Frame:
    """A solver's state at a saved time.

    Attributes
    ----------
    measure, risk, energy
        At that time. The measure's arrays must not change afterwards.
    speed, slope, work
        Integrals from the start. NaN leaves the balance unmeasured.
    error
        The standard error of those, where they are estimates; or else how much zigzagging
        along a kink may have added to speed and slope.
    diagnostics
        More numbers to record, under the same names at every frame.
    steps
        The steps that led here, if that is not the stepper's own count.
    amplified
        The mass that birth and death may have raised from a tail that the solver has cut off.
    parts
        The frames of a stepper's `members`.
    """

    measure: Measure
    risk: float
    energy: float
    speed: float = math.nan
    slope: float = math.nan
    work: float = 0.0
    error: float = 0.0
    diagnostics: dict[str, float] = field(default_factory=dict)
    steps: int | None = None
    amplified: float = 0.0
    parts: "Sequence[Frame]" = ()


class Observer(Saved):
    """Looks at a stepper from outside after its steps. Its state is saved with the stepper's."""

    def after_step(self, stepper: "Stepper") -> None:
        """It may raise, to end the run."""


class Stepper(Saved, ABC):
    """One run of one solver. Its `time` counts from the flow's start, up to `duration`.

    Parameters
    ----------
    solver
        The settings, with those that were left to the library filled in.

    Attributes
    ----------
    time, steps, work
        How far it has come, and the work done so far. `advance` keeps them up to date.
    dissipation
        The balance's other integrals, for a stepper that keeps them here.
    observer
        Set from outside.
    """

    #: The arrays of a frame's measure that never change, and so are stored once.
    constant_arrays: tuple[str, ...] = ()
    #: Whether the start or the steps are random, and whether the balance is only estimated.
    sampled = estimated = False
    #: Whether the driver wants to see every step, so that `advance` should take just one.
    stepwise = False
    #: Numbers that tell the solver's own schedule from another.
    signature: tuple[float, ...] = ()
    #: Whether anyone will read the balance. If not, a stepper may skip the work of measuring it.
    measured = True
    #: Whether the time at which things happen matters, or only where the flow ends.
    timed = True
    #: The smallest disturbance of the start that the solver's own errors do not swamp.
    precision = 2e-11
    #: Whether the step that was last asked for is the instant in which the energy jumps. Nothing
    #: moves in it, so a stepper may just add the work, and forget what it knew of the past.
    jumping = False
    #: For a stepper that cannot judge its error in time: the share of a narrow panel of the
    #: timeline that it takes in a step, and the least share of the run that this leads to.
    panel_share, shortest = 1.0, 0.0
    #: The width of the narrowest feature of Psi that its points have met on their way.
    narrowest_met = math.inf
    #: The radius of the smallest clump that it resolves, or 0 if it cannot tell a collapse.
    grain = 0.0
    #: The stepper of each species, if they have their own.
    members: "Sequence[Stepper]" = ()

    def __init__(self, flow: Flow, duration: float, solver: "Solver") -> None:
        self.flow, self.space, self.duration, self.solver = flow, flow.space, duration, solver
        step = getattr(solver, "step", None)
        self.fixed_step: float | None = None if callable(step) else step
        self.rtol: float = getattr(solver, "rtol", None) or 0.0
        self.time, self.steps, self.work = 0.0, 0, 0.0
        self.dissipation, self.observer = Dissipation(), Observer()
        if self.fixed_step:
            self.require_few_steps(duration / self.fixed_step)

    @cached_property
    def timeline(self) -> Timeline | None:
        """How the energy changes over the run, if it does."""
        return self.flow.timeline(self.duration)

    @abstractmethod
    def advance(self, target: float) -> None:
        """Work toward `target` for a fraction of a second. The last step may pass it."""

    @abstractmethod
    def frame(self, time: float) -> Frame:
        """The state at `time`, which lies within the last step."""

    def reported(self, time: float) -> Frame:
        """The `frame`, with the energies of the user's measure in place of its law's."""
        frame, flow = self.frame(time), self.flow
        if (mass := flow.mass) == 1 and not (flow.level(time) or flow.level(0.0)):
            return frame
        names = "risk", "energy", "speed", "slope", "work", "error"
        frame = replace(frame, **{name: mass * getattr(frame, name) for name in names})
        frame.energy += flow.level(time)
        frame.work += flow.level(time) - flow.level(0.0)
        return frame

    def reread(self) -> None:
        """Compute again what it keeps of the energy, for a new forecast of other species."""

    def current(self) -> Measure:
        """The measure at the end of the last step. It may cost less than a frame."""
        return self.frame(self.time).measure

    def inspect(self, frame: Frame) -> str | None:
        """A warning about a frame."""
        return None

    def advance_observed(self, target: float) -> None:
        """`advance`, as the library calls it."""
        steps = self.steps
        self.advance(target)
        if self.steps > steps:
            self.observer.after_step(self)

    def _state_names(self) -> tuple[str, ...]:
        return "time", "steps", "work", "narrowest_met", "dissipation", "observer", *self.saved

    def random(self, *labels: int) -> np.random.Generator:
        """Random numbers named by the seed and `labels`, so that resuming needs no generator."""
        seed, key = getattr(self.solver, "seed", 0), (*self.flow.noise_key, *labels)
        return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))

    def next_time(self, size: float, target: float | None = None) -> float:
        """The end of the next step, of at most `size`.

        With a `target`, steps are evened out so as to land on it. They are shortened where the
        energy changes quickly with time, and land on its jumps. It also sets `jumping`.
        """
        # Just after a late jump, a step may need nearly all the digits of the time.
        if has_vanished(size, self.time, self.duration, 1e-14 if self.timeline is None else 1e-15):
            raise self.stalled()
        end = self.duration if target is None else target
        if (timeline := self.timeline) is None:
            return min(self.time + size, end) if target is None else toward(self.time, end, size)
        later = self._heeding(timeline.changes, min(size, timeline.coarsest), end)
        if self.jumping or (points := self._path_to(later)) is None:
            return later
        changes = timeline.changes_at(points, self.time, later)
        return later if changes is None else self._heeding(changes, later - self.time, later)

    def _heeding(self, changes: Changes, size: float, end: float) -> float:
        assert self.timeline is not None
        stop = self.next_stop(changes)
        longest = changes.longest_step(self.time)
        if longest < self.timeline.coarsest / 2:
            longest = max(self.panel_share * longest, self.shortest * self.duration)
        longest = max(longest, 1e-14 * self.time)
        return toward(self.time, min(stop, end), size if self.jumping else min(size, longest))

    def next_stop(self, changes: Changes | None = None) -> float:
        """The next time that steps must land on: an end of a jump, or of the run."""
        if self.timeline is None:
            return self.duration
        stop, self.jumping = (changes or self.timeline.changes).next_stop(self.time)
        return min(stop, self.duration)

    def _path_to(self, later: float) -> Array | None:
        """Some points that the mass is about to pass, unless the timeline has read those."""
        assert (timeline := self.timeline) is not None
        if (ends := self.course(later - self.time)) is None or timeline.covers(ends[0]):
            return None
        return timeline.around(*ends)

    def course(self, size: float) -> tuple[Array, Array] | None:
        """If the mass is on points that move: those, and about how they will in such a step."""
        return None

    def next_fixed_time(self) -> float:
        """The end of the next fixed step, which pays no heed to the frames. A jump cuts it."""
        assert (step := self.fixed_step) is not None
        if self.timeline is None:
            return on_grid(self.steps + 1, step, self.duration)
        count = round(self.time / step)
        count += count * step <= self.time + 1e-9 * step
        return min(on_grid(count, step, self.duration), self.next_stop())

    def require_few_steps(self, count: float) -> None:
        """Refuse a run that would never end."""
        if count > _MOST_STEPS:
            raise ValueError(
                f"This step makes {count:.1e} steps in a time of {self.duration:g}, and the limit "
                f"is {_MOST_STEPS:.0e}. Use a longer step or an earlier end."
            )

    def failure(self, cause: str, remedy: str) -> SolverError:
        """The error for a run that cannot go on."""
        return SolverError(f"At t = {self.flow.start_time + self.time:.6g}, {cause}. {remedy}")

    def not_finite(self) -> SolverError:
        """The error for a start whose energy or force is not finite."""
        remedy = self.flow.energy.mean_field.pitfall or "Check them there."
        return self.failure("V or U is not finite at the start", remedy)

    def stalled(self) -> SolverError:
        """The error for an adaptive step that has shrunk to nothing."""
        return self.failure(
            "the step has shrunk to nothing",
            "The flow may blow up here, or V or U may be singular or not finite. Stop earlier, "
            "or soften them.",
        )
