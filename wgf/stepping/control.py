"""The one rule for whether a step stands and how long the next is. Compiled loops use it too."""

import math
from typing import NamedTuple

import numpy as np

from wgf._base.jit import helper

#: A step's error is judged against at most this many times its own motion. Otherwise a small
#: unstable mode could be wholly wrong within the tolerance.
SMALL_MOTION = 1e3


class Control(NamedTuple):
    """The `least` and the `most` that one step may be of the last, and the error that passes."""

    least: float = 0.2
    most: float = 5.0
    slack: float = 1.0


@helper
def judged(control: Control, error: float, order: float) -> tuple[bool, float]:
    """Whether a step passes, given its error over the allowed one; and what to multiply it by.

    The local error goes as the step to the power `order` + 1, and 0.9 is the customary margin.
    """
    if not error < math.inf:
        return False, min(control.least, 0.5)
    factor = 0.9 * (error + 1e-300) ** (-1 / (order + 1))
    return error <= control.slack, min(max(factor, control.least), control.most)


@helper
def toward(time: float, target: float, step: float) -> float:
    """The end of the first of the equal steps, none longer than `step`, that reach `target`."""
    count = np.ceil((target - time) / step * (1 - 1e-9))
    return target if count <= 1 else time + (target - time) / count


@helper
def has_vanished(step: float, time: float, duration: float, digits: float) -> bool:
    """Whether a step is nothing beside the run, or below the share `digits` of the time."""
    return step <= digits * time or step < 1e-40 * duration


def on_grid(count: int, step: float, end: float) -> float:
    """The end of fixed step number `count`. The last step is cut short at `end`."""
    return end if count * step > end - 1e-9 * step else count * step
