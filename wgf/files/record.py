"""A run as plain data: what the driver fills in, a file stores, and a trajectory presents."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.geometry import symmetry
from wgf.geometry.measures import Measure
from wgf.geometry.mixture import Mixture, prefixes
from wgf.geometry.space import Space

Arrays = dict[str, Array]


class Columns(NamedTuple):
    """The numbers that every run has, at one frame or as arrays over the frames.

    `crossed` is 1 at a frame where ``until`` ended the run. `doubts` is the sum of the `Doubt`s so
    far, and `misplaced` the mass that may be on the wrong side of a barrier.
    """

    time: Any
    risk: Any
    energy: Any
    drop: Any
    speed: Any
    slope: Any
    work: Any
    floor: Any
    error: Any
    risk_noise: Any
    steps: Any
    seconds: Any
    crossed: Any
    doubts: Any
    misplaced: Any


class Errors(NamedTuple):
    """Error bars, the part of them that is due to sampling, and why they are unknown if they are.

    The arrays have a row for each frame, and a column for each of `Header.quantities` and then
    for W2 on the one-dimensional coordinate. `crossing` is the bar of the time at which ``until``
    ended the run. Bars are `rough` if they are good enough for the run's own goal, but lack W2 and
    may come from a single companion.
    """

    total: Array
    sampling: Array
    causes: list[str]
    crossing: float | None = None
    rough: bool = False


@dataclass(frozen=True)
class Header:
    """What is known of a run before it starts. All but `space` are plain values.

    Attributes
    ----------
    problem, solver
        Their settings, each with a "name".
    measure, shapes
        The kind of measure, or that of each species; and the shape of each of its arrays that
        changes with time.
    observables, diagnostics
        The names of the table's columns after the `Columns`.
    coordinate
        The reduced coordinate, if there is one.
    sampled, estimated
        Whether the run is random, and whether its balance is estimated.
    until
        The name and the level that end the run.
    schedules
        Numbers that tell one dependence on time from another.
    noise_key
        What goes with the seed.
    predictor
        For a network, how to compute its outputs from its neurons.
    fingerprints
        Numbers that tell users' functions from others. Only a file has them.
    """

    problem: dict[str, Any]
    solver: dict[str, Any]
    space: Space
    measure: str | dict[str, str]
    shapes: dict[str, list[int]]
    observables: list[str]
    diagnostics: list[str]
    coordinate: str | None
    sampled: bool
    estimated: bool
    until: list[Any] | None = None
    schedules: Sequence[float] = ()
    noise_key: Sequence[int] = ()
    predictor: dict[str, Any] | None = None
    fingerprints: dict[str, list[float]] | None = None

    @property
    def solver_name(self) -> str:
        return self.solver["name"]

    @property
    def layout(self) -> dict[str, tuple[str, ...]]:
        """The arrays of a frame's measure, each with the names of its axes."""
        return {
            prefix + name: tuple(axis if axis == "coordinate" else prefix + axis for axis in axes)
            for prefix, kind, _ in self.species
            for name, axes in kind.layout(self.space.size).items()
        }

    @property
    def species(self) -> list[tuple[str, type[Measure], float]]:
        """For each, what the names of its arrays begin with, its kind of measure and its mass."""
        if isinstance(self.measure, str):
            return [("", Measure.subclasses[self.measure], self.problem.get("mass", 1.0))]
        masses = [own.get("mass", 1.0) for own in self.problem["species"].values()]
        kinds = [Measure.subclasses[kind] for kind in self.measure.values()]
        return list(zip(prefixes(self.measure), kinds, masses))

    @property
    def names(self) -> list[str]:
        """The name of each column of the table."""
        return [*Columns._fields, *self.observables, *self.diagnostics]

    @property
    def quantities(self) -> list[str]:
        """What has error bars. The risk and the energy win over observables of those names."""
        return list(dict.fromkeys(["risk", "energy", *self.observables]))

    @property
    def frame_size(self) -> int:
        """The numbers in a frame's arrays."""
        return sum(int(np.prod(shape)) for shape in self.shapes.values())


class Origin(NamedTuple):
    """A run's first measure, and its `Record.values` there."""

    measure: Measure
    values: Array


@dataclass
class Record:
    """For each finished frame, a row of `table` and the arrays that change, in `frames`.

    `origin` is the start, which need not be a frame. A file does not hold it.
    """

    header: Header
    requested: Array
    constants: Arrays
    table: Array
    frames: Sequence[Arrays]
    errors: Errors | None = None
    origin: Origin | None = None

    @property
    def columns(self) -> Columns:
        return Columns(*np.ascontiguousarray(self.table.T[: len(Columns._fields)]))

    @property
    def values(self) -> Array:
        """A column for each of the header's `quantities`."""
        own, (first, names) = self.columns, (len(Columns._fields), self.header.observables)
        observed = [first + names.index(name) for name in self.header.quantities[2:]]
        return np.column_stack([own.risk, own.energy, self.table[:, observed]])

    @property
    def causes(self) -> list[str]:
        """Why the run's error is unknown or too large, if it is."""
        return (self.errors and self.errors.causes) or self.doubts.causes

    @property
    def doubts(self) -> Doubt:
        """The blind spots that the run has met."""
        return Doubt(int(self.columns.doubts.max(initial=0)))

    @property
    def on_line(self) -> Sequence[Measure] | None:
        """The measures on the one-dimensional coordinate, if there is one."""
        line = symmetry.onto_line(self.header.space, self.header.coordinate)
        return None if line is None else OnDemand(len(self.table), lambda k: line(self.in_full(k)))

    @property
    def complete(self) -> bool:
        """Whether the run has reached its last time, or the level that ends it."""
        return len(self.table) == len(self.requested) or bool(self.columns.crossed.any())

    def measure(self, index: int) -> Measure:
        """The measure at a frame, as the flow has it: a law, or species."""
        return self.in_full(index).law()

    def in_full(self, index: int) -> Measure:
        """The same with the user's mass."""
        arrays, header, parts = self.constants | self.frames[index], self.header, []
        for prefix, kind, mass in header.species:
            own = {name: arrays[prefix + name] for name in kind.layout(header.space.size)}
            parts.append(kind.from_arrays(own, header.space))
            parts[-1].mass = mass
        named = isinstance(header.measure, dict)
        return Mixture(dict(zip(header.measure, parts))) if named else parts[0]


class Bundle(NamedTuple):
    """A comparison: its runs, the solvers that it skipped, and its checks if they were stored."""

    runs: dict[str, Record]
    skipped: dict[str, str]
    pairs: list[Any] | None


class OnDemand(Sequence[Any]):
    """A sequence whose items are made when they are asked for. It pickles as a list."""

    def __init__(self, count: int, make: Callable[[int], Any]) -> None:
        self._count, self._make = count, make

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._make(k) for k in range(self._count)[index]]
        if not -self._count <= index < self._count:
            raise IndexError(f"There are {self._count} frames, so there is no frame {index}.")
        return self._make(int(np.mod(index, self._count)))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return f"<{self._count} frames>"
