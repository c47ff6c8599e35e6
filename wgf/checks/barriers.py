"""What moving cells miss at a barrier.

Mass crosses a barrier as a thin stream, but cells of fixed mass can only cross whole. Where one
cell spans the top, Kramers' rate says how much should have crossed. With W = Psi - T log(volume),
wells that hold the masses M and have Z = int exp(-W / T) exchange

    T (M_a / Z_a - M_b / Z_b) / int exp(W / T)

in a unit of time.
"""

import math

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.checks.check import Check
from wgf.flow.energy import Energy
from wgf.geometry.measures import Cells, Measure
from wgf.geometry.space import Space
from wgf.stepping.stepper import Frame, Stepper

_POINTS = 1000
#: A run is in doubt once this much mass may be on the wrong side of a barrier.
_MISPLACED = 0.02


class Barriers(Check):
    """It looks whenever the time has doubled, for the doubling to come.

    `misplaced` is how much mass may be on the wrong side of a barrier.
    """

    saved = ("misplaced", "last_seen")
    misplaced = last_seen = 0.0

    def after_step(self, stepper: Stepper) -> None:
        before, self.last_seen, time, end = (
            self.last_seen,
            stepper.time,
            stepper.time,
            stepper.duration,
        )
        if not (stepper.measured and stepper.flow.diffusive):
            return
        early, late = (math.floor(math.log2(max(t / end, 2**-7))) for t in (before, time))
        if late > early:
            energy, cells = stepper.flow.energy_at(time), stepper.current()
            assert isinstance(cells, Cells)
            span = 2 * time - before if early + 1 < late else min(time, end - before)
            lost = (leak if energy.internal.linear else drag)(energy, stepper.space, cells, span)
            self.misplaced = min(self.misplaced + lost, 1.0)

    def at_frame(self, stepper: Stepper, frame: Frame) -> Doubt:
        return Doubt.BARRIER if self.misplaced > _MISPLACED else Doubt.NONE


def _landscape(energy: Energy, space: Space, cells: Measure) -> tuple[Array, Array]:
    """Even points across a bounded line or well beyond the mass, and W there."""
    low, high = space.ends
    if not space.is_bounded_line:
        x = cells.nodes()[0]
        low, high = np.clip([x.min() - 3 * np.ptp(x) - 3, x.max() + 3 * np.ptp(x) + 3], low, high)
    x = low + (high - low) * (np.arange(_POINTS) + 0.5) / _POINTS
    with np.errstate(all="ignore"):
        heights = energy.mean_field.field(*cells.nodes(), x, values=True).values
    if energy.internal.volume is not None:
        heights = heights - energy.internal.temperature * energy.internal.volume.log(x)
    return x[np.isfinite(heights)], heights[np.isfinite(heights)]


def _extrema(heights: Array, least: float) -> tuple[list[int], list[int]]:
    """The wells, and the barrier between each two. Barriers lower than `least` do not count."""
    falling = np.diff(heights, prepend=np.inf, append=np.inf) < 0
    wells: list[int] = []
    tops = []
    for well in np.flatnonzero(falling[:-1] & ~falling[1:]).tolist():
        if wells:
            top = wells[-1] + int(heights[wells[-1] : well].argmax())
            if heights[top] - max(heights[well], heights[wells[-1]]) < least:
                wells[-1] = min(well, wells[-1], key=heights.__getitem__)
                continue
            tops.append(top)
        wells.append(well)
    return wells, tops


def low_ground(energy: Energy, space: Space, cells: Measure) -> Array:
    """The bottom of each well, and the middle of the mass."""
    x, heights = _landscape(energy, space, cells)
    wells = _extrema(heights, energy.internal.temperature)[0]
    return np.append(x[wells[:20]], np.median(cells.nodes()[0]))


def leak(energy: Energy, space: Space, cells: Cells, time: float) -> float:
    """The mass that crosses unresolved barriers in this time, under linear diffusion."""
    T, (x, heights) = energy.internal.temperature, _landscape(energy, space, cells)
    edges, levels = cells.edges, np.append(0, np.cumsum(cells.masses))
    if period := space.period:  # One turn, from the highest barrier and on over it again.
        first = int(heights.argmin())
        x, heights = (
            np.append(v, v + turn)[first:][: len(v) + 1] for v, turn in ((x, period), (heights, 0))
        )
        edges = edges - period * np.ceil((edges[0] - x[0]) / period)
        edges = np.maximum.accumulate(np.concatenate([edges + k * period for k in range(3)]))
        levels = np.concatenate([levels + k for k in range(3)])
    wells, tops = _extrema(heights, 1.5 * T)
    if not T or not tops:
        return 0.0
    spacing, cuts = x[1] - x[0], [0, *tops, len(x) - 1]
    masses = np.diff(np.interp(x[cuts], edges, levels))
    log_sum = lambda values: np.logaddexp.reduce(values / T) + np.log(spacing)
    log_z = np.array([log_sum(-heights[a : b + 1]) for a, b in zip(cuts, cuts[1:])])
    total = 0.0
    for k, top in enumerate(tops):
        log_resistance = log_sum(heights[wells[k] : wells[k + 1]])
        cell = int(edges.searchsorted(x[top]))
        width = edges[cell] - edges[cell - 1] if 0 < cell < len(edges) else np.inf
        if width < 0.4 * np.exp(log_resistance - heights[top] / T):  # The top's own deviation.
            continue
        both = np.logaddexp(log_z[k], log_z[k + 1])
        excess = masses[k] - (masses[k] + masses[k + 1]) * np.exp(log_z[k] - both)
        rate = T * np.exp(min(both - log_z[k] - log_z[k + 1] - log_resistance, 300))
        total += abs(excess) * -np.expm1(-rate * time)
    return float(total)


def drag(energy: Energy, space: Space, cells: Cells, time: float) -> float:
    """How far a cell across an empty gap pulls the bumps in this time, over their spread.

    Nonlinear diffusion leaves such gaps. The cell's mass sits high on Psi, and so draws its two
    ends together, until the stiffness of the rest of the energy stops them.
    """
    edges, masses = cells.edges, cells.masses
    k = 1 + int(np.diff(edges)[1:-1].argmax()) if len(masses) > 8 else 0
    width, share = edges[k + 1] - edges[k], masses[:k].sum()
    if not 1e-2 < share < 1 - 1e-2 or width < 20 * np.median(np.diff(edges)):
        return 0.0
    psi = energy.psi(np.linspace(edges[k], edges[k + 1], 9), cells)
    force = masses[k] * max(psi.mean() - psi[[0, -1]].mean(), 0.0) / width
    (x, weights), shift = cells.nodes(), 0.01 * cells.spread()
    values = [energy.mean_field.value(x + s * shift * (x < edges[k]), weights) for s in (-1, 0, 1)]
    stiffness = max(np.diff(values, 2)[0] / shift**2, min(share, 1 - share) / time)
    return float(force / stiffness / cells.spread())
