"""V(w) = -E[y sigma(<w, x> + b)] for Gaussian x, when a teacher or the input's scale sets y."""

import numpy as np

from wgf._base.checks import Array
from wgf.activations.activation import Activation
from wgf.activations.biased import expansion
from wgf.activations.radial import Expansion, terms_for
from wgf.kernels.teachers import power_sums, teacher_sums
from wgf.terms.functional import OneBody
from wgf.terms.networks.gaussian import Neurons, closed_form, polar
from wgf.terms.networks.tails import Tails

#: Beyond this many teachers of different norms, tables in the norm are the quicker way.
_MANY_NORMS = 24


class Target:
    """y = the sum of outer[j] link(<weights[j], x>), as a `series` with a column for each j.

    It is cut at `terms` as the students' series is, which differs for `unit` neurons.
    """

    def __init__(
        self, link: Activation, weights: Array, outer: Array, terms: int, unit: bool
    ) -> None:
        self.link, (norms, self.directions) = link, polar(weights)
        norms[np.abs(norms - 1) < 1e-15] = 1.0
        distinct, index = np.unique(norms, return_inverse=True)
        if len(distinct) > _MANY_NORMS and not unit and not len(link.table().jumps):
            c = expansion(link, terms)(norms).c
        else:
            columns = [link.series(terms, norm, 1 + unit) for norm in distinct.tolist()]
            count = max(map(len, columns))
            c = np.column_stack([np.pad(one, (0, count - len(one))) for one in columns])[:, index]
        self.series = np.ascontiguousarray(c * outer)
        self.tails = Tails.of(c, terms, norms, self.directions, outer, unit)
        #: E y^2, and a bound on what the cut does to half of it.
        self.square, self.error = 0.0, 0.0
        if (closed := closed_form(link, sphere=False)) is not None:
            self.square = 2 * closed.value(weights, outer)
        else:
            t = self.directions @ self.directions.T
            np.fill_diagonal(t, 0.0)
            head = self.series[: terms_for(np.abs(t).max())]
            pairs = teacher_sums(head, head, head, t)[0].sum()
            self.square, self.error = pairs + np.sum(self.series[1:] ** 2), self.tails.in_pairs()


class UnitTeacher(OneBody):
    """V = -|w| times the sum over j and k of series[k, j] c_k t_j^k, at the cosines t_j.

    That is exact at norm 1, and at any norm for ReLU.
    """

    def __init__(self, activation: Activation, target: Target) -> None:
        self.target, self.alike = target, activation.settings == target.link.settings
        self.c = activation.series(target.tails.terms)

    def truncation(self, sources: Array, weights: Array) -> float:
        (r, u), theirs = polar(sources), self.target.tails
        mine = Tails.of(self.c[:, None], theirs.terms, np.ones(len(r)), u, r * weights, True)
        return mine.against(theirs, self.alike) + self.target.error

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        (r, u), series, directions = polar(points), self.target.series, self.target.directions
        t = np.einsum("id,jd->ji", u, directions, order="C")
        c = self.c[: min(len(series), terms_for(np.abs(t).max())), None]
        radial, angular = power_sums(series[: len(c)] * c, t)
        along = np.sum(radial - angular * t, axis=0)
        across = np.einsum("ji,jd->id", angular, directions)
        return -(r * radial).sum(0), -across - u * along[:, None]


class FreeTeacher(OneBody):
    """V = -the sum over j and k of series[k, j] c_k(|w|, b) t_j^k, at the cosines t_j."""

    def __init__(self, expansion: Expansion, target: Target, bias: bool) -> None:
        self.expansion, self.target, self.bias = expansion, target, bias
        self.alike = expansion.activation.settings == target.link.settings

    def truncation(self, sources: Array, weights: Array) -> float:
        if not (theirs := self.target.tails).sizes.any():
            return 0.0
        mine = Tails.of_free(self.expansion, *Neurons.of(sources, self.bias), weights)
        return mine.against(theirs, self.alike) + self.target.error

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        neurons, target = Neurons.of(points, self.bias), self.target
        t = np.einsum("id,jd->ji", neurons.u, target.directions, order="C")
        most = min(len(target.series), terms_for(np.abs(t).max()))
        c, slopes = self.expansion(neurons.r, most, neurons.b)[:2]
        sums = np.array([teacher_sums(target.series, c[:most], s[:most], t) for s in slopes])
        angular = np.einsum("ji,jd->id", sums[0, 1], target.directions)
        return -sums[0, 0].sum(0), -neurons.gradient(angular, sums[:, 2].sum(1))


class ScaleContrast(OneBody):
    """V = (c_0((1 - delta) |w|, b) - c_0((1 + delta) |w|, b)) / 2, at the scales 1 + y delta."""

    def __init__(self, expansion: Expansion, delta: float, bias: bool) -> None:
        self.expansion, self.delta, self.bias = expansion, delta, bias

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        neurons = Neurons.of(points, self.bias)
        value, along = np.zeros(len(points)), np.zeros((1 + self.bias, len(points)))
        for y in (1, -1):
            scale = 1 + y * self.delta
            c, slopes = self.expansion(scale * neurons.r, 1, neurons.b)[:2]
            value -= y * c[0] / 2
            along -= y * slopes[:, 0] * np.array([[scale], [1.0]])[: len(along)] / 2
        return value, neurons.gradient(np.zeros(neurons.u.shape), along)
