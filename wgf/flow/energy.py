"""An energy: the sum of a risk, weight decay and an internal energy."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry.grid import Grid, density_on, rebinned
from wgf.geometry.measures import Cells, Density, Measure
from wgf.geometry.mesh import cell_nodes, is_even
from wgf.terms.functional import Functional, Sum
from wgf.terms.local import JointDensity


class Pair(NamedTuple):
    """A `Cross`: the places of its two species, and the term whose U is its W."""

    first: int
    second: int
    term: Functional


class Couplings(NamedTuple):
    """The terms that belong to no one species."""

    pairs: tuple[Pair, ...] = ()
    joints: tuple[JointDensity, ...] = ()


class Energy:
    """F = risk + weight decay + internal energy, at one time.

    Attributes
    ----------
    risk_terms, decay, internal
        The three parts.
    mean_field
        The first two together, which atoms can feel. Its first variation is called Psi.
    time
        The time at which driven terms are taken.
    """

    def __init__(
        self,
        risk_terms: Functional,
        internal: InternalEnergy | None = None,
        decay: Functional | None = None,
        time: float = 0.0,
    ) -> None:
        self.risk_terms, self.decay, self.internal = risk_terms, decay, internal or InternalEnergy()
        self.mean_field = risk_terms if decay is None else Sum([risk_terms, decay])
        self.time = time

    @property
    def driven(self) -> bool:
        """Whether it depends on time."""
        return self.mean_field.driven or self.internal.schedule is not None

    def at(self, time: float) -> "Energy":
        """The same energy at another time."""
        if not self.driven:
            return self
        return Energy(
            self.risk_terms.at(time),
            self.internal.at(time),
            self.decay and self.decay.at(time),
            time,
        )

    def frozen(self, time: float) -> "Energy":
        """As it is at this time, for all time."""
        internal = replace(self.internal.at(time), schedule=None)
        return Energy(self.risk_terms.frozen(time), internal, self.decay)

    def risk(self, measure: Measure) -> float:
        """F without weight decay and the internal energy."""
        value = self.risk_terms.constant + self._of(self.risk_terms, measure)
        return value if value == np.inf and self.risk_terms.obstacles else float(self.finite(value))

    def penalty(self, measure: Measure) -> float:
        """The weight decay."""
        return 0.0 if self.decay is None else self._of(self.decay, measure)

    def _of(self, terms: Functional, measure: Measure, time: float | None = None) -> float:
        """The value of some terms, which are as they are at `time`."""
        if isinstance(measure, Grid):
            measure = _even(measure) if terms.pairwise else measure
            return terms.on(measure)(measure.masses, self.time if time is None else time)[0]
        value = terms.value(*measure.nodes())
        if terms.steep and isinstance(measure, Cells):
            value += terms.correction(measure).energy
        return value

    def value(self, measure: Measure) -> float:
        """F. With an internal energy it is infinite for atoms, which have no density."""
        total, internal = self.risk(measure) + self.penalty(measure), self.internal
        if isinstance(measure, Density):
            return total + internal.value(measure)
        return np.inf if replace(internal, schedule=None).present else total

    def psi(self, points: Array, measure: Measure) -> Array:
        """Psi at each point: the first variation, without that of the internal energy."""
        return self.finite(self.mean_field.field(*measure.nodes(), points, values=True).values)

    def cell_psi(self, cells: Density) -> Array:
        """The mean of Psi over each cell."""
        if not isinstance(cells, Cells) or self.mean_field.obstacles:
            return self.mean_field.on(cells)(cells.masses, self.time)[1]
        shares = cell_nodes(cells.edges)[1]
        values = self.mean_field.field(*Cells.nodes(cells), values=True).values
        return shares @ values.reshape(len(shares), -1) + self.mean_field.correction(cells).psi

    def change(self, measure: Measure, early: float, late: float) -> float:
        """F(measure, late) - F(measure, early). For atoms, without the temperature's part."""
        total = 0.0
        if self.mean_field.driven and (driven := self.mean_field.driven_part()).driven:
            before, after = (self._of(driven.at(t), measure, t) for t in (early, late))
            total = after - before
        if (T := self.internal.schedule) and isinstance(measure, Density):
            total += (T(late) - T(early)) * self.internal.heating * self.internal.entropy(measure)
        return total

    def finite(self, values: Array | float) -> Array:
        """Refuse values of the terms that are not finite."""
        if not math.isfinite(np.add.reduce(values, None)):
            remedy = self.mean_field.pitfall or "Check them there, or rescale."
            raise SolverError(f"V, U or another term is not finite at these points. {remedy}")
        return np.asarray(values)


def _even(grid: Grid) -> Density:
    """The same density on even cells, which the FFT needs."""
    if is_even(grid.edges):
        return grid
    most = 512 ** (2 / grid.coordinates)
    counts = [int(min(np.ptp(x) / np.diff(x).min() + 64, most)) for x in grid.edges]
    edges = tuple(np.linspace(x[0], x[-1], n + 1) for x, n in zip(grid.edges, counts))
    return density_on(edges, rebinned(grid, edges), grid.space)
