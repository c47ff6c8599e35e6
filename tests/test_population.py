"""A network's risk on a law is right whatever the library had to choose for it."""

from itertools import combinations_with_replacement

import numpy as np
import pytest
from numpy.polynomial.legendre import leggauss
from scipy.special import erf

import wgf
from wgf import SGD, Atoms, Particles, solve
from wgf.data import Samples, SingleIndex, Teacher
from wgf.problems import isotropic_gaussians, network

FUNCTIONS = {
    "tanh": np.tanh,
    "erf": erf,
    "relu": lambda z: np.maximum(z, 0),
    "sin": np.sin,
    "he3": lambda z: (z**3 - 3 * z) / 6**0.5,
    "he4": lambda z: (z**4 - 6 * z**2 + 3) / 24**0.5,
}


def elu(z):
    return np.where(z > 0, z, np.expm1(np.minimum(z, 0)))


def steep(z):
    return np.tanh(50 * z)


def gauss_rule(*centres):
    """For each row of centres, a rule for N(0, 1) whose panels close in on them."""
    offsets = np.array([0, *(sign * 0.4**k for k in range(1, 8) for sign in (-1, 1))])
    even = np.tile(np.linspace(-9, 9, 25), (len(centres[0]), 1))
    edges = np.sort(np.hstack([even, *(np.clip(c[:, None] + offsets, -9, 9) for c in centres)]))
    (u, shares), half = leggauss(10), np.diff(edges)[..., None] / 2
    z = (edges[:, :-1, None] + half * (1 + u)).reshape(len(edges), -1)
    return z, (half * shares).reshape(z.shape) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)


def product_mean(one, other):
    """E f(<w, x> + b) g(<v, x> + c), by quadrature in the plane of w and v."""
    (f, w, b), (g, v, c) = one, other
    r = np.linalg.norm(w)
    along = v @ w / r
    across = np.linalg.norm(v - along * w / r)
    (z,), (p,) = gauss_rule(np.array([-b / r]), np.array([-c / (along or 1)]))
    mean = along * z + c
    if across < 1e-12:
        return p @ (f(r * z + b) * g(mean))
    y, q = gauss_rule(-mean / across)
    return p @ (f(r * z + b) * np.sum(q * g(mean[:, None] + across * y), axis=1))


def true_risk(link, teachers, outer, activation, points):
    """For equal neurons (a, w, b)."""
    f, g = (FUNCTIONS.get(name, name) for name in (activation, link))
    units = [(f, x[1:-1], x[-1]) for x in points] + [(g, w, 0.0) for w in np.array(teachers, float)]
    a = [*points[:, 0] / len(points), *-np.array(outer)]
    pairs = combinations_with_replacement(range(len(units)), 2)
    return sum(a[i] * a[j] * product_mean(units[i], units[j]) / (1 + (i == j)) for i, j in pairs)


TEACHERS, OUTER = [[1.0, 0.5, 0], [0, -1.5, 0.7]], [1.0, -0.6]


@pytest.mark.parametrize(
    "link, activation, size",
    [
        ("he4", "tanh", 1),
        ("tanh", "tanh", 6),
        ("relu", "relu", 1),
        ("erf", "erf", 1),
        ("relu", "he3", 1),
        ("he3", "sin", 3),
        (np.sign, elu, 1),
    ],
)
def test_the_square_loss_with_a_bias_is_exact(link, activation, size):
    rng = np.random.default_rng(1)
    points, move = size * rng.normal(0, 0.7, (3, 5)), rng.normal(size=(3, 5))
    problem = network(Teacher(TEACHERS, OUTER, link, noise=0.2), activation, bias=True)
    truth = lambda x: true_risk(link, TEACHERS, OUTER, activation, x) + 0.02
    assert problem.risk(Atoms(points)) == pytest.approx(truth(points), rel=1e-8)
    slope = (truth(points + 1e-4 * move) - truth(points - 1e-4 * move)) / 2e-4
    assert -np.sum(problem.velocity(Atoms(points)) * move) / 3 == pytest.approx(slope, rel=1e-5)
    V, U = problem.V(points), problem.U(points, points)
    assert problem.potential(points, Atoms(points)) == pytest.approx(V + U.mean(1), rel=1e-6)


@pytest.mark.parametrize("dim, sphere", [(1, False), (3, True)])
@pytest.mark.parametrize("activation", ["softplus", "relu"])
def test_a_bias_is_exact_on_a_line_and_for_unit_neurons(dim, sphere, activation):
    points = np.random.default_rng(2).normal(size=(4, dim + 2))
    if sphere:
        points[:, 1:-1] /= np.linalg.norm(points[:, 1:-1], axis=1, keepdims=True)
    problem = network(SingleIndex(dim, "relu"), activation, bias=True, sphere=sphere)
    f = FUNCTIONS.get(activation, lambda z: np.logaddexp(0, z))
    truth = true_risk("relu", np.eye(1, dim), [1], f, points)
    assert problem.risk(Atoms(points)) == pytest.approx(truth, rel=1e-8)


@pytest.mark.parametrize("activation", ["tanh", lambda z: np.clip(z, -0.5, 1) + z / 5 + 1])
def test_on_a_line_the_velocity_is_the_slope_of_the_risk(activation):
    points = np.array([[1, 0.8, 0.3], [-2, -1.5, 0.4], [0.7, 0, 0.2]])
    problem, steps = network(Teacher([[2], [-1]], OUTER, "relu"), activation, bias=True), np.eye(9)
    risk = lambda step: problem.risk(Atoms(points + 1e-5 * step.reshape(3, 3)))
    slopes = [(risk(step) - risk(-step)) / 2e-5 for step in steps]
    assert -problem.velocity(Atoms(points)).ravel() / 3 == pytest.approx(slopes, abs=1e-7)
    V, U = problem.V(points), problem.U(points, points)
    assert problem.potential(points, Atoms(points)) == pytest.approx(V + U.mean(1), abs=1e-9)


def test_the_two_gaussians_take_a_bias_exactly():
    data, points = isotropic_gaussians(3, 0.5).data, np.array([[1.5, 1, 0.3, 0, -0.4]])
    (z,), (p,) = gauss_rule(np.zeros(1))
    outputs = lambda y: 1.5 * np.tanh((1 + y / 2) * np.hypot(1, 0.3) * z - 0.4)
    truth = sum(p @ (y - outputs(y)) ** 2 for y in (1, -1)) / 4
    assert network(data, "tanh", bias=True).risk(Atoms(points)) == pytest.approx(truth, rel=1e-10)


def test_a_hard_target_is_not_learnt_by_fitting_draws():
    problem = network(SingleIndex(200, "he3"), "tanh", bias=True)
    run = solve(problem, Particles(16), [0, 60], accuracy=False)  # Replicas would not change it.
    X, y = SingleIndex(200, "he3").sample(30_000, seed=7)
    f = run.predict(X)  # E y^2 = 1 is known, and is most of the noise in a plain mean.
    changes = f * (f / 2 - y)
    assert abs(0.5 + changes.mean() - run.risk[-1]) < 4 * changes.std() / len(y) ** 0.5 < 0.04
    assert run.balance.status == "passed"


def test_the_bar_of_given_neurons_covers_the_true_risk():
    start = Atoms(np.random.default_rng(0).normal(0, 0.5, (6, 7)))
    run = solve(network(SingleIndex(5, "he4"), "tanh", bias=True, initial=start), Particles(), [5])
    truth = true_risk("he4", np.eye(1, 5), [1], "tanh", run.measures[-1].points)
    assert abs(run.risk[-1] - truth) <= wgf.error_bars(run)["risk"][-1] + 1e-10 < 1e-6


def turned(norm, angle):
    return norm * np.array([np.cos(angle), np.sin(angle), 0])


@pytest.mark.parametrize(
    "name, teacher, student, bias",
    [
        ("tanh", 50, turned(50, 0.03), 0),
        ("tanh", 30, turned(100, 0), 0),
        ("tanh", 50, turned(50, 0.01), 0.5),
        (lambda z: np.exp(-z * z), 30, turned(-30, 0), 0),
    ],
)
def test_steep_aligned_neurons_get_the_terms_that_they_need(name, teacher, student, bias):
    point = np.array([[1, *student, bias]])
    truth = true_risk(name, [turned(teacher, 0)], [1], name, point)
    problem = network(Teacher([turned(teacher, 0)], [1], name), name, bias=bool(bias))
    atom = Atoms(point[:, : 4 + bool(bias)])
    assert problem.risk(atom) == pytest.approx(truth, rel=3e-3, abs=1e-7)


def test_a_fast_oscillation_is_not_taken_for_zero():
    problem = network(Teacher([[40, 0, 0]], [1], "sin"), "sin", outer="fixed")
    assert problem.risk(Atoms([[41, 0, 0]])) == pytest.approx((1 - np.exp(-0.5)) / 2, rel=1e-3)
    problem = wgf.problems.single_index(3, lambda z: np.sin(40 * z), lambda z: np.sin(41 * z))
    assert problem.risk(Atoms([[1, 0, 0]])) == pytest.approx((1 - np.exp(-0.5)) / 2, rel=1e-3)


def test_a_steep_activation_on_the_sphere_gets_its_terms_too():
    sharp = lambda z: np.tanh(150 * z)
    problem, point = wgf.problems.single_index(3, sharp, sharp), turned(1, 0.015)
    truth = true_risk(sharp, [[1, 0, 0]], [1], sharp, np.array([[1, *point, 0]]))
    assert problem.risk(Atoms([point])) == pytest.approx(truth, rel=3e-3)


@pytest.mark.parametrize("step", [4.0, lambda t: 4.0])
@pytest.mark.parametrize("activation, loss", [("he2", "square"), ("relu", "exponential")])
def test_sgd_that_diverges_quotes_the_users_step_and_a_smaller_one_works(step, activation, loss):
    X, y = SingleIndex(10, "he2").sample(50)
    data = SingleIndex(10, "he2") if loss == "square" else Samples(9 * X, y > 0)
    problem = network(data, activation, loss=loss)
    with pytest.raises(wgf.SolverError, match=r"diverges with the step 4\. Use a smaller step"):
        solve(problem, SGD(20, step=step), 20.0)
    assert solve(problem, SGD(20, step=4e-4), [0, 1], accuracy=False).risk[-1] < 1
