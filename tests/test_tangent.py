"""The tangent kernel, the scale between rich and lazy training, and covariances."""

import numpy as np
import plain_network as plain
import pytest
from cases import unchecked
from hypothesis import given, settings
from hypothesis import strategies as some
from plain_network import X, Y
from scipy.linalg import expm

import wgf
from wgf import JKO, SGD, Particles, lazy
from wgf.data import MultiIndex, Samples, SingleIndex, Stream, Teacher
from wgf.problems import network

Z = X[:4] + 0.3


def jacobian(atoms, inputs, sphere, **model):
    """By differences, with shape (n, K, m, D). Unit neurons are scaled back to length 1."""

    def f(points):
        w = points[:, -3 - model["bias"] :][:, :3]
        w /= np.linalg.norm(w, axis=1, keepdims=True) if sphere else 1
        return plain.outputs(points, inputs, weights=atoms.weights, **model)

    moves = np.eye(atoms.points.size).reshape(-1, *atoms.points.shape)
    rise = lambda h: np.array(
        [f(atoms.points + h * move) - f(atoms.points - h * move) for move in moves]
    )
    columns = (8 * rise(1e-3) - rise(2e-3)) / 12e-3
    return np.moveaxis(columns, 0, -1).reshape(len(inputs), -1, *atoms.points.shape)


@settings(max_examples=12)
@given(
    some.sampled_from([0, 1, 2]),
    some.booleans(),
    some.booleans(),
    some.sampled_from([1.0, 7.0]),
    some.sampled_from(["tanh", "gelu", "silu"]),
)
def test_the_kernel_is_that_of_the_jacobian(outer, bias, sphere, scale, activation):
    options = {"outer_rate": 0.3} if outer else {"outer": "fixed"}
    data = Samples(X, Y[:, : max(outer, 1)])
    problem = network(data, activation, bias=bias, sphere=sphere, scale=scale, **options)
    points = unchecked(problem, SGD(4, step=1), [0]).measures[0].points
    atoms = wgf.Atoms(points, [0.1, 0.2, 0.3, 0.4])
    model = {"activation": activation, "bias": bias, "scale": scale}
    left, right = (jacobian(atoms, rows, sphere, **model) for rows in (X[:5], Z))
    mobility = np.where(np.arange(points.shape[1]) < outer, 0.3, 1) / scale**2
    expected = np.einsum("ikjd,lmjd,j,d->iklm", left, right, 1 / atoms.weights, mobility)
    found = problem.kernel(atoms)(X[:5], Z)
    assert found.shape == ((5, 2, 4, 2) if outer == 2 else (5, 4))
    assert found.ravel() == pytest.approx(expected.ravel(), abs=1e-9)


def test_a_file_gives_the_kernel_and_the_features(tmp_path):
    options = {"bias": True, "sphere": True, "outer_rate": 2, "scale": 3, "birth_death": 1}
    problem = network(Samples(X, Y), lambda z: z / (1 + z * z), **options)
    unchecked(problem, Particles(6), [0, 1], out=tmp_path / "run.h5")
    run = wgf.load(tmp_path / "run.h5")
    first, z = run.measures[0], X @ run.measures[0].points[:, 2:5].T + run.measures[0].points[:, 5]
    assert run.features(X, frame=0) == pytest.approx(z / (1 + z * z))
    assert run.kernel(X, Z, frame=0) == pytest.approx(problem.kernel(first)(X, Z))
    assert run.predict(X) == pytest.approx(problem.predict(X, run.measures[-1]))


def test_outputs_move_as_the_kernel_says_with_birth_and_death():
    problem = network(Samples(X, Y[:, 0]), "tanh", scale=2, birth_death=3)
    run = unchecked(problem, Particles(6, rtol=1e-12), [0, 1e-4, 2e-4])
    before, now, after = (run.predict(X, k) for k in range(3))
    expected = -run.kernel(X, frame=1) @ (now - Y[:, 0]) / len(X)
    assert (after - before) / 2e-4 == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("y", [Y[:, 0], Y], ids=["one output", "two"])
def test_a_large_scale_follows_the_linear_model(y):
    gaps = []
    for scale in (1, 100, 1000):
        problem = network(Samples(X, y), "gelu", bias=True, scale=scale, paired=True)
        run = unchecked(problem, Particles(20), [0, 20])
        assert run.balance.ok and np.abs(run.predict(X, 0)).max() < 1e-15 * scale
        kernel = run.kernel(X, frame=0).reshape(y.size, y.size)
        linear = y.ravel() - expm(-20 * kernel / len(X)) @ y.ravel()
        flow = lazy.KernelFlow(problem.kernel(run.measures[0]), 20).fit(X, y)
        assert flow.predict(X).ravel() == pytest.approx(linear, abs=1e-10)
        gaps.append(np.abs(run.predict(Z) - flow.predict(Z)).max())
    # Pairs cancel the term of order 1 / scale, which leaves the next.
    assert gaps[0] > 0.03 and gaps[2] < 1e-5 and gaps[1] / gaps[2] == pytest.approx(100, rel=0.05)


def test_without_that_symmetry_the_gap_falls_as_one_over_the_scale():
    points = np.random.default_rng(0).standard_normal((30, 4))
    few = np.tanh(X[:8] @ points[:, 1:].T)
    points[:, 0] -= np.linalg.pinv(few) @ few @ points[:, 0]  # So f = 0 on these rows.
    gaps = []
    for scale in (1000, 10_000):
        problem = network(Samples(X[:8], Y[:8, 0]), "tanh", scale=scale, initial=wgf.Atoms(points))
        flow = lazy.KernelFlow(problem.kernel(wgf.Atoms(points)), 5).fit(X[:8], Y[:8, 0])
        gaps.append(
            np.abs(wgf.solve(problem, Particles(), [5]).predict(X[:8]) - flow.predict(X[:8])).max()
        )
    assert gaps[1] < 1e-3 and gaps[0] / gaps[1] == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize("scale", [0.1, 30, 1e4])
@pytest.mark.parametrize(
    "data, activation, solver",
    [
        (Samples(X, Y), "tanh", Particles(10)),
        (Samples(X, Y), "relu", Particles(10)),
        (Samples(X, Y), "tanh", JKO(10, order=2)),
        (SingleIndex(3, "tanh"), "tanh", Particles(10)),
    ],
    ids=["smooth", "kinked", "jko", "population"],
)
def test_the_balance_passes_at_every_scale(data, activation, solver, scale):
    problem = network(data, activation, scale=scale, paired=True, ridge=1e-3, outer_rate=2)
    run = unchecked(problem, solver, [0, 3])
    zigzags = activation == "relu" and scale < 1  # The neurons then reach the kinks of few rows.
    assert run.balance.status == ("unmeasured" if zigzags else "passed")
    assert run.risk[-1] < 0.95 * run.risk[0]


def test_noise_is_scaled_with_the_metric():
    data = Samples(0 * X, 0 * Y[:, 0])
    problem = network(data, "tanh", scale=4, temperature=8, initial={"a": 0, "w": 0})
    for solver in Particles(2000), SGD(2000, step=0.25):
        assert unchecked(problem, solver, [1]).measures[0].points.var() == pytest.approx(
            1, abs=0.06
        )


ROOT = np.array([[1.5, 0, 0], [0.6, 0.5, 0], [-0.4, 0.3, 0.2]])
WEIGHTS = np.array([[1, -0.5, 0.2], [0.1, 0.8, -1]])


@pytest.mark.parametrize(
    "covariance",
    [ROOT @ ROOT.T, [2, 0.3, 1], np.outer(*[ROOT[:, 0]] * 2)],
    ids=["full", "diagonal", "singular"],
)
@pytest.mark.parametrize(
    "make, activation, options",
    [
        (lambda c: SingleIndex(3, "he2", 0.3, covariance=c), "tanh", {"bias": True}),
        (lambda c: SingleIndex(3, "tanh", covariance=c), "gelu", {"sphere": True, "scale": 2}),
        (lambda c: Teacher(WEIGHTS, [1, -2], "relu", covariance=c), "relu", {"outer": "fixed"}),
        (lambda c: Teacher(WEIGHTS, [1, -2], "erf", covariance=c), "relu", {"bias": True}),
    ],
)
def test_an_exact_risk_with_a_covariance_is_the_mean_over_draws(
    make, activation, options, covariance
):
    problem, rng = (
        network(data := make(covariance), activation, **options),
        np.random.default_rng(1),
    )
    atoms = unchecked(problem, SGD(5, step=1), [0]).measures[0]
    matrix = np.diag(covariance) if np.ndim(covariance) == 1 else covariance
    inputs = rng.multivariate_normal(np.zeros(3), matrix, 200_000)
    losses = ((problem.predict(inputs, atoms) - data.target(inputs)) ** 2 + data.noise**2) / 2
    assert problem.risk(atoms) == pytest.approx(
        losses.mean(), abs=4 * losses.std() / len(losses) ** 0.5
    )
    sampled = network(Samples(inputs, data.target(inputs)), activation, **options)
    assert problem.velocity(atoms) == pytest.approx(sampled.velocity(atoms), abs=0.08, rel=0.03)
    assert np.cov(data.sample(50_000)[0].T) == pytest.approx(matrix, abs=0.06)


def test_one_input_with_a_bias_takes_its_variance():
    data = SingleIndex(1, "tanh", covariance=[4])
    problem, atoms = network(data, "relu", bias=True), wgf.Atoms([[1, 0.5, 0.2], [-1, -1, 0.4]])
    assert 2 * problem.risk(atoms) == pytest.approx(
        data.error(lambda x: problem.predict(x, atoms), 400_000), rel=0.01
    )


def test_fixed_draws_have_the_covariance():
    data = MultiIndex(3, lambda z: z[:, 0] * z[:, 1], 2, covariance=ROOT @ ROOT.T)
    # Isserlis: E x^2 y^2 = var x var y + 2 cov^2.
    expected = (2.25 * 0.61 + 2 * 0.9**2) / 2
    assert network(data, "tanh").risk(wgf.Atoms([[0, 1, 1, 1]])) == pytest.approx(
        expected, rel=0.02
    )


def test_every_kind_of_data_has_an_error():
    stream = Stream(lambda n, rng: (x := rng.standard_normal((n, 2)), 3 * x[:, 0]), 2)
    assert stream.error(lambda x: x[:, 0]) == pytest.approx(4, rel=0.03)
    assert wgf.problems.isotropic_gaussians(4, 0.5).data.error(lambda x: 0 * x[:, 0]) == 1


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: SingleIndex(2, "tanh", covariance=[[1, 2], [2, 1]]), "positive semidefinite.*-1"),
        (lambda: SingleIndex(2, "tanh", covariance=[1, -1e-9]), "positive semidefinite"),
        (lambda: SingleIndex(2, "tanh", covariance=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: Teacher(WEIGHTS, [1, 1], "relu", covariance=[1, 1]), r"shape \(3, 3\)"),
        (lambda: SingleIndex(2, "tanh", inputs="sphere", covariance=[1, 2]), "Gaussian inputs"),
        (lambda: lazy.staircase(SingleIndex(2, "tanh", covariance=[1, 2]), 1), "learning_curve"),
        (
            lambda: wgf.problems.latent_network(
                MultiIndex(2, "tanh", 1, covariance=[1, 2]), "tanh"
            ),
            "isotropic",
        ),
        (
            lambda: network(
                SingleIndex(3, "tanh", covariance=[1, 2, 3]), "tanh", outer="fixed", sphere=True
            ).reduced(),
            "covariance",
        ),
        (lambda: network(Samples(X, Y), "tanh", scale=0), "greater than 0"),
        (lambda: network(Samples(X, Y[:, 0]), "tanh", outer="fixed", paired=True), "outer_rate=0"),
        (
            lambda: network(Samples(X, Y[:, 0]), "tanh", paired=True, initial=wgf.Atoms(np.eye(4))),
            "give a law",
        ),
        (lambda: wgf.solve(network(Samples(X, Y), "tanh", paired=True), Particles(7), 1), "n=8"),
        (
            lambda: unchecked(wgf.problems.double_well(0.3), wgf.FiniteVolume(), [0]).kernel(X),
            "real neurons",
        ),
    ],
)
def test_bad_input_is_refused_by_its_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
