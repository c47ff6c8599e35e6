"""Continuous starting laws, which each solver discretises in its own way."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.legendre import leggauss

from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf._base.threads import by_blocks
from wgf.geometry.measures import Atoms, Cells
from wgf.geometry.space import Space

# An empirical two-point rule for the centre of a tail's cell: levels, as shares of the tail's mass,
# and weights. For an even, an exponential or a Gaussian tail it is 10% deeper than the mean, which
# for the last two lies between the cell that keeps the mean and the one that keeps the variance.
_TAIL_LEVELS, _TAIL_WEIGHTS = np.array([0.0947, 0.642]), np.array([0.342, 0.658])
#: Cells are placed from this many quantiles at least.
_RULER = 4001


@dataclass(frozen=True)
class Sampler:
    """A law in several dimensions: ``draw(n, rng)`` gives n points.

    If it has a quadrature rule, ``nodes(n)`` gives about n points and their weights, and
    `enough` is an n that serves most flows. `even` is like `draw`, but its points are not
    independent: they cover the law evenly.
    """

    draw: Callable[[int, np.random.Generator], Array]
    nodes: Callable[[int], tuple[Array, Array]] | None = None
    enough: int | None = None
    even: Callable[[int, np.random.Generator], Array] | None = None
    #: Gives the integral of the function that it was made from.
    total: Callable[[], float] | None = None


def graded(level: Array) -> Array:
    """Even steps in `level` give masses that shrink like a cube toward both ends.

    It is the distribution function of Beta(3, 3).
    """
    return level**3 * (10 - 15 * level + 6 * level * level)


@dataclass(frozen=True)
class Line:
    """A law on [low, high], given by its distribution function and, if known, its inverse."""

    cdf: Callable[[Array], Array]
    low: float
    high: float
    inverse: Callable[[Array], Array] | None = None
    #: The cells of an earlier run that the law goes on from. A solver of that kind keeps them.
    cells: Cells | None = None
    #: The density anywhere in the space, beyond `low` and `high` too. It keeps its digits where
    #: differences of `cdf` have none left.
    density: Callable[[Array], Array] | None = None
    #: Gives the integral of the function that it was made from.
    total: Callable[[], float] | None = None

    def quantile(self, levels: Array) -> Array:
        """The points below which the law has the masses `levels`."""
        if self.inverse is not None:
            return np.clip(self.inverse(levels), self.low, self.high)
        left, width = np.full(np.shape(levels), self.low), self.high - self.low
        for _ in range(52):  # One halving for each bit of a float.
            width /= 2
            left = np.where(self.cdf(left + width) < levels, left + width, left)
        return left + width

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Independent points."""
        return self.quantile(rng.random(n))

    def masses(self, edges: Array) -> Array:
        """The mass between each two edges; the end cells take what lies beyond them."""
        inner = np.maximum.accumulate(np.clip(self.cdf(edges[1:-1]), 0, 1))
        return np.diff(np.concatenate([[0.0], inner, [1.0]]))

    @cached_property
    def width(self) -> float:
        """The scale of the narrowest bump: the deviation of a Gaussian with the same peak."""
        tenths = self.quantile(np.linspace(0.05, 0.95, 10))
        # A Gaussian's peak is 1 / sqrt(2 pi) = 0.398 over its deviation.
        return float(0.398 * np.diff(tenths).min() / 0.1)

    def _ruler(self, count: int) -> tuple[Array, Array]:
        """Points, and at each the share of `graded_cells` that lies below it."""
        level = np.linspace(0, 1, count)[1:-1]
        mass = np.clip(graded(level), 1e-14, 1 - 1e-14)
        known = np.maximum.accumulate(self.quantile(mass))
        even = np.linspace(known[0], known[-1], 2000)
        x = np.union1d(known, even[1:-1])
        roots = np.cumsum(np.cbrt(np.abs(np.diff(self.cdf(x))) * np.diff(x) ** 2))
        # A heavy tail must not take all the cells.
        share = 0.5 if known[-1] - known[0] < 1e3 * self.width else 0.0
        return x, share * np.append(0, roots / roots[-1]) + (1 - share) * np.interp(x, known, level)

    @cached_property
    def _usual_ruler(self) -> tuple[Array, Array]:
        return self._ruler(_RULER)

    def graded_shares(self, x: Array) -> Array:
        """The share of `graded_cells` that lies below each point."""
        return np.interp(x, *self._usual_ruler)

    def graded_cells(self, count: int) -> tuple[Array, Array]:
        """Edges and masses of cells that resolve the bulk, the tails and any gaps between bumps.

        Half the cells follow the cube root of the density, which is best for W2 now. Half follow
        fixed graded masses, which are best for the Gaussian tails that diffusion makes later.
        """
        x, place = self._usual_ruler if 2 * count <= _RULER else self._ruler(2 * count)
        edges = np.interp(np.linspace(0, 1, count + 1), place, x)
        masses = self.masses(edges)
        if count > 1:
            # A tail may be endless. Its cell gets the width that keeps its mean, near enough.
            tails = np.array([masses[0], masses[-1]])[:, None] * _TAIL_LEVELS
            means = self.quantile(np.array([tails[0], 1 - tails[1]])) @ _TAIL_WEIGHTS
            ends = 2 * means - edges[[1, -2]]
            # An end that lands within 0.3 of a cell from a wall is meant to be on it.
            walls = np.abs(ends - [self.low, self.high]) < 0.3 * np.abs(ends - edges[[1, -2]])
            ends = np.where(walls, [self.low, self.high], ends)
            edges[[0, -1]] = np.clip(ends, self.low, self.high)
        kept = (masses > 0) & (np.diff(edges) > 0)
        return np.append(edges[:-1][kept], edges[-1]), masses[kept] / masses[kept].sum()

    def nodes(self, count: int) -> tuple[Array, Array]:
        """Quadrature points and weights: the law's own two-point Gauss rule in each graded cell."""
        masses = self.graded_cells((count + 1) // 2)[1]
        unit, shares = leggauss(8)
        levels = (np.cumsum(masses) - masses)[:, None] + masses[:, None] * (1 + unit) / 2
        x = self.quantile(np.clip(levels, 1e-16, 1 - 1e-16))
        mean = x @ shares / 2
        deviation = np.sqrt((x - mean[:, None]) ** 2 @ shares / 2) + 1e-100
        skew = ((x - mean[:, None]) / deviation[:, None]) ** 3 @ shares / 4
        root = np.sqrt(1 + skew * skew)
        points = (mean + deviation * np.array([skew - root, skew + root])).T.ravel()
        weights = (masses * np.array([root + skew, root - skew]) / (2 * root)).T.ravel()
        if len(points) > count:
            points, weights = np.append(points[:-2], mean[-1]), np.append(weights[:-2], masses[-1])
        return np.clip(points, self.low, self.high), weights


Start = Atoms | Line | Sampler


def draw(start: Start, n: int, rng: np.random.Generator) -> Array:
    """Independent points of any start."""
    if isinstance(start, Atoms):
        return rng.choice(start.points, n, p=start.weights)
    return start.draw(n, rng)


def angle_law(dim: float) -> Line:
    """The angle between a uniform unit vector in R^dim and a fixed axis."""
    from scipy.special import betainc, betaincinv, betaln

    a = (dim - 1) / 2
    return Line(
        lambda x: betainc(a, a, np.sin(x / 2) ** 2),
        0.0,
        np.pi,
        lambda u: by_blocks(lambda _, part: 2 * np.arcsin(np.sqrt(betaincinv(a, a, part))), u),
        density=lambda x: np.sin(x) ** (dim - 2) * np.exp(-betaln(a, 0.5)),
    )


def uniform_directions(n: int, dim: int, rng: np.random.Generator) -> Array:
    """Uniform unit vectors."""
    w = rng.standard_normal((n, dim))
    return w / np.linalg.norm(w, axis=1, keepdims=True)


def report_outside(mass: float, space: Space, allowed: float = 1e-2) -> None:
    """Refuse a start with more than the `allowed` mass outside, and warn of less."""
    what = "interval" if space.size == 1 else "space"
    message = f"The start has {100 * mass:.3g}% of its mass outside {space}."
    if mass > allowed:
        raise ValueError(f"{message} Widen the {what}, or use a start that lies inside it.")
    if mass > 1e-4:
        warn(f"{message} The rest is rescaled. Widen the {what} to keep it all.")


def checked_density(values: Array, points: Array) -> Array:
    """The values of a user's initial density at some points."""
    bad = ~np.isfinite(values) | (values < -1e-12 * np.abs(values).max())
    if bad.any():
        raise ValueError(
            f"The initial density is {values[bad][0]:g} at {points[bad][0]}. "
            "It must be finite and not negative."
        )
    if not values.any():
        raise ValueError("The initial density is zero wherever it was tried. Check its place.")
    return np.maximum(values, 0)
