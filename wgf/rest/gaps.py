"""How far a measure is from the best response to its own Psi: the gap of a certificate."""

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.flow.internal_energy import InternalEnergy
from wgf.flow.least import least_masses
from wgf.geometry.laws import uniform_directions
from wgf.geometry.measures import Atoms, Cells, Measure, trusted_cells
from wgf.geometry.mesh import cell_nodes
from wgf.geometry.space import Space, dot
from wgf.geometry.spaces import Euclidean, Sphere
from wgf.rest import search
from wgf.scans.features import Features
from wgf.terms.functional import Functional
from wgf.terms.networks.outer import TrainedOuter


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
    T, p = internal.temperature, internal.exponent
    low, high = flow.space.ends
    if not np.isfinite(high - low):
        low, high = cells.edges[[0, -1]] + np.ptp(cells.edges) * np.array([-5, 5])
    elif flow.space.period:  # One turn of the circle.
        low, high = cells.edges[0], cells.edges[0] + high
    edges, psi = (
        np.union1d(
            search.grid(low, high, _near_features(flow.energy.mean_field.features)), cells.edges
        ),
        flow.energy.cell_psi(cells),
    )
    nodes, shares = cell_nodes(edges)
    fine = landscape(nodes.ravel()).values.reshape(nodes.shape)
    owner = cells.edges.searchsorted(edges[:-1], "right")  # 0 and n + 1 are outside the cells.
    if internal.tables or p < 1:
        own = dot(cells.masses, psi) + internal.value(cells)
        gap = own - _least_energy(internal, flow.space, edges, shares @ fine)
        # The same on these cells alone, and whatever lies outside them.
        kept = np.append((owner == 0) | (owner > len(psi)) | np.isin(edges[:-1], cells.edges), True)
        means = np.add.reduceat(
            shares @ fine * np.diff(edges), np.flatnonzero(kept[:-1])
        ) / np.diff(edges[kept])
        least = _least_energy(internal, flow.space, edges[kept], means)
        return max(gap, 0.0), own - least
    if p > 1:
        level = psi + T * p / (p - 1) * cells.density ** (p - 1)
        outside = fine[:, (owner == 0) | (owner > len(psi))]
        gap = dot(cells.masses, level) - min(level.min(), outside.min(initial=np.inf))
        return (max(gap, 0.0),) * 2
    logs = internal.log_volumes(edges) - fine / T
    gibbs = shares @ np.exp(logs - logs.max()) * np.diff(edges)
    gap = dot(cells.masses, psi) + internal.value(cells) + T * (np.log(gibbs.sum()) + logs.max())
    coarse = np.bincount(owner, gibbs / gibbs.sum(), len(psi) + 2)[1:-1]
    held = cells.masses > 1e-14
    relative = dot(cells.masses[held], np.log(cells.masses[held] / (coarse[held] + 1e-300)))
    return max(gap, 0.0), T * relative


def _least_energy(internal: InternalEnergy, space: Space, edges: Array, psi: Array) -> float:
    """The least of int Psi d(rho) + the internal energy, over densities between these edges."""
    best = trusted_cells(edges, least_masses(internal, psi, np.diff(edges)), space)
    return dot(best.masses, psi) + internal.value(best)
