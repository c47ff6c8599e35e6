"""Moving mass across the faces of a line, so that it stays positive and keeps its sum."""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, ordered_kernel
from wgf.geometry.mesh import after
from wgf.solvers.finite_volume.flux import EMPTY

#: In a step this many times as long as diffusion takes across a cell, fluxes lose their digits.
STIFF = 1e3


@ordered_kernel
def _after(m: float, inward: float, outward: float) -> float:
    """A cell's mass after the transfers across its left and right faces."""
    return (m + max(inward, 0.0) + max(-outward, 0.0) - max(outward, 0.0)) - max(-inward, 0.0)


@ordered_kernel
def carry(m: Array, transfer: Array, out: Array) -> None:
    """Apply the history's transfers, cut back wherever a cell would give more than it has."""
    n, short = len(m), 0
    out[0] = _after(m[0], transfer[n - 1], transfer[0])
    for i in range(n - 1):
        out[i + 1] = _after(m[i + 1], transfer[i], transfer[i + 1])
    for i in range(n):
        short += out[i] < 0
    while short:  # One pass each way is enough, except round a circle.
        for i in range(n):
            transfer[i] = min(transfer[i], m[i] + max(transfer[i - 1], 0.0))
        for i in range(n - 1, -1, -1):
            transfer[i - 1] = max(transfer[i - 1], -max(_after(m[i], 0.0, transfer[i]), 0.0))
        short = 0
        for i in range(n):
            out[i] = _after(m[i], transfer[i - 1], transfer[i])
            short += out[i] < 0


@ordered_kernel
def implicit_euler(
    forward: Array, back: Array, sums: Array, dt: float, m: Array, scratch: Array
) -> None:
    """A step in place. `sums` are those of the matrix's columns: 1 plus the share that dies.

    Pivots come from them, as in the elimination of Grassmann, Taksar and Heyman (1985), so nothing
    is subtracted: masses stay positive and their sum is right to round-off however stiff the step.
    """
    n, last = len(m), len(m) - 1
    if n == 1:
        m[0] /= sums[0]
        return
    pivots, corner = scratch[0], scratch[1]
    total, total_last = sums[0], 1.0
    to_last, from_last = dt * back[last], dt * forward[last]  # The face that closes a circle.
    for i in range(last):
        ahead, behind = dt * forward[i], dt * back[i]
        pivot = total + (ahead + to_last)
        pivots[i] = inverse = 1 / pivot
        m[i + 1] += ahead * inverse * m[i]
        corner[i] = from_last
        if to_last > 0 or from_last > 0:
            m[last] += to_last * inverse * m[i]
            total_last += from_last * inverse * total
            to_last, from_last = to_last * inverse * behind, from_last * inverse * ahead
        # Its own division, so the next row waits less.
        total = sums[i + 1] + behind * total / pivot
    m[last] /= total + (total_last - 1)
    for i in range(last - 1, -1, -1):
        m[i] = (m[i] + corner[i] * m[last]) * pivots[i] + dt * back[i] * pivots[i] * m[i + 1]


def solved(fluxes: Array, at: Array, dying: Array | float, load: Array) -> Array:
    """The masses after a step from the `load`, given the `fluxes` that the masses `at` have."""
    masses, sums = load.copy(), np.ones(len(load)) + dying
    scratch = np.empty((2, len(load)))
    implicit_euler(fluxes[0] / at, fluxes[1] / after(at, 0), sums, 1.0, masses, scratch)
    return masses


@ordered_kernel
def mend_transfers(old: Array, new: Array, forward: Array, dt: float, transfer: Array) -> None:
    """Where a face's flux is the difference of two huge terms, take it from the masses instead."""
    for j in range(len(old) - 1):
        if dt * forward[j] * new[j] > 1:
            transfer[j] = transfer[j - 1] + (old[j] - new[j])


@helper
def squared_move(old: Array, new: Array, transfer: Array, periodic: bool) -> float:
    """int (dM)^2 / rho in cell widths, with M the mass to the left.

    Over the step's length that is the speed. Unlike W2^2, it stays so where a long step carries
    mass over a barrier. Mass that goes all the way round a circle changes no cell, and is left out.
    """
    n, total, flow, square = len(old), 0.0, 0.0, 0.0
    for j in range(n - 1):
        resistance = 4 / (old[j] + new[j] + old[j + 1] + new[j + 1] + EMPTY)
        total, flow = total + resistance, flow + resistance * transfer[j]
        square += resistance * transfer[j] ** 2
    if not periodic:
        return square
    resistance = 4 / (old[n - 1] + new[n - 1] + old[0] + new[0] + EMPTY)
    total, flow = total + resistance, flow + resistance * transfer[n - 1]
    return max(square + resistance * transfer[n - 1] ** 2 - flow * flow / total, 0.0)
