"""The implicit steps of `switching`, compiled, for a `symmetric_network` that is plainly stiff.

Its atoms (a, angle) are few and its force is a short series, so Python would take most of the time.
With the moments M_l = sum of w a Q_l(cos angle), the energy is sum of (v_l + c_l M_l / 2) M_l, plus
weight decay. The order of the steps rises from 1, so no explicit ones come first.

A state y has the outer weights, then the angles. The force is even about each pole, so an angle may
pass one, and is reflected in a frame.
"""

import math
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import array_helper, helper, kernel
from wgf.geometry.measures import trusted_atoms
from wgf.kernels.recurrence import variable
from wgf.problems.flow import Flow
from wgf.problems.metric import mean_rate
from wgf.solvers.particles.atoms import AtomStepper
from wgf.solvers.particles.switching import GROWTH, ORDER, implicit_tolerance
from wgf.solvers.protocol import Solver
from wgf.solvers.step_control import step_factor
from wgf.solvers.stepper import ROUND_OFF, Frame
from wgf.special import bdf, gegenbauer
from wgf.terms.decay import Decay
from wgf.terms.functional import Sum
from wgf.terms.networks.outer import TrainedOuter
from wgf.terms.networks.zonal import Zonal

#: Compiling pays above this product of the fastest rate and the duration.
_STIFF = 1e4
#: With more atoms times degrees than this, the term's own sums are the faster.
_MOST_TERMS = 200_000
#: A step's largest share of the time so far. Steps that kept growing faster would be unstable.
_LONGEST = 0.11


class Rings(NamedTuple):
    """The system. `up` is the recurrence of the Q_l, and `fastest` is about the highest rate.

    `_velocity` works in `table`, and leaves the energy and the slope in `found`.
    """

    v: Array
    c: Array
    up: Array
    weights: Array
    outer_rate: float
    ridge: float
    fastest: float
    stretch: Array
    table: Array
    found: Array


def stiff_rings(flow: Flow, duration: float, weights: Array) -> Rings | None:
    """The system, if the flow is one for these steps."""
    risk, decay = flow.energy.risk_terms, flow.energy.decay
    inner = risk.inner.terms if type(risk) is TrainedOuter and type(risk.inner) is Sum else []
    if len(inner) != 1 or not isinstance(zonal := inner[0], Zonal):
        return None
    if flow.birth_death or flow.diffusive:
        return None
    count, ridge = max(2, zonal.most_degrees), decay.ridge if isinstance(decay, Decay) else 0.0
    v, c, rate = zonal.v[:count], zonal.c[:count], float(flow.space.mobility[0])
    fastest = float(max(rate, 1.0) * (c.sum() + ridge))
    if not rate or fastest * duration < _STIFF or count * len(weights) > _MOST_TERMS:
        return None
    up, table = gegenbauer.upward(zonal.basis.dim, count), np.zeros((count + 6, len(weights)))
    stretch = np.repeat(np.sqrt(max(rate, 1.0) / flow.space.mobility), len(weights))
    return Rings(
        v, c, up, np.array(weights), rate, float(ridge), fastest, stretch, table, np.zeros(2)
    )


@helper
def _fill_velocity(rings: Rings, y: Array, out: Array) -> None:
    n, table, weights = len(rings.weights), rings.table, rings.weights
    a, psi, gradient, Q = y[:n], out[:n], out[n:], table[4:]
    t, turn, slope, earlier = table[0], table[1], table[2], table[3]
    variable(y[n:], 0.0, 0.0, t, turn)
    for i in range(n):
        Q[1, i], psi[i], gradient[i], slope[i], earlier[i] = 1.0, 0.0, 0.0, 0.0, 0.0
    energy = total = 0.0
    for degree in range(len(rings.v)):
        below, here, above, moment = Q[degree], Q[degree + 1], Q[degree + 2], 0.0
        for i in range(n):
            moment += weights[i] * a[i] * here[i]
        residual = rings.v[degree] + rings.c[degree] * moment
        energy += (rings.v[degree] + residual) * moment / 2
        rise = 1 / rings.up[degree]
        for i in range(n):
            psi[i] += residual * here[i]
            above[i] = rise * t[i] * here[i] - (rise - 1) * below[i]
        for i in range(n):
            gradient[i] += residual * slope[i]
            following = rise * (here[i] + t[i] * slope[i]) - (rise - 1) * earlier[i]
            earlier[i], slope[i] = slope[i], following
    for i in range(n):
        outer, inner = psi[i] + rings.ridge * a[i], a[i] * gradient[i] * turn[i]
        psi[i], gradient[i] = -rings.outer_rate * outer, -inner
        energy += weights[i] * rings.ridge / 2 * (a[i] * a[i] + 1)
        total += weights[i] * (rings.outer_rate * outer * outer + inner * inner)
    rings.found[0], rings.found[1] = energy, total


@array_helper
def _velocity(rings: Rings, y: Array) -> Array:
    out = np.empty(len(y))
    _fill_velocity(rings, y, out)
    return out


@helper
def _chord(rings: Rings, y: Array, z: Array) -> float:
    """The squared distance."""
    n, total = len(rings.weights), 0.0
    for i in range(n):
        square = (y[i] - z[i]) ** 2 / rings.outer_rate + (y[n + i] - z[n + i]) ** 2
        total += rings.weights[i] * square
    return total


@helper
def _distance(y: Array, z: Array) -> float:
    total = 0.0
    for i in range(len(y)):
        total += (y[i] - z[i]) ** 2
    return math.sqrt(total)


@array_helper
def _within(
    rings: Rings, past: Array, times: Array, slopes: tuple[float, float], time: float
) -> tuple[Array, float, float]:
    """The state at a time within the last step, and the speed and the slope up to it."""
    span = time - times[1]
    half = np.dot(bdf.lagrange(times, time - span / 2), past)
    y = np.dot(bdf.lagrange(times, time), past)
    halves = _chord(rings, past[1], half) + _chord(rings, half, y)
    speed = (8 * halves - _chord(rings, past[1], y)) / (3 * span + 1e-300)
    share = span / (times[0] - times[1])
    return y, speed, span * mean_rate(slopes[0], slopes[0] ** (1 - share) * slopes[1] ** share)


class Progress(NamedTuple):
    """The next step's `size`; the slopes `before` and `after` the last step, and the integrals of
    speed and slope at its two ends; and the two figures that a `Watch` keeps of the slope.
    """

    size: float
    energy: float
    before: float
    after: float
    speed_before: float = 0.0
    slope_before: float = 0.0
    speed: float = 0.0
    slope: float = 0.0
    lowest: float = math.inf
    rebound: float = 1.0


class _Goal(NamedTuple):
    """To pass `target` in so many attempts. `length` and `magnitude` are the scales of errors."""

    target: float
    attempts: int
    duration: float
    rtol: float
    length: float
    magnitude: float


@kernel
def _advance(
    rings: Rings, origin: Array, past: Array, times: Array, steps: int, now: Progress, goal: _Goal
) -> tuple[int, Progress]:
    size, energy, before, after, speed_before, slope_before, speed, slope, lowest, rebound = now
    root = math.sqrt(len(rings.weights))
    for _ in range(goal.attempts):
        time, known = times[0], min(steps + 1, ORDER + 1)
        if time >= goal.target or size <= 1e-14 * time or size < 1e-40 * goal.duration:
            break
        later = min(time + size, goal.duration)
        h, order = later - time, max(known - 1, 1)
        forecast = np.dot(bdf.lagrange(times[:known], later), past[:known])
        weights, length = bdf.formula(times[:order], later)
        gone = _distance(past[0], origin) / root, math.sqrt(_chord(rings, past[0], origin))
        moved = _distance(forecast, past[0]) / root if steps else math.inf
        mobility, stiffness = max(rings.outer_rate, 1.0), h * rings.fastest
        allowed = root * implicit_tolerance(
            goal.rtol, goal.length, gone, mobility, moved, stiffness
        )
        base, scale = np.dot(weights, past[:order]), root * goal.length
        step = bdf.Step(base, length, scale, rings.stretch, 0.3 * allowed)
        y, found = bdf.solve(_velocity, rings, step, forecast)
        if not (found and rings.found[0] <= energy + ROUND_OFF * (abs(energy) + goal.magnitude)):
            size = h / 2
            continue
        error = _distance(y, forecast) * length / (later - times[known - 1]) / allowed
        error *= 1.0 if steps else error * goal.rtol  # The first forecast stands still.
        size = h * step_factor(error + 1e-300, order, 0.3, GROWTH)
        if error > 1:
            continue
        for k in range(ORDER, -1, -1):
            newer, times[k] = (past[k - 1], times[k - 1]) if k else (y, later)
            for i in range(len(y)):
                past[k, i] = newer[i]
        size, steps, known = min(size, max(h, _LONGEST * later)), steps + 1, known + 1
        energy, before, after = rings.found[0], after, rings.found[1]
        _, length, fall = _within(rings, past[:known], times[:known], (before, after), later)
        speed_before, slope_before, speed, slope = speed, slope, speed + length, slope + fall
        lowest = min(lowest, max(after, 1e-60))
        rebound = max(rebound, after / lowest)
    return steps, Progress(
        size, energy, before, after, speed_before, slope_before, speed, slope, lowest, rebound
    )


@kernel
def _sample(
    rings: Rings, past: Array, times: Array, slopes: tuple[float, float], time: float
) -> tuple[Array, float, float, float]:
    """`_within`, and the energy there."""
    y, speed, slope = _within(rings, past, times, slopes, time)
    _velocity(rings, y)
    return y, speed, slope, rings.found[0]


class RingSteps(AtomStepper):
    """`past` has the last states, newest first, at the `times`."""

    saved = ("past", "times", "progress")

    def __init__(
        self,
        flow: Flow,
        duration: float,
        solver: Solver,
        points: Array,
        rings: Rings,
        sampled: bool,
    ) -> None:
        super().__init__(flow, duration, solver, points, rings.weights, flow)
        self.rings, self.first, self.sampled = rings, points.T.flatten(), sampled
        self.past, self.times = np.tile(self.first, (ORDER + 1, 1)), np.zeros(ORDER + 1)
        energy, _, gradient = self.mean_field.field(points, rings.weights)
        slope = float(rings.weights @ gradient**2 @ self.space.mobility)
        if not math.isfinite(energy + slope):
            raise self.not_finite()
        self.magnitude = abs(energy) + self.mean_field.magnitude
        self.progress = Progress(0.01 * self.rtol**0.5 / rings.fastest, energy, slope, slope)

    def advance(self, target: float) -> None:
        self.next_time(self.progress.size)  # It refuses a step that has shrunk to nothing.
        attempts = 1 if self.stepwise else 20
        goal = _Goal(target, attempts, self.duration, self.rtol, self.length, self.magnitude)
        self.steps, now = _advance(
            self.rings, self.first, self.past, self.times, self.steps, self.progress, goal
        )
        self.time, self.progress = float(self.times[0]), now
        self.watch = self.watch._replace(lowest=now.lowest, rebound=now.rebound)

    def frame(self, time: float) -> Frame:
        now, known = self.progress, self.steps + 1
        y, speed, slope, energy = self.first, 0.0, 0.0, now.energy
        if self.steps:
            history = self.past[:known], self.times[:known], (now.before, now.after)
            y, speed, slope, energy = _sample(self.rings, *history, time)
        points, before = (z.reshape(2, -1).T.copy() for z in (y, self.past[1]))
        if points[:, 1].min() < 0 or points[:, 1].max() > np.pi:
            points[:, 1] = np.minimum(np.abs(points[:, 1]), 2 * np.pi - points[:, 1])
        atoms = trusted_atoms(points, self.first_weights, self.space)
        totals = np.array([now.speed_before + speed, now.slope_before + slope])
        return self._frame_of(atoms, before, energy, totals, 0.0)
