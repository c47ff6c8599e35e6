"""Several species on one space, each with its own measure."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Self

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Measure, as_measure
from wgf.geometry.space import Space


def prefixes(names: Iterable[str]) -> list[str]:
    """What the names of each species' arrays begin with. A file must be able to hold them."""
    plain = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,60}").fullmatch
    return [f"{name}." if plain(name) else f"species.{k}." for k, name in enumerate(names)]


class Mixture(Measure, Mapping[str, Measure]):
    """From the name of each species to its measure. `expect` is a mean over all the mass."""

    def __init__(self, species: Mapping[str, Measure]) -> None:
        self.species = {name: as_measure(part, repr(name)) for name, part in species.items()}
        self.space = next(iter(self.values())).space
        self.mass = sum(part.mass for part in self.values())

    def __getitem__(self, name: str) -> Measure:
        if name not in self.species:
            raise KeyError(f"There is no species {name!r}. There are {', '.join(self.species)}.")
        return self.species[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.species)

    def __len__(self) -> int:
        return len(self.species)

    def __repr__(self) -> str:
        return repr(self.species)

    @classmethod
    def layout(cls, coordinates: int) -> dict[str, tuple[str, ...]]:
        return {}

    def arrays(self) -> dict[str, Array]:
        parts = zip(prefixes(self), self.values())
        return {prefix + name: x for prefix, part in parts for name, x in part.arrays().items()}

    @property
    def coordinates(self) -> int:
        return next(iter(self.values())).coordinates

    def nodes(self) -> tuple[Array, Array]:
        points, weights = zip(*(part.nodes() for part in self.values()))
        return np.concatenate(points), np.concatenate(weights) / self.mass

    def on(self, space: Space) -> Self:
        return self.mapped(lambda law: law.on(space))

    def scaled(self, mass: float) -> Self:
        if (factor := mass / self.mass) == 1:
            return self
        return type(self)({name: part.scaled(factor * part.mass) for name, part in self.items()})

    def law(self) -> Self:
        """Itself, since its species keep their masses."""
        return self

    def laws(self) -> list[tuple[float, Measure]]:
        return [(part.mass / self.mass, part.law()) for part in self.values()]

    def mapped(self, change: Callable[[Measure], Measure]) -> Self:
        return type(self)({name: part.mapped(change) for name, part in self.items()})

    def spread(self) -> float:
        return float(np.sqrt(sum(share * law.spread() ** 2 for share, law in self.laws())))


def as_state(state: object, name: str = "measure") -> Measure:
    """Check a user's measure, which may be a dict with one for each species."""
    return Mixture(state) if isinstance(state, dict) and state else as_measure(state, name)


def paired_laws(a: Measure, b: Measure) -> list[tuple[float, Measure, Measure]]:
    """For each species, its share of the mass and its law in two measures."""
    names = [sorted(m) if isinstance(m, Mixture) else [] for m in (a, b)]
    if names[0] != names[1]:
        first, second = (f"the species {', '.join(x)}" if x else "no species" for x in names)
        raise ValueError(
            f'One measure has {first}, and the other has {second}. Pick one, as in measure["u"].'
        )
    if isinstance(a, Mixture) and isinstance(b, Mixture):
        b = Mixture({name: b[name] for name in a})
    return [(share, p, q) for (share, p), (_, q) in zip(a.laws(), b.laws())]


def over_species(distance: Callable[[Measure, Measure], float], a: Measure, b: Measure) -> float:
    """The root mean square of a distance between laws, weighted by the species' masses."""
    pairs = paired_laws(a, b)
    if len(pairs) == 1:
        return distance(*pairs[0][1:])
    return float(np.sqrt(sum(share * distance(p, q) ** 2 for share, p, q in pairs)))


def between_species(make: Callable[[Measure, Measure], Measure], a: Measure, b: Measure) -> Measure:
    """What each species' two laws make, with the masses of `a`."""
    made = iter([make(p, q) for _, p, q in paired_laws(a, b)])
    return a.mapped(lambda _: next(made))
