"""Multigrid for a balance of fluxes between the cells of a grid in the plane.

The face k of a cell lies between it and the next cell along axis k, and the last face closes a ring
unless its coefficients are 0. With the flux ``forward * r - back * r_next`` across each face, the
system is

    diagonal * r + the fluxes out of a cell - the fluxes into it = load.

A coarse cell joins two or four fine ones, whose fluxes add. That would double the diffusive part,
which the two directions share, so it is halved. Work and memory are linear in the cells.
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import array_helper, helper, kernel, ordered_helper
from wgf._base.loops import add, copy, dot

#: An axis is left as it is while its couplings are this many times as weak as the other's.
_WEAK = 3
#: A level is a stack of grids. `forward` and `back` take two each, `_INVERSE` is 1 over the whole
#: diagonal, and a cycle goes from `_LOAD` to `_R`.
_DIAGONAL, _FORWARD, _BACK, _INVERSE, _LOAD, _R, _GRIDS = 0, 1, 3, 5, 6, 7, 8
#: The directions that `solve` keeps.
_MEMORY = 8


@helper
def _join(row: Array, t: int, total: Array) -> None:
    """Add a row to a coarse one, in pairs if t is 1."""
    if not t:
        return add(total, 1.0, row)
    for j in range(len(row) // 2):
        total[j] += row[2 * j] + row[2 * j + 1]
    total[len(total) - 1] += row[len(row) - 1] * (len(row) % 2)


@helper
def _shifts(fine: Array, coarse: Array) -> tuple[int, int]:
    """1 for each axis whose cells are joined in pairs, and 0 for the other."""
    return int(coarse.shape[1] < fine.shape[1]), int(coarse.shape[2] < fine.shape[2])


@helper
def _prepare(level: Array) -> tuple[float, float]:
    """Fill in the inverse. Gives the strength of the couplings along each axis."""
    (_, n, m), along, across = level.shape, 0.0, 0.0
    for i in range(n):
        own, inverse, above = level[_DIAGONAL, i], level[_INVERSE, i], level[_BACK, i - 1]
        down, right, left = level[_FORWARD, i], level[_FORWARD + 1, i], level[_BACK + 1, i]
        inverse[0] = left[m - 1]
        copy(left, inverse[1:])
        for j in range(m):
            along, across = along + down[j] + above[j], across + right[j] + inverse[j]
            inverse[j] = 1 / (own[j] + down[j] + above[j] + right[j] + inverse[j])
    return along * (n > 1), across * (m > 1)


@helper
def _coarsen(fine: Array, coarse: Array) -> None:
    """Fill in the coefficients of a level that is all zeros."""
    (_, n, m), (_, rows, columns), (s, t) = fine.shape, coarse.shape, _shifts(fine, coarse)
    for i in range(n):
        _join(fine[_DIAGONAL, i], t, coarse[_DIAGONAL, i >> s])
        for k in range(_FORWARD, _BACK + 1, 2):
            if rows > 1 and (i & s == s or i == n - 1):
                _join(fine[k, i], t, coarse[k, i >> s])
            row, total = fine[k + 1, i], coarse[k + 1, i >> s]
            for j in range(columns if columns > 1 else 0):
                total[j] += row[np.uint64(min((j << t) + t, m - 1))]
    for k in range(1 - s, 1 + t):
        forward, back = coarse[_FORWARD + k].reshape(-1), coarse[_BACK + k].reshape(-1)
        for j in range(len(forward)):
            shared = min(forward[j], back[j]) / 2
            forward[j], back[j] = forward[j] - shared, back[j] - shared


@array_helper
def _levels(diagonal: Array, forward: Array, back: Array) -> list[Array]:
    n, m = diagonal.shape
    levels = [np.empty((_GRIDS, n, m))]
    copy(diagonal.reshape(-1), levels[0][_DIAGONAL].reshape(-1))
    copy(forward.reshape(-1), levels[0][_FORWARD:_BACK].reshape(-1))
    copy(back.reshape(-1), levels[0][_BACK:_INVERSE].reshape(-1))
    while True:
        along, across = _prepare(levels[-1])
        if n == m == 1:
            return levels
        n = n if _WEAK * along < across else (n + 1) // 2
        m = m if _WEAK * across < along else (m + 1) // 2
        levels.append(np.zeros((_GRIDS, n, m)))
        _coarsen(levels[-2], levels[-1])


@ordered_helper
def _sweep(level: Array, up: bool, work: Array) -> None:
    """One pass of Gauss and Seidel, up or down both axes. It keeps r positive if the load is.

    Across the faces that close a ring it takes the old values.
    """
    (_, n, m), r, old = level.shape, level[_R], work[0]
    copy(r[0 if up else n - 1], old[:m])
    for step in range(n):
        i = step if up else n - 1 - step
        row, given, scale = r[i], level[_LOAD, i], level[_INVERSE, i]
        before, after = r[i - 1], r[(i + 1) % n]
        if step == n - 1:
            before, after = (before, old) if up else (old, after)
        down, rising = level[_FORWARD, i - 1], level[_BACK, i]
        left, right, first, value = level[_FORWARD + 1, i], level[_BACK + 1, i], row[0], row[m - 1]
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
                at, k = np.uint64(m - 1 - count), np.uint64(m - 2 - count)  # Unsigned is faster.
                behind = left[k] * row[k] if at else last
                known = given[at] + down[at] * before[at] + rising[at] * after[at] + behind
                row[at] = value = known * scale[at] + (right[at] * scale[at]) * value


@ordered_helper
def _first_sweep(level: Array) -> None:
    """`_sweep` up from r = 0, which needs half as many terms."""
    (_, n, m), r = level.shape, level[_R]
    for i in range(n):
        row, given, scale = r[i], level[_LOAD, i], level[_INVERSE, i]
        before, down, left = r[i - 1], level[_FORWARD, i - 1], level[_FORWARD + 1, i]
        value = link = 0.0
        for j in range(m):
            known = given[j] + down[j] * before[j] if i else given[j]
            row[j] = value = known * scale[j] + (link * scale[j]) * value
            link = left[j]


@helper
def _restrict(fine: Array, coarse: Array, work: Array) -> None:
    """The residual of `_first_sweep`, which is the terms that it left out, as the coarse load."""
    (_, n, m), r, (s, t) = fine.shape, fine[_R], _shifts(fine, coarse)
    rest, loads = work[0, :m], coarse[_LOAD].reshape(-1)
    for j in range(len(loads)):
        loads[j] = 0.0
    for i in range(n):
        row, after, rising, right = r[i], r[(i + 1) % n], fine[_BACK, i], fine[_BACK + 1, i]
        for j in range(m - 1):
            rest[j] = rising[j] * after[j] + right[j] * row[j + 1]
        rest[m - 1] = rising[m - 1] * after[m - 1] + right[m - 1] * row[0]
        rest[0] += fine[_FORWARD + 1, i, m - 1] * row[m - 1]
        for j in range(0 if i else m):
            rest[j] += fine[_FORWARD, n - 1, j] * r[n - 1, j]
        _join(rest, t, coarse[_LOAD, i >> s])


@helper
def _spread(coarse: Array, fine: Array) -> None:
    s, t = _shifts(fine, coarse)
    for i in range(fine.shape[1]):
        row, change = fine[_R, i], coarse[_R, i >> s]
        for j in range(len(row)):
            row[j] += change[np.uint64(j >> t)]


@array_helper
def _cycle(levels: list[Array], work: Array) -> None:
    """An approximate solution, by one V-cycle. It is symmetric if the system is."""
    for depth in range(len(levels)):
        _first_sweep(levels[depth])
        if depth + 1 < len(levels):
            _restrict(levels[depth], levels[depth + 1], work)
    for depth in range(len(levels) - 2, -1, -1):
        _spread(levels[depth + 1], levels[depth])
        _sweep(levels[depth], False, work)


@helper
def _apply(level: Array, r: Array, work: Array) -> None:
    """Make the left-hand side at r the load. Each flux is found once, so they cancel in a sum."""
    (_, n, m), inward, flux = level.shape, work[0], work[1]
    for j in range(m):
        inward[j] = level[_FORWARD, n - 1, j] * r[n - 1, j] - level[_BACK, n - 1, j] * r[0, j]
    for i in range(n):
        row, after, f, b = r[i], r[(i + 1) % n], level[_FORWARD + 1, i], level[_BACK + 1, i]
        for j in range(m - 1):
            flux[j + 1] = f[j] * row[j] - b[j] * row[j + 1]
        flux[0] = flux[m] = f[m - 1] * row[m - 1] - b[m - 1] * row[0]
        f, b, own, out = level[_FORWARD, i], level[_BACK, i], level[_DIAGONAL, i], level[_LOAD, i]
        for j in range(m):
            outward = f[j] * row[j] - b[j] * after[j]
            out[j] = own[j] * row[j] + (outward - inward[j]) + (flux[j + 1] - flux[j])
            inward[j] = outward


@kernel
def cycle(diagonal: Array, forward: Array, back: Array, load: Array) -> Array:
    """A rough solution. The `diagonal` is positive; `forward` and `back` have shape (2, n, m)."""
    levels = _levels(diagonal, forward, back)
    copy(load.reshape(-1), levels[0][_LOAD].reshape(-1))
    _cycle(levels, np.empty((2, load.shape[1] + 1)))
    return levels[0][_R]


@kernel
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
    levels, work = _levels(diagonal, forward, back), np.empty((2, load.shape[1] + 1))
    top, size, w, loads = levels[0], load.size, weights.reshape(-1), load.reshape(-1)
    given, found, r = top[_LOAD].reshape(-1), top[_R].reshape(-1), np.empty(load.shape)
    moves, changes = np.empty((_MEMORY, size)), np.empty((_MEMORY, size))
    x, correction, squares = r.reshape(-1), np.empty(size), np.empty(_MEMORY)
    for i in range(size):
        x[i] = correction[i] = 1.0
    for count in range(most):
        _apply(top, correction.reshape(load.shape), work)
        for i in range(0 if count else size):
            given[i] = loads[i] - given[i]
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
                given[i], found[i] = loads[i], max(x[i] + correction[i], 0.0)
            for up in range(1, -1, -1):
                _sweep(top, up > 0, work)
            return top[_R], True
    return top[_R], False


@kernel
def inverse_norm(diagonal: Array, links: Array, load: Array, rtol: float, most: int) -> float:
    """The load times the solution, where `forward` and `back` are both the `links`.

    The method is conjugate gradients, each of whose steps adds a `gain` to the result. They stop
    when the residual is small and the next gain should be below `rtol`.
    """
    levels, work = _levels(diagonal, links, links), np.empty((2, load.shape[1] + 1))
    top, direction, residual = levels[0], np.zeros(load.shape), np.empty(load.size)
    given, found, inverse = top[_LOAD].reshape(-1), top[_R].reshape(-1), top[_INVERSE].reshape(-1)
    copy(load.reshape(-1), residual)
    total = rest = first = 0.0
    last, gain, p = 1.0, 1e-300, direction.reshape(-1)
    for count in range(most):
        square = 0.0
        for i in range(load.size):
            given[i] = residual[i]
            square += inverse[i] * residual[i] ** 2
        first = first if count else square
        if square <= 1e-4 * first or (square <= 1e-2 * first and rest <= rtol * total):
            break
        _cycle(levels, work)
        product = dot(residual, found)
        for i in range(load.size):
            p[i] = found[i] + product / last * p[i]
        _apply(top, direction, work)
        share, last = product / dot(p, given), product
        add(residual, -share, given)
        total, rest, gain = total + share * product, (share * product) ** 2 / gain, share * product
    return total + min(rest, rtol * total)
