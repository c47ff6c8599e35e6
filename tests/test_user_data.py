"""Data and kernels as users have them: rows that pair up, any strings, attributes that change."""

import pickle

import numpy as np
import pandas as pd
import pytest

import wgf
from wgf import estimators, lazy
from wgf.data import Samples, SingleIndex, Stream
from wgf.problems import network

X, Y = SingleIndex(4, "tanh").sample(60)
FRAME, SERIES = pd.DataFrame(X, columns=list("abcd")), pd.Series(Y)
SHUFFLED = SERIES.sample(frac=1, random_state=0)
FITTED = lazy.KernelRidge(np.exp, 0.1).fit(X, Y)
PAIRINGS = {
    "Samples": lambda y: Samples(FRAME, y).y,
    "a frame of labels": lambda y: Samples(FRAME, pd.DataFrame(y) if hasattr(y, "loc") else y).y,
    "test": lambda y: network(Samples(X, Y), "tanh", test=(FRAME, y))._flow.recipe["test"][
        "digest"
    ],
    "Stream": lambda y: Stream(lambda n, rng: (FRAME[:n], rows(y, n)), 4).sample(9)[1],
    "KernelRidge": lambda y: lazy.KernelRidge(np.exp, 0.1).fit(FRAME, y).predict(X),
    "Network": lambda y: lazy.Network("tanh", 4, 6, steps=2).fit(FRAME, y).predict(X),
    "SingleNeuron": lambda y: estimators.SingleNeuron("tanh").fit(FRAME, y).coef_,
    "TwoStep": lambda y: estimators.TwoStep().fit(FRAME, y).direction_,
    "score": lambda y: FITTED.score(FRAME, y),
    "weights": lambda y: FITTED.score(FRAME, SERIES, y**2),
}


def rows(y, n):
    return y[y.index < n] if isinstance(y, pd.Series) else y[:n]


@pytest.mark.parametrize("place", PAIRINGS)
def test_an_index_in_another_order_is_refused_and_both_remedies_work(place):
    call = PAIRINGS[place]
    assert np.array_equal(call(SERIES.to_numpy()), call(SERIES))
    with pytest.raises(ValueError, match=r"same index in another order.*\.loc\[X.index\]"):
        call(SHUFFLED)
    assert np.array_equal(call(SHUFFLED.loc[FRAME.index]), call(SERIES))


def test_rows_pair_by_position_where_the_index_says_nothing_else():
    assert np.array_equal(Samples(FRAME, SHUFFLED.to_numpy()).y, SHUFFLED)
    assert np.array_equal(Samples(FRAME[30:], pd.Series(Y[30:])).y, Y[30:])


@pytest.mark.skipif(not hasattr(np.dtypes, "StringDType"), reason="It came with NumPy 2.")
def test_labels_of_variable_width_strings_are_classes():
    words = np.where(Y > 0, "above", "below")
    labels = words.astype(np.dtypes.StringDType(na_object=np.nan))
    problem = network(Samples(X, labels), "tanh", loss="logistic", test=(X, labels))
    atom, plain = wgf.Atoms(np.ones((1, 5))), network(Samples(X, words), "tanh", loss="logistic")
    assert problem.classes.tolist() == ["above", "below"]
    assert problem.risk(atom) == plain.risk(atom)
    labels[3] = np.nan
    with pytest.raises(ValueError, match="nan at row 3"):
        Samples(X, labels)


def tangent_kernel(weights):
    slopes = 1 - np.tanh(X @ weights.T) ** 2
    return X @ X.T / 4 * (slopes @ slopes.T) / len(weights)


@pytest.mark.parametrize("width", [None, 6, 9])
def test_a_kernel_is_that_of_the_neurons_that_it_is_given(width):
    trained, kernel = lazy.Network("tanh", 4, 6, steps=30).fit(X, Y), lazy.NTK("erf", 4, width)
    kernel.weights = trained.weights_
    kernel.activation = "tanh"
    assert kernel.width == 6
    assert pickle.loads(pickle.dumps(kernel))(X) == pytest.approx(tangent_kernel(trained.weights_))
    kernel = lazy.NTK("tanh", 4, 6)
    kernel.weights[-1] *= 3
    assert kernel(X) == pytest.approx(tangent_kernel(kernel.weights))
    with pytest.raises(ValueError, match=r"shape \(m, 4\)"):
        kernel.weights = trained.weights_.T


@pytest.mark.parametrize("change", [{"activation": "erf"}, {"width": 8}, {"seed": 3}])
@pytest.mark.parametrize("width", [None, 4])
def test_a_kernel_follows_its_attributes_and_a_fit_keeps_its_own(change, width):
    kernel = lazy.NTK("tanh", 4, width)
    model, expected = lazy.KernelRidge(kernel, 0.1).fit(X, Y), kernel.get_params() | change
    before = model.predict(X)
    setattr(kernel, *next(iter(change.items())))
    assert np.array_equal(kernel(X), lazy.NTK(**expected)(X))
    assert np.array_equal(model.predict(X), before)
