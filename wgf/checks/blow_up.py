"""Whether a singular attraction is collapsing part of the mass to a point.

By the virial identity, a clump of mass M and size r shrinks if M r W'(r) > 2 d P / rho, where P is
the pressure. For Keller and Segel that is M chi > 2 d T. A run has met a blow-up when a clump as
small as it can resolve has half of that mass, and the whole mass would go on shrinking far below
that size. Half, since the rest of a collapsing core lies in its tails.
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import BlowUp
from wgf.checks.check import Check
from wgf.flow.energy import Energy
from wgf.flow.volume import AngleVolume
from wgf.geometry.measures import Atoms, Density, Measure
from wgf.geometry.mesh import is_even
from wgf.geometry.space import Space
from wgf.stepping.stepper import Stepper

#: A clump has this share of the mass within three times its radius, and at least so much in all.
_CLUMPED, _LEAST = 0.55, 0.01
_FAR_BELOW = 100


class Collapse(Check):
    """Ends a run at a step that ends in a blow-up.

    Attributes
    ----------
    peaks
        For a density under a singular attraction, the time and the height of its peak after each
        step. The time of a blow-up is extrapolated from them.
    """

    def __init__(self) -> None:
        self.peaks: list[tuple[float, float]] = []

    def after_step(self, stepper: Stepper) -> None:
        flow, energy, time, radius = stepper.flow, stepper.flow.energy, stepper.time, stepper.grain
        if not (energy.mean_field.steep and radius) or energy.internal.capped:
            return
        measure = stepper.current()
        if isinstance(measure, Density) and energy.mean_field.virial(radius / _FAR_BELOW) > 0:
            self.peaks.append((time, _peak(measure, energy.internal.density(measure))))
        # A few atoms that happen to meet are no clump, unless they are the measure itself.
        own = isinstance(flow.start, Atoms) and flow.continued_from is None and not flow.diffusive
        if has_blown_up(flow.energy_at(time), flow.space, measure, radius, 2 if own else 12):
            stop = BlowUp.at(flow.start_time + time)
            stop.peaks = self.peaks
            raise stop


def _peak(cells: Density, density: Array) -> float:
    """A smooth maximum of the density, which does not depend on where in its cell that lies."""
    weights = cells.masses * density * density
    return float(np.sum(weights * density) / np.sum(weights))


def has_blown_up(
    energy: Energy, space: Space, measure: Measure, radius: float, fewest: int
) -> bool:
    """The smallest clump that the solver resolves has this `radius`, and the `fewest` atoms."""
    volume = energy.internal.volume
    dim = space.dimension if volume is None else volume.dim - isinstance(volume, AngleVolume)

    def excess(mass: float, r: float) -> float:
        heat = energy.internal.local(np.array([mass / (2 * r) ** dim])).pressure_per_mass[0]
        return mass * energy.mean_field.virial(r) - 2 * dim * heat

    if (surplus := excess(1.0, radius / _FAR_BELOW)) <= 0:
        return False
    if volume is not None:  # Rings collapse at the origin, or at a pole.
        x, weights = measure.nodes()
        ends = [x, np.pi - x][: 1 + isinstance(volume, AngleVolume)]
        within = lambda r, reach: float(weights @ (r < reach))
        core, halo = max((within(r, radius), within(r, 3 * radius)) for r in ends)
    elif isinstance(measure, Density) and is_even(measure.mesh.edges):
        core, halo = (_around_the_peak(measure, r) for r in (radius, 3 * radius))
    else:
        core, halo = _around_a_clump(space, *measure.nodes(), radius, fewest)
    # A solver errs by about a tenth of the square of radius over size, which is core^(2 / d). That
    # would halt a collapse that is barely supercritical, so such a run stops sooner.
    if core ** (2 / dim) > 6 * surplus / energy.mean_field.virial(radius / _FAR_BELOW):
        return True
    return core > max(_CLUMPED * halo, _LEAST) and excess(2 * core, radius) > 0


def _around_the_peak(cells: Density, radius: float) -> float:
    masses = cells.masses
    near = []
    for peak, count, axis in zip(
        np.unravel_index(masses.argmax(), masses.shape), masses.shape, cells.mesh.axes
    ):
        reach = int(radius / axis.width)
        index = peak + np.arange(-reach, reach + 1)
        near.append(np.unique(index % count if axis.periodic else np.clip(index, 0, count - 1)))
    return float(masses[np.ix_(*near)].sum())


def _around_a_clump(
    space: Space, x: Array, weights: Array, radius: float, fewest: int
) -> tuple[float, float]:
    """The mass within one and three radii of the heaviest box of that size."""
    boxes = np.floor(space.wrap(x).reshape(len(x), -1) / radius)
    which = np.unique(boxes @ np.pi ** np.arange(boxes.shape[1]), return_inverse=True)[1]
    centre = space.wrap(x)[[np.argmax(which == np.bincount(which, weights).argmax())]]
    for _ in range(3):  # Toward the middle of the clump.
        offsets = space.log(np.repeat(centre, len(x), axis=0), x)
        r = np.sqrt(space.squared_norms(offsets))
        core = weights * (r < radius)
        centre = space.exp(centre, (core @ offsets / (core.sum() + 1e-300))[None])
    return float(core.sum()) * (np.count_nonzero(core) >= fewest), float(weights @ (r < 3 * radius))
