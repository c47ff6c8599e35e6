"""How `compare` fits its default solvers to a problem.

A run is only ever set aside for what it says about itself, and never for disagreeing.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from wgf._base.doubts import Doubt
from wgf._base.errors import SolverError, TooLarge, Unsuitable
from wgf.checks.watch import doubts_at, watched
from wgf.geometry.grid import Grid
from wgf.geometry.measures import Measure, first_law
from wgf.geometry.mesh import TOO_ROUGH, roughness
from wgf.runs.accuracy import PATIENCE
from wgf.runs.finish import Attempts
from wgf.runs.remedies import warning_of, with_remedies
from wgf.runs.trajectory import Trajectory, job_for, job_of, record_of
from wgf.solvers.finite_volume import FiniteVolume
from wgf.solvers.jko import JKO
from wgf.solvers.particles import Particles
from wgf.stepping.solver import Solver
from wgf.studies.comparison import Comparison, verdict_of
from wgf.studies.pairs import is_sampled

#: Beside finite volumes, another solver gets this many steps: some tens of seconds with its bars.
_MOST_STEPS, _MOST_LANGEVIN_STEPS = 20_000, 4_000
_MOST_STEPS_ELSEWHERE = 3000
#: Langevin's atoms times their steps, which is a few seconds; and the atoms that count the steps.
_LANGEVIN_WORK, _PILOT = 3e7, 2000
#: A driven V is not tabulated, which makes a step about this many times as dear.
_DRIVEN_COST = 10
#: A coarse run is made this many times as fine, in this many rounds at most.
_FINER, _ROUNDS = 2.3, 2
#: The seconds that a finer run may take, on a line and elsewhere, if two sound runs are at hand.
_ON_A_LINE, _ELSEWHERE = 3.0, 30.0
#: Those of finite volumes on a line without diffusion, where a narrow bump may take many steps.
_COLD_GRID = 6.0


def seconds_for(run: Trajectory, others: Iterable[Trajectory]) -> float:
    """How long to wait for a finer run of a default solver, given the other runs so far."""
    sound = [other for other in others if not record_of(other).causes]
    if job_for(run).flow.line is not None:
        return _ON_A_LINE * (1 if len(sound) >= 2 else 5)
    if isinstance(run.solver, FiniteVolume) and all(map(is_sampled, sound)):
        return PATIENCE  # There is no verdict without it.
    return _ELSEWHERE * (1 if len(sound) >= 2 else 2)


def first_run(attempts: Attempts, solver: Solver) -> Trajectory:
    """A default solver's run, or a refusal if finite volumes can do what it would take ages for."""
    flow, end = attempts.job.flow, float(attempts.job.times[-1])
    if flow.line is None and (
        isinstance(solver, FiniteVolume) or solver.settings().get("cells") or flow.space.is_box
    ):
        return _in_several_dimensions(attempts, solver)
    if isinstance(solver, FiniteVolume) and not (flow.diffusive or Particles().refusal(flow)):
        return attempts.run(solver, most_seconds=_COLD_GRID)
    if isinstance(solver, FiniteVolume) or FiniteVolume().refusal(flow) is not None:
        return attempts.run(solver)
    stepper = watched(solver.start(flow, end))
    if blind := doubts_at(stepper, stepper.frame(0.0)) & (Doubt.FEATURE | Doubt.TAILS):
        raise Unsuitable(with_remedies(blind, flow, solver)[0])
    if not (isinstance(solver, Particles) and flow.brownian and flow.space.size == 1):
        return attempts.run(solver, most_steps=_MOST_STEPS)
    usual = stepper.solver.settings()["n"]
    if usual > _PILOT and flow.start_density is not None:
        steps = attempts.run(replace(solver, n=_PILOT), most_steps=_MOST_LANGEVIN_STEPS).steps
        cost = (steps + 1) * (_DRIVEN_COST if flow.energy.mean_field.driven else 1)
        solver = replace(solver, n=int(np.clip(round(_LANGEVIN_WORK / cost, -3), _PILOT, usual)))
    return attempts.run(solver, most_steps=2 * _MOST_LANGEVIN_STEPS)


def _in_several_dimensions(attempts: Attempts, solver: Solver) -> Trajectory:
    """On (a, angle) the mass may gather on a curve, which a grid says that it cannot follow."""
    flow = attempts.job.flow
    others = [other for other in (FiniteVolume(), Particles()) if not other.refusal(flow)]
    relied_on = not others or (type(solver) is type(others[0]) and flow.space.is_bounded)

    def vet(measure: Measure) -> None:
        # Finite volumes keep a thin ridge in its place, and entropic steps do not.
        limit = TOO_ROUGH * (2 if isinstance(solver, FiniteVolume) else 1)
        if (
            flow.on_outer_and_angle
            and isinstance(measure, Grid)
            and roughness(measure.masses).sum() > limit
        ):
            raise Unsuitable(warning_of(Doubt.ROUGH, flow, measure))

    try:
        return attempts.run(
            solver, most_steps=math.inf if relied_on else _MOST_STEPS_ELSEWHERE, vet=vet
        )
    except Unsuitable:
        if not isinstance(solver, JKO) or flow.diffusive or not flow.on_outer_and_angle:
            raise
        return attempts.run(replace(solver, cells=None))


def improved(runs: dict[str, Trajectory], attempts: Mapping[str, Attempts]) -> Comparison:
    """The comparison after refining coarse runs, and without weak ones if two others remain."""
    comparison = Comparison(runs)
    planar = any(isinstance(first_law(run.measures[0]), Grid) for run in runs.values())
    for _ in range(1 if planar else _ROUNDS):
        finer = {name: _refined(attempts[name], runs[name]) for name in _coarse(comparison)}
        if all(run is runs[name] for name, run in finer.items()):
            break
        runs.update(finer)
        comparison = Comparison(runs)
    weak = verdict_of(comparison).weak
    sound = {name: run for name, run in runs.items() if name not in weak}
    if weak and len(sound) >= 2:
        comparison = Comparison(sound)
        comparison.skipped = weak
    return comparison


def _coarse(comparison: Comparison) -> list[str]:
    """The runs that stand in the way of a pass, and that more resolution might cure."""
    verdict = verdict_of(comparison)
    blamed = {*verdict.weak, *verdict.suspects}
    if verdict.faults and not verdict.suspects:
        blamed = set(comparison.runs)
    curable = lambda run: not is_sampled(run) and not record_of(run).causes
    return [name for name, run in comparison.runs.items() if name in blamed and curable(run)]


def _refined(attempts: Attempts, run: Trajectory) -> Trajectory:
    flow, solver = attempts.job.flow, run.solver
    on_a_grid, mean_field = solver.on_a_grid, flow.energy.mean_field
    costly = mean_field.pairwise and (not on_a_grid or mean_field.visits_cell_pairs())
    if mean_field.steep and isinstance(solver, Particles):  # Their own pairs limit them.
        return run
    if on_a_grid and flow.line is None and not costly:  # Its cost goes as the fourth power.
        finer = solver.refined(_FINER**0.5)
    elif costly or (flow.start_density is None and not on_a_grid):
        # More atoms would cost too much, or be ignored.
        finer = solver.in_time(_FINER)
    else:
        finer = solver.refined(_FINER)
    try:
        return attempts.run(finer, job_of(run), most_seconds=seconds_for(run, []))
    except (SolverError, TooLarge, Unsuitable):
        return run
