"""The steps of `general` on a line, for V, U and a constant temperature, in one compiled loop.

Its history is of what crossed each face, so that a step keeps the mass to round-off by itself.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import helper, in_place_kernel
from wgf.flow.faces import fitted_dissipation, upwind_dissipation
from wgf.solvers.finite_volume.fixed_mesh import ORDER, control_for, small_motion
from wgf.solvers.finite_volume.flux import (
    EMPTY,
    fitted_rates,
    limited_slopes,
    slope_at_a_wall,
    upwind_rates,
)
from wgf.solvers.finite_volume.transfers import (
    STIFF,
    carry,
    implicit_euler,
    mend_transfers,
    squared_move,
)
from wgf.stepping.control import has_vanished, judged, toward
from wgf.stepping.dissipation import Dissipation, extended
from wgf.stepping.history import fill_weights


class Grid(NamedTuple):
    """A problem on cells.

    `V` is its mean over each cell, and `volume` is -T log of the mean volume. `left` and `right`
    are the factors of U. `diffusivity` is T at each face.
    """

    V: Array
    volume: Array
    left: Array
    right: Array
    diffusivity: Array
    width: float
    temperature: float
    exponent: float
    periodic: bool


class Progress(NamedTuple):
    """The loop's state, all in floats.

    `size` is the next step's, and `known` counts the steps in BDF's history. The cells from `low`
    up to `high` hold the mass.
    """

    size: float
    known: float
    steps: float
    low: float
    high: float
    energy: float
    risk: float


class Goal(NamedTuple):
    """Reach `time`, or return after `effort` updates of a cell. No step is above `longest`.

    `round_off` is that of the energy, and `noise` that of the masses.
    """

    time: float
    longest: float
    rtol: float
    round_off: float
    noise: float
    effort: float


@helper
def _potential(grid: Grid, m: Array, low: int, phi: Array) -> float:
    """Fill `phi` with Psi plus the volume's term, for the cells from `low`. Return the risk."""
    n, risk = len(m), 0.0
    V, volume = grid.V[low:], grid.volume[low:]
    for i in range(n):
        phi[i] = 0.0
    dense = len(grid.left) == 0 and len(grid.right) > 0
    for k in range(n if dense else len(grid.right)):
        row, moment = grid.right[low + k if dense else k, low:], 0.0
        if dense:
            moment = m[k]
        else:
            column = grid.left[k, low:]
            for i in range(n):
                moment += column[i] * m[i]
        for i in range(n):
            phi[i] += moment * row[i]
    for i in range(n):
        risk += m[i] * (V[i] + phi[i] / 2)
        phi[i] += V[i] + volume[i]
    return risk


@helper
def _rates(grid: Grid, m: Array, phi: Array, forward: Array, back: Array, scratch: Array) -> None:
    """Mass crosses face j at the rate forward[j] * m[j] - back[j] * m[j + 1].

    `m` and `phi` have a spare last entry, for the cell across the last face.
    """
    n, T, p, h = len(forward), grid.temperature, grid.exponent, grid.width
    slopes, pressure, m[n], phi[n] = scratch[2], scratch[3], m[0], phi[0]
    limited_slopes(m, m[1:], m[2:], slopes[1:n])
    if grid.periodic:
        limited_slopes(m[n - 1 :], m, m[1:], slopes[:1])
    else:
        slopes[0] = slope_at_a_wall(m[0], m[1])
        slopes[n - 1] = -slope_at_a_wall(m[n - 1], m[max(n - 2, 0)])
    slopes[n] = slopes[0]
    levels, tilts, scale = (phi, phi[1:]), (slopes[:n], slopes[1:]), 1 / (h * h)
    if T > 0 and p == 1:
        fitted_rates(grid.diffusivity, levels, tilts, scale, forward, back)
    else:
        if p == 2 or T == 0:
            for j in range(n + 1):
                pressure[j] = 2 * T / h * m[j]
        else:
            for j in range(n + 1):
                pressure[j] = T * p / (p - 1) * (m[j] / h) ** (p - 1)
        upwind_rates(p, (m, m[1:]), (pressure, pressure[1:]), levels, tilts, scale, forward, back)
    if not grid.periodic:
        forward[n - 1] = back[n - 1] = 0.0


@helper
def _logs(x: Array, out: Array) -> None:
    """log(x) for x >= 1e-300 and about -691 below, by a polynomial that vectorises.

    x is split as 2^power times a mantissa within a factor sqrt(2) of 1; the hexadecimal constant
    is the bits of sqrt(1/2). Then log(mantissa) = 2 artanh(u).
    """
    for i in range(len(x)):
        bits = np.float64(max(x[i], 1e-300)).view(np.int64)
        power = (bits - 0x3FE6A09E667F3BCD) >> 52
        mantissa = np.int64(bits - (power << 52)).view(np.float64)
        u = (mantissa - 1) / (mantissa + 1)
        s = u * u
        tail = 1 / 11 + s * (1 / 13 + s * (1 / 15 + s * (1 / 17 + s * (1 / 19))))
        series = 1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * tail))))
        out[i] = 2 * u * series + np.int32(power) * 0.6931471805599453


@in_place_kernel
def energy_and_slope(grid: Grid, m: Array, low: int, scratch: Array) -> tuple[float, float, float]:
    """The risk, the energy and the slope of the cells from `low`, without the risk's constant."""
    n, T, p, h = len(m), grid.temperature, grid.exponent, grid.width
    phi, levels, roots = scratch[0], scratch[1], scratch[2]
    risk = _potential(grid, m, low, phi[:n])
    faces, entropy, slope = n if grid.periodic else n - 1, 0.0, 0.0
    if T > 0 and p == 1:
        _logs(m, levels)
        volume, shift = grid.volume[low:], np.log(h)
        for i in range(n):
            entropy += m[i] * (T * (levels[i] - shift) + volume[i])
            roots[i] = np.sqrt(m[i])
        phi[n], levels[n], roots[n] = phi[0], levels[0], roots[0]
        for j in range(faces):
            ratio, rise = levels[j + 1] - levels[j], phi[j + 1] - phi[j]
            slope += fitted_dissipation(roots[j], roots[j + 1], ratio, rise, T)
    else:
        for i in range(n):
            roots[i] = m[i]
            if T > 0:
                pressure = T * (m[i] / h) ** (p - 1) / (p - 1)
                entropy, phi[i] = entropy + m[i] * pressure, phi[i] + p * pressure
        phi[n], roots[n] = phi[0], roots[0]
        for j in range(faces):
            rise, a, b = phi[j + 1] - phi[j], roots[j], roots[j + 1]
            slope += upwind_dissipation(a, b, (a + b) / 2, rise)
    return risk, risk + entropy, slope / (h * h)


@helper
def _combine(weights: Array, history: Array, low: int, periodic: bool, out: Array) -> None:
    first, second, third = history[0, low:], history[1, low:], history[2, low:]
    for j in range(len(out)):
        out[j] = weights[0] * first[j] + weights[1] * second[j] + weights[2] * third[j]
    if not periodic:
        out[-1] = 0.0


@helper
def _step(
    grid: Grid,
    m: Array,
    low: int,
    history: Array,
    sizes: Array,
    dt: float,
    known: int,
    scratch: Array,
) -> float:
    """Try a step of the cells from `low`. Return an estimate of its error in L1.

    The new masses are left in ``scratch[3]`` and the transfers in ``scratch[4]``. And
    ``scratch[7]`` is all ones.
    """
    n, order, weights = len(m), max(known, 1), scratch[8, :ORDER]
    new, transfer, forward, back = scratch[3, :n], scratch[4, :n], scratch[5, :n], scratch[6, :n]
    ahead, phi = scratch[0, : n + 1], scratch[1, : n + 1]
    fill_weights(sizes, dt, order, False, weights)
    _combine(weights, history, low, grid.periodic, transfer)
    ahead[0] = m[0] + transfer[n - 1] - transfer[0]
    for i in range(n - 1):
        ahead[i + 1] = m[i + 1] + transfer[i] - transfer[i + 1]
    _potential(grid, ahead[:n], low, phi[:n])
    for i in range(n):  # A forecast for the rates, not the solution.
        ahead[i] = max(ahead[i], 0.0)
    _rates(grid, ahead, phi, forward, back, scratch)
    effective = fill_weights(sizes, dt, order, True, weights)
    _combine(weights, history, low, grid.periodic, transfer)
    carry(m, transfer, new)
    implicit_euler(forward, back, scratch[7], effective, new, scratch)
    transfer[n - 1] += effective * (forward[n - 1] * new[n - 1] - back[n - 1] * new[0])
    for j in range(n - 1):
        transfer[j] += effective * (forward[j] * new[j] - back[j] * new[j + 1])
    if effective * grid.temperature > STIFF * grid.width**2:
        mend_transfers(m, new, forward, effective, transfer)
    fill_weights(sizes, dt, known + 1, False, weights)
    _combine(weights, history, low, grid.periodic, forward)
    error = abs(new[0] - m[0] - forward[n - 1] + forward[0])
    for i in range(n - 1):
        error += abs(new[i + 1] - m[i + 1] - forward[i] + forward[i + 1])
    return error / (order + 1) if known else error * error


@in_place_kernel
def advance(
    grid: Grid,
    masses: Array,
    history: Array,
    sizes: Array,
    progress: Progress,
    so_far: Dissipation,
    goal: Goal,
    scratch: Array,
) -> tuple[Progress, Dissipation, bool]:
    """Step toward the goal. Also returns False if the step has shrunk to nothing.

    Only the cells that hold mass take part, with a `margin` that widens if the mass reaches it.
    """
    size, depth, steps, first, last, energy, risk = progress
    cells, effort, margin, adaptive, alive = len(masses), 0.0, 16, goal.longest == np.inf, True
    while so_far.time < goal.time and (effort < goal.effort or margin > 16):
        low, high = max(0, int(first) - margin), min(cells, int(last) + margin)
        if grid.periodic:
            low, high = 0, cells
        n, known, m, time = high - low, int(depth), masses[low:high], so_far.time
        effort += 50 + n * (1 + len(grid.right) / 40)
        alive = not has_vanished(size, time, goal.time, 1e-14)
        if not alive:
            break
        later = toward(time, goal.time, min(size, goal.longest))
        dt = later - time
        miss = _step(grid, m, low, history, sizes, dt, known, scratch)
        new, transfer = scratch[3, :n], scratch[4, :n]
        if (low > 0 and new[0] > 1e4 * EMPTY) or (high < cells and new[n - 1] > 1e4 * EMPTY):
            margin *= 4
            continue
        margin, allowed = 16, goal.rtol
        new_risk, new_energy, rate = energy_and_slope(grid, new, low, scratch)
        if rate > so_far.rate or (grid.temperature > 0 and grid.exponent == 1):
            allowed = small_motion(m, new, goal.rtol, goal.noise)
        error = adaptive * miss / allowed
        passed, factor = judged(control_for(known, goal.longest), error, max(known, 1))
        size = dt * factor
        if not passed:
            continue
        round_off = goal.round_off + 1e-14 * (abs(new_risk) + abs(new_energy - new_risk))
        if not new_energy <= energy + round_off:
            size, depth = dt / 2, float(min(known, 1))
            continue
        speed = squared_move(m, new, transfer, grid.periodic) * grid.width**2 / dt
        so_far, risk, energy = (
            extended(so_far, later, speed, rate, np.nan, 0.0),
            new_risk,
            new_energy,
        )
        for k in range(ORDER - 1, -1, -1):
            sizes[k] = sizes[k - 1] if k else dt
            newer, older = history[k - 1, low:high] if k else transfer, history[k, low:high]
            for j in range(n):
                older[j] = newer[j]
        for i in range(n):
            m[i] = new[i]
        while masses[low] < EMPTY:
            low += 1
        while masses[high - 1] < EMPTY:
            high -= 1
        first, last, steps = float(low), float(high), steps + 1
        depth = float(min(known + 1, ORDER if adaptive else 2))
    return Progress(size, depth, steps, first, last, energy, risk), so_far, alive
