import pickle
import tracemalloc

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import wgf
from wgf import lazy


def sample(n, dim, noise=0.3, inputs="gaussian", seed=0):
    return wgf.data.SingleIndex(dim, "linear", noise, inputs).sample(n, seed)


def linear(X, Z):
    return X @ Z.T


@pytest.mark.parametrize("ridge", [0, 0.5])
@pytest.mark.parametrize("kernel", [lazy.NTK("relu", 12), lazy.NTK("softplus", 12), np.exp])
def test_fit_is_the_dense_formula_across_tiles(kernel, ridge):
    (X, y), new = sample(600, 12), sample(300, 12, seed=1)[0]
    matrix = kernel if kernel is not np.exp else lambda A, B: np.exp(A @ B.T / 12)
    dual = np.linalg.solve(matrix(X, X) + ridge * np.eye(600), y)
    model = lazy.KernelRidge(kernel, ridge).fit(X, y)
    assert_allclose(model.predict(new), matrix(new, X) @ dual, atol=1e-7)
    assert model.rkhs_norm_ == pytest.approx(np.sqrt(dual @ matrix(X, X) @ dual))


@pytest.mark.parametrize(
    "kernel", [lazy.NTK("relu", 2), lazy.NTK("tanh", 2), lazy.NTK("relu", 2, 50), linear, np.exp]
)
def test_duplicate_inputs_are_fitted_by_their_mean_label(kernel):
    X = [[1, 0], [1, 0], [0, 1]]
    model = lazy.KernelRidge(kernel).fit(X, [1, 3, 5])
    assert_allclose(model.predict(X), [2, 2, 5], atol=1e-10)
    assert_allclose(model.path([0]).predict(X)[:, 0], [2, 2, 5], atol=1e-10)


@given(
    rows=st.lists(st.integers(0, 6), min_size=1, max_size=12),
    ridge=st.sampled_from([0, 1e-3, 2, 1e9]),
)
def test_repeated_zero_and_parallel_rows_give_the_pseudoinverse_fit(rows, ridge):
    pool, new = sample(7, 3)[0], sample(5, 3, seed=1)[0]
    pool[5], pool[6] = 0, 2 * pool[0]
    X, y, kernel = pool[rows], np.cos(np.arange(len(rows))), lazy.NTK("relu", 3)
    dual = np.linalg.pinv(kernel(X) + ridge * np.eye(len(X)), 1e-12) @ y
    model = lazy.KernelRidge(kernel, ridge).fit(X, y)
    assert_allclose(model.predict(new), kernel(new, X) @ dual, atol=1e-9 / (1 + ridge))
    assert model.rkhs_norm_**2 == pytest.approx(dual @ kernel(X) @ dual, rel=1e-6, abs=1e-24)


@pytest.mark.parametrize("n", [4, 7, 300])
def test_linear_kernel_at_zero_ridge_is_least_squares_of_least_norm(n):
    X, y = sample(n, 6)
    weights = np.linalg.lstsq(X, y)[0]
    model = lazy.KernelRidge(linear).fit(X, y)
    assert_allclose(model.predict(np.eye(6)), weights, atol=1e-10)
    assert model.rkhs_norm_ == pytest.approx(np.linalg.norm(weights))


def test_rows_of_very_different_norms_are_all_interpolated():
    X, y = sample(30, 5)
    scales = np.geomspace(1e-6, 1e6, 30)
    X, y = X * scales[:, None], y * scales
    assert_allclose(lazy.KernelRidge(lazy.NTK("relu", 5)).fit(X, y).predict(X), y, rtol=1e-8)


def test_interpolation_lost_to_round_off_is_reported():
    with pytest.warns(wgf.AccuracyWarning, match="cannot interpolate"):
        lazy.KernelRidge(np.exp).fit(*sample(200, 3, inputs="sphere"))


@pytest.mark.parametrize("kernel", [lazy.NTK("relu", 4), linear])
def test_path_matches_refitting_without_each_row(kernel):
    (X, y), ridges = sample(14, 4), [0, 1e-3, 0.3, 10]
    X[1] = X[0]
    path = lazy.KernelRidge(kernel).fit(X, y).path(ridges)
    for k, ridge in enumerate(ridges):
        model = lazy.KernelRidge(kernel, ridge)
        left_out = [
            model.fit(np.delete(X, i, 0), np.delete(y, i)).predict(X[[i]])[0] for i in range(14)
        ]
        assert path.leave_one_out[k] == pytest.approx(np.mean((left_out - y) ** 2))
        assert_allclose(path.predict(X + 1)[:, k], model.fit(X, y).predict(X + 1), atol=1e-9)
        assert path.rkhs_norm[k] == pytest.approx(model.rkhs_norm_)
    assert path.best_ridge == ridges[np.argmin(path.leave_one_out)]


def test_spiky_part_fits_the_noise_while_its_norm_falls_with_dimension():
    norms = []
    for dim in (10, 30, 90):
        data = wgf.data.SingleIndex(dim, "linear", 0.5, "sphere")
        (X, y), new = data.sample(10 * dim), data.sample(4000, 1)[0]
        parts = lazy.KernelRidge(lazy.NTK("relu", dim)).fit(X, y).split(1)
        assert_allclose(parts.smooth(X) + parts.spiky(X), y, atol=1e-9)
        assert np.corrcoef(parts.spiky(X), y - data.target(X))[0, 1] > 0.8
        for part, norm in ((parts.smooth, parts.smooth_norm), (parts.spiky, parts.spiky_norm)):
            assert norm == pytest.approx(np.sqrt(np.mean(part(new) ** 2)), rel=0.05)
        norms.append(parts.spiky_norm)
    assert norms[2] < 0.8 * norms[1] < 0.64 * norms[0]


def test_interpolating_noise_is_harmful_in_three_dimensions():
    data, kernel = wgf.data.SingleIndex(3, "linear", 0.5, "sphere"), lazy.NTK("relu", 3)
    X, y = data.sample(400)
    interpolant = lazy.KernelRidge(kernel).fit(X, y)
    ridge = interpolant.path(np.geomspace(0.01, 100, 9)).best_ridge
    tuned = lazy.KernelRidge(kernel, ridge).fit(X, y)
    assert data.error(interpolant, 2000) > 5 * data.error(tuned, 2000)


def test_memory_is_one_triangle_to_fit_and_flat_to_predict():
    (X, y), new = sample(2000, 4), sample(20000, 4, seed=1)[0]
    model = lazy.KernelRidge(lazy.NTK("relu", 4), 0.1).fit(X[:300], y[:300])
    threads = numba.get_num_threads()
    numba.set_num_threads(1)
    tracemalloc.start()
    try:
        model.fit(X, y).predict(new)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        numba.set_num_threads(threads)
    assert peak < 0.75 * 8 * 2000**2


def test_thread_count_does_not_change_a_bit():
    (X, y), threads = sample(800, 8), numba.get_num_threads()
    fitted = lambda: lazy.KernelRidge(lazy.NTK("tanh", 8), 0.1).fit(X, y).predict(X + 1)
    numba.set_num_threads(1)
    try:
        alone = fitted()
    finally:
        numba.set_num_threads(threads)
    assert np.array_equal(alone, fitted())


def test_frames_float32_and_later_edits_change_nothing():
    X, y = (a.astype(np.float32) for a in sample(30, 3))
    expected = lazy.KernelRidge(np.exp, 0.1).fit(X.tolist(), y.tolist()).predict(X)
    frame = pd.DataFrame(X.astype(float), columns=list("abc"))
    model = lazy.KernelRidge(np.exp, 0.1).fit(frame, pd.Series(y))
    shuffled = frame[["c", "a", "b"]].copy()
    frame.iloc[:] = 0.0
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(shuffled), expected)


def test_scikit_learn_can_tune_it_and_lend_it_kernels():
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.metrics.pairwise import rbf_kernel
    from sklearn.model_selection import GridSearchCV

    X, y = sample(60, 4)
    search = GridSearchCV(lazy.KernelRidge(lazy.NTK("relu", 4)), {"ridge": [0.3, 1e4]}).fit(X, y)
    assert search.best_params_ == {"ridge": 0.3}
    ours, theirs = lazy.KernelRidge(rbf_kernel, 0.2), KernelRidge(0.2, kernel="rbf")
    assert ours.fit(X, y).score(-X, y) == pytest.approx(theirs.fit(X, y).score(-X, y))


def fit(kernel, n=20):
    return lazy.KernelRidge(kernel).fit(*sample(n, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lazy.KernelRidge("relu"), "must be a wgf.lazy.NTK"),
        (lambda: lazy.KernelRidge(linear, -1), "at least 0"),
        (lambda: lazy.KernelRidge(linear).predict([[1]]), "not fitted"),
        (lambda: lazy.KernelRidge(linear).set_params(alpha=1), "no parameter 'alpha'"),
        (lambda: fit(linear, 10**6), r"needs about 4,001\.0 GB"),
        (lambda: fit(lazy.NTK("relu", 3)), "dim=2"),
        (lambda: fit(lambda X, Z: X[:, 0] * Z[:, 0]), r"shape \(20, 20\)"),
        (lambda: fit(lambda X, Z: X @ Z.T + X[:, :1]), "symmetric"),
        (lambda: fit(np.cos), "semidefinite"),
        (lambda: fit(np.log), "must be finite"),
        (lambda: fit(linear).path([1, -1]), ">= 0"),
        (lambda: fit(linear).split(1), "on the sphere"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
