"""The evidence of a certificate from Psi at points, which may lie anywhere in the space."""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf.flow.faces import slope_at_rest
from wgf.flow.flow import Flow
from wgf.geometry.laws import Line
from wgf.geometry.measures import Cells, Measure, trusted_cells
from wgf.geometry.space import dot
from wgf.rest import grid_certificate
from wgf.rest.gaps import Evidence, candidate_points, correlations, diffusive_gap, least_value
from wgf.terms.functional import Functional, Sum
from wgf.terms.networks.outer import TrainedOuter


def evidence(flow: Flow, measure: Measure, allowed: Callable[[float], float]) -> Evidence:
    """Of atoms, or of cells on a line. `allowed` gives the gap that passes, from the rise."""
    energy, mean_field, bounded = flow.energy, flow.energy.mean_field, flow.space.is_bounded_line
    if flow.diffusive and not isinstance(measure, Cells):
        raise ValueError(
            "At a positive temperature certify needs a density, since atoms have infinite energy. "
            "Use a measure from FiniteVolume, JKO or stationary."
        )
    kinked = isinstance(measure, Cells) and not (mean_field.smooth or flow.diffusive)
    if kinked and isinstance(measure, Cells):
        measure = _subdivided(measure, 2000)
    sources, weights = measure.nodes()
    landscape = lambda x: mean_field.field(sources, weights, x, values=True)
    candidates = candidate_points(flow, measure)
    heights = landscape(candidates).values
    nearby = _nearby(flow, measure) if bounded else candidates
    around = landscape(nearby)
    rise = min(np.median(heights - heights.min()), np.median(around.values - around.values.min()))
    slope, correlation = flow.slope(measure, 0.0), None
    if isinstance(energy.risk_terms, TrainedOuter):
        correlation, anywhere = correlations(energy.risk_terms, measure, candidates)
    if flow.diffusive and isinstance(measure, Cells):
        gap, excess = diffusive_gap(flow, measure, landscape)
    elif correlation is not None and energy.decay is None:  # Psi is linear in a.
        gap = excess = anywhere if anywhere <= allowed(rise) else np.inf
    else:
        lowest = least_value(landscape, flow.space, candidates, mean_field.features)
        gap = excess = max(0.0, dot(weights, landscape(sources).values) - lowest)
    blur = 4 * slope_at_rest(energy.internal, measure) if isinstance(measure, Cells) else 0.0
    slack = 0.0
    if kinked:  # Twice the cells show what the nodes still miss.
        assert isinstance(measure, Cells)
        finer = mean_field.field(
            *_subdivided(measure, 2 * len(measure.masses)).nodes(), nearby, values=True
        )
        slack = 4 * np.ptp(finer.values - around.values)
        blur = 4 * np.mean((finer.gradient - around.gradient) ** 2)

    def is_convex() -> bool:
        convex = _convex(mean_field, candidates) and (not bounded or _convex(mean_field, nearby))
        if convex and bounded and (mean_field.pairwise or mean_field.pair_width < np.inf):
            edges = np.linspace(*flow.space.ends, 2001)  # U may have detail between those points.
            even = trusted_cells(edges, np.full(2000, 1 / 2000), flow.space)
            return grid_certificate.is_convex(flow, even)
        return convex

    searched = "rests on a search, so the true gap may be larger"
    scope = "was found on a bounded line" if bounded else searched
    sizes = slope, float(gap), excess, blur, slack, rise
    return Evidence(*sizes, scope, bounded, is_convex, correlation=correlation)


def _subdivided(cells: Cells, least: int) -> Cells:
    """The same density on so many cells or more, since Gauss nodes are of low order at a kink."""
    count, parts = len(cells.masses), -(-least // len(cells.masses))
    edges = np.interp(np.arange(count * parts + 1) / parts, np.arange(count + 1), cells.edges)
    return trusted_cells(edges, np.repeat(cells.masses / parts, parts), cells.space)


def _nearby(flow: Flow, measure: Measure) -> Array:
    """Points around a measure on a line, as far out as it or the start is wide, and 1 at least.

    What is judged on them does not change when the interval is widened.
    """
    width = flow.start.width if isinstance(flow.start, Line) else 0.0
    reach, centre = 2 * max(measure.spread(), width, 1.0), measure.expect(np.positive)
    low, high = np.clip([centre - reach, centre + reach], *flow.space.walls)
    return np.linspace(low, high, 400)


def _convex(potential: Functional, points: Array) -> bool:
    """Whether U is positive semidefinite on differences of measures, which makes F convex."""
    if potential.convex:
        return True
    if not potential.quadratic or potential.steep:
        return isinstance(potential, Sum) and all(_convex(term, points) for term in potential.terms)
    matrix = potential.U(points, points)
    matrix -= matrix.mean(0)
    values = np.linalg.eigvalsh(matrix - matrix.mean(1, keepdims=True))
    return bool(values[0] >= -1e-10 * np.abs(values).max())
