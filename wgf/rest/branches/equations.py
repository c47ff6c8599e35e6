"""The equation of a resting density, in a few unknowns.

Write Psi = reference + Q c, where the columns of Q span what the interaction can produce. With m
the masses of the Gibbs state in that Psi, and K the second variation in that basis, rest means

    c = K Q' m(c).

The Jacobian is I + K G, where G = Q' (C - C C' / sum C) Q and C has the cells' capacities. The
energy falls in as many directions as I + G^(1/2) K G^(1/2) has negative eigenvalues.
"""

from functools import cached_property, lru_cache

import numpy as np

from wgf._base.checks import Array
from wgf.flow.gibbs import Gibbs, gibbs, second_variation
from wgf.rest.branches.family import Family, Member
from wgf.rest.newton import newton

#: The most columns of Q. Only a U with a kink or a narrow feature needs so many.
_MOST_MODES = 128
_SOLVED = 1e-10


class Equations:
    """Those of a family. The unknowns y are c, and then the share of the span.

    Attributes
    ----------
    basis
        Q, whose columns are orthogonal, with mean 0 and mean square 1.
    invariant
        Whether the energy is the same for a shifted density.
    """

    def __init__(self, family: Family) -> None:
        self.family, self.periodic = family, family.cells.mesh.axes[0].periodic
        self.basis = _basis(family)
        self.invariant = all(_is_invariant(family, member) for member in family.members)
        self.quadratic = all(m.flow.energy.mean_field.quadratic for m in family.members)
        if self.quadratic:
            self._couplings = np.array(
                [self._coupling(m, family.cells.masses) for m in family.members]
            )

    def _projected(self, psi: Array) -> Array:
        return psi @ self.basis / self.family.open.sum()

    def _coupling(self, member: Member, masses: Array) -> Array:
        product = second_variation(member.form, masses, self.quadratic)
        rows = self._projected(np.array([product(q) for q in self.basis.T]))
        return (rows + rows.T) / (2 * self.family.open.sum())

    def coupling(self, masses: Array, share: float) -> Array:
        """K."""
        if self.quadratic:
            return np.tensordot(self.family.weights(share), self._couplings, 1)
        return self.family.mixed(share, lambda member: self._coupling(member, masses))

    def induced(self, masses: Array, share: float) -> Array:
        """The c that these masses produce."""
        if self.quadratic:
            return self.coupling(masses, share) @ (masses @ self.basis)
        return self._projected(self.family.mixed(share, lambda member: member.psi(masses)))

    def resting(self, psi: Array, share: float) -> Gibbs:
        """The Gibbs state in the reference plus `psi`."""
        family, weights = self.family, self.family.weights(share)
        total = np.where(family.open, weights @ family.references + psi, np.inf)
        return gibbs(family.internal(share), total, family.cells)

    def point(self, y: Array) -> "Point":
        """That at these unknowns."""
        return Point(self, y)

    def misplaced(self, point: "Point") -> float:
        """The mass that the part of Psi outside the basis would move."""
        psi = self.family.mixed(point.share, lambda member: member.psi(point.masses))
        return float(np.abs(self.resting(psi, point.share).masses - point.masses).sum())

    def near(self, masses: Array, share: float) -> "Point":
        """The point whose Psi these masses produce."""
        return Point(self, np.append(self.induced(masses, share), share))


class Point:
    """The equations at some y. Lengths are those of Hellinger's distance, and of the share."""

    def __init__(self, equations: Equations, y: Array) -> None:
        self.equations, self.y, self.share = equations, y, float(y[-1])
        self.masses, self.capacities, _ = equations.resting(equations.basis @ y[:-1], self.share)
        self.residual = y[:-1] - equations.induced(self.masses, self.share)

    @cached_property
    def defect(self) -> float:
        """The residual against the temperature, less what a shift would absorb."""
        residual, shift = self.residual, self.shift
        if shift is not None:
            pull = self.response @ shift
            residual = residual - shift * (pull @ residual) / (pull @ shift)
        size = 1 / (self.capacities.sum() + 1e-300) + 1e-3 * np.linalg.norm(self.y[:-1])
        return float(np.linalg.norm(residual) / size) if self.masses.sum() > 0.5 else np.inf

    @cached_property
    def response(self) -> Array:
        """G."""
        basis, capacities = self.equations.basis, self.capacities
        centred = (basis - capacities @ basis / capacities.sum()) * np.sqrt(capacities)[:, None]
        return centred.T @ centred

    @cached_property
    def coupling(self) -> Array:
        return self.equations.coupling(self.masses, self.share)

    @cached_property
    def shift(self) -> Array | None:
        """The change of c under a shift, if that gives another state at rest."""
        equations, masses = self.equations, self.masses
        walled = not equations.periodic and masses[[0, -1]].max() > 1e-5 * masses.max()
        if walled or not equations.invariant or not np.ptp(masses) > 1e-6 * masses.max():
            return None
        change = self.coupling @ ((np.roll(masses, 1) - np.roll(masses, -1)) @ equations.basis)
        return change / np.linalg.norm(change) if change.any() else None

    @cached_property
    def metric(self) -> Array:
        metric = np.eye(len(self.y))
        metric[:-1, :-1] = self.response * self.capacities.sum() / 4
        return metric

    def length(self, change: Array) -> float:
        return float(np.sqrt(max(change @ self.metric @ change, 0.0)))

    @cached_property
    def jacobian(self) -> Array:
        """Of the residual in y."""
        ahead, behind = (
            self.equations.point(np.append(self.y[:-1], self.share + h)).residual
            for h in (1e-6, -1e-6)
        )
        square = np.eye(len(self.residual)) + self.coupling @ self.response
        return np.column_stack([square, (ahead - behind) / 2e-6])

    def solve(self, normal: Array, right: Array) -> Array:
        """The change of y with no shift in it, on which the Jacobian and `normal` give `right`."""
        matrix = np.vstack([self.jacobian, normal])
        if (shift := self.shift) is not None:
            matrix = np.column_stack([matrix, np.append(shift, 0)])
            matrix = np.vstack([matrix, np.append(self.response @ shift, [0, 0])])
            right = np.append(right, 0)
        try:
            return np.linalg.solve(matrix, right)[: len(self.y)]
        except np.linalg.LinAlgError:
            return np.full(len(self.y), np.nan)

    def tangent(self, towards: Array) -> Array:
        """The unit tangent of the branch, on the side of `towards`."""
        tangent = self.solve(self.metric @ towards, np.eye(len(self.y))[-1])
        return tangent / self.length(tangent)

    @cached_property
    def curvatures(self) -> tuple[Array, Array]:
        """Those of the energy in increasing order, but a shift's; and their changes of c."""
        sizes, axes = np.linalg.eigh(self.response)
        root = axes * np.sqrt(np.maximum(sizes, 0)) @ axes.T
        values, vectors = np.linalg.eigh(np.eye(len(root)) + root @ self.coupling @ root)
        if self.shift is not None:
            values[np.abs(self.shift @ root @ vectors).argmax()] = 1
        order = np.argsort(values)
        return values[order], (self.coupling @ root @ vectors).T[order]

    @property
    def index(self) -> int:
        """The number of directions in which the energy falls."""
        return int((self.curvatures[0] < -1e-9).sum())

    def corrected(self, normal: Array | None = None, steps: int = 12) -> "Point | None":
        """Newton's method, across `normal` or at a fixed share. None if it does not converge."""
        point = self.improved(normal, steps)
        return point if point is not None and point.is_solved else None

    @property
    def is_solved(self) -> bool:
        return self.defect <= 100 * _SOLVED

    def improved(self, normal: Array | None, steps: int) -> "Point | None":
        """Where Newton's method ends or stalls. None if it leaves the span."""
        across = np.eye(len(self.y))[-1] if normal is None else normal

        def step(point: Point) -> Array | None:
            change = point.solve(across, np.append(-point.residual, 0))
            change[-1] *= normal is not None
            within = abs(change[-1]) < 0.1 and abs(point.share + change[-1] - 0.5) < 0.501
            return change if within else None

        return newton(self, step, _SOLVED, steps)

    def moved(self, change: Array) -> "Point":
        return self.equations.point(self.y + change)

    def slid(self) -> "Point | None":
        """A state at whatever share least squares leads to from here, if it leads to one.

        Beyond a fold the residual still has a valley, which runs down to the fold.
        """
        from scipy.optimize import least_squares

        at = lru_cache(2)(lambda *y: self.equations.point(np.array(y)))
        scales = np.append(np.full(len(self.y) - 1, 1 / self.capacities.sum()), 0.05)
        low, high = (np.append(np.full(len(self.y) - 1, x * np.inf), x > 0) for x in (-1, 1))
        try:
            y = least_squares(
                lambda y: at(*y).residual,
                self.y,
                lambda y: at(*y).jacobian,
                (low, high),
                x_scale=scales,
                gtol=None,
                ftol=1e-3,
                max_nfev=40,
            ).x
        except ValueError:  # The residual is not finite.
            return None
        return at(*y).corrected() if at(*y).defect < 1e-6 else None

    def is_same(self, other: "Point", tolerance: float = 1e-4) -> bool:
        """Whether the two densities agree, up to a rotation if that changes no energy."""
        rows = (np.atleast_2d(point.masses) for point in (self, other))
        # The sum of the species tells how they lie to each other.
        spectra = np.fft.rfft([np.vstack([x, x.mean(0)]) for x in rows])
        if self.equations.periodic and self.equations.invariant:
            spectra = np.abs(spectra)
        return bool(np.abs(spectra[0] - spectra[1]).max() < tolerance)


def _basis(family: Family) -> Array:
    """On a circle it is Fourier's, which keeps every symmetry. Otherwise it is from an SVD."""
    count, held = len(family.open), family.open
    bumps = [family.bump(place, 1 / 300) for place in (np.arange(192) + 0.5) / 192]
    used = sorted({k for piece in family.pieces for k in piece.members})
    some = [family.members[k] for k in used[:: -(-len(used) // 6)]]
    responses = np.array([member.psi(bump) for member in some for bump in bumps])
    responses -= responses.sum(1, keepdims=True) * held / held.sum()
    noise = 1e-13 * np.abs(family.references).max()
    if family.cells.mesh.axes[0].periodic and held.all():
        sizes = np.abs(np.fft.rfft(responses)).max(0) / count
        waves = np.argsort(-sizes[1:], kind="stable")[: _MOST_MODES // 2] + 1
        waves = np.sort(waves[: max(1, (sizes[1:] > 1e-9 * sizes.max() + noise).sum())])
        angles = np.outer(2 * np.pi * (np.arange(count) + 0.5) / count, waves)
        return np.sqrt(2) * np.hstack([np.cos(angles), np.sin(angles)])
    _, sizes, rows = np.linalg.svd(responses, full_matrices=False)
    rank = min((sizes > 1e-9 * sizes[0] + noise * np.sqrt(responses.size)).sum(), _MOST_MODES)
    if not rank:  # With no interaction, any function will do.
        rows, rank = (family.bump(0.5, 0.2) - family.cells.masses)[None], 1
    return (rows[:rank] / np.linalg.norm(rows[:rank], axis=1, keepdims=True)).T * np.sqrt(
        held.sum()
    )


def _is_invariant(family: Family, member: Member) -> bool:
    if not family.open.all():
        return False
    masses, by = family.bump(0.4, 0.02), len(family.open) // 7
    here, there = (member.psi(m) + member.reference for m in (masses, np.roll(masses, by)))
    return bool(np.ptp(there[by:] - here[:-by]) <= 1e-8 * np.ptp(here))
