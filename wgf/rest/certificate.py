"""Whether a measure is a fixed point of the flow, and whether it is a global minimiser."""

from dataclasses import dataclass, field, replace

import numpy as np

from wgf._base import checks
from wgf._base.errors import AccuracyError, SolverError, warn
from wgf._base.threads import serial_blas
from wgf.flow.flow import Flow
from wgf.flow.problem import Problem, as_flow
from wgf.geometry.grid import Grid
from wgf.geometry.laws import Line
from wgf.geometry.measures import Cells, Density, Measure
from wgf.rest import grid_certificate, point_certificate
from wgf.rest.resolving import graded_gibbs, needed_counts
from wgf.rest.settling import long_run, settle
from wgf.rest.stability import Stability, stability_of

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
    if not flow.is_plain:
        raise ValueError(
            "certify takes one species with no mobility or Dirichlet, and on a reduced coordinate "
            "linear diffusion only. Use stability."
        )
    with serial_blas():
        found, convex = _globally(flow, measure, checks.number(tolerance, "tolerance", above=0))
        found = replace(found, slope=flow.mass * found.slope, gap=flow.mass * found.gap)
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
    energy, terms = flow.energy, flow.energy.mean_field
    passing = lambda rise: tolerance * (terms.constant + energy.internal.temperature + rise) + 1e-14
    awkward, blind = terms.steep or terms.obstacles or energy.internal.capped, False
    if isinstance(measure, Grid) or (awkward and isinstance(measure, Cells)):
        found = grid_certificate.evidence(flow, measure)
        even = grid_certificate.covering(flow, measure)
        blind = bool((needed_counts(flow, even) > even.masses.shape).any())
        if blind and (
            exact := _against_gibbs(flow, measure, even, found.slope, passing(found.rise))
        ):
            return exact, True
    else:
        found = point_certificate.evidence(flow, measure, passing)
    allowed, convex = passing(found.rise), found.is_convex()
    fixed = found.slope <= allowed / 10 + found.blur
    best = found.excess <= allowed + found.slack and energy.value(measure) < np.inf
    if rigorous := convex and found.whole and not blind:
        reason = "U is positive semidefinite" if terms.quadratic else "every term is convex"
        basis = f"Rigorous: {reason}, and the infimum {found.scope}."
    elif convex:
        basis = f"The infimum {found.scope}."
    else:
        best = best and not _beaten(flow, measure, 100 * allowed + found.slack)
        reason = "U is not positive semidefinite" if terms.quadratic else "A term may be concave"
        basis = (
            f"{reason}, so the gap bounds nothing; a verdict of minimiser rests on a search among "
            "the end states of other starts."
        )
    if energy.internal.capped:
        fixed = found.local <= allowed + found.slack
        basis += " Under a cap the slope is unknown; at rest, no clump can lower its own energy."
    if blind:
        warn(_BLIND)
        basis += f" {_BLIND}"
    verdicts = bool(fixed), bool(best), bool(rigorous)
    return Certificate(found.slope, found.gap, *verdicts, basis, found.correlation), convex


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
