"""Multigrid for a balance of fluxes between the cells of a grid of any dimension.

The face k of a cell lies between it and the next cell along axis k, and the last face closes a ring
unless its coefficients are 0. With the flux ``forward * r - back * r_next`` across each face, the
system is

    diagonal * r + the fluxes out of a cell - the fluxes into it = load.

A coarse cell joins up to two fine ones along each axis, whose fluxes add. That would double the
diffusive part, which the two directions share, so it is halved. Work and memory are linear in the
cells. The kernels see a grid as rows along its last axis, with a table of each row's neighbours.
"""

from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import array_helper, helper, kernel, ordered_helper
from wgf._base.loops import add, copy, dot

#: An axis is left as it is while its couplings are this many times as weak as another's.
_WEAK = 3
#: A level's grids. `_INVERSE` is 1 over the whole diagonal, and a cycle goes from `_LOAD` to `_R`.
#: Those of axis k are ``_FORWARD + 2 k`` and ``_BACK + 2 k``, so the last two are along the rows.
_DIAGONAL, _INVERSE, _LOAD, _R, _FORWARD, _BACK = range(6)
#: The directions that `solve` keeps.
_MEMORY = 8


class _Level(NamedTuple):
    """A stack of `grids`, and for each row and each other axis, the rows `before` and `after` it.

    `parents` has the row of the next level that each row is joined into.
    """

    grids: Array
    before: Array
    after: Array
    parents: Array


def cycle(diagonal: Array, forward: Array, back: Array, load: Array) -> Array:
    """A rough solution. The `diagonal` is positive; `forward` and `back` have a grid an axis."""
    return _one_cycle(*_system(diagonal, forward, back), load.ravel()).reshape(load.shape)


def solve(
    diagonal: Array,
    forward: Array,
    back: Array,
    load: Array,
    weights: Array,
    tolerance: float,
    most: int,
) -> tuple[Array, bool]:
    """A solution near r = 1 that is not negative, and whether `most` cycles were enough.

    It stops when the sum of weights * |what a cycle would add| is below the `tolerance`. The method
    is GMRES on those corrections, in the form that keeps their changes orthogonal.
    """
    system = _system(diagonal, forward, back)
    r, found = _solve(*system, load.ravel(), weights.ravel(), float(tolerance), most)
    return r.reshape(load.shape), found


def inverse_norm(diagonal: Array, links: Array, load: Array, rtol: float, most: int) -> float:
    """The load times the solution, where `forward` and `back` are both the `links`.

    The method is conjugate gradients, each of whose steps adds a gain to the result. They stop
    when the residual is small and the next gain should be below `rtol`.
    """
    return float(_inverse_norm(*_system(diagonal, links, links), load.ravel(), rtol, most))


def _system(diagonal: Array, forward: Array, back: Array) -> tuple[Array, Array]:
    """The grids of the finest level, and its shape. A line is one row of a plane."""
    shape = np.array(np.atleast_2d(diagonal).shape)
    faces = (x.reshape(diagonal.ndim, -1) for x in (forward, back))
    return _stacked(diagonal.ravel(), *faces, shape), shape


@kernel
def _stacked(diagonal: Array, forward: Array, back: Array, shape: Array) -> Array:
    grids = np.empty((_FORWARD + 2 * len(shape), len(diagonal)))
    first = len(grids) - 2 * len(forward)
    copy(diagonal, grids[_DIAGONAL])
    for grid in range(_FORWARD, len(grids)):
        if grid < first:
            grids[grid].fill(0.0)
        else:
            copy((back if (grid - first) % 2 else forward)[(grid - first) // 2], grids[grid])
    return grids.reshape(len(grids), -1, shape[-1])


@array_helper
def _level(grids: Array, shape: Array) -> _Level:
    rows, axes = grids.shape[1], len(shape) - 1
    before, after, stride = np.empty((axes, rows), np.int64), np.empty((axes, rows), np.int64), 1
    for k in range(axes - 1, -1, -1):
        for i in range(rows):
            last = i // stride % shape[k] == shape[k] - 1
            after[k, i] = i + stride * (1 - shape[k] if last else 1)
            before[k, after[k, i]] = i
        stride *= shape[k]
    return _Level(grids, before, after, np.zeros(rows, np.int64))


@helper
def _prepare(level: _Level, strengths: Array) -> None:
    """Fill in the inverse, and add up the couplings along each axis."""
    grids, (axes, n), m = level.grids, level.after.shape, level.grids.shape[2]
    for i in range(n):
        total, right, left, strength = grids[_INVERSE, i], grids[-2, i], grids[-1, i], 0.0
        total[0] = left[m - 1]
        copy(left, total[1:])
        own = grids[_DIAGONAL, i]
        for j in range(m):
            strength += right[j] + total[j]
            total[j] += right[j] + own[j]
        strengths[axes] += strength
        for k in range(axes):
            out, home = grids[_FORWARD + 2 * k, i], grids[_BACK + 2 * k, level.before[k, i]]
            strength = 0.0
            for j in range(m):
                strength += out[j] + home[j]
                total[j] += out[j] + home[j]
            strengths[k] += strength
        for j in range(m):
            total[j] = 1 / total[j]


@helper
def _join(row: Array, total: Array) -> None:
    """Add a row to a coarse one, in pairs if that is shorter."""
    if len(total) == len(row):
        return add(total, 1.0, row)
    for j in range(len(row) // 2):
        total[j] += row[2 * j] + row[2 * j + 1]
    total[len(total) - 1] += row[len(row) - 1] * (len(row) % 2)


@helper
def _coarsen(level: _Level, shape: Array, coarse: Array, halved: Array) -> None:
    """Fill in a level's parents, and the grids of the next, which has the shape `halved`."""
    fine, parents, (axes, n) = level.grids, level.parents, level.after.shape
    m, columns = shape[axes], halved[axes]
    for i in range(n):
        rest, stride = i, 1
        for k in range(axes - 1, -1, -1):
            parents[i] += (rest % shape[k] >> (halved[k] < shape[k])) * stride
            rest, stride = rest // shape[k], stride * halved[k]
    t = int(columns < m)
    for i in range(n):
        _join(fine[_DIAGONAL, i], coarse[_DIAGONAL, parents[i]])
        for grid in range(_FORWARD, _FORWARD + 2 * axes):
            if parents[level.after[(grid - _FORWARD) // 2, i]] != parents[i]:
                _join(fine[grid, i], coarse[grid, parents[i]])
        for grid in range(len(fine) - 2, len(fine)):
            row, total = fine[grid, i], coarse[grid, parents[i]]
            for j in range(columns if columns > 1 else 0):
                total[j] += row[np.uint64(min((j << t) + t, m - 1))]  # type: ignore[arg-type]
    for k in range(axes + 1):
        forward, back = coarse[_FORWARD + 2 * k].reshape(-1), coarse[_BACK + 2 * k].reshape(-1)
        for j in range(len(forward) if halved[k] < shape[k] else 0):
            shared = min(forward[j], back[j]) / 2
            forward[j], back[j] = forward[j] - shared, back[j] - shared


@array_helper
def _levels(grids: Array, shape: Array) -> list[_Level]:
    levels = [_level(grids, shape)]
    while True:
        strengths, halved, strongest, rows = np.zeros(len(shape)), shape.copy(), 0.0, 1
        _prepare(levels[-1], strengths)
        if levels[-1].grids[_R].size == 1:
            return levels
        for k in range(len(shape)):
            strongest = max(strongest, strengths[k] * (shape[k] > 1))
        for k in range(len(shape)):
            halved[k] = shape[k] if _WEAK * strengths[k] < strongest else (shape[k] + 1) // 2
            rows *= halved[k]
        coarse = np.zeros((len(grids), rows // halved[-1], halved[-1]))
        _coarsen(levels[-1], shape, coarse, halved)
        levels.append(_level(coarse, halved))
        shape = halved


@helper
def _add_inflow(level: _Level, i: int, k: int, first: int, last: int, total: Array) -> None:
    """Add what flows into a row from its neighbours along axis k, if they lie in a range."""
    grids, before, after = level.grids, level.before[k, i], level.after[k, i]
    if first <= before < last:
        rates, r = grids[_FORWARD + 2 * k, before], grids[_R, before]
        for j in range(len(total)):
            total[j] += rates[j] * r[j]
    if first <= after < last:
        rates, r = grids[_BACK + 2 * k, i], grids[_R, after]
        for j in range(len(total)):
            total[j] += rates[j] * r[j]


@ordered_helper
def _sweep(level: _Level, up: bool, work: Array) -> None:
    """One pass of Gauss and Seidel, up or down every axis. It keeps r positive if the load is.

    Across the face that closes a row it takes the old value. The flow along the last axis but one
    is added within the recurrence, which has to wait for each value anyway.
    """
    grids, (axes, n), m = level.grids, level.after.shape, level.grids.shape[2]
    for step in range(n):
        i = step if up else n - 1 - step
        row, given, scale = grids[_R, i], grids[_LOAD, i], grids[_INVERSE, i]
        for k in range(axes - 1):
            copy(given, work[:m])
            given = work[:m]
            _add_inflow(level, i, k, 0, n, given)
        before, after = grids[_R, level.before[-1, i]], grids[_R, level.after[-1, i]]
        down, rising = grids[-4, level.before[-1, i]], grids[-3, i]
        left, right, first, value = grids[-2, i], grids[-1, i], row[0], row[m - 1]
        if up:
            link = left[m - 1]
            for j in range(m):
                ahead = row[j + 1] if j + 1 < m else first
                known = given[j] + down[j] * before[j] + rising[j] * after[j] + right[j] * ahead
                row[j] = value = known * scale[j] + (link * scale[j]) * value
                link = left[j]
        else:
            last, value = left[m - 1] * value, first
            for count in range(m):
                at, to = np.uint64(m - 1 - count), np.uint64(m - 2 - count)  # Unsigned is faster.
                behind = left[to] * row[to] if at else last
                known = given[at] + down[at] * before[at] + rising[at] * after[at] + behind
                row[at] = value = known * scale[at] + (right[at] * scale[at]) * value


@ordered_helper
def _first_sweep(level: _Level) -> None:
    """`_sweep` up from r = 0, which needs half as many terms."""
    grids, (axes, n) = level.grids, level.after.shape
    for i in range(n):
        row, scale, left = grids[_R, i], grids[_INVERSE, i], grids[-2, i]
        copy(grids[_LOAD, i], row)
        for k in range(axes):
            _add_inflow(level, i, k, 0, i, row)
        value = link = 0.0
        for j in range(len(row)):
            row[j] = value = row[j] * scale[j] + (link * scale[j]) * value
            link = left[j]


@helper
def _restrict(level: _Level, coarse: Array, work: Array) -> None:
    """The residual of `_first_sweep`, which is the terms that it left out, as the coarse load."""
    grids, (axes, n), m = level.grids, level.after.shape, level.grids.shape[2]
    rest, loads = work[:m], coarse[_LOAD].reshape(-1)
    for j in range(len(loads)):
        loads[j] = 0.0
    for i in range(n):
        row, right = grids[_R, i], grids[-1, i]
        for j in range(m - 1):
            rest[j] = right[j] * row[j + 1]
        rest[m - 1] = right[m - 1] * row[0]
        rest[0] += grids[-2, i, m - 1] * row[m - 1]
        for k in range(axes):
            _add_inflow(level, i, k, i + 1, n, rest)
        _join(rest, coarse[_LOAD, level.parents[i]])


@helper
def _spread(coarse: Array, level: _Level) -> None:
    t = int(coarse.shape[2] < level.grids.shape[2])
    for i in range(len(level.parents)):
        row, change = level.grids[_R, i], coarse[_R, level.parents[i]]
        for j in range(len(row)):
            row[j] += change[np.uint64(j >> t)]


@array_helper
def _cycle(levels: list[_Level], work: Array) -> None:
    """An approximate solution, by one V-cycle. It is symmetric if the system is."""
    for depth in range(len(levels)):
        _first_sweep(levels[depth])
        if depth + 1 < len(levels):
            _restrict(levels[depth], levels[depth + 1].grids, work)
    for depth in range(len(levels) - 2, -1, -1):
        _spread(levels[depth + 1].grids, levels[depth])
        _sweep(levels[depth], False, work)


@helper
def _apply(level: _Level, r: Array, flux: Array) -> None:
    """Make the left-hand side at r the load. Each flux is found once, so they cancel in a sum."""
    grids, (axes, n), m = level.grids, level.after.shape, level.grids.shape[2]
    for i in range(n):
        row, f, b, own, out = r[i], grids[-2, i], grids[-1, i], grids[_DIAGONAL, i], grids[_LOAD, i]
        for j in range(m - 1):
            flux[j + 1] = f[j] * row[j] - b[j] * row[j + 1]
        flux[0] = flux[m] = f[m - 1] * row[m - 1] - b[m - 1] * row[0]
        for j in range(m):
            out[j] = own[j] * row[j] + (flux[j + 1] - flux[j])
    for k in range(axes):
        for i in range(n):
            f, b, row = grids[_FORWARD + 2 * k, i], grids[_BACK + 2 * k, i], r[i]
            after, out, into = (
                r[level.after[k, i]],
                grids[_LOAD, i],
                grids[_LOAD, level.after[k, i]],
            )
            for j in range(m):
                crossing = f[j] * row[j] - b[j] * after[j]
                out[j] += crossing
                into[j] -= crossing


@kernel
def _one_cycle(grids: Array, shape: Array, load: Array) -> Array:
    copy(load, grids[_LOAD].reshape(-1))
    _cycle(_levels(grids, shape), np.empty(shape[-1] + 1))
    return grids[_R]


@kernel
def _solve(
    grids: Array, shape: Array, load: Array, w: Array, tolerance: float, most: int
) -> tuple[Array, bool]:
    levels, work, size = _levels(grids, shape), np.empty(shape[-1] + 1), len(load)
    top, given, found = levels[0], grids[_LOAD].reshape(-1), grids[_R].reshape(-1)
    moves, changes = np.empty((_MEMORY, size)), np.empty((_MEMORY, size))
    x, correction, squares = np.empty(size), np.empty(size), np.empty(_MEMORY)
    for i in range(size):
        x[i] = correction[i] = 1.0
    for count in range(most):
        _apply(top, correction.reshape(grids[_R].shape), work)
        for i in range(0 if count else size):
            given[i] = load[i] - given[i]
        _cycle(levels, work)
        k, error = (count - 1) % _MEMORY, 0.0
        move, change = moves[k], changes[k]
        if count:
            for i in range(size):
                move[i], change[i] = correction[i], w[i] * found[i]
            for other in range(min(count, _MEMORY)):
                if other != k:
                    overlap = dot(change, changes[other]) / squares[other]
                    add(change, -overlap, changes[other])
                    add(move, -overlap, moves[other])
            squares[k], share = dot(change, change), 0.0
            for i in range(size):
                share += change[i] * w[i] * correction[i]
            share /= squares[k]
            for i in range(size):
                x[i] += share * move[i]
                correction[i] -= share * change[i] / w[i]
        else:
            copy(found, correction)
        for i in range(size):
            error += w[i] * abs(correction[i])
        if error <= tolerance:
            for i in range(size):
                given[i], found[i] = load[i], max(x[i] + correction[i], 0.0)
            for up in range(1, -1, -1):
                _sweep(top, up > 0, work)
            return found, True
    return found, False


@kernel
def _inverse_norm(grids: Array, shape: Array, load: Array, rtol: float, most: int) -> float:
    levels, work = _levels(grids, shape), np.empty(shape[-1] + 1)
    direction, residual = np.zeros(grids[_R].shape), load.copy()
    given, found = grids[_LOAD].reshape(-1), grids[_R].reshape(-1)
    inverse, p = grids[_INVERSE].reshape(-1), direction.reshape(-1)
    total = rest = first = 0.0
    last, gain = 1.0, 1e-300
    for count in range(most):
        square = 0.0
        for i in range(len(load)):
            given[i] = residual[i]
            square += inverse[i] * residual[i] ** 2
        first = first if count else square
        if square <= 1e-4 * first or (square <= 1e-2 * first and rest <= rtol * total):
            break
        _cycle(levels, work)
        product = dot(residual, found)
        for i in range(len(load)):
            p[i] = found[i] + product / last * p[i]
        _apply(levels[0], direction, work)
        share, last = product / dot(p, given), product
        add(residual, -share, given)
        total, rest, gain = total + share * product, (share * product) ** 2 / gain, share * product
    return total + min(rest, rtol * total)
