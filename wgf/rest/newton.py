"""Newton's method for a density at rest. Unlike the flow, it finds an unstable one too.

The equation is psi = Psi(gibbs(psi)). A grid solves for psi in every cell, and a branch for its few
modes and the parameter. They differ only in the linear system of a step.
"""

from collections.abc import Callable
from typing import Protocol, Self, TypeVar

import numpy as np

from wgf._base.checks import Array


class Iterate(Protocol):
    """A guess at the unknowns."""

    @property
    def defect(self) -> float:
        """The size of its residual."""

    def moved(self, change: Array) -> Self:
        """The guess with this added to the unknowns."""


Guess = TypeVar("Guess", bound=Iterate)


def newton(
    guess: Guess, full_step: Callable[[Guess], Array | None], tolerance: float, steps: int
) -> Guess | None:
    """Where the damped iteration meets the tolerance or stalls; None if a step is refused."""
    for _ in range(steps):
        if not tolerance < guess.defect < np.inf:
            break
        if (change := full_step(guess)) is None:
            return None
        for damping in (1, 0.4, 0.1, 0.02):
            if (trial := guess.moved(damping * change)).defect < guess.defect:
                break
        else:
            break
        guess = trial
    return guess
