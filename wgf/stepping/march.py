"""Taking a stepper from one time to the next, unless a level is crossed on the way."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wgf.stepping.job import Job
from wgf.stepping.solver import Solver, alternatives
from wgf.stepping.stepper import Frame, Stepper
from wgf.stepping.times import without_slivers
from wgf.stepping.until import Until

_PATIENCE = 5000  # Calls to a stepper, after which it must have made some headway.


class March:
    """One solver on one job. Its times count from the start, and `elapsed` has the job's.

    `observe` gives the stepper its observer. Without `measured`, it need not keep its balance.

    Attributes
    ----------
    stops
        More times for steps to land on, if they land on frames.
    report
        Gets the time after each step, and may raise.
    """

    def __init__(
        self, job: Job, solver: Solver, observe: Callable[[Stepper], Any], measured: bool = True
    ) -> None:
        self.elapsed = without_slivers(job.times - job.flow.start_time)
        while job.flow.start_time + self.elapsed[-1] > job.times[-1] > job.flow.start_time:
            # Round-off must not take a user's function past the end.
            self.elapsed = np.minimum(self.elapsed, np.nextafter(self.elapsed[-1], 0))
        self.stepper = stepper = solver.start(job.flow, float(self.elapsed[-1]) or 1.0)
        stepper.measured = measured
        self.first = stepper.reported(0.0)
        observe(stepper)
        self.observables = {**stepper.flow.observables, **job.observables}
        self.until = None
        if job.until is not None:
            self.until = Until(job.until, self.observables, self.risk, self.first)
        stepper.stepwise = job.until is not None
        self.stops = np.empty(0)
        self.report: Callable[[float], Any] = lambda now: None
        self._calls, self._mark = 0, (0.0, self.first.energy)

    def reach(self, target: float) -> tuple[float, Frame]:
        """The time and the frame at `target`, or where the level is crossed before it."""
        stepper = self.stepper
        # Counting from each frame makes a resumed run look at its energy after the same steps.
        self._calls, self._mark = 0, (stepper.time, self._mark[1])
        if not target or self.has_crossed(self.first):
            return 0.0, self.first
        if self.until and target > self.until.latest.time:
            return self.until.reach(stepper, target, self._advance)
        while stepper.time < target:
            self._advance(target)
        return target, stepper.reported(target)

    def risk(self, frame: Frame) -> float:
        """The risk that is reported, which need not be the one that the flow descends."""
        return self.stepper.flow.reported_risk(frame.measure, frame.risk)

    def has_crossed(self, frame: Frame) -> bool:
        """Whether a frame is at the level, or beyond it."""
        return self.until is not None and self.until.margin(frame) <= 0

    def quantities(self, frame: Frame) -> list[float]:
        """What has error bars, in the order of `Header.quantities`."""
        others = (f for name, f in self.observables.items() if name not in ("risk", "energy"))
        return [self.risk(frame), frame.energy, *(read(frame.measure) for read in others)]

    def _advance(self, target: float) -> None:
        stepper = self.stepper
        if len(self.stops) and stepper.time < self.stops[-1]:
            target = min(target, float(self.stops[self.stops.searchsorted(stepper.time, "right")]))
        stepper.advance_observed(target)
        self.report(stepper.time)
        self._calls += 1
        if self._calls % _PATIENCE == 0 and getattr(stepper.solver, "step", None) is None:
            self._require_headway()

    def _require_headway(self) -> None:
        """Many short steps are no stall if the energy falls over them."""
        stepper, (time, energy) = self.stepper, self._mark
        self._mark = stepper.time, stepper.reported(stepper.time).energy
        falls = energy - self._mark[1] > 1e-2 * abs(self.first.energy - self._mark[1])
        if stepper.time - time < min(1e-3 * (stepper.duration - time), 0.1 * time) and not falls:
            raise stepper.failure(
                "the steps are so short that the run would need millions more",
                f"The problem is stiff or its force jumps. Raise rtol from {stepper.rtol:.1g}, "
                f"or stop earlier. {alternatives(stepper.flow, but=stepper.solver)}",
            )
