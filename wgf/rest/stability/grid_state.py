"""A user's resting density, carried to even cells and brought to rest on them."""

import numpy as np

from wgf._base.checks import Array
from wgf.flow.flow import Flow
from wgf.flow.gibbs import Clumps, Gibbs, gibbs, has_fronts, second_variation
from wgf.geometry.grid import density_on, rebinned
from wgf.geometry.measures import Density
from wgf.geometry.mesh import TOO_ROUGH, Edges
from wgf.rest import grid_certificate
from wgf.rest.newton import newton
from wgf.rest.stability.grid_checks import require_near
from wgf.rest.stability.spectrum import NotAtRest

#: Where the density can vanish, this share of its peak counts as none.
_EMPTY = 1e-7


class GridState:
    """`state` is the Gibbs state in `psi`. With no diffusion it is the given masses instead.

    `psi` has the volume of a reduced coordinate in it.
    """

    def __init__(self, flow: Flow, given: Density, edges: Edges) -> None:
        self.flow, self.given, self.internal = flow, given, flow.energy.internal
        masses = rebinned(_without_atoms(given), edges, smooth=True)
        self.cells = cells = density_on(edges, masses / masses.sum(), flow.space)
        self.form = flow.energy.mean_field.on(cells)
        self.psi = self._psi(cells.masses)
        self.open = np.isfinite(self.psi)
        fronts = not flow.diffusive or has_fronts(self.internal)
        self.clumps = self._clumps() if fronts else Clumps.single(masses.shape)
        self.fronts = fronts and not (cells.masses > _EMPTY * cells.masses.max())[self.open].all()
        self.state = self._state(self.psi)

    def _psi(self, masses: Array) -> Array:
        logs = self.internal.log_volumes(self.cells.mesh.edges[-1])
        return self.form(masses, 0.0)[1] - self.internal.temperature * logs

    def _state(self, psi: Array) -> Gibbs:
        if self.flow.diffusive:
            return gibbs(self.internal, psi, self.cells, self.clumps)
        masses = self.cells.masses * (self.clumps.labels >= 0) * self.open
        return Gibbs(masses, masses, -psi)

    def _clumps(self) -> Clumps:
        """The pieces of the support. Under diffusion each may grow by a few cells."""
        from scipy import ndimage
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        masses = self.cells.masses
        held = ((masses > _EMPTY * masses.max()) & self.open).ravel()
        first, second, _ = self.cells.mesh.faces()
        joined = held[first] & held[second]
        links = coo_array((joined[joined], (first[joined], second[joined])), (held.size,) * 2)
        labels = np.where(held, connected_components(links, directed=False)[1], -1)
        totals = np.bincount(labels[held], masses.ravel()[held])
        kept = np.flatnonzero(totals > 1e-6)
        labels = np.where(np.isin(labels, kept), kept.searchsorted(labels), -1)
        labels = labels.reshape(masses.shape)
        modes = ["wrap" if axis.periodic else "nearest" for axis in self.cells.mesh.axes]
        for _ in range(3 + max(masses.shape) // 50 if self.flow.diffusive else 0):
            labels = np.where(labels < 0, ndimage.maximum_filter(labels, 3, mode=modes), labels)
        if self.flow.birth_death:  # Then mass passes from clump to clump.
            return Clumps(np.minimum(labels, 0), np.ones(1))
        return Clumps(labels, totals[kept] / totals[kept].sum())

    def require_rest(self, tolerance: float) -> None:
        """Refuse a state that is further from rest than its own cells explain."""
        if not self.flow.diffusive:
            return self._require_no_force(tolerance)
        require_near(self.given, self.cells.with_masses(self.state.masses), tolerance)

    def _require_no_force(self, tolerance: float) -> None:
        """The slope must be small beside that of a density of another shape."""
        found, cells = grid_certificate.evidence(self.flow, self.given), self.cells
        waves = sum(
            np.cos(7 * x / n + 1)
            for x, n in zip(np.indices(cells.masses.shape), cells.masses.shape)
        )
        other = cells.masses * np.exp(waves)
        usual = self.flow.slope(cells.with_masses(other / other.sum()), 0.0)
        if not found.slope <= 2 * found.blur + (10 * tolerance) ** 2 * usual + 1e-20:
            raise NotAtRest(f"its mass moves at the speed {np.sqrt(found.slope):.3g}")
        if self.given.masses.max() > TOO_ROUGH and self.fronts:
            raise ValueError(
                "At T = 0 this density has gathered in a few cells, which stand for atoms. Give "
                "stability wgf.Atoms, as stationary or Particles makes them."
            )

    def polish(self, steps: int) -> bool:
        """Bring it to rest by Newton's method, and say whether that has converged."""
        first = _Guess(self, self.psi)
        last = newton(first, _Guess.full_step, 1e-13, steps * self.flow.diffusive) or first
        self.psi, self.state = last.psi, last.state
        return last.defect < 1e-11


class _Guess:
    """A Psi, its Gibbs state, and the `gap` to the Psi which that state produces."""

    def __init__(self, grid: GridState, psi: Array) -> None:
        self.grid, self.psi, self.state = grid, psi, grid._state(psi)
        produced = grid._psi(self.state.masses)
        self.gap = np.subtract(produced, psi, where=grid.open, out=np.zeros(psi.shape))
        near = np.abs(self.state.masses - grid.state.masses).sum() < 0.1
        self.defect = float(np.abs(self._response(self.gap)).sum()) if near else np.inf

    def moved(self, change: Array) -> "_Guess":
        return _Guess(self.grid, self.psi + change)

    def _response(self, change: Array) -> Array:
        """The mass that each cell loses when Psi rises by this much."""
        capacities, labels = self.state.capacities, np.maximum(self.grid.clumps.labels, 0)
        sums = lambda values: np.bincount(labels.ravel(), values.ravel())
        return capacities * (change - (sums(capacities * change) / sums(capacities))[labels])

    def full_step(self) -> Array:
        from scipy.sparse.linalg import LinearOperator, gmres

        shape, quadratic = self.psi.shape, self.grid.flow.energy.mean_field.quadratic
        hessian = second_variation(self.grid.form, self.state.masses, quadratic)
        product = lambda v: v + hessian(self._response(v.reshape(shape))).ravel()
        jacobian = LinearOperator((self.gap.size,) * 2, product, dtype=float)
        return gmres(jacobian, self.gap.ravel(), rtol=1e-4, restart=40, maxiter=1)[0].reshape(shape)


def _without_atoms(given: Density) -> Density:
    """Cells of no width, which moving cells may have, give their mass to the next one."""
    if given.coordinates > 1 or np.diff(edges := given.mesh.edges[0]).min() > 0:
        return given
    distinct = np.unique(edges)
    owners = np.minimum(distinct.searchsorted(edges[:-1]), len(distinct) - 2)
    return density_on((distinct,), np.bincount(owners, given.masses), given.space)
