"""Learning curves, random features, the kernel flow, and ridge with weights and several outputs."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as some
from plain_network import ACTIVATIONS, X, Y

import wgf
from wgf import lazy

KERNEL, Z = lazy.NTK("relu", 3), X[:5] + 0.2


def simulated(values, target, n, ridge, noise, features, repeats):
    """Ridge on Gaussian features, whose error is known exactly from the fitted coefficients."""
    rng, errors = np.random.default_rng(n), []
    for _ in range(repeats):
        z, mixing = rng.standard_normal((n, len(values))), np.sqrt(values)[:, None]
        y = z @ target + noise * rng.standard_normal(n)
        if features:
            mixing = mixing * rng.standard_normal((len(values), features)) / features**0.5
        F = z @ mixing if features else z * mixing.T
        weights = F.T @ np.linalg.pinv(F @ F.T + ridge * np.eye(n), hermitian=True, rcond=1e-13) @ y
        errors.append(
            np.sum(((mixing @ weights if features else mixing[:, 0] * weights) - target) ** 2)
        )
    return np.mean(errors)


@pytest.mark.parametrize(
    "power, n, ridge, noise, features, tolerance",
    [
        (1.5, 100, 0, 0, None, 0.05),
        (2.0, 60, 0.1, 0.5, None, 0.05),
        (1.2, 120, 0, 0.5, None, 0.05),
        (1.5, 100, 0, 0.3, 40, 0.1),
        (1.5, 60, 0, 0.3, 200, 0.1),
        (1.5, 80, 0.05, 0.3, 80, 0.1),
    ],
)
def test_the_learning_curve_is_that_of_simulation(power, n, ridge, noise, features, tolerance):
    k = np.arange(1, 401.0)
    found = lazy.learning_curve(k**-power, 1 / k, n, ridge=ridge, noise=noise, features=features)
    assert found == pytest.approx(
        simulated(k**-power, 1 / k, n, ridge, noise, features, 120), rel=tolerance
    )


def test_isotropic_least_squares_has_its_closed_form():
    curve = lazy.learning_curve([1] * 50, [50**-0.5] * 50, [10, 50, 200], noise=0.5)
    assert curve == pytest.approx([0.8 + 0.25 * 10 / 40, np.inf, 0.25 * 50 / 150])
    widths = lazy.learning_curve(np.ones(50), np.ones(50), 20, features=[10, 20, 1e9])
    assert widths == pytest.approx([2 * 40, np.inf, 30])


def test_the_spectrum_of_a_data_set_predicts_the_error_on_its_rows():
    data = wgf.data.SingleIndex(8, "relu", covariance=np.arange(1, 9) ** -1.0)
    (inputs, y), kernel = data.sample(700), lazy.NTK("relu", 8)
    found = lazy.spectrum(kernel, X=inputs, y=y)
    assert found.eigenvalues == pytest.approx(
        np.linalg.eigvalsh(kernel(inputs))[::-1] / 700, abs=1e-12
    )
    assert np.sum(found.coefficients**2) == pytest.approx(np.mean(y**2))
    rows = wgf.data.Samples(inputs, y)
    errors = [
        rows.error(lazy.KernelRidge(kernel, 0.3).fit(*rows.sample(60, seed))) for seed in range(40)
    ]
    assert lazy.learning_curve(
        found.eigenvalues, found.coefficients, 60, ridge=0.3
    ) == pytest.approx(np.mean(errors), rel=0.2)


@pytest.mark.parametrize("name", [*ACTIVATIONS, "sigmoid", "kinked"])
def test_random_features_are_a_mean_over_the_sphere(name):
    own = {"sigmoid": lambda z: 1 / (1 + np.exp(-z)), "kinked": lambda z: np.maximum(z, 0.3)}
    function = own.get(name) or ACTIVATIONS[name][0]
    activation, inputs = function if name == "kinked" else name, np.vstack([X[:4, :2], [0, 0]])
    angles = 2 * np.pi * (np.arange(20_000) + 0.5) / 20_000
    features = function(inputs @ [np.cos(angles), np.sin(angles)])
    assert lazy.RandomFeatures(activation, 2)(inputs) == pytest.approx(
        features @ features.T / 20_000, abs=1e-7
    )
    finite = lazy.RandomFeatures(activation, 2, 6)
    features = function(inputs @ finite.weights.T)
    assert finite(inputs) == pytest.approx(features @ features.T / 6)
    assert len(np.unique(finite.weights, axis=0)) == 6


def test_random_features_have_a_spectrum_by_degree():
    # E (<w, x>_+)^2 = 1/2 at |x|^2 = d, of which the linear part has a half.
    found = lazy.spectrum(lazy.RandomFeatures("relu", 6), 3)
    assert found.weights[[1, 3]] == pytest.approx([0.25, 0], abs=1e-12)
    assert found.weights.sum() + found.self_induced_ridge[-1] == pytest.approx(0.5)


@given(some.sampled_from([0.0, 0.3]), some.integers(0, 100))
def test_a_weight_counts_as_repeated_rows(ridge, seed):
    counts = np.random.default_rng(seed).integers(0, 3, len(X))
    for model in lazy.KernelRidge(KERNEL, ridge), lazy.KernelFlow(KERNEL, 30 * ridge + 1):
        repeated = model.fit(X.repeat(counts, 0), Y.repeat(counts, 0)).predict(Z)
        assert model.fit(X, Y, sample_weight=counts).predict(Z) == pytest.approx(repeated, abs=1e-7)


def test_several_outputs_are_fitted_each_by_itself():
    weights = np.linspace(0.5, 2, len(X))
    model = lazy.KernelRidge(KERNEL, 0.2).fit(scipy.sparse.csr_matrix(X), Y.tolist(), weights)
    dual = np.linalg.solve(KERNEL(X) + np.diag(0.2 / weights), Y)
    assert model.predict(Z) == pytest.approx(KERNEL(Z, X) @ dual)
    assert model.rkhs_norm_**2 == pytest.approx(np.sum(dual * (KERNEL(X) @ dual)))
    path, rest = model.path([0.2, 1]), lambda k: np.arange(len(X)) != k
    assert path.predict(Z)[:, :, 0] == pytest.approx(model.predict(Z))
    fits = [
        lazy.KernelRidge(KERNEL, 1).fit(X[rest(k)], Y[rest(k)], weights[rest(k)])
        for k in range(len(X))
    ]
    misses = [np.sum((fit.predict(X[[k]]) - Y[k]) ** 2) for k, fit in enumerate(fits)]
    assert path.leave_one_out[1] == pytest.approx(np.average(misses, weights=weights))


def test_the_kernel_flow_runs_from_zero_to_the_interpolant():
    at = lambda time: lazy.KernelFlow(KERNEL, time).fit(X, Y[:, 0]).predict(Z)
    assert not at(0).any() and at(1e-6) / 1e-6 == pytest.approx(
        KERNEL(Z, X) @ Y[:, 0] / 24, rel=1e-5
    )
    assert at(np.inf) == pytest.approx(lazy.KernelRidge(KERNEL).fit(X, Y[:, 0]).predict(Z))


def test_alignment_is_a_cosine():
    y = Y[:, 0]
    assert lazy.alignment(np.outer(y, y), y) == pytest.approx(1)
    assert lazy.alignment(np.eye(24), list(y)) == pytest.approx(24**-0.5)
    assert lazy.alignment(np.multiply.outer(Y, Y), Y) == pytest.approx(1)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: lazy.learning_curve([1, -1], [1, 1], 5), "must not be negative"),
        (lambda: lazy.learning_curve([1, 1], [1], 5), "one length"),
        (lambda: lazy.learning_curve([1], [1], 5, features=0), "features must be"),
        (lambda: lazy.KernelFlow(KERNEL, -1), "time must be at least 0"),
        (lambda: lazy.KernelRidge(KERNEL).fit(X, Y, -np.ones(24)), "sample_weight must not be neg"),
        (lambda: lazy.KernelRidge(KERNEL).fit(X, Y).split(1), "one output"),
        (lambda: lazy.spectrum(KERNEL, y=Y), "Pass X"),
        (lambda: lazy.alignment(np.eye(3), Y), r"shapes are \(3, 3\)"),
    ],
)
def test_bad_input_is_refused_by_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
