"""The equation of an implicit step for y' = f(y), solved with no Jacobian.

Newton's method finds the root. Each linear system is solved by GMRES (Saad and Schultz, 1986) on
differences of f, which takes about one evaluation for each stiff direction, whatever the number of
unknowns.

The same code runs in NumPy around any f, and inside a kernel around a compiled one.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import array_helper

#: f(system, y). A compiled function has no closure, so `system` has whatever else it needs.
Rates = Callable[[Any, Array], Array]
_MOST_NEWTON_STEPS, _MOST_DIRECTIONS = 4, 40


class Step(NamedTuple):
    """The equation y = base + length f(y), where f varies over the distance `scale`.

    With each coordinate multiplied by its `stretch`, the Jacobian of f should be symmetric. Only
    then does the residual, which is brought below the `tolerance`, bound the error.
    """

    base: Array
    length: float
    scale: float
    stretch: Array
    tolerance: float


@array_helper
def solve(f: Rates, system: Any, step: Step, y: Array) -> tuple[Array, bool]:
    """The root near y, and whether it was found. The last call of f is at that root."""
    base, length, scale, stretch, tolerance = step
    nudge = 1e-8 * (math.sqrt(np.dot(stretch * y, stretch * y)) + scale)
    for count in range(_MOST_NEWTON_STEPS + 1):
        rate = f(system, y)
        residual = stretch * (base + length * rate - y)
        size = math.sqrt(np.dot(residual, residual))
        if size <= tolerance and (count > 0 or size == 0):
            return y, True
        if count == _MOST_NEWTON_STEPS or not size < math.inf:
            break
        y = _gmres(f, system, step, y, rate, nudge, residual, 0.3 * min(tolerance, size))
    return y, False


@array_helper
def _gmres(
    f: Rates,
    system: Any,
    step: Step,
    y: Array,
    rate: Array,
    nudge: float,
    right: Array,
    tolerance: float,
) -> Array:
    """y plus Newton's step, in the form of GMRES that keeps the products orthonormal.

    SciPy's takes a product more at each end.
    """
    directions, images = np.empty((_MOST_DIRECTIONS, len(y))), np.empty((_MOST_DIRECTIONS, len(y)))
    solution, stretch = y, step.stretch
    for k in range(min(_MOST_DIRECTIONS, len(y))):
        size = math.sqrt(np.dot(right, right))
        if size <= tolerance:
            break
        direction = right / size
        change = f(system, y + nudge * direction / stretch) - rate
        image = direction - step.length / nudge * stretch * change
        if k:
            overlaps = np.dot(images[:k], image)
            image = image - np.dot(overlaps, images[:k])
            direction = direction - np.dot(overlaps, directions[:k])
        norm = math.sqrt(np.dot(image, image))
        if not 0 < norm < math.inf:
            break
        np.divide(image, norm, images[k])
        np.divide(direction, norm, directions[k])
        share = np.dot(images[k], right)
        solution, right = solution + share * directions[k] / stretch, right - share * images[k]
    return solution
