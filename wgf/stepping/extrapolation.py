"""Runs of Euler's method over one step, extrapolated to a higher order.

Its error is a series in the substep, whatever matrix stands for the Jacobian in a linearly implicit
one. So each further run gives one more order (Deuflhard, 1985).
"""

from collections.abc import Callable, Iterator

from wgf._base.checks import Array

#: Bulirsch's counts of substeps, whose extrapolation magnifies round-off by about 100.
SUBSTEPS = (1, 2, 3, 4, 6, 8, 12)


def extrapolated(euler: Callable[[int], Array], order: int) -> Iterator[tuple[Array, Array]]:
    """At each order from 2 up: the result, and its gap to that of one order less."""
    row: list[Array] = []
    for k, count in enumerate(SUBSTEPS[:order]):
        older, row = row, [euler(count)]
        for j, old in enumerate(older):  # Aitken and Neville's scheme.
            row.append(row[j] + (row[j] - old) / (count / SUBSTEPS[k - j - 1] - 1))
        if k:
            yield row[-1], row[-1] - row[-2]
