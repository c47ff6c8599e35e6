"""Densities in a box or on a torus, which finite volumes and JKO put on a grid."""

import numpy as np
import scipy.stats as st
from numpy.random import Generator

import wgf
from benchmarks.outside.fourier import Periodic
from benchmarks.outside.methods import Array, Curves, Line, elements
from benchmarks.outside.moments import Trap, named_moments, squared_reach
from benchmarks.verdicts.case import (
    MOMENTS,
    Case,
    by_fourier,
    by_moments,
    double_well,
    log_uniform,
    reach,
    twice,
    widened,
    with_spring,
)
from wgf.terms import Power


def _rotation(rng: Generator) -> Array:
    angle = rng.uniform(0, np.pi)
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _slanted(rng: Generator, low: float, high: float) -> Array:
    """A symmetric matrix with its eigenvalues in that range."""
    turn = _rotation(rng)
    return turn @ np.diag([log_uniform(rng, low, high) for _ in range(2)]) @ turn.T


def _square(half: float) -> wgf.Box:
    return wgf.Box((-half, half), (-half, half))


def _in_a_bowl(trap: Trap, start: object, half: float) -> wgf.Problem:
    (p, q), (_, r) = trap.stiffness(0)
    return wgf.Problem(
        lambda x: (p * x[0] ** 2 + r * x[1] ** 2) / 2 + q * x[0] * x[1],
        space=_square(half),
        initial=start,
        temperature=trap.temperature(0),
        exponent=trap.exponent,
        terms=[Power(2, trap.coupling)] if trap.coupling else [],
    )


def slanted_gaussian(rng: Generator) -> Case:
    """A Gaussian in a slanted bowl, with or without a spring."""
    A, T, end = _slanted(rng, 0.4, 3), log_uniform(rng, 0.15, 0.8), rng.uniform(0.3, 1.5)
    mean, covariance = rng.uniform(-1, 1, 2), _slanted(rng, 0.15, 0.6)
    coupling = rng.uniform(0.1, 0.8) * (rng.random() < 0.5)
    trap = Trap(mean, covariance, lambda _: A, temperature=lambda _: T, coupling=coupling)
    problem = _in_a_bowl(trap, st.multivariate_normal(mean, covariance), reach(trap, end, 5.5))
    return Case(problem, end, widened(by_moments(trap), 2e-6))


def slanted_drop(rng: Generator) -> Case:
    """The porous-medium equation in a slanted bowl, from an elliptic Barenblatt profile."""
    A, p, T, end = _slanted(rng, 0.3, 2), *rng.uniform([1.5, 0.3, 0.3], [3, 1, 1])
    (m, n), covariance = rng.uniform(-0.5, 0.5, 2), _slanted(rng, 0.1, 0.4)
    (a, b), (_, c) = np.linalg.inv(covariance) / squared_reach(2, p)

    def start(x: Array) -> Array:
        u, v = x[0] - m, x[1] - n
        return np.maximum(1 - a * u * u - 2 * b * u * v - c * v * v, 0) ** (1 / (p - 1))

    trap = Trap(np.array([m, n]), covariance, lambda _: A, temperature=lambda _: T, exponent=p)
    half = reach(trap, end, 1.2 * np.sqrt(squared_reach(2, p)))
    return Case(_in_a_bowl(trap, start, half), end, by_moments(trap))


def turned_double_well(rng: Generator) -> Case:
    """A double well along a slanted axis and a bowl across it: two flows on a line, turned."""
    turn, (tilt, k, T) = _rotation(rng), rng.uniform([-0.1, 1, 0.1], [0.1, 3, 0.3])
    means, deviations = rng.uniform([-1, -0.4], [1, 0.4]), rng.uniform(0.25, 0.4, 2)
    wells = double_well(tilt), (lambda x: k * x**2 / 2, lambda x: k * x)
    lines = [
        Line(with_spring(*well, 0), [-3.5, 3.5], st.norm(mean, deviation).pdf, MOMENTS, T)
        for well, mean, deviation in zip(wells, means, deviations)
    ]
    cos, sin = turn[:, 0]

    def V(x: Array) -> float:
        u, v = cos * x[0] + sin * x[1], cos * x[1] - sin * x[0]
        return u**4 / 4 - u**2 / 2 + tilt * u + k * v**2 / 2

    def product(times: Array, count: int) -> Curves:
        parts = [elements(line, times, count) for line in lines]
        pairs = {name: np.transpose([part[name] for part in parts]) for name in parts[0]}
        covariances = (turn * pairs["variance"][:, None]) @ turn.T
        sums = {name: pairs[name].sum(1) for name in ("risk", "energy")}
        return sums | named_moments(pairs["mean"] @ turn.T, covariances)

    start = st.multivariate_normal(turn @ means, turn * deviations**2 @ turn.T)
    problem = wgf.Problem(V, space=_square(3), initial=start, temperature=T)
    return Case(problem, rng.uniform(0.4, 1.5), widened(twice(product, 14, 20), 5e-6))


def torus(rng: Generator) -> Case:
    """McKean and Vlasov's equation with a cosine kernel, in a potential that couples the axes."""
    a, b, K, T = rng.uniform([0.1, 0, 0, 0.3], [0.8, 0.5, 1.5, 0.8])
    first, second, place = rng.uniform([0.3, 0.3, 0], [1.5, 1.5, 2 * np.pi])
    V = lambda x: a * np.cos(x[0]) + b * np.sin(x[0] + x[1])
    U = lambda x, y: -K * (np.cos(x[0] - y[0]) + np.cos(x[1] - y[1]))
    start = lambda x: np.exp(first * np.cos(x[0] - place) + second * np.sin(x[1]))
    space = wgf.Torus(2 * np.pi, 2 * np.pi)
    flow = Periodic(start, lambda x, _: V(x), lambda _: T, lambda x: U(x, (0, 0)), dim=2)
    problem = wgf.Problem(V, U, space=space, initial=start, temperature=T)
    return Case(problem, rng.uniform(0.5, 2), by_fourier(flow, 21))


def keller_segel(rng: Generator) -> Case:
    """Below the critical strength, in a round bowl. Only the moments are known: var' is linear."""
    chi, k, deviation, end = rng.uniform([0.5, 0.5, 0.45, 0.1], [3, 1.5, 0.65, 0.4])
    mean, rest = rng.uniform(-0.4, 0.4, 2), (4 - chi) / (4 * k)

    def truth(times: Array) -> tuple[Curves, Curves]:
        decay = np.exp(-k * times)[:, None]
        variance = rest + (deviation**2 - rest) * decay**2
        curves = named_moments(decay * mean, variance[:, None] * np.eye(2))
        return curves, dict.fromkeys(curves, 0 * times)

    problem = wgf.Problem(
        lambda x: k * (x[0] ** 2 + x[1] ** 2) / 2,
        space=_square(5.5),
        initial=st.multivariate_normal(mean, deviation**2),
        temperature=1,
        terms=[Power(0, chi)],
    )
    return Case(problem, end, widened(truth, 2e-6))
