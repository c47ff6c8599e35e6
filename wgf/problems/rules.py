"""The rules by which a network's risk is summed: over fixed draws, or over a series' terms."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from wgf._base.checks import Array
from wgf.activations.activation import UNIT_TERMS, Activation
from wgf.data.source import Examples
from wgf.flow.architecture import Learner, Network
from wgf.flow.energy import Energy
from wgf.flow.rule import Rule, tolerance
from wgf.geometry.measures import Measure
from wgf.problems import risks
from wgf.terms.functional import Functional

#: The library takes this many draws at most, unless their inputs would be over so many numbers.
_MOST_DRAWS, _MOST_NUMBERS = 2**20, 2**26
_FEWEST_DRAWS, _BLOCKS = 256, 16


@dataclass(frozen=True, eq=False)
class Draws(Rule):
    """A mean over fixed draws. The risk that is reported is over `others`, as many or more.

    A run from a file that has no such count goes on with `others` = 0, and reports its own.
    """

    model: Learner
    others: int
    replica: int = 0
    _last: list[Any] = field(default_factory=lambda: [None], init=False)

    name, random = "draws", True

    @classmethod
    def of(cls, model: Learner, examples: Examples | None = None) -> Self:
        """The first rule. `examples` are its draws, if those have been made already."""
        data = model.data
        count = data.draws or data.usual_draws
        rule = cls(count, data.draws is not None, model, max(count, data.usual_draws))
        if examples is not None:
            vars(rule)["risk_terms"] = risks.mean_risk(model, examples)
        return rule

    @cached_property
    def risk_terms(self) -> Functional:
        examples = risks.fixed_examples(self.model.data, self._loss, self.count, self.replica)
        return risks.mean_risk(self.model, examples)

    @property
    def _loss(self) -> str:
        return self.model.coding.loss

    @property
    def most(self) -> int:
        return min(_MOST_DRAWS, _MOST_NUMBERS // self.model.data.dim)

    @property
    def settings(self) -> dict[str, Any]:
        return {"draws": self.count, **({"held_out": self.others} if self.others else {})}

    @property
    def advice(self) -> str:
        return (
            f"the neurons fit the {self.count:,} fixed draws better than fresh ones, so this is "
            f"not the flow of the population risk. {'Raise draws, or use' if self.given else 'Use'}"
            " SGD, which draws fresh examples."
        )

    def refined(self, factor: float, replica: int = 0) -> Self:
        count, others = (
            max(round(n * factor), min(n, _FEWEST_DRAWS)) for n in (self.count, self.others)
        )
        return replace(self, count=count, others=others, replica=replica)

    def stored(self, settings: dict[str, Any]) -> Self:
        count = self.count if self.given else settings.get("draws", self.count)
        return replace(self, count=count, others=settings.get("held_out", 0))

    @cached_property
    def _blocks(self) -> tuple[list[Energy], Array]:
        """The held-out draws in parts, whose scatter shows their noise; and the parts' sizes."""
        number = risks.HELD_OUT + self.replica
        examples = risks.fixed_examples(self.model.data, self._loss, self.others, number)
        rows = np.arange(len(examples.X))
        if not examples.drawn:  # The corners of a cube come in order.
            rows = np.random.default_rng(0).permutation(rows)
        parts = np.array_split(rows, min(_BLOCKS, len(rows)))
        blocks = (examples._replace(X=examples.X[k], labels=examples.labels[k]) for k in parts)
        energies = [Energy(risks.mean_risk(self.model, block, "A fresh draw")) for block in blocks]
        return energies, np.array([len(part) for part in parts])

    def _by_block(self, measure: Measure) -> Array:
        """A frame is asked about more than once."""
        if (last := self._last[0]) is None or last[0] is not measure:
            self._last[0] = last = measure, np.array([e.risk(measure) for e in self._blocks[0]])
        return last[1]

    def held_out(self, measure: Measure) -> float | None:
        if not self.others:
            return None
        return float(np.average(self._by_block(measure), weights=self._blocks[1]))

    def misses(self, measure: Measure, risk: float | None) -> bool:
        """Whether the held-out risk is clearly higher, as it stands or less that of f = 0.

        The second has less noise where little has been learnt of labels with heavy tails.
        """
        if self.held_out(measure) in (None, risk):  # SGD descends no fixed draws.
            return False
        risk = Energy(self.risk_terms).risk(measure) if risk is None else risk
        own, gaps = self.risk_terms.constant, self._by_block(measure) - risk
        at_zero = np.array([energy.risk_terms.constant for energy in self._blocks[0]])
        fewer = min(self.others / self.count, _BLOCKS)  # Very few draws are too few, if by chance.
        least = lambda x: x.mean() - 4 * x.std(ddof=1) * np.sqrt((1 + fewer) / len(x))
        return bool(max(least(gaps), least(gaps - at_zero + own)) > 0.01 * (own or 0.5))


@dataclass(frozen=True, eq=False)
class Terms(Rule):
    """A Hermite series. `build` makes the risk from the number of terms, which starts `usual`."""

    build: Callable[[int], Functional]
    usual: int

    name = "terms"

    @classmethod
    def of(cls, build: Callable[[int], Functional], usual: int) -> Self:
        return cls(usual, False, build, usual)

    @cached_property
    def risk_terms(self) -> Functional:
        return self.build(self.count)

    @property
    def most(self) -> int:
        return 2**16

    @property
    def settings(self) -> dict[str, Any]:
        return {} if self.count == self.usual else {"terms": self.count}

    @property
    def advice(self) -> str:
        return (
            f"the Hermite series of the activation is cut too soon at {self.count:,} terms, for "
            "neurons that are so steep and so nearly aligned. Train on a sample, which needs no "
            "series: wgf.problems.network(wgf.data.Samples(*data.sample(n)), ...)."
        )

    def refined(self, factor: float, replica: int = 0) -> Self:
        return replace(self, count=8 * max(round(self.count * factor / 8), 8))

    def misses(self, measure: Measure, risk: float | None) -> bool:
        terms = self.risk_terms
        if (unknown := terms.truncation(*measure.nodes())) <= tolerance(0, terms.magnitude):
            return False
        risk = Energy(terms).risk(measure) if risk is None else risk
        return unknown > tolerance(risk, terms.magnitude)


def series_rule(model: Network) -> Terms:
    """That of a network's population risk."""
    return Terms.of(partial(risks.exact_risk, model), risks.usual_terms(model))


def ring_rule(
    build: Callable[[int], Functional], link: Activation, activation: Activation
) -> Terms | None:
    """That of a risk on the angle, or None if it has no series that is cut."""
    # Pairs of ReLU neurons have a closed form, so only a rough link of another kind needs one.
    rough = link if activation.known == "relu" else activation
    cut = rough.known != "relu" and len(rough.coefficients) > UNIT_TERMS - 2
    return Terms.of(build, UNIT_TERMS) if cut else None
