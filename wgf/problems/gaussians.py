"""Telling two isotropic Gaussians apart (Mei, Montanari and Nguyen, 2018)."""

from functools import cache, partial

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import SolverError, warn
from wgf.data.mixture import TwoGaussians
from wgf.geometry import symmetry
from wgf.geometry.laws import Line, Sampler
from wgf.geometry.measures import Measure
from wgf.geometry.spaces import Euclidean, Interval
from wgf.potentials.base import OneBody, Sum
from wgf.potentials.compressed import Tabulated, compress
from wgf.potentials.gaussian import FreeSeries, polar
from wgf.problems.diffusion import Diffusion
from wgf.problems.model import Model, Reduced
from wgf.problems.observables import mean_of
from wgf.problems.problem import Problem
from wgf.special.activations import Activation
from wgf.special.radial import MOST_TERMS, RadialSeries


def isotropic_gaussians(
    dim: int, delta: float, init_scale: float = 0.8, *, max_radius: float | None = None
) -> Model:
    """Labels y = +1 or -1, inputs x ~ N(0, (1 + y delta)^2 I), and free neurons with a = 1.

    The activation is clip(10 z - 7.5, -2.5, 7.5), and w starts from N(0, init_scale^2 I / dim).
    `reduced()` is the same flow on the radius |w|. Both record ``"radius"``, its mean.

    Parameters
    ----------
    max_radius
        Where the reduced interval ends: by default 12, or further for a wide start.
        A run warns if mass gets there.
    """
    dim, delta = checks.integer(dim, "dim", least=2), checks.number(delta, "delta", least=0)
    if delta >= 1:
        raise ValueError(f"delta must be at least 0 and less than 1, but it is {delta:g}.")
    scale = checks.number(init_scale, "init_scale", above=0)
    reach = scale * (1 + 6 / np.sqrt(dim))
    if max_radius is None:
        max_radius = max(12.0, 2 * reach)
    return _Gaussians(dim, delta, scale, checks.number(max_radius, "max_radius", above=reach))


def _ramp(z: Array) -> Array:
    return np.clip(10 * z - 7.5, -2.5, 7.5)


def _ramp_slope(z: Array) -> Array:
    return 10.0 * ((z > 0.5) & (z <= 1.5))


@cache
def _radial() -> RadialSeries:
    return RadialSeries(Activation("ramp", _ramp, _ramp_slope, known="ramp"))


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


class _Radial(Reduced):
    def _inspect(self, measure: Measure) -> str | None:
        wall = self.space._walls[1]
        if measure.expect(lambda r: r > 0.99 * wall) < 1e-5:
            return None
        return f"mass has reached the radius {wall:g}, where the interval ends. Raise max_radius."


class _Gaussians(Model):
    _coordinate = "radius"

    def __init__(self, dim: int, delta: float, scale: float, max_radius: float) -> None:
        super().__init__(TwoGaussians(dim, delta), _radial().activation, False, False, 0.0)
        self._scales, self._contrast = (1 + delta, 1 - delta), _Contrast(delta)
        self._deviation, self._max_radius = scale / np.sqrt(dim), max_radius
        recipe = {"name": "isotropic_gaussians", "dim": dim, "delta": delta, "init_scale": scale}
        self._assemble(
            Euclidean(dim),
            Sum([*(FreeSeries(_radial(), s, 0.5) for s in self._scales), self._contrast], 0.5),
            Sampler(self._draw),
            Diffusion(0.0),
            recipe,
            {"radius": mean_of(symmetry.radius)},
        )

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        return rng.normal(0, self._deviation, (n, self.data.dim))

    def _shells(self, moments: Array, r: Array, others: Array) -> Array:
        """U between spheres of neurons: the series, with t^k replaced by its mean."""
        total = np.zeros((len(r), len(others)))
        for scale in self._scales:
            mine, theirs = (_radial()(scale * x)[0][::2] for x in (r, others))
            count = min(len(mine), len(theirs))
            total += mine[:count].T * moments[:count] @ theirs[:count] / 2
        return total

    def _reduce(self) -> Problem:
        from scipy.special import gammainc, gammaincinv

        dim, ends = self.data.dim, (0.0, self._max_radius)
        space, odd = Interval(*ends), np.arange(1.0, MOST_TERMS, 2)
        moments = np.cumprod(np.append(1.0, odd / (odd + dim - 1)))
        if moments[-1] > 1e-4:
            warn(f"At dim = {dim} the reduced U is good to about {moments[-1] / 5:.0e} only.")
        for tolerance in (1e-12, 1e-9, 1e-6):
            if pairs := compress(partial(self._shells, moments), space, tolerance):
                break
        else:
            raise SolverError(
                f"U cannot be resolved out to the radius {ends[1]:g}. Lower max_radius."
            )
        pairs.convex = True
        contrast = Tabulated(lambda r: self._contrast.on_radius(r)[0], space)
        unit = np.sqrt(2) * self._deviation
        cdf = lambda r: gammainc(dim / 2, (r / unit) ** 2)
        start = Line(cdf, *ends, lambda u: unit * np.sqrt(gammaincinv(dim / 2, u)))
        problem, observables = _Radial("radius", dim), {"radius": mean_of(np.positive)}
        potential = Sum([contrast, pairs], 0.5)
        problem._assemble(space, potential, start, Diffusion(0.0), self._recipe, observables)
        return problem
