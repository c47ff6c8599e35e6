"""The error of a deterministic run, by Richardson's extrapolation.

If an error goes as the cell width to the power p, a run that is r times as coarse differs by
r^p - 1 times that error. A first look takes one companion, which is coarser in space and in time,
and assumes a low order. A full study measures the order in space with two companions, and takes a
third for the steps. It keeps the two parts apart, so that they cannot cancel.
"""

import math
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.checks.error_bars.companions import Companions, Curves
from wgf.flow.flow import Flow
from wgf.geometry.measures import Measure
from wgf.stepping.solver import Solver

#: It is no whole number, so that the grids share no edge.
RATIO = 1.7
#: The lowest order in space that is believed. One above the solver's own may be an accident.
LOWEST_ORDER = 0.5
#: What the extrapolated errors are multiplied by, which the study in the benchmarks bears out.
SAFETY = 2.0
#: That for one companion, for which half the solver's order already leaves most runs a wide margin.
_MARGIN = 1.25
#: Where errors follow no known law, no bar after the start is below this share of the largest.
_SPREAD = 0.3


class Parts(NamedTuple):
    """Error bars by their source, with the rows and columns of `Curves.gaps`.

    `rule` is due to the nodes or the terms of the sum in a network's risk. `noise` is SGD's, which
    shorter steps reduce and more atoms do not.
    """

    space: Array
    time: Array
    sampling: Array
    rule: Array
    noise: Array

    @classmethod
    def of(cls, **parts: Array) -> "Parts":
        """These parts, and zeros for the others."""
        none = np.zeros(next(iter(parts.values())).shape)
        return cls(*(parts.get(name, none) for name in cls._fields))


def by_one_companion(companions: Companions, solver: Solver, in_space: bool) -> Parts:
    """All of the error as one part. Without `in_space` the run has the start's own atoms.

    The companion is RATIO^2 times as coarse in space, and its steps raise their error by the same
    factor as a second order would. So the two cancel in the gap only if they do in the run.
    """
    flow, ratio = companions.job.flow, RATIO**2
    coarse = solver.in_space(1 / ratio) if in_space else solver
    coarse = coarse.in_time(factor_in_time(solver, flow, ratio**-2))
    margin = SAFETY if _is_irregular(flow, solver) else _MARGIN
    share = margin / (ratio ** (min(solver.order_in_space(flow), 2) / 2) - 1)
    bars = share * companions.widened(companions.own.gaps(companions.run(coarse)))
    bars = _levelled(companions, bars)
    return Parts.of(space=bars) if in_space else Parts.of(time=bars)


def _levelled(companions: Companions, bars: Array) -> Array:
    """For a companion whose error may change sign at quite another time than the run's."""
    later, bars = np.flatnonzero(companions.times > companions.job.flow.start_time), bars.copy()
    bars[later] = np.fmax(bars[later], _SPREAD * np.fmax.reduce(bars[later], initial=0.0))
    return bars


def factor_in_time(solver: Solver, flow: Flow, gain: float) -> float:
    """The argument of `Solver.in_time` that divides the error in time by `gain`."""
    order = solver.order_in_time(flow)
    # An adaptive step's local error, which is what rtol bounds, is of one order more.
    return gain ** ((1 if getattr(solver, "step", None) else (order + 1) / 2) / order)


def by_refinement(companions: Companions, solver: Solver, in_space: bool) -> Parts:
    """The parts of the error, from a full study."""
    own, flow = companions.own, companions.job.flow
    coarse, coarsest, space = solver, own, np.zeros(np.add(own.values.shape, (0, 1)))
    if in_space:
        middle, coarse = companions.run(solver.in_space(1 / RATIO)), solver.in_space(RATIO**-2)
        coarsest = companions.run(coarse)
        highest = 1 if _is_product(flow, solver) else solver.order_in_space(flow)
        space = _extrapolated(companions, own.gaps(middle), middle.gaps(coarsest), highest)
    time = error_in_time(companions, coarse, coarsest)
    if _is_irregular(flow, solver):
        space, time = SAFETY * _levelled(companions, space), _levelled(companions, time)
    return Parts.of(space=space, time=time)


def _is_product(flow: Flow, solver: Solver) -> bool:
    """Nodes in several dimensions are a product of whole numbers, which refine unevenly."""
    return flow.space.size > 1 and not solver.on_a_grid


def _is_irregular(flow: Flow, solver: Solver) -> bool:
    return not solver.is_regular(flow) or _is_product(flow, solver)


def _extrapolated(companions: Companions, near: Array, far: Array, highest: float) -> Array:
    widened = companions.widened
    ratio = np.linalg.norm(far, axis=0) / (np.linalg.norm(near, axis=0) + 1e-300)
    ratio = np.fmin(ratio, widened(far) / (widened(near) + 1e-300))  # Some frames converge later.
    ratio = np.clip(np.nan_to_num(ratio), RATIO**LOWEST_ORDER, RATIO ** (2 * highest))
    gaps = np.maximum(near, far / ratio)  # The near gap alone may be small by accident.
    return SAFETY * widened(gaps / (np.minimum(ratio, RATIO**highest) - 1))


def error_in_time(companions: Companions, solver: Solver, own: Curves) -> Array:
    """From a run with shorter steps, as if they were of first order.

    Where a few steps fill the gap between two frames, a finer setting may give the same few. So
    there the finer run gets stops that make it take more.
    """
    times = companions.times
    begins = np.append(companions.job.flow.start_time, times[:-1])
    spans = zip(begins, times, np.diff(own.steps, prepend=0))
    pieces = [
        np.linspace(a, b, math.ceil(RATIO * steps), endpoint=False)[1:]
        for a, b, steps in spans
        if 0 < steps <= 8 and b - a > 1e-9 * times[-1]
    ]
    finer = companions.run(solver.in_time(RATIO), np.concatenate([[], *pieces]))
    return SAFETY * companions.widened(own.gaps(finer) / (1 - 1 / RATIO))


def error_of_rule(companions: Companions, solver: Solver, last: Measure) -> Array | float:
    """From a run with fewer nodes or terms, unless that leaves the `last` frame's risk the same."""
    flow = companions.job.flow
    if flow.rule is None or flow.rule.random:
        return 0.0
    coarse = flow.with_rule(flow.rule.refined(1 / RATIO))
    if (
        abs(coarse.energy.risk(last) - flow.energy.risk(last))
        <= 1e-11 * flow.energy.risk_terms.magnitude
    ):
        return 0.0
    gaps = companions.own.gaps(companions.on(coarse).run(solver))
    return SAFETY * companions.widened(gaps) / (RATIO - 1)
