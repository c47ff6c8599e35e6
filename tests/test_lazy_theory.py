import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import ive

import wgf
from wgf import lazy
from wgf.data import Samples, SingleIndex, Teacher

LINK = wgf.Hermite([0, 1, 1])
# Computed apart from this library, for the ReLU kernel at zero ridge: the same fixed-point
# formula, and the mean and standard error of 12 simulated fits.
REFERENCE = SingleIndex(20, LINK, noise=0.5, inputs="sphere")
SIZES = [50, 200, 800, 3200]
PREDICTED = [1.116572, 0.49226, 0.09594, 0.027876]
SIMULATED = [1.0689, 0.5027, 0.0929, 0.0271]
STANDARD_ERROR = [0.0414, 0.0262, 0.0024, 0.0005]


def relu_profile(q):
    return q * np.arccos(-q) / (2 * np.pi)


def simulate(kernel, data, n, ridge=0.0):
    model = lazy.KernelRidge(kernel, ridge)
    errors = [data.error(model.fit(*data.sample(n, seed)), 2000, seed) for seed in range(12)]
    return np.mean(errors), np.std(errors, ddof=1) / np.sqrt(12)


@pytest.mark.parametrize(
    "kernel", [lazy.NTK("relu", 20), relu_profile, lambda X, Z: lazy.NTK("relu", 20)(X, Z)]
)
def test_prediction_matches_the_reference(kernel):
    predicted = lazy.predicted_error(kernel, REFERENCE, SIZES)
    assert_allclose(predicted, PREDICTED, rtol=1e-4)
    assert (np.abs(predicted - SIMULATED) < 3 * np.array(STANDARD_ERROR)).all()


TEACHER = Teacher(np.random.default_rng(0).standard_normal((4, 25)) / 4, [1, -1, 2, 1], "relu", 0.2)


@pytest.mark.parametrize(
    ("kernel", "data", "n", "ridge"),
    [
        *[(lazy.NTK("relu", 20), REFERENCE, n, 0) for n in SIZES[:3]],
        (lazy.NTK("relu", 20), SingleIndex(20, LINK, 0.5), 400, 0),
        (lazy.NTK("tanh", 30), SingleIndex(30, "tanh", 0.2), 200, 0.5),
        (lazy.NTK("relu", 3), SingleIndex(3, LINK, 0.5, "sphere"), 200, 0),
        (np.exp, TEACHER, 300, 0.1),
    ],
)
def test_simulation_agrees_with_the_prediction(kernel, data, n, ridge):
    mean, standard_error = simulate(kernel, data, n, ridge)
    assert abs(lazy.predicted_error(kernel, data, n, ridge) - mean) < 3 * standard_error


def test_prediction_on_gaussian_inputs_allows_for_their_norms():
    data = SingleIndex(15, wgf.Hermite([0, 1, 0.7]), noise=0.3)
    assert lazy.predicted_error(np.exp, data, 500, ridge=0.01) == pytest.approx(0.143, abs=0.007)


def test_prediction_in_few_dimensions_has_the_exact_error_of_least_squares():
    # From the mean of an inverse Wishart matrix. The formula for large dimensions gives 0.75.
    error = lazy.predicted_error(lambda q: q, SingleIndex(8, "linear", 0.5), 4)
    assert error == pytest.approx(1 / 2 + 0.25 * 4 / 3, rel=0.05)


def test_an_error_that_cannot_be_predicted_is_refused_and_both_remedies_work():
    kernel, data = lazy.NTK("relu", 3), SingleIndex(3, LINK, 0.5, "sphere")
    with pytest.raises(wgf.AccuracyError, match=r"n = 2800 and ridge=0 .*larger ridge"):
        lazy.predicted_error(kernel, data, 2800)
    assert 0 < lazy.predicted_error(kernel, data, 2800, ridge=0.1) < 0.05
    assert 0.05 < data.error(lazy.KernelRidge(kernel).fit(*data.sample(2800)), 500) < 1


@pytest.mark.parametrize("inputs", ["sphere", "gaussian"])
@pytest.mark.parametrize("dim", [10**4, 10**6])
def test_prediction_sits_on_the_plateaus_in_high_dimension(dim, inputs):
    data = SingleIndex(dim, LINK, 0.5, inputs)
    for kernel in (lazy.NTK("relu", dim), np.exp):
        errors = lazy.predicted_error(kernel, data, [dim**0.5, dim**1.5, dim**2.5])
        assert_allclose(errors, [2, 1, 0], atol=0.04)
        assert 0 < lazy.predicted_error(kernel, data, 10**12) < 1


def test_linear_kernel_predicts_the_double_descent_of_least_squares():
    data = SingleIndex(100, "linear", 0.5)
    errors = lazy.predicted_error(lambda q: q, data, [50, 100, 300])
    assert_allclose(errors, [0.5 + 0.25, np.inf, 0.25 * 100 / 200])


@pytest.mark.parametrize(("activation", "link", "degree"), [("relu", "he3", 3), ("erf", "he2", 2)])
def test_a_degree_without_weight_is_reported_and_never_learned(activation, link, degree):
    data = SingleIndex(30, link, inputs="sphere")
    with pytest.warns(wgf.AccuracyWarning, match=f"no weight at degree {degree}"):
        error = lazy.predicted_error(lazy.NTK(activation, 30), data, 1e12)
    assert error >= lazy.staircase(data, degree - 1) > 0.5


@pytest.mark.parametrize("dim", [2, 3, 50])
def test_exponential_kernel_has_bessel_eigenvalues(dim):
    spectrum, order = lazy.spectrum(np.exp, 5, dim=dim), dim / 2 - 1
    exact = math.gamma(dim / 2) * 2**order * math.e * ive(order + np.arange(6), 1)
    counts = [math.comb(dim + k - 1, k) - math.comb(max(dim + k - 3, 0), dim - 1) for k in range(6)]
    assert_allclose(spectrum.eigenvalues, exact, rtol=1e-8)
    assert spectrum.multiplicities.tolist() == counts
    assert_allclose(spectrum.self_induced_ridge, math.e - np.cumsum(exact * counts), rtol=1e-7)


def test_relu_spectrum_tends_to_its_taylor_series():
    weights = lazy.spectrum(lazy.NTK("relu", 10**7), 5).weights
    assert_allclose(weights, [0, 1 / 4, 1 / (2 * np.pi), 0, 1 / (12 * np.pi), 0], atol=1e-6)
    assert weights[3] == weights[5] == 0


def test_degrees_hidden_by_round_off_are_reported():
    with pytest.warns(wgf.AccuracyWarning, match="above 5"):
        assert len(lazy.spectrum(np.exp, 9, dim=10**4).weights) == 6
    with pytest.raises(wgf.AccuracyError, match="positive ridge"):
        lazy.predicted_error(lazy.NTK("tanh", 3), SingleIndex(3, "tanh", 0.1, "sphere"), 1000)
    assert lazy.predicted_error(
        lazy.NTK("tanh", 3), SingleIndex(3, "tanh", 0.1, "sphere"), 1000, 0.1
    )


@given(st.lists(st.floats(-3, 3), min_size=1, max_size=6), st.integers(0, 7))
def test_gaussian_staircase_is_the_tail_of_the_hermite_series(series, degree):
    tail = sum(c * c for c in series[degree + 1 :])
    data = SingleIndex(7, wgf.Hermite(series))
    assert lazy.staircase(data, degree) == pytest.approx(tail, abs=1e-11)


def test_staircase_on_the_sphere_and_across_a_jump_has_closed_forms():
    square = SingleIndex(6, np.square, inputs="sphere")
    assert [lazy.staircase(square, k) for k in range(3)] == pytest.approx([1.25, 1.25, 0])
    assert lazy.staircase(SingleIndex(6, np.sign), 1) == pytest.approx(1 - 2 / np.pi)
    assert lazy.staircase(SingleIndex(1, "relu", inputs="sphere"), 0) == pytest.approx(0.25)


def test_teacher_staircase_follows_the_arccosine_kernel():
    # The first two neurons make the linear function 2 x_1, and the third is zero.
    weights = [[2, 0], [-1, 0], [0, 0], [3, 4]]
    teacher = Teacher(weights, [1, -2, 5, 1], "relu")
    assert lazy.staircase(teacher, 1) == pytest.approx(25 * (1 / 4 - 1 / (2 * np.pi)), rel=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lazy.predicted_error(lazy.NTK("relu", 20, 8), REFERENCE, 9), "Leave the width"),
        (lambda: lazy.predicted_error(lazy.NTK("relu", 5), REFERENCE, 9), "dim=20"),
        (lambda: lazy.predicted_error(np.exp, REFERENCE, 0), "at least 1"),
        (lambda: lazy.predicted_error(np.cos, REFERENCE, 9), "negative weight"),
        (lambda: lazy.predicted_error(lambda X, Z: X[:, :1] @ Z.T[:1], REFERENCE, 9), "rotated"),
        (lambda: lazy.staircase(Samples([[1]], [1]), 1), "SingleIndex"),
        (lambda: lazy.staircase(REFERENCE, -1), "at least 0"),
        (lambda: lazy.spectrum(np.exp), "dim=d"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
