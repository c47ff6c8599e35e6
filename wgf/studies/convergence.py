"""How the error falls as a setting is refined."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf._base.errors import warn
from wgf.flow.problem import Problem, as_flow
from wgf.geometry.measures import Cells, Measure
from wgf.geometry.transport import distance
from wgf.plots.canvas import text
from wgf.plots.rates import rate
from wgf.runs.driver import solve
from wgf.runs.finish import Attempts
from wgf.runs.trajectory import Trajectory, record_of
from wgf.solvers.finite_volume import FiniteVolume
from wgf.stepping.job import Job
from wgf.stepping.solver import COUNTS, STEPS, Solver, as_solver
from wgf.stepping.times import as_times, thinned

if TYPE_CHECKING:
    from wgf.plots.canvas import Axes

#: How many times as fine as the finest value the reference run is; 4 for a count.
_FINER = {"step": 8, "rtol": 10}


@dataclass(frozen=True, eq=False, repr=False)
class Convergence:
    """Errors against one setting, and the power law fitted to them.

    Attributes
    ----------
    values, errors, error_bars
        For each value, the root mean square error over the seeds, and its standard error.
    order, order_error
        The error falls as step^order, or n^-order. `order_error` is the fit's standard error.
    metric, reference
        What the errors measure, and against what.
    """

    vary: str
    values: Array
    errors: Array
    error_bars: Array
    order: float
    order_error: float
    metric: str
    reference: str

    def plot(self, ax: "Axes | None" = None, label: str | None = None) -> "Axes":
        """Draw the errors and the fit."""
        fit = f"order {self.order:.2f}" + f" ± {self.order_error:.2f}" * (self.order_error >= 0.005)
        ax = rate(
            self.values, self.errors, self.error_bars, f"{label}: {fit}" if label else fit, ax
        )
        metric = {"w2": "W₂", "l1": "L¹"}.get(self.metric, self.metric)
        ax.set(xlabel=self.vary, ylabel=text(f"error in {metric}\nagainst {self.reference}"))
        return ax

    def __repr__(self) -> str:
        rows = [f"{self.vary:>10}  error in {self.metric}, against {self.reference}"]
        for value, error, bar in zip(self.values, self.errors, self.error_bars):
            rows.append(f"{value:10g}  {error:.3e}" + (f" +- {bar:.1e}" if bar else ""))
        return "\n".join([*rows, f"order {self.order:.2f} +- {self.order_error:.2f}"])


def fit(
    vary: str, values: Array, samples: list[list[float]], metric: str, reference: str
) -> Convergence:
    """Fit a power law to errors, of which each value has one for each seed."""
    errors = np.array([np.sqrt(np.mean(np.square(row))) for row in samples])
    scatter = [
        np.std(np.square(r), ddof=1) / np.sqrt(len(r)) if len(r) > 1 else 0.0 for r in samples
    ]
    order = deviation = np.nan
    bars = np.array(scatter) / np.maximum(2 * errors, 1e-300)
    if errors.min() < 1e-14:
        warn("An error is at round-off, so the fitted order means little. Use coarser values.")
    if errors.min() > 0:
        x = np.log(values) - np.log(values).mean()
        y = np.log(errors) - np.log(errors).mean()
        slope = x @ y / (x @ x)
        misfit = np.sum((y - slope * x) ** 2) / max(len(x) - 2, 1) / (x @ x)
        deviation = np.sqrt(max(misfit, np.sum((x * bars / errors) ** 2) / (x @ x) ** 2))
        order = slope if vary in STEPS else -slope
    return Convergence(
        vary, values, errors, bars, float(order), float(deviation), metric, reference
    )


def as_values(values: ArrayLike, name: str) -> Array:
    """Check the values that a study runs through."""
    result = checks.array(values, name)
    if (
        result.ndim != 1
        or len(set(result.tolist())) != len(result)
        or len(result) < 2
        or result.min() <= 0
    ):
        raise ValueError(
            f"{name} must be two or more different positive numbers, but got {result}."
        )
    return result


def convergence(
    problem: Problem,
    solver: Solver,
    vary: str,
    values: ArrayLike,
    times: ArrayLike,
    *,
    metric: str | None = None,
    seeds: int = 4,
) -> Convergence:
    """Measure the order of a solver in one of its settings.

    The error is the largest over the frames (11 at most, and not the one at 0). It is taken
    against the exact solution if the problem has one, and otherwise against a finer run: 8 times
    finer than the finest value for a step, 4 times for a count, and twice for a grid in the plane.
    A step is always judged by refinement when that finer run shows that the other settings limit
    the error.

    Parameters
    ----------
    vary
        The setting: ``"cells"``, ``"n"``, ``"modes"``, ``"step"`` or ``"rtol"``.
    metric
        ``"w2"`` (the default), ``"risk"``, an observable's name, or ``"l1"`` on a fixed grid,
        where it is the default if there is an exact solution. For modes the default is the risk,
        since W2 sees the cells of the frames. The L1 error is the sum of the gaps in cells' masses.
    seeds
        How many seeds a random run is repeated with.
    """
    flow, solver, frames = as_flow(problem), as_solver(solver), as_times(times)
    options = [name for name in solver.settings() if name in (*COUNTS, *STEPS)]
    vary, settings = checks.choice(vary, "setting to vary", options), as_values(values, "values")
    frames = thinned(frames)
    frames = frames[frames > 0]
    seeds, exact = checks.integer(seeds, "seeds"), flow.exact is not None
    on_grid = (
        vary == "cells" or isinstance(solver, FiniteVolume) or bool(solver.settings().get("cells"))
    )
    names = ["w2", "risk", *flow.observables, *["l1"] * (on_grid and exact)]
    metric = metric or ("risk" if vary == "modes" else "l1" if on_grid and exact else "w2")
    metric = metric if metric in names else checks.choice(metric, "metric", names)

    def run(value: float, offset: int = 0) -> Trajectory:
        changes: dict[str, Any] = {vary: value}
        if offset:
            changes["seed"] = solver.seed + offset  # type: ignore[attr-defined]
        attempt = Attempts(Job(problem, flow, frames))
        result = attempt.run(replace(solver, **changes))
        # Coarse runs are meant to be inaccurate.
        attempt.warn_of(result, but=Doubt.BALANCE | Doubt.ROUGH)
        return result

    runs = [[run(value)] for value in settings]
    random = record_of(runs[0][0]).header.sampled
    if random:
        runs = [row + [run(v, k) for k in range(1, seeds)] for v, row in zip(settings, runs)]
    score = lambda truths: [
        [_error(problem, r, t, metric) for r, t in zip(row, truths)] for row in runs
    ]
    noisy = bool(random and flow.diffusive)
    if exact and (vary not in STEPS or noisy):
        return fit(vary, settings, score([None] * seeds), metric, "the exact solution")
    best: dict[str, Any] = {vary: settings.min() if vary in STEPS else settings.max()}
    factor = (
        2 if vary == "modes" or (vary == "cells" and flow.line is None) else _FINER.get(vary, 4)
    )
    finest = getattr(replace(solver, **best).refined(factor, only=vary), vary)
    if vary in STEPS:  # The same atoms, so that only the step differs.
        finer = [run(finest, k) for k in range(len(runs[0]))]
    elif random and flow.line is not None and not FiniteVolume().refusal(flow):
        limit = [solve(problem, FiniteVolume(), frames)] * seeds
        return fit(vary, settings, score(limit), metric, "finite volumes")
    else:
        finer = [run(finest, seeds * random)] * seeds
    if exact:
        samples = score([None] * seeds)
        if _error(problem, finer[0], None, metric) < 0.2 * np.min(samples):
            return fit(vary, settings, samples, metric, "the exact solution")
    return fit(vary, settings, score(finer), metric, f"a run with {vary} = {finest:g}")


def _error(problem: Problem, run: Trajectory, other: Trajectory | None, metric: str) -> float:
    """The largest error of `run`, against `other` or else against the exact solution."""
    flow = as_flow(problem)

    def gap(k: int) -> float:
        mine: Measure = run.measures[k]
        edges = mine.edges if metric == "l1" and isinstance(mine, Cells) else None
        truth = problem.exact(run.times[k], edges) if other is None else other.measures[k]
        if isinstance(mine, Cells) and isinstance(truth, Cells) and metric == "l1":
            return float(np.abs(mine.masses - truth.masses).sum())
        if metric == "w2":
            if flow.line is not None and mine.coordinates > 1:
                mine, truth = problem.project(mine), problem.project(truth)
            return distance(mine, truth)
        if metric == "risk":
            return abs(run.risk[k] - (problem.risk(truth) if other is None else other.risk[k]))
        value = flow.observables[metric](truth) if other is None else other.observables[metric][k]
        return abs(run.observables[metric][k] - value)

    return float(max(map(gap, range(len(run.times)))))
