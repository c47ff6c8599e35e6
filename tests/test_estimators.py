import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import wgf
from wgf.data import SingleIndex
from wgf.estimators import SingleNeuron, TwoStep

BOTH = [SingleNeuron("tanh"), TwoStep()]


@pytest.mark.parametrize("estimator", BOTH, ids=repr)
def test_direction_error_falls_as_the_root_of_d_over_n(estimator):
    ratios, errors = [], []
    for dim, n in [(10, 200), (10, 3200), (40, 800), (40, 3200)]:
        data = SingleIndex(dim, "tanh", 0.3)
        found = [estimator.fit(*data.sample(n, seed)).direction_ for seed in range(10)]
        ratios.append((dim - 1) / n)
        errors.append(np.sqrt(np.mean(np.sum((found - data.direction) ** 2, axis=1))))
    assert np.polyfit(np.log(ratios), np.log(errors), 1)[0] == pytest.approx(0.5, abs=0.06)
    # The delta method, with E[tanh^2] = 0.3943, E[tanh'] = 0.6057 and E[tanh'^2] = 0.4644.
    two_step = isinstance(estimator, TwoStep)
    constant = np.sqrt(0.3943 + 0.09) / 0.6057 if two_step else 0.3 / np.sqrt(0.4644)
    assert_allclose(errors / np.sqrt(ratios), constant, rtol=0.2)


@pytest.mark.parametrize(
    "link", ["relu", "sigmoid", "he2", "abs", wgf.Hermite([0, 1, 1]), np.exp, lambda z: -np.tanh(z)]
)
def test_single_neuron_recovers_noiseless_weights_in_any_units(link):
    rng, units = np.random.default_rng(0), np.geomspace(1e-4, 1e4, 8)
    X, weights = rng.standard_normal((400, 8)), rng.standard_normal(8) / 2
    y = SingleIndex(1, link).target((X @ weights)[:, None])
    model = SingleNeuron(link).fit(X * units, y)
    assert_allclose(np.abs(model.coef_ * units), np.abs(weights), atol=1e-5)
    assert model.score(X * units, y) == pytest.approx(1)


@pytest.mark.parametrize("link", ["tanh", "relu", np.sign, lambda z: 100 - z])
def test_two_step_learns_a_link_that_it_is_not_told(link):
    data = SingleIndex(5, link, 0.1)
    assert data.error(TwoStep().fit(*data.sample(5000))) < 0.05 * wgf.lazy.staircase(data, 0)


@pytest.mark.parametrize("link", ["he2", "he3", "abs", "cos", lambda z: 0 * z + 1])
@pytest.mark.parametrize(("dim", "n"), [(3, 2000), (50, 300), (50, 5000)])
def test_two_step_warns_without_a_first_hermite_coefficient(link, dim, n):
    for seed in range(3):
        with pytest.warns(wgf.AccuracyWarning, match="first Hermite coefficient"):
            model = TwoStep().fit(*SingleIndex(dim, link).sample(n, seed))
        assert np.isfinite(model.predict(np.eye(dim))).all()


def test_two_step_warns_when_the_inputs_are_not_isotropic():
    X = SingleIndex(10, "tanh").sample(2000)[0]
    with pytest.warns(wgf.AccuracyWarning, match="Whiten"):
        TwoStep().fit(X * np.geomspace(1, 30, 10), X.sum(axis=1))


@pytest.mark.parametrize("estimator", BOTH, ids=repr)
@given(seed=st.integers(0, 1000))
def test_direction_turns_with_the_inputs(estimator, seed):
    X, y = SingleIndex(4, "tanh", 0.1).sample(200, seed)
    rotation = np.linalg.qr(np.random.default_rng(seed).standard_normal((4, 4)))[0]
    expected = estimator.fit(X, y).direction_ @ rotation
    assert_allclose(estimator.fit(X @ rotation, y).direction_, expected, atol=1e-5)


@pytest.mark.parametrize("estimator", BOTH, ids=repr)
def test_frames_and_cross_validation_work(estimator):
    from sklearn.model_selection import cross_val_score

    X, y = SingleIndex(3, "tanh", 0.1).sample(300)
    frame = pd.DataFrame(X, columns=list("abc"))
    expected = estimator.fit(X.tolist(), y.tolist()).predict(X)
    assert_allclose(estimator.fit(frame, pd.Series(y)).predict(frame[["b", "c", "a"]]), expected)
    assert cross_val_score(estimator, X, y).min() > 0.9


def test_single_neuron_reports_what_it_cannot_fit():
    X, y = SingleIndex(10, "tanh").sample(200)
    with pytest.warns(wgf.AccuracyWarning, match="cannot fix a direction"):
        SingleNeuron("tanh").fit(X[:5], y[:5])
    with pytest.warns(wgf.AccuracyWarning, match="range of the link"):
        SingleNeuron("tanh").fit(X, 5 * np.sign(y))
    with pytest.warns(wgf.AccuracyWarning, match="Every label is 0.5"):
        SingleNeuron("tanh").fit(X, np.full(200, 0.5))
    with pytest.raises(ValueError, match="jumps"):
        SingleNeuron(np.sign)
    with pytest.raises(ValueError, match="not fitted"):
        SingleNeuron("tanh").predict(X)


def test_feature_learning_halves_the_error_at_which_the_kernel_stalls():
    data = SingleIndex(100, wgf.Hermite([0, 1, 1]), noise=0.1)
    samples = [data.sample(1500, seed) for seed in range(6)]
    models = wgf.lazy.KernelRidge(wgf.lazy.NTK("relu", 100)), TwoStep()
    kernel, two_step = ([data.error(m.fit(*s), 4000) for s in samples] for m in models)
    assert_allclose(kernel, wgf.lazy.staircase(data, 1), rtol=0.3)
    assert np.mean(two_step) < np.mean(kernel) / 2

    problem = wgf.problems.network(wgf.data.Samples(*samples[0]), "softplus", ridge=0.01)
    neurons = wgf.solve(problem, wgf.Particles(16), [20], accuracy=False).measures[-1]
    assert data.error(lambda X: problem.predict(X, neurons), 4000) < kernel[0] / 2
