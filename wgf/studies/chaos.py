"""Propagation of chaos: how far SGD strays from the mean-field flow, and why."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.flow.problem import Problem, as_flow, from_flow
from wgf.geometry import symmetry
from wgf.geometry.measures import Atoms, trusted_atoms
from wgf.plots.canvas import panels
from wgf.runs.driver import solve
from wgf.solvers.first_atoms import first_atoms
from wgf.solvers.particles import Particles
from wgf.solvers.sgd import SGD
from wgf.stepping.solver import Solver
from wgf.stepping.times import as_times, thinned
from wgf.studies.convergence import Convergence, as_values, fit

if TYPE_CHECKING:
    from wgf.plots.canvas import Figure

_METRIC = "neurons' positions"


@dataclass(frozen=True, eq=False, repr=False)
class Chaos:
    """Root mean square distances between coupled neurons, each the largest over the frames.

    Attributes
    ----------
    width
        The finite-width part: the m-neuron gradient flow against the limit, for each m.
    step
        The SGD part: SGD against the gradient flow at the largest width, for each step.
    total
        SGD against the limit at the largest width, for each step.
    """

    width: Convergence
    step: Convergence
    total: Array

    def plot(self) -> "Figure":
        """Draw both parts, with their fitted rates."""
        figure, (left, right) = panels(1, 2)
        self.width.plot(left).set_title("Finite width: gradient flow against the limit")
        right.plot(self.step.values, self.total, "s", color="C1", label="against the limit")
        self.step.plot(right, "against the gradient flow").set_title("SGD, at the largest width")
        return figure

    def __repr__(self) -> str:
        return f"{self.width!r}\n\n{self.step!r}"


def chaos(
    problem: Problem,
    widths: ArrayLike,
    steps: ArrayLike,
    times: ArrayLike = 2.0,
    *,
    seeds: int = 8,
    batch: int = 1,
) -> Chaos:
    """Run SGD, the m-neuron gradient flow, and independent neurons driven by the limit.

    All three start from the same neurons. The limit is exact if the problem has a reduction.
    Otherwise a network 8 times as wide as the widest stands in for it, which raises the
    finite-width part at the largest width by about 6%.
    """
    flow = as_flow(problem)
    if flow.network is None or flow.diffusive or flow.birth_death or isinstance(flow.start, Atoms):
        raise ValueError(
            "chaos needs a network in full space, at temperature 0 and without birth and death, "
            "whose start is a law. Use wgf.problems.network, single_index or isotropic_gaussians."
        )
    counts = np.array([checks.integer(m, "A width") for m in as_values(widths, "widths")])
    steps, frames = as_values(steps, "steps"), thinned(as_times(times))
    by_width: list[list[float]] = [[] for _ in counts]
    by_step: list[list[float]] = [[] for _ in steps]
    total = np.zeros((checks.integer(seeds, "seeds"), len(steps)))

    def distance(a: Array, b: Array) -> float:
        space = problem.space
        return float(
            np.sqrt(max(space.squared_norms(space.log(x, y)).mean() for x, y in zip(a, b)))
        )

    for seed in range(len(total)):
        # Each width gets neurons of its own, so that the points of the fit are independent.
        neurons = first_atoms(flow, int(counts.sum()), seed=seed, random=True).points
        limits = np.split(
            _limit(flow, neurons, frames, 8 * counts.max(), seed), np.cumsum(counts), 1
        )
        for m, errors, start, limit in zip(
            counts, by_width, np.split(neurons, np.cumsum(counts)), limits
        ):
            gradient_flow = _paths(flow, start, None, Particles(rtol=1e-6), frames)
            errors.append(distance(gradient_flow, limit))
            for k, step in enumerate(steps if m == counts.max() else ()):
                solver = SGD(step=step, batch=batch, seed=seed * len(steps) + k)
                descent = _paths(flow, start, None, solver, frames)
                by_step[k].append(distance(descent, gradient_flow))
                total[seed, k] = distance(descent, limit)
    return Chaos(
        fit("width", counts, by_width, _METRIC, "the limit"),
        fit("step", steps, by_step, _METRIC, "the gradient flow"),
        np.sqrt(np.mean(total**2, axis=0)),
    )


def _paths(flow: Flow, points: Array, weights: Array | None, solver: Solver, times: Array) -> Array:
    weights = np.full(len(points), 1 / len(points)) if weights is None else weights
    started = replace(flow, start=trusted_atoms(points, weights, flow.space))
    run = solve(from_flow(started, Problem), solver, times, accuracy=False)
    return np.array([measure.nodes()[0] for measure in run.measures])


def _limit(flow: Flow, neurons: Array, times: Array, wide: int, seed: int) -> Array:
    """Neurons driven by the limit: they ride along, without mass, in a run that computes it."""
    line, coordinate = flow.line, flow.reduction.coordinate
    if line is None or coordinate is None:
        host, riders = flow, neurons
        points, weights, _ = first_atoms(flow, wide, seed=2**32 + seed, random=True)
    else:
        host, riders = line, symmetry.reduce(neurons, coordinate)
        points, weights, _ = first_atoms(line)
    everyone, masses = np.concatenate([points, riders]), np.pad(weights, (0, len(riders)))
    paths = _paths(host, everyone, masses, Particles(rtol=1e-6), times)[:, len(points) :]
    if host is flow or coordinate is None:
        return paths
    return np.array([symmetry.lift(neurons, coordinate, values) for values in paths])
