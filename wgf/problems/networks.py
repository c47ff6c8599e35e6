"""Two-layer networks on Gaussian inputs or on a fixed sample."""

from functools import partial
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.data import Samples, SingleIndex, Teacher
from wgf.geometry import symmetry
from wgf.geometry.laws import Sampler, angle_law, uniform_directions
from wgf.geometry.spaces import Cylinder, Euclidean, Space, Sphere
from wgf.geometry.starts import as_start
from wgf.potentials import gaussian, teachers
from wgf.potentials.base import Decay, Potential, Sum, TrainedOuter
from wgf.potentials.empirical import Empirical
from wgf.potentials.zonal import ring_potential
from wgf.problems.diffusion import Diffusion
from wgf.problems.model import Model, Reduced
from wgf.problems.observables import Observable, mean_of
from wgf.problems.problem import Problem
from wgf.problems.volume import AngleVolume
from wgf.special.activations import Activation, as_trainable
from wgf.special.radial import RadialSeries

_LARGEST_DIM = 10**7


def network(
    data: SingleIndex | Teacher | Samples,
    activation: Any,
    *,
    outer: str = "trained",
    sphere: bool = False,
    ridge: float = 0.0,
    temperature: float = 0.0,
    initial: Any = None,
    outer_rate: float = 1.0,
) -> Model:
    """The flow of the risk E(y - f)^2 / 2, for f(x) = int a activation(<w, x>) rho(da, dw).

    Parameters
    ----------
    data
        A `data.SingleIndex` or `data.Teacher` (population risk), or `data.Samples` (empirical).
    activation
        A name, a `Hermite` or a continuous NumPy function.
    outer
        ``"trained"``: a point is (a, w). ``"fixed"``: a = 1, and a point is w.
    sphere
        Whether w is held to length 1.
    ridge
        Adds (ridge / 2) int |point|^2 to the energy, and not to the risk.
    initial
        The law of a point. By default a ~ N(0, 1), and w is uniform on the sphere or N(0, I / d).
    outer_rate
        How many times as fast as w the outer weights learn. The metric is da^2 / rate + dw^2.
    """
    if not isinstance(data, SingleIndex | Teacher | Samples):
        raise TypeError(
            "data must be a wgf.data.SingleIndex, Teacher or Samples, but it is a "
            f"{type(data).__name__}. Wrap arrays as wgf.data.Samples(X, y)."
        )
    if data.dim > _LARGEST_DIM:
        raise ValueError(
            f"dim is {data.dim:,}, and the limit is {_LARGEST_DIM:,}. "
            "wgf.problems.symmetric_network takes any dim, infinity included."
        )
    trained = checks.choice(outer, "outer", ["trained", "fixed"]) == "trained"
    rate = checks.number(outer_rate, "outer_rate", above=0)
    if rate != 1 and not trained:
        raise ValueError(f'outer_rate is {rate:g}, but outer="fixed". Use outer="trained".')
    if not isinstance(sphere, bool | np.bool_ | int):
        raise TypeError(f"sphere must be True or False, but it is {sphere!r}.")
    ridge = checks.number(ridge, "ridge", least=0)
    problem = _Network(data, as_trainable(activation), trained, bool(sphere), ridge)
    problem._build(checks.number(temperature, "temperature", least=0), initial, rate)
    return problem


def single_index(
    dim: int, link: Any, activation: Any, *, noise: float = 0.0, temperature: float = 0.0
) -> Model:
    """Unit neurons with a = 1, started uniformly, learning y = link(x_1) + noise on N(0, I).

    `reduced()` is the same flow on the angle to the first axis. Both record ``"overlap"``, the
    mean cosine of that angle. `link` and `activation` are names, `Hermite` series or functions.
    """
    data = SingleIndex(checks.integer(dim, "dim", least=3), link, noise)
    problem = network(data, activation, outer="fixed", sphere=True, temperature=temperature)
    problem._recipe["name"] = "single_index"
    return problem


class _Network(Model):
    def _build(self, temperature: float, initial: Any, rate: float) -> None:
        data, trained, sphere = self.data, self._trained, self._sphere
        space: Space = Sphere(data.dim) if sphere else Euclidean(data.dim)
        if isinstance(data, Samples):
            potential: Potential = Empirical(data.X, data.y, self._activation)
        else:
            potential = _population(data, self._activation, sphere)
        if trained:
            space = cylinder = Cylinder(space, rate)
            potential = TrainedOuter(potential, cylinder)
        self._symmetric_start = initial is None
        start = Sampler(self._draw) if initial is None else as_start(initial, space)
        recipe = {"name": "network", "data": data._settings(), "ridge": self._ridge}
        recipe |= {"activation": self._activation.settings}
        free = trained + (0 if sphere else data.dim)
        decay = Decay(self._ridge, free, float(sphere)) if self._ridge else None
        observables: dict[str, Observable] = {}
        if isinstance(data, SingleIndex):
            observables["overlap"] = mean_of(partial(_overlap, int(trained)))
        if not sphere:
            observables["radius"] = mean_of(partial(_radius, int(trained)))
        self._assemble(space, potential, start, Diffusion(temperature), recipe, observables, decay)
        self._coordinate = None if self._obstacle() else "angle"

    def _draw(self, n: int, rng: np.random.Generator) -> Array:
        dim = self.data.dim
        w = uniform_directions(n, dim, rng) if self._sphere else rng.normal(0, dim**-0.5, (n, dim))
        if self._trained:
            return np.column_stack([rng.standard_normal(n), w])
        return w[:, 0] if dim == 1 else w

    def _landmarks(self) -> Array:
        if isinstance(self.data, Samples):
            return super()._landmarks()
        w = self.data.weights if isinstance(self.data, Teacher) else np.eye(1, self.data.dim)
        w = w[w.any(1)]
        points = np.column_stack([np.ones(len(w)), w]) if self._trained else w
        return self.space._points(self.space._retract(points))

    def _obstacle(self) -> str:
        if not isinstance(self.data, SingleIndex):
            return "its data is not a SingleIndex, so it has no symmetry. Use Particles or JKO."
        if self._trained:
            return (
                "this network trains its outer weights, which adds a coordinate. Use Particles or "
                'JKO, or wgf.problems.symmetric_network for (a, angle), or outer="fixed".'
            )
        if not self._sphere:
            return "a free norm of w adds a coordinate. Use Particles or JKO, or sphere=True."
        if not self._symmetric_start:
            return (
                "a start of your own need not be symmetric. Use Particles or JKO, or initial=None."
            )
        return "" if self.data.dim >= 3 else "it needs dim of at least 3. Use Particles or JKO."

    def _reduce(self) -> Problem:
        data = self.data
        assert isinstance(data, SingleIndex)
        problem = Reduced("angle", data.dim)
        problem._assemble(
            symmetry.ANGLES,
            ring_potential(data.dim, data.link, self._activation, data.noise),
            angle_law(data.dim),
            Diffusion(self.temperature, volume=AngleVolume(data.dim)),
            self._recipe,
            {"overlap": mean_of(np.cos)},
            Decay(self._ridge, 0, 1.0) if self._ridge else None,
        )
        return problem


def _radius(first: int, points: Array) -> Array:
    return symmetry.radius(points.reshape(len(points), -1)[:, first:])


def _overlap(first: int, points: Array) -> Array:
    return points.reshape(len(points), -1)[:, first] / np.maximum(_radius(first, points), 1e-300)


def _population(data: Any, activation: Activation, sphere: bool) -> Potential:
    if data.inputs != "gaussian":
        raise ValueError(
            f"The population risk needs Gaussian inputs, but these are {data.inputs!r}. "
            'Use inputs="gaussian", or train on wgf.data.Samples(*data.sample(n)).'
        )
    if isinstance(data, SingleIndex):
        link, weights, outer = data.link, data.direction[None], np.ones(1)
        square = link.mean_square
    else:
        link, weights, outer = data.activation, data.weights, data.outer
        square = 2 * gaussian.interaction(link, sphere=False).field(weights, outer).energy
    pairs = gaussian.interaction(activation, sphere)
    norms, directions = gaussian.polar(weights)
    terms: list[Potential] = [pairs]
    if link.known == activation.known == "relu":
        pairs.teachers = directions, -outer * norms
    elif link.known == activation.known == "erf" and not sphere:
        pairs.teachers = weights, -outer
    else:
        unit = np.abs(norms - 1).max() < 1e-15
        series = link.coefficients[:, None] if unit else RadialSeries(link)(norms)[0]
        terms.append(teachers.SeriesTeacher(activation, sphere, directions, series * outer))
    total = Sum(terms, (square + data.noise**2) / 2)
    return gaussian.OnLine(total) if data.dim == 1 else total
