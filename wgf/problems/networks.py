"""Two-layer networks, on any data and with any loss."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.activations.activation import UNIT_TERMS, as_trainable
from wgf.data import SingleIndex, Teacher
from wgf.data.labels import Coding
from wgf.data.source import Examples, Source
from wgf.flow.architecture import Network
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow, Reduction
from wgf.flow.internal_energy import InternalEnergy
from wgf.flow.metric import Metric
from wgf.flow.observables import Observable, mean_of
from wgf.flow.problem import as_flow, from_flow
from wgf.flow.rule import Rule
from wgf.flow.volume import AngleVolume
from wgf.geometry import symmetry
from wgf.geometry.laws import Sampler, angle_law
from wgf.geometry.starts import as_start, describe
from wgf.kernels.own_loss import OwnLoss
from wgf.problems import risks
from wgf.problems.model import Model
from wgf.problems.neuron_laws import draw_neurons, in_pairs, separate_laws
from wgf.problems.rules import Draws, ring_rule, series_rule
from wgf.problems.testing import with_test
from wgf.terms.decay import Decay
from wgf.terms.networks.zonal import ring_potential

_LARGEST_DIM = 10**7


def network(
    data: Source,
    activation: Any,
    *,
    loss: str | Callable[[Array, Array], Any] = "square",
    bias: bool = False,
    outer: str = "trained",
    sphere: bool = False,
    ridge: float = 0.0,
    temperature: float | Callable[[float], float] = 0.0,
    initial: Any = None,
    outer_rate: float = 1.0,
    birth_death: float = 0.0,
    test: Any = None,
    scale: float = 1.0,
    paired: bool = False,
) -> Model:
    """The flow of the risk E loss(f(x), y), for f(x) = scale int a activation(<w, x> + b) d(rho).

    A point is (a, w, b), where a has an entry for each output.

    Parameters
    ----------
    data
        From `wgf.data`. On `Samples` the risk is the mean over the rows. On `SingleIndex` and
        `Teacher`, with the square loss, it is exact. Otherwise the flow descends the mean over
        fixed draws, and the risk that is reported is the mean over others.
    activation
        A name, a `Hermite` or a continuous NumPy function.
    loss
        ``"square"`` is |y - f|^2 / 2, and ``"huber"`` goes on linearly from |y - f| = 1.
        ``"logistic"`` is log(1 + exp(-y f)), ``"exponential"`` is exp(-y f) and ``"hinge"`` is
        max(1 - y f, 0), where the larger of two classes is y = +1. ``"softmax"`` is the
        cross-entropy, with an output for each class in sorted order. A function ``loss(f, y)`` gets
        arrays of the labels' shape, (n,) or (n, K), and gives each example's loss.
    bias
        Whether a neuron has a bias b.
    outer
        ``"trained"``, or ``"fixed"`` for a = 1, which a point then leaves out.
    sphere
        Whether w is held to length 1.
    ridge
        Adds (ridge / 2) int |point|^2 to the energy, and not to the risk.
    temperature
        The weight of the entropy: a number, or a function of time.
    initial
        The law of a point, or a dict with laws for any of ``"a"``, ``"w"`` and ``"b"``. By default
        a ~ N(0, 1), b ~ N(0, 1 / d), and w is N(0, I / d), or uniform on the sphere.
    outer_rate
        How many times as fast as w the outer weights learn. The metric is da^2 / rate + dw^2. At 0
        they keep their first values.
    birth_death
        The rate at which neurons of low Psi gain weight from those of high Psi.
    test
        Other data, or a pair (X, y). A run records the risk on it as ``"test_risk"``.
    scale
        The metric is multiplied by its square, so the tangent kernel at the start does not depend
        on it. The larger it is, the less the neurons move. The NTK parametrisation of m neurons is
        the scale sqrt(m).
    paired
        Whether the neurons are drawn in pairs (a, w), (-a, w), so that f = 0 at the start.
    """
    data = as_source(data)
    if data.dim > _LARGEST_DIM:
        raise ValueError(
            f"dim is {data.dim:,}, and the limit is {_LARGEST_DIM:,}. "
            "wgf.problems.symmetric_network and latent_network take any dim."
        )
    trained = checks.choice(outer, "outer", ["trained", "fixed"]) == "trained"
    rate = checks.number(outer_rate, "outer_rate", least=0)
    if rate not in (0, 1) and not trained:
        raise ValueError(f'outer_rate is {rate:g}, but outer="fixed". Use outer="trained".')
    name, bias = risks.loss_name(loss), checks.flag(bias, "bias")
    scale, paired = checks.number(scale, "scale", above=0), checks.flag(paired, "paired")
    if paired and not trained:
        raise ValueError(
            'Paired neurons have opposite outer weights, but outer="fixed" makes all of those 1. '
            'Use outer="trained", with outer_rate=0 to freeze them.'
        )
    examples = None if risks.is_exact(data, name, bias) else risks.fixed_examples(data, name)
    coding, own_loss = (Coding(), None) if examples is None else loss_of(loss, examples)
    if coding.outputs > 1 and not trained:
        raise ValueError(
            f'There are {coding.outputs} outputs, which outer="fixed" would make all equal. Use '
            'outer="trained", with outer_rate=0 to freeze the outer weights.'
        )
    model = Network(
        data,
        as_trainable(activation),
        trained=trained,
        sphere=checks.flag(sphere, "sphere"),
        ridge=checks.number(ridge, "ridge", least=0),
        rate=rate,
        bias=bias,
        coding=coding,
        scale=scale,
        paired=paired,
        own_loss=own_loss,
    )
    if scale != 1 and model.space.size == 1:
        raise ValueError(
            "A scale needs neurons with more than one coordinate. Give them a bias, or use "
            'outer="trained" with outer_rate=0.'
        )
    internal, metric = InternalEnergy.of(temperature), Metric.of(birth_death)
    metric = Metric(metric.birth_death / scale**2)
    flow = _started(network_flow(model, examples, internal, metric), model, initial)
    flow = replace(flow, start=in_pairs(model, flow.start)) if paired else flow
    return from_flow(with_test(flow, test), Model)


def as_source(data: Any) -> Source:
    """Check a user's `data` argument."""
    if not isinstance(data, Source):
        raise TypeError(
            "data must be a wgf.data.Samples, SingleIndex, MultiIndex, Teacher or Stream, but it "
            f"is a {type(data).__name__}. Wrap arrays as wgf.data.Samples(X, y)."
        )
    return data


def loss_of(loss: Any, examples: Examples) -> tuple[Coding, OwnLoss | None]:
    """How labels are coded for a user's `loss`, and that itself if it is a function."""
    coding = Coding.of(risks.loss_name(loss), examples.labels)
    return coding, OwnLoss(loss, coding.targets(examples.labels)) if callable(loss) else None


def single_index(
    dim: int,
    link: Any,
    activation: Any,
    *,
    noise: float = 0.0,
    temperature: float | Callable[[float], float] = 0.0,
    birth_death: float = 0.0,
) -> Model:
    """Unit neurons with a = 1, started uniformly, learning y = link(x_1) + noise on N(0, I).

    `reduced()` is the same flow on the angle to the first axis. Both record ``"overlap"``, the
    mean cosine of that angle. `link` and `activation` are names, `Hermite` series or functions.
    """
    data = SingleIndex(checks.integer(dim, "dim", least=3), link, noise)
    flow = as_flow(
        network(
            data,
            activation,
            outer="fixed",
            sphere=True,
            temperature=temperature,
            birth_death=birth_death,
        )
    )
    return from_flow(replace(flow, recipe={**flow.recipe, "name": "single_index"}), Model)


def network_flow(
    model: Network, examples: Examples | None, internal: InternalEnergy, metric: Metric
) -> Flow:
    """A network's flow from the default start. Without `examples`, its risk is exact."""
    data, coding, decay = model.data, model.coding, None
    rule: Rule | None = None
    if examples is None or examples.drawn:
        rule = series_rule(model) if examples is None else Draws.of(model, examples)
        risk = rule.risk_terms
    else:
        risk = risks.mean_risk(model, examples)
    if model.ridge:
        decay = Decay(model.ridge, model.inner if model.sphere else None)
    observables: dict[str, Observable] = {}
    if isinstance(data, SingleIndex):
        observables["overlap"] = mean_of(partial(_overlap, model.inner))
    if not model.sphere:
        observables["radius"] = mean_of(partial(_radius, model.inner))
    recipe = {"name": "network", "data": data.settings(), "ridge": model.ridge}
    optional = {
        "loss": coding.loss != "square"
        and (model.own_loss.settings if model.own_loss else coding.loss),
        "scale": model.scale != 1 and model.scale,
        "paired": model.paired,
        "bias": model.bias,
        **(rule.settings if rule else {}),
    }
    why_not = _obstacle(model)
    return Flow(
        model.space,
        Energy(risk, internal, decay),
        metric,
        Sampler(partial(draw_neurons, model, {})),
        Reduction(why_not=why_not) if why_not else Reduction("angle", _on_the_angle),
        recipe=recipe
        | {"activation": model.activation.settings}
        | {name: value for name, value in optional.items() if value},
        observables=observables,
        network=model,
        predictor=model.predictor,
        rule=rule,
        landmarks=partial(_teachers, model) if isinstance(data, SingleIndex | Teacher) else None,
    )


def as_stored(flow: Flow, settings: dict[str, Any]) -> Flow:
    """The flow with the draws, nodes or terms that the library chose for the run in a file."""
    if (rule := flow.rule) is None:
        return flow
    own = rule.settings
    if "draws" in settings and flow.network is not None and not rule.random:
        rule = Draws.of(flow.network)  # Files from before the risk with a bias was exact.
    if (rule := rule.stored(settings)).settings == own:
        return flow
    recipe = {name: value for name, value in flow.recipe.items() if name not in own}
    return replace(flow, recipe=recipe).with_rule(rule)


def _started(flow: Flow, model: Network, initial: Any) -> Flow:
    """The flow from a user's `initial`."""
    if isinstance(initial, Mapping):
        laws = separate_laws(model, initial)
        if not laws:
            return flow
        recipe = {**flow.recipe, "laws": {name: describe(law) for name, law in laws.items()}}
        flow = replace(flow, start=Sampler(partial(draw_neurons, model, laws)), recipe=recipe)
    elif initial is not None:
        flow = replace(flow, start=as_start(initial, flow.space))
    if initial is None or flow.reduction.build is None:
        return flow
    why_not = "a start of your own need not be symmetric. With initial=None it is."
    return replace(flow, reduction=Reduction(why_not=why_not))


def _teachers(model: Network) -> Array:
    """The teacher's neurons, as points of the students' space."""
    w = model.data.weights if isinstance(model.data, Teacher) else np.eye(1, model.data.dim)
    w = w[w.any(1)]
    points = np.column_stack(
        [np.ones((len(w), model.outer)), w, np.zeros((len(w), model.bias + 0))]
    )
    return model.space.checked(model.space.retract(points))


def _obstacle(model: Network) -> str:
    """Why the network does not reduce to the angle, or nothing if it does."""
    if not isinstance(model.data, SingleIndex):
        return "its data is not a SingleIndex, so it has no symmetry."
    if not risks.is_exact(model.data, model.coding.loss, model.bias):
        return "its risk is a mean over draws, which have no symmetry."
    if model.data.covariance is not None or model.scale != 1:
        return "it has a covariance or a scale, which the flow on the angle has not."
    if model.bias:
        return "a bias adds a coordinate."
    if model.trained:
        return (
            "this network trains its outer weights, which adds a coordinate. There is "
            'wgf.problems.symmetric_network for (a, angle), and outer="fixed" for the angle alone.'
        )
    if not model.sphere:
        return "a free norm of w adds a coordinate. With sphere=True it has none."
    return "" if model.data.dim >= 3 else "it needs dim of at least 3."


def _on_the_angle(full: Flow) -> Flow:
    assert isinstance(full.network, Network) and isinstance(full.network.data, SingleIndex)
    data, ridge, activation = full.network.data, full.network.ridge, full.network.activation
    build = partial(ring_potential, data.dim, data.link, activation, data.noise)
    if (rule := ring_rule(build, data.link, activation)) is not None:
        rule = rule.stored(dict(full.recipe))
    risk = rule.risk_terms if rule else build(UNIT_TERMS)
    internal = replace(full.energy.internal, volume=AngleVolume(data.dim))
    return Flow(
        symmetry.ANGLES,
        Energy(risk, internal, Decay(ridge, slice(0, 1)) if ridge else None),
        full.metric,
        angle_law(data.dim),
        Reduction("angle", full_size=data.dim),
        recipe=full.recipe,
        observables={"overlap": mean_of(np.cos)},
        rule=rule,
    )


def _radius(inner: slice, points: Array) -> Array:
    return symmetry.radius(points.reshape(len(points), -1)[:, inner])


def _overlap(inner: slice, points: Array) -> Array:
    first = points.reshape(len(points), -1)[:, inner.start]
    return first / np.maximum(_radius(inner, points), 1e-300)
