"""Users' starts on a ball or a sphere that depend on the radius, or the angle, alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.grid_starts import on_many_points
from wgf.geometry.laws import Line
from wgf.geometry.meridians import Meridian
from wgf.geometry.scipy_laws import as_frozen

LogDensity = Callable[[Array], Array]


def symmetric_density(initial: Any, meridian: Meridian) -> LogDensity | None:
    """The log of a start's density at each coordinate, if it depends on nothing else."""
    initial, probes = as_frozen(initial), meridian.probes(40)[1]
    logs: LogDensity
    if type(initial).__name__.startswith("uniform_direction"):
        return np.zeros_like
    if hasattr(initial, "rvs") and hasattr(initial, "logpdf"):
        each = hasattr(initial, "ppf")  # A law of one variable fills each coordinate.
        logs, count = lambda x: initial.logpdf(x).sum(1) if each else initial.logpdf(x), 400
        drawn = np.asarray(initial.rvs(size=3, random_state=np.random.default_rng(0)))
        if not each and drawn.shape != (3, meridian.space.dim):
            return None
        if meridian.curved and (each or not np.allclose(np.linalg.norm(drawn, axis=1), 1)):
            return _along_rays(logs, meridian, float(np.sqrt(np.mean(drawn**2))))
    elif callable(initial):
        density, quick = on_many_points(initial, probes)
        logs, count = lambda x: np.log(np.asarray(density(x), float)), 4000 if quick else 400
    else:
        return None
    along = lambda s: logs(meridian.points(s))
    with np.errstate(all="ignore"):
        seen = np.isfinite(along(meridian.probes(count)[0])).any()
    return along if seen and meridian.holds(logs, count, 1e-6) else None


def _along_rays(logs: LogDensity, meridian: Meridian, size: float) -> LogDensity | None:
    """For a law whose draws are scaled to length 1, and have coordinates of about this `size`."""
    from scipy.interpolate import CubicSpline
    from scipy.special import logsumexp

    dim = meridian.space.dim
    if dim > _MOST_DIMENSIONS or not meridian.holds(lambda x: logs(size * dim**0.5 * x), 40, 1e-6):
        return None

    @cache
    def spline() -> LogDensity:
        lengths, angles = size * dim**0.5 * np.geomspace(1e-4, 30, 400), np.linspace(0, np.pi, 201)
        table = [
            logs(lengths[:, None] * x) + dim * np.log(lengths) for x in meridian.points(angles)
        ]
        return CubicSpline(angles, np.maximum(logsumexp(table, axis=1), -700))

    return lambda s: spline()(s)


#: Beyond these the length of a draw is too sharply peaked for that rule.
_MOST_DIMENSIONS = 300


def law_of_rings(
    logs: LogDensity,
    log_volume: LogDensity,
    meridian: Meridian,
    tabulate: Callable[[Callable[[Array], Array], Any], Any],
) -> Line:
    """The law of the coordinate. `tabulate` makes a law from a density on a line."""
    s = np.union1d(np.linspace(*meridian.line.ends, 1001)[1:-1], meridian.probes(400)[0])
    with np.errstate(all="ignore"):
        top = np.nanmax(logs(s) + log_volume(s))

    def density(x: Array) -> Array:
        with np.errstate(all="ignore"):
            flat = np.ravel(x)
            return np.exp(logs(flat) + log_volume(flat) - top).reshape(np.shape(x))

    law = tabulate(density, meridian.line)
    total = float(np.exp(top)) * (law.total() if law.total else 1.0)
    return replace(law, total=lambda: total)
