"""The sizes of SGD's steps. The clock is their sum."""

import math
from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf._base.schedule import Schedule
from wgf._base.threads import serial_blas
from wgf.flow.architecture import Learner

#: The examples from which the scale of the data is read.
_EXAMPLES = 256


def default_step(model: Learner, points: Array, batch: float, duration: float) -> float:
    """A hundredth of the time in which the fastest thing changes, or a batch's noise matters.

    The rate is rounded to a power of 2 times the usual one, so that the step does not depend on the
    luck of the examples.
    """
    X = model.coded(*model.data.labelled(_EXAMPLES, np.random.default_rng(0)), "A fresh draw")[0]
    with serial_blas(), np.errstate(all="ignore"):
        fastest, usual = model.fastest_rate(X, points, batch)
    fastest = max(fastest, model.ridge / model.layer.scale**2, 1e-300)
    return min(0.01 / usual * 2.0 ** round(math.log2(usual / fastest)), max(0.01, duration / 1000))


class ConstantSteps:
    """Step k ends at the time (k + 1) * step."""

    def __init__(self, step: float) -> None:
        self.step = step

    def at(self, time: float) -> float:
        """The size of a whole step that begins at this time."""
        return self.step

    def ahead(self, first: int, time: float, target: float, most: int) -> tuple[Array, float]:
        """The sizes of up to `most` whole steps before `target`, from number `first` at `time`.

        Also the part of the following step that lies before `target`, if it is not negligible.
        """
        whole = max(math.floor(target / self.step + 1e-9), first)
        rest = target - whole * self.step
        return np.full(min(whole - first, most), self.step), rest * (rest > 1e-9 * self.step)

    def after(self, first: int, time: float, sizes: Array) -> float:
        """The time after those steps."""
        return (first + len(sizes)) * self.step


class ScheduledSteps:
    """Step k, at the time t_k, has the size step(t_k). The methods are those of `ConstantSteps`."""

    def __init__(self, step: Callable[[float], float], start_time: float) -> None:
        self.step, self.start_time = Schedule(step, "step", positive=True), start_time

    def at(self, time: float) -> float:
        return self.step(self.start_time + time)

    def ahead(self, first: int, time: float, target: float, most: int) -> tuple[Array, float]:
        sizes: list[float] = []
        while len(sizes) < most and time < target:
            size = self.at(time)
            if time + size * (1 - 1e-9) > target:
                return np.array(sizes), (target - time) * (target - time > 1e-9 * size)
            sizes.append(size)
            time += size
        return np.array(sizes), 0.0

    def after(self, first: int, time: float, sizes: Array) -> float:
        return float(np.cumsum(np.append(time, sizes))[-1])  # One by one, as `ahead` adds them.

    def sample(self, duration: float) -> Array:
        """The step at even times over a run."""
        times = self.start_time + np.linspace(0, duration, 1025)
        return np.array([self.step(time) for time in times.tolist()])
