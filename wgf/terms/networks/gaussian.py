"""U(w, w') = E[sigma(<w, x>) sigma(<w', x>)] for Gaussian x.

With c_k(r) the Hermite coefficients of sigma(r .) and t the cosine between w and w', Mehler's
formula gives U = sum of c_k(|w|) c_k(|w'|) t^k. The sum has a closed form for ReLU (the arc-cosine
kernel of Cho and Saul, 2009) and for erf (Williams, 1997). With a bias, the coefficients are those
of sigma(r . + b).
"""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import run_tasks, serial_blas, spans
from wgf.activations.activation import Activation
from wgf.activations.biased import expansion
from wgf.activations.radial import Expansion, terms_for
from wgf.geometry.space import dot, row_dots
from wgf.kernels import tiles
from wgf.kernels.base import Field
from wgf.kernels.tiles import Kernel, Side
from wgf.terms.functional import Functional
from wgf.terms.networks.tails import Tails

_TINY = 1e-100


def polar(w: Array) -> tuple[Array, Array]:
    """Norms and directions. The zero vector has a tiny norm and the direction 0."""
    r = np.maximum(np.sqrt(row_dots(w, w)), _TINY)
    return r, w / r[:, None]


class Neurons(NamedTuple):
    """Norms, directions, and biases if there are any."""

    r: Array
    u: Array
    b: Array | None

    @classmethod
    def of(cls, points: Array, bias: bool) -> "Neurons":
        return cls(*polar(points[:, :-1]), points[:, -1]) if bias else cls(*polar(points), None)

    def gradient(self, angular: Array, along: Array) -> Array:
        """From the gradient in the direction, and a row of derivatives in r and in any b."""
        across = (angular - self.u * row_dots(self.u, angular)[:, None]) / self.r[:, None]
        gradient = across + self.u * along[0][:, None]
        return gradient if self.b is None else np.column_stack([gradient, along[1]])


def _largest_own_cosine(units: Array) -> float:
    return _largest_cosine(units, units, own=True)


class NeuronPairs(Functional):
    """A kernel of two neurons, summed over all pairs in tiles."""

    pairwise = convex = quadratic = True
    #: The two passes over all pairs. The term's copy on a device has its own.
    gather, largest_cosine = staticmethod(Kernel.gather), staticmethod(_largest_own_cosine)


class OneKernel(NeuronPairs):
    """A subclass says how neurons enter the tiles, and how the sums become a field."""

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
        self.gather(kernel := kernel._replace(slopes=slopes), a, b)
        paired = a.values.copy()
        self._teach(kernel, a)
        psi, gradient = self._finish(sources if points is None else points, a, points is None)
        if points is not None:
            return Field(np.nan, psi, gradient)
        return Field((dot(weights, psi) + dot(a.weights, a.values - paired)) / 2, psi, gradient)

    def _teach(self, kernel: Kernel, students: Side) -> None:
        if self.teachers is not None:
            kernel.gather(students, self._side(*self.teachers))


class OnSphere(OneKernel):
    """Unit neurons, and the kernel between them. `cut` is their series, if that goes on."""

    def __init__(self, kernel: Kernel, at_one: float, cut: Array | None = None) -> None:
        self.kernel, self.cut = kernel, cut
        at_zero = 0.0 if kernel.odd else kernel.table[0, 0]
        self._missing = at_one - at_zero if kernel.kind == tiles.POWERS else 0.0

    def _finish(self, w: Array, sums: Side, own: bool) -> tuple[Array, Array]:
        return sums.values + own * self._missing * sums.weights, sums.gradients

    def truncation(self, sources: Array, weights: Array) -> float:
        return 0.0 if self.cut is None else Tails.of_units(self.cut, sources, weights).in_pairs()

    def gradient(self, sources: Array, weights: Array) -> Array:
        if self.kernel.kind != tiles.RELU:
            return super().gradient(sources, weights)
        kernel, side = Kernel(tiles.RELU_SLOPE), self._side(sources, weights)
        self.gather(kernel, side, side)
        self._teach(kernel, side)
        return side.gradients


class FreeRelu(OneKernel):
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


class FreeErf(OneKernel):
    """(2 / pi) arcsin <u, u'>, with u = w / sqrt(1/2 + |w|^2)."""

    kernel = Kernel(tiles.ARCSINE)

    def _side(self, w: Array, weights: Array) -> Side:
        return tiles.side(w / np.sqrt(0.5 + row_dots(w, w))[:, None], weights)

    def _finish(self, w: Array, sums: Side, own: bool) -> tuple[Array, Array]:
        across = sums.gradients - sums.units * row_dots(sums.units, sums.gradients)[:, None]
        return sums.values, across / np.sqrt(0.5 + row_dots(w, w))[:, None]


class FreeSeries(NeuronPairs):
    """`share` times the sum of c_k(s|w|) c_k(s|w'|) t^k, for inputs of deviation s = `scale`.

    With `bias`, that is the last coordinate of a neuron.
    """

    def __init__(
        self, expansion: Expansion, scale: float = 1.0, share: float = 1.0, bias: bool = False
    ) -> None:
        self.expansion, self.scale, self.share, self.bias = expansion, scale, share, bias

    def _prepare(
        self, points: Array | None, sources: Array, weights: Array
    ) -> tuple[Kernel, list[tuple[Side, Side]]]:
        """The kernel; and for r and for any b, the side that receives sums and the sources'."""
        both = sources if points is None else np.concatenate([points, sources])
        (r, u, b), split = Neurons.of(both, self.bias), len(both) - len(sources)
        # The cosines are worth a pass of their own, since they say how many terms are needed.
        cosine = _largest_cosine(u[:split], u[split:], False) if split else self.largest_cosine(u)
        c, slopes, square, halves = self.expansion(self.scale * r, terms_for(cosine), b)
        sizes = (np.abs(c).max(1) + np.abs(slopes).max((0, 2))) ** 2 * np.arange(1, len(c) + 1)
        kernel = Kernel(tiles.SERIES, np.array([sizes, np.cumsum(sizes[::-1])[::-1]]))

        def sides(slope: Array, half: Array) -> tuple[Side, Side]:
            if split:
                part = lambda rows: (c[:, rows].copy(), slope[:, rows].copy())
                a = tiles.side(u[:split], np.zeros(split), part(slice(split)))
                return a, tiles.side(u[split:], weights, part(slice(split, None)))
            side = tiles.side(u, weights, (c, slope))
            # The tiles take the diagonal at t = 0, so the sums start from the rest of it.
            side.values[:] = weights * (square - c[0] ** 2)
            side.radial[:] = weights * (half - c[0] * slope[0])
            return side, side

        return kernel, list(map(sides, slopes, halves))

    def _on_a_line(self, sources: Array, weights: Array, points: Array | None) -> Field:
        """For one input the cosine is a product of two signs, so the sum over pairs separates."""

        def signed(x: Array) -> tuple[Neurons, Array, Array, Array]:
            r, u, b = neurons = Neurons.of(x, self.bias)
            c, slopes = self.expansion(self.scale * r, None, b)[:2]
            signs = np.tile([np.ones(len(r)), u[:, 0]], (len(c) // 2, 1))
            return neurons, c * signs, slopes * signs, c[1]

        neurons, c, slopes, linear = signed(sources)
        moments = np.einsum("ki,i->k", c, weights)
        if points is not None:
            neurons, c, slopes, linear = signed(points)
        shared = self.share * moments[: len(c)]
        along = np.einsum("k,pki->pi", shared, slopes[:, : len(shared)])
        along[0] *= self.scale
        # The part across the direction matters only to a neuron w = 0, which has none.
        gradient = neurons.gradient(shared[1] * linear[:, None], along)
        psi = np.einsum("k,ki->i", shared, c[: len(shared)])
        return Field(self.share * dot(moments, moments) / 2, psi, gradient)

    def value(self, sources: Array, weights: Array) -> float:
        if sources.shape[1] == 1 + self.bias:
            return self._on_a_line(sources, weights, None).energy
        kernel, ((side, _), *_) = self._prepare(None, sources, weights)
        self.gather(kernel._replace(slopes=False), side, side)
        return self.share * dot(weights, side.values) / 2

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        if sources.shape[1] == 1 + self.bias:
            return self._on_a_line(sources, weights, points)
        kernel, passes = self._prepare(points, sources, weights)
        for k, (a, b) in enumerate(passes):
            self.gather(kernel._replace(slopes=not k), a, b)
        sums, along = passes[0][0], np.array([a.radial for a, _ in passes])
        along[0] *= self.scale
        neurons = Neurons.of(sources if points is None else points, self.bias)
        psi, gradient = self.share * sums.values, neurons.gradient(sums.gradients, along)
        energy = dot(weights, psi) / 2 if points is None else np.nan
        return Field(energy, psi, self.share * gradient)

    def V(self, points: Array) -> Array:
        return np.zeros(len(points))

    def U(self, points: Array, others: Array) -> Array:
        kernel, passes = self._prepare(points, others, np.zeros(len(others)))
        return self.share * kernel.matrix(*passes[0])

    def truncation(self, sources: Array, weights: Array) -> float:
        r, u, b = Neurons.of(sources, self.bias)
        if terms_for(self.largest_cosine(u)) < self.expansion.terms:
            return 0.0
        return self.share * Tails.of_free(self.expansion, self.scale * r, u, b, weights).in_pairs()


def _largest_cosine(a: Array, b: Array, own: bool) -> float:
    """The largest |<a_i, b_j>|, without the diagonal if a and b are the same neurons."""

    def block(rows: slice) -> float:
        cosines = a[rows] @ b[rows.start * own :].T
        if own:
            np.fill_diagonal(cosines, 0)
        return max(cosines.max(), -cosines.min())

    with serial_blas():
        return float(max(run_tasks(block, spans(len(a), max(128, 2**17 // len(b))))))


def closed_form(activation: Activation, sphere: bool) -> OneKernel | None:
    """U with no series, if this activation has that."""
    if activation.known == "relu":
        return OnSphere(Kernel(tiles.RELU), activation.mean_square) if sphere else FreeRelu()
    return FreeErf() if activation.known == "erf" and not sphere else None


def interaction(activation: Activation, sphere: bool, terms: int) -> NeuronPairs:
    """The fastest form of U for neurons with no bias, whose series has `terms` at most."""
    if (closed := closed_form(activation, sphere)) is not None:
        return closed
    if not sphere:
        return FreeSeries(expansion(activation, terms))
    series = activation.series(terms)
    cut = np.pad(series, (0, terms - len(series))) if len(series) > terms - 2 else None
    return OnSphere(tiles.power_kernel(series**2), activation.mean_square, cut)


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
