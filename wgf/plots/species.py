"""Species side by side, and a cube by its slices."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from wgf.geometry.grid import Grid
from wgf.geometry.measures import Measure
from wgf.geometry.mixture import Mixture

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def by_species(measures: Mapping[Any, Any]) -> dict[Any, dict[Any, Measure]]:
    """From named measures, each species' own under those names. A plain one is the species None."""
    found: dict[Any, dict[Any, Measure]] = {}
    for name, measure in measures.items():
        for species, part in (measure if isinstance(measure, Mixture) else {None: measure}).items():
            found.setdefault(species, {})[name] = part
    return found


def side_by_side(ax: "Axes", count: int) -> "list[Axes]":
    """So many axes in a row, in the place of this one, which keeps only its title."""
    if count == 1:
        return [ax]
    if (place := ax.get_subplotspec()) is None:
        return [ax.inset_axes((k / count, 0, 0.85 / count, 1)) for k in range(count)]
    ax.set_axis_off()
    return [ax.figure.add_subplot(part) for part in place.subgridspec(1, count)]  # type: ignore[attr-defined]


def slices(cube: Grid) -> dict[int, tuple[float, Grid]]:
    """For each axis, the place of the layer across it through the densest cell, and that layer."""
    peak, found = np.unravel_index(cube.density.argmax(), cube.masses.shape), {}
    for k, index in enumerate(peak):
        sides = {f"edges_{j}": x for j, x in enumerate(cube.edges[:k] + cube.edges[k + 1 :])}
        layer = cube.masses.take(index, k) / np.diff(cube.edges[k])[index]
        flat = Grid.from_arrays(sides | {"masses": layer}, None)
        flat.mass = float(layer.sum())
        found[k] = float(cube.centers[k][index]), flat
    return found
