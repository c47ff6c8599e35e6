"""Several species on one space, which share an energy."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.flow.energy import Couplings, Energy
from wgf.flow.flow import Flow, Reduction
from wgf.flow.observables import Observable
from wgf.flow.rings import averaged
from wgf.geometry.grid import rebinned
from wgf.geometry.laws import Line, Sampler, draw
from wgf.geometry.measures import Cells, Density, Measure
from wgf.geometry.mesh import is_even
from wgf.geometry.mixture import Mixture
from wgf.geometry.stored import space_to_plain
from wgf.terms.cross import Outside, Source
from wgf.terms.functional import Functional, Sum
from wgf.terms.weighted import weighted


def _between(term: Functional, a: Measure, b: Measure) -> float:
    """iint U da db, for two laws."""
    outside = Outside([(term, 1.0, lambda time: [(1.0, b)])], False)
    on_a_grid = isinstance(a, Density) and isinstance(b, Density)
    if on_a_grid and isinstance(a, Density) and (is_even(a.mesh.edges) or not isinstance(a, Cells)):
        return outside.on(a)(a.masses, 0.0)[0]
    return outside.value(*a.nodes())


class SystemEnergy(Energy):
    """That of a `Mixture`. Its `mean_field` and its `internal` serve only to tell its traits."""

    def __init__(self, parts: Sequence[Energy], couplings: Couplings) -> None:
        self.parts, self.couplings = parts, couplings
        self.masses = masses = [part.internal.mass for part in parts]
        pairs = [weighted(p.term, masses[p.first] + masses[p.second]) for p in couplings.pairs]
        internals = [part.internal for part in parts]
        hardest = max(internals, key=lambda x: (x.capped, not x.linear, x.present, x.temperature))
        schedule = next((x.schedule for x in internals if x.schedule), None)
        internal = replace(hardest, mass=1.0, schedule=schedule, joint=bool(couplings.joints))
        super().__init__(
            Sum([*(p.mean_field for p in parts), *pairs]), internal, None, parts[0].time
        )

    def at(self, time: float) -> Energy:
        return (
            SystemEnergy([p.at(time) for p in self.parts], self.couplings) if self.driven else self
        )

    def frozen(self, time: float) -> Energy:
        return SystemEnergy([part.frozen(time) for part in self.parts], self.couplings)

    def _summed(self, read: Callable[[Energy, Measure], float], measure: Measure) -> float:
        each = zip(self.masses, self.parts, measure.laws())
        return sum(mass * read(part, law) for mass, part, (_, law) in each)

    def _crossed(self, measure: Measure) -> float:
        laws, masses = [law for _, law in measure.laws()], self.masses
        pairs = self.couplings.pairs
        return sum(masses[i] * masses[j] * _between(U, laws[i], laws[j]) for i, j, U in pairs)

    def risk(self, measure: Measure) -> float:
        return self._summed(Energy.risk, measure) + self._crossed(measure)

    def value(self, measure: Measure) -> float:
        return self._summed(Energy.value, measure) + self._crossed(measure) + self._joint(measure)

    def _joint(self, measure: Measure) -> float:
        laws = [law for _, law in measure.laws() if isinstance(law, Density)]
        if not self.couplings.joints or len(laws) < len(self.parts):
            return np.inf if self.couplings.joints else 0.0
        volumes, cells = self.internal.volumes(laws[0].mesh), on_one_mesh(laws)
        densities = np.array([mass * x / volumes for mass, x in zip(self.masses, cells)])
        return sum(float(np.vdot(volumes, f(densities))) for f in self.couplings.joints)

    def change(self, measure: Measure, early: float, late: float) -> float:
        return self._summed(lambda part, law: part.change(law, early, late), measure)


def on_one_mesh(laws: Sequence[Density]) -> Array:
    """The masses of each law in the cells of the first, stacked."""
    return np.array([rebinned(law, laws[0].mesh.edges) for law in laws])


@dataclass(frozen=True, eq=False, repr=False)
class SystemFlow(Flow):
    """The flow of a `Mixture`. Make one with `system_of`."""

    species: Mapping[str, Flow] = field(default_factory=dict)

    @property
    def members(self) -> list[Flow]:
        return list(self.species.values())

    @property
    def weights(self) -> list[float]:
        return [member.mass for member in self.members]

    @property
    def eulerian(self) -> bool:
        return bool(self.couplings.joints) or any(member.eulerian for member in self.members)

    @property
    def birth_death(self) -> float:
        return max(member.birth_death for member in self.members)

    @cached_property
    def start_density(self) -> Line | None:
        laws = [member.start_density for member in self.members]
        return laws[0] if all(laws) else None

    @cached_property
    def noise_key(self) -> tuple[int, ...]:
        own = tuple(key for member in self.members for key in member.noise_key)
        return own if self.stored_noise_key is None else self.stored_noise_key

    def level(self, time: float) -> float:
        return sum(member.level(time) for member in self.members)

    def hottest(self, duration: float) -> float:
        return max(member.hottest(duration) for member in self.members)

    def each(self, change: Callable[[Flow], Flow]) -> Flow:
        species = {name: change(member) for name, member in self.species.items()}
        made = system_of(species, self.couplings, self.recipe)
        return replace(made, frames=self.frames, stored_noise_key=self.stored_noise_key)

    def frozen(self, time: float) -> Flow:
        return self.each(lambda member: member.frozen(time))

    def assembled(self, laws: Sequence[Measure]) -> Measure:
        named = zip(self.species.items(), laws)
        return Mixture({name: law.scaled(member.mass) for (name, member), law in named})

    def laws_of(self, measure: Measure) -> list[Measure]:
        if not isinstance(measure, Mixture) or set(measure) != set(self.species):
            raise ValueError(
                f"This System needs a measure for each of {', '.join(self.species)}, as a dict or "
                f"a frame of its run, but it got {measure!r}."
            )
        return [member.laws_of(measure[name])[0] for name, member in self.species.items()]

    def for_each_species(self, observables: Mapping[str, Observable]) -> dict[str, Observable]:
        return _named(dict.fromkeys(self.species, observables))

    def surrounded(self, sources: Sequence[Source], driven: bool) -> list[Flow]:
        """The flow of each species in the potential of the others, which follow the `sources`."""
        flows, masses = [], self.weights
        for k, member in enumerate(self.members):
            partners = [(U, i + j - k) for i, j, U in self.couplings.pairs if k in (i, j)]
            old, pairs = member.energy, [(U, masses[j], sources[j]) for U, j in partners]
            added = [Outside(pairs, driven).at(old.time)] if pairs else []
            energy = Energy(Sum([*old.risk_terms.parts(), *added]), old.internal, None, old.time)
            reduction = member.reduction if member.reduction.full_size else Reduction()
            shared: dict[str, Any] = {"frames": self.frames, "breaks": self.breaks}
            shared |= {"stored_noise_key": (*self.noise_key, k), "coupled": driven}
            flows.append(replace(member, energy=energy, reduction=reduction, **shared))
        return flows

    def held(self, measure: Measure) -> list[Flow]:
        return self.surrounded(
            [lambda t, law=x: [(1.0, law)] for x in self.laws_of(measure)], False
        )  # type: ignore[misc]

    def slope(self, measure: Measure, time: float) -> float:
        if self.needs_a_model:
            return super().slope(measure, time)
        each = zip(self.held(measure), self.laws_of(measure))
        return sum(member.mass * member.slope(law, time) for member, law in each)

    def speed(self, before: Measure, after: Measure, step: float) -> float:
        each = zip(self.members, self.laws_of(before), self.laws_of(after))
        return sum(member.mass * member.speed(a, b, step) for member, a, b in each)

    @cached_property
    def settings(self) -> dict[str, Any]:
        species = {name: member.settings for name, member in self.species.items()}
        later = {"start_time": self.start_time} if self.start_time else {}
        return {**self.recipe, "space": space_to_plain(self.space), "species": species, **later}


def _of_species(name: str, read: Observable, measure: Any) -> float:
    return read(measure[name].law())


def _named(observables: Mapping[str, Mapping[str, Observable]]) -> dict[str, Observable]:
    return {
        f"{species}.{name}": partial(_of_species, species, read)
        for species, own in observables.items()
        for name, read in own.items()
    }


def _draw(members: list[Flow], n: int, rng: np.random.Generator) -> Array:
    return rng.permutation(np.concatenate([draw(member.start, n, rng) for member in members]))[:n]


def system_of(
    species: Mapping[str, Flow], couplings: Couplings, recipe: Mapping[str, Any]
) -> SystemFlow:
    """The flow of species that share a space and a clock."""
    first, *_ = members = list(species.values())
    lacking = next((m.reduction for m in members if m.reduction.build is None), None)
    return SystemFlow(
        first.space,
        SystemEnergy([member.energy for member in members], couplings),
        first.metric,
        Sampler(partial(_draw, members)),
        lacking or replace(first.reduction, build=_reduced),
        recipe,
        _named({name: member.observables for name, member in species.items()}),
        breaks=tuple(sorted({time for member in members for time in member.breaks})),
        device=first.device,
        continued_from=first.continued_from,
        species=species,
        couplings=couplings,
    )


def _reduced(flow: Flow) -> Flow:
    assert isinstance(flow, SystemFlow)
    pairs = tuple(p._replace(term=averaged(p.term, flow.space)) for p in flow.couplings.pairs)
    species = {name: member.require_line() for name, member in flow.species.items()}
    made = system_of(species, flow.couplings._replace(pairs=pairs), flow.recipe)
    return replace(made, frames=flow.frames)
