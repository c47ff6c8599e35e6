"""The time of a blow-up, which lies beyond the point at which any run has to stop.

The times at which a density's peak doubles do converge, at second order in the cell width. So two
runs give them by Richardson's extrapolation. A collapse is self-similar, or nearly so, and then
those times approach its end as a geometric series does, which Aitken's formula sums. Only finite
volumes keep to that order. For other solvers the time is bracketed between orders 1 and 2.
"""

from dataclasses import replace

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf._base.errors import BlowUp, SolverError, TooLarge, VagueBlowUp, muted
from wgf.checks.error_bars.refinement import RATIO, SAFETY
from wgf.checks.watch import Watch
from wgf.runs.accuracy import PATIENCE
from wgf.runs.clock import seconds_worked
from wgf.runs.error_bars import has_own_atoms
from wgf.runs.finish import Attempts
from wgf.runs.goal import ACCURACY, Goal
from wgf.runs.trajectory import Trajectory, job_for
from wgf.stepping.job import Job
from wgf.stepping.march import March
from wgf.stepping.solver import Solver, able, written

#: Without a peak to follow, atoms that stand for a density may stop at half of the true time.
_UNSEEN = 1.0
#: No extrapolated time is trusted to less than this share.
_LEAST = 4e-3
#: Until the coarser run's peak has grown so much, its doublings tell of the start and not the end.
_GROWTH = 16


def timed(stop: BlowUp, goal: Goal, attempts: Attempts) -> BlowUp | Trajectory:
    """The blow-up with its time and error; or a finer run, if that ends before any blow-up."""
    solver, job = stop.trajectory.solver, job_for(stop.trajectory)
    start, end = job.flow.start_time, job.times[-1]
    exact = has_own_atoms(stop.trajectory)
    if stop.peaks and len(stop.peaks) < stop.trajectory.steps:  # It was resumed.
        stop.peaks = _stopped(job, solver).peaks
    began, ratio = seconds_worked(), RATIO
    coarse = _stopped(job, solver.in_time(1 / RATIO**2) if exact else solver.in_space(1 / RATIO))
    seconds = (seconds_worked() - began) * RATIO ** (power := solver.cost_in_space(job.flow))
    regular = Doubt.COARSE in solver.cures
    while True:
        when, error = _estimate(coarse, stop, ratio, start, exact, regular)
        if job.flow.energy.internal.volume is not None:
            when, error = _on_rings(when, error, coarse.time, stop.time, ratio)
        excess = error / (ACCURACY * (when - start))
        if when - error > end:  # The flow itself goes on to the end, so a finer run should.
            excess = np.inf
        ratio = float(np.clip(1.2 * excess**0.5, RATIO**0.7, RATIO))
        # A bracket, once there is one, narrows only at first order.
        needed = seconds * (ratio if regular or excess > 50 else max(ratio, excess)) ** power
        if excess <= 1 or not (goal.in_space and stop.peaks) or needed > PATIENCE:
            break
        began, solver = seconds_worked(), solver.refined(ratio)
        try:
            return attempts.run(solver, job)
        except BlowUp as later:
            coarse, stop, seconds = stop, later, seconds_worked() - began
        except (SolverError, TooLarge):
            break
    if excess <= 1 or exact or not goal.in_space:
        found = BlowUp.at(when, error)
    else:
        grid = able(job.flow, solver, Doubt.COARSE)
        way = f"use {grid[0]}" if grid else "use a space that fits the mass more closely"
        more = f"{written(stop.trajectory.solver)} stops at t = {stop.time:.4g}, and cannot find"
        found = VagueBlowUp.at(when, error, f"{more} that time to 1%; for that, {way}.")
    found.trajectory = stop.trajectory
    return found


def _stopped(job: Job, solver: Solver) -> BlowUp:
    """Another run's blow-up, or one at infinity if it meets none.

    It may come after the job's end. Only an energy that is constant in time is known there.
    """
    length = job.times[-1] - job.flow.start_time
    end = job.flow.start_time + length * (1 if job.flow.driven else 2)
    try:
        with muted():
            march = March(
                replace(job, times=np.array([end]), until=None), solver, Watch, measured=False
            )
            march.reach(march.elapsed[-1])
    except BlowUp as stop:
        return stop
    except (SolverError, ValueError):
        pass
    return BlowUp.at(np.inf)


def _estimate(
    coarse: BlowUp, fine: BlowUp, ratio: float, start: float, exact: bool, regular: bool
) -> tuple[float, float]:
    """The time and its bar, from two runs of which one is `ratio` times as fine."""
    heights = [height for _, height in coarse.peaks]
    if heights and fine.peaks and heights[-1] > _GROWTH * min(heights):
        with np.errstate(all="ignore"):
            way = _extrapolated if regular else _bracketed
            when, error = way(np.array(coarse.peaks), np.array(fine.peaks), ratio)
        if np.isfinite(when + error):
            return start + when, max(error, _LEAST * when)
    # Given atoms stop at 1e-4 of their spread, and their errors are those of steps.
    unseen = (1e-6 if exact else _UNSEEN) * (fine.time - start)
    return fine.time, unseen + SAFETY * abs(fine.time - coarse.time) / (ratio - 1)


def _on_rings(
    when: float, error: float, coarse: float, fine: float, ratio: float
) -> tuple[float, float]:
    """Rings hasten a collapse where a grid delays it, by a power of their width from 1 to 2.

    So the time lies between that estimate and the limit of the two stops at first order.
    """
    half = (fine + (fine - coarse) / (ratio - 1) - when) / 2
    return (when + half, abs(half) + error) if np.isfinite(half) else (when, error)


def _extrapolated(coarse: Array, fine: Array, ratio: float) -> tuple[float, float]:
    """From the rows (time, peak) of each run. It is NaN if they show no collapse yet.

    The last doublings are the nearest to the end, but the worst resolved. While the grid's delay
    shows in them, earlier ones are tried too.
    """
    found = []
    for top in min(coarse[-1, 1], fine[-1, 1]) * 2 ** -np.arange(0, 3, 0.5):
        when, error, delayed = _summed(coarse, fine, ratio, top)
        found += [(error, when)] if np.isfinite(error) else []
        if not delayed:
            break
    error, when = min(found, default=(np.nan, np.nan))
    return when, error


def _bracketed(coarse: Array, fine: Array, ratio: float) -> tuple[float, float]:
    """The same, if the error may be of any order from 1 to 2. The last doublings alone count."""
    top = min(coarse[-1, 1], fine[-1, 1])
    times, errors, _ = np.transpose([_summed(coarse, fine, x, top) for x in (ratio, ratio**0.5)])
    low, high = np.min(times - errors), np.max(times + errors)
    return float(low + high) / 2, float(high - low) / 2


def _summed(coarse: Array, fine: Array, ratio: float, top: float) -> tuple[float, float, bool]:
    """The time and its bar, from three doublings up to `top`; and whether the grid delays them."""
    bottom = max(top / 8, 1.1 * coarse[:, 1].min(), 1.1 * fine[:, 1].min())
    if not 2 * bottom < top:
        return np.nan, np.nan, True
    rough, good = (_times_at(run, np.geomspace(bottom, top, 4)) for run in (coarse, fine))
    better = lambda a, b: b + (b - a) / (ratio**2 - 1)
    # A grid's own diffusion takes something off the collapse's rate, so rates are linear in it.
    spans = 1 / better(1 / np.diff(rough), 1 / np.diff(good))
    times = better(rough[0], good[0]) + np.cumsum(spans)
    shrinking = spans[1:] / spans[:-1]
    if not np.all((shrinking > 0) & (shrinking < 0.95)):
        return np.nan, np.nan, True
    earlier, later = times[1:] + spans[1:] * shrinking / (1 - shrinking)
    # Where in its cell the collapse lies moves the sums, by a share of all that they extrapolate.
    # These shares cover the exact times of Keller and Segel, on and off a grid's centre.
    drift, rest = later - earlier, later - times[-1]
    when, error = later - 0.05 * rest, 0.15 * rest + 0.3 * abs(good[-1] - times[-1])
    if drift > 0:
        return when, error + 1.5 * drift, True
    # Logarithms lower the sums, by less each time.
    return when + drift / 2, error - 0.75 * drift, False


def _times_at(run: Array, heights: Array) -> Array:
    """When the peak last rose through these heights."""
    from scipy.interpolate import PchipInterpolator

    times, peaks = run.T
    rising = peaks < np.append(np.minimum.accumulate(peaks[::-1])[-2::-1], np.inf)
    return PchipInterpolator(np.log(peaks[rising]), times[rising])(np.log(heights))
