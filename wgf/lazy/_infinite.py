"""The tangent kernel, or that of random features, at infinite width, for inputs of any norm.

By the Funk-Hecke formula, E[sigma'(<w, x>) sigma'(<w, x'>)] is the sum over l of
a_l(|x|) a_l(|x'|) Q_l(cosine), with a_l(r) = E[sigma'(r u) p_l(u)]. A kink makes that series
slow, so the product of the two jumping parts is taken out and computed as overlaps of caps.
"""

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf._base.jit import kernel
from wgf.lazy._kernel import Tiles, finite
from wgf.lazy._slopes import Slopes
from wgf.numerics.caps import cap_overlaps, hemispheres
from wgf.numerics.gegenbauer import polynomials
from wgf.numerics.harmonics import zonal_series

# Lengths of series to try, and the relative error at which each is enough.
_LEVELS = ((64, 1e-12), (256, 1e-12), (1024, 1e-8), (4096, 1e-7))
_WARN_ABOVE = 1e-4


class Polar:
    """Inputs as norms and directions. A zero row has direction 0 and a `nominal` norm."""

    def __init__(self, X: Array, nominal: float) -> None:
        self.nominal = nominal
        with np.errstate(over="ignore"):
            norms = np.sqrt(finite(np.einsum("ij,ij->i", X, X)))
        self.norms = np.where(norms > 0, norms, nominal)
        self.directions = X / self.norms[:, None]
        self._series: dict[tuple[int, int, int], tuple[Array, Array]] = {}

    def series(self, slopes: Slopes, rows: slice, count: int) -> tuple[Array, Array]:
        """`slopes` at these rows, and the largest relative norm left after each degree."""
        key = rows.start, rows.stop, count
        if key not in self._series:
            series = slopes(self.norms[rows], count)
            left = series[:, :1] - np.cumsum(series[:, 1:] ** 2, axis=1)
            total = series[0, 0] + 1e-12 * series[0, 0].max() + 1e-300
            share = (left / total).max(axis=-1)
            self._series[key] = series, np.sqrt(np.where(share > 1e-13, share, 0.0))
        return self._series[key]


class InfiniteTiles(Tiles):
    """Tiles of (<x, x'> / d) E[sigma'(<w, x>) sigma'(<w, x'>)], or of E[sigma sigma]."""

    def __init__(self, slopes: Slopes, left: Polar, right: Polar) -> None:
        self.slopes, self.left, self.right = slopes, left, right
        self._errors = [0.0]

    def __call__(self, rows: slice, columns: slice) -> Array:
        slopes, r, s = self.slopes, self.left.norms[rows], self.right.norms[columns]
        cosines = self.left.directions[rows] @ self.right.directions[columns].T
        # The angle is a square root of 1 - cosine, so round-off would part a row from itself.
        _snap(cosines, 1 - 2.3e-16 * (4 + slopes.dim**0.5 / 2))
        if slopes.rays is not None:  # The arc-cosine kernel of Cho and Saul (2009).
            (odd, even), sines = slopes.rays, np.sqrt(1 - cosines**2)
            mean = odd**2 * cosines + even**2 * 2 / np.pi * (sines + cosines * np.arcsin(cosines))
            return finite(mean * np.outer(r / slopes.dim, s))
        if slopes.straight:
            mean = self._jumps(cosines, r, s, slopes.base)
        else:
            mean = self._series(cosines, rows, columns)
        if slopes.tangent:
            _multiply(mean, cosines, r / slopes.dim, s)
        return finite(mean)

    def finish(self) -> None:
        if (error := max(self._errors)) > _WARN_ABOVE:
            largest = max(self.left.norms.max(), self.right.norms.max())
            warn(
                f"The kernel may be off by {error:.1g} of its size: the activation varies too fast "
                f"over inputs of norm up to {largest:.3g}. Scale them to a norm near sqrt(d) = "
                f"{self.slopes.dim**0.5:.3g}, or give the kernel a finite width."
            )

    def _jumps(self, cosines: Array, r: Array, s: Array, base: float) -> Array:
        """The mean product of base + the jumping part of sigma'."""
        kinks, heights = self.slopes.kinks, self.slopes.heights
        if not kinks.any():
            return hemispheres(cosines, base * (base + heights.sum()), heights.sum() ** 2)
        steps = [*zip(kinks, heights), *([(-np.inf, base)] if base else [])]
        mean = np.zeros_like(cosines)
        for kink, height in steps:
            for other, rise in steps:
                mean += height * rise * cap_overlaps(cosines, kink / r, other / s, self.slopes.dim)
        return mean

    def _series(self, cosines: Array, rows: slice, columns: slice) -> Array:
        slopes, r, s = self.slopes, self.left.norms[rows], self.right.norms[columns]
        same = cosines == 1
        if same.any():
            same &= np.abs(r[:, None] - s) <= 1e-14 * s
        closest = np.abs(cosines).max(where=~same, initial=0.0)
        for count, tolerance in _LEVELS:
            a, a_left = self.left.series(slopes, rows, count)
            b, b_left = self.right.series(slopes, columns, count)
            # Cauchy-Schwarz on the terms left out, times the largest |Q_l| among them.
            errors = a_left[-1] * b_left[-1]
            if len(slopes.kinks):
                # These terms oscillate, and their sum stays below a hundredth of the bound.
                errors += (a_left[1] * b_left[2] + a_left[2] * b_left[1]) / 100
            sizes = np.abs(polynomials(np.array([closest]), slopes.dim, 2 * count)[:, 0])
            errors *= np.maximum.accumulate(sizes[::-1])[::-1][1 : count + 1]
            if errors[-1] <= tolerance:
                break
        self._errors.append(errors[-1])
        terms = slice(1, 4 + int(np.argmax(errors <= max(errors[-1], 1e-14))))
        mean = zonal_series(cosines, a[0, terms], b[0, terms], slopes.dim)
        if len(slopes.kinks):
            mean -= zonal_series(cosines, a[1, terms], b[1, terms], slopes.dim)
            mean += self._jumps(cosines, r, s, 0.0)
        np.copyto(mean, a[0, 0][:, None], where=same)
        return mean


@kernel
def _snap(cosines: Array, limit: float) -> None:
    for i in range(len(cosines)):
        for j in range(cosines.shape[1]):
            t = cosines[i, j]
            cosines[i, j] = 1.0 if t > limit else -1.0 if t < -limit else t


@kernel
def _multiply(mean: Array, cosines: Array, left: Array, right: Array) -> None:
    for i in range(len(left)):
        for j in range(len(right)):
            mean[i, j] *= cosines[i, j] * left[i] * right[j]
