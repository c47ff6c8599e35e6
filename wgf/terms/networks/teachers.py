"""V(w) = -E[y sigma(<w, x>)] for Gaussian x, when a teacher or the input's scale sets y."""

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel
from wgf.special.activations import Activation
from wgf.special.radial import MOST_TERMS, RadialSeries, terms_for
from wgf.terms.functional import OneBody
from wgf.terms.networks.gaussian import polar, tail_error


@kernel
def _teacher_sums(series: Array, c: Array, slopes: Array, t: Array) -> Array:
    """For each teacher and neuron: the series, and its derivatives in the cosine and the norm."""
    sums = np.zeros((3, t.shape[0], t.shape[1]))
    for j in range(len(t)):
        value, angular, radial, cosine = sums[0, j], sums[1, j], sums[2, j], t[j]
        for k in range(len(c) - 1, -1, -1):
            term = series[k, j]
            for i in range(len(cosine)):
                angular[i] = angular[i] * cosine[i] + value[i]
                value[i] = value[i] * cosine[i] + term * c[k, i]
                radial[i] = radial[i] * cosine[i] + term * slopes[k, i]
    return sums


@kernel
def _power_sums(series: Array, t: Array) -> Array:
    """The same where every neuron has the same series: it, and its derivative in the cosine."""
    sums = np.zeros((2, t.shape[0], t.shape[1]))
    for j in range(len(t)):
        value, angular, cosine = sums[0, j], sums[1, j], t[j]
        for k in range(len(series) - 1, -1, -1):
            term = series[k, j]
            for i in range(len(cosine)):
                angular[i] = angular[i] * cosine[i] + value[i]
                value[i] = value[i] * cosine[i] + term
    return sums


class SeriesTeacher(OneBody):
    """V = -sum over j and k of series[k, j] c_k(|w|) t_j^k, at the cosines t_j to `directions`.

    `norms` are the teachers', if they have the students' activation.
    """

    def __init__(
        self,
        activation: Activation,
        sphere: bool,
        directions: Array,
        series: Array,
        norms: Array | None,
    ) -> None:
        self.activation, self.directions, self.norms = activation, directions, norms
        self.series = np.ascontiguousarray(series)
        self.radial = None if sphere or activation.known == "relu" else RadialSeries(activation)

    def truncation(self, sources: Array, weights: Array) -> float:
        if self.radial is None or len(self.series) < MOST_TERMS:
            return 0.0
        r, u = polar(sources)
        theirs = np.linalg.norm(self.series[MOST_TERMS - 1 :], axis=0)
        unequal = 1.0
        if self.norms is not None:
            unequal = np.minimum(np.abs(np.log(r[:, None] / self.norms)) * MOST_TERMS**0.5, 1)
        mine = np.abs(weights) * self.radial.tails(r)
        return float(mine @ tail_error(u @ self.directions.T, unequal) @ theirs)

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        r, u = polar(points)
        t = np.einsum("id,jd->ji", u, self.directions, order="C")
        most = min(len(self.series), terms_for(np.abs(t).max()))
        if self.radial is None:  # Exact at norm 1, and at any norm for ReLU.
            c = self.activation.coefficients[:most, None]
            radial, angular = _power_sums(self.series[: len(c)] * c, t)
            value = r * radial
        else:
            c, slopes = self.radial(r, most)[:2]
            value, angular, radial = _teacher_sums(self.series, c[:most], slopes[:most], t)
            angular /= r
        along = np.sum(radial - angular * t, axis=0)
        return -value.sum(0), -np.einsum("ji,jd->id", angular, self.directions) - u * along[:, None]


class ScaleContrast(OneBody):
    """V = (c_0((1 - delta) |w|) - c_0((1 + delta) |w|)) / 2, for inputs of scale 1 + y delta."""

    def __init__(self, radial: RadialSeries, delta: float) -> None:
        self.radial, self.delta = radial, delta

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        (r, u), value, slope = polar(points), 0.0, 0.0
        for y in (1, -1):
            scale = 1 + y * self.delta
            series, slopes = self.radial(scale * r, 1)[:2]
            value, slope = value - y * series[0] / 2, slope - y * scale * slopes[0] / 2
        return np.asarray(value), np.asarray(slope)[:, None] * u
