"""U(w, w') = E[sigma(<w, x>) sigma(<w', x>)] for Gaussian x, and the V that a teacher makes."""

from abc import abstractmethod

import numpy as np

from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf.geometry.spaces import row_dots
from wgf.potentials import tiles
from wgf.potentials.base import Field, OneBody, Potential, dot
from wgf.potentials.tiles import Kernel, Side
from wgf.special.activations import Activation
from wgf.special.radial import MOST_TERMS, RadialSeries

_TINY = 1e-100


def polar(w: Array) -> tuple[Array, Array]:
    """Norms and directions. The zero vector has a tiny norm and the direction 0."""
    r = np.maximum(np.sqrt(row_dots(w, w)), _TINY)
    return r, w / r[:, None]


class Interaction(Potential):
    """U alone. A subclass says how neurons enter the tiles, and how the sums become a field."""

    pairwise = True
    kernel: Kernel

    @abstractmethod
    def _side(self, w: Array, weights: Array) -> Side: ...

    @abstractmethod
    def _finish(self, w: Array, sums: Side, own: bool) -> tuple[Array, Array]:
        """Values and gradients. `own` says that the neurons were their own sources."""

    def _kernel(self, a: Side, b: Side) -> Kernel:
        return self.kernel

    def _pair(self, w: Array, others: Array, weights: Array) -> tuple[Side, Side]:
        return self._side(w, np.zeros(len(w))), self._side(others, weights)

    def V(self, points: Array) -> Array:
        return np.zeros(len(points))

    def U(self, points: Array, others: Array) -> Array:
        a, b = self._pair(points, others, np.zeros(len(others)))
        return self._kernel(a, b).matrix(a, b)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        if points is None:
            a = b = self._side(sources, weights)
        else:
            a, b = self._pair(points, sources, weights)
        self._kernel(a, b).gather(a, b)
        psi, gradient = self._finish(sources if points is None else points, a, points is None)
        return Field(dot(weights, psi) / 2 if points is None else np.nan, psi, gradient)


class OnSphere(Interaction):
    """Unit neurons, and the kernel between them."""

    def __init__(self, kernel: Kernel, at_one: float) -> None:
        self.kernel = kernel
        at_zero = 0.0 if kernel.odd else kernel.table[0, 0]
        self._missing = at_one - at_zero if kernel.kind == tiles.POWERS else 0.0

    def _side(self, w: Array, weights: Array) -> Side:
        return tiles.side(np.ascontiguousarray(w), weights)

    def _finish(self, w: Array, sums: Side, own: bool) -> tuple[Array, Array]:
        return sums.values + own * self._missing * sums.weights, sums.pulls


class FreeRelu(Interaction):
    """|w| |w'| (sin a + (pi - a) cos a) / (2 pi), at the angle a."""

    kernel = Kernel(tiles.RELU)

    def _side(self, w: Array, weights: Array) -> Side:
        r, u = polar(w)
        return tiles.side(u, weights * r)

    def _finish(self, w: Array, sums: Side, own: bool) -> tuple[Array, Array]:
        u, gradient = sums.units, sums.pulls
        gradient += u * (sums.values - row_dots(u, gradient))[:, None]
        return np.sqrt(row_dots(w, w)) * sums.values, gradient

    def U(self, points: Array, others: Array) -> Array:
        norms = [np.sqrt(row_dots(w, w)) for w in (points, others)]
        return np.outer(*norms) * super().U(points, others)


class FreeErf(Interaction):
    """(2 / pi) arcsin <u, u'>, with u = w / sqrt(1/2 + |w|^2)."""

    kernel = Kernel(tiles.ARCSINE)

    def _side(self, w: Array, weights: Array) -> Side:
        return tiles.side(w / np.sqrt(0.5 + row_dots(w, w))[:, None], weights)

    def _finish(self, w: Array, sums: Side, own: bool) -> tuple[Array, Array]:
        across = sums.pulls - sums.units * row_dots(sums.units, sums.pulls)[:, None]
        return sums.values, across / np.sqrt(0.5 + row_dots(w, w))[:, None]


class FreeSeries(Interaction):
    """`share` times the sum of c_k(s|w|) c_k(s|w'|) t^k, for inputs of deviation s = `scale`."""

    def __init__(self, radial: RadialSeries, scale: float = 1.0, share: float = 1.0) -> None:
        self.radial, self.scale, self.share = radial, scale, share
        self._warned = False

    def _side(self, w: Array, weights: Array) -> Side:
        r, u = polar(w)
        series, slopes, square, half_slope = self.radial(self.scale * r)
        side = tiles.side(u, weights, (series, slopes))
        # The tiles take the diagonal at t = 0, so the sums start from the rest of it.
        side.values[:] = weights * (square - series[0] ** 2)
        side.stretch[:] = weights * (half_slope - series[0] * slopes[0])
        side.pulls[:] = -side.weighted * (series[1] ** 2)[:, None]
        if len(series) == MOST_TERMS and not self._warned:
            self._check_tail(u, square - np.einsum("ki,ki->i", series, series))
        return side

    def _check_tail(self, u: Array, lost: Array) -> None:
        worst = np.argsort(lost)[-64:]
        cosines = np.abs(u[worst] @ u[worst].T) * (1 - np.eye(len(worst)))
        error = np.max(np.minimum.outer(lost[worst], lost[worst]) * cosines**MOST_TERMS)
        if error > 1e-4:
            self._warned = True
            warn(
                f"Neurons are nearly parallel at a norm where {MOST_TERMS} Hermite terms miss "
                f"{error:.1g} of U. Add weight decay, or use a smoother activation."
            )

    def _pair(self, w: Array, others: Array, weights: Array) -> tuple[Side, Side]:
        a, b = super()._pair(w, others, weights)
        count = max(len(a.series), len(b.series))
        grown = lambda table: np.pad(table, ((0, count - len(table)), (0, 0)))
        a, b = (s._replace(series=grown(s.series), slopes=grown(s.slopes)) for s in (a, b))
        return a, b

    def _kernel(self, a: Side, b: Side) -> Kernel:
        largest = lambda table: np.abs(table).max(1)
        mine, theirs = (largest(s.series) + largest(s.slopes) for s in (a, b))
        sizes = mine * theirs * np.arange(1, len(mine) + 1)
        return Kernel(tiles.SERIES, np.array([sizes, np.cumsum(sizes[::-1])[::-1]]))

    def _finish(self, w: Array, sums: Side, own: bool) -> tuple[Array, Array]:
        r, u = polar(w)
        across = (sums.pulls - u * row_dots(u, sums.pulls)[:, None]) / r[:, None]
        gradient = across + u * (self.scale * sums.stretch)[:, None]
        return self.share * sums.values, self.share * gradient

    def U(self, points: Array, others: Array) -> Array:
        return self.share * super().U(points, others)


def interaction(activation: Activation, sphere: bool) -> Interaction:
    """The fastest exact form of U for this activation."""
    if sphere and activation.known == "relu":
        return OnSphere(Kernel(tiles.RELU), activation.mean_square)
    if sphere:
        return OnSphere(tiles.power_kernel(activation.coefficients**2), activation.mean_square)
    if activation.known in ("relu", "erf"):
        return FreeRelu() if activation.known == "relu" else FreeErf()
    return FreeSeries(RadialSeries(activation))


class SameTeacher(OneBody):
    """V = -sum of outer[j] U(w, teachers[j]), for teachers of the student's own kind."""

    def __init__(self, pairs: Interaction, teachers: Array, outer: Array) -> None:
        self.pairs, self.teachers, self.outer = pairs, teachers, outer

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        field = self.pairs.field(self.teachers, -self.outer, points)
        return field.values, field.gradient


class SeriesTeacher(OneBody):
    """V = -sum over j and k of series[k, j] c_k(|w|) t_j^k, at the cosines t_j to `directions`."""

    def __init__(
        self, activation: Activation, sphere: bool, directions: Array, series: Array
    ) -> None:
        self.activation, self.directions, self.series = activation, directions, series
        self.radial = None if sphere or activation.known == "relu" else RadialSeries(activation)

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        r, u = polar(points)
        if self.radial is None:  # Exact at norm 1, and at any norm for ReLU.
            slopes = self.activation.coefficients[: len(self.series), None]
            c = slopes * r
        else:
            c, slopes = self.radial(r)[:2]
        t = np.einsum("id,jd->ji", u, self.directions)
        # Beyond this degree t^k is below round-off.
        needed = 2 - 36 / np.log(np.clip(np.nan_to_num(np.abs(t).max()), 1e-3, 1 - 1e-9))
        value, turn, stretch = np.zeros((3, *t.shape))
        for k in range(min(len(c), len(self.series), int(needed)) - 1, -1, -1):
            term = self.series[k, :, None]
            turn = turn * t + value
            value, stretch = value * t + term * c[k], stretch * t + term * slopes[k]
        turn /= r
        along = np.sum(stretch - turn * t, axis=0)
        return -value.sum(0), -np.einsum("ji,jd->id", turn, self.directions) - u * along[:, None]


class OnLine(Potential):
    """Potentials of rows w, for inputs of one dimension, where a neuron is a plain number."""

    pairwise = True

    def __init__(self, rows: Potential) -> None:
        self.rows, self.constant = rows, rows.constant

    def V(self, points: Array) -> Array:
        return self.rows.V(points[:, None])

    def U(self, points: Array, others: Array) -> Array:
        return self.rows.U(points[:, None], others[:, None])

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        at = None if points is None else points[:, None]
        field = self.rows.field(sources[:, None], weights, at, values)
        return field._replace(gradient=field.gradient[:, 0])
