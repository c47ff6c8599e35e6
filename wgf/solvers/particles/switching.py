"""Particles that notice stiffness, and then take implicit steps for as long as those are cheaper.

An explicit step h is held back by stability when h times the fastest rate is near 3.3. Its last two
stages are at one time, so they give that rate (Hairer and Wanner, 1996). The implicit steps are
those of BDF of order 5, which is stable at every step since a gradient flow has real rates.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper
from wgf.geometry.measures import Atoms
from wgf.problems.flow import Flow
from wgf.problems.metric import mean_rate
from wgf.solvers.particles.runge_kutta import RungeKutta, State
from wgf.solvers.step_control import SMALL_MOTION, step_factor
from wgf.solvers.stepper import Frame
from wgf.special import bdf

ORDER = 5
#: The history is kept for atoms with up to this many coordinates in all.
_MOST_COORDINATES = 200_000
#: An explicit step is stiff above this product with the fastest rate.
_STIFF = 1.5
#: Implicit steps pay only if so many explicit ones remain. Their cost is judged after each so many.
_WORTH_IT, _TRIAL = 150, 40
#: The most that a step grows, and its largest share of the time so far. A much longer step would
#: damp a mode that should grow, before that is large enough to be seen.
GROWTH, _LONGEST = 1.3, 0.2


@helper
def implicit_tolerance(
    rtol: float,
    length: float,
    gone: tuple[float, float],
    mobility: float,
    moved: float,
    stiffness: float,
) -> float:
    """The error allowed to an atom that a step will move by `moved`.

    `gone` is how far atoms are from their start, in coordinates and in the metric. A very mobile
    coordinate magnifies errors in the others, until those have gone far themselves. `stiffness`
    is the step times the fastest rate, which magnifies round-off.
    """
    scale = length + gone[0]
    small = min(scale, 30 * (length / math.sqrt(mobility) + gone[1]), SMALL_MOTION * moved)
    return rtol * small + scale * (1e-14 + 1e-15 * stiffness) + 1e-14 * length * math.sqrt(mobility)


class _Mode(NamedTuple):
    """Which steps are taken, and what decides on a change.

    Attributes
    ----------
    tally
        Of recent stiff explicit steps; or of implicit ones since the time `since`.
    patience
        How many stiff steps bring on implicit ones. It grows when those do not pay.
    explicit, evaluations
        The last explicit step, and the evaluations of the force since that time.
    """

    implicit: float = 0.0
    tally: float = 0.0
    patience: float = ORDER + 1
    explicit: float = 0.0
    since: float = 0.0
    evaluations: float = 0.0


def can_switch(felt: Flow, points: Array) -> bool:
    """Newton's method needs a smooth force."""
    mean_field = felt.energy.mean_field
    return mean_field.smooth and not mean_field.steep and points.size <= _MOST_COORDINATES


class Switching(RungeKutta):
    """`past` has the last states as vectors, newest first, at the `times`.

    `slopes` are those at the two ends of an implicit step, and `last_work` is its work.
    """

    saved = (*RungeKutta.saved, "mode", "past", "times", "slopes", "last_work")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.past = np.tile(self._vector(State(self.points, self.gains)), (ORDER + 1, 1))
        self.mode, self.times = _Mode(), np.zeros(ORDER + 1)
        mobility = self.space.positive_mobility * np.ones(self.points.shape)
        self.stretch = np.sqrt(mobility.max() / np.append(mobility, np.ones(len(self.gains))))
        self.slopes, self.last_work = np.full(2, np.nan), 0.0

    def _redo_last_step(self) -> None:
        if not self._was_implicit:
            return super()._redo_last_step()
        weights = self._weights(self.gains)
        self.velocity, self.growth, _ = self._rates(self.points, weights, self.time)

    @property
    def _was_implicit(self) -> bool:
        return not math.isnan(self.slopes[0])

    def _vector(self, state: State) -> Array:
        points = state.points.ravel()
        return np.append(points, state.gains * self.length) if len(state.gains) else points

    def _state(self, y: Array) -> State:
        points = y[: self.points.size].reshape(self.points.shape)
        return State(self.space.retract(points), y[self.points.size :] / self.length)

    def _remember(self) -> None:
        self.past[1:], self.times[1:] = self.past[:-1], self.times[:-1]
        self.past[0], self.times[0] = self._vector(State(self.points, self.gains)), self.time

    def advance(self, target: float) -> None:
        mode, steps = self.mode, self.steps
        if mode.implicit:
            with np.errstate(all="ignore"):
                self._implicit_step()
            return self._review()
        super().advance(target)
        if self.steps > steps and self.last is not None:
            self._remember()
            self.slopes[:], h = np.nan, self.time - self.earlier
            count = mode.tally + 1 if self._stiffness() > _STIFF else max(mode.tally - 0.5, 0)
            count *= not self.jumping  # The past is then no guide.
            room = self.time * _LONGEST > 2 * h and self.duration - self.time > _WORTH_IT * h
            if count >= mode.patience and room:
                self.mode, self.size = _Mode(1, 0, mode.patience, h, self.time), h / 2
            else:
                self.mode = mode._replace(tally=count)

    def _stiffness(self) -> float:
        """The step times the rate at which the force differs between the last two stages."""
        assert (step := self.last) is not None
        gap, stages = self.tableau.B - np.append(self.tableau.A[5], 0), step.velocities
        size = lambda v: float(self.space.squared_norms(v).sum())
        apart = size(np.einsum("k,k...->...", gap, stages[:6]))
        return math.sqrt(size(stages[6] - stages[5]) / (apart + 1e-300))

    def _review(self) -> None:
        """An explicit step takes 6 evaluations, and other work that is worth about 2."""
        if (mode := self.mode).tally >= _TRIAL:
            reach = max(self.time - mode.since, mode.tally * self.size / 2)
            if mode.evaluations > 8 * reach / mode.explicit:
                self.mode, self.size = _Mode(patience=4 * mode.patience), mode.explicit
            else:
                self.mode = mode._replace(tally=0, since=self.time, evaluations=0)

    def _implicit_step(self) -> None:
        later = self.next_time(min(self.size, _LONGEST * self.time))
        if self.jumping:
            self.mode, self.size = _Mode(patience=self.mode.patience), self.mode.explicit
            return
        h, times, calls = later - self.time, self.times.tolist(), list[Any]()

        def rates(_: None, y: Array) -> Array:
            state = self._state(y)
            field = self._rates(state.points, self._weights(state.gains), later)
            calls.append((state, *field))
            return self._vector(State(field[0], field[1]))

        forecast = bdf.lagrange(times, later) @ self.past
        weights, length = bdf.formula(times[:-1], later)
        # Norms here are over all the atoms, where a step's tolerance is for their mean.
        root, away = math.sqrt(len(self.points)), self.points - self.origin
        gone = self._square(away) ** 0.5, self.space.squared_norms(away).mean() ** 0.5
        moved = float(np.linalg.norm(forecast - self.past[0])) / root
        mobility, stiffness = np.max(self.space.positive_mobility), 3 * h / self.mode.explicit
        allowed = root * implicit_tolerance(
            self.rtol, self.length, gone, mobility, moved, stiffness
        )
        base, scale = weights @ self.past[:-1], root * self.length
        step = bdf.Step(base, length, scale, self.stretch, 0.3 * allowed)
        y, found = bdf.solve(rates, None, step, forecast)
        count, evaluations = self.mode.tally + 1, self.mode.evaluations + len(calls)
        self.mode = self.mode._replace(tally=count, evaluations=evaluations)
        end, velocity, growth, energy = calls[-1]
        rose = energy > self.energy + self._round_off() and not self.felt.driven
        if not found or rose or self._clears_a_feature(end.points, h):
            self.size = h / 2
            return
        error = math.sqrt((y - forecast) @ (y - forecast)) * length / (later - times[-1]) / allowed
        self.size = h * step_factor(error + 1e-300, ORDER, 0.3, GROWTH)
        if error > 1:
            return
        start = self._atoms(State(self.points, self.gains))
        self.slopes[0] = self._slope(start.weights, self.velocity, self.growth)
        self.slopes[1] = self._slope(self._weights(end.gains), velocity, growth)
        self.earlier, self.time, self.steps = self.time, later, self.steps + 1
        self.before, self.gains_before, self.last = self.points, self.gains, None
        (self.points, self.gains), self.energy = end, energy
        self.velocity, self.growth = velocity, growth
        self._remember()
        if self.measured:
            self.increments, self.last_work = self._integrals(later)
            self.totals, self.work = self.totals + self.increments, self.work + self.last_work
            self.watch = self.watch.after(self.slopes[1])

    def _interpolated(self, time: float) -> Atoms:
        return self._atoms(self._state(bdf.lagrange(self.times.tolist(), time) @ self.past))

    def _integrals(self, time: float) -> tuple[Array, float]:
        """Speed, slope and work, from the start of the last implicit step to `time`."""
        early, (first, last) = self.earlier, self.slopes.tolist()
        span, half = time - early, (early + time) / 2
        a = self._atoms(State(self.before, self.gains_before))
        b, c = self._interpolated(half), self._interpolated(time)
        speed = (8 * (self._chord(a, b) + self._chord(b, c)) - self._chord(a, c)) / (3 * span)
        # Between the steps' ends a stiff force magnifies any error, so the slope is interpolated.
        share = span / (self.time - early)
        slope = span * mean_rate(first, first ** (1 - share) * last**share)
        work = self.felt.work
        done = (
            4 * (work(a, b, early, half) + work(b, c, half, time)) - work(a, c, early, time)
        ) / 3
        return np.array([speed, slope]), done

    def frame(self, time: float) -> Frame:
        if not (self._was_implicit and time < self.time):
            return super().frame(time)
        atoms, totals, work = self._interpolated(time), self.totals, self.work
        if self.measured:
            done, part = self._integrals(time) if time > self.earlier else (np.zeros(2), 0.0)
            totals, work = totals - self.increments + done, work - self.last_work + part
        value = self.felt.energy_at(time).mean_field.value(*atoms.nodes())
        return self._frame_of(atoms, self.before, value, totals, work)
