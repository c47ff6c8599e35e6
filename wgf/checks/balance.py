"""The energy-dissipation check: on a gradient flow, drop + work = speed = slope."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf.flow import estimates, plane_estimates
from wgf.flow.energy import Energy
from wgf.flow.faces import slope_at_rest
from wgf.flow.flow import Flow
from wgf.flow.metric import mean_rate
from wgf.flow.problem import Problem, as_flow
from wgf.geometry.measures import Atoms, Density, Measure
from wgf.stepping.times import as_times

TOLERANCE = 1e-2
_ESTIMATED_TOLERANCE = 3e-2
_STANDARD_ERRORS = 4
#: A check with a wider tolerance than this could hardly fail, so it is not made.
_VACUOUS = 0.3


@dataclass(frozen=True, eq=False, repr=False)
class Balance:
    """Three measures of the energy dissipated, each cumulative at the saved times.

    On a gradient flow, drop + work = speed = slope.

    Attributes
    ----------
    drop
        F at the start, minus F now.
    work
        The energy that a time-dependent term or temperature put in: the integral of dF/dt.
    speed
        The integral of |rho'|^2, from the distance between successive measures.
    slope
        The integral of the mean of |grad phi|^2, with phi the first variation of F. Birth and
        death add their rate times the variance of phi.
    floor
        The size below which the terms are round-off, or finer than the cells can resolve.
    estimated
        Whether the terms are estimates from a sample, with the standard error `error`.
    error
        For terms that are not estimates, what zigzagging along a kink, or the smearing of a front
        by JKO on a grid, may have added to the speed and the slope.
    """

    drop: Array
    speed: Array
    slope: Array
    floor: float
    estimated: bool = False
    error: float = 0.0
    work: Array = field(default_factory=lambda: np.zeros(1))

    @property
    def released(self) -> Array:
        """drop + work."""
        return self.drop + self.work

    @cached_property
    def _final(self) -> Array:
        if not len(self.drop):
            return np.full(3, np.nan)
        return np.array([self.released[-1], self.speed[-1], self.slope[-1]])

    @property
    def _scale(self) -> float:
        return float(max(np.abs(self._final).max(), self.floor, 1e-300))

    @cached_property
    def residual(self) -> float:
        """max(|speed - D|, |slope - D|) / max(|D|, speed, slope, floor), with D = drop + work."""
        drop, speed, slope = terms = self._final
        if not np.isfinite([*terms, self.floor]).all():  # With no time elapsed there is no floor.
            return np.nan
        return float(max(abs(speed - drop), abs(slope - drop)) / self._scale)

    @property
    def tolerance(self) -> float:
        """The largest residual that passes: 1%, or for estimates 3% plus 4 standard errors."""
        if self.estimated:
            return _ESTIMATED_TOLERANCE + _STANDARD_ERRORS * self.error / self._scale
        return TOLERANCE

    @property
    def status(self) -> str:
        """``"passed"``, ``"failed"``, or ``"unmeasured"`` if the terms are unknown or noise."""
        if np.isnan(self.residual) or not self.tolerance <= _VACUOUS:
            return "unmeasured"
        if self.residual <= self.tolerance:
            return "passed"
        return "unmeasured" if self._zigzags else "failed"

    @property
    def _zigzags(self) -> bool:
        """Whether zigzagging, which only adds to speed and slope, accounts for the residual."""
        excess, allowed = self._final[1:] - self._final[0], self.tolerance * self._scale
        explained = excess.min() >= -allowed and excess.max() <= allowed + self.error
        return bool(explained and not self.estimated and self.residual > self.tolerance)

    @property
    def cause(self) -> str | None:
        """Why the balance is unmeasured, if it is."""
        if self.status != "unmeasured":
            return None
        if self._zigzags:
            return (
                "atoms zigzag along a kink or a grid smears a front, which adds to speed and slope"
            )
        if np.isnan(self.residual):
            return "the solver gives no speed, slope or finite energy here"
        return "its estimates are too noisy for the energy that is lost"

    @property
    def ok(self) -> bool:
        """Whether the status is ``"passed"``."""
        return self.status == "passed"

    def __repr__(self) -> str:
        if np.isnan(self.residual):
            return "Balance(unmeasured)"
        names = ["drop", *["work"] * bool(np.any(self.work)), "speed", "slope"]
        terms = ", ".join(f"{name} {getattr(self, name)[-1]:.6g}" for name in names)
        return (
            f"Balance({self.status}: {'estimated ' * self.estimated}{terms}, "
            f"residual {self.residual:.2g}, tolerance {self.tolerance:.2g}"
            + (f"; {self.cause})" if self.cause else ")")
        )


def balance_floor(flow: Flow, time: float, last: Measure, size: float, duration: float) -> float:
    """Round-off in an energy of this size, plus the slope that cells give to a measure at rest."""
    each = zip(flow.members, flow.laws_of(last))
    return sum(m.mass * _floor(m.energy_at(time), law, size / m.mass, duration) for m, law in each)


def _floor(energy: Energy, last: Measure, size: float, duration: float) -> float:
    internal = energy.internal
    floor = (
        1e-10 * (abs(size) + energy.mean_field.magnitude + internal.temperature) + 1e-22 * duration
    )
    if isinstance(last, Density) and internal.present:
        blur = slope_at_rest(internal, last) * duration / TOLERANCE
        heat = internal.temperature + sum(
            np.sum(last.masses * f(last.density).pressure_per_mass) for f in internal.tables
        )
        floor += min(blur, 1e-2 * abs(heat))  # A coarse grid must not excuse itself.
    return floor


def energy_balance(problem: Problem, times: ArrayLike, measures: Sequence[Measure]) -> Balance:
    """Check whether any curve of measures, whoever made it, is the problem's gradient flow.

    The integrals run over the frames given, so those must be close enough to follow the curve:
    the error is second order in their spacing. Atoms at a positive temperature are taken as a
    sample, and give estimates if there are at least 400 of equal weight with a 1D coordinate, or
    in the plane.
    With birth and death, every frame must have the same atoms in the same order, or cells.
    """
    flow, frames = as_flow(problem), checks.array(times, "times")
    measures = list(measures)
    if frames.ndim == 1 and len(frames) and not flow.driven:
        frames = frames - min(frames[0], 0)
    frames = as_times(frames)
    if len(measures) != len(frames) or len(frames) < 2:
        raise ValueError(
            f"There are {len(frames)} times and {len(measures)} measures. "
            "Give one measure for each time, and at least two."
        )
    flow = flow.holding(measures[0])[0]
    measures = [flow.holding(measure)[1] for measure in measures]
    laws = (law for measure in measures for _, law in measure.laws())
    sampled = flow.diffusive and any(isinstance(law, Atoms) for law in laws)
    found = (_estimated if sampled else _measured)(flow, frames, measures)
    levels = np.array([flow.level(time) - flow.level(frames[0]) for time in frames])
    return replace(
        found,
        drop=flow.mass * found.drop - levels,
        work=flow.mass * found.work + levels,
        **{name: flow.mass * getattr(found, name) for name in ("speed", "slope", "floor", "error")},
    )


def _measured(flow: Flow, times: Array, measures: list[Measure]) -> Balance:
    values = np.array([flow.energy_at(t).value(measure) for t, measure in zip(times, measures)])
    rates, gaps = [flow.slope(measure, t) for t, measure in zip(times, measures)], np.diff(times)
    speed = [flow.speed(a, b, 1.0) for a, b in pairwise(measures)] / gaps
    slope = [mean_rate(a, b) for a, b in pairwise(rates)] * gaps
    size = flow.mass * np.abs(values).max()
    floor = balance_floor(flow, times[-1], measures[-1], size, gaps.sum()) / flow.mass
    work = _running(_work(flow, times, measures))
    return Balance(values[0] - values, _running(speed), _running(slope), floor, work=work)


def _running(increments: ArrayLike) -> Array:
    return np.append(0.0, np.cumsum(increments))


def _work(flow: Flow, times: Array, measures: list[Measure]) -> Array:
    steps = zip(pairwise(measures), pairwise(times.tolist()))
    return np.array([flow.work(*ends, *span) for ends, span in steps])


def _estimated(flow: Flow, times: Array, measures: list[Measure]) -> Balance:
    line, count, gaps = flow.line, len(measures[0].nodes()[1]), np.diff(times)
    alike = lambda m: isinstance(m, Atoms) and len(m.weights) == count and not np.ptp(m.weights)
    known = count >= estimates.FEWEST and flow.energy.internal.linear and not flow.birth_death
    if (
        (line is None and not estimates.is_planar(flow))
        or not known
        or not all(map(alike, measures))
    ):
        unknown = np.full(len(measures), np.nan)
        return Balance(unknown, unknown, unknown, 0.0, estimated=True, work=unknown)
    rows, speed = [], []
    for time, earlier, measure in zip(times.tolist(), [measures[0], *measures], measures):
        energy = flow.energy_at(time)
        T = energy.internal.temperature
        if line is None:
            x, y = earlier.nodes()[0], measure.nodes()[0]
            distance, *rates = plane_estimates.rates(flow, energy.mean_field, T, x, y)
            entropy = plane_estimates.entropy(flow, y)
        else:
            x, y = (line.space.wrap(flow.project(m).nodes()[0]) for m in (earlier, measure))
            before, after = estimates.halves(x), estimates.halves(y)
            rates = list(estimates.slope(line, line.energy_at(time).mean_field, T, after))
            distance, entropy = (
                estimates.squared_distance(line.space, before, after),
                estimates.entropy(line, y),
            )
        rows.append((energy.risk(measure) + energy.penalty(measure), T, entropy, *rates))
        speed.append(distance)
    table = np.array(rows)
    values, temperatures = table[:, 0] + table[:, 1] * table[:, 2], table[:, 1]
    entropy, slope, noise = ((table[1:] + table[:-1]) / 2).T[2:]
    work = _work(flow, times, measures) + np.diff(temperatures) * entropy
    slope, noise = slope * gaps, noise * gaps
    error = estimates.standard_error(
        temperatures.max(), count, slope.sum(), noise.sum(), len(gaps) * (line is None)
    )
    return Balance(
        values[0] - values,
        _running(speed[1:] / gaps),
        _running(slope),
        0.0,
        True,
        error,
        _running(work),
    )
