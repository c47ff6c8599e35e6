"""The ways out that the lazy regime and the estimators name, on the inputs that raised them."""

import re

import numpy as np
import pytest

from wgf import AccuracyError, AccuracyWarning, SolverError, lazy
from wgf.data import SingleIndex
from wgf.estimators import SingleNeuron, TwoStep


def alignment(model, data):
    return abs(model.direction_ @ data.direction)


def test_an_error_that_cannot_be_predicted_takes_a_larger_ridge_or_one_fit():
    kernel, data = lazy.NTK("relu", 3), SingleIndex(3, "relu", 0.1)
    with pytest.raises(AccuracyError, match="Use a larger ridge, or measure one fit"):
        lazy.predicted_error(kernel, data, 3000, 1e-9)
    assert 0 < lazy.predicted_error(kernel, data, 3000, 0.1) < 0.01
    assert 0 < data.error(lazy.KernelRidge(kernel, 1e-9).fit(*data.sample(3000)), 500) < 0.1


def test_inputs_too_long_for_the_series_may_be_scaled_or_the_width_finite():
    x = np.array([[3e4, 0.0], [3e4, 3.0]])
    with pytest.warns(AccuracyWarning, match=r"Scale them.*a finite width"):
        lazy.NTK("tanh", 2)(x)
    assert np.isfinite([lazy.NTK("tanh", 2)(x / 2e4), lazy.NTK("tanh", 2, width=50)(x)]).all()


def test_the_ridge_that_is_named_ends_the_loss_to_round_off():
    X, y = SingleIndex(3, "tanh", 0.01, inputs="sphere").sample(400)
    with pytest.warns(AccuracyWarning, match="Use a ridge above") as said:
        lazy.KernelRidge(np.exp).fit(X, y)
    ridge = float(re.search(r"above (\S+)\.$", str(said[0].message))[1])
    assert lazy.KernelRidge(np.exp, 1.1 * ridge).fit(X, y).predict(X) == pytest.approx(y, abs=0.05)


def test_an_unstable_descent_takes_a_smaller_step():
    X, y = SingleIndex(20, "tanh").sample(30)
    with pytest.raises(SolverError, match="smaller step"):
        lazy.Network("relu", 20, 50, step=1e3).fit(X, y)
    assert np.mean((lazy.Network("relu", 20, 50, step=0.5).fit(X, y).predict(X) - y) ** 2) < 0.01


def test_a_kernel_with_weight_at_the_missing_degree_learns_it():
    data = SingleIndex(30, "he2", inputs="sphere")
    with pytest.warns(AccuracyWarning, match="Use a kernel with weight there"):
        assert lazy.predicted_error(lazy.NTK("erf", 30), data, 1e6) > 0.5
    assert lazy.predicted_error(lazy.NTK("relu", 30), data, 1e6) < 0.01


def test_an_even_link_is_left_to_a_single_neuron():
    data = SingleIndex(5, "he2")
    with pytest.warns(AccuracyWarning, match="SingleNeuron"):
        TwoStep().fit(*data.sample(2000))
    assert alignment(SingleNeuron("he2").fit(*data.sample(2000)), data) > 0.99


def test_uneven_inputs_may_be_whitened_or_left_to_a_single_neuron():
    data, scales = SingleIndex(10, "tanh"), np.geomspace(1, 8, 10)
    X, y = data.sample(8000)
    with pytest.warns(AccuracyWarning, match="Whiten X first, or use SingleNeuron"):
        TwoStep().fit(X * scales, y)
    assert alignment(TwoStep().fit(X * scales / (X * scales).std(0), y), data) > 0.98
    fitted = SingleNeuron("tanh").fit(X * scales, y).predict(X * scales)
    assert np.mean((fitted - y) ** 2) < 1e-3


def test_labels_beyond_the_link_are_left_to_two_steps():
    data = SingleIndex(10, "tanh")
    X, y = data.sample(1000)
    with pytest.warns(AccuracyWarning, match="or use TwoStep"):
        SingleNeuron("tanh").fit(X, 5 * np.sign(y))
    assert alignment(TwoStep().fit(X, 5 * np.sign(y)), data) > 0.98
