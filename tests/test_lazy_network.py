import numpy as np
import pytest
from numpy.testing import assert_allclose

import wgf
from wgf import lazy

DATA = wgf.data.SingleIndex(20, "tanh", 0.1, "sphere")
(X, Y), NEW = DATA.sample(40), DATA.sample(200, 1)[0]


def test_network_starts_at_zero():
    assert not lazy.Network("tanh", 20, 50, 1e6, steps=0).fit(X, Y).predict(NEW).any()


def test_a_step_follows_the_numerical_gradient_of_the_risk():
    network = lazy.Network("tanh", 20, 4, alpha=3, steps=1, step=0.5).fit(X, Y)
    start = network.kernel.weights
    risk = lambda w: np.mean((Y - 3 / 2 * np.tanh(X @ w.T) @ [1, 1, -1, -1]) ** 2) / 2
    nudges = 1e-5 * np.eye(80).reshape(80, 4, 20)
    gradient = np.reshape([(risk(start + e) - risk(start - e)) / 2e-5 for e in nudges], (4, 20))
    assert_allclose(network.weights_, start - 0.5 / (9 * 20) * gradient, rtol=0, atol=1e-11)
    assert network.risk_[1] == pytest.approx(risk(network.weights_))


@pytest.mark.parametrize(("activation", "gain"), [("tanh", 50), ("softplus", 8), ("relu", 2)])
def test_network_approaches_its_linearisation_as_alpha_grows(activation, gain):
    gaps = []
    for alpha in (1, 10, 100):
        network = lazy.Network(activation, 20, 100, alpha, steps=100).fit(X, Y)
        gaps.append(np.std(network.predict(NEW) - network.predict_linear(NEW)))
    assert gaps[0] > gain * gaps[1] > gain**2 * gaps[2]


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_lazy_training_converges_exponentially_to_the_kernel_interpolant(activation):
    network = lazy.Network(activation, 20, 200, alpha=1e4, steps=400).fit(X, Y)
    least = np.linalg.eigvalsh(network.kernel(X))[0]
    bound = network.risk_[0] * (1 - network.step_ * least / 40) ** (2 * np.arange(401))
    assert (network.risk_ <= 1.01 * bound + 1e-20).all() and network.risk_[-1] < 1e-12
    assert_allclose(network.linear_risk_[:50], network.risk_[:50], rtol=0.01)
    interpolant = lazy.KernelRidge(network.kernel).fit(X, Y).predict(NEW)
    assert_allclose(network.predict_linear(NEW), interpolant, atol=1e-5)


def test_an_unstable_step_and_an_odd_width_are_refused():
    with pytest.raises(wgf.SolverError, match="smaller step"):
        lazy.Network("relu", 20, 50, step=1e3).fit(X, Y)
    with pytest.raises(ValueError, match="even"):
        lazy.Network("relu", 20, 51)
