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
from wgf._base.loops import copy
from wgf.flow.flow import Flow
from wgf.flow.metric import mean_rate
from wgf.geometry.measures import trusted_atoms
from wgf.kernels.recurrence import variable
from wgf.numerics import gegenbauer, newton_krylov
from wgf.solvers.particles.atoms import AtomStepper
from wgf.solvers.particles.switching import IMPLICIT, ORDER, implicit_tolerance
from wgf.stepping.control import has_vanished, judged
from wgf.stepping.dissipation import Dissipation, extended
from wgf.stepping.history import fill_weights
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import ROUND_OFF, Frame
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


class _Past(NamedTuple):
    """The newest state; and what the last steps added to it and their sizes, newest first."""

    y: Array
    changes: Array
    sizes: Array


@array_helper
def _from_the_past(past: _Past, dt: float, states: int, implicit: bool) -> tuple[Array, float]:
    """As in `stepping.history`."""
    weights = np.empty(ORDER)
    step = fill_weights(past.sizes, dt, states, implicit, weights)
    return past.y + np.dot(weights, past.changes), step


@array_helper
def _within(
    rings: Rings, past: _Past, states: int, slopes: tuple[float, float], back: float
) -> tuple[Array, float, float]:
    """The state a time `back` within the last step, and that step's speed and slope up to it."""
    span, start = past.sizes[0] - back, past.y - past.changes[0]
    half = _from_the_past(past, -back - span / 2, states, False)[0]
    y = _from_the_past(past, -back, states, False)[0]
    halves = _chord(rings, start, half) + _chord(rings, half, y)
    speed = (8 * halves - _chord(rings, start, y)) / (3 * span + 1e-300)
    share = span / past.sizes[0]
    return y, speed, span * mean_rate(slopes[0], slopes[0] ** (1 - share) * slopes[1] ** share)


class _Progress(NamedTuple):
    """The next step's `size`, the energy, and the slope `before` the last step."""

    size: float
    energy: float
    before: float
    steps: float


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
    rings: Rings, origin: Array, past: _Past, now: _Progress, so_far: Dissipation, goal: _Goal
) -> tuple[_Progress, Dissipation]:
    (size, energy, before, steps), root = now, math.sqrt(len(rings.weights))
    for _ in range(goal.attempts):
        time, states = so_far.time, int(min(steps + 1, ORDER + 1))
        if time >= goal.target or has_vanished(size, time, goal.duration, 1e-14):
            break
        later = min(time + size, goal.duration)
        h, order = later - time, max(states - 1, 1)
        forecast = _from_the_past(past, h, states, False)[0]
        base, length = _from_the_past(past, h, order, True)
        gone = _distance(past.y, origin) / root, math.sqrt(_chord(rings, past.y, origin))
        moved = _distance(forecast, past.y) / root if steps else math.inf
        mobility, stiffness = max(rings.outer_rate, 1.0), h * rings.fastest
        allowed = root * implicit_tolerance(
            goal.rtol, goal.length, gone, mobility, moved, stiffness
        )
        step = newton_krylov.Step(base, length, root * goal.length, rings.stretch, 0.3 * allowed)
        y, found = newton_krylov.solve(_velocity, rings, step, forecast)
        if not (found and rings.found[0] <= energy + ROUND_OFF * (abs(energy) + goal.magnitude)):
            size = h / 2
            continue
        reach = h
        for k in range(states - 1):
            reach += past.sizes[k]
        error = _distance(y, forecast) * length / reach / allowed
        error *= 1.0 if steps else error * goal.rtol  # The first forecast stands still.
        passed, factor = judged(IMPLICIT, error, order)
        size = h * factor
        if not passed:
            continue
        for k in range(ORDER - 1, 0, -1):
            past.sizes[k] = past.sizes[k - 1]
            copy(past.changes[k - 1], past.changes[k])
        for i in range(len(y)):
            past.changes[0, i], past.y[i] = y[i] - past.y[i], y[i]
        past.sizes[0], size, steps = h, min(size, max(h, _LONGEST * later)), steps + 1
        energy, before, rate = rings.found[0], so_far.rate, rings.found[1]
        _, speed, slope = _within(rings, past, min(states, ORDER) + 1, (before, rate), 0.0)
        so_far = extended(so_far, later, speed, rate, slope, 0.0)
    return _Progress(size, energy, before, steps), so_far


@kernel
def _sample(
    rings: Rings, past: _Past, states: int, slopes: tuple[float, float], back: float
) -> tuple[Array, float, float, float]:
    """`_within`, and the energy there."""
    y, speed, slope = _within(rings, past, states, slopes, back)
    _velocity(rings, y)
    return y, speed, slope, rings.found[0]


class RingSteps(AtomStepper):
    """Its arrays are those of `_Past`."""

    saved = ("y", "changes", "sizes", "progress")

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
        self.y, self.changes = self.first.copy(), np.zeros((ORDER, points.size))
        energy, _, gradient = self.mean_field.field(points, rings.weights)
        slope = float(rings.weights @ gradient**2 @ self.space.mobility)
        if not math.isfinite(energy + slope):
            raise self.not_finite()
        self.sizes, self.magnitude = np.ones(ORDER), abs(energy) + self.mean_field.magnitude
        self.progress = _Progress(0.01 * self.rtol**0.5 / rings.fastest, energy, slope, 0.0)
        self.dissipation = Dissipation(slope)

    def advance(self, target: float) -> None:
        self.next_time(self.progress.size)  # It refuses a step that has shrunk to nothing.
        attempts, past = 1 if self.stepwise else 20, _Past(self.y, self.changes, self.sizes)
        goal = _Goal(target, attempts, self.duration, self.rtol, self.length, self.magnitude)
        self.progress, self.dissipation = _advance(
            self.rings, self.first, past, self.progress, self.dissipation, goal
        )
        self.time, self.steps = self.dissipation.time, int(self.progress.steps)

    def frame(self, time: float) -> Frame:
        now, so_far, past = self.progress, self.dissipation, _Past(self.y, self.changes, self.sizes)
        y, speed, slope, energy = self.first, 0.0, 0.0, now.energy
        if self.steps:
            states, slopes = min(self.steps, ORDER) + 1, (now.before, so_far.rate)
            y, speed, slope, energy = _sample(self.rings, past, states, slopes, self.time - time)
        points, before = (z.reshape(2, -1).T.copy() for z in (y, self.y - self.changes[0]))
        if points[:, 1].min() < 0 or points[:, 1].max() > np.pi:
            points[:, 1] = np.minimum(np.abs(points[:, 1]), 2 * np.pi - points[:, 1])
        atoms = trusted_atoms(points, self.first_weights, self.space)
        totals = so_far.speed_before + speed, so_far.slope_before + slope
        return self._frame_of(atoms, before, energy, totals, 0.0)
