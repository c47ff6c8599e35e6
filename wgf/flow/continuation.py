"""The same flow from where an earlier run ended."""

from dataclasses import replace

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.geometry import symmetry
from wgf.geometry.grid import Grid
from wgf.geometry.grid_laws import tabulated_law
from wgf.geometry.laws import Sampler, Start, draw
from wgf.geometry.measures import Atoms, Cells, Measure, trusted_atoms
from wgf.geometry.smoothing import interpolated
from wgf.geometry.space import Space
from wgf.geometry.starts import as_start


def continued(flow: Flow, measure: Measure, time: float, coordinate: str | None) -> Flow:
    """The flow from `measure` at `time`. `coordinate` is the earlier run's reduced one.

    Real neurons are projected for a solver on the reduced coordinate. A reduced measure gets
    uniform directions for a solver in full space.
    """
    laws = iter(flow.laws_of(measure))
    return flow.each(lambda member: _continued(member, next(laws), time, coordinate))


def _continued(flow: Flow, measure: Measure, time: float, coordinate: str | None) -> Flow:
    own, size = flow.reduction.coordinate, measure.coordinates

    def restarted(flow: Flow, start: Start) -> Flow:
        energy = flow.energy.at(time)
        return replace(flow, start=start, energy=energy, exact=None, continued_from=time)

    if flow.is_reduction_of(measure):
        measure = flow.project(measure)
    elif size != flow.space.size and not (flow.reduction.build and size == 1 and coordinate == own):
        raise ValueError(
            f"The start has points with {size} coordinates, but this problem's have "
            f"{flow.space.size}. Go on under a problem on the same space."
        )
    if own is None or flow.reduction.build is None:
        return restarted(flow, _as_start(measure, flow.space))
    line = flow.require_line()
    line = restarted(line, _as_start(flow.project(measure), line.space))

    def lifted(n: int, rng: np.random.Generator) -> Array:
        return symmetry.lift(draw(flow.start, n, rng), own, draw(line.start, n, rng))

    start = Sampler(lifted) if size == 1 else _as_start(measure, flow.space)
    return replace(restarted(flow, start), reduction=replace(flow.reduction, build=lambda _: line))


def _as_start(measure: Measure, space: Space) -> Start:
    if isinstance(measure, Grid):
        same = measure.space == space
        return tabulated_law(measure, smooth=True, given=True) if same else as_start(measure, space)
    if isinstance(measure, Cells):
        collapsed = np.diff(measure.edges) <= 1e-12 * np.abs(measure.edges).max()
        if measure.masses @ collapsed < 1e-9:
            return interpolated(measure, space)
    atoms = measure if isinstance(measure, Atoms) else trusted_atoms(*measure.nodes(), None)
    return as_start(atoms, space)
