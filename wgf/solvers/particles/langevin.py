"""Particles at a positive temperature. Steps ignore the frames, which come from a bridge."""

from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import Unsuitable
from wgf._base.threads import by_blocks
from wgf.geometry import symmetry
from wgf.geometry.measures import spread, trusted_atoms
from wgf.potentials.base import dot
from wgf.problems import estimates
from wgf.problems.problem import Problem
from wgf.solvers.protocol import Frame, Stepper, stream

_MOST_WORK = 1e9  # Particle steps, which is some minutes.


class Langevin(Stepper):
    """Strang's splitting: half a Brownian step, Heun's step for the drift, and another half."""

    saved = ("earlier", "before", "points", "size", "rates", "totals", "gains")
    estimated = True

    def __init__(
        self, problem: Problem, end: float, chosen: dict[str, Any], points: Array, weights: Array
    ) -> None:
        super().__init__(problem, end, chosen)
        self.before = self.points = points
        self.weights, self.potential = weights, problem._drive.relaxed()
        self.share = float(np.sqrt(chosen["rtol"]))  # Of the shortest time scale, in one step.
        # Steps start short, because a start with a jump has an infinite slope.
        self.earlier, self.size = 0.0, self._diffusive_step() / 200
        measurable = len(points) >= estimates.FEWEST and np.ptp(weights) == 0
        self.line = problem._reduction if measurable else None
        # The slope and its noise; then the integrals of speed, slope and noise.
        self.rates, self.totals, self.gains = np.zeros(2), np.full(3, np.nan), np.zeros(3)
        if self.line is not None:
            own = self.line is problem
            self.line_potential = self.potential if own else self.line._drive.relaxed()
            self.halves = estimates.halves(self._coordinate(points))
            self.rates = np.array(estimates.slope(self.line, self.line_potential, self.halves))
            self.totals[:] = 0

    def restore(self, state: Array) -> None:
        super().restore(state)
        if self.line is not None:
            self.halves = estimates.halves(self._coordinate(self.points))

    def refuse_if_stiff(self) -> None:
        """At default settings, a volume as narrow as a high-dimensional sphere's is refused."""
        steps = self.end / self._diffusive_step() if self.problem._coordinate else 0
        if steps * self.points.size > _MOST_WORK:
            raise Unsuitable(
                f"Langevin particles would need about {steps:.0e} steps, because the temperature "
                "times the dimension is large. Use FiniteVolume or JKO, which diffuse implicitly, "
                "or give n to run them anyway."
            )

    def _coordinate(self, x: Array) -> Array:
        if x.ndim == 1 or self.problem._coordinate is None:
            return self.space._wrap(x)
        return symmetry.COORDINATES[self.problem._coordinate](x)

    def _diffusive_step(self) -> float:
        width = spread(trusted_atoms(self.points, self.weights, self.space))
        mobility = np.sum(self.space._mobility * np.ones(self.space._size))
        step = self.share * width**2 / (self.problem.temperature * mobility)
        if len(self.points) < 10:  # So few atoms have no width to speak of.
            step = self.end
        floor = 0.0 if self.problem._coordinate else 1e-7  # A user's start may have no width.
        return float(np.clip(step, floor * self.end, self.share * self.end))

    def _drift(self, x: Array) -> Array:
        gradient = self.potential.gradient(x, self.weights)
        return self.space._tangent(x, gradient * -self.space._mobility)

    def _diffuse(self, x: Array, variance: float, half: int) -> Array:
        def block(number: int, rows: Array) -> Array:
            rng = stream(self.chosen["seed"], 0, self.steps, half, number)
            with np.errstate(all="ignore"):
                if (volume := self.problem._diffusion.volume) is not None:
                    return volume.diffuse(rows, variance, rng)
                return self.space._diffuse(rows, variance, rng.standard_normal(rows.shape))

        return by_blocks(block, x)

    def advance(self, target: float) -> None:
        fixed, space = self.chosen["step"], self.space
        later = self.next_time(self.size)
        h = later - self.time
        variance = self.problem.temperature * h
        with np.errstate(all="ignore"):
            x = self._diffuse(self.points, variance, 0)
            first = self._drift(x)
            second = self._drift(space._retract(x + h * first))
            square = lambda v: dot(self.weights, space._squares(v))
            # How much the drift changes within the step: h times the curvature that it meets.
            change = np.sqrt(square(second - first) / (square(first) + 1e-300))
            x = self._diffuse(x + h / 2 * (first + second), variance, 1)
        if not self.potential.smooth:  # Then that is the root of the share that meets a jump.
            change *= min(change, 1.0)
        if fixed and not (change < 2 and np.isfinite(np.sum(x))):
            raise self.failure(
                f"the step {fixed:g} diverges", "Use a smaller step, or none to let it adapt."
            )
        if not fixed and not (change < 4 * self.share and np.isfinite(np.sum(x))):
            self.size = h / 4
            return
        self.earlier, self.time, self.steps = self.time, later, self.steps + 1
        self.before, self.points = self.points, x
        self.size = float(min(self._diffusive_step(), h / max(change / self.share, 0.7)))
        if self.line is not None:
            halves = estimates.halves(self._coordinate(x))
            rates = np.array(estimates.slope(self.line, self.line_potential, halves))
            speed = estimates.squared_distance(self.line, self.halves, halves) / h
            self.gains = np.append(speed, h * (rates + self.rates) / 2)
            self.halves, self.rates, self.totals = halves, rates, self.totals + self.gains

    def frame(self, time: float) -> Frame:
        x, totals, space, T = self.points, self.totals, self.space, self.problem.temperature
        if time < self.time:
            h = self.time - self.earlier
            s = (time - self.earlier) / h
            rng = stream(self.chosen["seed"], 1, int(np.float64(time).view(np.uint64)))
            x = space._exp(self.before, s * space._log(self.before, x))
            # On the angle, a plain bridge: the volume's push is already in both of its ends.
            x = space._diffuse(x, 2 * T * h * s * (1 - s), rng.standard_normal(x.shape))
            totals = totals - (1 - s) * self.gains
        atoms = trusted_atoms(space._wrap(x).copy(), self.weights, space)
        risk, energy = self.problem.risk(atoms), np.nan
        if self.line is not None:
            energy = risk + self.problem._penalty(x, self.weights)
            energy += estimates.entropy_term(self.line, self._coordinate(x))
        error = estimates.standard_error(T, len(x), totals[1], totals[2])
        return Frame(atoms, risk, energy, totals[0], totals[1], error)
