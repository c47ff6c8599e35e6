"""A resolution that belongs to the problem, and not to the solver."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from wgf._base.errors import AccuracyError, warn
from wgf.geometry.measures import Measure
from wgf.terms.functional import Functional


@dataclass(frozen=True, eq=False)
class Rule(ABC):
    """How the expectation in a network's risk is made a finite sum: of draws, nodes or terms.

    Attributes
    ----------
    count
        How many there are.
    given
        Whether the user chose that.
    """

    count: int
    given: bool

    #: The count's name in a file's settings, and in a user's arguments if it is one.
    name: ClassVar[str]
    #: Whether the sum is over random draws, so that its error shows only among replicas.
    random: ClassVar[bool] = False
    #: What the count is multiplied by where it is seen to be too low.
    growth: ClassVar[float] = 4.0

    @property
    @abstractmethod
    def risk_terms(self) -> Functional:
        """The risk that the flow descends."""

    @property
    @abstractmethod
    def most(self) -> int:
        """The largest count that the library takes by itself."""

    @property
    @abstractmethod
    def advice(self) -> str:
        """What is wrong where it `misses`, and the way out."""

    @abstractmethod
    def misses(self, measure: Measure, risk: float | None) -> bool:
        """Whether the sum is seen to be too coarse for a measure, whose risk by it may be known."""

    @property
    def settings(self) -> dict[str, Any]:
        """What a file records."""
        return {self.name: self.count}

    def stored(self, settings: dict[str, Any]) -> Self:
        """With the count in a file's `settings`, if it was left to the library."""
        return self if self.given else replace(self, count=settings.get(self.name, self.count))

    def held_out(self, measure: Measure) -> float | None:
        """The risk on draws that the flow does not descend, if the sum is over draws."""
        return None

    def refined(self, factor: float, replica: int = 0) -> Self:
        """With `factor` times the count. Each `replica` has draws of its own."""
        return replace(self, count=max(round(self.count * factor), 2))

    def enough_for(self, measure: Measure) -> Self:
        """The first rule from this one on that serves a measure. One that was given is kept."""
        rule = self
        while not rule.random and rule.misses(measure, None):
            if rule.given:
                warn(f"This value is inexact: {rule.advice}")
                break
            if (finer := rule.finer()) is None:
                raise AccuracyError(f"This value cannot be found, as {rule.advice}")
            rule = finer
        return rule

    def finer(self, factor: float | None = None) -> Self | None:
        """The next that the library would try, or None if it may not or cannot go further."""
        if self.given or self.count >= self.most:
            return None
        return self.refined(min(factor or self.growth, self.most / self.count))


def tolerance(risk: float, scale: float) -> float:
    """What a sum may miss by: a share of the risk, or of the risk of f = 0, which is `scale`."""
    return max(3e-3 * abs(risk), 3e-5 * scale)
