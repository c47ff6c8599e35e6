"""A network's risk on any data: exact where Gaussian inputs allow it, and otherwise a mean."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from wgf.data import Samples, SingleIndex, Teacher
from wgf.data.mixture import TwoGaussians
from wgf.data.source import Examples, Source, in_order
from wgf.geometry.measures import Measure
from wgf.geometry.products import Cylinder
from wgf.problems.architecture import Network
from wgf.problems.energy import Energy
from wgf.problems.observables import Observable
from wgf.special.activations import Activation
from wgf.special.radial import RadialSeries
from wgf.terms.functional import Functional, Sum
from wgf.terms.networks import gaussian, teachers
from wgf.terms.networks.empirical import Empirical
from wgf.terms.networks.outer import OuterOnSample, SeveralOutputs, TrainedOuter

#: The fixed draws are set 0, those of error bars' replicas follow, and these check for overfit.
_HELD_OUT, _HELD_OUT_SHARE = (1000, 1001), 1 / 16


def is_exact(data: Source, loss: str, bias: bool) -> bool:
    """Whether the population risk has a closed form or a series."""
    return isinstance(data, SingleIndex | Teacher | TwoGaussians) and loss == "square" and not bias


def fixed_examples(data: Source, loss: str, number: int = 0, share: float = 1.0) -> Examples:
    """The rows that a risk is the mean over. Label noise adds a constant to a square loss."""
    return data.fixed(number, share, noiseless=loss == "square")


def exact_risk(model: Network) -> Functional:
    """The population risk."""
    return _with_outer(model, _population(model.data, model.activation, model.sphere))


def mean_risk(model: Network, examples: Examples, name: str = "y") -> Functional:
    """The mean loss over examples."""
    X, targets = model.coded(examples.X, examples.labels, name)
    floor = targets.shape[1] * examples.noise**2 / 2
    return _with_outer(model, Empirical(X, targets, model.activation, model.coding.loss, floor))


def redrawn_risk(model: Network, replica: int, share: float) -> Functional:
    """The mean over other draws, and `share` times as many."""
    return mean_risk(model, fixed_examples(model.data, model.coding.loss, replica + 1, share))


def _with_outer(model: Network, risk: Functional) -> Functional:
    if not model.trained:
        return risk
    assert isinstance(model.space, Cylinder)
    if not isinstance(risk, Empirical):
        return TrainedOuter(risk, model.space)
    return (OuterOnSample if model.outer == 1 else SeveralOutputs)(risk, model.space)


def as_test(test: Any) -> Source:
    """Check a user's `test` argument."""
    if isinstance(test, tuple | list) and len(test) == 2:
        return Samples(*test)
    if not isinstance(test, Source):
        raise TypeError(
            "test must be data, such as wgf.data.Samples(X, y), or the pair (X, y), but it is a "
            f"{type(test).__name__}."
        )
    return test


def risk_on(model: Network, test: Source) -> Observable:
    """The risk on other data, whose columns are matched to the training data's by name."""
    data, loss = model.data, model.coding.loss
    try:
        inputs = in_order(test.columns, data.columns, "The test set")
        outputs = in_order(test.label_columns, data.label_columns, "The test set's y")
    except ValueError as error:
        raise ValueError(f"test does not fit the training data. {error}") from None
    if test.dim != data.dim:
        raise ValueError(
            f"The test set has {test.dim} columns, but the training data has {data.dim}. Give "
            "both the same features."
        )
    if is_exact(test, loss, model.bias) and model.coding.outputs == 1:
        return Energy(exact_risk(replace(model, data=test))).risk
    examples = fixed_examples(test, loss)
    labels = examples.labels[:, outputs] if examples.labels.ndim == 2 else examples.labels
    examples = examples._replace(X=examples.X[:, inputs], labels=labels)
    return Energy(mean_risk(model, examples, "The test set")).risk


class Overfit:
    """Warns if neurons have learnt the fixed draws, which should stand for the data's law."""

    def __init__(self, model: Network) -> None:
        self.model = model

    @cached_property
    def held_out(self) -> list[Energy]:
        return [Energy(redrawn_risk(self.model, k, _HELD_OUT_SHARE)) for k in _HELD_OUT]

    def __call__(self, measure: Measure, risk: float) -> str | None:
        # Both sets must show it, since a heavy tail may raise the risk on one by chance.
        allowed = lambda energy: 1.5 * risk + 0.02 * (energy.risk_terms.constant or 1.0)
        if any(energy.risk(measure) <= allowed(energy) for energy in self.held_out):
            return None
        return (
            "the neurons fit the fixed draws far better than fresh ones, so this is no longer the "
            "flow of the population risk. Raise the data's draws, or use SGD."
        )


def _population(data: Any, activation: Activation, sphere: bool) -> Functional:
    if isinstance(data, TwoGaussians):
        return _two_scales(data.delta, activation)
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
    terms: list[Functional] = [pairs]
    if link.known == activation.known == "relu":
        pairs.teachers = directions, -outer * norms
    elif link.known == activation.known == "erf" and not sphere:
        pairs.teachers = weights, -outer
    else:
        unit = np.abs(norms - 1).max() < 1e-15
        series = link.coefficients[:, None] if unit else RadialSeries(link)(norms)[0]
        alike = norms if link.settings == activation.settings else None
        terms.append(teachers.SeriesTeacher(activation, sphere, directions, series * outer, alike))
    total = Sum(terms, (square + data.noise**2) / 2)
    return gaussian.OnLine(total) if data.dim == 1 else total


def _two_scales(delta: float, activation: Activation) -> Functional:
    radial = RadialSeries(activation)
    pairs = [gaussian.FreeSeries(radial, 1 + y * delta, 0.5) for y in (1, -1)]
    return Sum([*pairs, teachers.ScaleContrast(radial, delta)], 0.5)
