"""The error of a random run, from smaller copies of it with other seeds.

Atoms interact, so a mean over them does not scatter as one of independent draws would: feedback
may damp its noise or amplify it. Replicas show the scatter itself. With m times fewer atoms they
have m times the variance, and m times the bias of a finite width.

If the steps are noisy, half the replicas take steps twice as long, and the gap between the halves
gives the error in time. SGD's noise is shared by all neurons and does not shrink with their number,
so there the halves have the same seeds, and their differences measure it.
"""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf._base.errors import SolverError
from wgf.checks.error_bars.companions import Companions, Curves
from wgf.checks.error_bars.refinement import Parts, error_in_time
from wgf.flow.flow import Flow
from wgf.geometry.laws import draw
from wgf.geometry.measures import Atoms, atoms_in, trusted_atoms
from wgf.stepping.solver import Solver

STANDARD_ERRORS = 4
#: With this many, the standard error is itself known to 20%.
_REPLICAS = 14
#: A replica is this many times as small as the run, but has at least so many atoms if it can.
_SMALLER, _ENOUGH = 20, 120
#: Up to this many atoms, the error in time is taken on the run's own.
_AFFORDABLE = 300
#: W2 between replicas is taken at this many frames.
_FRAMES = 6


class _Plan(NamedTuple):
    """The replicas' flow and solver, their size over the run's, and whether they have its law."""

    flow: Flow
    solver: Any
    share: float
    same_law: bool


def by_replicas(companions: Companions, solver: Solver, count: int) -> tuple[Parts, Doubt]:
    """The parts of the error of a run of `count` atoms, and what the replicas give to doubt."""
    plan, half, own = _plan(companions.job.flow, solver, count), _REPLICAS // 2, companions.own
    kept = np.unique(np.linspace(0, len(companions.times) - 1, _FRAMES).astype(int))
    replica = lambda k: companions.on(_with_own_draws(plan.flow, k, plan.share))
    seeded = lambda solver, k: replace(solver, seed=_seed(solver.seed, k))
    run = lambda solver, k: replica(k).run(seeded(solver, k), kept=kept[: _FRAMES * (k < half)])
    noisy = plan.flow.brownian or solver.shares_noise
    first = [run(plan.solver, k) for k in range(half if noisy else _REPLICAS)]
    values = np.array([replica.values for replica in first])
    variance, noise = values.var(0, ddof=1), np.zeros(values[0].shape)
    if noisy:
        seeds = range(half) if solver.shares_noise else range(half, _REPLICAS)
        try:
            factor, second = 2.0, [run(plan.solver.in_time(1 / 2), k) for k in seeds]
        except SolverError:  # Longer steps diverge.
            factor, second = 0.5, [run(plan.solver.in_time(2), k) for k in seeds]
        others = np.array([replica.values for replica in second])
        if solver.shares_noise:
            time, noise, variance = _with_shared_noise(companions, values, others, factor)
        else:
            time, variance = _with_own_noise(companions, values, others, factor)
        time = _without_w2(time)
    elif count <= _AFFORDABLE:
        time = error_in_time(companions, solver, own)
    else:  # Other atoms have other errors, so this has a margin.
        time = 2 * error_in_time(replica(0), seeded(plan.solver, 0), first[0])
    sampling = STANDARD_ERRORS * np.sqrt(_smoothed(variance) * plan.share)
    if plan.same_law:
        sampling += _bias(companions, values, variance, plan.share)
    distance, doubt = _scatter_in_w2(first[:half], plan.share)
    return Parts.of(
        noise=_without_w2(noise),
        time=np.nan_to_num(time, posinf=np.inf),
        sampling=np.column_stack([sampling, distance]),
    ), doubt


def error_of_draws(companions: Companions, solver: Solver) -> Array | float:
    """The sampling error of a run that is random only in the draws that its risk is a mean over."""
    flow = companions.job.flow
    if flow.rule is None or not flow.rule.random:
        return 0.0
    flows = (_with_own_draws(flow, k, 1 / _SMALLER) for k in range(_REPLICAS))
    values = np.array([companions.on(other).run(solver, kept=[]).values for other in flows])
    variance = values.var(0, ddof=1)
    scatter = STANDARD_ERRORS * np.sqrt(_smoothed(variance) / _SMALLER)
    return _without_w2(scatter + _bias(companions, values, variance, 1 / _SMALLER))


def _without_w2(bars: Array) -> Array:
    return np.pad(bars, ((0, 0), (0, 1)))


def _bias(companions: Companions, values: Array, variance: Array, share: float) -> Array:
    """Of a finite size. That of an estimated entropy falls as n^(-2/3), and any other as fast."""
    noise = np.sqrt(_smoothed(variance) * (share + 1 / len(values)))
    bias = np.maximum(np.abs(values.mean(0) - companions.own.values) - noise, 0)
    return companions.widened(bias) / abs(share ** (-2 / 3) - 1)


def _seed(seed: int, replica: int) -> int:
    return int(np.random.SeedSequence([seed, replica + 1]).generate_state(1)[0])


def _with_own_draws(flow: Flow, replica: int, share: float) -> Flow:
    """Where the risk is a mean over draws, a replica takes others, and `share` times as many."""
    if flow.rule is None or not flow.rule.random:
        return flow
    return flow.with_rule(flow.rule.refined(share, replica + 1))


def _plan(flow: Flow, solver: Any, count: int) -> _Plan:
    size = max(count // _SMALLER, min(count // 3, _ENOUGH))
    if size < 5:  # A few atoms are judged by more of them.
        size = max(3 * count, 16)
    given = lambda member: isinstance(member.start, Atoms) and len(member.start.weights) == count
    if not any(map(given, flow.members)):
        return _Plan(flow, solver.in_space(size / count), size / count, True)
    # The start is these atoms, which every replica shares: copies of them, or one subsample.
    copies = -(-size // count) if flow.brownian else 1
    size = size if size < count else copies * count

    def resized(member: Flow) -> Flow:
        if not (isinstance(start := member.start, Atoms) and given(member)):
            return member
        if size < count:
            points, weights = draw(start, size, np.random.default_rng(0)), np.full(size, 1 / size)
        else:
            points = np.repeat(start.points, copies, axis=0)
            weights = np.repeat(start.weights, copies) / copies
        return replace(member, start=trusted_atoms(points, weights, start.space))

    solver = replace(solver, n=size) if "n" in solver.settings() else solver
    return _Plan(flow.each(resized), solver, size / count, size > count)


def _with_own_noise(
    companions: Companions, values: Array, others: Array, factor: float
) -> tuple[Array, Array]:
    """The error in time and the variance, where `others` took `factor` times as long steps.

    The steps are of weak order 2. Any part of the gap that is clearly no noise is taken as of
    order 1, as it is at a wall or a kink.
    """
    variance = (values.var(0, ddof=1) + others.var(0, ddof=1)) / 2
    gap = np.abs(values.mean(0) - others.mean(0))
    clear = np.maximum(gap - 3 * np.sqrt(2 * _smoothed(variance) / len(values)), 0)
    return gap / (2 * abs(factor**2 - 1)) + companions.widened(clear) / abs(factor - 1), variance


def _with_shared_noise(
    companions: Companions, values: Array, others: Array, factor: float
) -> tuple[Array, Array, Array]:
    """The same for pairs from the same atoms, with the bar of their noise between the two.

    That noise has a variance in step with the step.
    """
    differences = others - values
    noise = _smoothed(differences.var(0, ddof=1)) / (1 + factor)
    bias = 1.5 * companions.widened(np.abs(differences.mean(0))) / abs(factor - 1)
    variance = values.var(0, ddof=1)
    return bias, STANDARD_ERRORS * np.sqrt(noise), np.maximum(variance - noise, variance / 2)


def _smoothed(variance: Array) -> Array:
    """An estimate from few replicas, raised to the mean over nearby frames where it dips."""
    from scipy.ndimage import convolve1d

    width = 2 * (len(variance) // 16) + 1
    return np.fmax(variance, convolve1d(variance, np.full(width, 1 / width), 0, mode="nearest"))


def _scatter_in_w2(replicas: list[Curves], share: float) -> tuple[Array, Doubt]:
    """The bar of W2, which falls as slowly as n^(-1/4) where mass splits.

    Replicas that end about as far apart as they are wide have each chosen their own way, and
    then their scatter does not scale with their size.
    """
    count, measures = len(replicas[0].values), replicas[0].measures
    if not measures:
        return np.full(count, np.nan), Doubt.NONE
    frames, pairs = np.array(sorted(measures)), pairwise(replicas)
    distances = np.sqrt(np.mean([a.distances(b)[frames] ** 2 for a, b in pairs], axis=0))
    widest, size = max(measures[k].spread() for k in frames), atoms_in(measures[0])
    parted = size >= _ENOUGH and distances.max() > (0.3 + 2 * size**-0.25) * widest
    bars = 2 * distances * max(share**0.25, share**0.5)
    after = np.minimum(frames.searchsorted(np.arange(count)), len(frames) - 1)
    bars = np.maximum(bars[after], bars[np.maximum(after - 1, 0)])
    return bars, Doubt.UNSTABLE if parted else Doubt.NONE
