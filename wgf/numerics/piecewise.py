"""Any function of one variable as a piecewise polynomial, with its kinks found.

This is how a plain Python function gets a derivative and a place in compiled loops.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev

from wgf._base.checks import Array
from wgf._base.jit import helper, in_place_kernel

TERMS = 10
_MOST_PANELS = 20_000
# Nodes stop just short of a panel's ends, where the function may jump or be infinite.
_NODES = -np.cos(np.pi * np.arange(TERMS) / (TERMS - 1)) * (1 - 1e-9)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, TERMS - 1)).T
_TO_POWERS = np.array(
    [np.pad(chebyshev.cheb2poly(row), (0, TERMS - 1 - k)) for k, row in enumerate(np.eye(TERMS))]
)


class Unresolved(ValueError):
    """A function cannot be tabulated, because of what it does near `place`."""

    def __init__(self, message: str, place: float = np.nan) -> None:
        super().__init__(message)
        self.place = place


@helper
def on_panel(rows: Array, p: int, x: float) -> tuple[float, float]:
    """The value and the derivative at x, from row p of `Piecewise.packed`."""
    u = (x - rows[p, TERMS]) * rows[p, TERMS + 1]
    value, derivative = rows[p, TERMS - 1], 0.0
    for k in range(TERMS - 2, -1, -1):
        derivative = derivative * u + value
        value = value * u + rows[p, k]
    return value, derivative * rows[p, TERMS + 1]


@in_place_kernel
def _evaluate(x: Array, edges: Array, rows: Array, first: Array, out: Array, slope: Array) -> None:
    bins = len(first) - 1
    scale = bins / (edges[-1] - edges[0])
    for i in range(len(x)):
        place = (x[i] - edges[0]) * scale
        p = first[int(min(place, bins)) if place > 0 else 0]
        while p < len(rows) - 1 and x[i] > edges[p + 1]:
            p += 1
        out[i], slope[i] = on_panel(rows, p, x[i])


@dataclass(frozen=True, eq=False)
class Piecewise:
    """Polynomials on the panels between `edges`; `powers` are in a variable from -1 to 1."""

    edges: Array
    powers: Array

    @cached_property
    def packed(self) -> tuple[Array, Array, Array]:
        """Edges; a row per panel (powers, centre, 2 / width); the first panel of each even bin."""
        edges = self.edges
        rows = np.column_stack([self.powers, (edges[1:] + edges[:-1]) / 2, 2 / np.diff(edges)])
        bins = np.linspace(edges[0], edges[-1], 4097)
        return edges, rows, np.clip(np.searchsorted(edges, bins) - 1, 0, len(rows) - 1)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """The value and the derivative."""
        flat = np.ascontiguousarray(x, dtype=np.float64).reshape(-1)
        value, slope = np.empty_like(flat), np.empty_like(flat)
        _evaluate(flat, *self.packed, value, slope)
        return value.reshape(np.shape(x)), slope.reshape(np.shape(x))

    def derivative(self) -> "Piecewise":
        """The derivative, on the same panels."""
        powers = np.roll(self.powers * np.arange(TERMS), -1, axis=1)
        return Piecewise(self.edges, powers * (2 / np.diff(self.edges))[:, None])

    @cached_property
    def hinges(self) -> Array:
        """If it is linear between a few kinks: (intercept, slope), then each (kink, turn)."""
        if (
            len(self.kinks) > 6
            or np.abs(self.powers[:, 2:]).max() > 1e-13 * np.abs(self.powers).max()
        ):
            return np.empty((0, 2))
        ends = np.concatenate(
            [[self.kinks.min(initial=0) - 1], self.kinks, [self.kinks.max(initial=0) + 1]]
        )
        values = self(ends)[0]
        slopes = np.diff(values) / np.diff(ends)
        line = values[0] - slopes[0] * ends[0], slopes[0]
        return np.vstack([line, np.column_stack([self.kinks, np.diff(slopes)])])

    def _breaks(self, left: Array, right: Array) -> Array:
        size = np.maximum(np.abs(left), np.abs(right))
        broken = np.abs(right[1:] - left[:-1]) > 1e-6 * (size[1:] + np.median(size)) + 1e-9
        return self.edges[1:-1][broken]

    @cached_property
    def jumps(self) -> Array:
        """Where the value jumps."""
        return self._breaks(self.powers.sum(1), self.powers @ (-1.0) ** np.arange(TERMS))

    @cached_property
    def kinks(self) -> Array:
        """Where the value or the derivative jumps."""
        k = np.arange(TERMS)
        slopes = self.powers * k * (2 / np.diff(self.edges))[:, None]
        return np.union1d(self.jumps, self._breaks(slopes.sum(1), -slopes @ (-1.0) ** k))


def typical_size(sizes: Array) -> float:
    """What a small value's error is judged against. Huge values far out must not set it."""
    return max(min(np.median(sizes), 1e3 * sizes.min()), min(sizes.max(), 1.0))


def halve_panels(
    function: Callable[[Array], Array], edges: Array, tolerance: float, name: str
) -> Piecewise | float:
    """Halve each panel until its last two Chebyshev terms are below the relative `tolerance`.

    If that would take too many panels, the result is the place where they crowd.
    """
    left, right = edges[:-1], edges[1:]
    smallest, typical = 2.0**-46 * np.diff(edges).min(), None
    starts, series = [], []
    while len(left):
        if len(left) > _MOST_PANELS:
            return float(np.sort(left)[len(left) // 2])
        centre, half = (left + right) / 2, (right - left) / 2
        x = centre[:, None] + half[:, None] * _NODES
        x = np.clip(x, np.nextafter(left, right)[:, None], np.nextafter(right, left)[:, None])
        values = function(x.ravel()).reshape(x.shape)
        if not np.isfinite(values).all():
            bad = ~np.isfinite(values)
            raise Unresolved(
                f"{name} is {values[bad][0]} at {x[bad][0]:.6g}. "
                f"It must be finite from {edges[0]:g} to {edges[-1]:g}.",
                float(x[bad][0]),
            )
        size = np.abs(values).max(1)
        if typical is None:
            typical = typical_size(size)
        coefficients = (values - values[:, :1]) @ _TO_CHEBYSHEV
        coefficients[:, 0] += values[:, 0]
        # The last term is the function's response to round-off in its argument.
        noise = tolerance * (size + typical) + 1e-15 * np.abs(coefficients[:, 1] * centre) / half
        done = np.abs(coefficients[:, -2:]).max(1) <= noise
        done |= half <= np.maximum(smallest, 1e-15 * np.abs(centre))
        coefficients[:, 2:][np.abs(coefficients[:, 2:]) < 4e-16 * size[:, None]] = 0
        starts.append(left[done])
        series.append(coefficients[done])
        left, right = (
            np.concatenate([left[~done], centre[~done]]),
            np.concatenate([centre[~done], right[~done]]),
        )
    order = np.argsort(start := np.concatenate(starts))
    return Piecewise(np.append(start[order], edges[-1]), np.concatenate(series)[order] @ _TO_POWERS)


def tabulate(
    function: Callable[[Array], Array],
    edges: Array,
    name: str,
    tolerances: tuple[float, ...] = (1e-13, 1e-10, 1e-7),
) -> Piecewise:
    """Fit `function` from the panels between `edges`, to the first tolerance that it allows."""
    for tolerance in tolerances:
        if isinstance(table := halve_panels(function, edges, tolerance, name), Piecewise):
            break
    if not isinstance(table, Piecewise):
        raise Unresolved(
            f"{name} is too rough or noisy to tabulate. Give a piecewise smooth one.", table
        )
    # Halving closes in on a kink with dozens of slivers. One edge at the kink replaces them.
    widths = np.diff(table.edges)
    inner = widths[1:-1]
    sliver = (inner < 1e-9 * np.diff(edges).min()) & (inner <= widths[:-2]) & (inner < widths[2:])
    if sliver.any():
        found = table.edges[1:-2][sliver] + inner[sliver] / 2
        again = halve_panels(function, np.union1d(edges, found), tolerance, name)
        if isinstance(again, Piecewise) and len(again.edges) < len(table.edges):
            return again
    return table


def lagrange(nodes: Array, x: float) -> Array:
    """The weights with which values at the nodes give their polynomial at x."""
    at = nodes.tolist()  # They are few.
    factors = ([(x - b) / (a - b) for b in at[:k] + at[k + 1 :]] for k, a in enumerate(at))
    return np.array([*map(math.prod, factors)], float)
