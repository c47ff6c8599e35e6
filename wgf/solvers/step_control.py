"""Where steps end, and how long the next one is."""

import math

from wgf._base.jit import helper

#: A step's error is judged against at most this many times its own motion. Otherwise a small
#: unstable mode could be wholly wrong within the tolerance.
SMALL_MOTION = 1e3


def toward(time: float, target: float, step: float) -> float:
    """The end of the first of the equal steps, none longer than `step`, that reach `target`."""
    count = math.ceil((target - time) / step * (1 - 1e-9))
    return target if count <= 1 else time + (target - time) / count


def on_grid(count: int, step: float, end: float) -> float:
    """The end of step number `count`. The last step is cut short at `end`."""
    return end if count * step > end - 1e-9 * step else count * step


@helper
def step_factor(error: float, order: int, least: float, most: float) -> float:
    """What to multiply a step by, given its error over the allowed one.

    The local error goes as the step to the power `order` + 1, and 0.9 is the customary margin.
    """
    return min(max(0.9 * error ** (-1 / (order + 1)), least), most)
