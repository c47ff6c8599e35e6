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
from wgf.flow.flow import Flow
from wgf.flow.metric import mean_rate
from wgf.geometry.measures import Atoms
from wgf.numerics import newton_krylov
from wgf.solvers.particles.runge_kutta import Path, RungeKutta, State
from wgf.stepping.control import SMALL_MOTION, Control
from wgf.stepping.controller import Attempt
from wgf.stepping.history import History
from wgf.stepping.stepper import Frame

ORDER = 5
#: The history is kept for atoms with up to this many coordinates in all.
_MOST_COORDINATES = 200_000
#: An explicit step is stiff above this product with the fastest rate.
_STIFF = 1.5
#: Implicit steps pay only if so many explicit ones remain. Their cost is judged after each so many.
_WORTH_IT, _TRIAL = 150, 40
IMPLICIT = Control(0.3, 1.3)
#: A step's largest share of the time so far. A much longer one would damp a mode that should grow,
#: before that is large enough to be seen.
_LONGEST = 0.2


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


def can_switch(smoothed: Flow, points: Array) -> bool:
    """Newton's method needs a smooth force."""
    mean_field = smoothed.energy.mean_field
    return mean_field.smooth and not mean_field.steep and points.size <= _MOST_COORDINATES


class _Implicit(NamedTuple):
    """The end of an implicit step, and what `_rates` gives there."""

    state: State
    velocity: Array
    growth: Array
    energy: float


class Switching(RungeKutta):
    """The `history` is that of the state as a vector.

    `slopes` are those at the two ends of an implicit step, and `last_work` is its work.
    """

    saved = (*RungeKutta.saved, "mode", "history", "slopes", "last_work")

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.mode, self.history = _Mode(), History((self.points.size + len(self.gains),), ORDER)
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

    def _now(self) -> Array:
        return self._vector(State(self.points, self.gains))

    def _state(self, y: Array) -> State:
        points = y[: self.points.size].reshape(self.points.shape)
        return State(self.space.retract(points), y[self.points.size :] / self.length)

    def longest(self) -> float:
        return _LONGEST * self.time if self.mode.implicit else math.inf

    def advance(self, target: float) -> None:
        self.control = IMPLICIT if self.mode.implicit else RungeKutta.control
        super().advance(target)
        if self.mode.implicit:
            self._review()

    def attempt(self, later: float) -> Attempt:
        return self._implicit(later) if self.mode.implicit else super().attempt(later)

    def jump(self, later: float) -> None:
        if (mode := self.mode).implicit:
            self.mode, self.size = _Mode(patience=mode.patience), mode.explicit
        super().jump(later)

    def accept(self, end: Any) -> None:
        h, mode, old = self.time - self.earlier, self.mode, self._now()
        self._accept_implicit(end) if mode.implicit else super().accept(end)
        self.history.push(self._now() - old, h)
        if mode.implicit:
            return self._account_implicit() if self.measured else None
        self.slopes = np.full(2, np.nan)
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

    def _implicit(self, later: float) -> Attempt:
        h, history, now, calls = later - self.time, self.history, self._now(), list[_Implicit]()

        def rates(_: None, y: Array) -> Array:
            state = self._state(y)
            field = self._rates(state.points, self._weights(state.gains), later)
            calls.append(_Implicit(state, *field))
            return self._vector(State(field[0], field[1]))

        move = history.combined(history.weights(h, ORDER + 1)[0])
        weights, length = history.weights(h, ORDER, implicit=True)
        # Norms here are over all the atoms, where a step's tolerance is for their mean.
        root, away = math.sqrt(len(self.points)), self.points - self.origin
        gone = self._square(away) ** 0.5, self.space.squared_norms(away).mean() ** 0.5
        moved = float(np.linalg.norm(move)) / root
        mobility, stiffness = np.max(self.space.positive_mobility), 3 * h / self.mode.explicit
        allowed = root * implicit_tolerance(
            self.rtol, self.length, gone, mobility, moved, stiffness
        )
        base, scale, forecast = now + history.combined(weights), root * self.length, now + move
        step = newton_krylov.Step(base, length, scale, self.stretch, 0.3 * allowed)
        y, found = newton_krylov.solve(rates, None, step, forecast)
        count, evaluations = self.mode.tally + 1, self.mode.evaluations + len(calls)
        self.mode, end = self.mode._replace(tally=count, evaluations=evaluations), calls[-1]
        rose = end.energy > self.energy + self._round_off() and not self.smoothed.driven
        if not found or rose or self._clears_a_feature(end.state.points, h):
            return Attempt(None, retry=0.5)
        error = np.linalg.norm(y - forecast) * length / (h + history.sizes.sum())
        return Attempt(end, error / allowed, ORDER)

    def _accept_implicit(self, end: _Implicit) -> None:
        first = self._slope(self._weights(self.gains), self.velocity, self.growth)
        self.before, self.gains_before, self.last = self.points, self.gains, None
        (self.points, self.gains), self.velocity, self.growth, self.energy = end
        last = self._slope(self._weights(self.gains), self.velocity, self.growth)
        self.slopes = np.array([first, last])

    def _account_implicit(self) -> None:
        speed, slope, self.last_work = self._integrals(self.time)
        self.dissipation = self.dissipation.after(self.time, speed, self.slopes[1], slope)
        self.work += self.last_work

    def _interpolated(self, time: float) -> Atoms:
        weights = self.history.weights(time - self.time, ORDER + 1)[0]
        return self._atoms(self._state(self._now() + self.history.combined(weights)))

    def _integrals(self, time: float) -> tuple[float, float, float]:
        """Speed, slope and work, from the start of the last implicit step to `time`."""
        early, (first, last) = self.earlier, self.slopes.tolist()
        start, span = self._atoms(State(self.before, self.gains_before)), time - early
        path: Path = start, self._interpolated(early + span / 2), self._interpolated(time)
        # Between the steps' ends a stiff force magnifies any error, so the slope is interpolated.
        share = span / (self.time - early)
        slope = span * mean_rate(first, first ** (1 - share) * last**share)
        return self._speed(path, span), slope, self._work(path, time)

    def frame(self, time: float) -> Frame:
        if not (self._was_implicit and time < self.time):
            return super().frame(time)
        atoms, so_far = self._interpolated(time), self.dissipation
        speed, slope, work = (
            self._integrals(time) if self.measured and time > self.earlier else [0] * 3
        )
        totals = so_far.speed_before + speed, so_far.slope_before + slope
        value = self.smoothed.energy_at(time).mean_field.value(*atoms.nodes())
        return self._frame_of(atoms, self.before, value, totals, self.work - self.last_work + work)
