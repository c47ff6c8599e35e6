"""Classifiers of given neurons, whose risk the library takes as a mean over draws."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

import wgf
from benchmarks.outside.methods import Array, Curves
from benchmarks.outside.neurons import ACTIVATIONS, Classifier, descent, gauss_rule, sobol_rule
from benchmarks.verdicts.case import Case, log_uniform, twice, widened

#: From a size, the rows of a quadrature rule, their labels and their weights.
Rule = Callable[[int], tuple[Array, Array, Array]]


def _trained(rng: Generator, data: object, rule: Rule, sizes: tuple[int, int]) -> Case:
    count, dim = rng.integers(4, 13), data.dim  # type: ignore[attr-defined]
    network = Classifier(
        rng.standard_normal((count, dim + 2)) * [1, *[dim**-0.5] * (dim + 1)],
        str(rng.choice(list(ACTIVATIONS))),
        "logistic" if rng.random() < 0.7 else "exponential",
        log_uniform(rng, 1e-3, 0.03) * (rng.random() < 0.5),
    )
    problem = wgf.problems.network(
        data,
        network.activation,
        loss=network.loss,
        bias=True,
        ridge=network.ridge,
        initial=wgf.Atoms(network.neurons),
    )

    def method(times: Array, size: int) -> Curves:
        return descent(network, *rule(size), times)

    return Case(problem, log_uniform(rng, 3, 20), widened(twice(method, *sizes), 1e-5), drawn=True)


def half_space(rng: Generator) -> Case:
    """The label is the side of a plane, in 4 to 20 dimensions."""
    dim, cut = int(rng.integers(4, 21)), rng.uniform(-0.7, 0.7)
    side = lambda z: np.where(z > cut, 1.0, -1.0)

    def rule(power: int) -> tuple[Array, Array, Array]:
        X, weights = sobol_rule(dim, power)
        return X, side(X[:, 0]), weights

    return _trained(rng, wgf.data.SingleIndex(dim, side), rule, (14, 15))


def exclusive_or(rng: Generator) -> Case:
    """The label is the sign of a product of two coordinates, of two or three."""
    dim = int(rng.integers(2, 4))
    sign = lambda z: np.where(z[:, 0] * z[:, 1] > 0, 1.0, -1.0)

    def rule(nodes: int) -> tuple[Array, Array, Array]:
        X, weights = gauss_rule([0.0, 0.0, None][:dim], nodes)
        return X, sign(X), weights

    return _trained(rng, wgf.data.MultiIndex(dim, sign, 2), rule, (12, 16))


def two_clouds(rng: Generator) -> Case:
    """A stream from two Gaussians that overlap, with unlike centres and widths."""
    dim = int(rng.integers(2, 4))
    centres, widths = rng.uniform(-1, 1, (2, dim)), rng.uniform(0.5, 1.3, (2, 1))

    def sampler(n: int, rng: Generator) -> tuple[Array, Array]:
        k = rng.integers(2, size=n)
        return centres[k] + widths[k] * rng.standard_normal((n, dim)), 2.0 * k - 1

    def rule(nodes: int) -> tuple[Array, Array, Array]:
        X, weights = gauss_rule([None] * dim, nodes)
        rows = np.concatenate(centres[:, None] + widths[:, None] * X)
        return rows, np.repeat([-1.0, 1.0], len(X)), np.tile(weights / 2, 2)

    return _trained(rng, wgf.data.Stream(sampler, dim), rule, (20, 28))
