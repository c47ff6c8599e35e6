"""A network on a multi-index target, at infinite width and dimension.

These are the dimension-free dynamics of Abbe, Boix-Adsera and Misiakiewicz (arXiv:2202.08658).
"""

import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.activations.activation import as_trainable
from wgf.activations.blurred import Blurred
from wgf.data import MultiIndex
from wgf.data.labels import as_numbers
from wgf.flow.architecture import Network
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow, Reduction
from wgf.flow.internal_energy import InternalEnergy
from wgf.flow.metric import Metric
from wgf.flow.observables import mean_of
from wgf.flow.predictor import Predictor
from wgf.flow.problem import Problem, from_flow
from wgf.flow.rule import Rule, tolerance
from wgf.geometry import symmetry
from wgf.geometry.laws import Sampler, Start, draw
from wgf.geometry.measures import Atoms, Measure, trusted_atoms
from wgf.geometry.products import Cylinder
from wgf.geometry.spaces import Euclidean
from wgf.numerics import cubature
from wgf.problems import risks
from wgf.problems.networks import network_flow
from wgf.problems.neuron_laws import as_law, draw_neurons
from wgf.terms.decay import Decay
from wgf.terms.networks.latent import Latent
from wgf.terms.networks.outer import TrainedOuter

#: For each rank, the order of the Gauss rule along an axis. Each keeps below 50,000 nodes.
_ORDERS = {1: 256, 2: 64, 3: 24, 4: 12, 5: 8, 6: 6}
_LARGEST_CUBE, _MOST_NODES = 14, 2**22
#: The highest orders that the library goes on to by itself.
_HIGHEST = {1: 1000, 2: 256, 3: 64, 4: 24, 5: 12, 6: 9}


def latent_network(
    data: MultiIndex,
    activation: Any,
    *,
    initial: Any = None,
    init_scale: float = 1.0,
    ridge: float = 0.0,
    outer_rate: float = 1.0,
    nodes: int | None = None,
) -> Problem:
    """The limit of ``network(data, activation)`` at infinite width and dimension.

    A point is (a, u, s). u is the part of w in the `rank` coordinates z that matter, and s is the
    length of the rest. The network is f(z) = int a E activation(<u, z> + s G) d(rho), and the cost
    does not depend on the data's `dim`. `project` carries real neurons (a, w) here.

    Parameters
    ----------
    initial
        The law of a, by default N(0, 1).
    init_scale
        Real neurons start from w ~ N(0, init_scale^2 I / d), which is u = 0 and s = init_scale.
    ridge, outer_rate
        As in `network`.
    nodes
        For Gaussian inputs, the order of the Gauss rule along each axis. By default it is raised
        until a higher one no longer changes the risk.
    """
    if not isinstance(data, MultiIndex):
        raise TypeError(
            f"latent_network needs wgf.data.MultiIndex data, but it is a {type(data).__name__}. "
            "A single index is a MultiIndex of rank 1."
        )
    data.require_isotropic("latent_network", "Use wgf.problems.network.")
    model = Network(
        data,
        as_trainable(activation),
        trained=True,
        ridge=checks.number(ridge, "ridge", least=0),
        rate=checks.number(outer_rate, "outer_rate", least=0),
    )
    scale, order = (
        checks.number(init_scale, "init_scale", least=0),
        _order(data, nodes, bool(len(model.activation.kinks))),
    )
    if initial is None:
        from scipy.stats import norm

        initial = norm()
    law, space = as_law(initial, Euclidean(1)), Cylinder(Euclidean(data.rank + 1), model.rate)
    rule = _GaussRule(order, nodes is not None, model, space) if order else None
    risk = rule.risk_terms if rule else _risk(model, space, None)
    settings = {name: value for name, value in data.settings().items() if name != "dim"}
    recipe = {"name": "latent_network", "data": settings, "ridge": model.ridge, "nodes": order}
    flow = Flow(
        space,
        Energy(risk, decay=Decay(model.ridge) if model.ridge else None),
        Metric(),
        _start(law, scale, space, 100 if order else 400),
        Reduction(
            symmetry.latent(data.rank),
            full_size=np.inf,
            why_not=f"a point (a, u, s) has {space.size} coordinates.",
            real=partial(_real_neurons, model, law, scale),
            real_size=data.dim + 1,
        ),
        recipe=recipe | {"init_scale": scale, "activation": model.activation.settings},
        observables={"radius": mean_of(_radius)},
        predictor=Predictor(model.activation, data.rank, outer=1, latent=True),
        rule=rule,
    )
    return from_flow(flow, Problem)


def _usual_order(rank: int, kinked: bool) -> int:
    """A kink needs more nodes, and its closed form makes each cheaper."""
    return _ORDERS[rank] * (2 if kinked and rank <= 3 else 1)


def _order(data: MultiIndex, nodes: Any, kinked: bool) -> int | None:
    """That of the Gauss rule, or None on the hypercube."""
    largest = max(_ORDERS) if data.inputs == "gaussian" else _LARGEST_CUBE
    if data.rank > largest:
        raise ValueError(
            f"rank is {data.rank}, and on {data.inputs} inputs the limit is {largest}, since the "
            "cost is exponential in it. Use wgf.problems.network with SGD."
        )
    if data.inputs != "gaussian":
        return None
    order = (
        _usual_order(data.rank, kinked)
        if nodes is None
        else checks.integer(nodes, "nodes", least=2)
    )
    if order > (most := min(int(_MOST_NODES ** (1 / data.rank) / 1.25), 1000)):
        raise ValueError(f"nodes is {order}, and at rank {data.rank} the limit is {most}.")
    return order


def _risk(
    model: Network, space: Cylinder, order: int | None, checking: bool = False
) -> TrainedOuter:
    data = model.data
    assert isinstance(data, MultiIndex)

    def link(z: Array) -> Array:
        if (values := as_numbers(data.labels_of(z))) is None or values.ndim > 1:
            raise ValueError(
                "latent_network has the square loss and one output, so the link must give a real "
                "number for each row. Use wgf.problems.network for classes or several outputs."
            )
        return values

    if order is None:
        rule = cubature.on_corners(link, data.rank)
    else:
        fine = order / _usual_order(data.rank, bool(len(model.activation.kinks)))
        fine = float(np.clip(fine, 0.5, 1.5 + checking / 3))  # Memory sets the limit.
        rule = cubature.on_gaussian(link, data.rank, order, fine)
    return TrainedOuter(Latent(rule, Blurred(model.activation), data.noise), space)


@dataclass(frozen=True, eq=False)
class _GaussRule(Rule):
    """It is checked against one of higher order."""

    model: Network
    space: Cylinder

    name, growth = "nodes", 1.5

    @cached_property
    def risk_terms(self) -> TrainedOuter:
        return _risk(self.model, self.space, self.count)

    @cached_property
    def _check(self) -> Energy:
        """Rules of one parity have nodes in like places, and can miss a jump alike."""
        return Energy(_risk(self.model, self.space, self.count + (self.count // 4 | 1), True))

    @property
    def most(self) -> int:
        return _HIGHEST[self.space.size - 2]

    @property
    def advice(self) -> str:
        return (
            f"the Gauss rule with nodes={self.count} misses the risk, as the link is rough or the "
            f"neurons are steep. {'Raise nodes, or use' if self.given else 'Use'} real neurons: "
            "wgf.problems.network(data, activation), with SGD."
        )

    def misses(self, measure: Measure, risk: float | None) -> bool:
        risk = Energy(self.risk_terms).risk(measure) if risk is None else risk
        # The check is only a quarter finer, and may have kept most of the error.
        return 3 * abs(self._check.risk(measure) - risk) > tolerance(risk, self.risk_terms.constant)


def _start(law: Start, scale: float, space: Cylinder, usual: int) -> Start:
    def points(a: Array) -> Array:
        return np.column_stack([a, np.zeros((len(a), space.size - 2)), np.full(len(a), scale)])

    if isinstance(law, Atoms):
        return trusted_atoms(points(law.points), law.weights, space)

    def nodes(n: int) -> tuple[Array, Array]:
        a, weights = law.nodes(n)  # type: ignore[misc]
        return points(a), weights

    return Sampler(lambda n, rng: points(law.draw(n, rng)), nodes, usual)


def _radius(points: Array) -> Array:
    return symmetry.radius(points[:, 1:])


def _flow_on_draws(model: Network, internal: InternalEnergy, metric: Metric) -> Flow:
    return network_flow(
        model, risks.fixed_examples(model.data, model.coding.loss), internal, metric
    )


def _real_neurons(model: Network, law: Start, scale: float) -> Flow:
    dim = model.data.dim
    laws = {"a": law, "w": Sampler(lambda n, rng: rng.normal(0, scale / np.sqrt(dim), (n, dim)))}
    flow = _flow_on_draws(model, InternalEnergy(), Metric())
    return replace(flow, start=Sampler(partial(draw_neurons, model, laws)))


def in_fewer_dimensions(flow: Flow, dim: int) -> Flow:
    """A multi-index network with its inputs and first neurons cut to `dim` coordinates.

    The neurons are rescaled, so that they keep their typical length.
    """
    model = flow.network
    assert isinstance(model, Network)
    data = copy.copy(model.data)
    data.dim, stretch = dim, np.sqrt(model.data.dim / dim)
    smaller = _flow_on_draws(replace(model, data=data), flow.energy.internal, flow.metric)

    def cut(x: Array) -> Array:
        w, rest = x[:, model.inner][:, :dim] * stretch, x[:, model.inner.stop :]
        return smaller.space.retract(np.column_stack([x[:, : model.outer], w, rest]))

    start: Start = Sampler(lambda n, rng: cut(draw(flow.start, n, rng)))
    if isinstance(flow.start, Atoms):
        start = trusted_atoms(cut(flow.start.points), flow.start.weights, smaller.space)
    return replace(smaller, start=start, continued_from=flow.continued_from)
