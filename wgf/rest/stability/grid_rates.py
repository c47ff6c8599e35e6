"""The leading rates of a resting density on one grid.

At rest the first variation is level, so a small change dm of the cells' masses obeys

    d(dm)/dt = -L (1 / C + H) dm.

L is the Laplacian weighted by the density, plus birth and death; C has the cells' capacities; and
H is the second variation of the other terms. In z = dm / sqrt(C) that is dz/dt = -S E z. With the
sparse factors S = R R', the rates are the eigenvalues of the symmetric -R' E R, which is applied
and never stored.
"""

from typing import Any, NamedTuple

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf.flow.gibbs import law_of, second_variation
from wgf.rest.stability.grid_state import GridState
from wgf.rest.stability.spectrum import leading, leading_by_products

#: The diagonal of S is raised by this share, so that it has factors.
_LIFT = 1e-13


class GridRates(NamedTuple):
    """The rates, their changes of the masses, and their errors of iteration and round-off.

    `gross` has what each rate would be if no terms of the energy cancelled, and `floor` the
    part of the error that no grid would lower.
    """

    rates: Array
    modes: Array
    noise: Array
    gross: Array
    floor: Array


def _factors(matrix: Any) -> Any:
    from scipy.sparse.linalg import splu

    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})


class _Linearised:
    """S and E, on the `active` cells. Vectors are columns."""

    def __init__(self, grid: GridState, active: Array) -> None:
        from scipy.sparse import csr_array, diags_array

        self.grid, self.active, masses = grid, active, grid.state.masses.ravel()
        self.held, self.roots = masses[active], np.sqrt(grid.state.capacities.ravel()[active])
        first, second, factors = grid.cells.mesh.faces()
        factors /= grid.cells.mesh.volume
        first, second, factors = (
            x[active[first] & active[second]] for x in (first, second, factors)
        )
        on_faces = (masses[first] + masses[second]) / 2
        if grid.flow.diffusive:
            u, law = grid.state.potentials.ravel(), law_of(grid.internal)
            on_faces = law.density((u[first] + u[second]) / 2) * grid.cells.volumes.mean()
            # A sliver that a front cuts off must follow its neighbour, or it has a slow mode.
            capacities = grid.state.capacities.ravel()
            slivers = np.minimum(capacities[first], capacities[second]) * np.abs(
                u[first] - u[second]
            )
            least = np.maximum(slivers, np.minimum(masses[first], masses[second])) / 2
            on_faces = np.maximum(on_faces, least)
        sides, weights = (
            (np.cumsum(active) - 1)[np.append(first, second)],
            np.sqrt(factors * on_faces),
        )
        entries = np.append(weights, -weights) / self.roots[sides]
        shape = len(first), len(self.held)
        self.gradient = csr_array((entries, (np.tile(np.arange(len(first)), 2), sides)), shape)
        # The rest of birth and death is of rank one, and vanishes where the mass is kept.
        matrix = self.gradient.T @ self.gradient
        matrix = matrix + diags_array(grid.flow.birth_death * self.held / self.roots**2)
        self.usual = float(np.median(matrix.diagonal()))
        self.matrix = matrix + diags_array(_LIFT * (matrix.diagonal() + 1e-3 * self.usual))
        self.factors = _factors(self.matrix)
        root = self.factors.L @ diags_array(np.sqrt(self.factors.U.diagonal()))
        self.root = root.tocsr()[self.factors.perm_r]
        terms = grid.flow.energy.mean_field
        self.hessian = second_variation(grid.form, grid.state.masses, terms.quadratic)
        probe = np.random.default_rng(0).standard_normal(len(self.held)) * self.held
        self.interacts = bool(np.ptp(self._psi(probe - probe.sum() * self.held)))

    def changes(self, z: Array) -> Array:
        """Those of the masses of all the cells, for a column or for each row."""
        full = np.zeros((*z.shape[:-1], len(self.active)))
        full[..., self.active] = z
        return full.reshape(*z.shape[:-1], *self.grid.psi.shape)

    def _psi(self, change: Array) -> Array:
        return self.hessian(self.changes(change)).ravel()[self.active]

    def interaction(self, z: Array) -> Array:
        """The part of E z that is due to H."""
        if not self.interacts:
            return np.zeros(z.shape)
        # No change of the masses feels a constant, and leaving it out saves digits.
        changes = (z.T * self.roots) - np.outer(self.roots @ z, self.held)
        psi = np.array([self._psi(change) for change in changes]).reshape(changes.shape)
        return ((psi - (psi @ self.held)[:, None]) * self.roots).T

    def product(self, y: Array) -> Array:
        """-R' E R y."""
        z = self.root @ y
        return -(self.root.T @ (self.grid.flow.diffusive * z + self.interaction(z)))

    def dissipation(self, potentials: Array) -> Array:
        """The matrix of S between these, from their differences, so that nothing cancels."""
        u = potentials / self.roots[:, None]
        growth = (u - self.held @ u) * np.sqrt(self.grid.flow.birth_death * self.held)[:, None]
        slopes = self.gradient @ potentials
        return slopes.T @ slopes + growth.T @ growth

    def excluded(self, orbit: Array) -> Array:
        """The vectors y of each clump's mass, and of the symmetries."""
        labels = self.grid.clumps.labels.ravel()[self.active]
        kept = self.roots[:, None] * (labels[:, None] == np.unique(labels))
        kept /= np.linalg.norm(kept, axis=0)
        neutral = orbit[:, self.active].T / self.roots[:, None]
        neutral = self.factors.solve(neutral - kept @ (kept.T @ neutral))
        return self.root.T @ np.hstack([kept, neutral])


def _leading(system: _Linearised, excluded: Array, count: int) -> tuple[Array, Array]:
    """The vectors y, and what the iteration may have left of their rates."""
    from scipy.sparse import eye_array

    size, dimension = len(system.held), system.grid.psi.ndim
    if not system.grid.flow.diffusive or size < 20 * (count + 4):
        checks.require_memory(56.0 * size**2, f"A matrix on {size:,} cells", "Use fewer cells.")
        matrix = system.product(np.eye(size))
        vectors = leading((matrix + matrix.T) / 2, excluded, count)[1]
        return vectors, np.zeros(vectors.shape[1])
    shift = system.usual * (count / size) ** (2 / dimension)  # About the last rate, by Weyl's law.
    shifted, root = _factors(system.matrix + shift * eye_array(size)), system.root
    inverse = lambda r: (r - root.T @ shifted.solve(root @ r)) / shift
    return leading_by_products(system.product, inverse, excluded, count, _LIFT * system.usual)


def grid_rates(grid: GridState, orbit: Array, tail: float, count: int) -> GridRates:
    """On the cells with this share of the largest mass. The `orbit` is left out.

    The lift is far above a rate of escape over a high barrier, and round-off in the factors is
    too. So each rate is taken again with the true dissipation, and the slow ones together.
    """
    masses = grid.state.masses.ravel()
    active = (masses > tail * masses.max()) & (grid.state.capacities.ravel() > 0)
    checks.require_memory(
        (2000.0 + 400 * count) * active.sum(), f"A grid of {active.sum():,} cells", "Use fewer."
    )
    system = _Linearised(grid, active)
    vectors, unsolved = _leading(system, system.excluded(orbit), count)
    z = system.root @ vectors
    potentials, pulls = system.factors.solve(z), system.interaction(z)
    potentials = potentials @ np.linalg.inv(z.T @ potentials)
    energy, dissipation = z.T @ (grid.flow.diffusive * z + pulls), system.dissipation(potentials)
    shares = dissipation.diagonal().copy()
    if (slow := shares < 0.999).any():
        sizes, axes = np.linalg.eigh(dissipation[np.ix_(slow, slow)])
        root = axes * np.sqrt(np.maximum(sizes, 0) + 1e-300)
        turn = np.linalg.eigh(root.T @ energy[np.ix_(slow, slow)] @ root)[1]
        mixtures = root @ turn
        shares[slow] = np.sum(mixtures**2, axis=0)
        for columns in z, pulls:
            columns[:, slow] = columns[:, slow] @ (mixtures / np.sqrt(shares[slow]))
        unsolved[slow] = unsolved[slow].max()
    own, pulled = grid.flow.diffusive * np.sum(z * z, axis=0), np.sum(z * pulls, axis=0)
    rates, gross = -(own + pulled) * shares, (own + np.abs(pulled)) * shares
    floor = 10 * (_LIFT * system.usual) ** 2 / (system.usual / len(z) ** (2 / grid.psi.ndim))
    floors = floor + 1e-14 * slow * gross[slow].max(initial=0)
    noise = unsolved * shares + 1e-10 * gross + floors
    order = np.argsort(-rates, kind="stable")
    modes = system.changes(z.T * system.roots)
    return GridRates(rates[order], modes[order], noise[order], gross[order], floors[order])
