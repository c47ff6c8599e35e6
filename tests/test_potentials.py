import math

import numba
import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats as st
from cases import spring, unit_rows, well

import wgf
from wgf import Atoms, data, problems
from wgf.flow.problem import as_flow


def leaky(z):
    return np.maximum(z, 0.2 * z)


FUNCTIONS = {
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "erf": scipy.special.erf,
    "he2": lambda z: (z * z - 1) / 2**0.5,
    leaky: leaky,
}
RNG = np.random.default_rng(0)
TEACHERS = RNG.normal(0, 0.6, (3, 4))
INPUTS = RNG.standard_normal((200_000, 4))


def assert_velocity_is_minus_the_gradient(problem, x):
    rng = np.random.default_rng(1)
    space, weights = problem.space, rng.dirichlet(np.ones(len(x)))
    way, h = space.tangent(x, rng.standard_normal(x.shape)), 1e-5
    up, down = (problem.energy(Atoms(space.retract(x + s * way), weights)) for s in (h, -h))
    velocity = problem.velocity(Atoms(x, weights)) / space.mobility
    assert np.sum(weights @ (velocity * way)) == pytest.approx((down - up) / (2 * h), abs=1e-8)


def assert_is_the_mean(value, samples):
    assert np.all(np.abs(value - samples.mean(0)) <= 4.5 * samples.std(0) / len(samples) ** 0.5)


@pytest.mark.parametrize("activation", FUNCTIONS)
@pytest.mark.parametrize("sphere", [False, True])
@pytest.mark.parametrize("teacher", ["same", "other", "many"])
def test_population_potentials_match_monte_carlo_and_differences(activation, sphere, teacher):
    sigma = FUNCTIONS[activation]
    source, y = {
        "same": (data.SingleIndex(4, activation), sigma(INPUTS[:, 0])),
        "other": (data.SingleIndex(4, "sin"), np.sin(INPUTS[:, 0])),
        "many": (
            data.Teacher(TEACHERS, [1, -2, 1], activation),
            sigma(INPUTS @ TEACHERS.T) @ [1, -2, 1],
        ),
    }[teacher]
    problem = problems.network(source, activation, sphere=sphere, ridge=0.1, outer_rate=3)
    w = unit_rows(4, 4) * (1 if sphere else np.array([[0.05], [0.7], [1.0], [2.5]]))
    x = np.column_stack([[1, -0.5, 2, 0.3], w])
    outputs = sigma(INPUTS @ w.T) * x[:, 0]
    assert_is_the_mean(problem.V(x), -y[:, None] * outputs)
    assert_is_the_mean(problem.U(x, x), outputs[:, :, None] * outputs[:, None, :])
    assert_is_the_mean(problem.risk(Atoms(x)), (y - outputs.mean(1)) ** 2 / 2)
    assert_velocity_is_minus_the_gradient(problem, x)


def test_two_gaussians_match_monte_carlo_and_differences():
    problem, w = (
        problems.isotropic_gaussians(4, 0.5),
        unit_rows(5, 4) * np.linspace(0.3, 2, 5)[:, None],
    )
    y = np.resize([1, -1], len(INPUTS))
    f = np.clip(10 * (INPUTS * (1 + 0.5 * y)[:, None]) @ w.T - 7.5, -2.5, 7.5).mean(1)
    assert_is_the_mean(problem.risk(Atoms(w)), (y - f) ** 2 / 2)
    assert_velocity_is_minus_the_gradient(problem, w)


def test_empirical_risk_is_the_mean_over_rows_and_takes_a_data_frame():
    X, y = pd.DataFrame(INPUTS[:700], columns=list("abcd")), pd.Series(np.sin(INPUTS[:700, 0]))
    problem, x = problems.network(data.Samples(X, y), "tanh"), RNG.standard_normal((300, 5))
    f = np.tanh(INPUTS[:700] @ x[:, 1:].T) @ x[:, 0] / 300
    assert problem.risk(Atoms(x)) == pytest.approx(np.mean((y - f) ** 2) / 2, rel=1e-12)
    assert problem.predict(X[list("dcba")], Atoms(x)) == pytest.approx(f, abs=1e-14)
    assert_velocity_is_minus_the_gradient(problem, x)


def test_tiled_relu_velocity_matches_the_dense_formula_on_any_thread_count():
    w, problem = unit_rows(1100, 20), problems.single_index(20, "relu", "relu")
    slope = lambda t: (np.pi - np.arccos(np.clip(t, -1, 1))) / (2 * np.pi)
    gradient = slope(w @ w.T) @ w / len(w) - np.outer(slope(w[:, 0]), np.eye(20)[0])
    expected = w * np.sum(w * gradient, axis=1, keepdims=True) - gradient
    threaded, threads = problem.velocity(Atoms(w)), numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        assert np.array_equal(problem.velocity(Atoms(w)), threaded)
    finally:
        numba.set_num_threads(threads)
    assert np.abs(threaded - expected).max() < 1e-10


@pytest.mark.parametrize("sphere", [False, True])
def test_the_series_for_a_users_erf_matches_the_closed_form(sphere):
    w = unit_rows(600, 3) * (1 if sphere else RNG.uniform(0, 2, (600, 1)))
    closed, series = (
        problems.network(data.SingleIndex(3, f), f, outer="fixed", sphere=sphere)
        for f in ("erf", math.erf)
    )
    scaled = w / np.sqrt(0.5 + np.sum(w * w, axis=1, keepdims=True))
    assert np.abs(series.U(w, w) - 2 / np.pi * np.arcsin(scaled @ scaled.T)).max() < 1e-10
    assert np.abs(series.velocity(Atoms(w)) - closed.velocity(Atoms(w))).max() < 1e-9


@pytest.mark.parametrize("dim", [3, 20])
def test_reduced_relu_interaction_is_the_closed_form_averaged_over_rotations(dim):
    a, b = np.array([0.3, 1.5, 2.9]), np.array([0.05, 1.1, 2.0])
    u, weights = scipy.special.roots_jacobi(400, (dim - 4) / 2, (dim - 4) / 2)
    t = np.outer(np.cos(a), np.cos(b))[..., None] + np.outer(np.sin(a), np.sin(b))[..., None] * u
    kernel = (np.sqrt(1 - t * t) + (np.pi - np.arccos(t)) * t) / (2 * np.pi)
    reduced = problems.single_index(dim, "relu", "relu").reduced()
    assert np.abs(reduced.U(a, b) - kernel @ weights / weights.sum()).max() < 1e-9
    assert_velocity_is_minus_the_gradient(reduced, a)


@pytest.mark.parametrize("activation", FUNCTIONS)
def test_a_zero_neuron_and_twin_neurons_give_no_nan(activation):
    problem = problems.network(data.SingleIndex(3, "tanh"), activation)
    x = np.array([[1, 0, 0, 0], [1, 0.6, 0.8, 0], [1, 0.6, 0.8, 0]])
    velocity = problem.velocity(Atoms(x))
    assert np.isfinite(velocity).all()
    merged = Atoms(x[:2], [1 / 3, 2 / 3])
    assert problem.risk(Atoms(x)) == pytest.approx(problem.risk(merged), abs=1e-10)
    assert velocity[1:] == pytest.approx(problem.velocity(merged)[[1, 1]], abs=1e-7)


def test_mean_risk_of_independent_neurons_follows_the_one_over_m_formula():
    problem, m = problems.single_index(10, "tanh", "tanh"), 8
    risks = np.array([problem.risk(Atoms(unit_rows(m, 10, seed))) for seed in range(3000)])
    mean_square = st.norm.expect(lambda z: np.tanh(z) ** 2)
    assert_is_the_mean(mean_square / 2 + mean_square / (2 * m), risks)
    assert risks.mean() - mean_square / 2 > 10 * risks.std() / len(risks) ** 0.5


@pytest.mark.parametrize("space", [wgf.Interval(-3, 3), wgf.Euclidean(1)])
@pytest.mark.parametrize(
    "U, force",
    [
        (lambda x, y: math.exp(-((x - y) ** 2)), lambda z: 2 * z * np.exp(-z * z)),
        (lambda x, y: scipy.special.j0(x - y), scipy.special.j1),
        (lambda x, y: x - y if x > y else y - x, lambda z: -np.sign(z)),
        (
            lambda x, y: scipy.special.erf(abs(x - y)),
            lambda z: -np.sign(z) * np.exp(-z * z) * 2 / np.pi**0.5,
        ),
    ],
)
def test_any_users_interaction_gives_its_force(space, U, force):
    x = np.array([-2, -0.5, 0.3, 0.3, 0.3001, 2.5])
    problem = wgf.Problem(scipy.special.erf, U, space=space, initial=st.norm(0, 0.5))
    expected = force(np.subtract.outer(x, x)).mean(1) - 2 / np.pi**0.5 * np.exp(-x * x)
    assert np.abs(problem.velocity(Atoms(x)) - expected).max() < 1e-9


def test_coincident_particles_feel_no_force_from_the_distance():
    distance = lambda x, y: np.sqrt(np.sum((x - y) ** 2))
    for gradient in (None, lambda x, y: (x - y) / np.sqrt(np.sum((x - y) ** 2))):
        pair = Atoms([[1, 2], [1, 2]])
        problem = wgf.Problem(None, distance, space=wgf.Euclidean(2), initial=pair, grad_U=gradient)
        assert np.abs(problem.velocity(pair)).max() < 1e-9


def test_a_smooth_interaction_is_compressed_to_its_rank():
    problem = wgf.Problem(None, spring, space=wgf.Interval(-6, 6), initial=st.norm())
    assert len(as_flow(problem).energy.risk_terms.factors(np.linspace(-6, 6, 50)).left) == 3


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"U": lambda x, y: x * y * y}, "symmetric"),
        ({"V": well, "grad_V": lambda x: 1.02 * x}, "grad_V is"),
        ({"U": spring, "grad_U": lambda x, y: y - x}, "grad_U is"),
        ({"V": np.log}, "V is nan"),
        ({"V": np.sign}, "jumps"),
        ({"U": lambda x, y: -np.log(abs(x - y))}, "interacts with itself"),
        ({"V": well, "space": wgf.Circle()}, "period"),
        ({"V": well, "space": wgf.Euclidean(2)}, "one number"),
        ({"initial": st.norm(4, 1)}, "50% of its mass"),
        ({"initial": st.norm(4, 1).pdf}, "50% of its mass"),
        ({"initial": Atoms([0, 5])}, "50% of its mass"),
        ({"initial": np.sin}, "not negative"),
        ({"temperature": -1}, "temperature must be at least 0, but it is -1"),
    ],
)
def test_a_bad_flow_is_refused_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        wgf.Problem(**{"space": wgf.Interval(-4, 4), "initial": st.norm(0, 0.5)} | arguments)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: problems.single_index(1, "tanh", "tanh"), "at least 3, but it is 1"),
        (lambda: problems.single_index(5, "tahn", "tanh"), "Unknown link 'tahn'. Did you mean"),
        (lambda: problems.single_index(5, "tanh", np.sign), "jumps"),
        (lambda: problems.single_index(10**9, "tanh", "tanh"), "limit"),
        (lambda: data.Samples([[1, 2], [3, np.nan]], [1, 2]), "row 1, column 1"),
        (lambda: data.Samples([[1, 2], [3, 4]], [1, 2, 3]), r"shape \(3,\)"),
        (lambda: problems.network(data.SingleIndex(5, "tanh"), "tanh").reduced(), "outer weights"),
        (lambda: problems.symmetric_network(5, "tanh", "tanh").reduced(), "second coordinate"),
    ],
)
def test_a_bad_network_is_refused_with_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_names_and_numbers_may_come_in_any_form():
    clean, messy = (
        problems.single_index(5, "relu", "he2"),
        problems.single_index(5.0, " ReLU", "He2"),
    )
    w = unit_rows(9, 5)
    assert messy.risk(Atoms(w.tolist())) == clean.risk(Atoms(w))
    assert messy.risk(Atoms(w.astype(np.float32))) == pytest.approx(clean.risk(Atoms(w)), abs=1e-7)


@pytest.mark.parametrize("dim", [3, 20, 10**4])
def test_the_grids_factors_of_a_kinked_interaction_are_its_cell_means(dim):
    reduced, edges = (
        problems.single_index(dim, "relu", "relu").reduced(),
        np.linspace(0, np.pi, 701),
    )
    left, right = as_flow(reduced).energy.risk_terms.factors(edges)
    nodes = edges[:-1] + np.pi / 700 * (0.5 + np.array([[-1], [1]]) / 12**0.5)
    means = sum(reduced.U(x[::23], y) for x in nodes for y in nodes) / 4
    assert np.abs(left[:, ::23].T @ right - means).max() < 2e-8
    assert len(left) < 400
