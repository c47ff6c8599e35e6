"""Whether a solver's own small errors decided where a run went.

A symmetric start may lead to an unstable state, which the flow never leaves but round-off does.
The sign of that is a slope that falls and then rises again. Two coarse twins then start from
either side of the start, as far from it as the solver's errors. If they part, so might the run.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf.checks.watch import watched
from wgf.geometry.laws import Line, Start
from wgf.geometry.measures import Atoms, Measure, trusted_atoms
from wgf.geometry.space import Space
from wgf.geometry.transport import w2
from wgf.stepping.stepper import Stepper
from wgf.stepping.times import thinned

#: The rise of the slope that calls for twins: on a line, where they are cheap, and elsewhere.
_SUSPECT_ON_A_LINE, _SUSPECT = 1e3, 1e16
#: Twins have parted at this share of their spread.
_APART = 0.02


def is_unstable(stepper: Stepper, times: Array) -> bool:
    """Whether the run that `stepper` has made up to the last of `times` is in doubt."""
    flow, suspect = stepper.flow, _SUSPECT_ON_A_LINE if stepper.space.size == 1 else _SUSPECT
    if (
        stepper.sampled
        or stepper.dissipation.rebound < suspect
        or not isinstance(flow.start, Atoms | Line)
    ):
        return False
    solver = stepper.solver
    if isinstance(flow.start, Line):
        solver = solver.in_space(1 / 2)
    starts = (_nudged(flow.start, flow.space, sign * stepper.precision) for sign in (1, -1))
    try:
        flows = (replace(flow, start=start) for start in starts)
        twins = [watched(solver.start(twin, stepper.duration)) for twin in flows]
        pairs = zip(*(_frames(twin, thinned(times)) for twin in twins))
        first = twins[0].frame(0.0).measure.spread() or 1.0  # Later, all may be at one point.
        return any(w2(a, b) > _APART * max(a.spread(), b.spread(), first) for a, b in pairs)
    except SolverError:
        return False


def _frames(stepper: Stepper, times: Array) -> Iterator[Measure]:
    stepper.measured = False
    for time in times[times > 1e-12 * times[-1]].tolist():
        while stepper.time < time:
            stepper.advance_observed(time)
        yield stepper.frame(time).measure


def _nudged(start: Atoms | Line, space: Space, size: float) -> Start:
    """The start with a share `size` of its mass moved one way, or its atoms moved by as much."""
    if isinstance(start, Atoms):
        noise = np.random.default_rng(0).standard_normal(start.points.shape)
        step = size * (np.abs(start.points).max() or 1.0) * noise
        return trusted_atoms(space.retract(start.points + step), start.weights, space)
    cdf, inverse, density = start.cdf, start.inverse, start.density
    factor = lambda level: 1 + size * (1 + 2 * level - 6 * level * level)
    shifted = lambda level, sign: level + sign * size * level * (1 - level) * (1 + 2 * level)
    return Line(
        lambda x: shifted(cdf(x), 1),
        start.low,
        start.high,
        None if inverse is None else lambda level: inverse(shifted(level, -1)),
        density=None if density is None else lambda x: density(x) * factor(cdf(x)),
    )
