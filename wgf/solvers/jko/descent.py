"""One proximal step, by L-BFGS on top of the discretisation's own approximate Hessian."""

import copy
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from wgf._base.checks import Array
from wgf.flow.energy import Energy
from wgf.geometry.measures import Measure
from wgf.geometry.space import Space
from wgf.stepping.stepper import ROUND_OFF


class Unconverged(Exception):
    """The minimiser of a step was not found."""


@dataclass
class Iterate:
    """Positions, with the mean field's energy and the whole F (both without the constant).

    `gradient` is that of F in the positions. Atoms also keep Psi at each, and cells their
    `stiffness` from the pressure and their `curvature` from Psi.
    """

    x: Array
    risk: float
    energy: float
    gradient: Array
    psi: Any = None
    stiffness: Any = None
    curvature: Any = None


class Variation(NamedTuple):
    """F, its derivative phi in each mass, and that of phi in the log of the same mass."""

    energy: float
    phi: Array
    diffusivity: Array


def inner(a: Array, b: Array) -> float:
    """The Euclidean product of two arrays of one shape, summed in a fixed order."""
    return float(np.einsum("i,i", a.ravel(), b.ravel()))


class Lagrangian(ABC):
    """A measure as `masses` at moving positions, which start at `origin`, under an `energy`."""

    #: The names of a measure's arrays of positions and of masses.
    arrays: tuple[str, str]

    def __init__(self, space: Space, energy: Energy, origin: Array, masses: Array) -> None:
        self.space, self.energy, self.origin, self.masses = space, energy, origin, masses

    def under(self, energy: Energy, masses: Array) -> Self:
        """The same with another energy and other masses."""
        if energy is self.energy and masses is self.masses:
            return self
        other = copy.copy(self)
        other.energy, other.masses = energy, masses
        return other

    @abstractmethod
    def measure(self, x: Array) -> Measure:
        """The measure at these positions."""

    @abstractmethod
    def evaluate(self, x: Array) -> Iterate:
        """F and its gradient in the positions."""

    @abstractmethod
    def variation(self, x: Array) -> Variation:
        """F and its derivatives in the masses."""

    @abstractmethod
    def transport(self, x: Array, anchor: Any) -> tuple[float, Array]:
        """Half the cost of the coupling to `anchor`, and its gradient."""

    @abstractmethod
    def direction(self, point: Iterate, tau: float, gradient: Array) -> tuple[Array, bool]:
        """A Newton-like step within the constraints, and whether those in force changed."""

    @abstractmethod
    def precondition(self, point: Iterate, tau: float, vector: Array) -> Array:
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
    def slope(self, point: Iterate, tau: float) -> float:
        """The squared length of the gradient of F, in W2."""

    @abstractmethod
    def costs(self, path: list[Array]) -> Array:
        """W2^2 between each two successive positions."""

    def extrapolate(self, x: Array, step: Array) -> Array:
        """Positions after a step, as an anchor, which need not be a valid measure."""
        return self.move(x, step)

    def prepare(self, x: Array) -> None:  # noqa: B027
        """Fix what holds for a whole step from x."""

    def counted(self, x: Array, miss: Array) -> Array:
        """As much of the gap to the forecast as is error, for a step that ends at x."""
        return miss

    def zigzag(self, point: Iterate, velocity: Array) -> float:
        """What a one-sided gradient at a kink adds to the slope, given the true velocity."""
        return 0.0

    def reset(self) -> None:  # noqa: B027
        """Forget which constraints were in force."""

    def noise(self, point: Iterate, tau: float) -> float:
        """The fall in the objective that round-off in the positions would hide."""
        return self.square(np.abs(point.x)) * 1e-28 / tau  # That is ROUND_OFF squared.

    def remeshed(self, positions: Array, log_masses: Array) -> tuple[Array, Array] | None:
        """Rows of past positions and masses, with the resolution moved to where it is needed."""
        return None

    def proximal(
        self, anchor: Array, tau: float, guess: Array, tolerance: float
    ) -> tuple[Iterate, bool]:
        """The minimiser of F + W2^2(., anchor) / (2 tau), and whether each mass kept its label."""
        return descend(self, anchor, tau, guess, tolerance), True


def descend(mesh: Lagrangian, anchor: Any, tau: float, guess: Array, tolerance: float) -> Iterate:
    """Minimise F + transport / tau, until the next move is below `tolerance` of the whole one.

    The line search halves the step until Armijo's condition holds, with the customary 1e-4.
    """

    def objective(x: Array) -> tuple[Iterate, float, float, Array]:
        point, (cost, pull) = mesh.evaluate(x), mesh.transport(x, anchor)
        return point, cost / tau, point.energy + cost / tau, point.gradient + pull / tau

    mesh.reset()
    point, cost, value, gradient = objective(guess)
    pairs: deque[tuple[Array, Array, float]] = deque(maxlen=12)
    mean_field, idle, stiff = mesh.energy.mean_field, 0, False
    for _ in range(2000):
        step, changed = mesh.direction(point, tau, gradient)
        promised = -inner(gradient, step)
        if not np.isfinite(promised + value):
            break
        size = abs(point.risk) + abs(point.energy) + mean_field.magnitude + cost
        round_off = ROUND_OFF * (size + mesh.energy.internal.temperature) + mean_field.jitter
        idle += promised < round_off
        if abs(promised) <= tolerance**2 * cost + mesh.noise(point, tau) or idle > 8:
            return point
        if changed:
            pairs.clear()
        elif pairs:
            better = _two_loops(mesh, point, tau, gradient, pairs, stiff)
            step = better if inner(gradient, better) < 0 else step
        for halvings in range(30 if mean_field.smooth else 8):
            trial = objective(mesh.move(point.x, step * 0.5**halvings))
            moved = mesh.between(point.x, trial[0].x)
            fall = inner(gradient, moved)
            if trial[2] <= value + 1e-4 * min(fall, 0) + round_off:
                # Where values are round-off, only the slope shows that a step has gone too far.
                blind = mean_field.smooth and trial[2] > value - round_off and promised > round_off
                if not (blind and inner(trial[3], moved) > -fall > 0):
                    break
        else:
            if pairs:
                pairs.clear()
                continue
            # At a kink the gradient does not vanish, and a search that finds nothing lower is done.
            if not mean_field.smooth or promised < 1e4 * round_off:
                return point
            break
        if not mean_field.smooth and value - trial[2] < 1e-5 * cost and len(pairs) > 2:
            return trial[0]
        change, stiff = trial[3] - gradient, stiff or (mean_field.smooth and halvings > 2)
        if (curvature := inner(moved, change)) > 0:
            pairs.append((moved, change, curvature))
        point, cost, value, gradient = trial
    raise Unconverged


def _two_loops(
    mesh: Lagrangian, point: Iterate, tau: float, gradient: Array, pairs: Any, stiff: bool
) -> Array:
    """The L-BFGS direction, by Nocedal's (1980) recursion.

    If the energy is `stiff` beside the transport, the last pair sets the preconditioner's size.
    """
    q, shares = -gradient, []
    for moved, change, curvature in reversed(pairs):
        shares.append(inner(moved, q) / curvature)
        q = q - shares[-1] * change
    step = mesh.precondition(point, tau, q)
    if stiff:
        _, change, curvature = pairs[-1]
        step *= curvature / max(inner(change, mesh.precondition(point, tau, change)), curvature)
    for (moved, change, curvature), share in zip(pairs, reversed(shares)):
        step = step + (share - inner(change, step) / curvature) * moved
    return step
