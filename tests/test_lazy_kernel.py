import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.legendre import leggauss
from numpy.testing import assert_allclose

import wgf
from wgf import lazy

NODES, WEIGHTS = leggauss(12)


def selu(z):
    return np.where(z > 0, z, 1.7 * np.expm1(np.minimum(z, 0)))


# Each activation, its derivative by hand, and where that jumps.
ACTIVATIONS = {
    "relu": ("relu", lambda z: 1.0 * (z > 0), [0]),
    "tanh": ("tanh", lambda z: np.cosh(z) ** -2, []),
    "he3": ("he3", lambda z: 3 * (z * z - 1) / np.sqrt(6), []),
    "leaky": (lambda z: np.maximum(z, 0.1 * z), lambda z: np.where(z > 0, 1, 0.1), [0]),
    "clipped": (
        lambda z: np.clip(z, -0.7, 1.3) + 0.2 * z,
        lambda z: 0.2 + (np.abs(z - 0.3) < 1),
        [-0.7, 1.3],
    ),
    "selu": (selu, lambda z: np.where(z > 0, 1, 1.7 * np.exp(np.minimum(z, 0))), [0]),
    "hard swish": (
        lambda z: z * np.clip(z + 1, 0, 2) / 2,
        lambda z: np.where(np.abs(z) < 1, z + 0.5, z > 0),
        [-1, 1],
    ),
}


def panels(edges):
    edges = np.sort(edges)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (1 + NODES)).ravel(), (half * WEIGHTS).ravel()


def by_quadrature(slope, kinks, x, z):
    """The defining mean, in polar coordinates on the plane of x and z."""
    dim, r, s = len(x), np.linalg.norm(x), np.linalg.norm(z)
    between = 2 * np.arctan2(np.linalg.norm(x / r - z / s), np.linalg.norm(x / r + z / s))

    def ring(radius):
        edges = list(np.linspace(0, 2 * np.pi, 25))
        for norm, centre in ((r, 0), (s, between)):
            for cut in [np.arccos(c / (norm * radius)) for c in kinks if abs(c) < norm * radius]:
                edges += [(centre + cut) % (2 * np.pi), (centre - cut) % (2 * np.pi)]
        angle, weights = panels(edges)
        first, second = r * radius * np.cos(angle), s * radius * np.cos(angle - between)
        return weights @ (slope(first) * slope(second)) / (2 * np.pi)

    if dim == 2:
        return x @ z / dim * ring(1.0)
    # The projection of w on the plane has the radius sin(a), with density sin(a) cos(a)^(d - 3).
    top = min(np.pi / 2, 9 / np.sqrt(dim))
    touches = [np.arcsin(abs(c) / q) for c in kinks for q in (r, s) if 0 < abs(c) < q]
    a, weights = panels([*np.linspace(0, top, 13), *touches])
    weights = weights * np.sin(a) * np.cos(a) ** (dim - 3)
    return x @ z / dim * (weights @ [ring(radius) for radius in np.sin(a)]) / weights.sum()


def gaussian(n, dim, seed=0):
    return np.random.default_rng(seed).standard_normal((n, dim))


@pytest.mark.parametrize("dim", [2, 3, 2000])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_infinite_kernel_is_the_mean_over_the_sphere_at_any_norm(name, dim):
    activation, slope, kinks = ACTIVATIONS[name]
    x, z = gaussian(2, dim)
    X = np.array([x, x + 0.05 * z, 1.2 * z - x])
    K = lazy.NTK(activation, dim)(X)
    expected = [by_quadrature(slope, kinks, x, other) for other in X]
    assert_allclose(K[0], expected, atol=(3e-5 if any(kinks) else 1e-7) * K.max())


def test_tanh_kernel_in_five_dimensions_is_not_the_gaussian_one():
    x = np.sqrt(5) * np.eye(1, 5)
    assert lazy.NTK("tanh", 5)(x)[0, 0] == pytest.approx(0.418, abs=5e-4)  # Gaussian: 0.464


@pytest.mark.parametrize("activation", ["relu", lambda z: max(z, 0.0)])
def test_relu_kernel_has_the_arccosine_form_across_tiles(activation):
    X, Z = gaussian(300, 7) * np.geomspace(1e-3, 1e3, 300)[:, None], gaussian(520, 7, 1)
    cosines = X @ Z.T / np.outer(np.linalg.norm(X, axis=1), np.linalg.norm(Z, axis=1))
    expected = X @ Z.T / 7 * np.arccos(-cosines) / (2 * np.pi)
    kernel = lazy.NTK(activation, 7)
    assert_allclose(kernel(X, Z), expected, rtol=1e-9)
    assert_allclose(kernel(X).diagonal(), (X**2).sum(axis=1) / 14, rtol=1e-12)


def test_in_one_dimension_the_sphere_is_two_points():
    expected = np.array([[4, 0, 6], [0, 1, 0], [6, 0, 9]]) / 2
    assert_allclose(lazy.NTK("relu", 1)([[2], [-1], [3]]), expected)


@pytest.mark.parametrize("name", ["relu", "tanh", "selu"])
@pytest.mark.parametrize("width", [1, 6, 1100])
def test_finite_kernel_and_its_fit_are_those_of_the_explicit_gradients(name, width):
    activation, slope, _ = ACTIVATIONS[name]
    kernel, X, y = lazy.NTK(activation, 4, width, seed=3), gaussian(40, 4), gaussian(25, 1, 1)[:, 0]
    signs = np.where(np.arange(width) < width / 2, 1, -1)
    gradients = (signs * slope(X @ kernel.weights.T))[:, :, None] * X[:, None, :] / np.sqrt(width)
    features = gradients.reshape(40, -1) / np.sqrt(4)
    assert_allclose(kernel(X, X), features @ features.T, rtol=0, atol=1e-10)

    left, sizes, right = np.linalg.svd(features[:25], full_matrices=False)
    primal = right.T @ (sizes / (sizes**2 + 0.1) * (y @ left))
    model = lazy.KernelRidge(kernel, 0.1).fit(X[:25], y)
    assert_allclose(model.predict(X[25:]), features[25:] @ primal, rtol=0, atol=1e-9)
    assert model.rkhs_norm_ == pytest.approx(np.linalg.norm(primal), rel=1e-9)


@pytest.mark.parametrize(("activation", "dim"), [("tanh", 5), ("relu", 5), ("relu", 30)])
def test_finite_kernel_nears_the_infinite_one_as_the_root_of_the_width(activation, dim):
    X, widths = wgf.data.SingleIndex(dim, "tanh", inputs="sphere").sample(20)[0], [200, 2000, 20000]
    limit = lazy.NTK(activation, dim)(X)
    kernels = [[lazy.NTK(activation, dim, m, seed) for seed in range(8)] for m in widths]
    for distance in (lambda k: np.linalg.norm(k(X) - limit), lambda k: lazy.concentration(k, X)):
        means = [np.mean([distance(kernel) for kernel in row]) for row in kernels]
        assert np.polyfit(np.log(widths), np.log(means), 1)[0] == pytest.approx(-0.5, abs=0.07)


def test_interpolation_starts_where_the_distinct_weights_number_n():
    X = gaussian(40, 5)
    assert np.linalg.matrix_rank(lazy.NTK("tanh", 5, 12)(X)) == 30
    assert lazy.concentration(lazy.NTK("tanh", 5, 12), X) >= 1 - 1e-9


@given(
    name=st.sampled_from(["relu", "tanh", "leaky", "clipped"]),
    dim=st.sampled_from([2, 5, 40]),
    scales=st.lists(st.sampled_from([0, 1e-4, -1, 1, 3]), min_size=6, max_size=6),
    seed=st.integers(0, 100),
)
def test_gram_matrix_is_semidefinite_and_unchanged_by_rotation(name, dim, scales, seed):
    X = np.tile(gaussian(3, dim, seed), (2, 1)) * np.array(scales)[:, None]
    kernel = lazy.NTK(ACTIVATIONS[name][0], dim)
    K = kernel(X)
    assert np.array_equal(K, K.T) and not K[np.array(scales) == 0].any()
    assert np.linalg.eigvalsh(K)[0] >= -1e-9 * K.max()
    assert_allclose(kernel(X @ np.linalg.qr(gaussian(dim, dim))[0]), K, atol=1e-7 * K.max())


def test_inputs_too_long_for_the_series_are_reported():
    x = np.array([[3e4, 0.0], [3e4, 3.0]])
    with pytest.warns(wgf.AccuracyWarning, match="Scale them") as caught:
        lazy.NTK("tanh", 2)(x)
    assert caught[0].filename == __file__


def test_a_kernel_survives_pickling():
    kernel, X = lazy.NTK("tanh", 3), gaussian(4, 3)
    assert np.array_equal(kernel(X), pickle.loads(pickle.dumps(kernel))(X))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lazy.NTK("relu", 0), "dim must be at least 1"),
        (lambda: lazy.NTK("relu", 3, 2.5), "whole number"),
        (lambda: lazy.NTK(np.sign, 3), "jumps"),
        (lambda: lazy.NTK("relu", 3)(np.ones((2, 4))), r"shape \(n, 3\)"),
        (lambda: lazy.NTK("relu", 2)([[1, np.nan]]), "NaN"),
        (lambda: lazy.NTK("relu", 2)([[1, 1e200]]), "Scale the inputs"),
        (lambda: lazy.NTK("relu", 1)(np.ones((10**6, 1))), "8,000.0 GB"),
        (lambda: lazy.concentration(lazy.NTK("relu", 2), np.eye(2)), "width=m"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
