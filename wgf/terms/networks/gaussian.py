"""U(w, w') = E[sigma(<w, x>) sigma(<w', x>)] for Gaussian x.

With c_k(r) the Hermite coefficients of sigma(r .) and t the cosine between w and w', Mehler's
formula gives U = sum of c_k(|w|) c_k(|w'|) t^k. The sum has a closed form for ReLU (the arc-cosine
kernel of Cho and Saul, 2009) and for erf (Williams, 1997).
"""

from abc import abstractmethod

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import run_tasks, serial_blas, spans
from wgf.geometry.space import dot, row_dots
from wgf.kernels import tiles
from wgf.kernels.base import Field
from wgf.kernels.tiles import Kernel, Side
from wgf.special.activations import Activation
from wgf.special.radial import MOST_TERMS, RadialSeries, terms_for
from wgf.terms.functional import Functional

_TINY = 1e-100
#: The check of a cut series takes all pairs of this many neurons, those with the largest tails.
_MOST_PAIRS = 2000


def polar(w: Array) -> tuple[Array, Array]:
    """Norms and directions. The zero vector has a tiny norm and the direction 0."""
    r = np.maximum(np.sqrt(row_dots(w, w)), _TINY)
    return r, w / r[:, None]


class NeuronPairs(Functional):
    """A subclass says how neurons enter the tiles, and how the sums become a field."""

    pairwise = convex = quadratic = True
    kernel: Kernel
    #: Teachers of the students' own kind, and minus their outer weights. They make V.
    teachers: tuple[Array, Array] | None = None

    def _side(self, w: Array, weights: Array) -> Side:
        return tiles.side(np.ascontiguousarray(w), weights)

    def _prepare(
        self, points: Array | None, sources: Array, weights: Array
    ) -> tuple[Kernel, Side, Side]:
        """The kernel, the side that receives the sums, and the sources' side."""
        b = self._side(sources, weights)
        return self.kernel, b if points is None else self._side(points, np.zeros(len(points))), b

    @abstractmethod
    def _finish(self, w: Array, sums: Side, own: bool) -> tuple[Array, Array]:
        """Values and gradients. `own` says that the neurons were their own sources."""

    def V(self, points: Array) -> Array:
        if self.teachers is None:
            return np.zeros(len(points))
        return self.U(points, self.teachers[0]) @ self.teachers[1]

    def U(self, points: Array, others: Array) -> Array:
        kernel, a, b = self._prepare(points, others, np.zeros(len(others)))
        return kernel.matrix(a, b)

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        return self._field(sources, weights, points, slopes=True)

    def value(self, sources: Array, weights: Array) -> float:
        return self._field(sources, weights, None, slopes=False).energy

    def _field(self, sources: Array, weights: Array, points: Array | None, slopes: bool) -> Field:
        kernel, a, b = self._prepare(points, sources, weights)
        (kernel := kernel._replace(slopes=slopes)).gather(a, b)
        paired = a.values.copy()
        self._teach(kernel, a)
        psi, gradient = self._finish(sources if points is None else points, a, points is None)
        if points is not None:
            return Field(np.nan, psi, gradient)
        return Field((dot(weights, psi) + dot(a.weights, a.values - paired)) / 2, psi, gradient)

    def _teach(self, kernel: Kernel, students: Side) -> None:
        if self.teachers is not None:
            kernel.gather(students, self._side(*self.teachers))


class OnSphere(NeuronPairs):
    """Unit neurons, and the kernel between them."""

    def __init__(self, kernel: Kernel, at_one: float) -> None:
        self.kernel = kernel
        at_zero = 0.0 if kernel.odd else kernel.table[0, 0]
        self._missing = at_one - at_zero if kernel.kind == tiles.POWERS else 0.0

    def _finish(self, w: Array, sums: Side, own: bool) -> tuple[Array, Array]:
        return sums.values + own * self._missing * sums.weights, sums.gradients

    def gradient(self, sources: Array, weights: Array) -> Array:
        if self.kernel.kind != tiles.RELU:
            return super().gradient(sources, weights)
        kernel, side = Kernel(tiles.RELU_SLOPE), self._side(sources, weights)
        kernel.gather(side, side)
        self._teach(kernel, side)
        return side.gradients


class FreeRelu(NeuronPairs):
    """|w| |w'| (sin a + (pi - a) cos a) / (2 pi), at the angle a."""

    kernel = Kernel(tiles.RELU)

    def _side(self, w: Array, weights: Array) -> Side:
        r, u = polar(w)
        return tiles.side(u, weights * r)

    def _finish(self, w: Array, sums: Side, own: bool) -> tuple[Array, Array]:
        u, gradient = sums.units, sums.gradients
        gradient += u * (sums.values - row_dots(u, gradient))[:, None]
        return np.sqrt(row_dots(w, w)) * sums.values, gradient

    def U(self, points: Array, others: Array) -> Array:
        norms = [np.sqrt(row_dots(w, w)) for w in (points, others)]
        return np.outer(*norms) * super().U(points, others)


class FreeErf(NeuronPairs):
    """(2 / pi) arcsin <u, u'>, with u = w / sqrt(1/2 + |w|^2)."""

    kernel = Kernel(tiles.ARCSINE)

    def _side(self, w: Array, weights: Array) -> Side:
        return tiles.side(w / np.sqrt(0.5 + row_dots(w, w))[:, None], weights)

    def _finish(self, w: Array, sums: Side, own: bool) -> tuple[Array, Array]:
        across = sums.gradients - sums.units * row_dots(sums.units, sums.gradients)[:, None]
        return sums.values, across / np.sqrt(0.5 + row_dots(w, w))[:, None]


class FreeSeries(NeuronPairs):
    """`share` times the sum of c_k(s|w|) c_k(s|w'|) t^k, for inputs of deviation s = `scale`."""

    def __init__(self, radial: RadialSeries, scale: float = 1.0, share: float = 1.0) -> None:
        self.radial, self.scale, self.share = radial, scale, share

    def _prepare(
        self, points: Array | None, sources: Array, weights: Array
    ) -> tuple[Kernel, Side, Side]:
        r, u = polar(sources if points is None else np.concatenate([points, sources]))
        split = len(u) - len(sources)
        # The cosines are worth a pass of their own, since they say how many terms are needed.
        cosine = _largest_cosine(u[:split] if split else u, u[split:], own=not split)
        series, slopes, square, half_slope = self.radial(self.scale * r, terms_for(cosine))
        sizes = (np.abs(series).max(1) + np.abs(slopes).max(1)) ** 2 * np.arange(1, len(series) + 1)
        kernel = Kernel(tiles.SERIES, np.array([sizes, np.cumsum(sizes[::-1])[::-1]]))
        part = lambda rows: (series[:, rows].copy(), slopes[:, rows].copy())
        if split:
            a = tiles.side(u[:split], np.zeros(split), part(slice(split)))
            return kernel, a, tiles.side(u[split:], weights, part(slice(split, None)))
        side = tiles.side(u, weights, (series, slopes))
        # The tiles take the diagonal at t = 0, so the sums start from the rest of it.
        side.values[:] = weights * (square - series[0] ** 2)
        side.radial[:] = weights * (half_slope - series[0] * slopes[0])
        side.gradients[:] = u * (-weights * series[1] ** 2)[:, None]
        return kernel, side, side

    def truncation(self, sources: Array, weights: Array) -> float:
        """The last term stands for the whole tail, which is exact only for equal neurons."""
        r, u = polar(sources)
        if len(u) <= _MOST_PAIRS and _largest_cosine(u, u, True) ** MOST_TERMS < 1e-10:
            return 0.0
        tails = np.abs(weights) * self.radial.tails(self.scale * r)
        if tails.sum() < 1e-3:
            return 0.0
        worst = np.argsort(tails)[-_MOST_PAIRS:]
        r, u, tails = r[worst], u[worst], tails[worst]
        unequal = np.minimum(np.abs(np.log(r / r[:, None])) * MOST_TERMS**0.5, 1)
        return float(self.share * tails @ tail_error(u @ u.T, unequal) @ tails / 2)

    def _finish(self, w: Array, sums: Side, own: bool) -> tuple[Array, Array]:
        r, u = polar(w)
        across = (sums.gradients - u * row_dots(u, sums.gradients)[:, None]) / r[:, None]
        gradient = across + u * (self.scale * sums.radial)[:, None]
        return self.share * sums.values, self.share * gradient

    def U(self, points: Array, others: Array) -> Array:
        return self.share * super().U(points, others)


def tail_error(cosines: Array, unequal: Array | float) -> Array:
    """What two tails of size 1 may be off by. `unequal` rises from 0 to 1 as the norms part."""
    power = np.minimum(np.abs(cosines), 1) ** MOST_TERMS
    return power * np.minimum(unequal + 1 - power, 1)


def _largest_cosine(a: Array, b: Array, own: bool) -> float:
    """The largest |<a_i, b_j>|, without the diagonal if a and b are the same neurons."""

    def block(rows: slice) -> float:
        cosines = a[rows] @ b[rows.start * own :].T
        if own:
            np.fill_diagonal(cosines, 0)
        return max(cosines.max(), -cosines.min())

    with serial_blas():
        return float(max(run_tasks(block, spans(len(a), max(128, 2**17 // len(b))))))


def interaction(activation: Activation, sphere: bool) -> NeuronPairs:
    """The fastest exact form of U for this activation."""
    if sphere and activation.known == "relu":
        return OnSphere(Kernel(tiles.RELU), activation.mean_square)
    if sphere:
        return OnSphere(tiles.power_kernel(activation.coefficients**2), activation.mean_square)
    if activation.known in ("relu", "erf"):
        return FreeRelu() if activation.known == "relu" else FreeErf()
    return FreeSeries(RadialSeries(activation))


class OnLine(Functional):
    """Potentials of rows w, for inputs of one dimension, where a neuron is a plain number."""

    pairwise = convex = quadratic = True

    def __init__(self, rows: Functional) -> None:
        self.rows, self.constant, self.magnitude = rows, rows.constant, rows.magnitude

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

    def truncation(self, sources: Array, weights: Array) -> float:
        return self.rows.truncation(sources[:, None], weights)
