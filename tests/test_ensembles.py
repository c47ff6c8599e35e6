"""Ensembles of a user's units, against the library's own network and against JAX."""

import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats as st

import wgf
from wgf import Atoms, problems
from wgf.data import Samples

pytestmark = pytest.mark.usefixtures("quick_compiling")
RNG = np.random.default_rng(0)
X, POINTS = RNG.standard_normal((41, 3)), RNG.standard_normal((12, 6))
Y, CLASSES = np.sin(X[:, 0]), np.array(list("abc"))[X.argmax(1)]
START = Atoms(POINTS[:, 2:])


def neuron(theta, x):
    return theta[:-3] * jnp.tanh(theta[-3:] @ x)


def both(y=Y, start=START, weights=None, **options):
    data = Samples(X, y, weights)
    return (
        problems.ensemble(data, neuron, initial=start, **options),
        problems.network(data, "tanh", initial=start, **options),
    )


@pytest.fixture(scope="module")
def pair():
    return both(test=(X[:9], Y[:9]), ridge=0.01)


def solve(problem, solver, times=(0, 0.4), **options):
    return wgf.solve(problem, solver, times, accuracy=False, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": np.arange(41.0), "ridge": 0.1},
        {"y": CLASSES, "start": Atoms(POINTS), "loss": "softmax"},
        {"loss": lambda f, y: (f - y) ** 4},
    ],
    ids=["square", "softmax", "own"],
)
def test_plain_neurons_give_the_librarys_network(options, monkeypatch):
    monkeypatch.setattr(wgf._base.device.Device, "block", 2**4)  # Several blocks, which overlap.
    (mine, theirs), atoms = both(**options), options.get("start", START)
    for read in (
        lambda p: p.velocity(atoms),
        lambda p: p.energy(atoms),
        lambda p: p.potential(atoms.points[:3] + 1, atoms),
        lambda p: p.predict(X[:7], atoms),
        lambda p: p.kernel(atoms)(X[:4], X[4:9]),
        lambda p: p.U(atoms.points, atoms.points) if "loss" not in options else 0,
    ):
        assert read(mine) == pytest.approx(read(theirs), abs=1e-10)


@pytest.mark.parametrize(
    "solver",
    [
        wgf.Particles(step=0.1),
        wgf.JKO(step=0.02),
        wgf.SGD(step=0.02, batch=4, momentum=0.5),
        wgf.SGD(step=0.1, batch="full"),
        wgf.Adam(step=0.02, batch=4, replace=False),
    ],
    ids=lambda solver: solver.name,
)
def test_each_solver_makes_the_networks_run(solver, pair):
    mine, theirs = (solve(problem, solver) for problem in pair)
    assert mine.measures[-1].points == pytest.approx(theirs.measures[-1].points, abs=1e-8)
    assert mine.observables["test_risk"] == pytest.approx(theirs.observables["test_risk"])
    assert mine.risk[-1] < mine.risk[0]
    if solver.name == "particles":
        single = solve(pair[0], solver, device="cpu", precision="single")
        assert 1e-12 < abs(single.risk[-1] - mine.risk[-1]) < 1e-6


def test_a_file_resumes_and_predicts_when_it_is_given_the_unit(tmp_path):
    problem, solver, path = both()[0], wgf.Adam(step=0.02, batch=4), tmp_path / "run.h5"
    whole, calls = solve(problem, solver, [0, 0.2, 0.4], observables={"k": np.mean}), []

    def failing(points):
        calls.append(np.mean(points))
        if np.isclose(calls[-1], whole.observables["k"][-1], 0, 1e-14):
            raise KeyboardInterrupt
        return calls[-1]

    with pytest.raises(KeyboardInterrupt):
        solve(problem, solver, whole.times, out=path, observables={"k": failing})
    other = problems.ensemble(problem.data, lambda t, x: neuron(t, 1.001 * x), initial=START)
    with pytest.raises(ValueError, match="different run.*unit"):
        solve(other, solver, whole.times, out=path, resume=True, observables={"k": np.mean})
    solve(
        pickle.loads(pickle.dumps(problem)),
        solver,
        whole.times,
        out=path,
        resume=True,
        observables={"k": np.mean},
    )
    stored = wgf.load(path)
    assert np.array_equal(stored.predict(X, unit=neuron), whole.predict(X))
    assert np.array_equal(stored.kernel(X[:3], unit=neuron), whole.kernel(X[:3]))
    assert stored.features(X, 0, unit=neuron).mean(1) == pytest.approx(whole.predict(X, 0))
    with pytest.raises(ValueError, match="'neuron'.*unit=unit"):
        stored.predict(X)
    with pytest.raises(ValueError, match="not the function 'neuron'"):
        stored.predict(X, unit=lambda t, x: -neuron(t, x))


def test_on_a_law_the_default_run_is_vouched_for_and_sgd_follows_it():
    bump = lambda theta, x: theta[0] * jnp.exp(-((x[0] - theta[1]) ** 2))
    data = wgf.data.Stream(
        lambda n, rng: (x := rng.standard_normal((n, 1)), np.cos(x[:, 0])), 1, draws=1000
    )
    problem = problems.ensemble(data, bump, initial=st.norm(), size=2)
    flow = wgf.solve(problem, wgf.Particles(32), [0, 2.0])
    assert flow.balance.ok and flow.risk[-1] < flow.risk[0] / 2 and flow.error_bars is not None
    steps = solve(problem, wgf.SGD(32, batch=16), [0, 2.0])
    assert steps.risk == pytest.approx(flow.risk, abs=0.01)


@pytest.mark.parametrize("activation, smooth", [(jax.nn.relu, False), (jax.nn.gelu, True)])
def test_a_kink_of_the_unit_is_found(activation, smooth):
    unit = lambda theta, x: theta[0] * activation(theta[1:] @ x)
    problem = problems.ensemble(Samples(X, Y), unit, initial=st.multivariate_normal(np.zeros(4)))
    assert problem._flow.energy.mean_field.smooth == smooth


@pytest.mark.parametrize(
    "options, message",
    [
        ({"initial": st.norm()}, "Give that as size"),
        ({"size": 5}, "size is 5, but initial has 4"),
        ({"unit": lambda theta, x: theta @ x}, "lengths 4 and 3.*shape"),
        ({"unit": lambda theta, x: np.tanh(theta[1:] @ x)}, "jax.numpy"),
        ({"unit": lambda theta, x: theta}, "gives 4 numbers, but these labels need 1"),
        ({"unit": "tanh"}, "must be a JAX function"),
        ({"data": (X, Y)}, "Samples"),
    ],
)
def test_what_does_not_fit_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        problems.ensemble(**{"data": Samples(X, Y), "unit": neuron, "initial": START} | options)


def test_without_jax_the_error_has_the_command_that_installs_it():
    code = (
        "import sys; sys.modules['jax'] = None; import wgf; wgf.problems.ensemble(0, 0, initial=0)"
    )
    failure = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "ImportError: ensemble needs JAX" in failure and "pip install" in failure
