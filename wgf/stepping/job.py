"""What was asked of `solve`, kept so that it can be run again with other settings."""

from dataclasses import dataclass, field, replace
from typing import Any

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.flow.observables import Observable
from wgf.flow.problem import Problem


@dataclass(frozen=True, eq=False)
class Job:
    """`flow` is the problem's from where the run starts, and `observables` are added to its own."""

    problem: Problem
    flow: Flow
    times: Array
    observables: dict[str, Observable] = field(default_factory=dict)
    until: Any = None

    def __post_init__(self) -> None:
        if not self.flow.frames and self.flow.driven:
            object.__setattr__(self, "flow", replace(self.flow, frames=tuple(self.times.tolist())))
