"""Whether cells, fixed or moving, are fine enough for V and for the density."""

import math

import numpy as np

from wgf._base.doubts import Doubt
from wgf.checks.check import Check
from wgf.checks.features import missed_widths, unresolved
from wgf.flow.flow import Flow
from wgf.geometry.measures import Cells, Density
from wgf.geometry.mesh import TOO_ROUGH, roughness
from wgf.geometry.mixture import paired_laws
from wgf.stepping.stepper import Frame, Stepper

#: A cell with less mass than this counts as empty.
TRACE = 1e-10
#: Fewer cells than this along an axis resolve no density.
_FEWEST = 8


class FixedCells(Check):
    """A feature or a density that is narrower than the cells, or mass at the end of a window."""

    def __init__(self, first: Frame) -> None:
        self.first = first.measure

    def at_frame(self, stepper: Stepper, frame: Frame) -> Doubt:
        doubts, laws = Doubt.NONE, paired_laws(self.first, frame.measure)
        for member, (_, first, cells) in zip(stepper.flow.members, laws):
            assert isinstance(first, Density) and isinstance(cells, Density)
            smooth = (
                min(cells.masses.shape) >= _FEWEST and roughness(cells.masses).sum() < TOO_ROUGH
            )
            doubts |= self._missed(member, stepper.time, first, cells) | Doubt.ROUGH * (not smooth)
        return doubts

    def _missed(self, flow: Flow, time: float, first: Density, cells: Density) -> Doubt:
        if isinstance(cells, Cells):
            held = np.flatnonzero(np.maximum(first.masses, cells.masses) > TRACE)
            span, width = cells.edges[[held[0], held[-1] + 1]], cells.mesh.axes[0].width
            return unresolved(flow, time, span, 1.2 * width)
        if not flow.space.is_bounded and cells.masses[[0, -1]].sum() > 1e-4:
            return Doubt.WINDOW
        return Doubt.NONE if cells_needed(flow, time, first, cells) is None else Doubt.FEATURE


class MovingCells(Check):
    """A feature that is narrower than the cell that holds it, or too few cells."""

    def __init__(self, first: Cells) -> None:
        self.ends, self.usual = first.edges[[0, -1]], np.median(np.diff(first.edges))

    def at_frame(self, stepper: Stepper, frame: Frame) -> Doubt:
        assert isinstance(cells := frame.measure, Cells)
        flow, widths, resolution = stepper.flow, np.diff(cells.edges), self.usual
        features, span = (
            flow.features_until(stepper.time),
            np.append(cells.edges[[0, -1]], self.ends),
        )
        if len(features.places):
            # A barrier stretches a cell too, and has its own check. So a cell counts as a few
            # usual ones at most, and as one on a feature that is a twentieth of the span.
            owners = np.clip(cells.edges.searchsorted(features.places) - 1, 0, len(widths) - 1)
            few = np.where(features.widths > np.ptp(span) / 20, 1, 6 if flow.diffusive else 2)
            resolution = np.minimum(widths[owners], few * resolution)
        doubts = unresolved(flow, stepper.time, span, resolution)
        return doubts | Doubt.FEW_CELLS * (len(widths) < _FEWEST)


def cells_needed(flow: Flow, time: float, first: Density, cells: Density) -> tuple[int, ...] | None:
    """If a grid has missed a feature of V by this time, one that would resolve it."""
    energies = flow.energies_until(time)
    found = [missed_widths(energy, cells, first, filled=True) for energy in energies]
    if not (missed := [widths for widths in found if widths is not None]):
        return None
    counts = np.ptp(flow.space.corners, axis=0) / np.min(missed, axis=0)
    return tuple(2 * math.ceil(count / 2 - 1e-6) for count in counts.tolist())
