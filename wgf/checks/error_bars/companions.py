"""The other runs from which a run's error is estimated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import SolverError, muted
from wgf._base.terminal import interrupts
from wgf.checks.watch import Watch
from wgf.files.record import Record
from wgf.flow.flow import Flow
from wgf.geometry import symmetry
from wgf.geometry.measures import Measure
from wgf.geometry.transport import w2
from wgf.stepping.job import Job
from wgf.stepping.march import March
from wgf.stepping.solver import Solver
from wgf.stepping.times import without_slivers


class Curves(NamedTuple):
    """What error bars compare.

    Attributes
    ----------
    values
        A row for each frame, and a column for each of `Header.quantities`. If a level ends the
        run, there is one more row for the moment of that crossing, and one more column for its
        time. Each companion has its own such moment.
    measures
        On the line, if there is one, at the frames where W2 is wanted.
    steps
        Up to each frame.
    """

    values: Array
    measures: Mapping[int, Measure]
    steps: Array

    def distances(self, other: "Curves") -> Array:
        """W2 to another run at each row, or NaN."""
        distances = np.full(len(self.values), np.nan)
        for k in self.measures.keys() & other.measures.keys():
            distances[k] = w2(self.measures[k], other.measures[k])
        return distances

    def gaps(self, other: "Curves") -> Array:
        """The gap to another run in each column, and then in W2."""
        return np.column_stack([np.abs(self.values - other.values), self.distances(other)])


@dataclass(frozen=True, eq=False)
class Companions:
    """Runs of a job that are read at the `times` of the run that they judge, which is `own`."""

    job: Job
    times: Array
    own: Curves

    @classmethod
    def of(cls, job: Job, record: Record, frames: Array, in_w2: bool) -> "Companions":
        """For the run in a record, at the `frames` with these indices."""
        columns, values = record.columns, record.values[frames]
        if columns.crossed[-1]:
            values = _with_crossing(values, values[-1], columns.time[-1])
        else:
            job = replace(job, times=columns.time, until=None)
        line = record.on_line if in_w2 else None
        measures = {k: line[frame] for k, frame in enumerate(frames.tolist())} if line else {}
        return cls(job, columns.time[frames], Curves(values, measures, columns.steps[frames]))

    def on(self, flow: Flow) -> "Companions":
        """Those of another flow."""
        return replace(self, job=replace(self.job, flow=flow))

    def run(self, solver: Solver, stops: Array | None = None, kept: Any = None) -> Curves:
        """A run with no warnings and no balance.

        Steps that land on frames land on `stops` too. It keeps its measures on the line at the
        frames in `kept`, by default those at which `own` has them.
        """
        start, wanted = self.job.flow.start_time, self.own.measures if kept is None else kept
        rows, measures, steps, crossing = [], {}, [], None
        with muted(), interrupts() as heed:
            march = March(self.job, solver, Watch, measured=False)
            line = symmetry.onto_line(march.stepper.space, march.stepper.flow.reduction.coordinate)
            march.report = lambda now: heed()
            march.stops = march.stops if stops is None else stops - start
            for k, target in enumerate(
                np.minimum(without_slivers(self.times - start), march.elapsed[-1]).tolist()
            ):
                reached, frame = march.reach(target)
                if march.has_crossed(frame):
                    crossing, march.until = (march.quantities(frame), start + reached), None
                    frame = march.reach(target)[1]
                rows.append(march.quantities(frame))
                steps.append(frame.steps or march.stepper.steps)
                if k in wanted and line is not None:
                    measures[k] = line(frame.measure)
            if march.until is not None:  # It crosses later, perhaps even after the job's end.
                reached, frame = march.reach(float(march.elapsed[-1]))
                if not march.has_crossed(frame):
                    reached = min(march.until.foreseen(), 2 * reached)
                crossing = march.quantities(frame), start + reached
        values = np.array(rows)
        if not np.isfinite(values[:, 0]).all():
            raise SolverError("in a companion run, the risk is not finite.")
        values = values if crossing is None else _with_crossing(values, *crossing)
        return Curves(values, measures, np.array(steps))

    def widened(self, gaps: Array) -> Array:
        """`widened` between the start and any crossing, whose errors have other causes."""
        between = slice(int(self.times[0] == self.job.flow.start_time), len(self.times))
        gaps = gaps.copy()
        gaps[between] = widened(gaps[between])
        return gaps


def _with_crossing(values: Array, there: Array | list[float], time: float) -> Array:
    return np.vstack([np.pad(values, ((0, 0), (0, 1))), [*there, time]])


def widened(gaps: Array) -> Array:
    """Gaps without their dips, since an error that changes sign is not known to vanish there.

    Each frame gets at least 30% of its neighbour's gap, and nearly all of it among many frames.
    But an error that sets in later says little of the frames before it, so from later frames a
    gap grows to three times the largest so far at most.
    """
    if len(gaps) < 2:
        return gaps
    # In logarithms the shares add up, and a running maximum carries them along.
    fall = np.arange(len(gaps)) * min(-np.log(0.3), 12 / len(gaps))
    with np.errstate(divide="ignore"):
        logs = np.log(gaps).T
    earlier = np.exp(np.fmax.accumulate(logs + fall, -1) - fall).T
    later = np.exp(np.fmax.accumulate((logs - fall)[..., ::-1], -1)[..., ::-1] + fall).T
    return np.fmax(earlier, np.fmin(later, 3 * np.fmax.accumulate(gaps)))
