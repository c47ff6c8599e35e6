"""Sums of a function of the distance, which may be singular at 0."""

import copy
from collections.abc import Sequence
from functools import reduce

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import spans
from wgf.geometry.measures import Cells, Density
from wgf.geometry.mesh import cell_rule, is_even
from wgf.geometry.space import GRID_DIMENSIONS, Space, dot, per_point
from wgf.geometry.spaces import Ball, Sphere
from wgf.kernels.base import Correction, Field, OnMasses, PairKernel
from wgf.kernels.convolution import KINKED, SINGULAR, Convolution
from wgf.kernels.mesh_sums import TOLERANCE, MeshSums
from wgf.kernels.profile import Profile

#: Moving cells up to this many apart get the exact mean of W. Further out, Gauss nodes miss less
#: than 1e-5 of a logarithm.
_NEAR = 5


class RadialKernel(PairKernel):
    """U = W(distance). On a sphere that is the angle, or with `chords` the flat distance.

    In up to three flat dimensions, many atoms are summed through a `mesh`. The `tolerance` is the
    user's, or None.
    """

    pairwise = True

    def __init__(
        self, profile: Profile, space: Space, chords: bool = False, tolerance: float | None = None
    ) -> None:
        self.profile, self.space, self.chords, self.tolerance = profile, space, chords, tolerance
        self.geodesic = isinstance(space, Sphere) and not chords
        axes = space.axes
        self.periods = np.array(
            [a.high * a.periodic for a in axes] if axes and space.is_bounded else [0.0] * space.size
        )
        flat = isinstance(space, Ball) or (axes is not None and np.ndim(space.mobility) == 0)
        self.compiled = flat or isinstance(space, Sphere)
        meshed = flat and space.size <= GRID_DIMENSIONS
        tolerance = TOLERANCE if tolerance is None else tolerance
        self.mesh = MeshSums(profile.table, self.periods, tolerance) if meshed else None
        sizes = profile.table(profile.reach * np.array([0.01, 0.03]))[0]
        self.magnitude = abs(profile.level) + float(np.abs(sizes).max())
        # Where the shortest way round changes sides, the force jumps unless it is 0.
        turns = np.pi * np.ones(1) if self.geodesic else self.periods[self.periods > 0] / 2
        torn = np.any(np.abs(profile.table(turns * (1 - 1e-9))[1]) * turns > 1e-6 * self.magnitude)
        self.smooth = not (profile.kinked or torn or profile.error > 1e-8)

    def matrix(self, points: Array, others: Array) -> Array:
        r = np.sqrt(self.space.squared_distances(points, others))
        values = self.profile.level + self.profile.table(2 * np.sin(r / 2) if self.chords else r)[0]
        if self.profile.singular:
            values[r == 0] = -np.inf if self.profile.attractive else np.inf
        return values

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        if self.compiled:
            psi, gradient = self._sums(points, sources, weights, True)
        else:
            psi, gradient = self._on_any_space(
                sources if points is None else points, sources, weights
            )
        psi += self.profile.level * weights.sum()
        return Field(dot(weights, psi) / 2 if points is None else np.nan, psi, gradient)

    def gradient(self, sources: Array, weights: Array) -> Array:
        if not self.compiled:
            return super().gradient(sources, weights)
        return self._sums(None, sources, weights, False)[1]

    def _sums(
        self, points: Array | None, sources: Array, weights: Array, values: bool
    ) -> tuple[Array, Array]:
        if self.mesh is not None and (found := self.mesh(points, sources, weights)) is not None:
            return found
        table = self.profile.table
        return table.sums(points, sources, weights, self.periods, self.geodesic, values)

    def with_profile(self, profile: Profile) -> "RadialKernel":
        """The same sums of another function."""
        tolerance = self.mesh.tolerance if self.mesh else 0.0
        return RadialKernel(profile, self.space, self.chords, tolerance)

    def sharpened(self, tolerance: float) -> "RadialKernel":
        if self.tolerance is not None or self.mesh is None or self.mesh.tolerance <= tolerance:
            return self
        kernel = copy.copy(self)
        kernel.mesh = MeshSums(self.profile.table, self.periods, tolerance)
        return kernel

    def _on_any_space(self, points: Array, sources: Array, weights: Array) -> tuple[Array, Array]:
        psi, gradient = np.empty(len(points)), np.empty(points.shape)
        for rows in spans(len(points), 1 + 2**17 // sources.size):
            starts = np.repeat(points[rows], len(sources), axis=0)
            toward = self.space.log(starts, np.resize(sources, starts.shape))
            r = np.sqrt(self.space.squared_norms(toward))
            values, slopes = self.profile.table(r)
            pulls = (
                toward * per_point(-slopes / (r + 1e-300), toward) / self.space.positive_mobility
            )
            psi[rows] = values.reshape(-1, len(sources)) @ weights
            gradient[rows] = np.einsum("ij...,j", pulls.reshape(-1, *sources.shape), weights)
        return psi, gradient

    def has_fast_form(self, cells: Density | None = None) -> bool:
        return self.compiled and (cells is None or is_even(cells.mesh.edges))

    def on_grid(self, cells: Density) -> OnMasses:
        if not self.has_fast_form(cells):
            return super().on_grid(cells)
        return Convolution(self._on_offsets, cells, SINGULAR if self.profile.steep else KINKED)

    def _on_offsets(self, offsets: Sequence[Array]) -> Array:
        shortest = [z - p * np.round(z / p) if p else z for z, p in zip(offsets, self.periods)]
        r = np.sqrt(reduce(np.add.outer, map(np.square, shortest)))
        with np.errstate(all="ignore"):
            return self.profile.level + self.profile.rise(r)

    def correction(self, cells: Cells) -> Correction:
        """What Gauss nodes miss between nearby cells of any widths.

        With G'' = W, the integral of W over [a, b] x [c, d] is G(d - a) - G(d - b) - G(c - a) +
        G(c - b).
        """
        x, masses, count, period = cells.edges, cells.masses, len(cells.masses), self.periods[0]
        first, apart = (k.ravel() for k in np.indices((count, _NEAR + 1)))
        kept = (first + apart < count) | bool(period and count > 4 * _NEAR)
        first, second, turn = (
            first[kept],
            (first + apart)[kept],
            period * (first + apart >= count)[kept],
        )
        second %= count
        a, b, c, d = x[first], x[first + 1], x[second] + turn, x[second + 1] + turn
        near, far = np.maximum(b - a, 1e-100), np.maximum(d - c, 1e-100)
        G, slope = self.profile.twice_integrated(np.array([d - a, d - b, c - a, c - b]))
        exact = (G[0] - G[1] - G[2] + G[3]) / (near * far)
        pulls = np.array(
            [slope[2] - slope[0], slope[1] - slope[3], slope[3] - slope[2], slope[0] - slope[1]]
        )
        pulls = pulls / (near * far) + exact * np.array([1 / near, -1 / near, 1 / far, -1 / far])
        places, shares = cell_rule(count)
        values, forces = self.profile.table(
            (c + places[:, None] * (d - c)) - (a + places[:, None] * (b - a))[:, None]
        )
        gauss = lambda p, q, f: np.einsum("p,q,pqn->n", shares * p, shares * q, f)
        ends = 1 - places, places
        pulls -= [-gauss(end, 1, forces) for end in ends] + [gauss(1, end, forces) for end in ends]
        counted = np.where(first == second, 0.5, 1.0)
        missed = counted * (exact - gauss(1, 1, values))
        psi = np.bincount(first, missed * masses[second], count)
        psi += np.bincount(second, missed * masses[first], count)
        owners = np.concatenate([first, first + 1, second, second + 1])
        gradient = np.bincount(owners, (pulls * counted * masses[first] * masses[second]).ravel())
        widths = np.maximum(np.diff(x), 1e-100)
        stiffness = masses**2 * np.maximum(-self.profile.table(widths)[1], 0) / widths
        return Correction(dot(masses, psi) / 2, psi, gradient, stiffness)
