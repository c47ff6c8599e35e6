"""A user's U(x, y) on R^d that turns out to depend on |x - y| alone.

Its table then serves both ends of each pair, with no differences. That U has this symmetry is
tested again at every atom of every sum, so one that loses it somewhere is summed directly there.
"""

from functools import cached_property

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.laws import uniform_directions
from wgf.geometry.space import Space
from wgf.kernels.base import Field
from wgf.kernels.pointwise import Direct, Pointwise
from wgf.kernels.profile import Profile
from wgf.kernels.radial import RadialKernel

#: Fewer pairs than this do not repay the table.
_WORTH_A_TABLE = 20_000


class MaybeRadial(Direct):
    """`probes` are points around the start."""

    def __init__(self, function: Pointwise, space: Space, probes: Array) -> None:
        super().__init__(function, space)
        self.reach = 4 * float(np.sqrt(space.squared_distances(probes, probes).max()))
        self.directions = uniform_directions(97, space.size, np.random.default_rng(0))

    def _along_an_axis(self, r: Array) -> Array:
        points = np.outer(r, np.eye(1, self.space.size))
        return self.matrix(points, np.zeros((1, self.space.size)))[:, 0]

    @cached_property
    def _radial(self) -> tuple[RadialKernel, Array] | None:
        """The kernel that U would be, and offsets over the distances at which that changes."""
        try:
            r = self.reach * np.geomspace(1e-6, 1, 200)
            changes = np.abs(np.diff(values := self._along_an_axis(r))).cumsum()
            lengths = r[changes.searchsorted(changes[-1] * np.linspace(0.02, 0.98, 97))]
            around = r[:, None] * np.resize(self.directions, (len(r), self.space.size))
            turned = self.function.pairs(around, 0 * around)
            if not np.allclose(turned, values, 1e-11, 1e-12 * np.abs(values).max()):
                return None
            profile = Profile.of(self._along_an_axis, self.reach)
        except (ArithmeticError, ValueError):  # It is defined near the start alone.
            return None
        if profile.singular or not profile.error < 1e-11:
            return None
        return RadialKernel(profile, self.space), lengths[:, None] * self.directions

    def _table_for(self, points: Array, sources: Array) -> RadialKernel | None:
        """The radial kernel, if it is U from each point to a place nearby and to some source."""
        if len(points) * len(sources) < _WORTH_A_TABLE or not self.smooth or not self._radial:
            return None
        (kernel, offsets), x = self._radial, np.concatenate([points, points])
        partners = np.resize(np.roll(sources, 1, axis=0), points.shape)
        y = np.concatenate([points + np.resize(offsets, points.shape), partners])
        r = np.sqrt(self.space.squared_norms(x - y))
        table = kernel.profile.level + kernel.profile.table(r)[0]
        same = np.allclose(self.function.pairs(x, y), table, 1e-10, 1e-11 * kernel.magnitude)
        return kernel if same else None

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        kernel = self._table_for(sources if points is None else points, sources)
        if kernel is None or (points is not None and not self._table_for(sources, points)):
            return super().field(sources, weights, points, values)
        return kernel.field(sources, weights, points, values)

    def gradient(self, sources: Array, weights: Array) -> Array:
        if (kernel := self._table_for(sources, sources)) is None:
            return super().field(sources, weights).gradient
        return kernel.gradient(sources, weights)
