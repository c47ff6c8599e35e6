"""Errors that a run's companions share, and that are therefore estimated from the run itself."""

from collections.abc import Callable, Iterator

import numpy as np

from wgf._base.checks import Array
from wgf.checks.barriers import low_ground
from wgf.checks.error_bars.refinement import Parts
from wgf.files.record import Record
from wgf.flow.flow import Flow
from wgf.geometry.grid import Grid
from wgf.geometry.measures import Atoms, Density, Measure, first_law, trusted_atoms
from wgf.geometry.mesh import TOO_ROUGH, roughness
from wgf.geometry.transport import w2
from wgf.stepping.job import Job
from wgf.stepping.solver import Solver

#: No bar of an adaptive run is below this share of rtol times its quantity's range. Within a step
#: the error comes and goes, so a companion's may be small just where the run's is not.
_WITHIN_STEPS = 0.2
#: Nor is that of an observable below a share of rtol times the largest of them, if the steps solve
#: equations. Iterations stop short, and so break a symmetry: on a grid in the plane, and for blobs,
#: whose coarser companions are not stiff enough to take such steps.
_ON_A_GRID, _FOR_BLOBS = 0.01, 10.0


def with_shared_errors(
    parts: Parts, job: Job, solver: Solver, record: Record, frames: Array
) -> Parts:
    """The parts at these frames of a deterministic run, with those errors added."""
    first, space, time = first_law(record.measure(0)), parts.space.copy(), parts.time.copy()
    at_frames = np.ix_(range(len(frames)), [*range(width := len(record.header.quantities)), -1])
    if isinstance(first, Density) and all(name.endswith("masses") for name in record.header.shapes):
        space[at_frames] = np.maximum(space[at_frames], _within_a_cell(job, record, frames))
    start = job.flow.start_time
    settings, values = solver.settings(), np.nan_to_num(record.values, posinf=0)
    rtol = (
        0.0 if settings.get("step") and not isinstance(first, Grid) else settings.get("rtol") or 0
    )
    first_values = (
        values[0] if record.origin is None else np.nan_to_num(record.origin.values, posinf=0)
    )
    time[:, :width] += _WITHIN_STEPS * rtol * np.abs(values - first_values).max(0)
    # A crossing is located to 1e-9 of its time.
    time[:, width:-1] += (_WITHIN_STEPS * rtol + 2e-9) * (record.columns.time[-1] - start)
    blobs = job.flow.diffusive and isinstance(first, Atoms)
    unsolved = _ON_A_GRID if isinstance(first, Grid) else _FOR_BLOBS * blobs
    time[:, 2:width] += unsolved * rtol * np.abs(values[:, 2:]).max(initial=0)
    if (misplaced := record.columns.misplaced[frames]).any():
        moved = misplaced[:, None] * (ranges := _ranges(job, record))
        moved[:, -1] = np.sqrt(misplaced) * ranges[-1]
        space[at_frames] += moved
    return parts._replace(space=space, time=time)


def with_crossing_by_noise(parts: Parts, job: Job, record: Record) -> Parts:
    """Those of a random run, whose noise may be a large part of the way to its level.

    Replicas then cross by their noise alone, and the scatter of their times does not scale.
    """
    if record.header.until is None or not record.columns.crossed[-1]:
        return parts
    column, sampling = record.header.quantities.index(record.header.until[0]), parts.sampling.copy()
    first = record.values[0] if record.origin is None else record.origin.values
    share = sampling[-2, column] / (abs(record.values[-1, column] - first[column]) + 1e-300)
    if share > 0.25 and (elapsed := record.columns.time[-1] - job.flow.start_time):
        sampling[-1, -2] = max(sampling[-1, -2], min(share, 1e3) * elapsed)
    return parts._replace(sampling=sampling)


def _within_a_cell(job: Job, record: Record, frames: Array) -> Array:
    """What moving the spikes of a density by one cell of its grid would change.

    A spike's error depends on where in its cell it should be, which follows no power law.
    """
    changes = np.zeros((len(frames), len(record.header.quantities) + 1))
    observables, flow = {**job.flow.observables, **job.observables}, job.flow
    readers = [observables[name] for name in record.header.quantities[2:]]
    for k, time in enumerate(record.columns.time[frames].tolist()):
        whole = record.measure(frames[k])
        for member, cells, rebuilt in _species(flow, whole):
            assert isinstance(cells, Density)
            masses = cells.masses
            spikes = np.minimum(masses, rough := roughness(masses))
            if rough.sum() < TOO_ROUGH:  # A smooth density may have a spike that has just begun.
                spikes[rough < masses / 2] = 0
            if spikes.sum() < 2e-3:
                continue
            form = member.energy.risk_terms.on(cells)
            (risk, psi), readings = form(masses, time), [read(whole) for read in readers]
            for other in _with_spikes_moved(cells, spikes):
                gap = abs(form(np.where(psi == np.inf, 0.0, other.masses), time)[0] - risk)
                gaps = [member.mass * gap] * 2
                gaps += [abs(read(rebuilt(other)) - x) for read, x in zip(readers, readings)]
                gaps += [w2(other, cells) if masses.ndim == 1 else 0]
                changes[k] = np.maximum(changes[k], gaps)
    return changes


def _species(
    flow: Flow, whole: Measure
) -> Iterator[tuple[Flow, Measure, Callable[[Measure], Measure]]]:
    """Each one's flow among the others, its law, and the whole with another law in its place."""
    laws = flow.laws_of(whole)
    for k, member in enumerate(flow.held(whole)):
        yield member, laws[k], lambda law, k=k: flow.assembled([*laws[:k], law, *laws[k + 1 :]])  # type: ignore[misc]


def _with_spikes_moved(cells: Density, spikes: Array) -> Iterator[Density]:
    """By one cell along each axis: up, down, outward and inward."""
    for k, count in enumerate(spikes.shape):
        index, lines = np.arange(count), np.moveaxis(spikes, k, 0)
        outward = np.where(
            index > np.moveaxis(cells.masses, k, -1).reshape(-1, count).sum(0) @ index, 1, -1
        )
        for shift in (1, -1, outward, -outward):
            moved = np.zeros(lines.shape)
            np.add.at(moved, np.clip(index + shift, 0, count - 1), lines)
            moved = np.moveaxis(moved, 0, k)
            yield cells.with_masses(cells.masses - spikes + moved)


def _ranges(job: Job, record: Record) -> Array:
    """How much each quantity changes for a unit of mass that is carried from well to well."""
    observables, found = {**job.flow.observables, **job.observables}, []
    readers = [observables[name] for name in record.header.quantities[2:]]
    for member, law, rebuilt in _species(job.flow, record.measure(len(record.table) - 1)):
        energy, share = member.energy.at(record.columns.time[-1]), 1e-3
        (x, weights), places = law.nodes(), low_ground(energy, member.space, law)
        weights = np.append((1 - share) * weights, share)
        others = [rebuilt(trusted_atoms(np.append(x, at), weights, law.space)) for at in places]
        rates = [np.ptp([read(other) for other in others]) / share for read in readers]
        # An empty well is worth several T of entropy.
        heights = np.ptp(energy.psi(places, law)) + np.array([0, 10 * energy.internal.temperature])
        found.append([*member.mass * heights, *rates, np.ptp(places)])
    return np.max(found, axis=0)
