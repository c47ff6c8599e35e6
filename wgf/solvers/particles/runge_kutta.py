"""Particles at zero temperature. Steps ignore the frames, which come from dense output."""

from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.geometry import transport
from wgf.geometry.measures import spread, trusted_atoms
from wgf.potentials.base import dot
from wgf.problems.problem import Problem
from wgf.solvers.protocol import ROUND_OFF, Frame, Stepper


class _Step(NamedTuple):
    """A step's seven velocities, and where it ends."""

    stages: Array
    points: Array
    energy: float


class RungeKutta(Stepper):
    """The Dormand-Prince pair, with every stage carried back onto the space."""

    saved = ("earlier", "before", "points", "energy", "size", "totals", "gains")

    def __init__(
        self, problem: Problem, end: float, chosen: dict[str, Any], points: Array, weights: Array
    ) -> None:
        from scipy.integrate import RK45

        super().__init__(problem, end, chosen)
        self.tableau, self.weights = RK45, weights
        self.origin = self.before = self.points = points
        self.velocity, self.energy = self._velocity(points)
        if not np.isfinite(self.energy + np.sum(self.velocity)):
            raise self.failure("V or U is not finite at the start", "Check them there.")
        self.first_energy, self.earlier = self.energy, 0.0
        self.length = spread(trusted_atoms(points, weights, self.space))
        if self.length < 1e-9 * np.abs(points).max() or not self.length:
            self.length = 1.0
        pace = np.sqrt(self._square(self.velocity))
        self.size = float(min(end, 0.05 * self.length / pace) if pace else end)
        self.totals, self.gains = np.zeros(2), np.zeros(2)  # Speed and slope; the last step's.
        self.last: _Step | None = None

    def restore(self, state: Array) -> None:
        super().restore(state)
        if self.steps:
            self.velocity = self._velocity(self.before)[0]
            self.last = self._try(self.before, self.time - self.earlier)
            self.velocity = self.last.stages[-1]

    def _velocity(self, x: Array) -> tuple[Array, float]:
        field = self.problem._drive.field(x, self.weights)
        return self.space._velocity(x, field.gradient), field.energy

    def _square(self, v: Array) -> float:
        return dot(self.weights, self.space._squares(v))

    def _moved(self, x: Array, stages: Array, shares: Array) -> Array:
        move = np.einsum("k,k...->...", shares, stages[: len(shares)])
        move += x
        return self.space._retract(move)

    def _try(self, x: Array, h: float) -> _Step:
        stages = np.empty((7, *x.shape))
        stages[0] = self.velocity
        for k in range(1, 6):
            y = self._moved(x, stages, h * self.tableau.A[k, :k])
            stages[k] = self.space._velocity(y, self.problem._drive.gradient(y, self.weights))
        y = self._moved(x, stages, h * self.tableau.B)
        stages[6], energy = self._velocity(y)
        return _Step(stages, y, energy)

    def _dense(self, step: _Step, h: float, fraction: float) -> Array:
        return self._moved(
            self.before, step.stages, h * self.tableau.P @ fraction ** np.arange(1, 5)
        )

    def advance(self, target: float) -> None:
        fixed = self.chosen["step"]
        later = self.next_time(self.size)
        h = later - self.time
        with np.errstate(all="ignore"):
            step = self._try(self.points, h)
            accepted = self._stable(step) if fixed else self._accurate(step, h)
        if not accepted:
            return
        self.earlier, self.time, self.steps = self.time, later, self.steps + 1
        self.before, self.points, self.energy = self.points, step.points, step.energy
        self.last, self.velocity = step, step.stages[-1]
        # Speed comes from displacements alone: two half chords and a whole one, extrapolated.
        middle, log = self._dense(step, h, 0.5), self.space._log
        halves = self._square(log(self.before, middle)) + self._square(log(middle, self.points))
        speed = (8 * halves - self._square(log(self.before, self.points))) / (3 * h)
        slope = h * sum(b * self._square(v) for b, v in zip(self.tableau.B, step.stages) if b)
        self.gains = np.array([speed, slope])
        self.totals = self.totals + self.gains

    def _round_off(self) -> float:
        return ROUND_OFF * (
            abs(self.energy) + abs(self.first_energy) + self.problem._drive.magnitude
        )

    def _stable(self, step: _Step) -> bool:
        allowed = 1e4 * self._round_off() + 1e-2 * abs(self.first_energy - self.energy)
        if not step.energy + 0 * np.sum(step.stages[-1]) <= self.energy + allowed:
            raise self.failure(
                f"the step {self.chosen['step']:g} diverges: it takes the energy up or to NaN",
                "Use a smaller step, or none to let it adapt.",
            )
        return True

    def _accurate(self, step: _Step, h: float) -> bool:
        square = lambda v: float(np.mean(self.space._squares(v)))
        scale = self.length + np.sqrt(square(self.points - self.origin))
        estimate = np.einsum("k,k...->...", self.tableau.E, step.stages)
        error = h * np.sqrt(square(estimate)) / (self.chosen["rtol"] * scale)
        rose = self.problem._drive.smooth and step.energy > self.energy + self._round_off()
        if not np.isfinite(error + step.energy) or (rose and error > 1e-6):
            error = max(32.0, np.nan_to_num(error, nan=1e9))
        self.size = float(h * np.clip(0.9 * max(error, 1e-10) ** -0.2, 0.2, 5.0))
        return bool(error <= 1)

    def frame(self, time: float) -> Frame:
        x, energy, totals, coupling = self.points, self.energy, self.totals, 1.0
        h = self.time - self.earlier
        if self.last is not None and time < self.time:
            s = (time - self.earlier) / h
            x = self._dense(self.last, h, s)
            energy = self.problem._drive.field(x, self.weights).energy
            first, last = (h * self._square(self.last.stages[k]) for k in (0, -1))
            # The cubic that has the step's gain, and the rates at its two ends.
            done = s * s * (3 - 2 * s) * self.gains + s * (1 - s) * ((1 - s) * first - s * last)
            totals = totals - self.gains + np.clip(done, 0, self.gains)
        if self.steps and x.ndim > 1:
            coupling = self._coupling(x)
        energy += self.problem._drive.constant
        risk = energy - self.problem._penalty(x, self.weights)
        atoms = trusted_atoms(self.space._wrap(x).copy(), self.weights, self.space)
        return Frame(atoms, risk, energy, totals[0], totals[1], diagnostics={"coupling": coupling})

    def _coupling(self, x: Array) -> float:
        """On a subsample, the exact W2^2 of this step so far, over its squared displacement."""
        some = slice(None, None, -(-len(x) // 48))
        cost = self.space._cost(self.before[some], x[some])
        weights = np.full(len(cost), 1 / len(cost))
        direct = float(cost.diagonal().mean())
        if direct < (1e-6 * self.length) ** 2:
            return 1.0
        return transport.optimal_plan(cost, weights, weights).cost / direct

    def inspect(self, frame: Frame) -> str | None:
        if self.steps > 5000 and self.problem._drive.smooth and not self.chosen["step"]:
            return "explicit steps are slow, as the flow is stiff. JKO(order=2) takes long ones."
        if frame.diagnostics["coupling"] > 0.9:
            return None
        return (
            "atoms pass each other within a step, so the speed is overstated. Use a smaller step."
        )
