"""Telling two isotropic Gaussians apart (Mei, Montanari and Nguyen, 2018)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import SolverError, warn
from wgf.activations.activation import RAMP
from wgf.activations.biased import expansion
from wgf.activations.radial import USUAL_TERMS, RadialSeries
from wgf.data.mixture import TwoGaussians
from wgf.flow.architecture import Network
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow, Reduction
from wgf.flow.internal_energy import InternalEnergy
from wgf.flow.metric import Metric
from wgf.flow.observables import mean_of
from wgf.flow.problem import from_flow
from wgf.flow.rule import Rule
from wgf.flow.volume import RadiusVolume
from wgf.geometry import symmetry
from wgf.geometry.laws import Line, Sampler
from wgf.geometry.measures import Measure
from wgf.geometry.spaces import Euclidean, Interval
from wgf.kernels.low_rank import compress
from wgf.problems.model import Model
from wgf.problems.rules import Terms
from wgf.terms.decay import Decay
from wgf.terms.functional import Functional, OneBody, Sum
from wgf.terms.interaction import TwoBody
from wgf.terms.networks.gaussian import FreeSeries, polar
from wgf.terms.potential import Tabulated


def isotropic_gaussians(
    dim: int,
    delta: float,
    init_scale: float = 0.8,
    *,
    max_radius: float | None = None,
    ridge: float = 0.0,
    temperature: float | Callable[[float], float] = 0.0,
) -> Model:
    """Labels y = +1 or -1, inputs x ~ N(0, (1 + y delta)^2 I), and free neurons with a = 1.

    The activation is clip(10 z - 7.5, -2.5, 7.5), and w starts from N(0, init_scale^2 I / dim).
    `reduced()` is the same flow on the radius |w|. Both record ``"radius"``, its mean.

    Parameters
    ----------
    max_radius
        Where the reduced interval ends: by default 12, or further for a wide start.
        If mass gets there, that is an `AccuracyError`, or a warning where you gave it.
    ridge, temperature
        As in `network`.
    """
    dim, delta = checks.integer(dim, "dim", least=2), checks.number(delta, "delta", least=0)
    if delta >= 1:
        raise ValueError(f"delta must be at least 0 and less than 1, but it is {delta:g}.")
    scale = checks.number(init_scale, "init_scale", above=0)
    reach = scale * (1 + 6 / np.sqrt(dim))  # Over eight deviations beyond the start's radius.
    if not (given := max_radius is not None):
        max_radius = max(12.0, 2 * reach)
    max_radius, deviation = (
        checks.number(max_radius, "max_radius", above=reach),
        scale / np.sqrt(dim),
    )
    rule = Terms.of(partial(_risk, delta), USUAL_TERMS)
    ridge = checks.number(ridge, "ridge", least=0)
    model, decay = (
        Network(TwoGaussians(dim, delta), RAMP, ridge=ridge),
        Decay(ridge) if ridge else None,
    )
    recipe = {"name": "isotropic_gaussians", "dim": dim, "delta": delta, "init_scale": scale}
    flow = Flow(
        Euclidean(dim),
        Energy(rule.risk_terms, InternalEnergy.of(temperature), decay),
        Metric(),
        Sampler(partial(_draw, dim, deviation)),
        Reduction("radius", partial(_on_the_radius, delta, deviation, max_radius, given)),
        recipe=recipe | ({"ridge": ridge} if ridge else {}),
        observables={"radius": mean_of(symmetry.radius)},
        network=model,
        predictor=model.predictor,
        rule=rule,
    )
    return from_flow(flow, Model)


def _risk(delta: float, terms: int) -> Functional:
    pairs = [FreeSeries(expansion(RAMP, terms), 1 + y * delta, 0.5) for y in (1, -1)]
    return Sum([*pairs, _Contrast(delta)], 0.5)


class _Contrast(OneBody):
    """V = -E[y ramp(<w, x>)], in closed form."""

    def __init__(self, delta: float) -> None:
        self.delta = delta

    def on_radius(self, r: Array) -> tuple[Array, Array]:
        from scipy.special import ndtr

        value, slope = np.zeros((2, len(r)))
        for y in (1, -1):
            scale = 1 + y * self.delta
            for corner, rise in ((0.5, 10), (1.5, -10)):
                z = corner / np.maximum(scale * r, 1e-3)
                density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
                value -= y * rise / 2 * (scale * r * density - corner * ndtr(-z))
                slope -= y * rise / 2 * scale * density
        return value, slope

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        r, u = polar(points)
        value, slope = self.on_radius(r)
        return value, slope[:, None] * u


def _draw(dim: int, deviation: float, n: int, rng: np.random.Generator) -> Array:
    return rng.normal(0, deviation, (n, dim))


@dataclass(frozen=True, eq=False)
class _Wall(Rule):
    """The end of the interval of radii. It belongs to the space, so the library cannot move it."""

    radius: float
    risk: Functional

    name = "max_radius"

    @property
    def risk_terms(self) -> Functional:
        return self.risk

    @property
    def most(self) -> int:
        return self.count

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    @property
    def advice(self) -> str:
        return (
            f"mass has reached the radius {self.radius:g}, where the interval ends. Raise "
            "max_radius, or hold the neurons back with a ridge."
        )

    def refined(self, factor: float, replica: int = 0) -> Self:
        return self

    def misses(self, measure: Measure, risk: float | None) -> bool:
        return measure.expect(lambda r: r > 0.99 * self.radius) >= 1e-5


def _shells(delta: float, moments: Array, r: Array, others: Array) -> Array:
    """U between spheres of neurons: the series, with t^k replaced by its mean."""
    total = np.zeros((len(r), len(others)))
    for scale in (1 + delta, 1 - delta):
        mine, theirs = (RadialSeries(RAMP)(scale * x)[0][::2] for x in (r, others))
        count = min(len(mine), len(theirs))
        total += mine[:count].T * moments[:count] @ theirs[:count] / 2
    return total


def _on_the_radius(
    delta: float, deviation: float, max_radius: float, given: bool, full: Flow
) -> Flow:
    from scipy.special import gammainc, gammaincinv

    dim, space, odd = full.space.size, Interval(0.0, max_radius), np.arange(1.0, USUAL_TERMS, 2)
    moments = np.cumprod(np.append(1.0, odd / (odd + dim - 1)))  # Of the cosine's even powers.
    if moments[-1] > 1e-4:
        warn(f"At dim = {dim} the reduced U is good to about {moments[-1] / 5:.0e} only.")
    for tolerance in (1e-12, 1e-9, 1e-6):
        if pairs := compress(partial(_shells, delta, moments), space, tolerance):
            break
    else:
        raise SolverError(
            f"U cannot be resolved out to the radius {max_radius:g}. Lower max_radius."
        )
    pairs.definite = True
    contrast = Tabulated(lambda r: _Contrast(delta).on_radius(r)[0], space)
    wall = _Wall(1, given, max_radius, Sum([contrast, TwoBody(pairs)], 0.5))
    unit = np.sqrt(2) * deviation  # The radius follows a chi law.
    cdf = lambda r: gammainc(dim / 2, (r / unit) ** 2)
    quantile = lambda u: unit * np.sqrt(gammaincinv(dim / 2, u))
    volume, level = RadiusVolume(dim), dim / 2 * np.log(np.pi * unit**2)
    density = lambda r: np.exp(volume.log(r) - (r / unit) ** 2 - level)
    internal = replace(full.energy.internal, volume=volume)
    return Flow(
        space,
        Energy(wall.risk, internal, full.energy.decay),
        full.metric,
        Line(cdf, *space.ends, quantile, density=density),
        Reduction("radius", full_size=dim),
        recipe=full.recipe,
        observables={"radius": mean_of(np.positive)},
        rule=wall,
    )
