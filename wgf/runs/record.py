"""A run as plain data: what the driver fills in, a file stores, and a trajectory presents."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.measures import Measure, trusted_atoms, trusted_cells
from wgf.geometry.spaces import space_from_json

#: The numbers that every run has at each frame, ahead of its observables and diagnostics.
COLUMNS = (
    "risk",
    "energy",
    "drop",
    "speed",
    "slope",
    "floor",
    "error",
    "risk_noise",
    "steps",
    "seconds",
)
#: For the array of a measure that changes from frame to frame, the one that does not.
FIXED = {"points": "weights", "masses": "edges", "edges": "masses"}


@dataclass
class Record:
    """`table` has a row for each finished frame, and `frames` that frame's moving array.

    `header` holds plain values: the settings of the ``problem`` and the ``solver``, the ``space``,
    the names of the ``observables`` and ``diagnostics``, which array is ``moving``, its ``shape``,
    the ``coordinate`` to project on, and whether the run is ``sampled`` and ``estimated``.
    """

    header: dict[str, Any]
    requested: Array
    fixed: Array
    table: Array
    frames: Sequence[Array]

    @property
    def names(self) -> list[str]:
        """The name of each column of the table."""
        return [*COLUMNS, *self.header["observables"], *self.header["diagnostics"]]

    def measure_maker(self) -> Callable[[Array], Measure]:
        """The function from a frame's moving array to its measure."""
        space, moving, fixed = (
            space_from_json(self.header["space"]),
            self.header["moving"],
            self.fixed,
        )
        if moving == "points":
            return lambda frame: trusted_atoms(frame, fixed, space)
        if moving == "edges":
            return lambda frame: trusted_cells(frame, fixed, space)
        return lambda frame: trusted_cells(fixed, frame, space)


class OnDemand(Sequence[Any]):
    """A sequence whose items are made when they are asked for. It pickles as a list."""

    def __init__(self, count: int, make: Callable[[int], Any]) -> None:
        self._count, self._make = count, make

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._make(k) for k in range(self._count)[index]]
        if not -self._count <= index < self._count:
            raise IndexError(f"There are {self._count} frames, so there is no frame {index}.")
        return self._make(int(np.mod(index, self._count)))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return f"<{self._count} frames>"
