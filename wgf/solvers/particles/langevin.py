"""Particles at a positive temperature: dx_i = -grad Psi(x_i) dt + sqrt(2 T) dB_i.

The step is Strang's splitting: half a Brownian step, Heun's step for the drift, and another half,
which is weakly of order 2. Steps ignore the frames, which come from a Brownian bridge.
"""

import math
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import Unsuitable
from wgf._base.threads import by_blocks
from wgf.flow import estimates, plane_estimates
from wgf.flow.flow import Flow
from wgf.geometry import symmetry
from wgf.geometry.measures import Atoms, trusted_atoms
from wgf.geometry.space import dot
from wgf.stepping.control import Control
from wgf.stepping.controller import Attempt, Controlled
from wgf.stepping.paths import Move, within
from wgf.stepping.solver import Solver, alternatives
from wgf.stepping.stepper import Frame
from wgf.terms.functional import Functional

_MOST_WORK = 1e9  # Particle steps, which is some minutes.
#: A stretch of steps between two estimates is at most this share of the time so far.
_STRETCH = 0.02
#: A feature matters to the steps from this height, as a share of the temperature.
_FELT = 0.5
# The first label of each stream of random numbers.
_STEP_NOISE, _BRIDGE_NOISE = range(2)


class _End(NamedTuple):
    """New points, and the step for which a steep U was rounded off."""

    points: Array
    rounding: float


class Langevin(Controlled):
    """The balance is estimated on the one-dimensional coordinate, `line`, if there is one, and
    otherwise in the plane.

    `rates` has the latest slope and its noise. On a line, estimates may be several steps apart, and
    `marked` has the atoms at the last.
    """

    saved: tuple[str, ...] = ("before", "points", "rates")
    lands, control = False, Control(0.25, 1 / 0.7, math.inf)
    constant_arrays = ("weights",)
    sampled = estimated = True
    #: Each step adds noise to the speed, so a kink in time gets no tiny ones.
    shortest = 5e-7

    def __init__(
        self, flow: Flow, duration: float, solver: Solver, points: Array, weights: Array
    ) -> None:
        super().__init__(flow, duration, solver)
        self.before = self.points = points
        self.weights, self.mean_field = weights, flow.energy.mean_field.relaxed()
        self.hottest = flow.hottest(duration)
        self.share = float(np.sqrt(self.rtol))  # Of the shortest time scale, in one step.
        self.panel_share = min(3 * self.share, 1.0)
        # Steps start short, because a start with a jump has an infinite slope.
        self.size = self._diffusive_step() / 200
        measurable = len(points) >= estimates.FEWEST and np.ptp(weights) == 0
        self.line = flow.line if measurable else None
        self.planar = measurable and estimates.is_planar(flow)
        self.rates, self.marked = np.zeros(2), points
        if self.line is not None:
            self.saved = (*self.saved, "marked")
            own = self.line is flow
            self.line_field = self.mean_field if own else self.line.energy.mean_field.relaxed()
            self.halves = estimates.halves(self._coordinate(points))
            self.rates = self._slope(self.line, self.halves, self._diffusive_step())
        elif self.planar:
            self.rates = self._in_the_plane(points, points, self._diffusive_step())[1:]
        else:
            self.dissipation = self.dissipation._replace(speed=np.nan, slope=np.nan, excess=np.nan)

    def restore(self, state: Array) -> None:
        super().restore(state)
        if self.line is not None:
            self.halves = estimates.halves(self._coordinate(self.marked))

    def refuse_if_stiff(self) -> None:
        """At default settings, a volume as narrow as a high-dimensional sphere's is refused."""
        steps = self.duration / self._diffusive_step() if self.flow.reduction.coordinate else 0
        if steps * self.points.size > _MOST_WORK:
            raise Unsuitable(
                f"Langevin particles would need about {steps:.0e} steps, because the temperature "
                "times the dimension is large. Give n to run them anyway. "
                f"{alternatives(self.flow, but=self.solver)}"
            )

    def _temperature(self, time: float) -> float:
        return self.flow.energy.internal.at(self.flow.start_time + time).temperature

    def _coordinate(self, x: Array) -> Array:
        if x.ndim == 1 or self.flow.reduction.coordinate is None:
            return self.space.wrap(x)
        return symmetry.reduce(x, self.flow.reduction.coordinate)

    def _diffusive_step(self) -> float:
        """A share of the time in which diffusion would double the variance."""
        width = trusted_atoms(self.points, self.weights, self.space).spread()
        mobility = np.sum(self.space.mobility * np.ones(self.space.size))
        if self.space.size > 1 and (volume := self.flow.energy.internal.volume) is not None:
            mobility += volume.dim
        T = self._temperature(self.time)
        # A handful of atoms has no width to speak of.
        step = self.share * width**2 / (T * mobility) if T and len(self.points) >= 10 else np.inf
        floor = 0.0 if self.flow.reduction.coordinate else 1e-7  # A user's start may have no width.
        return float(np.clip(step, floor * self.duration, self.share * self.duration))

    def _radius(self, h: float) -> float:
        """A step cannot follow atoms that are closer than its noise, so U is rounded off there."""
        spread = trusted_atoms(self.points, self.weights, self.space).spread()
        return max(0.5 * np.sqrt(2 * self._temperature(self.time) * h), 1e-3 * spread, 1e-12)

    def _rounded(self, time: float, h: float) -> Functional:
        mean_field = self.mean_field.at(self.flow.start_time + time)
        return mean_field.softened(self._radius(h)) if mean_field.steep else mean_field

    def _drift(self, x: Array, time: float, h: float) -> Array:
        gradient = self._rounded(time, h).gradient(x, self.weights)
        return self.space.tangent(x, gradient * -self.space.mobility)

    def _diffuse(self, x: Array, h: float, half: int) -> Array:
        """The Brownian motion of the first or the second half of a step."""
        variance = self._temperature(self.time + h * (1 + 2 * half) / 4) * h
        volume = self.flow.energy.internal.volume

        def block(number: int, rows: Array) -> Array:
            rng = self.random(_STEP_NOISE, self.steps, half, number)
            with np.errstate(all="ignore"):
                if volume is not None and rows.ndim == 1:
                    return self.space.retract(volume.diffuse(rows, variance, rng))
                moved = self.space.diffuse(rows, variance, rng.standard_normal(rows.shape))
                if volume is not None:  # It belongs to the last coordinate.
                    moved[:, -1] = volume.diffuse(rows[:, -1], variance, rng)
                return moved

        return by_blocks(block, x)

    def course(self, size: float) -> tuple[Array, Array]:
        return self.points[:64], np.zeros(self.points[:64].shape)

    def _careful_step(self) -> float:
        """The longest step in which noise cannot carry an atom through a feature."""
        T, features = self._temperature(self.time), self.mean_field.features
        met = (features.heights > _FELT * T) & within(features, self.space, self.points)
        width = features.widths[met].min(initial=self.narrowest_met)
        return float((width / 2) ** 2 / (2 * T * np.max(self.space.mobility))) if T else np.inf

    def _longest_step(self) -> float:
        """If care would cost too much, the run goes on without it, and is in doubt."""
        return careful if self._affords(careful := self._careful_step()) else np.inf

    def _affords(self, step: float) -> bool:
        return self.duration * max(self.points.size, 1000) < step * _MOST_WORK

    def _clears_a_feature(self, drift: tuple[Array, Array], end: Array, h: float) -> bool:
        """Whether the step is too long for a feature, or its drift alone clears one.

        Whole moves show where features are, but to refuse those that cross would bias the noise.
        """
        now = self.mean_field.at(self.flow.start_time + self.time)
        least, scale = _FELT * self._temperature(self.time), 1.0
        if now.unscanned():
            scale = float(np.linalg.norm(end[:256].std(0))) or 1.0
            whole = Move(self.points, end, self.weights, h, self.steps, scale)
            if self.meets_a_feature(now, whole, np.inf, least) and h > 1.01 * self._longest_step():
                return True
        if not (len(now.features.places) or self.narrowest_met < np.inf):
            return False
        move = Move(*drift, self.weights, h, self.steps, scale)
        return self._affords(self._careful_step()) and self.steps_over(now, move, least)

    def longest(self) -> float:
        return min(self._diffusive_step(), self._longest_step())

    def current(self) -> Atoms:
        return trusted_atoms(self.points, self.weights, self.space)

    def jump(self, later: float) -> None:
        self.tick(later)
        self.before = self.points
        self.work += self._work(self.points, later)
        if self.measured and (self.line is not None or self.planar):
            self.rates = self._estimates(self.points, self._diffusive_step())[1:]
            self.dissipation = self.dissipation.restarted(later)

    def attempt(self, later: float) -> Attempt:
        fixed, space, h = self.fixed_step, self.space, later - self.time
        rounding = fixed or self._diffusive_step() if self.mean_field.steep else h
        x = self._diffuse(self.points, h, 0)
        first = self._drift(x, self.time, rounding)
        predicted = space.retract(x + h * first)
        second = self._drift(predicted, later, rounding)
        square = lambda v: dot(self.weights, space.squared_norms(v))
        # How much the drift changes along the path: h times the curvature that it meets.
        driven = self.mean_field.driven and self.flow.driven  # And not just by other species.
        moved = self._drift(predicted, self.time, rounding) if driven else second
        change = np.sqrt(square(moved - first) / (square(first) + 1e-300))
        end = self._diffuse(x + h / 2 * (first + second), h, 1)
        if not self.mean_field.smooth:  # Then that is the root of the share that meets a jump.
            change *= min(change, 1.0)
        # 2 is the limit of Heun's stability. To refuse milder steps would bias the noise.
        if not (change < (2 if fixed else 4 * self.share) and np.isfinite(np.sum(end))):
            return Attempt(None, retry=0.25)
        if not fixed and self._clears_a_feature((x, predicted), end, h):
            return Attempt(None, retry=0.5)
        return Attempt(_End(end, rounding), 0.9 * change / self.share, 0)

    def accept(self, end: _End) -> None:
        if self.mean_field.steep:
            self.grain = self._radius(end.rounding)
        self.before, self.points = self.points, end.points
        self.work += self._work(end.points, self.time)
        if self.measured and (self.line is not None or self.planar) and self._is_due():
            found, span = self._estimates(*end), self.time - self.dissipation.time
            slope, noise = span * (found[1:] + self.rates) / 2
            self.rates, self.marked = found[1:], end.points
            self.dissipation = self.dissipation.after(self.time, found[0] / span, 0.0, slope, noise)

    def _is_due(self) -> bool:
        """Estimates cost several steps. They can wait while the energy hardly changes."""
        if self.planar or self.flow.driven or self.time >= self.duration:
            return True
        span, slope = 2 * self.time - self.earlier - self.dissipation.time, self.dissipation.slope
        return not (span < _STRETCH * self.time and span * self.rates[0] < 0.005 * slope)

    def _estimates(self, x: Array, h: float) -> Array:
        """The last step's squared length, and the slope and its noise at its end."""
        if self.line is None:
            return self._in_the_plane(self.before, x, h)
        before, self.halves = self.halves, estimates.halves(self._coordinate(x))
        distance = estimates.squared_distance(self.line.space, before, self.halves)
        return np.append(distance, self._slope(self.line, self.halves, h))

    def _in_the_plane(self, before: Array, after: Array, h: float) -> Array:
        T, mean_field = self._temperature(self.time), self._rounded(self.time, h)
        return np.array(plane_estimates.rates(self.flow, mean_field, T, before, after))

    def _slope(self, line: Flow, halves: Array, h: float) -> Array:
        own = line is self.flow
        mean_field = (
            self._rounded(self.time, h)
            if own
            else self.line_field.at(self.flow.start_time + self.time)
        )
        return np.array(estimates.slope(line, mean_field, self._temperature(self.time), halves))

    def _work(self, x: Array, time: float) -> float:
        """From the start of the last step to `time`, when the atoms are at x."""
        if not self.flow.driven:
            return 0.0
        ends = [trusted_atoms(y, self.weights, self.space) for y in (self.before, x)]
        work = self.flow.work(ends[0], ends[1], self.earlier, time)
        if heating := self._temperature(time) - self._temperature(self.earlier):
            work += heating * (self._entropy(self.before) + self._entropy(x)) / 2
        return work

    def _entropy(self, x: Array) -> float:
        """A small replica has no balance, but its energy still gives the run's a bar."""
        flow = self.flow
        replica = not self.measured and len(x) >= 20 and np.ptp(self.weights) == 0
        if flow.line is not None and (self.line is not None or replica):
            return estimates.entropy(flow.line, self._coordinate(x))
        if self.planar or (replica and estimates.is_planar(flow)):
            return plane_estimates.entropy(flow, x)
        return np.nan

    def frame(self, time: float) -> Frame:
        x, work, space = self.points, self.work, self.space
        if time < self.time:
            h, T = self.time - self.earlier, self._temperature(time)
            s = (time - self.earlier) / h
            rng = self.random(_BRIDGE_NOISE, int(np.float64(time).view(np.uint64)))
            x = space.exp(self.before, s * space.log(self.before, x))
            # On the angle, a plain bridge: the volume's push is already in both of its ends.
            x = space.diffuse(x, 2 * T * h * s * (1 - s), rng.standard_normal(x.shape))
            work += self._work(x, time) - self._work(self.points, self.time)
        atoms = trusted_atoms(space.wrap(x).copy(), self.weights, space)
        energy = self.flow.energy_at(time)
        risk = energy.risk(atoms)
        value = risk + energy.penalty(atoms) + energy.internal.temperature * self._entropy(x)
        speed, slope, noise = self.dissipation.at(time)
        error = estimates.standard_error(
            self.hottest, len(x), slope, noise, self.steps * self.planar
        )
        return Frame(atoms, risk, value, speed, slope, work, error)
