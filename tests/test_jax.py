"""Users' functions that are written with JAX have exact gradients, under every solver."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats as st

import wgf
from wgf import Atoms, Problem, terms

pytestmark = pytest.mark.usefixtures("quick_compiling")
SPACES = [wgf.Euclidean(1), wgf.Interval(-4, 4), wgf.Box((-4, 4), (-4, 4))]
each_space = pytest.mark.parametrize("space", SPACES, ids=str)


class Moment(terms.Term):
    """F = (the mean of the sum of sin x)^2 / 2."""

    pairwise = False

    def value(self, points, weights):
        return (weights @ jnp.sin(points).reshape(len(points), -1).sum(1)) ** 2 / 2


class WithVariation(Moment):
    def variation(self, at, points, weights):
        total = lambda x: jnp.sin(x).reshape(len(x), -1).sum(1)
        return weights @ total(points) * total(at)


def cloud(space, count=200):
    return np.random.default_rng(0).uniform(0.1, 3, (count, space.size))


def gap(space, x, expected, *functions, **options):
    found = Problem(*functions, space=space, initial=Atoms(x), **options).velocity(Atoms(x))
    return np.abs(found.reshape(x.shape) - expected).max()


@each_space
def test_V_U_and_W_have_their_closed_forms_and_the_settings_stay(space):
    x, before = cloud(space), dict(jax.config.values)
    z = x[:, None] - x
    V, U = lambda x: jnp.sum(jnp.exp(jnp.cos(x))), lambda x, y: jnp.exp(jnp.sum(jnp.cos(x - y)))
    parts = [
        terms.Radial(lambda r: jnp.exp(-r * r)),
        terms.Driven(lambda x, t: jnp.sum(jnp.sin(x + t))),
    ]
    pairs = np.sin(z) * np.exp(np.cos(z).sum(2, keepdims=True))
    pairs += 2 * z * np.exp(-(z * z).sum(2, keepdims=True))
    expected = np.sin(x) * np.exp(np.cos(x)) + pairs.mean(1) - np.cos(x)
    assert gap(space, x, expected, V, U, terms=parts) < 1e-12
    assert dict(jax.config.values) == before and jnp.ones(1).dtype == np.float32


@pytest.mark.parametrize("space", SPACES[1:], ids=str)
@pytest.mark.parametrize("kind", ["value", "variation", "fit"])
def test_a_term_needs_no_variation(space, kind):
    fit = terms.Fit(lambda x: jnp.sin(x).reshape(len(x), -1).sum(1), [0])
    term, x = {"value": Moment(), "variation": WithVariation(), "fit": fit}[kind], cloud(space)
    assert gap(space, x, -np.sin(x).sum(1).mean() * np.cos(x), terms=[term]) < 1e-12


def test_an_atom_without_weight_feels_a_term_too():
    atoms = Atoms([0.3, 1.0, 2.0], [0.0, 0.5, 0.5])
    found = Problem(space=SPACES[0], initial=atoms, terms=[Moment()]).velocity(atoms)
    assert found == pytest.approx(-(np.sin(1) + np.sin(2)) / 2 * np.cos(atoms.points), abs=1e-14)


def test_a_value_in_numpy_still_needs_its_variation():
    class Plain(terms.Term):
        def value(self, points, weights):
            return float(weights @ np.sin(points))

    with pytest.raises(TypeError, match="Plain has no variation.*jax.numpy"):
        Problem(space=SPACES[0], initial=st.norm(), terms=[Plain()])


@pytest.mark.parametrize("space", [SPACES[0], SPACES[2]], ids=str)
def test_an_atom_does_not_push_itself_off_a_kink(space):
    norm = lambda z: jnp.abs(z) if space.size == 1 else jnp.linalg.norm(z)
    x = np.vstack([cloud(space, 30), np.zeros(space.size)])
    z = x[:, None] - x
    units = lambda v: v / (np.linalg.norm(v, axis=-1, keepdims=True) + 1e-300)
    assert gap(space, x, -units(z).mean(1), None, lambda a, b: norm(a - b)) < 1e-12
    if space.size > 1:
        assert gap(space, x, -units(x), norm) < 1e-9


def test_a_function_that_cannot_be_traced_is_still_right():
    V = lambda x: jnp.cos(x[0]) if x[1] > -100 else 0.0
    x = cloud(SPACES[2], 3)
    assert gap(wgf.Euclidean(2), x, np.sin(x) * [1, 0], V) < 1e-8


def test_an_activation_and_a_loss_have_exact_slopes():
    rng = np.random.default_rng(1)
    X, neurons = rng.standard_normal((50, 4)), rng.standard_normal((30, 5))
    data, h = wgf.data.Samples(X, np.sin(X[:, 0])), np.tanh(X @ neurons[:, 1:].T)
    r = np.tanh(h @ neurons[:, 0] / 30 - data.y) / 50
    expected = -np.column_stack([h.T @ r, neurons[:, :1] * ((1 - h * h).T * r @ X)])
    problem = wgf.problems.network(data, jnp.tanh, loss=lambda f, y: jnp.log(jnp.cosh(f - y)))
    for copy in (problem, pickle.loads(pickle.dumps(problem))):
        assert copy.velocity(Atoms(neurons)) == pytest.approx(expected, abs=1e-13)


def test_every_solver_takes_them():
    class Spring(terms.Term):
        def value(self, points, weights):
            return (weights @ jnp.square(points) - (weights @ points) ** 2) / 2

        pairwise = False

    start, times = st.norm(1, 0.5), np.array([0.2, 0.5])
    V = lambda x: jnp.square(x) / 2
    problem = Problem(
        V, space=wgf.Interval(-5, 5), initial=start, temperature=0.3, terms=[Spring()]
    )
    solvers = (
        wgf.Particles(2000, step=0.05),
        wgf.FiniteVolume(),
        wgf.JKO(60, order=2, rtol=1e-4),
        wgf.Spectral(80),
    )
    for solver, allowed in zip(solvers, (2e-2, 2e-4, 2e-3, 1e-6)):
        run = wgf.solve(problem, solver, times, accuracy=False)
        assert run.observables["variance"] == pytest.approx(
            0.15 + 0.1 * np.exp(-4 * times), abs=allowed
        )


def test_a_pair_sum_on_a_device_is_the_same_and_single_precision_is_within_its_bars():
    U = lambda x, y: jnp.exp(-jnp.sum((x - y) ** 2 * jnp.array([1.0, 0.5])))
    problem = Problem(None, U, space=wgf.Euclidean(2), initial=Atoms(cloud(SPACES[2], 40)))
    solve = lambda **options: wgf.solve(problem, wgf.Particles(), [1.0], **options)
    plain, double, single = solve(), solve(device="cpu"), solve(device="cpu", precision="single")
    assert np.array_equal(plain.risk, double.risk)
    assert 1e-12 < abs(single.risk - plain.risk)[0] < single.error_bars["risk"][0]
