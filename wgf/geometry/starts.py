"""Users' starts (scipy.stats laws, density functions, measures) as laws on a space."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.functions import digest, elementwise
from wgf.geometry import grid_starts
from wgf.geometry.grid import Grid
from wgf.geometry.grid_laws import GridLaw, integrated_law, product_law
from wgf.geometry.grid_starts import on_many_points
from wgf.geometry.importance import Resampler
from wgf.geometry.laws import Line, Sampler, Start, checked_density, report_outside
from wgf.geometry.lookup import density_of
from wgf.geometry.measures import Atoms, Cells, Measure, trusted_atoms
from wgf.geometry.mesh import Edges, cell_means, centres
from wgf.geometry.products import Biased, Cylinder, unscaled
from wgf.geometry.rectangles import Box, Torus
from wgf.geometry.scipy_laws import as_frozen
from wgf.geometry.space import Space
from wgf.geometry.spaces import Ball
from wgf.scans.survey import SCAN_POINTS, is_plain

_GAUSS = np.polynomial.legendre.leggauss(5)
_SCAN_CELLS = 16_384


def as_start(initial: Any, space: Space) -> Start:
    """Check a user's start against the space."""
    initial = initial.law() if isinstance(initial, Measure) else as_frozen(initial)
    if isinstance(initial, Atoms):
        if space.size == 1:
            low, high = space.walls
            slack = 1e-6 * min(high - low, 1e6)
            outside = (initial.points < low - slack) | (initial.points > high + slack)
            report_outside(float(np.sum(initial.weights @ outside)), space, allowed=0.0)
        return trusted_atoms(*initial.on(space).nodes(), space)
    if isinstance(initial, Cells) and space.size == 1:
        return restricted(_from_cells(initial), space)
    if isinstance(initial, Grid) and space.size == initial.coordinates and space.axes:
        return grid_starts.from_grid(initial, space)
    if hasattr(initial, "rvs"):
        if hasattr(initial, "pmf"):
            raise ValueError("initial is a discrete law. Give it as wgf.Atoms(points, weights).")
        if space.size > 1 and space.is_bounded and hasattr(initial, "ppf"):
            return _in_each_coordinate(initial, space)
        if space.is_box and hasattr(initial, "pdf"):
            return _from_joint_law(initial, space)
        if space.size > 1:
            return _from_draws(initial, space)
        return restricted(_from_stats(initial, space), space)
    if callable(initial):
        if space.is_box:
            return _from_joint_density(initial, space)
        if space.size > 1:
            return _resampled(initial, space)
        return _from_density(initial, space)
    raise TypeError(
        f"initial must be a frozen scipy.stats law, a density function or a measure on {space}, "
        f"but it is a {type(initial).__name__}. Wrap an array of points as wgf.Atoms(points)."
    )


def mass_of(initial: Any, start: Start, space: Space) -> float:
    """The integral of a user's start, whose law is `start`."""
    if isinstance(initial, Measure):
        return initial.mass
    if hasattr(as_frozen(initial), "rvs"):
        return 1.0
    if (total := getattr(start, "total", None)) is None:
        raise ValueError(
            f'mass="initial" needs an integral of the start over {space}, which is only sampled '
            "there. Give the mass as a number."
        )
    return float(f"{total():.10g}")  # The integral has no more digits, so a round mass stays so.


def masses_on(start: Start, space: Space, count: int) -> tuple[Edges, Array] | None:
    """About so many even cells of a bounded space and their masses, if the start has a density."""
    if not (space.is_bounded and isinstance(start, Line | GridLaw)):
        return None
    counts = [round(count ** (1 / space.size)) + 1] * space.size
    edges = tuple(map(np.linspace, *space.corners, counts))
    return edges, start.masses(edges[0] if isinstance(start, Line) else edges)  # type: ignore[arg-type]


def has_a_jump(start: Start, space: Space) -> bool:
    """Whether int |grad rho|^2 grows without bound as the cells shrink. A given grid is kept."""
    found = [masses_on(start, space, 4096 * k**space.size) for k in (1, 4)]
    if getattr(start, "grid", None) or not (found[0] and found[1]):
        return False
    squares = [
        sum(np.sum(np.diff(m, axis=k) ** 2) for k in range(m.ndim)) * m.size * len(m) ** 2
        for _, m in (found[0], found[1])
    ]
    return bool(squares[1] > 2.5 * squares[0] + 1e-3)


def describe(start: Start) -> Any:
    """Plain values that tell one start from another."""
    if isinstance(start, Atoms):
        return {"atoms": len(start.weights), "digest": digest(start.points, start.weights)}
    return {"draws": list(_first_draws(start))}


@lru_cache(2)
def _first_draws(law: Line | Sampler) -> tuple[float, ...]:
    """A large table takes a while to draw from, and each run asks."""
    values = law.draw(4, np.random.default_rng(0))
    return tuple(float(f"{v:.9g}") for v in values.reshape(4, -1)[:, :2].ravel())


def _from_cells(cells: Cells) -> Line:
    edges, levels = cells.edges, np.append(0, np.cumsum(cells.masses))
    held = np.flatnonzero(cells.masses)
    cdf, density = lambda x: np.interp(x, edges, levels), density_of(cells, smooth=False)
    return Line(cdf, edges[held[0]], edges[held[-1] + 1], density=density)


def _from_stats(law: Any, space: Space) -> Line:
    if not hasattr(law, "ppf"):
        raise ValueError(f"{space} needs a law of one variable, such as scipy.stats.norm(0, 1).")
    if np.ndim(median := law.ppf(0.5)) or not np.isfinite(median):
        raise ValueError(
            f"initial has the median {median}. Give the law one valid value for each parameter, "
            "with a positive scale; for a single point use wgf.Atoms([x])."
        )
    low, high = law.support()
    if not np.isfinite([low, high]).all():
        low, high = np.where(np.isfinite([low, high]), [low, high], law.ppf([1e-15, 1 - 1e-15]))
    return Line(law.cdf, float(low), float(high), law.ppf, density=getattr(law, "pdf", None))


def restricted(law: Line, space: Space) -> Line:
    """The law wrapped round the circle, or conditioned on the interval."""
    density = law.density
    if period := space.period:
        first, last = max(law.low // period, -200), min(law.high // period, 200)
        starts = period * np.arange(first, last + 1)
        # SciPy's von Mises distribution function keeps rising from turn to turn.
        bounded = lambda x: np.clip(law.cdf(x), 0, 1).sum(-1)
        before, after = bounded(starts), bounded(starts + period)
        wrapped = lambda x: (bounded(x[..., None] + starts) - before) / (after - before)
        return Line(wrapped, 0, period, density=density and _wrapped(density, starts, period))
    low, high = max(law.low, space.walls[0]), min(law.high, space.walls[1])
    below, within = np.diff(np.clip(law.cdf(np.array([low, max(low, high)])), 0, 1), prepend=0)
    report_outside(1 - within, space)
    inverse = law.inverse
    return Line(
        lambda x: np.clip((law.cdf(x) - below) / within, 0, 1),
        low,
        high,
        None if inverse is None else lambda u: inverse(below + within * u),
        density=density and (lambda x: density(x) / within),
    )


def _wrapped(density: Callable[[Array], Array], starts: Array, period: float) -> Any:
    """The sum over these turns and the next ones, unless the density is periodic already."""
    shifts = np.append(starts, [starts[0] - period, starts[-1] + period])

    def wrapped(x: Array) -> Array:
        turns = np.array([density(x + shift) for shift in shifts])
        return turns[0] if np.allclose(turns, turns[0], 1e-6, 0) else turns.sum(0)

    return wrapped


def _from_density(function: Callable[..., Any], space: Space) -> Line:
    low, high = space.ends
    bounded = space.is_bounded_line
    scan = np.linspace(low, high, _SCAN_CELLS + 1) if bounded else np.sinh(np.arange(-9, 9, 1e-3))
    scan = scan[(low <= scan) & (scan <= high)]
    density = elementwise(function, scan[1000:-1000:2000])
    if bounded and not is_plain(density, low, high):
        scan = np.linspace(low, high, 2 * SCAN_POINTS + 1)

    def integrals(left: Array, right: Array) -> Array:
        half = (right - left) / 2
        return half * (density((left + half)[..., None] + half[..., None] * _GAUSS[0]) @ _GAUSS[1])

    centres = (scan[1:] + scan[:-1]) / 2
    values = checked_density(density(centres), centres)
    held = np.flatnonzero(values > 1e-18 * values.max())
    edges = np.linspace(scan[max(held[0] - 1, 0)], scan[min(held[-1] + 2, len(values))], len(scan))
    masses = checked_density(integrals(edges[:-1], edges[1:]), edges[:-1])
    total = masses.sum()
    if bounded and total < 0.99 and not space.period and _is_a_pdf(function):
        report_outside(1 - total, space)
    levels, widths = np.append(0, np.cumsum(masses)) / total, np.diff(edges)
    # Within a cell the density is taken as linear, and never negative.
    slopes = np.clip(np.gradient(masses), -2 * masses, 2 * masses) / total

    def cdf(x: Array) -> Array:
        place = np.clip((x - edges[0]) / widths[0], 0, len(masses))
        cell = np.minimum(place.astype(np.int64), len(masses) - 1)
        s = place - cell
        return levels[cell] + s * (masses[cell] / total + slopes[cell] * (s - 1) / 2)

    law = Line(cdf, edges[0], edges[-1], density=lambda x: density(x) / total)
    return replace(law, total=lambda: total)


def _is_a_pdf(function: Any) -> bool:
    """Whether it is the density of a scipy.stats law, whose total is known to be 1."""
    law = getattr(function, "__self__", None)
    return hasattr(law, "cdf") and function.__name__ == "pdf"


def _in_each_coordinate(law: Any, space: Space) -> Sampler:
    """A law of one variable along each axis of a box or a torus."""
    sides = [Torus(a.high) if a.periodic else Box((a.low, a.high)) for a in space.axes or ()]
    lines = [restricted(_from_stats(law, side), side) for side in sides]
    return product_law(*lines)


def _from_joint_law(law: Any, space: Space) -> Sampler:
    if space.size == 2:
        return grid_starts.from_joint_law(law, space)
    sampler = _from_draws(law, space)
    return integrated_law(sampler, grid_starts.wrapped_density(law, space)[0])


def _from_joint_density(function: Callable[..., Any], space: Space) -> Sampler:
    if space.size == 2:
        return grid_starts.from_density(function, space)
    probes = centres(tuple(np.linspace(low, high, 9) for low, high in space.corners.T))
    density = on_many_points(function, probes)[0]
    edges = tuple(np.linspace(low, high, 65) for low, high in space.corners.T)
    total = lambda: space.volume * float(cell_means(density, edges).mean())
    return replace(integrated_law(_resampled(function, space), density), total=total)


def _from_draws(law: Any, space: Space) -> Sampler:
    """A law of one variable fills each coordinate. On a sphere, draws are scaled to length 1."""
    size = space.size

    def raw(n: int, rng: np.random.Generator) -> Array:
        x = np.asarray(law.rvs(size=(n, size) if hasattr(law, "ppf") else n, random_state=rng))
        if x.size != n * size:
            raise ValueError(f"initial has {x.size // n} coordinates, but {space} has {size}.")
        return x.reshape(n, size).astype(float)

    def draw(n: int, rng: np.random.Generator) -> Array:
        return space.checked(space.retract(raw(n, rng)), "initial's draws")

    def within_a_ball(n: int, rng: np.random.Generator) -> Array:
        x = raw(n + n // 20 + 20, rng)
        kept = x[(space.retract(x) == x).all(1)]
        return kept[:n] if len(kept) >= n else within_a_ball(n, rng)

    if isinstance(space, Box | Ball):
        x = raw(1000, np.random.default_rng(0))
        report_outside(float(np.mean((space.retract(x) != x).any(1))), space)
    draw(2, np.random.default_rng(0))
    return Sampler(within_a_ball if isinstance(space, Ball) else draw)


def _resampled(density: Callable[..., Any], space: Space) -> Sampler:
    """A density function in several dimensions, which is drawn from by importance resampling."""
    if isinstance(unscaled(space), Cylinder | Biased):
        raise ValueError("Give this network's start as a scipy.stats law, wgf.Atoms or a dict.")
    return Sampler(Resampler(density, space))
