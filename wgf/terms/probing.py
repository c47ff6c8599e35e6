"""Checks on users' functions, made at a few probe points when a problem is built."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.functions import elementwise
from wgf.geometry.domain import confined
from wgf.geometry.laws import Start
from wgf.geometry.measures import Atoms
from wgf.geometry.space import Space, per_point, row_dots
from wgf.kernels.noise import Noise, allowance, denoised
from wgf.numerics.piecewise import tabulate


def probe_points(space: Space, start: Start) -> Array:
    """A few distinct points: across a bounded line, and around the start otherwise."""
    rng, count = np.random.default_rng(0), 12
    if space.is_bounded_line:
        low, high = space.ends
        return low + (high - low) * (rng.permutation(count) + rng.uniform(0.1, 0.9, count)) / count
    if isinstance(start, Atoms):
        x = start.points[rng.integers(len(start.points), size=count)]
        return confined(space, x + 0.1 * (np.abs(x).mean() or 1.0) * rng.standard_normal(x.shape))
    return space.wrap(start.draw(count, rng))


def require_function(name: str, function: Any, optional: bool = False) -> None:
    """Refuse what cannot be called."""
    if not callable(function) and not (optional and function is None):
        raise TypeError(
            f"{name} must be a function{' or None' * optional}, but it is {function!r}."
        )


def require_takes_points(call: str, function: Any, points: Array) -> None:
    """Say how a function is called, if that is what it trips on. It gets each of `points`."""
    try:
        with np.errstate(all="ignore"):
            elementwise(function, *points[:, None]) if points.ndim == 1 else function(*points)
    except (TypeError, IndexError) as error:
        kind = "a number" if points.ndim == 1 else f"one vector of length {points.shape[1]}"
        subject = "x is" if len(points) == 1 else "each of x and y is"
        raise TypeError(
            f"{call[0]} is called as {call}, where {subject} {kind}, and that fails: {error}"
        ) from error


def require_numbers(name: str, values: Any, points: Array) -> Array:
    """One finite number for each point."""
    values = np.array(values, dtype=float)
    if values.shape != (len(points),):
        raise ValueError(
            f"{name} must return one number for a point, but for {len(points)} points it gave "
            f"shape {values.shape}. Sum over the coordinates."
        )
    if not np.isfinite(values).all():
        k = np.isfinite(values).argmin()
        raise ValueError(f"{name} is {values[k]} at {points[k]}. It must be finite.")
    return values


def require_periodic(
    name: str, f: Callable[[Array], Array], space: Space, probes: Array, noise: Noise | None = None
) -> None:
    """On a circle or a torus, refuse a function of an array of points that does not close up."""
    for k, axis in enumerate(space.axes or ()):
        if not axis.periodic:
            continue
        ends = np.repeat(probes[None, : 1 if space.size == 1 else 4], 2, axis=0)
        ends.reshape(2, -1, space.size)[:, :, k] = [[axis.low], [np.nextafter(axis.high, 0)]]
        first, last = f(np.concatenate(ends)).reshape(2, -1)
        with np.errstate(invalid="ignore"):
            values = f(probes)
            allowed = 1e-9 * np.abs(values).max() + 1e-14 + 8 * allowance(noise, values)
            gaps = np.abs(last - first) > allowed
        if gaps.any():
            raise ValueError(
                f"On {space}, {name} must have period {axis.high:.6g}, but it is "
                f"{first[gaps][0]:.6g} at one end and {last[gaps][0]:.6g} at the other. Write it "
                f"with sines and cosines, or use {'an Interval' if space.size == 1 else 'a Box'}."
            )


def require_gradient(
    label: str, name: str, given: Any, found: Array, points: Array, space: Space, noisy: bool
) -> None:
    """Refuse a `given` gradient of `name` that is 1e-5 from the one `found`, or 1e-3 if `noisy`."""
    given = np.array(given, dtype=float)
    if given.shape != points.shape:
        raise ValueError(
            f"{label} must return the shape of a point, {points.shape[1:]}, for each point, "
            f"but for {len(points)} points it gave {given.shape}."
        )
    error = space.tangent(points, given - found)
    sizes = np.sqrt(row_dots(found, found))
    error /= per_point(sizes + np.median(sizes) + 1e-3, points)
    if not (wrong := row_dots(error, error)).max() < (1e-6 if noisy else 1e-10):
        k = wrong.argmax()
        raise ValueError(
            f"{label} is {given[k]} at {points[k]}, but the gradient of {name} there is "
            f"{found[k]}. Correct it, or leave it out."
        )


def is_smooth(
    name: str, f: Callable[[Array], Array], space: Space, probes: Array, noise: Noise | None = None
) -> bool:
    """Whether a function of an array of points has no kink, along a path through the probes.

    The path is the whole of a bounded line. A function that jumps on it is refused.
    """
    if space.size == 1:
        ends = space.ends if space.is_bounded_line else (probes.min(), probes.max())
        path = lambda s: s
    else:  # It passes through the first probe, where a pair's kink would be.
        ends, toward = (-0.3, 1.0), space.log(probes[:1], probes[1:2])
        path = lambda s: space.exp(np.repeat(probes[:1], len(s), 0), s[:, None] * toward)
    with np.errstate(all="ignore"):
        along = denoised(lambda s: f(confined(space, path(s))), noise, ends[0], ends[1])
        table = tabulate(along, np.linspace(ends[0], ends[1], 33), name)
    if len(jumps := table.jumps):
        raise ValueError(
            f"{name} jumps or is infinite at {path(jumps[:1])[0]}, so it has no gradient there. "
            "Smooth it."
        )
    return not len(table.kinks)
