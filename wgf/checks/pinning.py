"""A bump that the grid holds in place.

Without linear diffusion a bump has sharp edges, whose energy on the grid depends on where they
fall. That can hold it against a weak force, on a coarser grid too. Pressure exerts no force on a
whole bump, so its true velocity is the mean of -grad Psi over it.
"""

from collections.abc import Iterator

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.checks.check import Check
from wgf.checks.resolution import TRACE
from wgf.flow.flow import Flow
from wgf.geometry.measures import Cells, Density
from wgf.stepping.stepper import Frame, Stepper

#: A bump with less mass than this does not count.
_LIGHT = 0.01


class Pinning(Check):
    """It looks at the end of a run. If the run's time does not matter, any force counts."""

    def at_frame(self, stepper: Stepper, frame: Frame) -> Doubt:
        flow, time = stepper.flow, stepper.time
        assert isinstance(cells := frame.measure, Density)
        due = time >= stepper.duration if stepper.timed else isinstance(cells, Cells)
        if not due or flow.brownian or flow.energy.internal.capped:
            return Doubt.NONE
        return Doubt.PINNED if is_pinned(flow, time, cells, stepper.duration) else Doubt.NONE


def is_pinned(flow: Flow, time: float, cells: Density, span: float) -> bool:
    """Whether a bump stands still, though its force would move it by a cell in this `span`."""
    energy, masses = flow.energy_at(time), cells.masses
    if min(masses.shape) < 8:
        return False
    psi = energy.cell_psi(cells)
    for bump in _bumps(cells):
        mass = float(bump.sum())
        for k, axis in enumerate(cells.mesh.axes):
            with np.errstate(invalid="ignore"):  # Beside an obstacle.
                force = -float(np.sum(bump * np.gradient(psi, axis.width, axis=k), where=bump > 0))
            speed, shift = axis.mobility * abs(force) / mass, 1 if force > 0 else -1
            blocked = not axis.periodic and bump.take(-(force > 0), k).any()
            if blocked or not axis.width < speed * span < np.inf:
                continue
            slope = flow.metric.cell_slope(energy.internal, cells.with_masses(bump), psi)
            if slope < abs(force) * speed / 4:
                moved = cells.with_masses(masses - bump + np.roll(bump, shift, k))
                before = energy.value(cells)
                if before - energy.value(moved) > abs(force) * axis.width / 2 + 1e-14 * abs(before):
                    return True
    return False


def _bumps(cells: Density) -> Iterator[Array]:
    """The masses of each connected part of the support, with zeros elsewhere."""
    from scipy.ndimage import label

    labels = label(cells.masses > TRACE)[0]
    for k, axis in enumerate(cells.mesh.axes):
        first, last = (np.atleast_1d(labels.swapaxes(0, k))[[end]].ravel() for end in (0, -1))
        for a, b in set(zip(first.tolist(), last.tolist())) if axis.periodic else ():
            labels[labels == b] = a if a and b else b
    for part in np.flatnonzero(np.bincount(labels.ravel(), cells.masses.ravel())[1:] > _LIGHT):
        yield cells.masses * (labels == part + 1)
