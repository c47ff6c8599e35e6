"""Whether a singular attraction or a concave energy is collapsing part of the mass to a point.

By the virial identity, a clump of mass M and size r shrinks if M r W'(r) > 2 d P / rho, where P is
the pressure. For Keller and Segel that is M chi > 2 d T. A run has met a blow-up when a clump as
small as it can resolve has half of that mass, and the whole mass would go on shrinking far below
that size. Half, since the rest of a collapsing core lies in its tails.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import BlowUp
from wgf.checks.check import Check
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow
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
        For a density that may collapse, the time and the height of its peak after each
        step. The time of a blow-up is extrapolated from them.
    """

    def __init__(self) -> None:
        self.peaks: list[tuple[float, float]] = []

    def after_step(self, stepper: Stepper) -> None:
        flow, time, radius = stepper.flow, stepper.time, stepper.grain
        if not (radius and (flow.energy.mean_field.steep or any(map(_is_concave, flow.members)))):
            return
        measure, peaks, blown = stepper.current(), [], False
        for member, law in zip(flow.held(measure), flow.laws_of(measure)):
            energy, mobility = member.energy_at(time), member.metric.mobility
            if energy.internal.capped or (mobility and mobility.ceiling < np.inf):
                continue
            attracts = energy.mean_field.virial(radius / _FAR_BELOW) > 0 or _is_concave(member)
            if isinstance(law, Density) and attracts:
                peaks.append(_peak(law, energy.internal.density(law)))
            # A few atoms that happen to meet are no clump, unless they are the measure itself.
            own = isinstance(member.start, Atoms) and not (flow.continued_from or flow.diffusive)
            shared = partial(_joint_pressure, flow)
            blown |= has_blown_up(energy, flow.space, law, radius, 2 if own else 12, shared)
        self.peaks += [(time, max(peaks))] if peaks else []
        if blown:
            stop = BlowUp.at(flow.start_time + time)
            stop.peaks = self.peaks
            raise stop


def _is_concave(flow: Flow) -> bool:
    return any(table.concave_at for table in flow.energy.internal.tables)


def _joint_pressure(flow: Flow, density: float) -> float:
    """Over the density of all species, where the law of each has this one."""
    rho = density * np.array(flow.weights)[:, None]
    each = [np.vdot(rho, f.derivatives(rho)[0]) - f(rho) for f in flow.couplings.joints]
    return float(np.sum(each) / rho.sum())


def _peak(cells: Density, density: Array) -> float:
    """A smooth maximum of the density, which depends little on where in its cell that lies."""
    weights = cells.masses * density
    return float(np.sum(weights * density) / np.sum(weights))


def has_blown_up(
    energy: Energy,
    space: Space,
    measure: Measure,
    radius: float,
    fewest: int,
    shared: Callable[[float], float] = lambda density: 0.0,
) -> bool:
    """The smallest clump that the solver resolves has this `radius`, and the `fewest` atoms.

    Beside its own pressure over its density, it feels that which is `shared` with other species.
    """
    internal, volume = energy.internal, energy.internal.volume
    dim = space.dimension if volume is None else volume.dim - isinstance(volume, AngleVolume)

    def excess(mass: float, r: float) -> float:
        density = mass / (2 * r) ** dim
        heat = internal.local(np.array([density])).pressure_per_mass[0] + shared(density)
        # The tension of a Gaussian with that peak, whose variance is 2 r^2 / pi.
        heat += internal.stiffness * density * (dim + 2) * np.pi / (8 * r * r) / 2 ** (dim / 2)
        return mass * energy.mean_field.virial(r) - 2 * dim * heat

    if not (surplus := excess(1.0, radius / _FAR_BELOW)) > 0:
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
    if core ** (2 / dim) * energy.mean_field.virial(radius / _FAR_BELOW) > 6 * surplus:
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
