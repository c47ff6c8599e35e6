"""One proximal step, by L-BFGS on top of the body's own approximate Hessian."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Measure
from wgf.problems.problem import Problem
from wgf.solvers.protocol import ROUND_OFF


class Unconverged(Exception):
    """The minimiser of a step was not found."""


@dataclass
class Point:
    """Positions, with F (without the risk's constant), its gradient, and the body's own notes."""

    x: Array
    risk: float
    energy: float
    gradient: Array
    notes: Any


def inner(a: Array, b: Array) -> float:
    """The Euclidean product of two arrays of one shape, summed in a fixed order."""
    return float(np.einsum("i,i", a.ravel(), b.ravel()))


class Body(ABC):
    """A measure with fixed `masses` and moving positions, which start at `origin`."""

    def __init__(self, problem: Problem, origin: Array, masses: Array) -> None:
        self.problem, self.space, self.origin, self.masses = problem, problem.space, origin, masses

    @abstractmethod
    def measure(self, x: Array) -> Measure:
        """The measure at these positions."""

    @abstractmethod
    def evaluate(self, x: Array) -> Point:
        """F and its gradient."""

    @abstractmethod
    def transport(self, x: Array, anchor: Any) -> tuple[float, Array]:
        """Half the cost of the coupling to `anchor`, and its gradient."""

    @abstractmethod
    def direction(self, point: Point, tau: float, gradient: Array) -> tuple[Array, bool]:
        """A Newton-like step within the constraints, and whether those in force changed."""

    @abstractmethod
    def precondition(self, point: Point, tau: float, vector: Array) -> Array:
        """The inverse of that Hessian, within the constraints that are in force."""

    @abstractmethod
    def move(self, x: Array, step: Array) -> Array:
        """Positions after a step, or after as much of it as is allowed."""

    @abstractmethod
    def between(self, x: Array, y: Array) -> Array:
        """The step from x to y."""

    @abstractmethod
    def square(self, step: Array) -> float:
        """The squared length of a step, in W2."""

    @abstractmethod
    def slope(self, point: Point, tau: float) -> float:
        """The squared length of the gradient of F, in W2."""

    @abstractmethod
    def costs(self, path: list[Array]) -> Array:
        """W2^2 between each two successive positions."""

    def extrapolate(self, x: Array, step: Array) -> Array:
        """Positions after a step, as an anchor, which need not be a valid measure."""
        return self.move(x, step)

    def reset(self) -> None:  # noqa: B027
        """Forget which constraints were in force."""

    def noise(self, point: Point, tau: float) -> float:
        """The fall in the objective that round-off in the positions would hide."""
        return self.square(np.abs(point.x)) * 1e-28 / tau

    def proximal(
        self, anchor: Array, tau: float, guess: Array, tolerance: float
    ) -> tuple[Point, bool]:
        """The minimiser of F + W2^2(., anchor) / (2 tau), and whether each mass kept its label."""
        return descend(self, anchor, tau, guess, tolerance), True


def descend(body: Body, anchor: Any, tau: float, guess: Array, tolerance: float) -> Point:
    """Minimise F + transport / tau, until the next move is below `tolerance` of the whole one."""

    def objective(x: Array) -> tuple[Point, float, float, Array]:
        point, (cost, pull) = body.evaluate(x), body.transport(x, anchor)
        return point, cost / tau, point.energy + cost / tau, point.gradient + pull / tau

    body.reset()
    point, cost, value, gradient = objective(guess)
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=12)
    smooth, idle = body.problem._drive.smooth, 0
    for _ in range(2000):
        step, changed = body.direction(point, tau, gradient)
        promised = -inner(gradient, step)
        if not np.isfinite(promised + value):
            break
        size = abs(point.risk) + abs(point.energy) + body.problem._drive.magnitude + cost
        round_off = ROUND_OFF * (size + body.problem.temperature)
        idle += promised < round_off
        if abs(promised) <= tolerance**2 * cost + body.noise(point, tau) or idle > 8:
            return point
        if changed:
            pairs.clear()
        elif pairs:
            better = _two_loops(body, point, tau, gradient, pairs)
            step = better if inner(gradient, better) < 0 else step
        for halvings in range(30 if smooth else 8):
            trial = objective(body.move(point.x, step * 0.5**halvings))
            moved = body.between(point.x, trial[0].x)
            if trial[2] <= value + 1e-4 * min(inner(gradient, moved), 0) + round_off:
                break
        else:
            if pairs:
                pairs.clear()
                continue
            # At a kink the gradient does not vanish, and a search that finds nothing lower is done.
            if not smooth or promised < 1e4 * round_off:
                return point
            break
        if not smooth and value - trial[2] < 1e-5 * cost and len(pairs) > 2:
            return trial[0]
        change = trial[3] - gradient
        if (curvature := inner(moved, change)) > 0:
            pairs.append((moved, change, curvature))
        point, cost, value, gradient = trial
    raise Unconverged


def _two_loops(body: Body, point: Point, tau: float, gradient: Array, pairs: Any) -> Array:
    q, shares = -gradient, []
    for moved, change, curvature in reversed(pairs):
        shares.append(inner(moved, q) / curvature)
        q = q - shares[-1] * change
    step = body.precondition(point, tau, q)
    for (moved, change, curvature), share in zip(pairs, reversed(shares)):
        step = step + (share - inner(change, step) / curvature) * moved
    return step
