"""Multi-index and streamed data, and the limit at infinite dimension."""

import itertools

import numpy as np
import pytest
import scipy.stats as st
from cases import unchecked as solve
from numpy.polynomial.hermite_e import hermegauss
from numpy.polynomial.legendre import leggauss
from scipy.integrate import quad, solve_ivp

import wgf
from wgf import JKO, SGD, Particles
from wgf.data import MultiIndex, Stream
from wgf.problems import latent_network, network

UNIFORM = st.uniform(-1, 2)


def shifted(z):
    return 4 / (1 + np.exp(0.5 - z))


def staircase(z):
    return np.cumprod(z, axis=1).sum(1)


def gauss(count):
    x, weights = hermegauss(count)
    return x, weights / weights.sum()


def by_quadrature(inputs, rank, times, scale=1.0, ridge=0.0, rate=1.0):
    """The risk of the staircase, with plain Gauss rules in a, in z and in G."""
    axis = (np.array([-1.0, 1.0]), np.full(2, 0.5)) if inputs == "hypercube" else gauss(20)
    z = np.array(list(itertools.product(axis[0], repeat=rank)))
    q = np.prod(list(itertools.product(axis[1], repeat=rank)), axis=1)
    (a, p), (g, r) = leggauss(20), gauss(20)

    def risk_and_velocity(state):
        x = state.reshape(20, -1)
        value = shifted((x[:, 1:-1] @ z.T)[:, :, None] + x[:, -1, None, None] * g)
        slope = x[:, :1, None] * value * (1 - value / 4)
        miss = staircase(z) - (p / 2 * x[:, 0]) @ (value @ r)
        pull = [value @ r @ (q * miss), slope @ r * (q * miss) @ z, slope @ (r * g) @ (q * miss)]
        v = np.column_stack(pull) - ridge * x
        v[:, 0] *= rate
        return q @ miss**2 / 2, v.ravel()

    first = np.column_stack([a, np.zeros((20, rank)), np.full(20, scale)]).ravel()
    rates = lambda _, x: risk_and_velocity(x)[1]
    path = solve_ivp(rates, (0, times[-1]), first, t_eval=times, rtol=1e-8, atol=1e-10).y.T
    return np.array([risk_and_velocity(x)[0] for x in path])


@pytest.mark.parametrize(("inputs", "rank"), [("hypercube", 3), ("gaussian", 2)])
def test_latent_network_matches_an_independent_quadrature(inputs, rank):
    data, times = MultiIndex(10**9, staircase, rank, 0.2, inputs), [0, 1, 4]
    problem = latent_network(
        data, shifted, initial=UNIFORM, init_scale=0.7, ridge=0.02, outer_rate=0.5
    )
    exact = by_quadrature(inputs, rank, times, 0.7, 0.02, 0.5) + 0.02
    run = solve(problem, Particles(), times)
    assert np.abs(run.risk - exact).max() < 1e-6
    assert run.balance.ok
    if inputs == "hypercube":
        assert np.abs(solve(problem, JKO(order=2), times).risk - exact).max() < 2e-5


ROUGH = {
    "relu": lambda z: max(z, 0),
    "elu": lambda z: z if z > 0 else 2 * np.expm1(z),
    "steep": lambda z: np.tanh(4 * z),
}


@pytest.mark.parametrize("activation", ROUGH)
@pytest.mark.parametrize("link", [np.abs, np.sign])
def test_kinks_of_the_link_and_the_activation_are_integrated(activation, link):
    """A neuron is E sigma(u z + s G), and so the risk is a double integral."""
    sigma, (a, u, s) = ROUGH[activation], (1.5, 0.8, 0.6)

    def mean(function, corner):
        weighted = lambda x: function(x) * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)
        return quad(weighted, -14, 14, points=[corner], epsabs=1e-9)[0]

    f = lambda z: a * mean(lambda g: sigma(u * z + s * g), np.clip(-u * z / s, -13, 13))
    problem = latent_network(MultiIndex(9, link, 1), sigma)
    atoms, expected = wgf.Atoms([[a, u, s]]), mean(lambda z: (link(z) - f(z)) ** 2 / 2, 0)
    assert problem.risk(atoms) == pytest.approx(expected, abs=2e-6)
    for step, speed in zip(1e-4 * np.eye(3), problem.velocity(atoms)[0]):
        low, high = (problem.risk(wgf.Atoms(atoms.points + k * step)) for k in (-1, 1))
        assert speed == pytest.approx((low - high) / 2e-4, abs=1e-6)


def test_a_staircase_is_learnt_and_its_last_step_alone_is_not():
    def run(link):
        data = MultiIndex(100, link, 3, inputs="hypercube")
        return solve(
            latent_network(data, shifted, initial=UNIFORM), Particles(), [0, 100], accuracy=False
        )

    learnt, z = run(staircase), np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1]])
    assert learnt.risk[-1] < 1e-3
    assert learnt.predict(z) == pytest.approx(staircase(z), abs=0.1)
    assert run(lambda z: z.prod(1)).risk == pytest.approx(0.5, abs=1e-9)


def test_sgd_approaches_the_limit_as_dimension_and_width_grow():
    times, gaps = [2, 4, 6], []
    for dim, width in ((5, 25), (20, 100), (80, 400)):
        data = MultiIndex(dim, staircase, 2, inputs="hypercube", draws=4096)
        limit = solve(
            latent_network(data, shifted, initial=UNIFORM), Particles(50), times, accuracy=False
        ).risk
        real = network(data, shifted, initial={"a": UNIFORM})
        runs = [solve(real, SGD(width, step=0.02 / dim, seed=seed), times) for seed in range(6)]
        gaps.append(np.sqrt(np.mean([(run.risk - limit) ** 2 for run in runs])))
    assert gaps[0] > 1.5 * gaps[1] > 1.5**2 * gaps[2]
    assert gaps[2] < 0.02


def test_compare_sets_real_neurons_beside_the_limit():
    data = MultiIndex(16, staircase, 2, inputs="hypercube", draws=4096)
    limit = latent_network(data, shifted, initial=UNIFORM, init_scale=0.5)
    report = wgf.compare(limit, times=[0, 1, 2, 3])
    assert report.ok, report
    assert list(report.runs) == ["particles", "jko", "network"]
    real = report.runs["network"]
    assert limit.project(real.measures[0]).expect(lambda x: x[:, -1]) == pytest.approx(0.46, 0.03)
    wrong = latent_network(data, shifted, initial=st.uniform(-2, 4), init_scale=0.5)
    assert wgf.Comparison([solve(wrong, Particles(), real.times), real]).status == "failed"
    assert (
        "costly"
        in wgf.compare(latent_network(MultiIndex(10**6, "he1", 1), "he1"), times=[1]).skipped[
            "network"
        ]
    )


def test_a_gauss_rule_that_is_too_short_is_noticed():
    problem = latent_network(MultiIndex(9, "sin", 1), "tanh", nodes=4)
    with pytest.warns(wgf.AccuracyWarning, match="Raise nodes"):
        solve(problem, Particles(20), [5])


@pytest.mark.parametrize("inputs", ["gaussian", "Hypercube"])
def test_multi_index_draws_its_law(inputs):
    data = MultiIndex(30, staircase, 3, noise=0.5, inputs=inputs)
    X, y = data.sample(20_000)
    assert np.abs(X.T @ X / len(X) - np.eye(30)).max() < 0.05
    assert np.all(np.abs(X) == 1) == (inputs != "gaussian")
    assert np.std(y - staircase(X[:, :3])) == pytest.approx(0.5, rel=0.02)
    silent = wgf.Atoms(np.zeros((1, 31)))
    assert network(data, "tanh").risk(silent) == pytest.approx(1.5 + 0.125, rel=0.02)


def test_a_small_hypercube_is_summed_exactly():
    problem = network(MultiIndex(4, staircase, 2, 0.1, "hypercube"), "linear")
    assert problem.risk(wgf.Atoms([[1, 1, 0, 0, 0.5]])) == pytest.approx((1 + 0.25 + 0.01) / 2)


def test_error_bars_cover_the_error_of_the_fixed_draws():
    def sampler(n, rng):
        X = rng.standard_normal((n, 4))
        return X, X[:, 0]

    start, times = {"a": 1, "w": 0.0}, [0, 0.5, 1]  # Equal neurons, so only the draws scatter.
    run = solve(
        network(Stream(sampler, 4), "linear", initial=start, outer_rate=0), Particles(30), times
    )
    errors, bars = np.abs(run.risk - np.exp(-2 * run.times) / 2), wgf.error_bars(run)["risk"]
    assert np.all(errors < bars)
    assert 0.01 < bars[0] < 0.05


def test_sgd_on_a_stream_reaches_the_bayes_risk_though_classes_come_in_order():
    def sampler(n, rng):
        y = np.arange(n) >= n // 2
        return rng.standard_normal((n, 2)) + np.outer(2 * y - 1, [1, 0]), np.where(y, "up", "down")

    problem = network(Stream(sampler, 2), "linear", loss="logistic", bias=True)
    run, (g, r) = (
        solve(problem, SGD(20, step=0.01), np.linspace(20, 60, 9)),
        gauss(60),
    )
    assert run.risk == pytest.approx(r @ np.logaddexp(0, -2 * (1 + g)), abs=0.02)
    assert run.classes.tolist() == ["down", "up"]


def test_learning_the_fixed_draws_by_heart_is_noticed():
    problem = network(MultiIndex(200, "he1", 1, draws=100), "linear")
    with pytest.warns(wgf.AccuracyWarning, match="fixed draws"):
        solve(problem, Particles(10), [20])


def normal(n, rng):
    return rng.standard_normal((n, 3))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (
            lambda: MultiIndex(5, lambda z: z[0] * z[1], 2),
            r"link must map.*z\[:, 0\].*shape \(2,\)",
        ),
        (lambda: MultiIndex(5, lambda z: z.sum(), 2), r"link must map.*shape \(\)"),
        (lambda: MultiIndex(5, lambda z: z[:, 2], 2), "Check rank"),
        (lambda: MultiIndex(5, lambda z: z[:, 0] - z.mean(), 2), "that row alone"),
        (lambda: MultiIndex(5, lambda z: np.where(z[:, 0] > 0, 1, np.nan), 2), "NaN"),
        (lambda: MultiIndex(2, staircase, 3), "rank is 3"),
        (lambda: MultiIndex(5, "tanh", 2), "link must be a function"),
        (lambda: Stream(normal, 3), "the pair X, y"),
        (lambda: Stream(lambda n: None, 3), r"sampler\(n, rng\)"),
        (lambda: Stream(lambda n, r: (normal(n, r), np.ones(n)), 4), r"sampler.*\(n, 4\)"),
        (lambda: Stream(lambda n, r: (normal(n, r), np.ones(3)), 3), r"sampler.*y must"),
        (lambda: Stream(lambda n, r: (normal(8, r), np.ones(8)), 3), "8 rows"),
        (lambda: Stream(lambda n, r: (normal(n, np.random.default_rng()), [1] * n), 3), "rng"),
        (lambda: network(MultiIndex(5, staircase, 2), "tanh", loss="logistic"), "continuous"),
        (lambda: latent_network(wgf.data.SingleIndex(5, "tanh"), "tanh"), "MultiIndex"),
        (lambda: latent_network(MultiIndex(5, np.sin, 2), "tanh"), "one output"),
        (lambda: latent_network(MultiIndex(9, staircase, 7), "tanh"), "limit is 6"),
    ],
)
def test_what_does_not_fit_is_named(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()
