"""A user's family of problems on one grid, interpolated in its parameter.

Continuation needs the energy at thousands of values, and to build a problem may take a second. So
the family is called at a few Leja points, until a polynomial in the parameter, or in its inverse,
predicts the next call, and then the calls of a scan across the span.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.flow.internal_energy import InternalEnergy
from wgf.flow.problem import Problem, as_flow
from wgf.geometry.measures import Cells, Measure, trusted_cells
from wgf.geometry.mixture import Mixture
from wgf.numerics.piecewise import lagrange
from wgf.terms.functional import CellForm
from wgf.terms.internal import DensityTable, Local

_MOST_NODES, _MOST_HALVINGS, _TOLERANCE = 14, 12, 1e-8
#: The scan calls the family at this many values; or if U has a kink and is slow to build, these.
_SCANNED, _SCANNED_SLOWLY = 32, 4


class Flows:
    """The checked flow on a line at each value."""

    def __init__(self, family: Callable[[float], Any]) -> None:
        self.family, self.known = family, dict[float, Flow]()

    def __call__(self, value: float) -> Flow:
        if value not in self.known:
            self.known[value] = self._checked(value)
        return self.known[value]

    def _checked(self, value: float) -> Flow:
        if not isinstance(problem := self.family(value), Problem):
            raise TypeError(
                f"family must return a wgf.Problem, but at {value:g} it returns {problem!r}."
            )
        whole = as_flow(problem)
        whole.require_steady("branches")
        if (flow := whole.line) is None:
            raise ValueError(f"branches needs one dimension, but {whole.why_no_line}")
        for other, first in list(self.known.items())[:1]:
            if first.space != flow.space:
                raise ValueError(
                    f"family must keep its space, but it is {first.space} at {other:g} and "
                    f"{flow.space} at {value:g}. Give every problem one space that holds them all."
                )
        if (
            not all(flow.eulerian or m.diffusive for m in flow.members)
            or flow.energy.internal.capped
        ):
            raise ValueError(
                f"branches follows densities that diffuse and have no Cap, and the problem at "
                f"{value:g} is not such. Keep the temperature above 0 throughout the span."
            )
        return flow


class Member(NamedTuple):
    """One problem on the grid. `reference` is Psi of the even density, with the volume in it."""

    value: float
    flow: Flow
    form: CellForm
    reference: Array
    volume: Array

    def psi(self, masses: Array) -> Array:
        """Psi less the reference. It is 0 in an obstacle."""
        total, held = self.form(masses, 0.0)[1] + self.volume, np.isfinite(self.reference)
        return np.subtract(total, self.reference, where=held, out=np.zeros(len(masses)))


class _Weighted(DensityTable):
    """A multiple of a table."""

    def __init__(self, table: DensityTable, weight: float) -> None:
        self.whole, self.weight, self.at_zero = table, weight, weight * table.at_zero

    def __call__(self, density: Array) -> Local:
        return Local(*(self.weight * part for part in self.whole(density)))


class _Piece(NamedTuple):
    """A range of the parameter, and its members. The polynomial is in value ** `power`."""

    high: float
    members: list[int]
    power: int


class Family:
    """The problems between two values. `cells` has the even density, outside any obstacle.

    `internal` gives the internal energy at a share of the span.
    """

    def __init__(self, flows: Flows, low: float, high: float, edges: Array) -> None:
        self.flows, self.low, self.high = flows, low, high
        even = trusted_cells(edges, np.full(len(edges) - 1, 1 / (len(edges) - 1)), flows(low).space)
        self.open = self._open(even)
        self.cells: Cells = even.with_masses(self.open / self.open.sum())
        self.members: list[Member] = []
        self.pieces: list[_Piece] = []
        self._marks: dict[float, tuple[Member, list[Array]]] = {}
        count = _SCANNED_SLOWLY if flows(low).energy.mean_field.pairwise else _SCANNED
        self._scan = [self.value((k + 0.4384) / count) for k in range(count)]
        self._cover(low, high, 0)
        self._prepare()

    def _open(self, even: Cells) -> Array:
        return np.isfinite(self.flows(self.low).energy.mean_field.on(even)(even.masses, 0.0)[1])

    def _prepare(self) -> None:
        self.internal = lru_cache(8)(self._internal)
        self.references = np.nan_to_num([m.reference for m in self.members], posinf=0.0)

    def value(self, share: float) -> float:
        """The parameter at a share of the span. A span of many octaves is taken by its logs."""
        low, high = self.low, self.high
        wide = low * high > 0 and not 0.05 < high / low < 20
        return low * (high / low) ** share if wide else low + share * (high - low)

    def share(self, value: float) -> float:
        """The inverse of `value`."""
        from scipy.optimize import brentq

        if not self.value(0.0) < value < self.value(1.0):
            return float(value > self.value(0.5))
        return float(brentq(lambda share: self.value(share) - value, 0, 1, xtol=1e-15))

    def weights(self, share: float) -> Array:
        """Those of the members, in the energy at this share of the span."""
        value, weights = self.value(share), np.zeros(len(self.members))
        piece = next((piece for piece in self.pieces if value <= piece.high), self.pieces[-1])
        nodes = np.array([self.members[k].value for k in piece.members])
        weights[piece.members] = lagrange(nodes**piece.power, value**piece.power)
        return weights

    def mixed(self, share: float, quantity: Callable[[Member], Any]) -> Any:
        """A quantity of the members, at this share of the span."""
        return sum(w * quantity(m) for w, m in zip(self.weights(share), self.members) if w)

    def _internal(self, share: float) -> InternalEnergy:
        weights = self.weights(share)
        parts = [member.flow.energy.internal for member in self.members]
        first = parts[0]
        return replace(
            first,
            temperature=float(weights @ [part.temperature for part in parts]),
            exponent=first.exponent + weights @ [part.exponent - first.exponent for part in parts],
            tables=tuple(_Weighted(t, w) for w, p in zip(weights, parts) if w for t in p.tables),
        )

    def state_of(self, member: Member, point: Any) -> Measure:
        """A point of the diagram as a measure of one member's flow."""
        return self.cells.with_masses(point.masses)

    def energies(self, member: Member, state: Any) -> tuple[float, float]:
        """The risk and the energy of such a measure."""
        energy = member.flow.energy
        risk, value = (
            terms.constant + terms.on(state)(state.masses, 0.0)[0]
            for terms in (energy.risk_terms, energy.mean_field)
        )
        return risk, value + energy.internal.value(state)

    def state(self, point: Any) -> Measure:
        """A point as the user gets it."""
        totals = self.mixed(point.share, lambda m: np.array([x.mass for x in m.flow.members]))
        rows = point.masses.reshape(len(totals), -1)
        parts = [self.cells.with_masses(x).scaled(float(f"{M:.12g}")) for x, M in zip(rows, totals)]
        names = getattr(self.members[0].flow, "species", None)
        return Mixture(dict(zip(names, parts))) if names else parts[0]

    def stations(self, shares: Sequence[float]) -> list[float]:
        """Besides these shares, where the problem turns back or changes fast with the parameter.

        A state that exists only near an extreme of the temperature, or of any part of the
        potential, exists at that extreme, however narrow its window is.
        """
        from scipy.signal import find_peaks

        ends = [0.0, *(self.share(piece.high) for piece in self.pieces)]
        fine = np.unique([np.linspace(a, b, 513) for a, b in zip(ends, ends[1:])])
        weights, found = np.array([self.weights(share) for share in fine]), list[float]()
        for k in range(5):
            marks = np.array([self._marks[member.value][1][k] for member in self.members])
            mixtures, sizes, _ = np.linalg.svd(marks - marks[0], full_matrices=False)
            kept = sizes > max(1e-3 * sizes[0], 1e-9 * np.linalg.norm(marks))
            for curve in (weights @ mixtures[:, kept][:, :3]).T:
                curve = (curve - curve.min()) / np.ptp(curve)
                for sign in (1, -1):
                    for peak in find_peaks(sign * curve, prominence=1e-5)[0]:
                        near = slice(peak - 1, peak + 2)
                        a, b, _ = np.polyfit(fine[near] - fine[peak], curve[near], 2)
                        found.append(float(fine[peak] - b / (2 * a)))
                path = np.append(0, np.cumsum(np.abs(np.diff(curve))))
                for level in np.linspace(0, path[-1], 9)[1:-1]:
                    passed = np.interp([*shares, *found], fine, path)
                    if np.abs(passed - level).min() > path[-1] / 8:
                        found.append(float(np.interp(level, path, fine)))
        found.sort()
        return [share for share, gap in zip(found, np.diff(found, prepend=-1)) if gap > 1e-4]

    def bump(self, place: float, width: float) -> Array:
        """The masses of a Gaussian, whose place and width are shares of the grid."""
        gaps = (np.arange(len(self.open)) + 0.5) / len(self.open) - place
        if self.cells.mesh.axes[0].periodic:
            gaps -= np.round(gaps)
        masses = (np.exp(-((gaps / width) ** 2) / 2) + 1e-300) * self.open
        return masses / masses.sum()

    def _member(self, value: float) -> tuple[Member, list[Array]]:
        """It, and the numbers that an interpolant must predict."""
        if value in self._marks:
            return self._marks[value]
        flow, cells = self.flows(value), self.cells
        form, internal = flow.energy.mean_field.on(cells), flow.energy.internal
        volume = -internal.temperature * internal.log_volumes(cells.edges)
        member = Member(value, flow, form, form(cells.masses, 0.0)[1] + volume, volume)
        if not np.array_equal(np.isfinite(member.reference), self.open):
            raise ValueError(
                f"family must keep its space, but its obstacle at {value:g} is not the one at "
                f"{self.low:g}. Use a steep V for a wall that moves."
            )
        trial = cells.with_masses(0.7 * self.bump(0.41, 0.004) + 0.3 * self.bump(0.67, 0.03))
        tables = replace(internal, temperature=0.0).local(np.geomspace(1e-3, 1e2, 9))
        marks = [
            member.reference[self.open],
            member.psi(trial.masses),
            np.array([internal.temperature]),
            np.array([internal.exponent, flow.mass]),
            tables.chemical_potential,
            np.array([flow.energy.mean_field.constant, form(trial.masses, 0.0)[0], 1.0]),
            np.array([1.0, *(observe(trial) for observe in flow.observables.values())]),
        ]
        self._marks[value] = member, marks
        return member, marks

    def _cover(self, low: float, high: float, halvings: int) -> None:
        values = [low, high]
        # The first test is off centre, where no symmetry of the family can make it pass.
        candidates = low + (high - low) * np.append(0.4384, np.linspace(0, 1, 257))
        while len(values) <= _MOST_NODES:
            distances = np.abs((candidates[:, None] - values) / (high - low)).prod(1)
            trial = float(candidates[0 if len(values) == 2 else distances.argmax()])
            for power in (1, -1)[: 1 + (low * high > 0)]:
                trials = [trial, *(value for value in self._scan if low < value < high)]
                if all(self._predicts(values, power, value) for value in trials):
                    places = list(range(len(self.members), len(self.members) + len(values)))
                    self.members += [self._member(value)[0] for value in values]
                    return self.pieces.append(_Piece(high, places, power))
            values.append(trial)
        if halvings == _MOST_HALVINGS:
            raise ValueError(
                f"family must be smooth in its parameter, but has a jump or a kink near {low:.4g}. "
                "Take the spans on its two sides apart."
            )
        self._cover(low, (low + high) / 2, halvings + 1)
        self._cover((low + high) / 2, high, halvings + 1)

    def _predicts(self, values: list[float], power: int, trial: float) -> bool:
        weights = lagrange(np.array(values) ** power, trial**power)
        known, truth = [self._member(value)[1] for value in values], self._member(trial)[1]
        size = max(np.abs(mark).max() for marks in known for mark in marks[:3])
        floors = 1e-12 * size * np.array([1, 1, 0, 0, 0, 1, 0])  # The round-off in Psi.
        return all(
            np.abs(weights @ np.array(rows) - mark).max() <= _TOLERANCE * np.abs(rows).max() + floor
            for mark, floor, *rows in zip(truth, floors, *known)
        )
