"""The single-index network with trained outer weights, on the two coordinates (a, angle)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.activations.activation import UNIT_TERMS, as_activation, as_trainable
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow, Reduction
from wgf.flow.internal_energy import InternalEnergy
from wgf.flow.metric import Metric
from wgf.flow.observables import mean_of
from wgf.flow.problem import Problem, from_flow
from wgf.flow.volume import AngleVolume
from wgf.geometry.grid_laws import product_law
from wgf.geometry.laws import angle_law
from wgf.geometry.measures import Atoms
from wgf.geometry.products import Cylinder
from wgf.geometry.spaces import Euclidean
from wgf.geometry.symmetry import ANGLES
from wgf.problems.neuron_laws import as_law
from wgf.problems.rules import ring_rule
from wgf.terms.decay import Decay
from wgf.terms.networks.outer import TrainedOuter
from wgf.terms.networks.zonal import ring_potential

_WHY_NO_LINE = (
    "a trained outer weight is a second coordinate beside the angle. In "
    "wgf.problems.single_index, a = 1."
)


def symmetric_network(
    dim: float,
    link: Any,
    activation: Any,
    *,
    noise: float = 0.0,
    ridge: float = 0.0,
    outer_rate: float = 1.0,
    initial: Any = None,
    temperature: float | Callable[[float], float] = 0.0,
) -> Problem:
    """The infinite-width limit of ``network(SingleIndex(...), activation, sphere=True)``.

    A point (a, angle) is a ring of unit neurons at that angle to the teacher, so the cost does
    not depend on `dim`, which may be ``math.inf``. `project` carries real neurons (a, w) here.

    Parameters
    ----------
    initial
        The law of a, by default N(0, 1). The directions start uniform, independent of a.
    ridge, outer_rate, temperature
        As in `network`. A temperature needs a finite `dim`.
    """
    dim = np.inf if dim == np.inf else checks.integer(dim, "dim", least=3)
    link, activation = as_activation(link, "link"), as_trainable(activation)
    noise, ridge = checks.number(noise, "noise", least=0), checks.number(ridge, "ridge", least=0)
    space = Cylinder(ANGLES, checks.number(outer_rate, "outer_rate", least=0))
    if (internal := InternalEnergy.of(temperature)).present:
        if dim == np.inf:
            raise ValueError(
                "At infinite dim, any temperature holds every neuron on the equator. Use a finite "
                "dim, or temperature=0."
            )
        internal = replace(internal, volume=AngleVolume(int(dim)))
    if initial is None:
        from scipy.stats import norm

        initial = norm()
    laws: tuple[Any, Any] = (
        as_law(initial, Euclidean(1)),
        Atoms([np.pi / 2]) if dim == np.inf else angle_law(dim),
    )
    recipe = {"name": "symmetric_network", "dim": str(dim), "noise": noise, "ridge": ridge}
    risk = lambda terms: TrainedOuter(ring_potential(dim, link, activation, noise, terms), space)
    rule = ring_rule(risk, link, activation)
    decay = Decay(ridge, slice(1, 2)) if ridge else None
    flow = Flow(
        space,
        Energy(rule.risk_terms if rule else risk(UNIT_TERMS), internal, decay),
        Metric(),
        product_law(*laws, nodes=partial(_product_rule, laws)),
        Reduction("outer and angle", full_size=dim + 1, why_not=_WHY_NO_LINE),
        recipe=recipe | {"link": link.settings, "activation": activation.settings},
        observables={"overlap": mean_of(_overlap)},
        rule=rule,
    )
    return from_flow(flow, Problem)


def _overlap(points: Array) -> Array:
    return np.cos(points[:, 1])


def _product_rule(laws: tuple[Any, Any], n: int) -> tuple[Array, Array]:
    """The product of two rules, with n points at most unless atoms were given."""
    outer, angle = laws
    count = n if isinstance(angle, Atoms) else int(n**0.5)
    a, p = outer.nodes() if isinstance(outer, Atoms) else outer.nodes(count)
    x, q = angle.nodes() if isinstance(angle, Atoms) else angle.nodes(max(1, n // len(a)))
    return np.column_stack([np.repeat(a, len(x)), np.tile(x, len(a))]), np.outer(p, q).ravel()
