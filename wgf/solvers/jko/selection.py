"""JKO with birth and death, watching for selection that outruns the start's cells or atoms."""

from typing import Any

import numpy as np

from wgf._base.doubts import Doubt
from wgf.geometry.measures import Atoms
from wgf.problems.flow import Flow
from wgf.solvers import tails
from wgf.solvers.jko.descent import Lagrangian
from wgf.solvers.jko.movement import MinimisingMovement
from wgf.solvers.stepper import Frame

#: A run is in doubt once this share of its mass descends from an end cell, which has grown by the
#: second factor at least.
_SHARE, _FACTOR = 1e-2, 1e3


class SelectedMovement(MinimisingMovement):
    """One even cell stands for each tail of a density, and cutting it later restores no tail.

    `gains` has what the log of the mass of each end cell has gained, through all such cuts.
    """

    saved = (*MinimisingMovement.saved, "gains")  # type: ignore[assignment]

    def __init__(
        self, flow: Flow, duration: float, solver: Any, mesh: Lagrangian, radius: float
    ) -> None:
        super().__init__(flow, duration, solver, mesh, radius)
        self.first_masses, self.gains = mesh.masses, np.zeros(2)

    def advance(self, target: float) -> None:
        steps = self.steps
        super().advance(target)
        if self.steps > steps:
            self.gains = self.gains + (self.logs[0] - self.logs[1])[[0, -1]]

    def doubts(self, frame: Frame) -> Doubt:
        flow, first = self.flow, self.first_masses
        if isinstance(frame.measure, Atoms):
            outgrown = tails.outgrown(flow, first, frame.measure.weights, self.sampled)
        else:
            tailed = tails.cut_ends(flow)
            if flow.brownian and not flow.space.period:  # Diffusion gives any start a tail.
                tailed |= self.mesh.origin[[0, -1]] != flow.space.walls
            allowed = np.log(np.maximum(_SHARE / first[[0, -1]], _FACTOR))
            outgrown = bool(np.any(tailed & (self.gains > allowed)))
        return super().doubts(frame) | Doubt.SELECTION * outgrown
