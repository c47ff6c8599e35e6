"""The state that a flow settles in."""

import numpy as np

from wgf._base import checks
from wgf._base.errors import SolverError, warn
from wgf.geometry.measures import Atoms, Cells, Measure, spread, trusted_atoms
from wgf.geometry.transport import w2
from wgf.problems.problem import Problem, as_problem
from wgf.solvers.finite_volume import FiniteVolume
from wgf.solvers.jko import JKO
from wgf.solvers.protocol import Stepper, first_atoms

_FOREVER = 1e15


def stationary(problem: Problem, *, tolerance: float = 1e-5, n: int | None = None) -> Measure:
    """The state to which the flow converges from its start, on the reduced problem if there is one.

    It follows the flow with implicit steps, doubling the time until a doubling moves the measure
    by less than `tolerance` of its size. The result is a fixed point; `certify` says whether it
    is a minimiser.

    Parameters
    ----------
    n
        The number of cells (at T > 0; by default 2,000 at least) or of atoms (at T = 0).

    Raises
    ------
    SolverError
        If the flow does not settle. Its ``measure`` is the last state.
    """
    problem = as_problem(problem)
    stepper = long_run(problem._reduction or problem, n)
    measure, settled = settle(stepper, checks.number(tolerance, "tolerance", above=0))
    if not settled:
        error = stepper.failure(
            "the flow has still not settled",
            "It may have no stationary state, or be at a critical point. Raise tolerance.",
        )
        error.measure = measure  # type: ignore[attr-defined]
        raise error
    for message in (
        stepper.inspect(stepper.frame(stepper.time)),
        stepper.problem._inspect(measure),
    ):
        if message:
            warn(f"In the stationary state, {message}")
    return measure


def long_run(problem: Problem, n: int | None = None) -> Stepper:
    """The implicit solver that suits this problem, with no end time to speak of."""
    if not problem.temperature:
        default = 200 if problem.space._size == 1 else problem._width
        points, weights, _ = first_atoms(problem, n, default, 0, random=False)
        start = trusted_atoms(points, weights, problem.space)
        return JKO(order=2, rtol=1e-5)._stepper(problem._started_from(start), _FOREVER)
    if problem.space._size > 1:
        raise ValueError(
            f"At a positive temperature stationary needs a one-dimensional problem, but "
            f"{problem._obstacle().split('. ')[0]}. Sample the state with a long run of Particles."
        )
    if not problem.space._bounded_line:
        return JKO(n or 2000, order=2, rtol=1e-5)._stepper(problem, _FOREVER)
    if n is None and not problem._drive.pairwise:
        n = max(2000, FiniteVolume()._stepper(problem, 1.0).chosen["cells"])
    return FiniteVolume(n, rtol=1e-7)._stepper(problem, _FOREVER)


def settle(stepper: Stepper, tolerance: float, most_calls: int = 30_000) -> tuple[Measure, bool]:
    """The last state, and whether it is at rest."""
    problem, measure = stepper.problem, stepper.frame(0.0).measure
    most_calls //= 100 if stepper.moving == "masses" else 1  # A grid takes many steps in a call.
    start, target, moved, steepest, calls = measure, 2.0**-6, 0.0, 0.0, 0
    while target < _FOREVER:
        while stepper.time < target:
            if (calls := calls + 1) > most_calls:
                return measure, False
            try:
                stepper.advance(target)
            except SolverError as error:
                error.measure = measure  # type: ignore[attr-defined]
                raise
        previous, measure, before = measure, stepper.frame(target).measure, moved
        moved = _distance(previous, measure)
        size = max(spread(start), spread(measure), _distance(start, measure))
        slope = problem._slope(measure)
        steepest = max(steepest, slope)
        # A flow that settles like a power of time reaches round-off in its velocity first.
        slowing = moved <= before and (moved <= tolerance * size or slope < 1e-18 * steepest)
        if size > 1e9 * max(spread(start), 1.0):  # The mass is escaping.
            break
        if (slowing or moved <= 1e-14 * size) and _in_balance(stepper, measure, tolerance):
            return measure, True
        target *= 2
    return measure, False


def _distance(a: Measure, b: Measure) -> float:
    """W2; for atoms, which keep their labels, the displacement that bounds it."""
    if isinstance(a, Atoms) and isinstance(b, Atoms) and a.space is not None:
        return float(np.sqrt(a.weights @ a.space._squares(a.space._log(a.points, b.points))))
    return w2(a, b)


def _in_balance(stepper: Stepper, measure: Measure, tolerance: float) -> bool:
    """Whether cells on a grid are a Gibbs state, and not one that leaks over a barrier."""
    problem = stepper.problem
    if not (stepper.moving == "masses" and isinstance(measure, Cells) and problem.exponent == 1):
        return True
    logs = (
        problem._diffusion.log_volumes(measure.edges)
        - problem._cell_psi(measure) / problem.temperature
    )
    gibbs = np.exp(logs - logs.max())
    return bool(np.abs(gibbs / gibbs.sum() - measure.masses).sum() < max(tolerance, 1e-5))
