"""A user's U(x, y) on a flat space that turns out to depend on the distance alone.

Its table then serves both ends of each pair, with no differences, and many atoms go through a mesh.
That U has this symmetry is tested again at every atom of every sum, so one that loses it somewhere
is summed directly there.
"""

import copy
from collections.abc import Callable
from functools import cached_property, partial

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
#: So many are worth a mesh. Fewer keep JAX's exact gradient, and at a kink the differences, which
#: let atoms stick.
_WORTH_A_MESH = 9_000_000


class MaybeRadial(Direct):
    """On R^d, or on a bounded space with axes. `probes` are points around the start."""

    def __init__(self, function: Pointwise, space: Space, probes: Array) -> None:
        super().__init__(function, space)
        if space.is_bounded:  # The diagonal from a corner has every distance.
            axes = space.axes or ()
            origin, way = np.array([[a.low, (a.high - a.low) / (1 + a.periodic)] for a in axes]).T
        else:
            reach = 4 * float(np.sqrt(space.squared_distances(probes, probes).max()))
            origin, way = np.zeros(space.size), reach * np.eye(space.size)[0]
        self.origin, self.reach = origin, float(np.linalg.norm(way))
        self.way = way / self.reach
        self._changed: tuple[MaybeRadial, Callable[[RadialKernel], RadialKernel]] | None = None

    def changed(self, change: Callable[[RadialKernel], RadialKernel]) -> "MaybeRadial":
        """A copy whose radial kernel, if it has one, has been through this function."""
        other = copy.copy(self)
        vars(other).pop("_radial", None)
        other._changed = self, change
        return other

    def sharpened(self, tolerance: float) -> "MaybeRadial":
        return self.changed(partial(RadialKernel.sharpened, tolerance=tolerance))

    def _inside(self, rows: Array) -> Array:
        space = self.space
        return space.wrap(space.retract(rows if space.size > 1 else rows.ravel()))

    def _along(self, r: Array) -> Array:
        points = self._inside(self.origin + np.outer(np.append(0.0, r), self.way))
        return self.matrix(points[1:], points[:1])[:, 0]

    def _distances(self, x: Array, y: Array) -> Array:
        return np.sqrt(self.space.squared_norms(self.space.log(x, y)))

    @cached_property
    def _radial(self) -> tuple[RadialKernel, Array] | None:
        """The kernel that U would be, and offsets over the distances at which that changes."""
        if self._changed:
            original, change = self._changed
            return original._radial and (change(original._radial[0]), original._radial[1])
        directions = uniform_directions(97, self.space.size, np.random.default_rng(0))
        directions, r = directions.reshape(97, -1), self.reach * np.geomspace(1e-6, 1, 200)
        try:
            changes = np.abs(np.diff(self._along(r))).cumsum()
            lengths = r[changes.searchsorted(changes[-1] * np.linspace(0.02, 0.98, 97))]
            middle = np.tile(
                self.origin + self.reach * self.way / 3 * self.space.is_bounded, (200, 1)
            )
            x, y = map(
                self._inside, (middle, middle + r[:, None] * np.resize(directions, middle.shape))
            )
            values = self._along(self._distances(x, y))
            if not np.allclose(self.function.pairs(y, x), values, 1e-11, 1e-12 * abs(values).max()):
                return None
            profile = Profile.of(self._along, self.reach, self.space.is_bounded)
        except (ArithmeticError, ValueError):  # It is defined near the start alone.
            return None
        if profile.singular or not profile.error < 1e-11:
            return None
        return RadialKernel(profile, self.space), lengths[:, None] * directions

    def _table_for(self, points: Array, sources: Array) -> RadialKernel | None:
        """The radial kernel, if it is U from each point to a place nearby and to some source."""
        fewest = _WORTH_A_TABLE if self.smooth and not self.function.traced else _WORTH_A_MESH
        if len(points) * len(sources) < fewest or not self._radial:
            return None
        (kernel, offsets), rows = self._radial, points.reshape(len(points), -1)
        partners = np.resize(np.roll(sources, 1, axis=0), points.shape)
        x = np.concatenate([points, points])
        y = np.concatenate([self._inside(rows + np.resize(offsets, rows.shape)), partners])
        table = kernel.profile.level + kernel.profile.table(self._distances(x, y))[0]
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
