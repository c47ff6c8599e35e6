"""Sums of a function of the distance over many atoms, in O(n log n), in up to three dimensions.

The method is particle-particle particle-mesh (Hockney and Eastwood, 1988), for any W. A smooth part
goes through a mesh, and the rest is summed directly nearby. Where atoms are crowded, that rest is
split again, on a finer mesh round the crowd. Each result is checked against direct sums at a sample
of the points.

Points are columns here. A result has the gradient in its first rows, and the value in its last.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from wgf._base.checks import Array
from wgf.kernels.mesh_sums.far import Layout, far_sum, spectrum
from wgf.kernels.mesh_sums.near import CellList
from wgf.kernels.mesh_sums.plans import CROWD, DIRECT, NEAR, Plan, Survey, some_of
from wgf.kernels.mesh_sums.splitting import Split
from wgf.kernels.octaves import OctaveTable

#: The default bound on the relative L2 error of the forces.
TOLERANCE = 1e-6
#: With fewer points or fewer sources than these, a sum is direct.
_FEWEST_POINTS, _FEWEST_SOURCES = 1000, 3000
#: The points at which a sum is checked; and the share of the tolerance that they may show.
_CHECKED, _SHOWN = 16, 0.4
#: Spectra are kept up to this many bytes.
_KEPT = 2**28


class MeshSums:
    """Those of the function in a table. A period of 0 means none."""

    def __init__(self, table: OctaveTable, periods: Array, tolerance: float) -> None:
        self.table, self.periods, self.tolerance = table, periods, tolerance
        self._errors: dict[Plan, Array] = {}
        self._spectra: OrderedDict[tuple[Plan, Plan | None, Layout], Array] = OrderedDict()
        self._split: Callable[[Plan], Split] = lru_cache(32)(self._made)

    def __reduce__(self) -> tuple[type, tuple[OctaveTable, Array, float]]:
        """Without what it has kept."""
        return MeshSums, (self.table, self.periods, self.tolerance)

    def _made(self, plan: Plan) -> Split:
        return Split(self.table, plan.spacing, plan.cells)

    def __call__(
        self, points: Array | None, sources: Array, weights: Array
    ) -> tuple[Array, Array] | None:
        """As `OctaveTable.sums`; or None if no mesh is both quicker and accurate enough."""
        at = sources if points is None else points
        if len(at) < _FEWEST_POINTS or len(sources) < _FEWEST_SOURCES or not self.tolerance:
            return None
        y, periods = self._columns(sources, sources), self.periods
        x = y if points is None else self._columns(points, sources)
        if not np.isfinite(x.sum() + y.sum() + weights.sum()):
            return None
        if periods.any():  # A cloud that spans under half a turn feels no period.
            wide = np.maximum(x.max(1), y.max(1)) - np.minimum(x.min(1), y.min(1)) >= periods / 2
            periods = periods * wide
        checked, weights = some_of(len(at), _CHECKED), np.ascontiguousarray(weights)
        exact = self.table.sums(at[checked], sources, weights, self.periods, False, False)[1]
        exact = exact.reshape(len(checked), -1).T
        squares = np.sort((exact**2).sum(0))[:-2]  # A close pair must not set the scale.
        allowed = _SHOWN * self.tolerance * float(np.sqrt(squares.mean()))
        survey, error = Survey(x, y, weights, periods, np.inf), np.inf
        rival = DIRECT * len(at) * len(sources) * (0.7 if points is None else 1)
        for aim in allowed * np.array([1, 0.1, 0.01]):
            if (found := self._sum(survey, x, y, weights, None, aim, rival)) is None:
                break
            before, error = error, np.linalg.norm(found[:-1, checked] - exact) / _CHECKED**0.5
            if error <= allowed:
                return found[-1], np.ascontiguousarray(found[:-1].T).reshape(at.shape)
            if not error < before / 2:
                break
        return None

    def _columns(self, points: Array, sources: Array) -> Array:
        """Periodic coordinates come within half a turn of the first source."""
        x = np.array(points.reshape(len(points), -1).T, order="C")
        for k in np.flatnonzero(self.periods).tolist():
            x[k] -= self.periods[k] * np.rint((x[k] - sources[0].flat[k]) / self.periods[k])
        return x

    def _sum(
        self,
        survey: Survey,
        x: Array,
        y: Array,
        weights: Array,
        outer: Plan | None,
        allowed: float,
        rival: float,
    ) -> Array | None:
        """Of W, or of what an `outer` split has left. None if it costs as much as a `rival`."""
        for plan in survey.plans(rival):
            if plan not in self._errors:
                self._errors[plan] = self._made(plan).errors
            if survey.error(plan.spacing, self._errors[plan]) <= allowed:
                break
        else:
            return None
        layout = Layout.of(plan.spacing, survey.extents, survey.periods, survey.reach)
        found = far_sum(self._spectrum(plan, outer, layout), layout, survey.low, x, y, weights)
        if plan.cells:
            self._add_near(plan, x, *_with_images(y, weights, survey, plan), 0.7 * allowed, found)
        return found

    def _add_near(
        self, plan: Plan, x: Array, y: Array, weights: Array, allowed: float, found: Array
    ) -> None:
        split, size = self._split(plan), len(x)
        cells, crowds = CellList(x, y, weights, split.radius), []
        # Of the sources in the cells around a point, only some lie within its radius.
        left, each = np.ones(x.shape[1], bool), NEAR[size] / (1.25, 2, 3.7)[size - 1]
        for points, sources in cells.crowds(CROWD[size] / each, 3e6 / each):
            own = cells.x[-size:].take(points, 1), cells.y[-size:].take(sources, 1)
            survey = Survey(*own, cells.weights[sources], np.zeros(size), split.radius)
            rival = NEAR[size] * len(points) * survey.neighbours()
            sums = self._sum(survey, *own, cells.weights[sources], plan, allowed, rival)
            if sums is not None:
                crowds.append((points, sums))
                left[points] = False
        near = cells.sums(split.near, np.flatnonzero(left))
        for points, sums in crowds:
            near[:, points] = sums
        for row, added in zip(found, near):
            row[cells.order] += added

    def _spectrum(self, plan: Plan, outer: Plan | None, layout: Layout) -> Array:
        key = plan, outer, layout._replace(shape=())
        if (waves := self._spectra.pop(key, None)) is None:
            own = self._split(plan).smooth
            waves = spectrum(
                own if outer is None else lambda r: own(r) - self._split(outer).smooth(r), layout
            )
        while (
            self._spectra and waves.nbytes + sum(x.nbytes for x in self._spectra.values()) > _KEPT
        ):
            self._spectra.popitem(last=False)
        self._spectra[key] = waves
        return waves


def _with_images(y: Array, weights: Array, survey: Survey, plan: Plan) -> tuple[Array, Array]:
    """The sources, and their copies a period away that lie within the radius of the cloud."""
    radius = plan.cells * plan.spacing
    for k in np.flatnonzero(survey.periods).tolist():
        turn, place = survey.periods[k] * np.eye(len(y))[:, [k]], y[k] - survey.low[k]
        first, last = place < radius, place > survey.periods[k] - radius
        y = np.hstack([y, y[:, first] + turn, y[:, last] - turn])
        weights = np.concatenate([weights, weights[first], weights[last]])
    return np.ascontiguousarray(y), weights
