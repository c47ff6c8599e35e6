"""The speed of a run on a fixed grid, from its masses alone.

Each distance costs an elliptic solve. So it is taken over a stretch of steps, which ends before
the density or its rate of change has moved far: the error is of second order in both.
"""

import math
from typing import NamedTuple

from wgf._base.checks import Array
from wgf._base.jit import in_place_kernel
from wgf.geometry import dual_norm
from wgf.geometry.measures import Density
from wgf.problems.metric import mean_rate

#: A stretch ends when the masses have changed by this much in L1, or when their rate of change is
#: this far from its mean over the stretch.
_CHANGE = 0.04


@in_place_kernel
def _changes(marked: Array, masses: Array, rates: Array, span: float) -> tuple[float, float, float]:
    """In L1: the change over a stretch, the rates, and the gap between what the two imply."""
    moved = pace = turned = 0.0
    for i in range(len(masses)):
        change = masses[i] - marked[i]
        moved, pace = moved + abs(change), pace + abs(rates[i])
        turned += abs(rates[i] * span - change)
    return moved, pace, turned


class Ledger(NamedTuple):
    """The integrals of speed and slope up to `time`, when the slope was `rate`.

    `pace` is how fast the masses then changed, and `fastest` the most that this has been.
    """

    time: float = 0.0
    speed: float = 0.0
    slope: float = 0.0
    rate: float = 0.0
    pace: float = 0.0
    fastest: float = 0.0

    def is_due(
        self, marked: Array, masses: Array, time: float, rates: Array, rtol: float = 0.0
    ) -> bool:
        """Whether to end the stretch from the masses `marked`. These now change at the `rates`.

        Stretches are longer if the steps' own `rtol` is above the error that they would have.
        """
        span, most = time - self.time, min(max(_CHANGE, 2.5 * math.sqrt(rtol)), 0.1)
        moved, pace, turned = _changes(marked.ravel(), masses.ravel(), rates.ravel(), span)
        if moved > most or time > 2 * self.time:
            return True
        noise = 1e-5 * self.fastest * span + 1e-12
        long_step = abs(pace - self.pace) * span > 2 * most * moved + noise
        return bool(long_step or turned > most * moved + noise)

    def up_to(
        self,
        marked: Array,
        cells: Density,
        time: float,
        alpha: float,
        rate: float,
        pace: float,
        floor: float = dual_norm.ROUND_OFF,
    ) -> "Ledger":
        """With the stretch from `marked` to `cells`, which have the slope `rate`."""
        if (span := time - self.time) <= 0:
            return self
        moved = dual_norm.squared_distance(cells.with_masses(marked), cells, alpha, floor)
        # A chord is too short where the pace changes. This is exact if it decays exponentially.
        if pace and self.pace and (x := min(abs(math.log(pace / self.pace)) / 2, 0.3)):
            moved *= x / math.tanh(x)
        # The slope at the start may be infinite, and then the first stretch goes by its end.
        first = self.rate if self.time or self.rate < 2 * rate else rate
        slope = self.slope + span * mean_rate(first, rate)
        return Ledger(time, self.speed + moved / span, slope, rate, pace, max(pace, self.fastest))
