"""The one accumulator of the balance's integrals. Compiled loops use it too."""

import math
from typing import NamedTuple

from wgf._base.jit import helper
from wgf.flow.metric import mean_rate


class Dissipation(NamedTuple):
    """The integrals of speed and slope up to `time`, and their values at the time `earlier`.

    Attributes
    ----------
    rate
        The slope at `time`. It is NaN where it may be infinite: at a start, or after a jump.
    excess
        The integral of what noise, or zigzagging along a kink, may have added to the slope.
    lowest, rebound
        The lowest slope so far, and the largest factor by which the slope has risen from it.
    """

    rate: float = math.nan
    time: float = 0.0
    speed: float = 0.0
    slope: float = 0.0
    excess: float = 0.0
    earlier: float = 0.0
    speed_before: float = 0.0
    slope_before: float = 0.0
    excess_before: float = 0.0
    lowest: float = math.inf
    rebound: float = 1.0

    def after(
        self, time: float, speed: float, rate: float, slope: float = math.nan, excess: float = 0.0
    ) -> "Dissipation":
        """With what a step to `time` adds. By default the slope's share comes from the rates."""
        return extended(self, *map(float, (time, speed, rate, slope, excess)))

    def restarted(self, time: float, rate: float = math.nan) -> "Dissipation":
        """After a jump of the energy, for which the slope may rise without any instability."""
        return self.after(time, 0.0, 0.0, 0.0)._replace(
            rate=rate, lowest=math.inf, rebound=self.rebound
        )

    def at(self, time: float) -> tuple[float, float, float]:
        """The speed, the slope and the excess, on the line through their last two values."""
        back = (self.time - time) / (self.time - self.earlier) if self.time > self.earlier else 0.0
        return (
            self.speed - back * (self.speed - self.speed_before),
            self.slope - back * (self.slope - self.slope_before),
            self.excess - back * (self.excess - self.excess_before),
        )


@helper
def extended(
    old: Dissipation, time: float, speed: float, rate: float, slope: float, excess: float
) -> Dissipation:
    """`Dissipation.after`, for kernels."""
    if math.isnan(slope):
        slope = (time - old.time) * mean_rate(rate if math.isnan(old.rate) else old.rate, rate)
    lowest = min(old.lowest, max(rate, 1e-60))
    return Dissipation(
        rate,
        time,
        old.speed + speed,
        old.slope + slope,
        old.excess + excess,
        old.time,
        old.speed,
        old.slope,
        old.excess,
        lowest,
        max(old.rebound, rate / lowest),
    )
