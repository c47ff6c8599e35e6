"""The energy-dissipation check: on a gradient flow, drop = speed = slope."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf.geometry.measures import Atoms, Cells, Measure
from wgf.geometry.transport import w2
from wgf.problems import estimates
from wgf.problems.diffusion import mean_rate
from wgf.problems.problem import Problem, as_problem
from wgf.runs.times import as_times

TOLERANCE = 1e-2
_ESTIMATED_TOLERANCE = 3e-2
_STANDARD_ERRORS = 4
#: A check with a wider tolerance than this could hardly fail, so it is not made.
_VACUOUS = 0.3


@dataclass(frozen=True, eq=False, repr=False)
class Balance:
    """Three independent measures of the energy lost, each cumulative at the saved times.

    Attributes
    ----------
    drop
        F at the start, minus F now.
    speed
        The integral of |rho'|^2, from W2 between successive measures.
    slope
        The integral of the mean of |grad(Psi + T log rho)|^2.
    floor
        The size below which the terms are round-off, or finer than the cells can resolve.
    estimated
        Whether the terms are estimates from a sample, with the standard error `error`.
    """

    drop: Array
    speed: Array
    slope: Array
    floor: float
    estimated: bool = False
    error: float = 0.0

    @cached_property
    def _final(self) -> Array:
        if not len(self.drop):
            return np.full(3, np.nan)
        return np.array([self.drop[-1], self.speed[-1], self.slope[-1]])

    @property
    def _scale(self) -> float:
        return float(max(np.abs(self._final).max(), self.floor, 1e-300))

    @cached_property
    def residual(self) -> float:
        """max(|speed - drop|, |slope - drop|) / max(|drop|, speed, slope, floor), at the end."""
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
        return "passed" if self.residual <= self.tolerance else "failed"

    @property
    def ok(self) -> bool:
        """Whether the status is ``"passed"``."""
        return self.status == "passed"

    def __repr__(self) -> str:
        if np.isnan(self.residual):
            return "Balance(unmeasured)"
        drop, speed, slope = self._final
        return (
            f"Balance({self.status}: {'estimated ' * self.estimated}drop {drop:.6g}, speed "
            f"{speed:.6g}, slope {slope:.6g}, residual {self.residual:.2g}, "
            f"tolerance {self.tolerance:.2g})"
        )


def balance_floor(problem: Problem, last: Measure, energy: float, duration: float) -> float:
    """Round-off in the energy, plus the slope that cells give to a measure at rest."""
    floor = (
        1e-10 * (abs(energy) + problem._drive.magnitude + problem.temperature) + 1e-22 * duration
    )
    if isinstance(last, Cells):
        blur = problem._diffusion.resolution(last) * duration / TOLERANCE
        floor += min(blur, 1e-2 * problem.temperature)  # A coarse grid must not excuse itself.
    return floor


def energy_balance(problem: Problem, times: ArrayLike, measures: Sequence[Measure]) -> Balance:
    """Check whether any curve of measures, whoever made it, is the problem's gradient flow.

    The integrals run over the frames given, so those must be close enough to follow the curve:
    the error is second order in their spacing. Atoms at a positive temperature are taken as a
    sample, and give estimates if there are at least 400 of equal weight with a 1D coordinate.
    """
    problem, frames = as_problem(problem), checks.array(times, "times")
    measures = list(measures)
    if frames.ndim == 1 and len(frames):
        frames = frames - min(frames[0], 0)
    frames = as_times(frames)
    if len(measures) != len(frames) or len(frames) < 2:
        raise ValueError(
            f"There are {len(frames)} times and {len(measures)} measures. "
            "Give one measure for each time, and at least two."
        )
    problem = problem._with(measures[0])[0]
    measures = [problem._with(measure)[1] for measure in measures]
    gaps = np.diff(frames)
    if problem.temperature and any(isinstance(measure, Atoms) for measure in measures):
        return _estimated(problem, gaps, measures)
    energy = np.array([problem.energy(measure) for measure in measures])
    rates = [problem._slope(measure) for measure in measures]
    speed = [w2(a, b) ** 2 for a, b in zip(measures, measures[1:])] / gaps
    slope = [mean_rate(a, b) for a, b in zip(rates, rates[1:])] * gaps
    floor = balance_floor(problem, measures[-1], np.abs(energy).max(), gaps.sum())
    return Balance(energy[0] - energy, _running(speed), _running(slope), floor)


def _running(gains: ArrayLike) -> Array:
    return np.append(0.0, np.cumsum(gains))


def _estimated(problem: Problem, gaps: Array, measures: list[Measure]) -> Balance:
    line, count = problem._reduction, len(measures[0]._nodes()[1])
    alike = lambda m: isinstance(m, Atoms) and len(m.weights) == count and not np.ptp(m.weights)
    if line is None or count < estimates.FEWEST or not all(map(alike, measures)):
        unknown = np.full(len(measures), np.nan)
        return Balance(unknown, unknown, unknown, 0.0, estimated=True)
    energy, rates, speed, before = [], [], [], None
    for measure in measures:
        x = line.space._wrap(problem.project(measure)._nodes()[0])
        smooth = problem.risk(measure) + problem._penalty(*measure._nodes())
        energy.append(smooth + estimates.entropy_term(line, x))
        halves = estimates.halves(x)
        rates.append(estimates.slope(line, line._drive, halves))
        if before is not None:
            speed.append(estimates.squared_distance(line, before, halves))
        before = halves
    slope, noise = ((np.array(rates[1:]) + rates[:-1]) / 2).T * gaps
    error = estimates.standard_error(problem.temperature, count, slope.sum(), noise.sum())
    drop = energy[0] - np.array(energy)
    return Balance(drop, _running(speed / gaps), _running(slope), 0.0, True, error)
