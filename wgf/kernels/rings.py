"""A function W of the chord, averaged over two rings of a ball or a sphere."""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel
from wgf._base.threads import spans
from wgf.geometry.meridians import Meridian
from wgf.geometry.space import dot
from wgf.kernels.base import Field, PairKernel
from wgf.kernels.profile import Profile

#: The table spans this much in each logarithm, in so many panels.
_SPAN, _PANELS = 14.0, 200


@kernel
def _looked_up(near: Array, far: Array, powers: Array, top: float) -> Array:
    """The mean of W, and its derivatives in the two chords, as three rows."""
    out, width = np.empty((3, len(near))), _SPAN / _PANELS
    for n in range(len(near)):
        longest = max(far[n], 1e-300)
        a = min(max(np.log(longest) - top + _SPAN, 0.0), _SPAN)
        b = min(max(np.log(abs(near[n]) / longest + 1e-300) + _SPAN, 0.0), _SPAN)
        i, j = min(int(a / width), _PANELS - 1), min(int(b / width), _PANELS - 1)
        x, y, value, in_a, in_b = a - i * width, b - j * width, 0.0, 0.0, 0.0
        for k in range(4):
            c = powers[i, j, k]
            in_a = in_a * x + value
            value = value * x + ((c[0] * y + c[1]) * y + c[2]) * y + c[3]
            in_b = in_b * x + (3 * c[0] * y + 2 * c[1]) * y + c[2]
        in_a, in_b = in_a * (a > 0), in_b * (b > 0)
        out[0, n], out[2, n] = value, (in_a - in_b) / longest
        out[1, n] = in_b / near[n] if b > 0 else 0.0
    return out


class RingTable(PairKernel):
    """Any W, as a spline in the logs of the longest chord and of the shortest over it.

    In those the mean is smooth, whatever W does at 0.
    """

    pairwise, smooth = True, False

    def __init__(self, W: Callable[[Array], Array], meridian: Meridian) -> None:
        from scipy.interpolate import CubicSpline

        self.meridian, logs = meridian, np.linspace(-_SPAN, 0, _PANELS + 1)
        far = meridian.reach * np.exp(logs)[:, None] * np.ones(len(logs))
        table = meridian.mean(W, far * np.exp(logs), far)
        powers = CubicSpline(logs, CubicSpline(logs, table, axis=1).c, axis=2).c
        self.powers = np.ascontiguousarray(powers.transpose(1, 3, 0, 2))
        self.magnitude = float(np.abs(table[-40:, -1]).max())

    def _read(self, points: Array, others: Array) -> Array:
        near, far = self.meridian.chords(points, others)
        found = _looked_up(near.ravel(), far.ravel(), self.powers, np.log(self.meridian.reach))
        return found.reshape(3, *near.shape)

    def matrix(self, points: Array, others: Array) -> Array:
        return self._read(points, others)[0]

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        at = sources if points is None else points
        psi, gradient = np.empty((2, len(at)))
        for rows in spans(len(at), 1 + 2**15 // len(sources)):
            mean, in_near, in_far = self._read(at[rows], sources)
            of_near, of_far = self.meridian.chord_slopes(at[rows], sources)
            psi[rows] = np.einsum("ij,j", mean, weights)
            gradient[rows] = np.einsum("ij,j", in_near * of_near + in_far * of_far, weights)
        return Field(dot(weights, psi) / 2 if points is None else np.nan, psi, gradient)


class Newtonian(PairKernel):
    """A harmonic W in a ball, whose mean is W(max(r, r')) by Newton's theorem. Sums cost a sort."""

    smooth = False

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.magnitude = float(np.abs(self._W(profile.reach * np.array([0.01, 0.5]))[0]).max())

    @staticmethod
    def fits(profile: Profile, dim: int) -> bool:
        """Whether r^(dim - 1) W'(r) is constant."""
        shares = np.geomspace(1e-3, 0.99, 200)
        flux = profile.table(profile.reach * shares)[1] * shares ** (dim - 1)
        return bool(profile.steep and np.ptp(flux) < 1e-6 * np.abs(flux).max())

    def _W(self, r: Array) -> tuple[Array, Array]:
        values, slopes = self.profile.table(np.maximum(r, 1e-9 * self.profile.reach))
        return values + self.profile.level, slopes

    def matrix(self, points: Array, others: Array) -> Array:
        return self._W(np.maximum.outer(points, others))[0]

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        at, order = sources if points is None else points, np.argsort(sources, kind="stable")
        radii, masses = sources[order], weights[order]
        within = np.append(0, np.cumsum(masses))
        beyond = np.append(np.cumsum((masses * self._W(radii)[0])[::-1])[::-1], 0)
        (W, slopes), low, high = self._W(at), *(radii.searchsorted(at, k) for k in _SIDES)
        psi = W * within[low] + beyond[low]
        gradient = slopes * (within[low] + within[high]) / 2  # A shell feels half of itself.
        return Field(dot(weights, psi) / 2 if points is None else np.nan, psi, gradient)


_SIDES: tuple = ("left", "right")
