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
from wgf.geometry.mesh import Mesh, after
from wgf.geometry.space import dot
from wgf.terms.internal import DensityTable, Local


@dataclass(frozen=True)
class InternalEnergy:
    """T int rho log rho, or T int rho^p / (p - 1); plus int f(rho) for each of `tables`.

    It is infinite if the density is anywhere above the `cap`.

    With a `schedule`, `temperature` is its value at one time. On a reduced coordinate, rho is a
    density against a `volume`. `stiffness` adds (stiffness / 2) int |grad rho|^2, and `joint` says
    that a `Joint` of several species comes beside it.

    It is that of the law of a measure with this `mass`. So the user's temperature has been
    multiplied by `heating`, and the entropy lacks the constant T log(mass).
    """

    temperature: float = 0.0
    exponent: float = 1.0
    tables: tuple[DensityTable, ...] = ()
    volume: Volume | None = None
    schedule: Schedule | None = None
    cap: float = np.inf
    stiffness: float = 0.0
    joint: bool = False
    mass: float = 1.0

    @classmethod
    def of(cls, temperature: Any) -> "InternalEnergy":
        """The entropy at a user's `temperature`, which is a number or a function of time."""
        if not callable(temperature):
            return cls(checks.number(temperature, "temperature", least=0))
        schedule = Schedule(adopted(temperature, 0.0), "temperature")
        return cls(schedule(0.0), schedule=schedule)

    def of_the_law(self, mass: float) -> "InternalEnergy":
        """F(mass * law) / mass."""
        tables = tuple(table.of_the_law(mass) for table in self.tables)
        cap, stiffness = self.cap / mass, self.stiffness * mass
        law = replace(self, tables=tables, cap=cap, stiffness=stiffness, mass=mass)
        return replace(law, temperature=self.temperature * law.heating)

    @property
    def heating(self) -> float:
        return self.mass ** (self.exponent - 1)

    @property
    def given_temperature(self) -> float:
        """The user's own."""
        return (
            self.temperature
            if self.heating == 1
            else float(f"{self.temperature / self.heating:.14g}")
        )

    def at(self, time: float) -> "InternalEnergy":
        """With the temperature of this time."""
        if self.schedule is None:
            return self
        return replace(self, temperature=self.heating * self.schedule(time))

    @property
    def _is_a_power(self) -> bool:
        return not (self.tables or self.capped or self.stiffness or self.joint)

    @property
    def present(self) -> bool:
        """Whether there is any, at any time. If so, a measure needs a density."""
        return bool(self.temperature or self.schedule or not self._is_a_power)

    @property
    def linear(self) -> bool:
        """Whether it is the entropy alone, whose diffusion is that of Brownian motion."""
        return self.exponent == 1 and self._is_a_power

    @property
    def is_entropy(self) -> bool:
        """Whether `local` is that of the entropy."""
        return self.exponent == 1 and not self.tables

    @property
    def porous(self) -> bool:
        """Whether it is a power above 1 alone, which gives a density fronts."""
        return self.exponent > 1 and self._is_a_power

    @property
    def is_weighted(self) -> bool:
        """Whether it is nonlinear on a reduced coordinate, whose volume is then no potential."""
        return self.volume is not None and self.present and not self.linear

    @property
    def capped(self) -> bool:
        """Whether there is a cap."""
        return self.cap < np.inf

    @property
    def is_fast(self) -> bool:
        """Whether the diffusivity grows without bound as the density falls."""
        thin, thinner = self.local(np.array([1e-4, 1e-10])).diffusivity
        return bool(thinner > 1.5 * abs(thin))

    def fault(self, measure: Measure) -> str | None:
        """What is wrong with a density that is beyond what the tables know."""
        ceiling = min((table.ceiling for table in self.tables), default=None)
        if not (ceiling and isinstance(measure, Density)):
            return None
        if (highest := self.density(measure).max()) > 1.001 * ceiling:
            return (
                f"the density reaches {self.mass * highest:.4g}, but Internal's f is finite only "
                f"up to {self.mass * ceiling:.4g}. Use an f that is finite there, or a wider start."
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
        """That of `local`, at less cost. Unless it is `porous`, the density must be positive."""
        T, p = self.temperature, self.exponent
        if p == 1:
            total = T * (np.log(density) + 1) if T else np.zeros(density.shape)
        else:
            total = T * p / (p - 1) * (density if p == 2 else density ** (p - 1))
        for table in self.tables:
            total += table.chemical_potential(density)
        return total

    def log_volumes(self, edges: Array) -> Array:
        """The log of each cell's mean volume, along the last axis."""
        if self.volume is None or not self.present:
            return np.zeros(len(edges) - 1)
        return self.volume.on_cells(edges)[0]

    def volumes(self, mesh: Mesh) -> Array:
        """Those of the cells in the full space."""
        if self.volume is None:
            return mesh.volumes
        return mesh.volumes * np.exp(self.volume.on_cells(mesh.edges[-1])[0])

    def conductances(self, mesh: Mesh) -> Array:
        """Likewise, those of the faces."""
        if self.volume is None:
            return mesh.conductances
        return mesh.conductances * np.append(np.exp(self.volume.log(mesh.edges[-1][1:-1])), 0)

    def density(self, cells: Density) -> Array:
        """That in the full space."""
        if self.volume is None:
            return cells.density
        return cells.density * np.exp(-self.log_volumes(cells.mesh.edges[-1]))

    def variation(self, cells: Density) -> Array:
        """Its first variation in each cell, without the stiffness."""
        if not self.linear:
            return self.local(self.density(cells)).chemical_potential
        volume = self.temperature * self.log_volumes(cells.mesh.edges[-1])
        return self.local(cells.density).chemical_potential - volume

    def entropy(self, cells: Density) -> float:
        """What the temperature multiplies. It is infinite if a cell with mass has no width."""
        if (p := self.exponent) > 1:
            density = self.density(cells).ravel()
            return dot(cells.masses.ravel(), density if p == 2 else density ** (p - 1)) / (p - 1)

        held = cells.masses > 0
        if p == 1:
            volumes = np.broadcast_to(self.log_volumes(cells.mesh.edges[-1]), held.shape)
            terms = np.log(cells.density[held]) - volumes[held]
        else:
            terms = self.density(cells)[held] ** (p - 1) / (p - 1)
        return float(np.sum(cells.masses[held] * terms))

    def value(self, cells: Density) -> float:
        """The whole of it."""
        if self.capped and cells.density.max() > self.cap * (1 + 1e-6):
            return np.inf
        total = self.temperature * self.entropy(cells) if self.temperature else 0.0
        for table in self.tables:
            total += float(np.sum(cells.masses * table(self.density(cells)).per_mass))
            total += table.constant(cells.space)
        for k, conductances in enumerate(self.conductances(cells.mesh) if self.stiffness else ()):
            rises = after(density := self.density(cells), k) - density
            total += self.stiffness / 2 * float(np.sum(conductances * rises * rises))
        return total
