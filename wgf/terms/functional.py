"""A term of the energy on one space, in the form that solvers call."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Cells, Density, trusted_cells
from wgf.geometry.mesh import cell_means, cell_nodes, centres, same_edges
from wgf.geometry.space import Space, dot
from wgf.kernels.base import (
    NO_CORRECTION,
    NO_VALUES,
    Correction,
    Factors,
    Field,
    dense_factors,
    no_factors,
)
from wgf.scans.features import Features, joined
from wgf.scans.spots import Spots, spots_of, together
from wgf.terms.traits import Traits

#: From the masses of fixed cells and the time, the energy and the mean of Psi over each cell.
CellForm = Callable[[Array, float], tuple[float, Array]]
#: Along each side of the image of the obstacles.
_PIXELS = 600
_NOT_QUADRATIC = (
    "V and U exist only for a risk that is quadratic in the measure, and this one has a term that "
    "is not. problem.potential(points, measure) gives the first variation of any risk."
)


class Functional(Traits, ABC):
    """F(rho) = `constant` + a field's energy, with the first variation Psi = dF / d(rho).

    A term must have `field`. The other methods fall back on it, or on a term with nothing special.
    Beside its `Traits`, it has what the library has measured of it.
    """

    constant = 0.0
    #: The size of the terms that cancel in an energy, and so the scale of its round-off.
    magnitude = 0.0
    #: What a user's function in single precision adds to that round-off.
    jitter = 0.0
    #: On a line, the narrow features and the kinks of V.
    features = Features()
    #: Whether U on a line is best taken through the FFT, and so has no `factors` to speak of.
    convolves = False
    #: Whether V is infinite somewhere. A grid's closed cells then have Psi = inf.
    obstacles = False

    @abstractmethod
    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        """Psi at `points`, by default the sources."""

    def value(self, sources: Array, weights: Array) -> float:
        """F without its constant. It may cost less than a field."""
        return self.field(sources, weights).energy

    def gradient(self, sources: Array, weights: Array) -> Array:
        """The gradient of Psi at the sources, in a new array. It may cost less than a field."""
        return self.field(sources, weights).gradient

    def variation(self, sources: Array, weights: Array) -> tuple[float, Array]:
        """F without its constant, and Psi at the sources. It may cost less than a field."""
        return self.field(sources, weights, values=True)[:2]

    def psi_of(self, sources: Array, weights: Array) -> Callable[[Array], Array]:
        """Psi as a function of an array of points. It may cost less than a field."""
        return lambda points: self.field(sources, weights, points, values=True).values

    def over_time(self, sources: Array, weights: Array, times: Array) -> Array:
        """`value` at each of many times."""
        return np.array([self.at(time).value(sources, weights) for time in times.tolist()])

    def correction(self, cells: Cells) -> Correction:
        """What the nodes of these cells miss, if U is steep."""
        return NO_CORRECTION

    def virial(self, distance: float) -> float:
        """r W'(r) for the steep part of U. It is positive for an attraction."""
        return 0.0

    def softened(self, radius: float) -> "Functional":
        """With a steep U rounded off within about this distance."""
        return self

    def mollified(self, radius: float) -> "Functional":
        """With a singular repulsion smoothed over this distance, and still positive definite."""
        return self

    def at(self, time: float) -> "Functional":
        """The term as it is at this time."""
        return self

    def parts(self) -> "list[Functional]":
        """The terms whose sum it is."""
        return [self]

    def driven_part(self) -> "Functional":
        """The terms of it that depend on time."""
        return self if self.driven else Zero()

    def frozen(self, time: float) -> "Functional":
        """The term as it is at this time, for all time."""
        if not self.driven:
            return self
        term = copy.copy(self.at(time))
        term.driven = False
        return term

    def unscanned(self) -> "list[Functional]":
        """The terms of it that are cheap to sample, and whose features `features` does not know."""
        return []

    def spots(self, space: Space) -> Spots:
        """On a bounded plane, the narrow features of the potentials among its terms."""
        return Spots()

    def open_ground(self, space: Space) -> Array:
        """On a bounded plane, a fine image that is True outside the obstacles."""
        return np.ones((_PIXELS, _PIXELS), bool)

    def truncation(self, sources: Array, weights: Array) -> float:
        """A bound on what cutting a series has done to the value."""
        return 0.0

    def relaxed(self) -> "Functional":
        """A cheaper version, for solvers whose own noise is above 1e-5."""
        return self

    def sharpened(self, tolerance: float) -> "Functional":
        """With sums to this tolerance, where they go through a mesh and the user has set none."""
        return self

    def sketched(self) -> "Functional":
        """A much cheaper version, which is enough to tell the size of its noise."""
        return self

    def V(self, points: Array) -> Array:
        """The first variation at the zero measure, for a quadratic F."""
        raise ValueError(_NOT_QUADRATIC)

    def U(self, points: Array, others: Array) -> Array:
        """The second variation between each point and each of the others, for a quadratic F."""
        raise ValueError(_NOT_QUADRATIC)

    def factors(self, edges: Array) -> Factors:
        """U averaged over each pair of cells."""
        return dense_factors(self.U, edges)

    def on_cells(self, edges: Array) -> CellForm:
        """The term as a function of the masses between fixed edges."""
        nodes, shares = cell_nodes(edges)
        means = lambda values: shares @ values.reshape(nodes.shape)

        def general(masses: Array, time: float) -> tuple[float, Array]:
            weights = np.outer(shares, masses).ravel()
            energy, psi = self.at(time).variation(nodes.ravel(), weights)
            return energy, means(psi)

        if self.driven or not self.quadratic:
            return general
        V, U = means(self.V(nodes.ravel())), self.factors(edges)

        def quadratic(masses: Array, time: float) -> tuple[float, Array]:
            pairs = U.times(masses)
            return dot(masses, V + pairs / 2), V + pairs

        return quadratic

    def visits_cell_pairs(self) -> bool:
        """Whether the cost of `on_grid` grows as the square of the number of cells."""
        return self.pairwise

    def on_grid(self, cells: Density) -> CellForm:
        """The same on a grid in the plane. Here each cell's mass is taken at its centre."""
        points = centres(cells.mesh.edges)

        def form(masses: Array, time: float) -> tuple[float, Array]:
            energy, psi = self.at(time).variation(points, masses.ravel())
            return energy, psi.reshape(masses.shape)

        return form

    def on(self, cells: Density) -> CellForm:
        """`on_cells` or `on_grid`, which is kept until other cells are asked for."""
        last = vars(self).get("_last_form")
        if last is None or last[0] is not self or not same_edges(last[1], cells.mesh.edges):
            form = self.on_cells(cells.edges) if isinstance(cells, Cells) else self.on_grid(cells)
            self._last_form = last = self, cells.mesh.edges, form
        return last[2]


class OneBody(Functional):
    """F = int V d(rho), which is linear."""

    convex = quadratic = True

    @abstractmethod
    def evaluate(self, points: Array) -> tuple[Array, Array]:
        """V and its gradient."""

    def V(self, points: Array) -> Array:
        return self.evaluate(points)[0]

    def psi_of(self, sources: Array, weights: Array) -> Callable[[Array], Array]:
        return self.V

    def spots(self, space: Space) -> Spots:
        if not (space.is_box and (self.obstacles or self.unscanned())):
            return Spots()
        last = vars(self).get("_last_spots")
        if last is None or last[0] is not self:  # A driven term's copies are of other times.
            periodic = np.array([axis.periodic for axis in space.axes or ()])
            lines = (128 if self.driven else 256) if self.in_python else 256 if self.driven else 512
            self._last_spots = last = self, spots_of(self.V, space.corners, periodic, lines)
        return last[1]

    def open_ground(self, space: Space) -> Array:
        if not self.obstacles:
            return super().open_ground(space)
        if "_open_ground" not in vars(self):
            edges = tuple(np.linspace(low, high, _PIXELS + 1) for low, high in space.corners.T)
            self._open_ground = self.V(centres(edges)).reshape(_PIXELS, -1) < np.inf
        return self._open_ground

    def U(self, points: Array, others: Array) -> Array:
        return np.zeros((len(points), len(others)))

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        value, gradient = self.evaluate(sources if points is None else points)
        return Field(dot(weights, value) if points is None else np.nan, value, gradient)

    def factors(self, edges: Array) -> Factors:
        return no_factors(edges)

    def on_grid(self, cells: Density) -> CellForm:
        means = cell_means(self.V, cells.mesh.edges)
        return lambda masses, time: (dot(masses.ravel(), means.ravel()), means)


class Zero(OneBody):
    """F = 0."""

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        return np.zeros(len(points)), np.zeros(points.shape)


class Sum(Functional):
    """Several terms and a constant, added together."""

    def __init__(self, terms: Sequence[Functional], constant: float = 0.0) -> None:
        self.terms, self._added = terms or [Zero()], constant
        self.constant = constant + sum(term.constant for term in terms)
        self.magnitude = abs(constant) + sum(term.magnitude for term in terms)
        self.jitter = sum(term.jitter for term in terms)
        self.take_traits(self.terms)
        self.convolves = any(term.convolves for term in terms)
        self.obstacles = any(term.obstacles for term in terms)
        scanned = [term.features for term in terms if term.features is not Functional.features]
        if scanned:
            self.features = scanned[0] if len(scanned) == 1 else joined(scanned)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        total, *rest = (term.field(sources, weights, points, values) for term in self.terms)
        for part in rest:
            psi = total.values + part.values if values else NO_VALUES
            total = Field(total.energy + part.energy, psi, total.gradient + part.gradient)
        return total

    def value(self, sources: Array, weights: Array) -> float:
        return sum(term.value(sources, weights) for term in self.terms)

    def gradient(self, sources: Array, weights: Array) -> Array:
        total = self.terms[0].gradient(sources, weights)
        for term in self.terms[1:]:
            total += term.gradient(sources, weights)
        return total

    def variation(self, sources: Array, weights: Array) -> tuple[float, Array]:
        energies, values = zip(*(term.variation(sources, weights) for term in self.terms))
        return sum(energies), sum(values[1:], values[0])

    def psi_of(self, sources: Array, weights: Array) -> Callable[[Array], Array]:
        parts = [term.psi_of(sources, weights) for term in self.terms]
        return lambda points: np.sum([psi(points) for psi in parts], axis=0)

    def correction(self, cells: Cells) -> Correction:
        return Correction(*map(sum, zip(*(term.correction(cells) for term in self.terms))))  # type: ignore[arg-type]

    def virial(self, distance: float) -> float:
        return sum(term.virial(distance) for term in self.terms)

    def softened(self, radius: float) -> Functional:
        return (
            Sum([term.softened(radius) for term in self.terms], self._added) if self.steep else self
        )

    def mollified(self, radius: float) -> Functional:
        return (
            Sum([term.mollified(radius) for term in self.terms], self._added)
            if self.steep
            else self
        )

    def at(self, time: float) -> Functional:
        return Sum([term.at(time) for term in self.terms], self._added) if self.driven else self

    def parts(self) -> list[Functional]:
        return [part for term in self.terms for part in term.parts()]

    def driven_part(self) -> Functional:
        return Sum([term.driven_part() for term in self.terms if term.driven])

    def frozen(self, time: float) -> Functional:
        return Sum([term.frozen(time) for term in self.terms], self._added)

    def unscanned(self) -> list[Functional]:
        return [part for term in self.terms for part in term.unscanned()]

    def spots(self, space: Space) -> Spots:
        return together([term.spots(space) for term in self.terms])

    def open_ground(self, space: Space) -> Array:
        return np.logical_and.reduce([term.open_ground(space) for term in self.terms])

    def truncation(self, sources: Array, weights: Array) -> float:
        return sum(term.truncation(sources, weights) for term in self.terms)

    def sharpened(self, tolerance: float) -> Functional:
        terms = [term.sharpened(tolerance) for term in self.terms]
        return self if terms == list(self.terms) else Sum(terms, self._added)

    def relaxed(self) -> Functional:
        return Sum([term.relaxed() for term in self.terms], self._added)

    def V(self, points: Array) -> Array:
        return np.sum([term.V(points) for term in self.terms], axis=0)

    def U(self, points: Array, others: Array) -> Array:
        return np.sum([term.U(points, others) for term in self.terms], axis=0)

    def factors(self, edges: Array) -> Factors:
        parts = [f for term in self.terms if len((f := term.factors(edges)).right)]
        if len(parts) < 2:
            return parts[0] if parts else no_factors(edges)
        if not any(part.dense for part in parts):
            return Factors(*map(np.concatenate, zip(*parts)))
        matrices = [part.right if part.dense else part.left.T @ part.right for part in parts]
        return Factors(no_factors(edges).left, sum(matrices[1:], matrices[0]))

    def on_cells(self, edges: Array) -> CellForm:
        cells = trusted_cells(edges, np.diff(edges), None)
        return added([term.on(cells) for term in self.terms])

    def visits_cell_pairs(self) -> bool:
        return any(term.visits_cell_pairs() for term in self.terms)

    def on_grid(self, cells: Density) -> CellForm:
        return added([term.on(cells) for term in self.terms])


def added(forms: list[CellForm]) -> CellForm:
    """The form of their sum."""
    if len(forms) == 1:
        return forms[0]

    def total(masses: Array, time: float) -> tuple[float, Array]:
        energies, fields = zip(*(form(masses, time) for form in forms))
        return sum(energies), sum(fields[1:], fields[0])

    return total
