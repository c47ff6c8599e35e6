"""The main job: one problem, every solver, one verdict."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.errors import BlowUp, SolverError, Unsuitable, warn
from wgf.flow.devices import on_device
from wgf.flow.problem import Problem, as_flow, from_flow
from wgf.geometry.measures import Atoms
from wgf.problems.model import Model
from wgf.runs.accuracy import refine
from wgf.runs.collapse import timed
from wgf.runs.finish import Attempts
from wgf.runs.goal import Goal
from wgf.runs.trajectory import Trajectory, job_for
from wgf.solvers.finite_volume import FiniteVolume
from wgf.solvers.jko import JKO
from wgf.solvers.particles import Particles
from wgf.solvers.sgd import SGD, Trainer
from wgf.solvers.spectral import Spectral
from wgf.stepping.job import Job
from wgf.stepping.solver import Solver, as_solver
from wgf.stepping.times import as_times
from wgf.studies.comparison import Comparison, unique_names
from wgf.studies.defaults import first_run, improved, seconds_for
from wgf.studies.warm_up import compiling_ahead

#: The default network has up to 2,000 neurons, and up to this many numbers in a frame.
_NETWORK_NUMBERS = 200_000
_FEWEST_NEURONS, _LARGEST_SGD = 50, 300


def compare(
    problem: Problem,
    solvers: Mapping[str, Solver] | Sequence[Solver | str] | None = None,
    times: ArrayLike = 10.0,
    *,
    accuracy: float | Literal[False] | None = None,
    device: Any = None,
    precision: str = "double",
) -> Comparison:
    """Solve a problem in several ways, and check each run against the others.

    Parameters
    ----------
    solvers
        A dict of named solvers, or a list of solvers and default names. By default
        ``"particles"``, ``"finite_volume"`` and ``"jko"`` run on the reduced problem, and
        ``"network"`` runs the real neurons. ``"spectral"`` joins them on a smooth flow with
        diffusion, unless it needs very many modes. A default solver that is too coarse is refined,
        and one that cannot take or resolve the problem is skipped, with its reason in the
        report. A solver that you give keeps its settings, and runs in the problem's own space. For
        a latent network, ``"network"`` is SGD, and any SGD runs the real neurons.
    accuracy
        As in `solve`, but a run that misses the default accuracy is skipped, or makes the verdict
        inconclusive. A warning names any that misses a number.
    device, precision
        As in `solve`.

    Raises
    ------
    SolverError
        If a run cannot go on. Its ``runs`` holds those that had finished.
    """
    frames, problem = as_times(times), on_device(problem, device, precision)
    for_defaults = Goal.of(accuracy, Particles())
    plans, skipped = _defaults(problem, frames[-1])
    if solvers is not None:
        plans, skipped = _chosen(problem, solvers, plans), {}
    else:
        line = plans.pop(Spectral.name)[0]
        if (spectral := Spectral.if_cheap(as_flow(line), frames[-1] or 1.0)) is not None:
            plans[Spectral.name] = line, spectral
    attempts = {name: Attempts(Job(p, as_flow(p), frames)) for name, (p, _) in plans.items()}
    runs: dict[str, Trajectory] = {}
    shortfalls, outrun = [], False
    later = [name for name in ("jko", "network") if name in plans and as_flow(problem).line]
    try:
        with compiling_ahead(later) as before:
            for name, (_, solver) in plans.items():
                before(name)
                if solvers is None and outrun and not as_flow(problem).diffusive:
                    # Another grid would smear what the first could not resolve.
                    solver = replace(solver, cells=None) if isinstance(solver, JKO) else solver
                try:
                    runs[name] = (first_run if solvers is None else Attempts.run)(
                        attempts[name], solver
                    )
                except Unsuitable as error:
                    if solvers is not None:
                        raise
                    skipped[name], outrun = str(error), outrun or isinstance(solver, FiniteVolume)
                    continue
                goal = for_defaults if solvers is None else Goal.of(accuracy, solver)
                if goal is None:
                    continue
                brief = solvers is None and goal.accuracy is None
                others = (run for other, run in runs.items() if other != name)
                patience = seconds_for(runs[name], others) if brief else None
                runs[name], shortfall = refine(
                    runs[name], goal, attempts[name], patience=patience, rough=False
                )
                if shortfall is not None and goal.accuracy is not None:
                    shortfalls.append(f"{name} {shortfall}")
        if not runs:
            raise ValueError(f"No solver can take this problem. {' '.join(skipped.values())}")
        fitted = solvers is None and for_defaults is not None
        comparison = improved(runs, attempts) if fitted else Comparison(runs)
    except (Unsuitable, SolverError, KeyboardInterrupt) as error:
        error.runs = runs  # type: ignore[union-attr]
        if isinstance(error, BlowUp) and for_defaults is not None and error.trajectory is not None:
            # The time gets its bar, on the grid as it is.
            dated = timed(error, Goal(None, False, False), Attempts(job_for(error.trajectory)))
            assert isinstance(dated, BlowUp)
            dated.runs = runs  # type: ignore[attr-defined]
            raise dated from None
        raise
    comparison.skipped = skipped | comparison.skipped
    for name, run in comparison.runs.items():
        attempts[name].warn_of(run)
    for shortfall in shortfalls:
        warn(shortfall)
    return comparison


Plans = dict[str, tuple[Problem, Solver]]


def _defaults(problem: Problem, end: float) -> tuple[Plans, dict[str, str]]:
    flow = as_flow(problem)
    line = problem if flow.line is None else problem.reduced()
    kinds: list[type[Solver]] = [Particles, FiniteVolume, JKO, Spectral]
    plans: Plans = {kind.name: (line, kind.for_comparison(flow, end)) for kind in kinds}
    if flow.reduction.real is not None:
        return _with_real_neurons(problem, plans)
    if line is problem or isinstance(flow.start, Atoms):
        return plans, {}
    size = problem.space.size
    neurons = min(2000, _NETWORK_NUMBERS // size)
    if neurons < _FEWEST_NEURONS:
        return plans, {
            "network": f"at d = {size:,} real neurons are costly. Pass Particles(n) to run them."
        }
    if flow.hottest(end) * size * end > 30:
        return plans, {"network": "temperature times d is so large that its steps would be tiny."}
    return plans | {
        "network": (problem, Particles(neurons, rtol=None if flow.diffusive else 1e-6))
    }, {}


def _with_real_neurons(limit: Problem, plans: Plans) -> tuple[Plans, dict[str, str]]:
    """SGD's steps and their cost both grow with d, so only a moderate d is run unasked."""
    size = as_flow(limit).reduction.real_size
    if size > _LARGEST_SGD + 1:
        reason = f"at d = {size - 1:,} real neurons are costly. Pass SGD(n) to run them."
        return plans, {"network": reason}
    return plans | {"network": (_real(limit), SGD(min(1000, _NETWORK_NUMBERS // 2 // size)))}, {}


def _real(problem: Problem) -> Problem:
    """The real neurons of a limit at infinite dimension, or else the problem itself."""
    real = as_flow(problem).reduction.real
    return problem if real is None else from_flow(real(), Model)


def _chosen(problem: Problem, solvers: Any, defaults: Plans) -> Plans:
    def plan(solver: Any) -> tuple[str, tuple[Problem, Solver]]:
        if isinstance(solver, str):
            name = checks.choice(solver, "solver", defaults)
            return name, defaults[name]
        return as_solver(solver).name, (
            _real(problem) if isinstance(solver, Trainer) else problem,
            solver,
        )

    if not isinstance(solvers, Iterable | Solver):
        raise TypeError(
            f"solvers must be a list or a dict, but it is {solvers!r}. Did you mean times=?"
        )
    if isinstance(solvers, Mapping):
        plans = {str(name): plan(solver)[1] for name, solver in solvers.items()}
    else:
        listed = [plan(s) for s in ([solvers] if isinstance(solvers, str | Solver) else solvers)]
        plans = dict(zip(unique_names(name for name, _ in listed), (pair for _, pair in listed)))
    if not plans:
        raise ValueError("solvers is empty. Give at least one, or None for the defaults.")
    return plans
