"""The box of cells that takes part in a step, and compiled passes in and out of it."""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, kernel
from wgf.geometry.measures import Density
from wgf.geometry.mesh import Part
from wgf.stepping.history import History, fill_weights

#: A forecast leaves each cell at least this share of its mass.
_LEAST_SHARE = 0.1


class Box(NamedTuple):
    """A `part` of a mesh, its `cells`, and where each of its rows begins in the flat whole."""

    part: Part
    cells: Density
    rows: Array

    @classmethod
    def of(cls, whole: Density, *ends: tuple[int, int]) -> "Box":
        """That between these indices along each axis."""
        part = tuple(slice(*pair) for pair in ends)
        index = np.arange(whole.masses.size).reshape(whole.masses.shape)
        return cls(part, whole.part(part), index[part][..., 0].flatten())

    def forecasts(
        self, masses: Array, history: History, psi: Array, psis: History, dt: float
    ) -> tuple[Array, float]:
        """Five arrays on its cells, and the effective step.

        They are the masses now; those ahead, as a measure; those ahead at one order more; the load
        of BDF; and `psi` ahead, whose changes are in `psis`.
        """
        rings = (x.changes.reshape(history.depth, -1) for x in (history, psis))
        past, shape = (history.sizes, history.newest, history.known), self.cells.masses.shape
        found, step = _forecasts(
            masses.ravel(), psi.ravel(), *rings, *past, dt, self.rows, shape[-1]
        )
        return found.reshape(-1, *shape), step

    def pasted(self, masses: Array, inside: Array) -> Array:
        """The masses with new ones in the box, which are scaled in place to keep the sum 1."""
        return _pasted(masses.ravel(), inside.reshape(len(self.rows), -1), self.rows).reshape(
            masses.shape
        )


@helper
def _combine(
    base: Array, ring: Array, newest: int, weights: Array, rows: Array, out: Array
) -> None:
    """In the box, `base` plus the three changes of a ring with these weights, newest first."""
    n, (a, b, c) = len(out) // len(rows), (weights[0], weights[1], weights[2])
    for i in range(len(rows)):
        at, total = rows[i], out[i * n : (i + 1) * n]
        row, first = base[at:], ring[newest, at:]
        second, third = ring[(newest + 1) % 3, at:], ring[(newest + 2) % 3, at:]
        for j in range(len(total)):
            total[j] = row[j] + (a * first[j] + b * second[j] + c * third[j])


@kernel
def _forecasts(
    masses: Array,
    psi: Array,
    changes: Array,
    psis: Array,
    sizes: Array,
    newest: int,
    known: int,
    dt: float,
    rows: Array,
    n: int,
) -> tuple[Array, float]:
    found, weights, order = np.empty((5, len(rows) * n)), np.zeros(3), max(known, 1)
    step = 0.0
    for k in range(5):
        states = 1 if k == 0 else known + 1 if k == 2 else order
        effective = fill_weights(sizes, dt, states, k == 3, weights)
        step = effective if k == 3 else step
        base, ring = (masses, changes) if k < 4 else (psi, psis)
        _combine(base, ring, newest, weights, rows, found[k])
    # Users' terms must be able to take the forecast as a measure.
    now, ahead, total = found[0], found[1], 0.0
    for i in range(len(now)):
        ahead[i] = max(ahead[i], _LEAST_SHARE * now[i])
        total += ahead[i]
    for i in range(len(now)):
        ahead[i] *= 1 / total
    return found, step


@kernel
def _pasted(masses: Array, inside: Array, rows: Array) -> Array:
    new, total, outside = np.empty(len(masses)), 0.0, 0.0
    for i in range(len(new)):
        new[i] = masses[i]
    for i in range(len(rows)):
        row, given = new[rows[i] :], inside[i]
        for j in range(len(given)):
            row[j], total = 0.0, total + given[j]
    for i in range(len(new)):
        outside += new[i]
    for i in range(len(rows)):
        row, given = new[rows[i] :], inside[i]
        for j in range(len(given)):
            row[j] = given[j] = given[j] * ((1 - outside) / total)
    return new
