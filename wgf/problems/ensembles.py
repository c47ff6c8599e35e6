"""Ensembles of any unit that is written with JAX."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.device import require_jax
from wgf.data.source import Source
from wgf.flow.energy import Energy
from wgf.flow.ensemble import Ensemble, UnitPredictor
from wgf.flow.flow import Flow, Reduction
from wgf.flow.internal_energy import InternalEnergy
from wgf.flow.metric import Metric
from wgf.flow.problem import from_flow
from wgf.geometry.laws import draw
from wgf.geometry.measures import Measure
from wgf.geometry.scipy_laws import as_frozen
from wgf.geometry.spaces import Euclidean
from wgf.geometry.starts import as_start
from wgf.problems import risks
from wgf.problems.model import Model
from wgf.problems.networks import as_source, loss_of
from wgf.problems.rules import Draws
from wgf.problems.testing import with_test
from wgf.terms.decay import Decay


def ensemble(
    data: Source,
    unit: Callable[[Any, Any], Any],
    *,
    initial: Any,
    size: int | None = None,
    loss: str | Callable[[Array, Array], Any] = "square",
    ridge: float = 0.0,
    temperature: float | Callable[[float], float] = 0.0,
    test: Any = None,
) -> Model:
    """The flow of the risk E loss(f(x), y), for f(x) = int unit(theta, x) d(rho).

    Parameters
    ----------
    data
        From `wgf.data`. For a law, the flow descends the mean over fixed draws, and the risk that
        is reported is the mean over others.
    unit
        A JAX function of one theta and one x, both vectors. It gives a number, or one for each
        output or class.
    initial
        The law of theta: `Atoms`, or a scipy.stats law of a vector or of each entry.
    size
        The length of theta, where `initial` does not give it.
    loss, ridge, temperature, test
        As in `network`.
    """
    require_jax("ensemble")
    data, space = as_source(data), Euclidean(_size(initial, size))
    name, start = risks.loss_name(loss), as_start(initial, space)
    examples = risks.fixed_examples(data, name)
    coding, own_loss = loss_of(loss, examples)
    classes = None if coding.classes is None else coding.classes.tolist()
    units = UnitPredictor(unit, data.dim, space.size, data.columns, classes)
    if units.outer != coding.outputs:
        raise ValueError(
            f"unit gives {units.outer} numbers, but these labels need {coding.outputs} under the "
            f"{name} loss. Return one for each output, or under softmax for each class."
        )
    ridge = checks.number(ridge, "ridge", least=0)
    model = Ensemble(data, units=units, ridge=ridge, coding=coding, own_loss=own_loss)
    some = (
        model.coded(examples.X[:3], examples.labels[:3])[0],
        draw(start, 3, np.random.default_rng(0)),
    )
    model = replace(model, smooth=model.is_smooth(*some))
    rule = Draws.of(model, examples) if examples.drawn else None
    risk = rule.risk_terms if rule else risks.mean_risk(model, examples)
    recipe = {"name": "ensemble", "data": data.settings(), "unit": units.settings, "ridge": ridge}
    recipe["loss"] = own_loss.settings if own_loss else name
    flow = Flow(
        space,
        Energy(risk, InternalEnergy.of(temperature), Decay(ridge, None) if ridge else None),
        Metric(),
        start,
        Reduction(why_not="an ensemble has no known symmetry."),
        recipe=recipe | (rule.settings if rule else {}),
        network=model,
        predictor=units,
        rule=rule,
    )
    return from_flow(with_test(flow, test), Model)


def _size(initial: Any, size: Any) -> int:
    """The length of theta."""
    law, given = as_frozen(initial), None if size is None else checks.integer(size, "size")
    own = law.coordinates if isinstance(law, Measure) else None
    if hasattr(law, "rvs") and not hasattr(law, "ppf"):
        own = np.size(law.rvs(random_state=np.random.default_rng(0)))
    if own is None and given is None:
        raise ValueError("initial does not say how long theta is. Give that as size.")
    if None not in (own, given) and own != given:
        raise ValueError(f"size is {given}, but initial has {own} coordinates. Leave size out.")
    return own or given or 0
