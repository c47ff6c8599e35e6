"""The density of cells at given points, with all its digits however thin it is."""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Density


def density_of(cells: Density, smooth: bool) -> Callable[[Array], Array]:
    """It is 0 outside the cells. With `smooth`, its log is linear between their centres."""

    def density(points: Array) -> Array:
        from scipy.ndimage import map_coordinates

        columns, edges = points.reshape(len(points), -1).T, cells.mesh.edges
        places = [np.interp(x, e, np.arange(len(e)) - 0.5) for x, e in zip(columns, edges)]
        inside = np.all([(e[0] <= x) & (x <= e[-1]) for x, e in zip(columns, edges)], axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.nan_to_num(np.log(cells.density), nan=-1e6, neginf=-1e6, posinf=-1e6)
        return inside * np.exp(map_coordinates(logs, places, order=int(smooth), mode="nearest"))

    return density
