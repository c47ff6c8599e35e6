"""Functions whose values are noisy, as they are when computed in single precision.

Short differences and tables of high degree magnify that noise until the gradient is lost. So it
is measured, from high differences along a short path (Moré and Wild, SIAM J. Sci. Comput. 33,
2011), and the function is then differenced over long steps, or fitted by least squares.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.geometry.domain import confined
from wgf.geometry.space import Space, per_point, row_dots

Function = Callable[[Array], Array]
_SINGLE = float(np.finfo(np.float32).eps)
#: Noise below the first share of the values is harmless to differences, and below the second to
#: tables. Above the third it is taken for the function's own roughness.
_FAINT, _SLIGHT, _ROUGH = 1e-13, 1e-9, 1e-4


class Noise(NamedTuple):
    """Values are off by up to `floor` plus a `share` of their size. `length` is a typical one."""

    floor: float
    share: float
    length: float

    def bound(self, values: Array, response: Array | float = 0.0) -> Array:
        """`response` is x f'(x), by which the rounding of the argument counts."""
        return self.floor + self.share * (np.abs(values) + np.abs(response))


def allowance(noise: Noise | None, values: Array) -> float:
    """How far two computations of any of these values may differ by noise."""
    return (
        0.0 if noise is None else 8 * float(noise.bound(values[np.isfinite(values)]).max(initial=0))
    )


def noise_of(f: Function, space: Space, probes: Array) -> Noise | None:
    """The noise of a function of an array of points, if it shows at a quarter of the probes."""
    toward = space.log(probes, np.roll(probes, 1, axis=0))
    lengths = np.sqrt(row_dots(toward, toward)) + 1e-300
    length = float(max(np.median(lengths), np.abs(probes).mean() / 4))
    steps, count = toward * per_point(1.13e-5 * length / lengths, toward), 48
    x = np.concatenate([space.exp(probes, k * steps) for k in range(count)])
    with np.errstate(all="ignore"):
        values = f(confined(space, x)).reshape(count, -1)
        values = values[:, np.isfinite(values).all(0) & (np.ptp(values, axis=0) > 0)]
        single = np.array_equal(values, values.astype(np.float32))
    # Noise is the same at every order. A smooth function's differences fall, and a kink's are few.
    low, high = (
        np.median(np.abs(np.diff(values, k, axis=0)), axis=0) / math.comb(2 * k, k) ** 0.5
        for k in (4, 8)
    )
    sizes = np.abs(values).max(0) + np.ptp(values, axis=0) / (1.13e-5 * count)
    levels = np.maximum(high * (high > low / 3), single * _SINGLE / 8 * np.abs(values[0]))
    noisy = (levels > _FAINT * sizes) & (levels < _ROUGH * sizes)
    if 4 * noisy.sum() < len(probes):
        return None
    share = min(_SINGLE, 30 * float(np.max(levels[noisy] / sizes[noisy])))
    return Noise(5 * float(np.median(levels[noisy])), share, length)


def spoils_tables(noise: Noise | None) -> bool:
    """Whether a table must be made from `denoised` values."""
    return noise is not None and noise.share > 30 * _SLIGHT


def denoised(
    f: Function,
    noise: Noise | None,
    low: float,
    high: float,
    rounded: bool = True,
    periodic: bool = False,
) -> Function:
    """A function of one variable as the smoothest quintic spline within its noise.

    That is larger far from 0 if the variable itself is `rounded`, and not its exponential.
    """
    from scipy.interpolate import BSpline, splrep

    if noise is None or not spoils_tables(noise):
        return f
    x = np.linspace(low, high, 2**15 + 1)
    with np.errstate(all="ignore"):
        values = f(x)
    if not np.isfinite(values).all():
        return f
    response = np.maximum(np.abs(x) * rounded, noise.length) * np.gradient(values, x)
    weights = 4 / noise.bound(values, response)  # A deviation is well below the bound.
    knots, _, failure, _ = splrep(x, values, weights, k=5, s=len(x), per=periodic, full_output=True)
    return BSpline(*knots) if failure <= 3 else f
