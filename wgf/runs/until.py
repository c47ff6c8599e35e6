"""Stopping a run where a quantity first crosses a level."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from wgf._base import checks
from wgf._base.checks import Array
from wgf.problems.observables import Observable
from wgf.solvers.stepper import Frame, Stepper


class Until:
    """Watches a run after every step, and finds the crossing within the step that makes it.

    Parameters
    ----------
    until
        The user's (name, level).
    first
        The frame at the start, which says on which side of the level the run begins.
    """

    def __init__(self, until: Any, observables: Mapping[str, Observable], first: Frame) -> None:
        if not isinstance(until, tuple | list) or len(until) != 2:
            raise TypeError(
                f'until must be a name and a level, such as ("risk", 0.01), but it is {until!r}.'
            )
        name, self.level = until[0], checks.number(until[1], "until's level")
        self.readers: dict[str, Callable[[Frame], float]] = {
            **{key: lambda frame, f=f: f(frame.measure) for key, f in observables.items()},  # type: ignore[misc]
            "risk": lambda frame: frame.risk,
            "energy": lambda frame: frame.energy,
        }
        if not (isinstance(name, str) and name in self.readers):
            spellings = {key.strip().lower(): key for key in self.readers}
            name = spellings[checks.choice(name, "name for until", spellings)]
        self.name, start = name, self.readers[name](first)
        if not math.isfinite(start):
            raise ValueError(
                f"until watches the {name}, but in this run it is {start}. Watch the risk or an "
                "observable, or use a solver that has a density."
            )
        self.side, self.checked = math.copysign(1, start - self.level), 0.0

    def margin(self, frame: Frame) -> float:
        """How far the frame is from the level: positive before the crossing."""
        return self.side * (self.readers[self.name](frame) - self.level)

    def reach(
        self, stepper: Stepper, target: float, step: Callable[[float], None]
    ) -> tuple[float, Frame]:
        """The time and the frame at `target`, or at the crossing if that comes first.

        ``step(time)`` advances the stepper once toward a time.
        """
        state = stepper.state()
        while True:
            if (now := min(stepper.time, target)) > self.checked:
                frame = stepper.frame(now)
                if self.margin(frame) <= 0:
                    return self._locate(stepper, state, now, frame, step)
                self.checked, state = now, stepper.state()
                if now == target:
                    return now, frame
            step(target)

    def _locate(
        self,
        stepper: Stepper,
        state: Array,
        late: float,
        last: Frame,
        step: Callable[[float], None],
    ) -> tuple[float, Frame]:
        """Brent's method on the time, with the step taken again from `state` for each trial."""
        from scipy.optimize import brentq

        crossed = {late: last}

        def margin(time: float) -> float:
            if time != late:
                stepper.restore(state)
                while stepper.time < time:
                    step(time)
            frame = last if time == late else stepper.frame(time)
            if (value := self.margin(frame)) <= 0 and time > self.checked:
                crossed[time] = frame
            # A noisy frame need not repeat, but the level had not been reached at the last check.
            return value if time > self.checked else abs(value) or 1e-300

        time = brentq(margin, self.checked, late, xtol=1e-9 * late, disp=False)
        if (
            time not in crossed
        ):  # It stopped just short, so the other end of its bracket is as near.
            time = min(later for later in crossed if later > time)
        return time, crossed[time]
