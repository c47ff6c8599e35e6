"""The reduction of a user's flow on a ball to its radius, and on a sphere to its angle."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow, Reduction
from wgf.flow.observables import Observable, mean_of
from wgf.flow.volume import AngleVolume, RadiusVolume, Volume
from wgf.geometry.laws import Line, Sampler, Start, report_outside
from wgf.geometry.measures import Cells
from wgf.geometry.meridians import Meridian
from wgf.geometry.ring_starts import law_of_rings, symmetric_density
from wgf.geometry.space import Space
from wgf.geometry.spaces import Ball, Sphere
from wgf.geometry.starts import as_start
from wgf.terms.functional import Functional, Sum
from wgf.terms.probing import probe_points
from wgf.terms.rings import on_rings, why_not_symmetric


def _volume(meridian: Meridian) -> Volume:
    return (AngleVolume if meridian.curved else RadiusVolume)(meridian.space.dim)


def start_and_rings(initial: Any, space: Space) -> tuple[Start, Callable[[], Start] | None]:
    """A user's start; and if it is symmetric, what makes the law of its reduced coordinate."""
    if not isinstance(space, Ball | Sphere):
        return as_start(initial, space), None
    meridian, line = Meridian(space), Meridian(space).line
    if isinstance(initial, Cells):
        law = as_start(initial, line)
    else:
        sampled = None if isinstance(space, Ball) else as_start(initial, space)
        if (logs := symmetric_density(initial, meridian)) is None:
            return sampled or as_start(initial, space), None
        rings = partial(law_of_rings, logs, _volume(meridian).log, meridian, as_start)
        if isinstance(sampled, Sampler):
            return replace(sampled, total=lambda: rings().total()), rings  # type: ignore[misc]
        law = rings()
        if hasattr(initial, "rvs") and law.total:
            report_outside(1 - law.total(), space)
    assert isinstance(law, Line)
    draw = lambda n, rng: meridian.scattered(law.draw(n, rng), rng)
    return Sampler(draw, total=law.total), lambda: law


def reduction_of(
    space: Space, energy: Energy, rings: Callable[[], Start] | None, observables: Mapping[str, Any]
) -> Reduction:
    """`observables` are the user's own functions."""
    if not isinstance(space, Ball | Sphere):
        return Reduction()
    meridian = Meridian(space)
    name, terms = meridian.coordinate, energy.risk_terms.parts()
    reason = f"the start has no density that depends on the {name} alone." * (rings is None)
    reason = reason or "a Cap has no reduced form." * energy.internal.capped
    reason = reason or next(filter(None, (why_not_symmetric(t, meridian) for t in terms)), "")
    if reason or rings is None:
        return Reduction(why_not=reason)
    build = partial(_reduced, meridian, rings, observables)
    if meridian.curved and not energy.internal.present:
        why = (
            "without diffusion, atoms on a sphere may leave its symmetry. Solve problem.reduced()."
        )
        return Reduction(name, build, why_not=why, on_request=True)
    return Reduction(name, build)


def averaged(term: Functional, space: Space) -> Functional:
    """A term of pairs on the reduced coordinate of a ball or a sphere."""
    assert isinstance(space, Ball | Sphere)
    meridian = Meridian(space)
    if (reason := why_not_symmetric(term, meridian)) is not None:
        raise ValueError(f"This problem has no one-dimensional reduction: {reason}")
    return on_rings(term, meridian, np.empty(0))


def _reduced(
    meridian: Meridian, rings: Callable[[], Start], own: Mapping[str, Any], flow: Flow
) -> Flow:
    old, space, probes = flow.energy, meridian.space, probe_points(meridian.line, start := rings())
    terms = Sum([on_rings(term, meridian, probes) for term in old.risk_terms.parts()])
    internal = replace(old.internal, volume=_volume(meridian))
    functions = (
        {"overlap": np.cos} if meridian.curved else {"radius": np.abs, "variance": np.square}
    )
    observables: dict[str, Observable] = {name: mean_of(f) for name, f in functions.items()}
    for name, function in own.items():
        observables.pop(name, None)
        if meridian.holds(function, 40):
            observables[name] = mean_of(partial(_along, function, meridian), name)
    return replace(
        flow,
        space=meridian.line,
        energy=Energy(terms.at(old.time), internal, None, old.time),
        start=start,
        reduction=Reduction(meridian.coordinate, full_size=space.dim),
        observables=observables,
    )


def _along(function: Callable[[Array], Any], meridian: Meridian, s: Array) -> Any:
    return function(meridian.points(s))
