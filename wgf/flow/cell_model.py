"""Species with any mobility and any local energy, on a fixed mesh: d(masses)/dt = -L phi.

L is the Laplacian whose `links` are each face's conductance times a mobility there. That is a
rising factor from the cell that mass leaves, times a falling one from the cell that it enters, so
no cell is overdrawn or overfilled (Bailo, Carrillo and Hu, 2023). Limited slopes make both of
second order. Where the potential has a logarithm at a bound, a factor is at most its logarithmic
mean, with which linear diffusion stays linear.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.flow.fields import THINNEST, Fields
from wgf.flow.gibbs import second_variation
from wgf.flow.links import outflow, upwind_links
from wgf.geometry.grid import density_on, rebinned
from wgf.geometry.measures import Density, Measure
from wgf.geometry.mesh import after, is_even
from wgf.geometry.shares import repay
from wgf.terms.functional import CellForm, OneBody

if TYPE_CHECKING:
    from wgf.flow.flow import Flow

_NONE = np.empty(0)


class Rates(NamedTuple):
    """The masses' rate of change, the slope of the energy, its first variation, and the links."""

    change: Array
    slope: float
    phi: Array
    links: list[Array]


class CellModel(Fields):
    """That of a flow on these `cells`. `low` and `high` bound the masses."""

    def __init__(self, flow: "Flow", cells: Density, thinnest: float = THINNEST) -> None:
        self.cells, self.mesh, self.shape = cells, cells.mesh, np.array(cells.masses.shape)
        internal = flow.members[0].energy.internal
        volumes = internal.volumes(self.mesh)
        super().__init__(flow, volumes, lambda t: t.on(cells), self._bending, thinnest)
        self.open = np.array(
            [form(cells.masses, flow.start_time)[1] < np.inf for form in self.forms]
        )
        faces = internal.conductances(self.mesh)
        both = lambda free: np.array([free & after(free, k) for k in range(free.ndim)])
        self.conductances = [(faces * both(free)).reshape(len(faces), -1) for free in self.open]
        bounds = [(m.floor, m.ceiling) if m else (0, np.inf) for m in self._mobilities]
        self.floors, self.ceilings = np.transpose(bounds).reshape(2, *self.totals.shape)
        self.low, self.high = (
            np.where(self.open, x * self.volumes, 0) for x in (self.floors, self.ceilings)
        )
        self.singular = self._singular_ends()

    @property
    def _mobilities(self) -> list[Any]:
        return [member.metric.mobility for member in self.members]

    def _bending(self, k: int, density: Array) -> Array:
        return self.outflow(self.conductances[k], density)[0]

    def outflow(self, links: Array, values: Array) -> tuple[Array, float]:
        """For one species, L times the values, and their product with that."""
        out, total = outflow(links, values.ravel(), self.shape)
        return out.reshape(values.shape), total

    def _singular_ends(self) -> Array:
        """For each species, whether its potential has a logarithm at its floor, and its ceiling."""
        floors, ceilings = self.floors.reshape(-1, 1), self.ceilings.reshape(-1, 1)
        spans = np.minimum(ceilings - floors, 1 / self.volumes.sum())
        gaps, found = spans * [1e-5, 1e-3], np.zeros((len(floors), 2), bool)
        for k, internal in enumerate(self.internals(0.0)):
            for side, near in enumerate((floors[k] + gaps[k], ceilings[k] - gaps[k])):
                if np.isfinite(near).all():
                    densities = np.where(np.arange(len(floors))[:, None] == k, near, spans / 10)
                    bends = internal.local(near).diffusivity / near
                    for f in self.joints:
                        totals = self.totals.reshape(-1, 1)
                        bends += f.derivatives(totals * densities, True)[1][k, k] * totals[k]
                    found[k, side] = bends[0] > 30 * abs(bends[1])
            found[k, 0] |= internal.schedule is not None and internal.exponent <= 1
        return found

    def rates(self, masses: Array, psi: Array, time: float) -> Rates:
        """In this Psi."""
        phi = self.potential(density := self.density(masses), psi, time)
        change, slope, links = np.empty(masses.shape), 0.0, []
        for k in range(len(masses)):
            links.append(self._links(k, density[k], phi[k]))
            out, dissipated = self.outflow(links[k], phi[k])
            np.negative(out, change[k])
            slope += self.weights[k] * dissipated
        return Rates(change, float(slope), phi, links)

    def _links(self, k: int, density: Array, phi: Array) -> Array:
        if (fixed := self._fixed_links[k]) is not None:
            return fixed
        factors, mobility = [], self.members[k].metric.mobility
        sides = mobility.factors(density) if mobility else (density, None)
        for factor, singular in zip(sides, self.singular[k]):
            flat = _NONE if factor is None else factor.ravel()
            factors += [flat, np.log(flat + 1e-30) if singular else _NONE]
        return upwind_links(tuple(factors), phi.ravel(), self.conductances[k], self.shape)

    @cached_property
    def _fixed_links(self) -> list[Array | None]:
        each = zip(self._mobilities, self.conductances)
        return [m.constant * faces if m and m.constant else None for m, faces in each]

    def central_links(self, masses: Array) -> list[Array]:
        """Those of the two cells' mean density, so that a full cell can pass to an empty one."""
        density, axes = self.density(masses), range(1, masses.ndim)
        means = np.stack([self.mobilities((density + after(density, k)) / 2) for k in axes], 1)
        return [links * mean.reshape(links.shape) for links, mean in zip(self.conductances, means)]

    def within_bounds(self, masses: Array) -> Array:
        """Masses close to these that keep their bounds, and have the sum 1."""
        kept = masses - self.low
        for own, room, low in zip(kept, self.high - self.low, self.low):
            repay(own, self.mesh)
            if np.any(own > room):
                repay(spare := room - own, self.mesh)
                own[...] = room - spare
            np.clip(own, 0, room, own)
            missing, free = 1 - low.sum() - own.sum(), own * np.minimum(room - own, own.max())
            if abs(missing) * own.max() > free.sum() / 2:  # Every cell is empty or full.
                free = np.minimum(room - own, own.max()) if missing > 0 else own
            own += free * (missing / (free.sum() + 1e-300))
        return np.clip(kept + self.low, self.low, self.high)

    def squared_distance(self, before: Array, later: Array) -> float:
        """Between close masses, in the metric at their midpoint. It needs nothing of the energy."""
        return sum(
            weight * member.metric.between_masses(self.cells, self.volumes, a, b, 1e-10, False)
            for weight, member, a, b in zip(self.weights, self.members, before, later)
        )

    # Sparse matrices, on the masses as one vector.

    @cached_property
    def sides(self) -> tuple[Array, Array]:
        """The two cells of each face of each species, walls included, in the order of the links."""
        index = np.arange(self.open.size).reshape(self.open.shape)
        axes = range(1, index.ndim)
        first, second = (np.stack([after(index, k, by) for k in axes], 1) for by in (0, 1))
        return first.ravel(), second.ravel()

    def divergence(self, first: Array, second: Array) -> Any:
        """The outflow for fluxes ``first * the value before a face - second * that after``."""
        from scipy.sparse import csr_array

        (a, b), size = self.sides, self.open.size
        places = np.concatenate([a, a, b, b]), np.concatenate([a, b, a, b])
        return csr_array((np.concatenate([first, -second, -first, second]), places), (size, size))

    def laplacian(self, links: list[Array]) -> Any:
        """L."""
        flat = np.concatenate(links, axis=None)
        return self.divergence(flat, flat)

    @cached_property
    def _stiffness(self) -> Any:
        from scipy.sparse import diags_array

        each = zip(self.internals(0.0), self.conductances)
        scale = diags_array(np.broadcast_to(1 / self.volumes, self.open.shape).ravel())
        matrix = scale @ self.laplacian([x.stiffness * c for x, c in each]) @ scale
        matrix.eliminate_zeros()
        return matrix

    def second_variation(self, masses: Array) -> Array:
        """The derivative of Psi in the masses, as a dense matrix."""
        (count, size), matrix = masses.reshape(len(masses), -1).shape, np.zeros((masses.size,) * 2)
        blocks = matrix.reshape(count, size, count, size)

        def columns(form: CellForm, k: int, quadratic: bool) -> Array:
            product, shape = second_variation(form, masses[k], quadratic), masses.shape[1:]
            return np.column_stack(
                [product(np.eye(1, size, j).reshape(shape)).ravel() for j in range(size)]
            )

        for k, (member, form) in enumerate(zip(self.members, self.forms)):
            if not all(isinstance(x, OneBody) for x in member.energy.mean_field.parts()):
                blocks[k, :, k] = columns(form, k, member.energy.mean_field.quadratic)
        for i, j, form in self.pairs:
            blocks[i, :, j] += self.weights[j] * (pairs := columns(form, j, True))
            blocks[j, :, i] += self.weights[i] * pairs
        return matrix

    def hessian(self, masses: Array, time: float, more: Array | float = 0.0) -> Any:
        """The derivative of the potential in the masses, without Psi's, plus `more` diagonal."""
        from scipy.sparse import csr_array

        blocks = self.curvatures(self.density(masses), time) / self.volumes
        blocks[np.diag_indices(len(masses))] += more
        index = np.arange(masses.size).reshape(masses.shape)
        rows, columns = (x.ravel() for x in np.broadcast_arrays(index[:, None], index))
        return csr_array((blocks.ravel(), (rows, columns)), (masses.size,) * 2) + self._stiffness


def factored(matrix: Any) -> Any:
    """The sparse factors of a matrix with a symmetric pattern and a strong diagonal."""
    from scipy.sparse.linalg import splu

    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.01, options={"SymmetricMode": True})


def on_even_cells(flow: "Flow", measure: Measure) -> tuple[CellModel, Array]:
    """The model on the cells of a user's measure, or on as many even ones; and its masses."""
    laws = [law for law in flow.laws_of(measure) if isinstance(law, Density)]
    if len(laws) < len(flow.members):
        raise ValueError("This problem needs a density on cells, and not atoms. Use FiniteVolume.")
    edges = laws[0].mesh.edges
    if not is_even(edges):
        edges = tuple(map(np.linspace, *flow.space.corners, np.add(laws[0].masses.shape, 1)))
    masses = np.array([rebinned(law, edges, smooth=True) for law in laws])
    return CellModel(flow, density_on(edges, masses[0], flow.space)), masses


def slope_on_cells(flow: "Flow", measure: Measure, time: float) -> float:
    """The rate at which the energy of a user's measure falls."""
    model, masses = on_even_cells(flow, measure)
    return model.rates(masses, model.mean_field(masses, time)[1], time).slope


def squared_distance(flow: "Flow", a: Measure, b: Measure) -> float:
    """Between two of a user's measures that are close."""
    model, masses = on_even_cells(flow, a)
    assert isinstance(b, Density)
    return model.squared_distance(masses, rebinned(b, model.mesh.edges, smooth=True)[None])
