"""The single-index potentials on the angle to the teacher, where an atom is a ring of neurons.

A kernel of <w, w'> is a series of Gegenbauer polynomials Q_l, with Q_l(1) = 1. By the Funk-Hecke
formula, the mean of Q_l(<w, w'>) over two rings at the angles x and x' is Q_l(cos x) Q_l(cos x').
"""

from functools import cached_property

import numpy as np

from wgf._base.checks import Array
from wgf._base.threads import spans
from wgf.activations.activation import Activation
from wgf.geometry.mesh import cell_nodes
from wgf.kernels.base import NO_VALUES, Factors, Field
from wgf.kernels.recurrence import Basis, padded
from wgf.numerics import gegenbauer
from wgf.terms.functional import Functional, OneBody, Sum

#: This many degrees give ReLU's velocities to 1e-8, even within 0.001 of a pole.
_RELU_TERMS = 8192
#: With more degrees than this, a grid is faster with mixtures of them.
_FEW_DEGREES = 200
#: The distances from a pole for which the number of degrees needed is tabulated.
_POLAR = np.append(0.0, np.geomspace(1e-3, np.pi / 2, 40))


class Zonal(Functional):
    """V = sum of v_l Q_l(cos x), and U = sum of c_l Q_l(cos x) Q_l(cos x').

    Away from the poles Q_l decays quickly in l, so each call keeps only the degrees that the
    points nearest to a pole need for `tolerance`.
    """

    convex = quadratic = True
    #: If V and U come from Hermite series that were cut: where, and the weight of their tails.
    cut: tuple[int, float, float] | None = None

    def __init__(self, dim: float, v: Array, c: Array, tolerance: float = 1e-10) -> None:
        count = padded(max(len(v), len(c)))
        self.v, self.c = np.pad(v, (0, count - len(v))), np.pad(c, (0, count - len(c)))
        self.wanted = np.abs(self.v) + np.abs(self.c)
        self.basis, self.tolerance = Basis(dim, count), tolerance

    @cached_property
    def _needs(self) -> Array:
        """Degrees needed, by the polar distance of the sources (rows) and of the points."""
        count, dim, t = len(self.c), self.basis.dim, np.cos(_POLAR)
        values = np.abs(gegenbauer.polynomials(t, dim, count))
        slopes = np.roll(np.abs(gegenbauer.polynomials(t, dim + 2, count)), 1, axis=0)
        slopes *= gegenbauer.derivative_factors(dim, count)[:, None] * np.sin(_POLAR)

        def envelope(table: Array) -> Array:  # Over later degrees, and angles farther from a pole.
            return np.maximum.accumulate(np.maximum.accumulate(table[::-1, ::-1]), axis=1)[:, ::-1]

        source, point = envelope(values), envelope(np.maximum(values, slopes))
        c, v = self.c[::-1, None], np.abs(self.v[::-1, None])
        tails = (np.cumsum((c * row[:, None] + v) * point, axis=0) for row in source.T)
        return np.array([np.sum(tail > self.tolerance, axis=0) for tail in tails])

    @property
    def most_degrees(self) -> int:
        """How many are needed wherever the points are."""
        return int(self._needs[0, 0])

    def _count(self, sources: Array, points: Array) -> int:
        if len(self.c) <= 16:
            return len(self.c)
        row = column = self._polar_index(sources)
        if points is not sources:
            column = self._polar_index(points)
        return padded(max(1, self._needs[row, column]))

    @staticmethod
    def _polar_index(x: Array) -> int:
        nearest = min(x.min(initial=2.0), np.pi - x.max(initial=1.0))
        return max(0, int(_POLAR.searchsorted(nearest, "right")) - 1)

    def V(self, points: Array) -> Array:
        return self.basis.series(points, self.v[: self._count(points, points)])

    def U(self, points: Array, others: Array) -> Array:
        count = self._count(others, points)
        return (
            self.basis.matrix(points, count).T * self.c[:count] @ self.basis.matrix(others, count)
        )

    def field(
        self, sources: Array, weights: Array, points: Array | None = None, values: bool = False
    ) -> Field:
        points = sources if points is None else points
        count = self._count(sources, points)
        moments = self.basis.moments(sources, weights, self.wanted[:count])
        pairs = self.c[:count] * moments
        series = self.v[:count] + pairs
        psi = self.basis.series(points, series) if values else NO_VALUES
        energy = float((series - pairs / 2) @ moments)
        return Field(energy, psi, self.basis.series(points, series, derivative=True))

    @cached_property
    def _tails(self) -> "Zonal":
        """No later power of a cosine is larger than the last even one."""
        assert self.cut is not None
        terms, in_v, in_c = self.cut
        power = gegenbauer.from_powers(np.eye(1, terms - 1, terms - 2)[0], self.basis.dim)
        return Zonal(self.basis.dim, in_v * power, in_c * power)

    def truncation(self, sources: Array, weights: Array) -> float:
        return 0.0 if self.cut is None else self._tails.value(sources, np.abs(weights))

    def relaxed(self) -> Functional:
        return Zonal(self.basis.dim, self.v, self.c, 1e-6)

    def factors(self, edges: Array) -> Factors:
        nodes, shares = cell_nodes(edges)
        # A degree is dropped once its whole tail moves no energy by 1e-9, even at a pole.
        count = max(1, int(np.sum(np.cumsum(self.c[::-1]) > 1e-9)))
        degrees = np.flatnonzero(self.c[:count] > 0)
        roots = np.sqrt(self.c[degrees])[:, None]
        mix = self._principal(roots, degrees) if len(degrees) > _FEW_DEGREES else None
        rows = np.zeros((len(degrees) if mix is None else len(mix), nodes.shape[1]))
        for part in spans(nodes.shape[1], 256):
            x = nodes[:, part].ravel()
            needed = min(count, self._count(np.zeros(1), x))
            used = int(degrees.searchsorted(needed))
            values = roots[:used] * self.basis.matrix(x, needed)[degrees[:used]]
            means = shares @ values.reshape(used, *nodes[:, part].shape)
            if mix is None:
                rows[:used, part] = means
            else:
                rows[:, part] = mix[:, :used] @ means
        return Factors(rows, rows)

    def _principal(self, roots: Array, degrees: Array) -> Array | None:
        """A few orthonormal mixtures of the degrees that carry U, if a few will do.

        In a high dimension a kink takes thousands of degrees, yet U has a low rank.
        """
        half = np.union1d(np.geomspace(1e-4, 0.3, 100), np.linspace(0, np.pi / 2, 150))
        samples = roots * self.basis.matrix(np.append(half, np.pi - half), degrees[-1] + 1)[degrees]
        sizes, vectors = np.linalg.eigh(samples.T @ samples)
        kept = sizes > 1e-11 * sizes[-1]
        if kept.sum() > _FEW_DEGREES:
            return None
        return np.linalg.qr(samples @ vectors[:, kept])[0].T


class _ReluTeacher(OneBody):
    """V in closed form, where its series would be slow."""

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        sine, rest = np.sin(points), (np.pi - points) / (2 * np.pi)
        return -sine / (2 * np.pi) - rest * np.cos(points), rest * sine


def ring_potential(
    dim: float, link: Activation, activation: Activation, noise: float, terms: int
) -> Functional:
    """The single-index potentials, averaged over rotations about the teacher.

    The Hermite series have `terms` at most.
    """
    constant = (link.mean_square + noise**2) / 2
    sigma, phi = activation.series(terms), link.series(terms)
    mine, theirs = (float(np.linalg.norm(series[terms - 2 :])) for series in (sigma, phi))
    if activation.known == "relu":
        c = gegenbauer.relu_coefficients(dim, _RELU_TERMS)
        if link.known == "relu":
            return Sum([_ReluTeacher(), Zonal(dim, np.zeros(1), c)], constant)
    else:
        c = gegenbauer.from_powers(sigma**2, dim)
    shared = min(len(sigma), len(phi))
    zonal = Zonal(dim, gegenbauer.from_powers(-sigma[:shared] * phi[:shared], dim), c)
    zonal.cut = (terms, mine * theirs, mine**2) if mine else None
    return Sum([zonal], constant)
