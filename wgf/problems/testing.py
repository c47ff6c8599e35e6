"""The risk of a network on other data than it learns."""

from dataclasses import replace
from functools import partial
from typing import Any

from wgf.data import Samples
from wgf.data.source import Source, in_order
from wgf.flow.architecture import Learner, Network
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow
from wgf.flow.observables import Observable
from wgf.geometry.measures import Measure
from wgf.problems import risks
from wgf.problems.rules import Terms, series_rule


def _as_test(test: Any) -> Source:
    """Check a user's `test` argument."""
    if isinstance(test, tuple | list) and len(test) == 2:
        return Samples(*test)
    if not isinstance(test, Source):
        raise TypeError(
            "test must be data, such as wgf.data.Samples(X, y), or the pair (X, y), but it is a "
            f"{type(test).__name__}."
        )
    return test


def with_test(flow: Flow, test: Any) -> Flow:
    """A model's flow, which records the risk on a user's `test` if there is one."""
    if test is None:
        return flow
    assert flow.network is not None
    test = _as_test(test)
    observables = {**flow.observables, "test_risk": _risk_on(flow.network, test)}
    return replace(flow, observables=observables, recipe={**flow.recipe, "test": test.settings()})


def _risk_on(model: Learner, test: Source) -> Observable:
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
    if (
        isinstance(model, Network)
        and risks.is_exact(test, loss, model.bias)
        and model.coding.outputs == 1
    ):
        rule = series_rule(replace(model, data=test))
        rule.risk_terms  # noqa: B018  Inputs that it cannot take are refused now.
        return partial(_exact, rule)
    # The test may be the very law whose draws are trained on.
    examples = risks.fixed_examples(test, loss, number=risks.HELD_OUT)
    labels = examples.labels[:, outputs] if examples.labels.ndim == 2 else examples.labels
    examples = examples._replace(X=examples.X[:, inputs], labels=labels)
    return Energy(risks.mean_risk(model, examples, "The test set")).risk


def _exact(rule: Terms, measure: Measure) -> float:
    return Energy(rule.enough_for(measure).risk_terms).risk(measure)
