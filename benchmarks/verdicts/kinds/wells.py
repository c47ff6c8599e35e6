"""Smooth and kinked potentials, with linear diffusion or none, and the reduced networks."""

import numpy as np
import scipy.stats as st
from numpy.random import Generator
from scipy.linalg import expm
from scipy.optimize import brentq

import wgf
from benchmarks.outside import methods, networks
from benchmarks.outside.methods import Array, Curves, Line
from benchmarks.verdicts.case import (
    Case,
    double_well,
    log_uniform,
    on_interval,
    rippled_well,
    spectral,
    twice,
)

ORDER = {"order": lambda x, w: abs(w @ np.exp(1j * x))}


def wells(rng: Generator) -> Case:
    """A rippled well with a spring between the atoms, at a temperature or at none."""
    V, slope = rippled_well(rng)
    T = log_uniform(rng, 0.03, 0.8) * (rng.random() < 0.7)
    law = st.norm(rng.uniform(-1.5, 1.5), rng.uniform(0.2, 0.6))
    problem, line = on_interval(V, slope, rng.uniform(-0.3, 1), law, T, [-6, 6])
    return Case(
        problem, rng.uniform(1, 6) if T else rng.uniform(0.3, 2), spectral(line, 50 if T else 300)
    )


def barrier(rng: Generator) -> Case:
    """A tilted double well whose barrier is 1 to 6 times T, for about the time of a crossing."""
    depth, tilt = rng.uniform(1, 6), rng.uniform(-0.08, 0.08)
    V, slope = double_well(tilt)
    law = st.norm(rng.uniform(-1.1, -0.7), rng.uniform(0.12, 0.25))
    problem, line = on_interval(V, slope, 0.0, law, 0.25 / depth, [-2.8, 2.8])
    return Case(problem, np.exp(depth) * log_uniform(rng, 0.2, 3), spectral(line, 36))


def kink(rng: Generator) -> Case:
    """V = a |x - c| + k x^2 / 2. At T = 0 atoms stop at c, along paths in closed form."""
    a, c, k = rng.uniform([0.3, -0.3, 0.1], [1.5, 0.3, 0.9])
    T = log_uniform(rng, 0.1, 0.6) * (rng.random() < 0.5)
    V, slope = lambda x: a * abs(x - c) + k * x**2 / 2, lambda x: a * np.sign(x - c) + k * x
    law = st.norm(rng.uniform(-1, 1), rng.uniform(0.3, 0.8))
    problem, line = on_interval(V, slope, 0.0, law, T, [-6, c, 6])

    def paths(times: Array, panels: int) -> Curves:
        x, weights = methods.gauss_nodes(line, panels)
        side = np.sign(x - c)
        free = lambda t: (x + side * a / k) * np.exp(-k * t) - side * a / k
        return methods.readings(
            line, [(np.where(side * (free(t) - c) > 0, free(t), c), weights) for t in times]
        )

    return Case(problem, rng.uniform(0.5, 3), spectral(line, 50) if T else twice(paths, 2000, 2800))


def splitting(rng: Generator) -> Case:
    """At T = 0, a start astride the top of a double well."""
    tilt = rng.uniform(-0.1, 0.1)
    V, slope = double_well(tilt)
    top, law = brentq(slope, -0.4, 0.4), st.norm(rng.uniform(-0.3, 0.3), rng.uniform(0.15, 0.45))
    near = top + np.geomspace(1e-5, 0.1, 20)  # Panels shrink toward the divide.
    breaks = sorted([-3.5, top, *near, *(2 * top - near), 3.5])
    problem, line = on_interval(V, slope, 0.0, law, 0.0, breaks)
    return Case(problem, rng.uniform(1, 8), spectral(line, 150))


def unstable(rng: Generator) -> Case:
    """Kuramoto's model above its threshold, from a start that is nearly uniform."""
    T, excess, seed = rng.uniform(0.2, 0.6), rng.uniform(1.3, 3), log_uniform(rng, 1e-3, 0.3)
    K, phase = 2 * T * excess, rng.uniform(0, 2 * np.pi)
    start = lambda x: 1 + seed * np.cos(x - phase)

    def mean_field(x: Array, weights: Array) -> tuple[float, Array]:
        order = weights @ np.exp(1j * x)
        return -K * abs(order) ** 2 / 2, K * (np.exp(1j * x) * order.conjugate()).imag

    line = Line(mean_field, [0, 2 * np.pi], start, ORDER, T, periodic=True)
    end = np.log(2 / seed) / (K / 2 - T) * rng.uniform(0.7, 1.6)
    return Case(wgf.problems.kuramoto(K, T, start), end, spectral(line, 10))


def high_dimension(rng: Generator) -> Case:
    """A single-index network of cubic polynomials, with d from 10 to 3,000."""
    dim = round(log_uniform(rng, 10, 3000))
    link, activation = rng.uniform([0, 0.3, 0, 0], [0.3, 1, 0.7, 0.4], (2, 4))
    T = log_uniform(rng, 0.05, 0.5) / dim * (rng.random() < 0.4 and dim < 150)
    problem = wgf.problems.single_index(
        dim, wgf.Hermite(link), wgf.Hermite(activation), temperature=T
    )
    line = networks.polynomial_index(dim, link, activation, T)
    return Case(problem, rng.uniform(1, 5), spectral(line, 50 if T else 60), reduces=True)


def plane(rng: Generator) -> Case:
    """A slanted Gaussian in a quadratic well at T = 0, whose covariance has a closed form."""
    root = rng.uniform(-1, 1, (2, 2))
    A, mean, cov = (
        root @ root.T + 0.3 * np.eye(2),
        rng.uniform(-1, 1, 2),
        np.diag(rng.uniform(0.1, 1, 2)),
    )
    p, q, r = A[0, 0] / 2, A[0, 1], A[1, 1] / 2
    V = lambda x: p * x[0] ** 2 + q * x[0] * x[1] + r * x[1] ** 2
    problem = wgf.Problem(V, space=wgf.Euclidean(2), initial=st.multivariate_normal(mean, cov))

    def truth(times: Array) -> tuple[Curves, Curves]:
        second = cov + np.outer(mean, mean)
        risk = np.array([np.trace(A @ expm(-2 * A * t) @ second) / 2 for t in times])
        return {"risk": risk, "energy": risk}, {"risk": 0 * risk, "energy": 0 * risk}

    return Case(problem, rng.uniform(0.5, 2), truth)
