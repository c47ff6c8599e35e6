"""A function W of the distance: how it behaves at 0, and its tables."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.polynomial.chebyshev import Chebyshev, chebpts2
from numpy.polynomial.legendre import leggauss

from wgf._base.checks import Array
from wgf.geometry.spaces import Interval
from wgf.kernels.noise import Noise, denoised, noise_of, spoils_tables
from wgf.kernels.octaves import OctaveTable

Function = Callable[[Array], Array]
#: Powers that differ by less than this are the same.
_ROUNDING = 1e-3
#: Shares of the longest distance, at which W is tried.
_PROBES = np.geomspace(3e-3, 0.93, 12)
#: The log of the least share at which a noisy W is smoothed.
_LOWEST = -18.5


def graded_rule(panels: int = 40, nodes: int = 8) -> tuple[Array, Array]:
    """Gauss nodes and weights on [0, 1], in panels that shrink fourfold toward 0."""
    edges, (x, w) = np.append(0, 0.25 ** np.arange(panels - 1.0, -1, -1)), leggauss(nodes)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + x)).ravel(), (half * w).ravel()


def _continued(W: Function, reach: float, bits: int) -> Function:
    """W up to `reach`, and then the quintic of its last panel, which the table needs whole."""
    span = reach**2 * np.array([1 - 2.0**-bits, 1])
    s = np.interp(chebpts2(6), [-1, 1], span)
    with np.errstate(all="ignore"):
        quintic = Chebyshev.fit(s, np.nan_to_num(W(np.minimum(np.sqrt(s), reach))), 5)

    def continued(r: Array) -> Array:
        values, inside = quintic(np.minimum(r * r, span[1] + 2 * np.ptp(span))), r <= reach
        values[inside] = W(r[inside])
        return values

    return continued


def _denoised(W: Function, noise: Noise, reach: float) -> Function:
    """A noisy W, smoothed in log r from 1e-8 of the `reach`, so that it may be singular."""
    along = lambda s: W(reach * np.exp(s))
    smooth = denoised(along, noise._replace(length=1.0), _LOWEST, 0.0, rounded=False)
    with np.errstate(all="ignore"):
        nearest, near = W(reach * np.array([1e-30, 1e-20]))
        lowest = _LOWEST if abs(nearest - near) <= noise.bound(near) < np.inf else -np.inf

    def function(r: Array) -> Array:
        s = np.maximum(np.log(r / reach), lowest)
        return np.piecewise(s, [(s >= _LOWEST) & (s <= 0)], [smooth, along])

    return function


class Profile:
    """W = `level` + `rise`, for distances up to `reach`. If `bounded`, it is not called beyond.

    Attributes
    ----------
    level
        W(0), or 0 if that is infinite. Without it the rise keeps its digits near 0.
    power, attractive
        Near 0, W'(r) goes as r^(power - 1), and is positive if W attracts.
    singular
        Whether W(0) is infinite. An atom then leaves out its own pair.
    error
        The table's largest error, over the size of W. It is above 1e-8 at a kink.
    """

    def __init__(
        self,
        rise: Function,
        level: float,
        power: float,
        attractive: bool,
        reach: float,
        bounded: bool = False,
    ) -> None:
        self.level, self.power, self.attractive = level, power, attractive
        self.singular, self.reach = power < _ROUNDING, reach
        for bits in (5, 9):
            self.rise = _continued(rise, reach, bits) if bounded else rise
            self.table = OctaveTable(self.rise, bits)
            r = self.table.between_nodes
            r = r[(1e-9 * reach < r) & (r < reach * (1 - 2.0**-bits))]
            with np.errstate(all="ignore"):
                values = rise(r)
                sizes = np.abs(values) + np.abs(values[r > 1e-2 * reach]).max() + 1e-300
                errors = np.nan_to_num(np.abs(self.table(r)[0] - values) / sizes, nan=np.inf)
            self.error, self.worst = float(errors.max()), float(r[errors.argmax()])
            if self.error < 1e-11:
                break

    @classmethod
    def of(cls, W: Function, reach: float, bounded: bool = False) -> "Profile":
        """From a user's W. Where its rise is lost in round-off, a power law stands in for it."""
        reach *= 1 - 2e-15 * bounded  # The user's own longest distance may round the other way.
        noise = noise_of(W, Interval(0, reach), reach * _PROBES)
        if noisy := noise and spoils_tables(noise):
            W = _denoised(W, noise, reach * (1 if bounded else 64))
        r = reach * 0.5 ** np.arange(2.0, 56)
        with np.errstate(all="ignore"):
            values, (nearest, near) = W(r), W(np.array([1e-120, 1e-80]))
            steps = values[:-1] - values[1:]
            clean = np.flatnonzero(np.abs(steps) > (1e-4 if noisy else 1e-6) * np.abs(values[1:]))
            k = max(int(clean.max(initial=0)), 1)
            power = float(np.log2(steps[k - 1] / steps[k])) if len(clean) else 2.0
        power = power if np.isfinite(power) else 2.0  # W is flat near 0.
        power = float(np.round(power)) if abs(power - np.round(power)) < 0.02 else power
        attractive = bool(steps[k] > 0)
        if np.isinf(near) or not abs(nearest - near) <= 1e-9 * np.abs(values).max():
            return cls(W, 0.0, min(power, 0.0), attractive, reach, bounded)
        last = values[k] - nearest

        def rise(x: Array) -> Array:
            return np.where(x < r[k], last * (x / r[k]) ** power, W(x) - nearest)

        return cls(rise, float(nearest), max(power, 2 * _ROUNDING), attractive, reach, bounded)

    @property
    def steep(self) -> bool:
        """Whether the force is infinite at 0."""
        return self.power < 1 - _ROUNDING

    @property
    def kinked(self) -> bool:
        """Whether the force jumps at 0."""
        return abs(self.power - 1) <= _ROUNDING

    @cached_property
    def twice_integrated(self) -> OctaveTable:
        """G, with G'' = rise and G(0) = G'(0) = 0."""
        u, weights = graded_rule()

        def G(r: Array) -> Array:
            return r * r * sum((1 - x) * w * self.rise(r * x) for x, w in zip(u, weights))

        return OctaveTable(G)

    def mollified(self, radius: float) -> "Profile":
        """For a singular W on a line: finite, and still positive definite if it was.

        W(sqrt(r^2 + radius^2)) is that, but lowers a density's energy by radius^(1 + power). The
        same at twice the radius takes that out again, and leaves an error of radius^2.
        """
        at, share = lambda r, size: self.rise(np.hypot(r, size)), 2 ** (1 + self.power)
        rise = lambda r: (share * at(r, radius) - at(r, 2 * radius)) / (share - 1)
        level = float(rise(np.zeros(1))[0])
        return Profile(lambda r: rise(r) - level, level, 2.0, self.attractive, self.reach)

    def softened(self, radius: float, dim: int) -> "Profile":
        """With a cubic in r^2 inside the radius, so that the force is finite.

        The cubic joins W with two derivatives and has the same mean over the ball in `dim`
        dimensions. The energy of a smooth density then changes only by radius^(dim + 2 + power).
        """
        near = radius * np.sqrt(1 + np.array([0, -1e-3, 1e-3]))
        values, slopes = self.table(near)
        slopes *= radius**2 / (2 * near)  # In the variable x = (r / radius)^2 - 1.
        taylor = np.polynomial.Polynomial([values[0], slopes[0], (slopes[2] - slopes[1]) / 4e-3])
        u, weights = graded_rule()
        weights, x = weights * u ** (dim - 1), u * u - 1
        cubic = weights @ (self.rise(radius * u) - taylor(x)) / (weights @ x**3)
        inside = taylor + np.polynomial.Polynomial([0, 0, 0, cubic])
        rise = lambda r: np.where(r < radius, inside((r / radius) ** 2 - 1), self.rise(r))
        return Profile(rise, self.level, 2.0, self.attractive, self.reach)
