"""A setting that is a function of time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgf._base import checks

#: What settings and files hold in place of a function of time.
SCHEDULE = "schedule"


def as_breaks(breaks: Any) -> tuple[float, ...]:
    """Check a user's `breaks` argument, and sort it."""
    if isinstance(breaks, set | frozenset):
        breaks = list(breaks)
    times = checks.array(() if breaks is None else breaks, "breaks")
    if times.ndim > 1:
        raise ValueError(f"breaks must be a list of times, but it has shape {times.shape}.")
    if times.min(initial=0.0) < 0:
        raise ValueError(f"breaks must be times of at least 0, but one is {times.min():g}.")
    return tuple(np.unique(times).tolist())


@dataclass(frozen=True)
class Schedule:
    """A user's function of time, whose every value is checked. `name` is the setting's."""

    function: Callable[[float], Any]
    name: str
    positive: bool = False

    def __call__(self, time: float) -> float:
        try:
            value = self.function(time)
        except (ArithmeticError, TypeError, ValueError) as error:
            raise ValueError(
                f"{self.name} is called with the time, and at t = {time:.6g} that fails: {error}."
            ) from error
        if isinstance(value, float) and 0 < value < math.inf:
            return value
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "fiub":
            raise TypeError(f"{self.name} must be a number, but at t = {time:.6g} it is {value!r}.")
        value = float(np.asarray(value).item())
        # A ramp down to 0 may miss it by round-off.
        if not (0 < value < math.inf or (-1e-14 < value <= 0 and not self.positive)):
            rule = "positive" if self.positive else "at least 0"
            raise ValueError(
                f"{self.name} must be finite and {rule} at every time, but at t = {time:.6g} it is "
                f"{'negative: ' * (value < 0)}{value:.6g}. Bound it with max(), or end earlier."
            )
        return max(value, 0.0)
