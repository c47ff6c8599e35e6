"""What to try after a run that misses its goal."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wgf._base.doubts import Doubt
from wgf.checks.error_bars.refinement import RATIO, factor_in_time
from wgf.runs.excess import Excess, refines_in_space
from wgf.runs.goal import Goal
from wgf.runs.remedies import resolving_cells
from wgf.runs.trajectory import Trajectory, job_for, record_of
from wgf.stepping.job import Job
from wgf.stepping.solver import Solver

#: The most that one round refines along an axis and in time, since orders are only estimates.
_MOST_IN_SPACE, _MOST_IN_TIME = 10.0, 30.0
#: The rtol of moving cells that are refined for a barrier.
_AT_A_BARRIER = 1e-5
#: The blind spots that more cells may cure.
_CURABLE = Doubt.FEATURE | Doubt.BARRIER | Doubt.PINNED


class Finer(NamedTuple):
    """The next run, and how many times as much it may cost. `needs` says what that buys."""

    solver: Solver
    job: Job
    cost: float
    needs: str


def finer_runs(run: Trajectory, goal: Goal, excess: Excess) -> list[Finer] | str:
    """The run that should meet the goal, and perhaps a cheaper try; or why none would help."""
    solver, job, record = run.solver, job_for(run), record_of(run)
    flow, doubts, causes = job.flow, record.doubts, " ".join(record.causes)
    unknown = Finer(solver, job, np.inf, "many more cells")
    if flow.rule is not None and (Doubt.SERIES in doubts or excess.rule > 0.5):
        if (rule := flow.rule.finer()) is None:
            return flow.rule.advice
        job = replace(job, flow=flow.with_rule(rule))
        return [Finer(solver, job, rule.count / flow.rule.count, f"{rule.count:,} {rule.name}")]
    if causes:  # With no blind spot, companions have failed, perhaps only for being coarser.
        # Sharp bumps that a coarse grid holds and then lets go look as if they were unstable.
        sharp = solver.settings().get("cells") and not flow.energy.internal.linear
        curable = _CURABLE | Doubt.UNSTABLE if sharp else _CURABLE
        if doubts & ~curable or not refines_in_space(run, goal) or record.header.sampled:
            return causes
        if (cells := resolving_cells(flow, record)) is not None:
            cost = (np.prod(cells) / np.prod(solver.settings()["cells"])) ** 1.25
            return [Finer(replace(solver, cells=cells), job, cost, f"cells={cells}")]  # type: ignore[call-arg]
    if record.columns.misplaced.any() and refines_in_space(run, goal):
        # Each cell that crosses a barrier takes many steps, and the cells limit the error anyway.
        if flow.brownian and goal.in_time and solver.settings()["rtol"] < _AT_A_BARRIER:
            longer = replace(solver, rtol=_AT_A_BARRIER)  # type: ignore[call-arg]
            return [Finer(longer.in_space(RATIO**2.4), job, 3.0, "more cells")]
        if causes:
            return causes
    if np.isinf(excess.total):
        in_space = RATIO**2 if refines_in_space(run, goal) else 1.0
        return [_scaled(run, in_space, RATIO**2), unknown]
    sources = excess.space + excess.sampling, excess.time
    if excess.total - sum(sources) > 1 or (goal.accuracy or 1) < 1e-13:
        single = ' Use precision="double".' if flow.round_off else ""
        return f"that is below the round-off in its values.{single}"
    # The sources share 70% of what is allowed, and the rest is a margin.
    share = 0.7 / max(1, sum(source > 0.1 for source in sources))
    order = max(solver.order_in_space(flow), 2)  # A lower one is a bound, and seldom met.
    in_space = max(1.0, (excess.space / share) ** (1 / order), (excess.sampling / share) ** 2)
    in_space = in_space if in_space == 1 else max(in_space, RATIO**0.5)
    if in_space > 1 and solver.in_space(in_space) == solver:
        return "it has no number of cells or atoms to raise."
    hint = ", since sampling error falls as the root of n" * (excess.sampling > 1)
    needed = _scaled(run, in_space, max(1.0, excess.time / share), hint)
    if goal.accuracy is not None or in_space <= RATIO**2:
        return [needed]
    # A run that is far from converged says little of what it would take.
    return [_scaled(run, RATIO**2, min(max(1.0, excess.time / share), RATIO**2)), needed]


def _scaled(run: Trajectory, in_space: float, gain_in_time: float, hint: str = "") -> Finer:
    solver, job = run.solver, job_for(run)
    more_steps = gain_in_time ** (1 / solver.order_in_time(job.flow))
    counts = {"atoms or cells": in_space, "steps": more_steps}
    needs = " and ".join(f"{k:.2g} times the {what}" for what, k in counts.items() if k > 1.2)
    finer = solver.in_time(min(factor_in_time(solver, job.flow, gain_in_time), _MOST_IN_TIME))
    cost = more_steps * in_space ** solver.cost_in_space(job.flow)
    return Finer(finer.in_space(min(in_space, _MOST_IN_SPACE)), job, cost, (needs or "more") + hint)
