"""How small a run's error bars must be, and which settings may change to get them there."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.files.record import Record
from wgf.flow.flow import Flow
from wgf.geometry.measures import Measure, trusted_atoms
from wgf.stepping.job import Job
from wgf.stepping.solver import COUNTS, STEPS, Solver

#: The default accuracy, as a share of the range that a quantity covers.
ACCURACY = 1e-2
#: A quantity whose range is below this share of its size does not move, and that share is its
#: accuracy. No other needs to be known better than the second share.
_STILL, _FLOOR = 2e-3, 1e-4


@dataclass(frozen=True)
class Goal:
    """A bound on every bar, or None for the default accuracy; and what may be refined."""

    accuracy: float | None
    in_space: bool = True
    in_time: bool = True

    @classmethod
    def of(cls, accuracy: Any, solver: Solver) -> "Goal | None":
        """From a user's arguments. None leaves the run unchecked."""
        if accuracy is False or accuracy is np.False_:
            return None
        if accuracy is not None:
            return cls(checks.number(accuracy, "accuracy", above=0))
        settings = solver.settings()
        left = lambda names: {settings[name] is None for name in names if name in settings}
        return cls(None, left(COUNTS) == {True}, left(STEPS) == {True})

    def allowed(self, job: Job, record: Record, bars: Array) -> Array:
        """The largest bar for each quantity, and then for any crossing time.

        `bars` are the largest so far. The floors take some work, and are skipped if all pass.
        """
        count = len(record.header.quantities)
        crossing = [ACCURACY * (record.columns.time[-1] - job.flow.start_time)][: len(bars) - count]
        if self.accuracy is not None:
            return np.append(np.full(count, self.accuracy), crossing)
        values = _known_values(job.flow, record)
        ranges = np.nan_to_num(np.fmax.reduce(values) - np.fmin.reduce(values))
        allowed = ACCURACY * ranges
        if np.any(bars[:count] > allowed):
            size = sizes(job, record)
            floors = size * np.where(ranges < _STILL * size, _STILL, _FLOOR)
            lost = max(1e-11, 10 * job.flow.round_off) * job.flow.energy.mean_field.magnitude
            allowed = np.maximum(allowed, floors + lost)
        return np.append(allowed, crossing) + 1e-13


def _known_values(flow: Flow, record: Record) -> Array:
    """The quantities at each frame and at the start, or NaN where they are not finite."""
    values = np.vstack([record.values, *([] if record.origin is None else [record.origin.values])])
    values[~np.isfinite(values)] = np.nan
    if flow.starts_infinite:
        times = np.append(record.columns.time, flow.start_time)[: len(values)]
        values[times == flow.start_time, 1] = np.nan
    return values


def sizes(job: Job, record: Record) -> Array:
    """Of each quantity. That of an observable is its deviation over the mass, if it has one.

    So a mean that is 0 by symmetry has a size, and a mean far from the origin has the same.
    """
    observables = {**job.flow.observables, **job.observables}
    readers = [observables[name] for name in record.header.quantities[2:]]
    first = record.measure(0) if record.origin is None else record.origin.measure
    ends = first, record.measure(len(record.table) - 1)
    deviations = np.max([_deviations(job.flow, readers, measure) for measure in ends], axis=0)
    largest = np.fmax.reduce(np.abs(_known_values(job.flow, record)), initial=0.0)
    energies = max(*largest[:2], job.flow.mass * job.flow.energy.internal.temperature)
    return np.append([energies, energies], np.maximum(deviations, 1e-2 * largest[2:]))


def _deviations(flow: Flow, readers: list[Any], measure: Measure) -> Array:
    """From the scatter among 12 samples of 12 atoms."""
    count = 12
    levels = np.random.default_rng(0).permutation(np.arange(count**2) + 0.5) / count**2

    def samples_of(law: Measure) -> list[Measure]:
        x, weights = law.nodes()
        picks = np.cumsum(weights).searchsorted(levels * weights.sum()).reshape(count, count)
        return [trusted_atoms(x[rows], np.full(count, 1 / count), law.space) for rows in picks]

    samples = list(map(flow.assembled, zip(*map(samples_of, flow.laws_of(measure)))))
    try:
        values = np.array([[read(sample) for read in readers] for sample in samples])
    except (TypeError, ValueError):  # An observable may be written for the given atoms alone.
        return np.zeros(len(readers))
    return np.nan_to_num(count**0.5 * values.std(0), posinf=0)
