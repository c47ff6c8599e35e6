"""Particles at zero temperature, which obey ordinary differential equations:

    dx_i/dt = -grad Psi(x_i),    d(log w_i)/dt = -alpha (Psi(x_i) - sum of w_j Psi(x_j)).

The step is the pair of orders 5 and 4 of Dormand and Prince (1980), with SciPy's coefficients.
Steps ignore the frames, which come from dense output.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.geometry import fisher_rao
from wgf.geometry.measures import Atoms, normalised_weights, trusted_atoms
from wgf.geometry.space import dot
from wgf.problems.flow import Flow
from wgf.solvers.kinks import Traps, merged
from wgf.solvers.particles.atoms import AtomStepper
from wgf.solvers.paths import Move
from wgf.solvers.protocol import Solver
from wgf.solvers.step_control import SMALL_MOTION, step_factor
from wgf.solvers.stepper import ROUND_OFF, Frame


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


class RungeKutta(AtomStepper):
    """The Dormand-Prince pair, with every stage carried back onto the space.

    `totals` has the integrals of speed and slope, and `increments` the last step's share of them.
    The atoms resolve clumps down to `radius`.
    """

    saved: tuple[str, ...] = (
        "earlier",
        "before",
        "points",
        "energy",
        "size",
        "totals",
        "increments",
        "gains_before",
        "gains",
    )
    scans_paths = True

    def __init__(
        self,
        flow: Flow,
        duration: float,
        solver: Solver,
        points: Array,
        weights: Array,
        felt: Flow,
        radius: float,
    ) -> None:
        from scipy.integrate import RK45

        super().__init__(flow, duration, solver, points, weights, felt)
        self.tableau, self.radius = RK45, radius
        self.traps = Traps.of(self.space, self.mean_field)
        self.before, self.points, self.earlier = points, points, 0.0
        self.gains_before = self.gains = np.zeros(len(points) if flow.birth_death else 0)
        self.velocity, self.growth, self.energy = self._rates(points, weights, 0.0)
        if not (np.isfinite(self.energy) and np.isfinite(self.velocity).all()):
            raise self.not_finite()
        self.first_energy = self.energy
        pace = np.sqrt(self._slope(weights, self.velocity, self.growth))
        self.size = float(min(duration, 0.05 * self.length / pace) if pace else duration)
        self.totals, self.increments = np.zeros(2), np.zeros(2)
        self.last: _Step | None = None

    def restore(self, state: Array) -> None:
        super().restore(state)
        self._redo_last_step()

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
        mean_field, reacts = self.felt.energy_at(time).mean_field, bool(self.felt.birth_death)
        if energy or reacts:
            value, psi, gradient = mean_field.field(x, weights, values=reacts)
        else:
            value, psi, gradient = np.nan, self.gains, mean_field.gradient(x, weights)
        if self.traps is not None:
            self.traps.least_gradient(mean_field, x, weights, gradient)
        growth = self.felt.metric.growth(weights, psi) if reacts else self.gains
        return self.space.velocity(x, gradient), growth, value

    def _slope(self, weights: Array, velocity: Array, growth: Array) -> float:
        reaction = dot(weights, growth**2) / self.felt.birth_death if len(growth) else 0.0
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
            now = self.felt.energy_at(early).mean_field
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

    def advance(self, target: float) -> None:
        later = self.next_fixed_time() if self.fixed_step else self.next_time(self.size)
        h = later - self.time
        with np.errstate(all="ignore"):
            step = self._try(State(self.points, self.gains), self.time, later)
            accepted = (self.jumping and np.isfinite(step.energy)) or (
                self._stable(step, later) if self.fixed_step else self._accurate(step, h)
            )
        if not accepted:
            return
        if self.mean_field.steep:
            self.require_no_blow_up(self._atoms(step.end), later, self.radius)
        self.earlier, self.time, self.steps = self.time, later, self.steps + 1
        self.before, self.gains_before = self.points, self.gains
        (self.points, self.gains), self.energy = step.end, step.energy
        self.last, self.velocity, self.growth = step, step.velocities[-1], step.growths[-1]
        if self.measured:
            self._account(step, h)

    def _account(self, step: _Step, h: float) -> None:
        """Add the step just taken to the balance."""
        # Speed comes from displacements alone: two half chords and a whole one, extrapolated.
        first = trusted_atoms(self.before, step.weights[0], self.space)
        middle, last = self._dense(step, 0.5), self._atoms(step.end)
        halves = self._chord(first, middle) + self._chord(middle, last)
        speed = (8 * halves - self._chord(first, last)) / (3 * h)
        rates = list(map(self._slope, step.weights, step.velocities, step.growths))
        slope = h * sum(b * rate for b, rate in zip(self.tableau.B, rates))
        if not self.mean_field.smooth:  # One of the weights is negative, and may meet a jump.
            slope = max(slope, h * min(rates))
        self.increments = np.array([speed, slope])
        self.totals = self.totals + self.increments
        self.work += self._work(step, self.time)
        zigzag = 0.0
        if not self.mean_field.smooth:
            turns = (self.space.squared_norms(v - step.velocities[0]) for v in step.velocities[1:])
            zigzag = h * max(dot(step.weights[0], turn) for turn in turns)
        self.watch = self.watch.after(rates[-1], zigzag)

    def _chord(self, a: Atoms, b: Atoms) -> float:
        """The squared distance, since a small gradient step is itself the optimal coupling."""
        if self.felt.birth_death:
            return fisher_rao.between_atoms(a, b, self.felt.birth_death)
        return dot(a.weights, self.space.squared_norms(self.space.log(a.points, b.points)))

    def _work(self, step: _Step, late: float) -> float:
        """Over the last step up to a time, extrapolated as the speed is."""
        if not self.felt.driven:
            return 0.0
        early = self.earlier
        fraction = (late - early) / (self.time - early)
        a, b, c = (self._dense(step, fraction * s) for s in (0, 0.5, 1))
        work, half = self.felt.work, (early + late) / 2
        return (
            4 * (work(a, b, early, half) + work(b, c, half, late)) - work(a, c, early, late)
        ) / 3

    def _round_off(self) -> float:
        size = abs(self.energy) + abs(self.first_energy) + self.mean_field.magnitude
        return max(ROUND_OFF, self.flow.round_off) * size

    def _stable(self, step: _Step, later: float) -> bool:
        allowed = 1e4 * self._round_off() + 1e-2 * abs(self.first_energy + self.work - self.energy)
        if self.felt.driven:  # The energy may rise by the work, of which this is twice a bound.
            ends = self._atoms(State(self.points, self.gains)), self._atoms(step.end)
            allowed += 2 * sum(abs(self.felt.work(end, end, self.time, later)) for end in ends)
        if not step.energy + 0 * np.sum(step.velocities[-1]) <= self.energy + allowed:
            raise self.failure(
                f"the step {self.fixed_step:g} diverges: it takes the energy up or to NaN",
                "Use a smaller step, or none to let it adapt.",
            )
        return True

    def _square(self, v: Array) -> float:
        """The mean square. The metric alone would all but ignore a very mobile coordinate."""
        return float(max(self.space.squared_norms(v).sum(), np.vdot(v, v))) / len(v)

    def _accurate(self, step: _Step, h: float) -> bool:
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
        must_fall = self.mean_field.smooth and not self.felt.driven
        rose = must_fall and step.energy > self.energy + self._round_off()
        if not np.isfinite(error + step.energy) or (rose and error > 1e-6):
            error = max(32.0, np.nan_to_num(error, nan=1e9))  # 2^5, which halves the step.
        if error <= 1 and self._clears_a_feature(step.end.points, h):
            error = 32.0
        self.size = float(h * step_factor(max(error, 1e-10), 4, 0.2, 5.0))
        return bool(error <= 1)

    def _clears_a_feature(self, after: Array, h: float) -> bool:
        now = self.felt.energy_at(self.time).mean_field
        if not (len(now.relief.places) or now.uncharted()):
            return False
        scale = self.length + np.sqrt(self._square(after - self.origin))
        weights = self._weights(self.gains)
        return self.steps_over(now, Move(self.points, after, weights, h, self.steps, scale))

    def frame(self, time: float) -> Frame:
        atoms, value = self._atoms(State(self.points, self.gains)), self.energy
        totals, work, h = self.totals, self.work, self.time - self.earlier
        if (step := self.last) is not None and time < self.time:
            s = (time - self.earlier) / h
            atoms = self._dense(step, s)
            value = self.felt.energy_at(time).mean_field.value(*atoms.nodes())
            first, last = (
                h * self._slope(step.weights[k], step.velocities[k], step.growths[k])
                for k in (0, -1)
            )
            # The cubic that has the step's increment, and the rates at its two ends.
            done = s * s * (3 - 2 * s) * self.increments + s * (1 - s) * (
                (1 - s) * first - s * last
            )
            totals = totals - self.increments + np.clip(done, 0, self.increments)
            work += self._work(step, time) - self._work(step, self.time)
        return self._frame_of(atoms, self.before, value, totals, work)
