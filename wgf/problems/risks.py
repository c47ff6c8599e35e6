"""A network's risk on any data: exact where Gaussian inputs allow it, and otherwise a mean."""

from typing import Any

import numpy as np

from wgf._base import checks
from wgf.activations.activation import UNIT_TERMS
from wgf.activations.biased import expansion
from wgf.activations.radial import USUAL_TERMS
from wgf.data import SingleIndex, Teacher
from wgf.data.covariance import Covariance
from wgf.data.labels import CUSTOM
from wgf.data.mixture import TwoGaussians
from wgf.data.source import Examples, Source
from wgf.flow.architecture import Learner, Network
from wgf.flow.ensemble import Ensemble
from wgf.geometry.products import unscaled
from wgf.kernels.losses import LOSSES
from wgf.terms.functional import Functional, Sum
from wgf.terms.networks import gaussian, splines, targets
from wgf.terms.networks.empirical import Batch, Empirical
from wgf.terms.networks.outer import OuterOnSample, SeveralOutputs, TrainedOuter
from wgf.terms.networks.transformed import Transformed
from wgf.terms.networks.units import OfUnits

#: The fixed draws are set 0, and replicas' follow. The sets that are held out count from here.
HELD_OUT = 10**6


def loss_name(loss: Any) -> str:
    """Check a user's `loss` argument."""
    return CUSTOM if callable(loss) else checks.choice(loss, "loss", LOSSES)


def is_exact(data: Source, loss: str, bias: bool) -> bool:
    """Whether the population risk has a closed form or a series.

    Inputs on a sphere have neither, and without a bias `exact_risk` refuses them.
    """
    gaussian = getattr(data, "inputs", "gaussian") == "gaussian"
    known = isinstance(data, SingleIndex | Teacher | TwoGaussians)
    return known and loss == "square" and (gaussian or not bias)


def fixed_examples(data: Source, loss: str, count: int | None = None, number: int = 0) -> Examples:
    """The rows that a risk is the mean over. Label noise adds a constant to a square loss."""
    return data.fixed(count or data.draws or data.usual_draws, number, noiseless=loss == "square")


def usual_terms(model: Network) -> int:
    """Where the series of the population risk is cut at first."""
    return UNIT_TERMS if _share_a_series(model) else USUAL_TERMS


def exact_risk(model: Network, terms: int) -> Functional:
    """The population risk, with any series cut at this many terms."""
    data = model.data
    if isinstance(data, TwoGaussians):
        return _with_outer(model, _transformed(model, _two_scales(model, data.delta, terms), None))
    assert isinstance(data, SingleIndex | Teacher)
    if data.inputs != "gaussian":
        raise ValueError(
            f"The population risk needs Gaussian inputs, but these are {data.inputs!r}. "
            'Use inputs="gaussian", or train on wgf.data.Samples(*data.sample(n)).'
        )
    total = _transformed(model, _with_a_teacher(model, data, terms), data.covariance)
    return _with_outer(model, gaussian.OnLine(total) if data.dim + model.bias == 1 else total)


def _transformed(model: Network, risk: Functional, covariance: Covariance | None) -> Functional:
    plain = model.scale == 1 and covariance is None
    return risk if plain else Transformed(risk, model.scale, covariance)


def mean_risk(model: Learner, examples: Examples, name: str = "y") -> Functional:
    """The mean loss over examples."""
    X, targets = model.coded(examples.X, examples.labels, name)
    floor = targets.shape[1] * examples.noise**2 / 2
    batch = Batch(X, targets, examples.shares)
    if isinstance(model, Ensemble):
        return OfUnits(batch, model.units, model.smooth, model.loss, floor)
    assert isinstance(model, Network)
    return _with_outer(model, Empirical(batch, model.layer, model.loss, floor))


def _with_outer(model: Network, risk: Functional) -> Functional:
    if not model.trained:
        return risk
    if not isinstance(risk, Empirical):
        return TrainedOuter(risk, unscaled(model.space))
    return (OuterOnSample if model.outer == 1 else SeveralOutputs)(risk, unscaled(model.space))


def _has_unit_inputs(model: Network) -> bool:
    """Whether <w, x> has the variance 1 for every neuron."""
    return model.sphere and getattr(model.data, "covariance", None) is None


def _share_a_series(model: Network) -> bool:
    """Whether every neuron has the same Hermite series, up to a factor."""
    same = _has_unit_inputs(model) or model.activation.known == "relu"
    return same and not model.bias and not isinstance(model.data, TwoGaussians)


def _with_a_teacher(model: Network, data: SingleIndex | Teacher, terms: int) -> Functional:
    """On standard inputs. With a covariance, it is that of the whitened neurons."""
    activation, sphere, bias = model.activation, _has_unit_inputs(model), model.bias
    if isinstance(data, SingleIndex):
        link, weights, outer = data.link, data.direction[None], np.ones(1)
    else:
        link, weights, outer = data.activation, data.weights, data.outer
    weights = weights if data.covariance is None else data.covariance.whitened(weights)
    if bias and data.dim == 1 and len(activation.hinges):
        breaks = [link.table(splines.REACH * abs(w)).edges / w for w in weights[:, 0] if w]
        labels = Teacher(weights, outer, link).target
        return splines.Splines(activation, labels, np.concatenate([[], *breaks]), data.noise)
    alike = link.known == activation.known and not bias
    if alike and (closed := gaussian.closed_form(activation, sphere)) is not None:
        norms, directions = gaussian.polar(weights)
        closed.teachers = (
            (directions, -outer * norms) if link.known == "relu" else (weights, -outer)
        )
        own = gaussian.closed_form(link, sphere=False)
        assert own is not None
        return Sum([closed], own.value(weights, outer) + data.noise**2 / 2)
    unit, series = _share_a_series(model), expansion(activation, terms, bias)
    target = targets.Target(link, weights, outer, terms, unit)
    parts: list[Functional] = [
        gaussian.FreeSeries(series, bias=True)
        if bias
        else gaussian.interaction(activation, sphere, terms),
        targets.UnitTeacher(activation, target)
        if unit
        else targets.FreeTeacher(series, target, bias),
    ]
    return Sum(parts, (target.square + data.noise**2) / 2)


def _two_scales(model: Network, delta: float, terms: int) -> Functional:
    series, bias = expansion(model.activation, terms, model.bias), model.bias
    pairs = [gaussian.FreeSeries(series, 1 + y * delta, 0.5, bias) for y in (1, -1)]
    return Sum([*pairs, targets.ScaleContrast(series, delta, bias)], 0.5)
