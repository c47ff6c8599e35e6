"""The part of the energy that depends on the density at each point, and makes the mass diffuse."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.precision import adopted
from wgf._base.schedule import Schedule
from wgf.flow.volume import Volume
from wgf.geometry.measures import Density, Measure
from wgf.geometry.space import dot
from wgf.terms.internal import DensityTable, Local


@dataclass(frozen=True)
class InternalEnergy:
    """T int rho log rho, or T int rho^p / (p - 1); plus int f(rho) for each of `tables`.

    It is infinite if the density is anywhere above the `cap`.

    With a `schedule`, `temperature` is its value at one time. On a reduced coordinate, rho is a
    density against a `volume`, the exponent is 1, and there are no tables.
    """

    temperature: float = 0.0
    exponent: float = 1.0
    tables: tuple[DensityTable, ...] = ()
    volume: Volume | None = None
    schedule: Schedule | None = None
    cap: float = np.inf

    @classmethod
    def of(cls, temperature: Any) -> "InternalEnergy":
        """The entropy at a user's `temperature`, which is a number or a function of time."""
        if not callable(temperature):
            return cls(checks.number(temperature, "temperature", least=0))
        schedule = Schedule(adopted(temperature, 0.0), "temperature")
        return cls(schedule(0.0), schedule=schedule)

    def at(self, time: float) -> "InternalEnergy":
        """With the temperature of this time."""
        return self if self.schedule is None else replace(self, temperature=self.schedule(time))

    @property
    def present(self) -> bool:
        """Whether there is any, at any time. If so, a measure needs a density."""
        return bool(self.temperature or self.tables or self.schedule or self.capped)

    @property
    def linear(self) -> bool:
        """Whether it is the entropy alone, whose diffusion is that of Brownian motion."""
        return self.exponent == 1 and not (self.tables or self.capped)

    @property
    def porous(self) -> bool:
        """Whether it is a power above 1 alone, which gives a density fronts."""
        return self.exponent > 1 and not (self.tables or self.capped)

    @property
    def capped(self) -> bool:
        """Whether there is a cap."""
        return self.cap < np.inf

    @property
    def is_fast(self) -> bool:
        """Whether the diffusivity grows without bound as the density falls."""
        thin, thinner = self.local(np.array([1e-4, 1e-10])).diffusivity
        return bool(thinner > 1.5 * thin)

    def fault(self, measure: Measure) -> str | None:
        """What is wrong with a density that is beyond what the tables know."""
        ceiling = min((table.ceiling for table in self.tables), default=None)
        if ceiling and isinstance(measure, Density) and measure.density.max() > 1.001 * ceiling:
            return (
                f"the density reaches {measure.density.max():.4g}, but Internal's f is finite only "
                f"up to {ceiling:.4g}. Use an f that is finite there, or a wider start."
            )
        return None

    def local(self, density: Array) -> Local:
        """Its value and derivatives at these densities, without the volume."""
        T, p, density = self.temperature, self.exponent, np.maximum(density, 1e-300)
        if p == 1:
            logs, level = T * np.log(density), np.full(density.shape, T)
            total = Local(logs, logs + T, level, level)
        else:
            level = T * density ** (p - 1)
            total = Local(level / (p - 1), p * level / (p - 1), level, p * level)
        for table in self.tables:
            total = Local(*map(np.add, total, table(density)))
        return total

    def chemical_potential(self, density: Array) -> Array:
        """That of `local`, which for a power above 1 is one pass."""
        if not self.porous:
            return self.local(density).chemical_potential
        p = self.exponent
        return self.temperature * p / (p - 1) * (density if p == 2 else density ** (p - 1))

    def log_volumes(self, edges: Array) -> Array:
        """The log of each cell's mean volume, along the last axis."""
        if self.volume is None or not self.present:
            return np.zeros(len(edges) - 1)
        return self.volume.on_cells(edges)[0]

    def variation(self, cells: Density) -> Array:
        """Its first variation in each cell."""
        volume = self.temperature * self.log_volumes(cells.mesh.edges[-1])
        return self.local(cells.density).chemical_potential - volume

    def entropy(self, cells: Density) -> float:
        """What the temperature multiplies. It is infinite if a cell with mass has no width."""
        if (p := self.exponent) > 1:
            density = cells.density.ravel()
            return dot(cells.masses.ravel(), density if p == 2 else density ** (p - 1)) / (p - 1)
        held = cells.masses > 0
        if p == 1:
            volumes = np.broadcast_to(self.log_volumes(cells.mesh.edges[-1]), held.shape)
            terms = np.log(cells.density[held]) - volumes[held]
        else:
            terms = cells.density[held] ** (p - 1) / (p - 1)
        return float(np.sum(cells.masses[held] * terms))

    def value(self, cells: Density) -> float:
        """The whole of it."""
        if self.capped and cells.density.max() > self.cap * (1 + 1e-6):
            return np.inf
        total = self.temperature * self.entropy(cells) if self.temperature else 0.0
        for table in self.tables:
            total += float(np.sum(cells.masses * table(cells.density).per_mass))
            total += table.constant(cells.space)
        return total
