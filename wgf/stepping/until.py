"""Stopping a run where a quantity first crosses a level."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from wgf._base import checks
from wgf._base.checks import Array
from wgf.flow.observables import Observable
from wgf.stepping.stepper import Frame, Stepper

#: A run is sampled at least this often, and one step at most so often.
_FEWEST_SAMPLES, _MOST_SAMPLES = 100, 400
#: A stretch is split here, so that a period which fits it does not fit its parts too.
_OFF_CENTRE = 2**0.5 - 1


#: Gives the frame at a time within the last step, by taking that step again.
Redo = Callable[[float], Frame]


class _Sample(NamedTuple):
    time: float
    margin: float


def _curvature(a: _Sample, b: _Sample, c: _Sample) -> float:
    """Half the second derivative. Over a span h, a parabola sags by a quarter of this times h^2."""
    rates = [(q.margin - p.margin) / (q.time - p.time) for p, q in ((a, b), (b, c))]
    return abs(rates[1] - rates[0]) / (c.time - a.time)


class Until:
    """Watches a run after every step, and finds the crossing within the step that makes it.

    Parameters
    ----------
    until
        The user's (name, level).
    first
        The frame at the start, which says on which side of the level the run begins.
    """

    def __init__(
        self,
        until: Any,
        observables: Mapping[str, Observable],
        risk: Callable[[Frame], float],
        first: Frame,
    ) -> None:
        if not isinstance(until, tuple | list) or len(until) != 2:
            raise TypeError(
                f'until must be a name and a level, such as ("risk", 0.01), but it is {until!r}.'
            )
        name, self.level = until[0], checks.number(until[1], "until's level")
        self.readers: dict[str, Callable[[Frame], float]] = {
            **{key: lambda frame, f=f: f(frame.measure) for key, f in observables.items()},  # type: ignore[misc]
            "risk": risk,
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
        self.side = math.copysign(1, start - self.level)
        #: The last time at which the level was seen to be uncrossed, and the margin's rate there.
        self.latest, self.rate = _Sample(0.0, abs(start - self.level)), 0.0

    def margin(self, frame: Frame) -> float:
        """How far the frame is from the level: positive before the crossing."""
        return self.side * (self.readers[self.name](frame) - self.level)

    def reach(
        self, stepper: Stepper, target: float, step: Callable[[float], None]
    ) -> tuple[float, Frame]:
        """The time and the frame at `target`, or at the crossing if that comes first.

        ``step(time)`` advances the stepper once toward a time.
        """
        state, seen = stepper.state(), [self.latest]
        while True:
            if (now := min(stepper.time, target)) > self.latest.time:
                frame = stepper.reported(now)
                end = _Sample(now, self.margin(frame))
                after, redo = stepper.state(), partial(self._again, stepper, state, step)
                dip = self._dip(stepper, seen[-2:], end, redo, after)
                if dip is not None and self.margin(there := redo(dip)) <= 0:
                    return self._locate(redo, dip, there)
                if dip is not None:  # Only the step's interpolant had crossed.
                    stepper.restore(after)
                if end.margin <= 0:
                    return self._locate(redo, now, frame)
                self.rate = (end.margin - self.latest.margin) / (now - self.latest.time)
                self.latest, state, seen = end, after, [seen[-1], end]
                if now == target:
                    return now, frame
            step(target)

    def resume(self, stepper: Stepper, time: float) -> None:
        """Go on from the frame at this time, which is within the stepper's last step."""
        if time:
            self.latest = _Sample(time, self.margin(stepper.reported(time)))

    def foreseen(self) -> float:
        """When the level would be crossed at the latest rate."""
        return self.latest.time - self.latest.margin / self.rate if self.rate < 0 else math.inf

    def _dip(
        self, stepper: Stepper, earlier: list[_Sample], end: _Sample, redo: Redo, after: Array
    ) -> float | None:
        """The first time found within the last step at which the level is crossed.

        A quantity may cross and come back between the ends of a step. So a stretch is split for
        as long as the quantity's curvature could take it to the level, or the stretch is long.
        The stepper is left as it was, in the state `after` the step.
        """
        if stepper.estimated:  # Its noise would show a crossing at every scale.
            return None
        longest = stepper.duration / _FEWEST_SAMPLES
        waiting = [
            (earlier[-1], end, _curvature(earlier[0], earlier[1], end) if earlier[1:] else math.inf)
        ]
        for _ in range(_MOST_SAMPLES):
            while waiting:
                a, b, curvature = waiting.pop()
                span = b.time - a.time
                sags = 0 < min(a.margin, b.margin) < curvature * span**2
                if span > longest or (sags and span > 1e-9 * b.time):
                    break
                if b.margin <= 0:
                    return None if b is end else b.time
            else:
                break
            time = a.time + _OFF_CENTRE * span
            middle = _Sample(time, self.margin(stepper.reported(time)))
            if middle.margin == end.margin:  # Its steps land on frames, and have no interpolant.
                middle = _Sample(time, self.margin(redo(time)))
                stepper.restore(after)
            curvature = _curvature(a, middle, b)
            waiting += [(middle, b, curvature), (a, middle, curvature)]
        return None

    @staticmethod
    def _again(stepper: Stepper, state: Array, step: Callable[[float], None], time: float) -> Frame:
        """The frame at a time, with the step taken again from `state`."""
        stepper.restore(state)
        while stepper.time < time:
            step(time)
        return stepper.reported(time)

    def _locate(self, redo: Redo, late: float, last: Frame) -> tuple[float, Frame]:
        """Brent's method on the time. The level has been crossed in `last`, the frame at `late`."""
        from scipy.optimize import brentq

        crossed = {late: last}

        def margin(time: float) -> float:
            frame = last if time == late else redo(time)
            if (value := self.margin(frame)) <= 0 and time > self.latest.time:
                crossed[time] = frame
            # A noisy frame need not repeat, but the level had not been reached at the last check.
            return value if time > self.latest.time else abs(value) or 1e-300

        time = brentq(margin, self.latest.time, late, xtol=1e-9 * late, disp=False)
        if (
            time not in crossed
        ):  # It stopped just short, so the other end of its bracket is as near.
            time = min(later for later in crossed if later > time)
        return time, crossed[time]
