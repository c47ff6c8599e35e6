"""The speed of a run on a fixed mesh, from its masses alone.

Each distance costs an elliptic solve. So it is taken over a stretch of steps, which ends before
the density or its rate of change has moved far: the error is of second order in both.
"""

import math
from collections.abc import Callable
from typing import Any

from wgf._base.checks import Array
from wgf._base.jit import in_place_kernel
from wgf.geometry import dual_norm
from wgf.geometry.measures import Density
from wgf.stepping.saved import Saved

#: A stretch ends when the masses have changed by this much in L1, or when their rate of change is
#: this far from its mean over the stretch.
_CHANGE = 0.04


@in_place_kernel
def _changes(first: Array, masses: Array, last: Array, steps: float) -> tuple[float, float, float]:
    """In L1: the change over a stretch, that of its `last` step, and the gap to so many of that."""
    moved = pace = turned = 0.0
    for i in range(len(masses)):
        change = masses[i] - first[i]
        moved, pace = moved + abs(change), pace + abs(last[i])
        turned += abs(last[i] * steps - change)
    return moved, pace, turned


class Stretch(Saved):
    """The one that began at `time` with the `masses`, which then changed at the `pace` in L1.

    `fastest` is the most that this has been. `distance` is the square between two close masses.
    """

    saved = ("masses", "time", "pace", "fastest")

    def __init__(self, masses: Array, distance: Callable[[Array, Array], float]) -> None:
        self.masses, self.distance = masses, distance
        self.time = self.pace = self.fastest = 0.0

    @classmethod
    def on(cls, cells: Density, *settings: Any, **more: Any) -> "Stretch":
        """In the Wasserstein metric, with the settings of `dual_norm.squared_distance`."""
        moved = cells.with_masses
        return cls(
            cells.masses,
            lambda a, b: dual_norm.squared_distance(moved(a), moved(b), *settings, **more),
        )

    def is_due(self, masses: Array, time: float, change: Array, dt: float, rtol: float) -> bool:
        """Whether to end it at these masses, which a step of `dt` has changed by `change`.

        Stretches are longer if the steps' own `rtol` is above the error that they would have.
        """
        span, most = time - self.time, min(max(_CHANGE, 2.5 * math.sqrt(rtol)), 0.1)
        flat = self.masses.ravel(), masses.ravel(), change.ravel()
        moved, last, turned = _changes(*flat, span / dt)
        if moved > most or time > 2 * self.time:
            return True
        noise = 1e-5 * self.fastest * span + 1e-12
        long_step = abs(last / dt - self.pace) * span > 2 * most * moved + noise
        return bool(long_step or turned > most * moved + noise)

    def speed(self, masses: Array, time: float, pace: float = 0.0) -> float:
        """The integral of the speed up to `masses`, which change at this `pace`, if known."""
        if (span := time - self.time) <= 0:
            return 0.0
        moved = self.distance(self.masses, masses)
        # A chord is too short where the pace changes. This is exact if it decays exponentially.
        if pace and self.pace and (x := min(abs(math.log(pace / self.pace)) / 2, 0.3)):
            moved *= x / math.tanh(x)
        return moved / span

    def end(self, masses: Array, time: float, pace: float) -> float:
        """Return its `speed`, and begin the next."""
        speed = self.speed(masses, time, pace)
        self.masses, self.time, self.pace = masses, time, pace
        self.fastest = max(self.fastest, pace)
        return speed
