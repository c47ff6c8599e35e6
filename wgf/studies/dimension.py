"""How far real neurons are from their limit at infinite dimension, because theirs is finite.

That is no error of the run, so it is not in its error bars. But a comparison with the limit must
allow for it. The same neurons are run again in half the dimension. If the distance to the limit
falls as 1 / sqrt(d) or faster, it is at most the gap between the two runs over sqrt(2) - 1.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf._base.threads import serial_blas
from wgf.checks.error_bars.companions import widened
from wgf.data import MultiIndex
from wgf.flow.architecture import Network
from wgf.geometry import symmetry
from wgf.problems.latent import in_fewer_dimensions
from wgf.runs.finish import Attempts
from wgf.runs.trajectory import Trajectory, job_of, record_of
from wgf.stepping.job import Job


class Allowance(NamedTuple):
    """For each of a run's quantities, a value at each frame; and one value for W2."""

    quantities: dict[str, Array]
    w2: float


NONE = Allowance({}, 0.0)


def allowance(run: Trajectory, other: Trajectory) -> Allowance:
    """What to allow `run`, if it has real neurons and `other` is a latent network."""
    job, limit = job_of(run), record_of(other).header
    model = job and job.flow.network
    if not (job and isinstance(model, Network) and isinstance(data := model.data, MultiIndex)):
        return NONE
    if (
        limit.coordinate != (latent := symmetry.latent(data.rank))
        or model.space.size != data.dim + 1
    ):
        return NONE
    if (dim := max(data.dim // 2, data.rank)) == data.dim:
        return NONE
    try:
        with serial_blas():
            smaller = Job(job.problem, in_fewer_dimensions(job.flow, dim), run.times)
            theirs = record_of(Attempts(smaller).run(run.solver))
    except SolverError:
        return NONE
    mine = record_of(run)
    factor, own = (
        1 / (np.sqrt(data.dim / dim) - 1),
        dict(zip(mine.header.quantities, mine.values.T)),
    )
    gaps = {
        name: factor * widened(np.abs(values - own[name]))
        for name, values in zip(theirs.header.quantities, theirs.values.T)
    }

    def moved(frame: int) -> float:
        a, b = (symmetry.project(r.measure(frame), latent, None) for r in (mine, theirs))
        (x, weights), y = a.nodes(), b.nodes()[0]
        return float(np.sqrt(weights @ limit.space.squared_norms(y - x)))

    return Allowance(gaps, factor * max(map(moved, range(len(run.times)))))
