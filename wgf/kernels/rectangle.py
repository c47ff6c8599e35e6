"""A user's U on a box or a torus, without a matrix of all pairs of cells.

If it depends only on x - y, a grid takes it through the FFT. In the plane, a smooth one is expanded
in Chebyshev polynomials of each coordinate, so that a sum over n points or cells costs O(n).
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

import numpy as np
from numpy.polynomial import chebyshev

from wgf._base.checks import Array
from wgf.geometry.measures import Density
from wgf.geometry.mesh import cell_nodes, is_even, product_points
from wgf.geometry.space import Space
from wgf.kernels.base import NO_VALUES, Field, OnMasses, PairKernel
from wgf.kernels.by_distance import MaybeRadial
from wgf.kernels.convolution import SINGULAR, SMOOTH, Convolution
from wgf.kernels.noise import allowance
from wgf.kernels.pointwise import Pointwise


class Chebyshev(PairKernel):
    """U = sum of series[(a, b), (c, d)] T_a(x_0) T_b(x_1) T_c(y_0) T_d(y_1)."""

    def __init__(self, series: Array, space: Space) -> None:
        self.count, self.space = len(series), space
        self.series = series.reshape(self.count**2, -1)
        self.low, self.high = space.corners
        self.magnitude = float(np.abs(series).max())

    def _basis(self, x: Array, axis: int) -> Array:
        """The polynomials of one coordinate, as rows."""
        t = 2 * (x - self.low[axis]) / (self.high - self.low)[axis] - 1
        return np.moveaxis(chebyshev.chebvander(t, self.count - 1), -1, 0)

    def _bases(self, points: Array) -> tuple[Array, Array]:
        x = self.space.wrap(points)
        return self._basis(x[:, 0], 0), self._basis(x[:, 1], 1)

    def _response(self, moments: Array) -> Array:
        return (self.series @ moments.ravel()).reshape(moments.shape)

    def matrix(self, points: Array, others: Array) -> Array:
        mine, theirs = (
            np.einsum("an,bn->abn", *self._bases(x)).reshape(-1, len(x)) for x in (points, others)
        )
        return mine.T @ self.series @ theirs

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        first, second = self._bases(sources)
        moments = (first * weights) @ second.T
        response = self._response(moments)
        if points is not None:
            first, second = self._bases(points)
        at = lambda c: np.einsum("an,an->n", first[: len(c)], c @ second[: c.shape[1]])
        scales = 2 / (self.high - self.low)
        gradient = [at(chebyshev.chebder(response, scl=scales[k], axis=k)) for k in (0, 1)]
        energy = float(np.sum(moments * response)) / 2
        return Field(energy, at(response) if values else NO_VALUES, np.column_stack(gradient))

    def has_fast_form(self, cells: Density | None = None) -> bool:
        return True

    def on_grid(self, cells: Density) -> OnMasses:
        rules = enumerate(map(cell_nodes, cells.mesh.edges))
        wrapped = lambda x, k: self.space.wrap(np.stack([x, x], axis=-1))[..., k]
        first, second = (shares @ self._basis(wrapped(x, k), k) for k, (x, shares) in rules)
        return lambda masses: first.T @ self._response(first @ masses @ second.T) @ second


def expanded(
    direct: PairKernel, space: Space, sizes: Sequence[int], tolerance: float
) -> Chebyshev | None:
    """U on the first of `sizes` nodes a side that gives it to the tolerance, if any does."""
    from scipy.fft import dctn

    if space.size != 2:  # With more coordinates the series would be longer than the sum.
        return None
    low, high = space.corners
    probes = low + (high - low) * np.random.default_rng(0).random((300, 2))
    expected = direct.matrix(probes, probes)
    for size in sizes:
        nodes = (1 + np.cos(np.pi * (np.arange(size) + 0.5) / size)) / 2
        points = low + (high - low) * product_points(nodes, nodes)
        series = dctn(direct.matrix(points, points).reshape((size,) * 4), overwrite_x=True)
        series /= size**4
        for axis in range(4):
            series.swapaxes(0, axis)[0] /= 2
        allowed, sizes_left = tolerance * np.abs(expected).max(), np.abs(series).max((2, 3))
        count = 1 + np.argwhere(sizes_left > 1e-3 * allowed).max(initial=1)
        result = Chebyshev(series[:count, :count, :count, :count].copy(), space)
        if np.abs(result.matrix(probes, probes) - expected).max() <= allowed:
            return result
    return None


class OnRectangle(MaybeRadial):
    """U at each pair of atoms, and in a faster form on a grid if it has one."""

    def __init__(self, function: Pointwise, space: Space, probes: Array) -> None:
        super().__init__(function, space, probes)
        (low, high), rng = space.corners, np.random.default_rng(0)
        # Close pairs too, for a U of short range.
        shares = 0.3 * rng.random((60, space.size)) * np.geomspace(1e-3, 1, 60)[:, None]
        shifts = 0.7 * rng.random((6, 1, space.size))
        moved = [self.matrix(y, y) for y in low + (high - low) * (shares + shifts)]
        allowed = 1e-9 * np.abs(moved).max() + allowance(function.noise, np.array(moved))
        self.shift_invariant = bool(np.ptp(moved, axis=0).max() <= allowed)

    @cached_property
    def _expansion(self) -> Chebyshev | None:
        """To 1e-6, which is below a grid's own error."""
        return expanded(
            self, self.space, (32, 48, 64) if self.function.compiled else (24, 32), 1e-6
        )

    def has_fast_form(self, cells: Density | None = None) -> bool:
        convolves = self.shift_invariant and (cells is None or is_even(cells.mesh.edges))
        return convolves or self._expansion is not None

    def on_grid(self, cells: Density) -> OnMasses:
        if self.shift_invariant and is_even(cells.mesh.edges):
            sharp = self.function.compiled and not self.smooth
            return Convolution(self._on_offsets, cells, SINGULAR if sharp else SMOOTH)
        return super().on_grid(cells) if self._expansion is None else self._expansion.on_grid(cells)

    def _on_offsets(self, offsets: Sequence[Array]) -> Array:
        """From a corner of the rectangle, so that both points lie in it."""
        (low, high), out = self.space.corners, np.empty(tuple(map(len, offsets)))
        for negative in product([False], *[[False, True]] * (len(offsets) - 1)):
            corner = np.where(negative, high, low)[None]
            sides = [np.flatnonzero((z < 0) == sign) for z, sign in zip(offsets, negative)]
            points = corner + product_points(*(z[side] for z, side in zip(offsets, sides)))
            out[np.ix_(*sides)] = self.matrix(points, corner).reshape(tuple(map(len, sides)))
        return out
