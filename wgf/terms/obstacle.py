"""A potential that is infinite on part of a bounded space, which no mass may enter."""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.domain import confined
from wgf.geometry.measures import Density, trusted_cells
from wgf.geometry.mesh import cell_means, centres
from wgf.geometry.space import Space, dot
from wgf.kernels.differences import gradients
from wgf.terms.functional import CellForm, OneBody


def obstacle_points(V: Callable[[Array], Array], space: Space, cells: int) -> Array:
    """The points at which V is +inf, in a scan of so many cells a side. A pole does not count."""
    points = centres(tuple(np.linspace(a.low, a.high, cells + 1) for a in space.axes or ()))
    with np.errstate(all="ignore"):
        found = points[V(points) == np.inf]
    return found if len(found) > 2 else found[:0]


class Obstructed(OneBody):
    """V, which is infinite at the points `inside` and around them."""

    obstacles, smooth = True, False

    def __init__(self, V: Callable[[Array], Array], space: Space, inside: Array) -> None:
        self.function, self.space, self.inside = V, space, inside

    def V(self, points: Array) -> Array:
        return self.function(confined(self.space, points))

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        return self.V(points), self.own_gradient(points)

    def own_gradient(self, points: Array) -> Array:
        """The gradient from the values of V alone."""
        return gradients(self.V, points, self.space)

    def value(self, sources: Array, weights: Array) -> float:
        return dot(weights[weights > 0], self.V(sources[weights > 0]))

    def on_cells(self, edges: Array) -> CellForm:
        return self.on_grid(trusted_cells(edges, np.diff(edges), self.space))

    def on_grid(self, cells: Density) -> CellForm:
        """A cell is closed, and has Psi = inf, if any of its nodes is or a thin wall crosses it."""
        from scipy.ndimage import binary_dilation

        means = cell_means(self.V, cells.mesh.edges)
        crossed = np.histogramdd(self.inside.reshape(len(self.inside), -1), cells.mesh.edges)[0]
        near = binary_dilation(np.isinf(means), np.ones((3,) * means.ndim))
        if (crossed[~near] > 0).any():  # Then every cell that it crosses, so that it has no holes.
            means[binary_dilation(~near & (crossed > 0), iterations=3) & (crossed > 0)] = np.inf
        closed = np.isinf(means)
        finite = np.where(closed, 0.0, means).ravel()

        def form(masses: Array, time: float) -> tuple[float, Array]:
            return np.inf if masses[closed].any() else dot(masses.ravel(), finite), means

        return form
