"""A user's function on an interval as a table, with nothing narrow left out.

Halving panels follows only what its first nodes see. So the table is then held against a fine
scan, and given edges wherever that finds something new.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.polynomial import Chebyshev

from wgf._base.checks import Array
from wgf.numerics.piecewise import Piecewise, Unresolved, tabulate, typical_size

Function = Callable[[Array], Array]
#: A scan has this many points, 1.5e-5 of the interval apart, and is made in this many passes.
SCAN_POINTS, _PASSES = 2**16, 8
_MOST_BRIDGES = 8


def scan(function: Function, low: float, high: float) -> Iterator[tuple[Array, Array]]:
    """Passes of even points, with the values there. No point is at a round number."""
    spacing = (high - low) / SCAN_POINTS
    for shift in np.arange(_PASSES) * 3 % _PASSES + 0.5**0.5:
        x = low + spacing * (np.arange(0, SCAN_POINTS, _PASSES) + shift)
        yield x, function(x)


def is_plain(function: Function, low: float, high: float) -> bool:
    """Whether a scan shows no feature near its own spacing, by differences of order 8."""
    rough = lambda values: np.abs(np.diff(values, 8)).max() > 1e-6 * np.abs(values).max()
    return not any(rough(values) for _, values in scan(function, low, high))


def survey(function: Function, low: float, high: float, name: str) -> Piecewise:
    """The table of a piecewise smooth function. It may be 0 / 0 at a few points."""
    edges = np.linspace(low, high, 33)
    function, table = _without_holes(function, edges, name)
    x, values = map(np.concatenate, zip(*scan(function, low, high)))
    allowed = np.abs(values) + typical_size(np.abs(table.powers).sum(1))
    for tolerance in (1e-8, 1e-8, 1e-6):  # A noisy function has a looser table.
        missed = x[np.abs(table(x)[0] - values) > tolerance * allowed + 1e-14]
        if not len(missed) or len(missed) > len(x) / 8:
            break
        edges = np.union1d(edges, np.sort(missed)[:: 1 + len(missed) // 200])
        table = tabulate(function, edges, name)
    return table


def _without_holes(function: Function, edges: Array, name: str) -> tuple[Function, Piecewise]:
    """Near a removable singularity round-off swamps a formula, so a polynomial bridges it."""
    for _ in range(_MOST_BRIDGES):
        try:
            table = tabulate(function, edges, name)
        except Unresolved as error:
            if (bridged := _bridged(function, error.place, edges[0], edges[-1])) is None:
                raise
        else:
            # Noise shows as a jump, or as a crowd of tiny panels.
            tiny = table.edges[:-1][np.diff(table.edges) < 1e-6 * np.ptp(edges)]
            places = [*table.jumps[:1], *tiny[len(tiny) // 2 :][:1]]
            if not places or (bridged := _bridged(function, places[0], *edges[[0, -1]])) is None:
                return function, table
        function = bridged
    return function, tabulate(function, edges, name)


def _bridged(function: Function, place: float, low: float, high: float) -> Function | None:
    """The function with a fit from further out put over `place`, if it is smooth through it."""
    for reach in (high - low) / 4.0 ** np.arange(4, 7):
        at = lambda shares, reach=reach: place + reach * np.append(-shares, shares)
        outer, inner = at(np.linspace(1, 6, 40)), at(np.geomspace(0.05, 1, 8))
        outer, inner = (x[(low <= x) & (x <= high)] for x in (outer, inner))
        values = function(outer)
        if not np.isfinite(values).all():
            return None
        fit, size = Chebyshev.fit(outer, values, 11), np.abs(values).max()
        near = at(np.geomspace(1e-3, 0.05, 8))
        checks = (outer, 1e-11), (inner, 1e-8), (near[(low <= near) & (near <= high)], 1e-4)
        if all(np.abs(fit(x) - function(x)).max() <= share * size for x, share in checks):
            return lambda x: np.where(np.abs(x - place) < reach, fit(x), function(x))
    return None
