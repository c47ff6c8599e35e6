"""What a solver is to the driver: frozen settings that make a stepper."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Self

import numpy as np

from wgf._base import checks
from wgf._base.doubts import Doubt
from wgf._base.errors import Unsuitable
from wgf.flow.devices import placed
from wgf.flow.flow import Flow
from wgf.flow.system import SystemFlow
from wgf.geometry.space import GRID_DIMENSIONS
from wgf.stepping.lockstep import Lockstep
from wgf.stepping.stepper import Stepper

#: The settings that count atoms, cells or modes, and those that shrink as the time step does.
COUNTS, STEPS = ("n", "cells", "modes"), ("step", "rtol")


@dataclass(frozen=True)
class Solver(ABC):
    """A solver's settings, as a frozen dataclass of plain values.

    None means chosen from the problem, and the run records the choice. Settings named ``n``,
    ``cells``, ``modes``, ``step``, ``rtol``, ``seed``, ``order`` or ``batch`` get the usual checks.
    """

    #: Every solver by its name, so that a file can name one.
    subclasses: ClassVar[dict[str, type["Solver"]]] = {}
    #: Its name in reports and files. By default, that of the class.
    name: ClassVar[str]
    #: Whether all atoms feel the same noise, so that more of them do not average it out.
    shares_noise: ClassVar[bool] = False
    #: Whether its steps solve no equations, so that sums in single precision or on a mesh will do.
    explicit: ClassVar[bool] = False
    #: Whether it takes a mobility, a `Dirichlet` and a `Joint`.
    eulerian: ClassVar[bool] = False
    #: For a solver of the library that messages may name, its place in their lists.
    rank: ClassVar[int | None] = None
    #: What it cures, when another solver has met it.
    cures: ClassVar[Doubt] = Doubt.NONE

    def __init_subclass__(cls) -> None:
        if not hasattr(cls, "name"):
            cls.name = cls.__name__
        if "name" in vars(cls) and not _is_own(Solver.subclasses.get(cls.name)):
            Solver.subclasses[cls.name] = cls

    def __post_init__(self) -> None:
        for name, value in vars(self).copy().items():
            if name in ("cells", "modes") and np.ndim(value) == 1:
                value = _as_counts(value, name)
            elif name == "batch" and isinstance(value, str):
                value = checks.choice(value, name, ["full"])
            elif name in ("seed", "order", "batch") or (name in COUNTS and value is not None):
                value = checks.integer(value, name, least=0 if name == "seed" else 1)
            elif name in STEPS and value is not None and not self.is_schedule(name, value):
                value = checks.number(value, name, above=0 if name == "step" else 1e-15)
            object.__setattr__(self, name, value)

    def is_schedule(self, name: str, value: Any) -> bool:
        """Whether a setting is a function of time, and may be."""
        return False

    @classmethod
    def for_comparison(cls, flow: Flow, duration: float) -> Self:
        """The settings with which `compare` runs it by default."""
        return cls()

    def obstacle(self, flow: Flow) -> str | None:
        """Why this solver cannot take the flow, as a sentence; or None if it can."""
        return None

    @abstractmethod
    def discretise(self, flow: Flow, duration: float) -> Stepper:
        """The stepper of one run, for a flow that has no `obstacle`."""

    def refusal(self, flow: Flow) -> str | None:
        """The `obstacle` of a flow, or of any of its species."""
        if flow.eulerian and not self.eulerian:
            return f"{type(self).__name__} cannot take a mobility, a Dirichlet or a Joint."
        members = [flow] if self.takes_species(flow) else flow.members
        return next(filter(None, map(self.obstacle, members)), None)

    def stepped(self, flow: Flow) -> Flow:
        """The flow that it would step: this one, or its reduction."""
        return flow

    def takes_species(self, flow: Flow) -> bool:
        """Whether `discretise` takes this system whole. If not, it gets each species."""
        return False

    def shared_by(self, chosen: "list[Solver]") -> "Solver":
        """Settings that are as fine as those that it has `chosen` for each species."""
        changes: dict[str, Any] = {}
        for name in (name for name, value in self.settings().items() if value is None):
            if values := [x for solver in chosen if (x := solver.settings()[name]) is not None]:
                changes[name] = (np.min if name in STEPS else np.max)(values, axis=0).tolist()
        return replace(self, **changes | ({"n": None} if {"n", "cells"} <= set(changes) else {}))

    def start(self, flow: Flow, duration: float) -> Stepper:
        """`discretise`, or a refusal that names the solvers that can take the flow."""
        if (reason := self.refusal(flow)) is not None:
            raise Unsuitable(f"{reason} {alternatives(flow)}")
        if isinstance(whole := self.stepped(flow), SystemFlow) and not self.takes_species(whole):
            return Lockstep(whole, duration, self)
        # Sums through a mesh are good enough for an explicit step whose rtol is 1e-8.
        share = self.explicit * (getattr(self, "rtol", None) or 1.0) / 1e-8
        return self.discretise(placed(flow.sharpened(share), self.explicit), duration)

    def refined(self, factor: float, only: str | None = None) -> Self:
        """A copy that is `factor` times as fine in space and in time; coarser if that is below 1.

        Counts are multiplied by it, a step is divided by it, and `rtol` by its square. Settings
        that are None stay so. `only` names the one setting to change.
        """
        changes: dict[str, Any] = {}
        for name, value in self.settings().items():
            if value is None or factor == 1 or only not in (None, name):
                continue
            if name in COUNTS:
                counts = tuple(_whole(count * factor) for count in np.ravel(value).tolist())
                changes[name] = counts if np.ndim(value) else counts[0]
            elif name == "step" and callable(value):
                changes[name] = lambda time, step=value: step(time) / factor
            elif name in STEPS:
                changes[name] = max(value / factor ** (1 if name == "step" else 2), 2e-15)
        return replace(self, **changes)

    def in_space(self, factor: float) -> Self:
        """`refined` in all but the step and `rtol`."""
        kept = {name: value for name, value in self.settings().items() if name in STEPS}
        return replace(self.refined(factor), **kept)

    def in_time(self, factor: float) -> Self:
        """`refined` in the step and `rtol`, or in everything if the solver has neither."""
        finer = self.refined(factor)
        steps = {name: value for name, value in finer.settings().items() if name in STEPS}
        return replace(self, **steps) if steps else finer

    def order_in_time(self, flow: Flow) -> float:
        """The power of the step with which the error falls."""
        return getattr(self, "order", 1)

    def order_in_space(self, flow: Flow) -> float:
        """The power of `in_space`'s factor with which the error falls."""
        return 2

    def is_regular(self, flow: Flow) -> bool:
        """Whether the error keeps to those powers.

        It does not where it varies with the place of a kink or a front within its cell.
        """
        mean_field = flow.energy.mean_field
        return mean_field.smooth and not (
            mean_field.steep or flow.energy.internal.capped or flow.eulerian
        )

    def cost_in_space(self, flow: Flow) -> float:
        """The power of `in_space`'s factor with which the cost of a run grows."""
        mean_field, cells = flow.energy.mean_field, getattr(self, "cells", None)
        if cells is None:
            return 2 if mean_field.pairwise else 1
        # A finer grid takes more steps, too.
        dense, axes = mean_field.pairwise and mean_field.visits_cell_pairs(), np.size(cells)
        return axes * (2 if dense else 1) + min(axes / 2, 1)

    @property
    def on_a_grid(self) -> bool:
        """Whether it has been given its cells or its modes."""
        return bool(getattr(self, "cells", None) or getattr(self, "modes", None))

    def counts(self) -> dict[str, Any]:
        """The settings that count atoms, cells or modes."""
        return {name: value for name, value in self.settings().items() if name in COUNTS}

    def settings(self) -> dict[str, Any]:
        """Each setting by name."""
        return {setting.name: getattr(self, setting.name) for setting in fields(self)}


def _whole(count: float) -> int:
    """Quadrature nodes come in pairs."""
    return max(1, round(count)) if count < 50 else 2 * round(count / 2)


def _as_counts(cells: Any, name: str) -> Any:
    counts = tuple(checks.integer(count, name) for count in cells)
    if not 0 < len(counts) <= GRID_DIMENSIONS:
        raise ValueError(
            f"{name} has {len(counts)} entries, but a grid has up to three dimensions. Grids of "
            "four or more dimensions are not supported; use Particles there."
        )
    return counts if len(counts) > 1 else counts[0]


def _is_own(kind: type | None) -> bool:
    return kind is not None and kind.__module__.startswith("wgf.")


def able(flow: Flow, but: Solver | None = None, curing: Doubt = Doubt.NONE) -> list[str]:
    """The classes of the library's solvers that take the flow, as a user would write them."""
    kinds: list[Any] = [k for k in Solver.subclasses.values() if _is_own(k) and k.rank is not None]
    kinds = [kind for kind in kinds if curing in kind.cures and not isinstance(but, kind)]
    kinds.sort(key=lambda kind: kind.rank)
    direct = [kind.__name__ for kind in kinds if kind().refusal(flow) is None]
    return direct + [
        f"{kind.__name__} on problem.reduced()"
        for kind in kinds
        if flow.line is not None and kind().refusal(flow) and not kind().refusal(flow.line)
    ]


def alternatives(flow: Flow, but: Solver | None = None) -> str:
    """A sentence that names the library's solvers of the flow itself that can take it."""
    names = able(flow, but)
    if not names:
        return "No other solver takes this problem either."
    return f"For this problem use {' or '.join(filter(None, [', '.join(names[:-1]), names[-1]]))}."


def written(solver: Solver) -> str:
    """A solver with its resolution, as a user would write it."""
    shown = lambda value: f"{value:.3g}" if isinstance(value, float) else value
    given = [(k, v) for k, v in solver.settings().items() if k in (*COUNTS, *STEPS) and v]
    listed = ", ".join(f"{k}={shown(v)}" for k, v in given if not solver.is_schedule(k, v))
    return f"{type(solver).__name__}({listed})"


def as_solver(solver: Any) -> Solver:
    """Check a user's `solver` argument."""
    if not isinstance(solver, Solver):
        raise TypeError(
            "solver must be wgf.Particles(), wgf.FiniteVolume(), wgf.JKO(), wgf.Spectral() or "
            f"wgf.SGD(), brackets included, but it is {solver!r}."
        )
    return solver
