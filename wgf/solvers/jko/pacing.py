"""How long an entropic step is.

A kernel narrower than a cell would freeze the mass, so its variance 2 D tau is tied to the grid,
and a step is as short as D is large. The bias is O(tau D^2). With D near the flow's own
diffusivity, that and the error in time both fall with the square of the cell width. The shares
below balance the two on the flows of `benchmarks.plane`.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry.measures import Density

#: The kernel's deviation in cells.
NARROWEST = 0.8
#: Cells are fine if the density's deviation has more than these.
_FINE = 6
#: D's share of the diffusivity; or where the force dominates, of the force times the mass's width.
_DIFFUSIVE, _DRIFTING = 0.75, 0.4
#: In a step the force moves the mass by so many cells at most, and changes by this share.
_MOST_CELLS, _MOST_CHANGE = 2.0, 0.2
#: Psi / D may span this much over the mass, so that its exponential stays within floats.
_SPAN = 600
#: As the flow comes to rest, a diffusive D falls by up to this factor, and a drift's by its square.
_MOST_STRETCH = 4.0


def cell_width(cells: Density) -> float:
    """The largest width of a cell in the metric."""
    return max(a.width / np.sqrt(a.mobility) for a in cells.mesh.axes if a.mobility)


def kernel_width(cells: Density, extrapolated: bool) -> float:
    """The deviation of the kernel, which sets the step.

    Steps that are `extrapolated` on a smooth density have an error of second order. So on fine
    cells they need shrink only as the cells' width does, and not as its square.
    """
    cell = cell_width(cells)
    enough = _scales(cells, np.zeros(cells.masses.shape))[2] / _FINE if extrapolated else 0.0
    return NARROWEST * float(np.sqrt(cell * max(cell, enough)))


def diffusive_share(internal: InternalEnergy, cells: Density) -> float:
    """The D that suits the diffusion alone."""
    if internal.exponent == 1 and not internal.tables:
        return _DIFFUSIVE * internal.temperature
    return _DIFFUSIVE * float(np.sum(cells.masses * internal.local(cells.density).diffusivity))


def _scales(cells: Density, psi: Array) -> tuple[float, float, float]:
    """The force's root mean square, the mean size of its derivative, and the density's width."""
    square = bend = sharpness = 0.0
    for k, axis in enumerate(cells.mesh.axes):
        m, scale = cells.masses.swapaxes(0, k), axis.mobility / axis.width**2
        rise = np.diff(psi.swapaxes(0, k), axis=0)
        square += scale * np.sum(np.minimum(m[1:], m[:-1]) * rise**2)
        inner = np.minimum(np.minimum(m[2:], m[:-2]), m[1:-1])
        bend += scale * np.sum(inner * np.abs(np.diff(rise, axis=0)))
        sharpness += np.sqrt(scale) * m.max(0).sum()
    # A Gaussian's peak is 0.4 over its deviation.
    return float(np.sqrt(square)), float(bend), float(0.4 * cells.coordinates / sharpness)


class Pacing(NamedTuple):
    """What the choice of a step remembers.

    Attributes
    ----------
    longest
        A bound, from steps that have oscillated.
    pace, fastest, calm
        How fast the masses change in L1; the most that this has been; and the least since it fell.
    drift, breadth
        The largest D that the force has asked for, and the density's width at that time. A force
        that has come into balance may be as stiff as ever.
    stretch
        How far steps have grown.
    """

    longest: float
    pace: float = 0.0
    fastest: float = 0.0
    calm: float = 0.0
    drift: float = 0.0
    breadth: float = 1.0
    stretch: float = 1.0

    def after(self, pace: float) -> "Pacing":
        """After a step at this pace."""
        fastest = max(self.fastest, pace)
        calm = pace if pace > fastest / 10 else min(self.calm, pace)
        # Each change in the step shifts the fronts a little, so it grows slowly.
        wanted = np.clip((fastest / (calm + 1e-300)) ** 0.25 / 1.5, 1, _MOST_STRETCH)
        stretch = float(min(wanted, 1.01 * self.stretch))
        return self._replace(pace=pace, fastest=fastest, calm=calm, stretch=stretch)

    def next_step(
        self, internal: InternalEnergy, cells: Density, psi: Array, order: int, kernel: float
    ) -> tuple[float, "Pacing"]:
        """The length of a step, which at order 2 is made of two, for a `kernel_width`."""
        (force, bend, width), D = _scales(cells, psi), diffusive_share(internal, cells)
        pacing, several, cell = self, cells.coordinates > 1, cell_width(cells)
        if several or not (internal.linear and D):  # Otherwise POT needs D below T.
            # A jam's front needs a smaller D.
            if (asked := _DRIFTING / (2 if internal.capped else 1) * force * width) > self.drift:
                pacing = self._replace(drift=asked, breadth=width)
            D = max(D, pacing.drift * min(width / pacing.breadth, 1) / self.stretch)
        if order == 1 and several and not internal.capped:
            D *= 1.5  # The error in time would outweigh the bias.
        D = max(D / self.stretch, np.ptp(psi[cells.masses > 1e-14]) / _SPAN, 1e-300)
        limits = _MOST_CELLS * cell / (force + 1e-300), _MOST_CHANGE / (bend + 1e-300)
        return order * float(min(kernel**2 / (2 * D), *limits, self.longest)), pacing
