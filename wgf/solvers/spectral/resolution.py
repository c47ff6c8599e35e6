"""Whether a flow is smooth enough for a series, and how many terms that needs."""

from functools import lru_cache
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf._base.threads import serial_blas
from wgf.flow.flow import Flow
from wgf.geometry.laws import Start
from wgf.geometry.measures import Density
from wgf.geometry.mesh import product_points
from wgf.geometry.nodal import Nodal, basis_of
from wgf.geometry.space import Space
from wgf.numerics.collocation import Basis, along_each, basis, terms_needed, transfer
from wgf.solvers.spectral.steps import SpectralSteps
from wgf.stepping.solver import Solver

#: The most modes along an axis that the library chooses, by the dimension.
MOST = {1: 640, 2: 256, 3: 80}
#: A start is smooth if so many modes hold all but this share of it.
_SMOOTH = 1e-9
#: The share of the density that a first guess may leave out, by the dimension; its fewest modes.
_LEFT_OUT, _FEWEST = {1: 1e-7, 2: 1e-5, 3: 1e-5}, 16
#: Under nonlinear diffusion, a density below this share of its peak is beyond a front.
_EMPTY = 1e-5
_PILOT_STEPS = 3000


def bases_for(space: Space, modes: Array) -> list[Basis]:
    """A ring gets an odd number of nodes, so that each of its waves has a slope."""
    axes = space.axes or ()
    return [basis(int(n) | axis.periodic, axis.periodic) for n, axis in zip(modes, axes)]


def _earlier(start: Start) -> Density | None:
    """The last frame of a run of this solver, if the start is one."""
    given = getattr(start, "cells", None) or getattr(start, "grid", None)
    return given if isinstance(given, Nodal) else None


def start_at(start: Start, space: Space, bases: list[Basis]) -> Array:
    """The start's density at the nodes, with any total."""
    if (earlier := _earlier(start)) is not None:
        old = map(basis_of, earlier.mesh.edges)
        return along_each(list(map(transfer, old, bases)), earlier.density)
    nodes = [low + (high - low) * b.rule[0] for (low, high), b in zip(space.corners.T, bases)]
    with np.errstate(all="ignore"):
        values = start.density(product_points(*nodes))  # type: ignore[union-attr, misc]
    return np.reshape(values, [b.count for b in bases])


def first_values(flow: Flow, bases: list[Basis]) -> Array:
    """Those of each species."""
    return np.array([start_at(member.start, flow.space, bases) for member in flow.members])


@lru_cache(4)
def _survey(start: Start, space: Space) -> tuple[Array | None, float]:
    """The modes that a start needs, or None if it is not smooth; and its least over its most."""
    most = np.full(space.size, MOST[space.size])
    with serial_blas():
        values = start_at(start, space, bases := bases_for(space, most))
        # In three dimensions there are too few modes to see so far down.
        needed = terms_needed(values, bases, _SMOOTH if space.size < 3 else _LEFT_OUT[3])
        if not values.max() > 0 or (np.any(needed > 0.9 * most) and _earlier(start) is None):
            return None, 0.0
        return terms_needed(values, bases, _LEFT_OUT[space.size]), float(
            values.min() / values.max()
        )


def why_not_smooth(flow: Flow) -> str | None:
    """The front or the kink of a flow on a bounded space, as a sentence."""
    if flow.needs_a_model and flow.reduction.coordinate:
        return "On a reduced coordinate Spectral takes linear diffusion only."
    return next(filter(None, (_why_not_smooth(member, flow) for member in flow.members)), None)


def _why_not_smooth(flow: Flow, whole: Flow) -> str | None:
    mean_field, internal = whole.energy.mean_field, flow.energy.internal
    if internal.capped or mean_field.obstacles:
        return "Spectral needs a smooth density, but a Cap or an infinite V gives it a front."
    if mean_field.steep or not mean_field.smooth or len(mean_field.features.kinks):
        return "Spectral needs a smooth force, but V or U has a kink or a singularity."
    if getattr(flow.start, "density", None) is None and _earlier(flow.start) is None:
        return "Spectral needs a start with a smooth density, and this one has no density."
    needed, lowest = _survey(flow.start, flow.space)
    if needed is None:
        return (
            "Spectral needs a smooth start, but this one has a front, a kink, or a bump too narrow "
            f"for {MOST[flow.space.size]} modes."
        )
    if lowest < _EMPTY and not (internal.linear and not whole.eulerian or _has_tails(flow, whole)):
        return (
            "Spectral needs a positive density under nonlinear diffusion, but this one nearly "
            "vanishes, which makes a front."
        )
    return None


def _has_tails(flow: Flow, whole: Flow) -> bool:
    """Whether a species with a mobility diffuses linearly where it is thin, and so has no front."""
    internal, mobility, thin = flow.energy.internal, flow.metric.mobility, np.array([1e-9, 1e-5])
    if mobility is None or internal.stiffness or whole.energy.internal.joint:
        return False
    first, second = internal.local(thin).diffusivity * mobility(thin) / thin
    return bool(abs(first - second) < 0.01 * first)


def modes_for_features(flow: Flow, duration: float) -> Array:
    """Along each axis, the modes that put a node on every feature of V and U.

    Fewer could miss one, and so could all of the run's companions.
    """
    mean_field, space = flow.energy.mean_field, flow.space
    widths = np.full(space.size, mean_field.pair_width)
    if space.size == 1:
        widths = np.minimum(widths, flow.features_until(duration).widths.min(initial=np.inf))
    for energy in flow.energies_until(duration) if space.size > 1 else ():
        if len((spots := energy.mean_field.spots(space)).heights):
            widths = np.minimum(widths, spots.widths.min(0))
    return np.ptp(space.corners, axis=0) / widths


def default_modes(flow: Flow, duration: float, rough: Solver, most: int) -> Array | float:
    """Those that a pilot with a `rough` solver needs; or the time when it needs over the `most`."""
    space = flow.space
    starts: list[Any] = [_survey(member.start, space)[0] for member in flow.members]
    needed = np.max([*starts, 2 * modes_for_features(flow, duration)], axis=0)
    pilot: SpectralSteps | None = None
    modes = np.zeros(space.size)
    for _ in range(_PILOT_STEPS):
        if needed.max() > most:
            return pilot.time if pilot else 0.0
        if pilot is None or np.any(needed > 0.9 * modes):
            modes = np.maximum(modes, np.maximum(1.4 * needed + 4, _FEWEST))
            pilot = _on_more_modes(pilot, flow, duration, rough, bases_for(space, modes))
        if pilot.time >= duration:
            break
        before = pilot.state()
        try:
            pilot.advance(duration)
        except SolverError:
            return pilot.time
        with serial_blas():
            for values in (pilot.density, pilot.rates.psi - pilot.rates.psi.mean() + 1e-6):
                needed = np.maximum(
                    needed, terms_needed(values, pilot.bases, _LEFT_OUT[space.size])
                )
        if np.any(needed > 0.9 * modes):
            pilot.restore(before)
    return 2 * np.ceil(np.maximum(1.2 * needed + 4, _FEWEST) / 2)


def _on_more_modes(
    old: SpectralSteps | None, flow: Flow, duration: float, solver: Solver, bases: list[Basis]
) -> SpectralSteps:
    if old is None:
        density = first_values(flow, bases)
    else:
        density = along_each(list(map(transfer, old.bases, bases)), old.density)
    new = SpectralSteps(flow, duration, solver, bases, density)
    new.measured = False
    if old is not None:
        new.time, new.size = old.time, old.size
    return new
