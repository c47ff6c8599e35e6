"""Networks with any loss, a bias and several outputs, against plain NumPy."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats as st
from cases import unchecked as solve
from hypothesis import given
from hypothesis import strategies as some
from scipy.integrate import solve_ivp
from scipy.special import logsumexp

import wgf
from wgf import JKO, SGD, Particles
from wgf.data import Samples
from wgf.problems import network

RNG = np.random.default_rng(0)
X = RNG.standard_normal((30, 3))
SIGNS = np.sign(X[:, :2] * X[:, 1:] + 0.2)
CLASSES = X.argmax(1)
#: The loss, its labels, and the targets that they stand for.
CASES = {
    "square": ("square", np.sin(X[:, 0]), np.sin(X[:, :1])),
    "square, 2 outputs": ("square", np.sin(X[:, :2]), np.sin(X[:, :2])),
    "logistic": ("logistic", SIGNS[:, 0], SIGNS[:, :1]),
    "logistic, 2 outputs": ("logistic", SIGNS, SIGNS),
    "exponential": ("exponential", SIGNS[:, 0], SIGNS[:, :1]),
    "exponential, 2 outputs": ("exponential", SIGNS, SIGNS),
    "softmax": ("softmax", CLASSES, np.eye(3)[CLASSES]),
}
every_case = pytest.mark.parametrize("case", CASES)
with_and_without_bias = pytest.mark.parametrize("bias", [False, True])
LOSSES = {
    "square": lambda f, y: np.sum((f - y) ** 2, 1) / 2,
    "logistic": lambda f, y: np.sum(np.log(1 + np.exp(-y * f)), 1),
    "exponential": lambda f, y: np.sum(np.exp(-y * f), 1),
    "softmax": lambda f, y: np.log(np.exp(f).sum(1)) - np.sum(y * f, 1),
}


def outputs(points, weights, count, inputs=X):
    w, b = points[:, count : count + 3], points[:, count + 3 :].sum(1)
    return np.tanh(inputs @ w.T + b) @ (weights[:, None] * points[:, :count])


def risk(case, points, weights, rows=slice(None)):
    loss, _, targets = CASES[case]
    return LOSSES[loss](outputs(points, weights, targets.shape[1], X[rows]), targets[rows]).mean()


def slopes(function, x):
    """By a complex step, which shares no derivative with the library."""
    steps = 1e-30j * np.eye(x.size).reshape(-1, *x.shape)
    return np.array([function(x + step).imag * 1e30 for step in steps]).reshape(x.shape)


def velocity(case, points, weights, ridge, rate, sphere=False, rows=slice(None)):
    count = CASES[case][2].shape[1]
    v = -slopes(lambda p: risk(case, p, weights, rows), points) / weights[:, None] - ridge * points
    v[:, :count] *= rate
    w, inner = points[:, count : count + 3], v[:, count : count + 3]
    inner -= sphere * w * np.sum(w * inner, 1, keepdims=True)
    return v


def neurons(case, bias, sphere=False):
    count = CASES[case][2].shape[1]
    points = np.random.default_rng(1).standard_normal((6, count + 3 + bias))
    if sphere:
        points[:, count : count + 3] /= np.linalg.norm(points[:, count : count + 3], axis=1)[
            :, None
        ]
    return points


def integrate(case, points, times, ridge=0.0, rate=1.0, birth_death=0.0, sphere=False):
    def rates(_, state):
        x, p = state[:-6].reshape(points.shape), state[-6:]
        psi = slopes(lambda q: risk(case, x, q), p) + ridge / 2 * np.sum(x * x, 1)
        return np.append(
            velocity(case, x, p, ridge, rate, sphere), birth_death * p * (p @ psi - psi)
        )

    first = np.append(points, np.full(6, 1 / 6))
    path = solve_ivp(rates, (0, times[-1]), first, "DOP853", times, rtol=1e-10, atol=1e-12).y.T
    return [(state[:-6].reshape(points.shape), state[-6:]) for state in path]


def assert_follows(case, bias, sphere=False, ridge=0.0, rate=1.0, birth_death=0.0):
    (loss, labels, _), points, times = CASES[case], neurons(case, bias, sphere), [0, 1, 4]
    settings = {"ridge": ridge, "birth_death": birth_death, "sphere": sphere}
    problem = network(
        Samples(X, labels),
        "tanh",
        loss=loss,
        bias=bias,
        initial=wgf.Atoms(points),
        outer_rate=rate,
        **settings,
    )
    exact = integrate(case, points, times, rate=rate, **settings)
    for solver, tolerance in ((Particles(), 1e-6), (JKO(order=2), 3e-4)):
        run = solve(problem, solver, times)
        assert run.balance.ok
        for measure, value, (x, p) in zip(run.measures, run.risk, exact):
            assert np.abs(measure.points - x).max() < tolerance
            assert np.abs(measure.weights - p).max() < tolerance
            assert abs(value - risk(case, x, p)) < tolerance


@every_case
@with_and_without_bias
def test_flow_matches_plain_numpy(case, bias):
    assert_follows(case, bias)


@pytest.mark.parametrize("case", ["square", "exponential", "softmax"])
@pytest.mark.parametrize(
    "settings", [{"birth_death": 2.0}, {"rate": 0.0}, {"rate": 3.0, "sphere": True}], ids=str
)
def test_options_combine_with_a_bias_and_weight_decay(case, settings):
    assert_follows(case, True, ridge=0.05, **settings)


@every_case
@pytest.mark.parametrize(("bias", "sphere"), [(0, 0), (1, 0), (0, 1), (1, 1)])
@pytest.mark.parametrize("batch", [1, 3])
def test_sgd_takes_the_steps_of_plain_numpy(case, bias, sphere, batch):
    (loss, labels, targets), x = CASES[case], neurons(case, bias, sphere)
    rows, count = [], targets.shape[1]

    def spy(n, rng):
        rows.append(rng.integers(len(X), size=n))
        return X[rows[-1]], labels[rows[-1]]

    settings = {"bias": bias, "sphere": sphere, "ridge": 0.1, "outer_rate": 2}
    data = Samples(X, labels)
    data.labelled = spy
    problem = network(data, "tanh", loss=loss, initial=wgf.Atoms(x), **settings)
    run = solve(problem, SGD(step=0.05, batch=batch), [1.5])
    for picks in rows[0][: 30 * batch].reshape(30, batch):
        x = x + 0.05 * velocity(case, x, np.full(6, 1 / 6), 0.1, 2, sphere, picks)
        if sphere:
            x[:, count : count + 3] /= np.linalg.norm(x[:, count : count + 3], axis=1)[:, None]
    assert np.abs(run.measures[-1].points - x).max() < 1e-11


@pytest.mark.parametrize("solver", [Particles(20), JKO(20, step=2.0), SGD(20, step=0.05)], ids=str)
@pytest.mark.filterwarnings("ignore:This .* fails the energy balance")
def test_frozen_outer_weights_stay_where_they_are(solver):
    heat = 0 if isinstance(solver, JKO) else 1e-3
    problem = network(Samples(X, 5 * X[:, 0]), "tanh", outer_rate=0, ridge=0.1, temperature=heat)
    first, last = solve(problem, solver, [0, 6]).measures
    assert np.array_equal(first.points[:, 0], last.points[:, 0])
    assert 0.5 < wgf.w2(first, last) < np.inf


def test_jko_never_swaps_neurons_whose_frozen_weights_differ():
    start = wgf.Atoms([[0.1, -1.0], [-0.1, 1.0]])  # In one long step they pass each other.
    problem = network(Samples([[1.0]], [20.0]), "linear", outer_rate=0, initial=start)
    with pytest.warns(wgf.AccuracyWarning, match="balance"):
        end = solve(problem, JKO(step=50), [50]).measures[-1].points
    w = (-1 + 50 * 0.1 * 20) / (1 + 50 * 0.01)  # Implicit Euler, with f = 0.1 w.
    assert end == pytest.approx(np.array([[0.1, w], [-0.1, -w]]), rel=1e-5)


YES = SIGNS[:, 0] > 0
FORMS = {
    "0 and 1": YES.astype(int),
    "Booleans": YES,
    "list": YES.tolist(),
    "strings": np.where(YES, "yes", "no"),
    "1 and 2": (1 + YES).astype("f4"),
    "column": pd.Series(np.where(YES, "spam", "ham"), index=np.arange(30)[::-1]),
    "categories": pd.Series(pd.Categorical(np.where(YES, "b", "a"), ["b", "a"])),
    "nullable": pd.Series(YES, dtype="boolean"),
    "frame": pd.DataFrame({"y": np.where(YES, "9", "10")}),
}


@pytest.mark.parametrize("form", FORMS)
def test_of_two_classes_the_larger_is_positive(form):
    points, weights = neurons("logistic", True), np.full(6, 1 / 6)
    problem = network(Samples(X, FORMS[form]), "tanh", loss="Logistic", bias=True)
    assert problem.risk(wgf.Atoms(points)) == pytest.approx(risk("logistic", points, weights))
    assert problem.classes.tolist() == sorted(set(np.ravel(FORMS[form]).tolist()))


def test_softmax_takes_names_and_rows_of_probabilities():
    points, expected = neurons("softmax", False), np.eye(3)[CLASSES]
    for labels in (np.array(["ant", "bee", "cat"])[CLASSES], pd.get_dummies(CLASSES), expected):
        value = network(Samples(X, labels), "tanh", loss="softmax").risk(wgf.Atoms(points))
        assert value == pytest.approx(risk("softmax", points, np.full(6, 1 / 6)))


@given(some.floats(-300, 300), some.sampled_from(["logistic", "softmax"]))
def test_no_margin_overflows_or_loses_its_digits(exponent, loss):
    size = np.sign(exponent) * 10 ** (abs(exponent) / 50)
    point = [size, 1.0] if loss == "logistic" else [0.0, size, 1.0]
    problem = network(Samples([[1.0], [-1.0]], [1, 0]), "linear", loss=loss)
    assert problem.risk(wgf.Atoms([point])) == pytest.approx(np.logaddexp(0, -size), 1e-12, 0)
    assert np.isfinite(problem.velocity(wgf.Atoms([point]))).all()


@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_sgd_recovers_from_a_huge_wrong_margin(loss):
    point = [-2000.0, 1.0] if loss == "logistic" else [0, -2000.0, 1.0]
    problem = network(
        Samples([[1.0], [-1.0]], [1, 0]), "tanh", loss=loss, initial=wgf.Atoms([point])
    )
    run = solve(problem, SGD(step=1e-4), [0, 0.1])
    assert run.risk[0] == pytest.approx(logsumexp([0, 2000 * np.tanh(1)]))
    assert run.risk[1] < 1


def test_an_exponential_loss_beyond_any_float_is_named():
    start = wgf.Atoms([[-1000.0, 1.0]])
    problem = network(Samples([[1], [-1]], [1, 0]), "linear", loss="exponential", initial=start)
    for solver in (Particles(), JKO(), SGD()):
        with pytest.raises(wgf.SolverError, match="overflows.*logistic"):
            solve(problem, solver, 1)


def test_test_risk_is_the_loss_on_rows_whose_columns_are_matched_by_name():
    frame, names = pd.DataFrame(X, columns=list("pqr")), np.array(["a", "b", "c"])[CLASSES]
    held = np.flatnonzero(CLASSES[20:] > 0) + 20  # They lack the first class.
    train, test = Samples(frame[:20], names[:20]), (frame.iloc[held, ::-1], names[held])
    problem = network(train, "tanh", loss="softmax", bias=True, test=test)
    run = solve(problem, Particles(10), [0, 2])
    expected = [risk("softmax", m.points, m.weights, held) for m in run.measures]
    assert run.observables["test_risk"] == pytest.approx(expected)
    assert np.all(wgf.error_bars(run)["test_risk"] > 0)


def test_a_teacher_as_test_data_gives_the_population_risk():
    teacher = wgf.data.SingleIndex(3, "erf", noise=0.3)
    run = solve(
        network(Samples(*teacher.sample(20)), "erf", test=teacher),
        Particles(10),
        [2],
        accuracy=False,
    )
    sampled = teacher.error(run.predict, 400_000) / 2 + 0.045
    assert run.observables["test_risk"][-1] == pytest.approx(sampled, rel=0.01)


def test_each_weight_starts_from_its_own_law():
    def start(**settings):
        problem = network(Samples(X, X[:, :2]), "tanh", bias=True, **settings)
        return solve(problem, Particles(4000), [0]).measures[0].points

    x = start(initial={"a": st.rv_discrete(values=([-1, 1], [0.3, 0.7])), "W": st.norm(2, 0.1)})
    assert set(x[:, :2].ravel()) == {-1, 1}
    assert x.mean(0) == pytest.approx([0.4, 0.4, 2, 2, 2, 0], abs=0.05)
    assert x.std(0)[2:] == pytest.approx([0.1, 0.1, 0.1, 3**-0.5], rel=0.05)
    x = start(initial={"b": 0.5, "a": wgf.Atoms([[1, 2]])}, sphere=True)
    assert np.all(x[:, [0, 1, 5]] == [1, 2, 0.5])
    assert np.linalg.norm(x[:, 2:5], axis=1) == pytest.approx(1)


def test_several_outputs_keep_their_potentials_and_their_certificate():
    problem = network(Samples(X, X[:, :2]), "linear", bias=True, sphere=True)
    run = solve(problem, Particles(8), [0, 300])
    x, p = run.measures[0].nodes()
    quadratic = np.sum(X[:, :2] ** 2) / 60 + p @ problem.V(x) + p @ problem.U(x, x) @ p / 2
    assert quadratic == pytest.approx(run.risk[0])
    assert [wgf.certify(problem, m).is_minimizer for m in run.measures] == [False, True]


def build(y=YES, **settings):
    return network(Samples(X, y), "tanh", **{"loss": "logistic"} | settings)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: build(CLASSES), "two classes.*has 3.*softmax"),
        (lambda: build(np.ones(30)), "at least two classes"),
        (lambda: build(X[:, 0], loss="softmax"), "continuous"),
        (lambda: build(SIGNS, loss="softmax"), "probabilities"),
        (lambda: build(FORMS["strings"], loss="square"), "real numbers.*'no', 'yes'"),
        (lambda: build(["a"] * 29 + [None]), "None at row 29"),
        (lambda: build(["a"] * 28 + [np.nan, "b"]), "nan at row 28"),
        (lambda: build(pd.Series([1, 0] * 14 + [None, 1], dtype="Int64")), "row 28"),
        (lambda: build(loss="quartic"), "Unknown loss"),
        (lambda: build(CLASSES, loss="softmax", outer="fixed"), "3 outputs"),
        (lambda: build(test=(X[:, :2], YES)), "2 columns"),
        (lambda: build(test=(X, CLASSES)), "unseen classes: 2"),
        (lambda: build(test=(X, FORMS["strings"])), "unseen classes: 'no'"),
        (lambda: build(X, loss="square", test=(X, YES)), "1 values in each row"),
        (lambda: build(initial={"b": st.norm()}), "bias=True"),
        (lambda: build(initial={"v": st.norm()}), "a, w, b"),
        (lambda: build(initial={"w": st.multivariate_normal([0, 0])}), "law of w.*2 coordinates"),
        (lambda: build().U([[0] * 4], [[0] * 4]), "quadratic.*logistic"),
        (lambda: build(CLASSES, loss="softmax").V([[0] * 6]), "quadratic.*softmax"),
        (
            lambda: network(
                Samples(pd.DataFrame(X, columns=list("pqr")), YES),
                "tanh",
                test=(pd.DataFrame(X, columns=list("pqs")), YES),
            ),
            "test set has the columns.*'s'",
        ),
    ],
)
def test_what_does_not_fit_is_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
