"""A gradient flow, as solvers and studies see it. A `Problem` is its face to the user."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.device import Device
from wgf._base.doubts import Doubt
from wgf._base.functions import digest
from wgf._base.schedule import SCHEDULE
from wgf.flow.architecture import Learner
from wgf.flow.cell_model import slope_on_cells, squared_distance
from wgf.flow.divides import divided
from wgf.flow.energy import Couplings, Energy
from wgf.flow.ensemble import UnitPredictor
from wgf.flow.metric import Metric
from wgf.flow.observables import Observable
from wgf.flow.predictor import Predictor
from wgf.flow.rule import Rule
from wgf.flow.timeline import Timeline
from wgf.geometry import symmetry
from wgf.geometry.laws import Line, Start
from wgf.geometry.measures import Atoms, Measure
from wgf.geometry.mixture import Mixture, as_state
from wgf.geometry.smoothing import smoothed
from wgf.geometry.space import Space
from wgf.geometry.starts import describe, has_a_jump
from wgf.geometry.stored import space_to_plain
from wgf.kernels.mesh_sums import TOLERANCE
from wgf.scans.features import Features, joined
from wgf.terms.probing import probe_points


@dataclass(frozen=True)
class Reduction:
    """How a flow stands to one on fewer coordinates.

    Attributes
    ----------
    coordinate
        The name of the map from full-space points to the reduced ones.
    build
        For a flow in full space, makes from it the exact flow on a line.
    full_size
        For a flow that is itself reduced, the number of coordinates in full space. It is infinite
        if a space of any size may be projected.
    why_not
        Why there is no flow on a line, as a clause; then perhaps a sentence on what would have one.
    real, real_size
        For a limit at infinite dimension, what makes the flow of real neurons, and their size.
    on_request
        Whether it is taken only by `reduced`, because atoms would break the symmetry.
    """

    coordinate: str | None = None
    build: "Callable[[Flow], Flow] | None" = None
    full_size: float | None = None
    why_not: str = ""
    real: "Callable[[], Flow] | None" = None
    real_size: int = 0
    on_request: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Flow:
    """The gradient flow of an energy in a metric, on a space, from a start.

    Its methods take the time since the start, as a stepper counts it.

    Attributes
    ----------
    space
        Where the points live.
    energy
        At the start. `energy_at` gives it at any time.
    birth_death
        The rate of birth and death, which is 0 for plain transport.
    driven
        Whether the energy depends on time.
    diffusive
        Whether there is a temperature or another internal energy, at any time.
    """

    space: Space
    energy: Energy
    metric: Metric
    start: Start
    reduction: Reduction = Reduction()
    #: What a file records about how the flow was made, with at least a "name".
    recipe: Mapping[str, Any] = field(default_factory=dict)
    observables: Mapping[str, Observable] = field(default_factory=dict)
    network: Learner | None = None
    predictor: Predictor | UnitPredictor | None = None
    #: If the risk is a finite sum that stands for an expectation, how fine that is.
    rule: Rule | None = None
    #: The exact solution at a time, where one is known.
    exact: Callable[[float], Line] | None = None
    #: Gives points where Psi is likely to be least.
    landmarks: Callable[[], Array] | None = None
    #: Times on the user's clock at which the energy may jump, sorted. Steps land on them.
    breaks: tuple[float, ...] = ()
    #: The times of the run's frames, on the user's clock, at which the energy is read too.
    frames: tuple[float, ...] = ()
    #: Where the heavy sums are done, if not by numba.
    device: Device | None = None
    #: The time at which an earlier run ended, if this flow goes on from it.
    continued_from: float | None = None
    #: The `noise_key` of the stored run that this flow is to finish.
    stored_noise_key: tuple[int, ...] | None = None
    #: False only to finish a run from a file whose cells or nodes took no heed of summits.
    crowds_summits: bool = True
    #: Whether it is one species of a run, whose energy holds a forecast of the others.
    coupled: bool = False
    couplings: Couplings = Couplings()

    @property
    def mass(self) -> float:
        """That of the user's measure. The flow is its law's, and its energy that over the mass."""
        return self.energy.internal.mass

    @property
    def eulerian(self) -> bool:
        """Whether it has a mobility, a `Dirichlet` or a `Joint`, which only fixed cells take."""
        return bool(self.metric.mobility or self.energy.internal.stiffness)

    @property
    def needs_a_model(self) -> bool:
        """Whether on a grid it is a `CellModel`, since the plain schemes cannot hold it."""
        return self.eulerian or any(m.energy.internal.is_weighted for m in self.members)

    @property
    def is_plain(self) -> bool:
        """Whether it is one species, and needs no such model."""
        return self.members == [self] and not self.needs_a_model

    @property
    def birth_death(self) -> float:
        return self.metric.birth_death

    @property
    def driven(self) -> bool:
        return self.energy.driven

    @property
    def diffusive(self) -> bool:
        return self.energy.internal.present

    @property
    def brownian(self) -> bool:
        """Whether it has linear diffusion and no other, which atoms feel as noise."""
        return self.diffusive and self.energy.internal.linear

    @property
    def round_off(self) -> float:
        """The share of an energy's size that sums in single precision may lose, or 0."""
        return self.device.round_off if self.device else 0.0

    @property
    def start_time(self) -> float:
        """The time of the start, on the user's clock."""
        return self.continued_from or 0.0

    # Species. A plain flow is its own one member.

    @property
    def members(self) -> "list[Flow]":
        """The flow of each species, without the terms that couple them."""
        return [self]

    @property
    def weights(self) -> list[float]:
        """Those of the members' energies in its own."""
        return [1.0]

    def each(self, change: "Callable[[Flow], Flow]") -> "Flow":
        """With each member changed."""
        return change(self)

    def assembled(self, laws: Sequence[Measure]) -> Measure:
        """Its measure, from the law of each member."""
        return laws[0]

    def laws_of(self, measure: Measure) -> list[Measure]:
        """The inverse, for a measure that has the problem's mass or is a law."""
        if isinstance(measure, Mixture):
            raise ValueError(
                f"This measure has the species {', '.join(measure)}, but the problem has none. "
                f'Pick one, as in measure["{next(iter(measure))}"].'
            )
        if measure.mass != 1 and not math.isclose(measure.mass, self.mass, rel_tol=1e-6):
            raise ValueError(
                f"This measure has the mass {measure.mass:g}, but the problem has {self.mass:g}. "
                f"Give the problem that mass, or pass measure.scaled({self.mass:g})."
            )
        return [measure.law()]

    def held(self, measure: Measure) -> "list[Flow]":
        """The flow of each member in the potential of the others, as they are in this measure."""
        return [self]

    def for_each_species(self, observables: Mapping[str, Observable]) -> dict[str, Observable]:
        """A user's observables, as a run records them."""
        return dict(observables)

    def level(self, time: float) -> float:
        """The user's energy less the mass times the flow's, which is M T log M."""
        internal = self.energy.internal
        if internal.mass == 1 or internal.exponent != 1:
            return 0.0
        return internal.at(self.start_time + time).temperature * self.mass * math.log(self.mass)

    def in_full(self, measure: Measure) -> Measure:
        """Its measure with the user's mass."""
        return measure if self.mass == 1 else measure.scaled(self.mass)

    # The right-hand side, and the terms of the balance.

    def energy_at(self, time: float) -> Energy:
        """The energy at a time. It has ``risk(measure)`` and ``value(measure)``."""
        return self.energy.at(self.start_time + time)

    def velocity(self, atoms: Atoms, time: float) -> Array:
        """Minus the gradient of Psi at each atom, along the space and within its walls."""
        gradient = self.energy_at(time).mean_field.gradient(*atoms.nodes())
        return self.space.velocity(atoms.points, gradient)

    def growth(self, atoms: Atoms, time: float) -> Array:
        """The rate at which birth and death raise the log of each atom's weight."""
        return self.metric.growth(atoms.weights, self.energy_at(time).psi(atoms.points, atoms))

    def slope(self, measure: Measure, time: float) -> float:
        """The squared length of the energy's gradient."""
        if self.needs_a_model:
            return slope_on_cells(self, measure, time)
        return self.metric.slope(self.energy_at(time), self.space, measure)

    def speed(self, before: Measure, after: Measure, step: float) -> float:
        """The squared speed between two measures that are a short `step` apart."""
        if self.metric.mobility:
            return squared_distance(self, before, after) / step**2
        return self.metric.squared_distance(before.on(self.space), after.on(self.space)) / step**2

    def work(self, before: Measure, after: Measure, early: float, late: float) -> float:
        """The energy put in between two times: the mean of its change at the two measures.

        That is of second order in the step, and needs no derivative in time, so jumps count too.
        """
        if not self.driven:
            return 0.0
        times = self.start_time + early, self.start_time + late
        first = self.energy.change(before, *times)
        return first if after is before else (first + self.energy.change(after, *times)) / 2

    def doubts(self, measure: Measure, risk: float | None) -> Doubt:
        """Whether the `rule` is too coarse for a measure, whose risk by it may be known."""
        return Doubt.SERIES if self.rule and self.rule.misses(measure, risk) else Doubt.NONE

    def reported_risk(self, measure: Measure, risk: float) -> float:
        """What a user is told where the flow descends `risk`: on draws, that on other ones."""
        held_out = self.rule.held_out(measure) if self.rule else None
        return risk if held_out is None else held_out

    def with_rule(self, rule: Rule) -> "Flow":
        """The same flow with its risk summed in another way."""
        old, recipe = self.energy, {**self.recipe, **rule.settings}
        energy = Energy(rule.risk_terms, old.internal, old.decay, old.time)
        return replace(self, energy=energy, rule=rule, recipe=recipe)

    def sharpened(self, share: float) -> "Flow":
        """With sums through a mesh held to a share of the default tolerance. At 0 they are direct.

        Their error is not smooth in the atoms, which spoils a line search or a difference quotient.
        """
        old = self.energy
        if share >= 1 or (terms := old.risk_terms.sharpened(share * TOLERANCE)) is old.risk_terms:
            return self
        return replace(self, energy=Energy(terms, old.internal, old.decay, old.time))

    def hottest(self, duration: float) -> float:
        """About the highest temperature of a run."""
        times = np.linspace(0, self._lasts(duration), 33).tolist() if self.driven else [0.0]
        return max(self.energy.internal.at(self.start_time + t).temperature for t in times)

    def frozen(self, time: float) -> "Flow":
        """The flow of the energy as it is at this time."""
        energy, recipe = self.energy.frozen(time), {**self.recipe, "frozen_at": time}
        return replace(self, energy=energy, recipe=recipe)

    def timeline(self, duration: float) -> Timeline | None:
        """How the energy changes over a run, if it does."""
        if not self.driven:
            return None
        probes, span = probe_points(self.space, self.start), self._lasts(duration)
        return Timeline(
            self.energy, self.space, probes, self.start_time, span, self.breaks, self.frames
        )

    @cached_property
    def _scanned(self) -> list[tuple[float, Energy]]:
        """The times at which a driven V is scanned in space, each with the energy that keeps it."""
        duration = self.frames[-1] - self.start_time if self.frames else 0.0
        timeline = self.timeline(duration) if self.energy.mean_field.driven and duration else None
        times = timeline.snapshots if timeline else [0.0]
        return [(time, self.energy_at(time)) for time in times]

    def energies_until(self, time: float) -> list[Energy]:
        """Those whose features a run has met by this time: a few, if V is driven."""
        if not self.energy.mean_field.driven:
            return [self.energy_at(time)]
        return [energy for when, energy in self._scanned if when <= time]

    @cached_property
    def _driven_features(self) -> list[tuple[float, Features]]:
        timeline = self.timeline(0.0) if self.energy.mean_field.driven else None
        return [(time, timeline.features_at(time)) for time, _ in self._scanned] if timeline else []

    def features_until(self, time: float) -> Features:
        """On a line, the features that V has had by this time."""
        driven = [features for when, features in self._driven_features if when <= time]
        own = self.energy.mean_field.features
        return joined([own, *driven]) if driven else own

    def _lasts(self, duration: float) -> float:
        """A run whose one frame is its start has a nominal duration, in which nothing is read."""
        return 0.0 if self.frames == (self.start_time,) else duration

    # The start.

    @cached_property
    def start_density(self) -> Line | None:
        """The start as a law on a line. The many atoms of an earlier run stand for one."""
        if isinstance(self.start, Atoms) and self.continued_from is not None:
            return smoothed(self.start)
        if not isinstance(self.start, Line):
            return None
        plain = self.diffusive or self.birth_death or self.network or not self.crowds_summits
        return self.start if plain else divided(self.start, self.energy_at(0.0).mean_field)

    @cached_property
    def starts_infinite(self) -> bool:
        """Whether the start's energy is, so that what a solver gives for it means nothing."""
        if self.members != [self]:
            return any(member.starts_infinite for member in self.members)
        if self.continued_from is not None or not self.diffusive:
            return False
        return isinstance(self.start, Atoms) or (
            bool(self.energy.internal.stiffness) and has_a_jump(self.start, self.space)
        )

    @cached_property
    def noise_key(self) -> tuple[int, ...]:
        """Goes with the seed, so that a run that starts where another ended has other noise."""
        atoms = self.start.nodes() if isinstance(self.start, Atoms) else ()
        if self.stored_noise_key is not None or not (atoms or self.continued_from):
            return self.stored_noise_key or ()
        return (int(digest(self.start_time, *atoms), 16),)

    # The reduction.

    @cached_property
    def line(self) -> "Flow | None":
        """The same flow on a line: itself, or its exact reduction, if it has one."""
        return None if self.reduction.on_request else self._line

    @cached_property
    def _line(self) -> "Flow | None":
        if self.reduction.build is not None:
            return self.reduction.build(self)
        return self if self.space.size == 1 else None

    @property
    def on_outer_and_angle(self) -> bool:
        """Whether it is a network on (a, angle)."""
        return self.reduction.coordinate == "outer and angle" and bool(self.reduction.full_size)

    @property
    def why_no_line(self) -> str:
        """A clause for an error."""
        return self.reduction.why_not or f"it lives on {self.space}, with no known symmetry."

    def require_steady(self, what: str) -> None:
        """Refuse an energy that depends on time."""
        if self.driven:
            raise ValueError(
                f"{what} needs an energy that is constant in time, but this one has a schedule or "
                "a Driven term. Hold it at one time with problem.at(time)."
            )

    def require_line(self) -> "Flow":
        """`line`, or an error that says why there is none."""
        if self._line is None:
            raise ValueError(f"This problem has no one-dimensional reduction: {self.why_no_line}")
        return self._line

    def is_reduction_of(self, measure: Measure) -> bool:
        """Whether a measure lies in the full space that this flow is reduced from."""
        full, size = self.reduction.full_size, measure.coordinates
        return size == full or (full == np.inf and size > self.space.size)

    def project(self, measure: Measure) -> Measure:
        """Carry a full-space measure to the reduced coordinate."""
        coordinate, full_size = self.reduction.coordinate, self.reduction.full_size
        target = self.space if full_size else self.require_line().space
        measure = as_state(measure)
        if coordinate is None or measure.coordinates == target.size:
            return measure.mapped(lambda law: law.on(target))
        if not (
            self.is_reduction_of(measure) if full_size else measure.coordinates == self.space.size
        ):
            raise ValueError(
                f"The measure has {measure.coordinates} coordinates, but a point of the full "
                f"problem has {full_size or self.space.size}."
            )
        return symmetry.project(measure, coordinate, target)

    def holding(self, measure: Measure) -> "tuple[Flow, Measure]":
        """This flow, or its reduction if a user's measure lives there; and the checked measure."""
        measure = as_state(measure)
        flow = (self._line or self) if measure.coordinates == 1 else self
        return flow, flow.assembled([law.on(flow.space) for law in flow.laws_of(measure)])

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What a file records. What format 1 could not hold is there only if it is in use."""
        internal = self.energy.internal
        optional: dict[str, Any] = {"birth_death": self.birth_death, "start_time": self.start_time}
        optional["mass"] = self.mass != 1 and self.mass
        optional["mobility"] = self.metric.mobility and self.metric.mobility.signature()
        return {
            **self.recipe,
            "space": space_to_plain(self.space),
            "temperature": SCHEDULE if internal.schedule else internal.given_temperature,
            "exponent": internal.exponent,
            "initial": describe(self.start),
            **{name: value for name, value in optional.items() if value},
        }
