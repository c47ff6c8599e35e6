"""Particles at zero temperature, which obey ordinary differential equations:

    dx_i/dt = -grad Psi(x_i),    d(log w_i)/dt = -alpha (Psi(x_i) - sum of w_j Psi(x_j)).

The step is the pair of orders 5 and 4 of Dormand and Prince (1980), with SciPy's coefficients.
Steps ignore the frames, which come from dense output.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf.flow.flow import Flow
from wgf.geometry import fisher_rao
from wgf.geometry.measures import Atoms, normalised_weights, trusted_atoms
from wgf.geometry.space import dot
from wgf.solvers.kinks import Traps, merged
from wgf.solvers.particles.atoms import AtomStepper
from wgf.stepping.control import SMALL_MOTION
from wgf.stepping.controller import Attempt, Controlled
from wgf.stepping.paths import Move
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import ROUND_OFF, Frame

#: The atoms at the start, the middle and the end of a span of time.
Path = tuple[Atoms, Atoms, Atoms]


class State(NamedTuple):
    """Points, and what the log of each weight has gained, which is empty if weights are fixed."""

    points: Array
    gains: Array


class _Step(NamedTuple):
    """The velocities and growth rates of a step's seven stages, their weights, and its end.

    `closed` are the kinks that trap atoms during the step.
    """

    velocities: Array
    growths: Array
    weights: list[Array]
    end: State
    energy: float
    closed: Array


class RungeKutta(AtomStepper, Controlled):
    """The Dormand-Prince pair, with every stage carried back onto the space.

    The atoms resolve clumps down to `grain`.
    """

    saved: tuple[str, ...] = ("before", "points", "energy", "gains_before", "gains")
    lands = False

    def __init__(
        self,
        flow: Flow,
        duration: float,
        solver: Solver,
        points: Array,
        weights: Array,
        smoothed: Flow,
        grain: float,
    ) -> None:
        from scipy.integrate import RK45

        super().__init__(flow, duration, solver, points, weights, smoothed)
        self.tableau, self.grain = RK45, grain
        self.traps = Traps.of(self.space, self.mean_field)
        self.before = self.points = points
        self.gains_before = self.gains = np.zeros(len(points) if flow.birth_death else 0)
        self.velocity, self.growth, self.energy = self._rates(points, weights, 0.0)
        if not (np.isfinite(self.energy) and np.isfinite(self.velocity).all()):
            raise self.not_finite()
        self.first_energy = self.energy
        pace = np.sqrt(self._slope(weights, self.velocity, self.growth))
        self.size = float(min(duration, 0.05 * self.length / pace) if pace else duration)
        self.last: _Step | None = None

    def restore(self, state: Array) -> None:
        super().restore(state)
        self._redo_last_step()

    def reread(self) -> None:
        weights = self._weights(self.gains)
        self.velocity, self.growth, self.energy = self._rates(self.points, weights, self.time)

    def _redo_last_step(self) -> None:
        start, self.last = State(self.before, self.gains_before), None
        weights = self._weights(start.gains)
        self.velocity, self.growth, _ = self._rates(start.points, weights, self.earlier)
        if self.steps:
            self.last = self._try(start, self.earlier, self.time)
            self.velocity, self.growth = self.last.velocities[-1], self.last.growths[-1]

    def _weights(self, gains: Array) -> Array:
        return normalised_weights(self.first_weights, gains) if gains.any() else self.first_weights

    def _atoms(self, state: State) -> Atoms:
        return trusted_atoms(state.points, self._weights(state.gains), self.space)

    def _rates(
        self, x: Array, weights: Array, time: float, energy: bool = True
    ) -> tuple[Array, Array, float]:
        """The velocities, the growth rates and, if it is wanted, the energy."""
        mean_field, reacts = (
            self.smoothed.energy_at(time).mean_field,
            bool(self.smoothed.birth_death),
        )
        if energy or reacts:
            value, psi, gradient = mean_field.field(x, weights, values=reacts)
        else:
            value, psi, gradient = np.nan, self.gains, mean_field.gradient(x, weights)
        if self.traps is not None:
            self.traps.least_gradient(mean_field, x, weights, gradient)
        growth = self.smoothed.metric.growth(weights, psi) if reacts else self.gains
        return self.space.velocity(x, gradient), growth, value

    def _slope(self, weights: Array, velocity: Array, growth: Array) -> float:
        reaction = dot(weights, growth**2) / self.smoothed.birth_death if len(growth) else 0.0
        return dot(weights, self.space.squared_norms(velocity)) + reaction

    def _moved(self, x: Array, stages: Array, shares: Array) -> Array:
        move = np.einsum("k,k...->...", shares, stages[: len(shares)])
        move += x
        return self.space.retract(move)

    def _combined(
        self, start: State, velocities: Array, growths: Array, shares: Array, closed: Array
    ) -> State:
        gains = start.gains + shares @ growths[: len(shares)] if len(start.gains) else start.gains
        points = self._moved(start.points, velocities, shares)
        if self.mean_field.sticky and np.isfinite(points).all():
            points = merged(start.points, self._weights(gains), points)
        if self.traps is not None:
            points = self.traps.caught(start.points, points, closed)
        return State(points, gains)

    def _try(self, start: State, early: float, late: float) -> _Step:
        tableau, h = self.tableau, late - early
        velocities, growths = np.empty((7, *start.points.shape)), np.empty((7, len(start.gains)))
        velocities[0], growths[0], weights = (
            self.velocity,
            self.growth,
            [self._weights(start.gains)],
        )
        closed = np.empty(0)
        if self.traps is not None:
            now = self.smoothed.energy_at(early).mean_field
            closed = self.traps.closed(now, start.points, weights[0])
        for k in range(1, 7):
            shares, time = (
                (tableau.A[k, :k], early + tableau.C[k] * h) if k < 6 else (tableau.B, late)
            )
            state = self._combined(start, velocities, growths, h * shares, closed)
            weights.append(self._weights(state.gains))
            velocities[k], growths[k], energy = self._rates(
                state.points, weights[k], min(time, late), energy=k == 6
            )
        return _Step(velocities, growths, weights, state, energy, closed)

    def _dense(self, step: _Step, fraction: float) -> Atoms:
        shares = (self.time - self.earlier) * self.tableau.P @ fraction ** np.arange(1, 5)
        start = State(self.before, self.gains_before)
        return self._atoms(
            self._combined(start, step.velocities, step.growths, shares, step.closed)
        )

    def course(self, size: float) -> tuple[Array, Array]:
        return self.points, size * self.velocity

    def current(self) -> Atoms:
        return self._atoms(State(self.points, self.gains))

    def attempt(self, later: float) -> Attempt:
        step = self._try(State(self.points, self.gains), self.time, later)
        if self.fixed_step:
            return Attempt(step, retry=float(not self._is_stable(step, later)))
        return Attempt(step, self._error(step, later - self.time), 4)

    def accept(self, end: _Step) -> None:
        self.before, self.gains_before = self.points, self.gains
        (self.points, self.gains), self.energy = end.end, end.energy
        self.last, self.velocity, self.growth = end, end.velocities[-1], end.growths[-1]
        if self.measured:
            self._account(end, self.time - self.earlier)

    def jump(self, later: float) -> None:
        """It is a step like any other, so that a frame may lie within it."""
        step = self._try(State(self.points, self.gains), self.time, later)
        if not np.isfinite(step.energy):
            raise self.stalled()
        self.dissipation = self.dissipation._replace(lowest=np.inf)
        self.tick(later)
        self.accept(step)

    def diverged(self) -> SolverError:
        return self.failure(
            f"the step {self.fixed_step:g} diverges: it takes the energy up or to NaN",
            "Use a smaller step, or none to let it adapt.",
        )

    def _account(self, step: _Step, h: float) -> None:
        """Add the step just taken to the balance."""
        first = trusted_atoms(self.before, step.weights[0], self.space)
        path = first, self._dense(step, 0.5), self._atoms(step.end)
        rates = list(map(self._slope, step.weights, step.velocities, step.growths))
        slope = h * sum(b * rate for b, rate in zip(self.tableau.B, rates))
        if not self.mean_field.smooth:  # One of the weights is negative, and may meet a jump.
            slope = max(slope, h * min(rates))
        zigzag = 0.0
        if not self.mean_field.smooth:
            turns = (self.space.squared_norms(v - step.velocities[0]) for v in step.velocities[1:])
            zigzag = h * max(dot(step.weights[0], turn) for turn in turns)
        speed = self._speed(path, h)
        self.dissipation = self.dissipation.after(self.time, speed, rates[-1], slope, zigzag)
        self.work += self._work(path, self.time)

    def _speed(self, path: Path, span: float) -> float:
        """Its integral, from displacements alone: two half chords and a whole one, extrapolated."""
        a, b, c = path
        return (8 * (self._chord(a, b) + self._chord(b, c)) - self._chord(a, c)) / (3 * span)

    def _chord(self, a: Atoms, b: Atoms) -> float:
        """The squared distance, since a small gradient step is itself the optimal coupling."""
        if self.smoothed.birth_death:
            return fisher_rao.between_atoms(a, b, self.smoothed.birth_death)
        return dot(a.weights, self.space.squared_norms(self.space.log(a.points, b.points)))

    def _work(self, path: Path, late: float) -> float:
        """From the start of the last step up to a time, extrapolated as the speed is."""
        (a, b, c), early, work = path, self.earlier, self.smoothed.work
        half = (early + late) / 2
        return (
            4 * (work(a, b, early, half) + work(b, c, half, late)) - work(a, c, early, late)
        ) / 3

    def _round_off(self) -> float:
        size = abs(self.energy) + abs(self.first_energy) + self.mean_field.magnitude
        return max(ROUND_OFF, self.flow.round_off) * size

    def _is_stable(self, step: _Step, later: float) -> bool:
        allowed = 1e4 * self._round_off() + 1e-2 * abs(self.first_energy + self.work - self.energy)
        if self.flow.coupled:  # Other species may raise its energy by any amount.
            allowed = np.inf
        elif (
            self.smoothed.driven
        ):  # The energy may rise by the work, of which this is twice a bound.
            ends = self._atoms(State(self.points, self.gains)), self._atoms(step.end)
            allowed += 2 * sum(abs(self.smoothed.work(end, end, self.time, later)) for end in ends)
        return bool(step.energy + 0 * np.sum(step.velocities[-1]) <= self.energy + allowed)

    def _square(self, v: Array) -> float:
        """The mean square. The metric alone would all but ignore a very mobile coordinate."""
        return float(max(self.space.squared_norms(v).sum(), np.vdot(v, v))) / len(v)

    def _error(self, step: _Step, h: float) -> float:
        """The step's error over the allowed one."""
        square = self._square
        scale = self.length + np.sqrt(square(self.points - self.origin))
        first, last = square(step.velocities[0]), square(step.velocities[-1])
        allowed = self.rtol * scale
        if last > first and self.mean_field.smooth:  # A small motion that grows will not stay so.
            small = self.rtol * SMALL_MOTION * (h * np.sqrt(last)) + 1e-14 * scale + 1e-13 * h
            allowed = min(allowed, small)
        allowed = max(allowed, self.flow.round_off / 10 * scale)  # The sums see no finer a move.
        estimate = np.einsum("k,k...->...", self.tableau.E, step.velocities)
        error = h * np.sqrt(square(estimate)) / allowed
        if len(self.gains):
            rtol = max(self.rtol, self.flow.round_off / 10)
            relative = self.tableau.E @ step.growths / (1 + np.abs(self.gains))
            error = np.hypot(error, h * np.sqrt(np.mean(relative**2)) / rtol)
        must_fall = self.mean_field.smooth and not self.smoothed.driven
        rose = must_fall and step.energy > self.energy + self._round_off()
        if not np.isfinite(error + step.energy) or (rose and error > 1e-6):
            error = max(32.0, np.nan_to_num(error, nan=1e9))  # 2^5, which halves the step.
        return 32.0 if error <= 1 and self._clears_a_feature(step.end.points, h) else error

    def _clears_a_feature(self, after: Array, h: float) -> bool:
        now = self.smoothed.energy_at(self.time).mean_field
        if not (len(now.features.places) or now.unscanned()):
            return False
        scale = self.length + np.sqrt(self._square(after - self.origin))
        weights = self._weights(self.gains)
        return self.steps_over(now, Move(self.points, after, weights, h, self.steps, scale))

    def frame(self, time: float) -> Frame:
        atoms, value, work, so_far = self.current(), self.energy, self.work, self.dissipation
        totals, h = np.array([so_far.speed, so_far.slope]), self.time - self.earlier
        if (step := self.last) is not None and time < self.time:
            s = (time - self.earlier) / h
            atoms = self._dense(step, s)
            value = self.smoothed.energy_at(time).mean_field.value(*atoms.nodes())
            first, last = (
                h * self._slope(step.weights[k], step.velocities[k], step.growths[k])
                for k in (0, -1)
            )
            # The cubic that has the step's increment, and the rates at its two ends.
            added = totals - [so_far.speed_before, so_far.slope_before]
            done = s * s * (3 - 2 * s) * added + s * (1 - s) * ((1 - s) * first - s * last)
            totals += np.clip(done, 0, added) - added
            if self.smoothed.driven and self.measured:
                path = lambda s: (
                    self._dense(step, 0),
                    self._dense(step, s / 2),
                    self._dense(step, s),
                )
                work += self._work(path(s), time) - self._work(path(1), self.time)
        return self._frame_of(atoms, self.before, value, totals.tolist(), work)
