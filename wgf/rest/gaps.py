"""How far a measure is from the best response to its own Psi: the gap of a certificate."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.flow.gibbs import excess_energy, least_masses
from wgf.geometry.laws import uniform_directions
from wgf.geometry.measures import Atoms, Cells, Measure
from wgf.geometry.mesh import cell_nodes
from wgf.geometry.space import Space
from wgf.geometry.spaces import Euclidean, Sphere
from wgf.rest import search
from wgf.scans.features import Features
from wgf.terms.functional import Functional
from wgf.terms.networks.outer import TrainedOuter


class Evidence(NamedTuple):
    """What a certificate is judged on.

    Attributes
    ----------
    slope, gap
        As in `Certificate`.
    excess
        The gap, without the part that is due to cells being flat.
    blur, slack
        What the cells may still add to the slope and to the excess.
    rise
        The size of Psi near the mass.
    scope, whole
        How the infimum was found, in words; and whether that covers a whole bounded space.
    is_convex
        Tests the energy.
    local
        Under a cap, the gap of each clump within its own surroundings.
    """

    slope: float
    gap: float
    excess: float
    blur: float
    slack: float
    rise: float
    scope: str
    whole: bool
    is_convex: Callable[[], bool]
    local: float = 0.0
    correlation: float | None = None


def candidate_points(flow: Flow, measure: Measure) -> Array:
    """Points across a bounded line; elsewhere near the measure, the start and the teacher."""
    space, start, rng = flow.space, flow.start, np.random.default_rng(0)
    if space.is_bounded_line:
        return np.linspace(*space.ends, 400)
    count, points = int(np.clip(2**20 // space.size, 4, 128)), measure.nodes()[0]
    own = points[rng.integers(len(points), size=count)]
    fresh = own if isinstance(start, Atoms) else start.draw(count, rng)
    noise = rng.standard_normal((2, *own.shape)) * (np.abs(own).mean() + measure.spread() or 1.0)
    around = space.retract(np.concatenate([own + noise[0] / 3, 3 * noise[1]]))
    if space.is_box:
        spots = flow.energy.mean_field.spots(space)
        around = np.concatenate([around, spots.places[spots.heights < 0].reshape(-1, space.size)])
    return np.concatenate([own, fresh, around, flow.landmarks() if flow.landmarks else own[:0]])


def _near_features(features: Features) -> Array:
    return (features.places[:, None] + features.widths[:, None] * np.linspace(-3, 3, 61)).ravel()


def least_value(
    landscape: search.Landscape,
    space: Space,
    candidates: Array,
    features: Features = Functional.features,
) -> float:
    near = _near_features(features)
    if space.is_bounded_line:
        return min(search.scan(landscape, *space.ends, near), landscape(candidates).values.min())
    if len(near):
        candidates = np.append(candidates, space.retract(near))
    return search.descend(landscape, space, candidates)


def correlations(
    potential: TrainedOuter, measure: Measure, candidates: Array
) -> tuple[float, float]:
    """The largest |E[loss' activation(<w, x>)]| over unit w, and over every w."""
    landscape = lambda w: potential.best_neurons(*measure.nodes(), w)
    base, starts = potential.space.base, potential.split(candidates)[1]
    if not isinstance(base, Euclidean):
        least = least_value(landscape, base, starts)  # A free bias can magnify any round-off.
        return (-least if least > -np.inf else -float(landscape(starts).values.min()),) * 2
    if base.dim == 1:
        unit = -float(landscape(np.array([-1.0, 1])).values.min())
    else:
        nudged = starts + 1e-9 * uniform_directions(len(starts), base.dim, np.random.default_rng(0))
        unit = -least_value(landscape, Sphere(base.dim), Sphere(base.dim).retract(nudged))
    # If no unit neuron correlates, one of another norm still may.
    return unit, max(unit, -float(landscape(starts).values.min()))


def diffusive_gap(flow: Flow, cells: Cells, landscape: search.Landscape) -> tuple[float, float]:
    """The gap, and the gap without the part that is due to cells being flat."""
    internal = flow.energy.internal
    T = internal.temperature
    low, high = flow.space.ends
    if not np.isfinite(high - low):
        low, high = cells.edges[[0, -1]] + np.ptp(cells.edges) * np.array([-5, 5])
    elif flow.space.period:  # One turn of the circle.
        low, high = cells.edges[0], cells.edges[0] + high
    near = _near_features(flow.energy.mean_field.features)
    edges = np.union1d(search.grid(low, high, near), cells.edges)
    nodes, shares = cell_nodes(edges)
    fine = landscape(nodes.ravel()).values.reshape(nodes.shape) - T * internal.log_volumes(edges)
    volumes = np.outer(shares, np.diff(edges))
    owners = cells.edges.searchsorted(edges[:-1], "right")  # 0 and n + 1 are outside the cells.
    own = np.pad(cells.density, 1)[owners] * volumes
    gap = excess_energy(internal, fine.ravel(), volumes.ravel(), own.ravel())
    # The best state, made flat within each of these cells, has a gap of its own.
    best, inside = (
        least_masses(internal, fine, volumes),
        (owners > 0) & (owners <= len(cells.masses)),
    )
    means = np.bincount(owners, best.sum(0)) / (np.bincount(owners, np.diff(edges)) + 1e-300)
    flat = np.where(inside, means[owners] * volumes, best)
    return max(gap, 0.0), gap - excess_energy(internal, fine.ravel(), volumes.ravel(), flat.ravel())
