"""Whether a measure is a fixed point of the flow, and whether it is a global minimiser."""

from dataclasses import dataclass, field, replace

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import AccuracyError, SolverError, warn
from wgf._base.threads import serial_blas
from wgf.flow.faces import slope_at_rest
from wgf.flow.flow import Flow
from wgf.flow.problem import Problem, as_flow
from wgf.geometry.grid import Grid
from wgf.geometry.laws import Line
from wgf.geometry.measures import Cells, Density, Measure, trusted_cells
from wgf.geometry.space import dot
from wgf.rest import grid_certificate
from wgf.rest.gaps import candidate_points, correlations, diffusive_gap, least_value
from wgf.rest.resolving import graded_gibbs, needed_counts
from wgf.rest.stability import Stability, stability_of
from wgf.rest.stationary import long_run, settle
from wgf.terms.functional import Functional, Sum
from wgf.terms.networks.outer import TrainedOuter

_KINDS = {
    "stable": ("local minimiser", "a local minimiser but not a global one"),
    "unstable": ("saddle", "not a minimiser but a saddle, left at the rate {:.3g}"),
    "marginal": ("marginal", "not a minimiser, though no rate is above 0"),
}
_BLIND = (
    "V has a feature that is narrower than the measure's cells, so this verdict says nothing of "
    "it. Certify a state on finer cells."
)


@dataclass(frozen=True)
class Certificate:
    """What `certify` found.

    Attributes
    ----------
    slope
        The mean of |grad(Psi + T log rho)|^2, which is the rate at which the energy falls. Under
        a cap it is NaN.
    gap
        int Psi d(rho) - inf Psi; at T > 0, T times the relative entropy to exp(-Psi / T).
        If the energy is convex, it is at least the energy's excess over its minimum.
    rigorous
        Whether the energy is convex and the infimum was taken over a whole bounded space, up to
        the resolution of the scan or the grid. Otherwise a verdict of minimiser rests on a search.
    basis
        The same, in words.
    correlation
        With trained outer weights, the residual's largest correlation with a unit neuron.
    kind
        ``"global minimiser"``; or for another fixed point ``"local minimiser"``, ``"saddle"``, or
        ``"marginal"`` if its leading rate is 0. It is ``"fixed point"`` where `stability` does
        not apply, and ``"not at rest"`` otherwise.
    stability
        What `stability` found, for a fixed point that is not a global minimiser.
    """

    slope: float
    gap: float
    is_fixed_point: bool
    is_minimizer: bool
    rigorous: bool
    basis: str
    correlation: float | None = None
    stability: Stability | None = field(default=None, compare=False)

    @property
    def kind(self) -> str:
        if self.is_minimizer or not self.is_fixed_point:
            return "global minimiser" if self.is_minimizer else "not at rest"
        return "fixed point" if self.stability is None else _KINDS[self.stability.status][0]

    def __str__(self) -> str:
        fixed = "A fixed point" if self.is_fixed_point else "Not a fixed point"
        best = "a global minimiser" if self.is_minimizer else "not a minimiser"
        if self.stability is not None:
            best = _KINDS[self.stability.status][1].format(
                self.stability.rates.max(initial=-np.inf)
            )
        extra = "" if self.correlation is None else f", correlation {self.correlation:.3g}"
        return (
            f"{fixed}, and {best} (slope {self.slope:.3g}, gap {self.gap:.3g}{extra}). {self.basis}"
        )


def certify(problem: Problem, measure: Measure, *, tolerance: float = 1e-6) -> Certificate:
    """Test whether `measure` is at rest, and whether anything has a lower energy.

    A minimiser's gap is below `tolerance` times the size of Psi near the measure, and a fixed
    point's slope is below a tenth of that. Any other fixed point is told to be a saddle or a local
    minimiser by its `stability`.
    """
    flow, measure = as_flow(problem).holding(measure)
    flow.require_steady("certify")
    with serial_blas():
        found, convex = _globally(flow, measure, checks.number(tolerance, "tolerance", above=0))
        if not found.is_fixed_point or (convex and found.is_minimizer):
            return found
        return _locally(flow, measure, found)


def _locally(flow: Flow, measure: Measure, found: Certificate) -> Certificate:
    """With the rates. They also expose a saddle that a search took for a minimiser."""
    try:
        rates = stability_of(flow, measure, 3, 1e-2, None)
    except (ValueError, AccuracyError) as error:
        why = "" if found.is_minimizer else f" Whether it is a saddle is not known. {error}"
        return replace(found, basis=found.basis + why)
    if found.is_minimizer and rates.status != "unstable":
        return found
    return replace(found, is_minimizer=False, stability=rates)


def _globally(flow: Flow, measure: Measure, tolerance: float) -> tuple[Certificate, bool]:
    """The certificate without rates, and whether the energy is convex."""
    energy, mean_field = flow.energy, flow.energy.mean_field
    awkward = mean_field.steep or mean_field.obstacles or energy.internal.capped
    if isinstance(measure, Grid) or (awkward and isinstance(measure, Cells)):
        return _on_a_grid(flow, measure, tolerance)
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
    nearby = _nearby(flow, measure) if flow.space.is_bounded_line else candidates
    around = landscape(nearby)
    rise = min(np.median(heights - heights.min()), np.median(around.values - around.values.min()))
    scale = mean_field.constant + energy.internal.temperature + rise
    allowed, slope, correlation = tolerance * scale + 1e-14, flow.slope(measure, 0.0), None
    if isinstance(energy.risk_terms, TrainedOuter):
        correlation, anywhere = correlations(energy.risk_terms, measure, candidates)
    if flow.diffusive and isinstance(measure, Cells):
        gap, decisive = diffusive_gap(flow, measure, landscape)
    elif correlation is not None and energy.decay is None:  # Psi is linear in a.
        gap = decisive = anywhere if anywhere <= allowed else np.inf
    else:
        lowest = least_value(landscape, flow.space, candidates, mean_field.features)
        gap = decisive = max(0.0, dot(weights, landscape(sources).values) - lowest)
    blur = 4 * slope_at_rest(energy.internal, measure) if isinstance(measure, Cells) else 0.0
    slack = 0.0
    if kinked:  # Twice the cells show what the nodes still miss.
        assert isinstance(measure, Cells)
        finer = mean_field.field(
            *_subdivided(measure, 2 * len(measure.masses)).nodes(), nearby, values=True
        )
        slack = 4 * np.ptp(finer.values - around.values)
        blur = 4 * np.mean((finer.gradient - around.gradient) ** 2)
    fixed, best = bool(slope <= allowed / 10 + blur), bool(decisive <= allowed + slack)
    bounded = flow.space.is_bounded_line
    convex = _convex(mean_field, candidates) and (not bounded or _convex(mean_field, nearby))
    if convex and bounded and (mean_field.pairwise or mean_field.pair_width < np.inf):
        edges = np.linspace(*flow.space.ends, 2001)  # U may have detail between those points.
        even = trusted_cells(edges, np.full(2000, 1 / 2000), flow.space)
        convex = grid_certificate.is_convex(flow, even)
    if not convex:
        best = best and not _beaten(flow, measure, 100 * allowed)
        reason = (
            "U is not positive semidefinite" if mean_field.quadratic else "A term may be concave"
        )
        basis = (
            f"{reason}, so the gap bounds nothing; a verdict of minimiser rests on a search among "
            "the end states of other starts."
        )
    elif bounded:
        reason = "U is positive semidefinite" if mean_field.quadratic else "every term is convex"
        basis = f"Rigorous: {reason}, and the infimum was found on a bounded line."
    else:
        basis = "The infimum rests on a search, so the true gap may be larger."
    rigorous = bool(convex and bounded)
    return Certificate(slope, float(gap), fixed, best, rigorous, basis, correlation), convex


def _on_a_grid(flow: Flow, cells: Density, tolerance: float) -> tuple[Certificate, bool]:
    found, energy = grid_certificate.evidence(flow, cells), flow.energy
    even = grid_certificate.covering(flow, cells)
    blind = (needed_counts(flow, even) > even.masses.shape).any()
    scale = energy.mean_field.constant + energy.internal.temperature + found.rise
    allowed = tolerance * scale + 1e-14
    if blind and (exact := _against_gibbs(flow, cells, even, found.slope, allowed)):
        return exact, True
    best = found.gap <= allowed + found.slack and energy.value(cells) < np.inf
    fixed = found.slope <= allowed / 10 + found.blur
    if convex := grid_certificate.is_convex(flow, cells):
        basis = "The energy is convex, and the infimum is over the densities on these cells."
    else:
        best = best and not _beaten(flow, cells, 100 * allowed + found.slack)
        basis = (
            "The energy may be concave, so the gap bounds nothing; a verdict of minimiser rests "
            "on a search among the end states of other starts."
        )
    if energy.internal.capped:
        fixed = found.local <= allowed + found.slack
        basis += " Under a cap the slope is unknown; at rest, no clump can lower its own energy."
    if blind:
        warn(_BLIND)
        basis += f" {_BLIND}"
    rigorous = bool(convex and flow.space.is_bounded and not blind)
    basis = f"Rigorous: t{basis[1:]}" if rigorous else basis
    return Certificate(found.slope, found.gap, bool(fixed), bool(best), rigorous, basis), convex


def _against_gibbs(
    flow: Flow, cells: Density, even: Density, slope: float, allowed: float
) -> Certificate | None:
    """With no interaction, the one resting state is known in wells that even cells miss."""
    fine, coarse = (graded_gibbs(flow, even, count) for count in (256, 128))
    if fine is None or coarse is None:
        return None
    own, least, rough = map(flow.energy.value, (cells, fine, coarse))
    best = bool(own - least <= allowed + 1.5 * abs(rough - least))
    basis = "Rigorous: the gap is the energy's excess over exp(-V / T), in narrow wells too."
    return Certificate(0.0 if best else slope, max(own - least, 0.0), best, best, True, basis)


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


def _beaten(flow: Flow, measure: Measure, margin: float) -> bool:
    """Whether the flow from some other start ends at a lower energy."""
    rivals = [flow]
    if flow.space.size == 1:
        low, high = flow.space.ends
        if not np.isfinite(high - low):
            low, high = measure.expect(np.positive) + (3 * measure.spread() + 1) * np.array([-1, 1])
        cuts = np.linspace(low, high, 6)
        if flow.energy.internal.capped or flow.energy.mean_field.obstacles:
            cuts = cuts[:0]  # A narrow start may be impossible.
        ramp = lambda a, b: Line(lambda x: np.clip((x - a) / (b - a), 0, 1), a, b)
        rivals += [replace(flow, start=ramp(a, b)) for a, b in zip(cuts, cuts[1:])]
    for rival in rivals:
        try:
            end = settle(
                long_run(
                    rival,
                    round(96 ** (2 / measure.coordinates)) if isinstance(measure, Grid) else None,
                ),
                1e-3,
                most_calls=3000,
            )[0]
        except SolverError as error:
            end = getattr(error, "measure", measure)
        if flow.energy.value(end) < flow.energy.value(measure) - margin:
            return True
    return False
