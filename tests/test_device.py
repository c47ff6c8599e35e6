"""The sums on a JAX device against those on numba. They run on a card if there is one."""

import os
import pickle
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import scipy.stats as st

import wgf
from wgf._base.device import Device
from wgf.data import Samples, SingleIndex, Teacher
from wgf.flow.devices import on_device
from wgf.flow.problem import as_flow
from wgf.kernels import octaves, sample, tiles
from wgf.problems import network
from wgf.solvers.sgd import kernels as sgd_kernels
from wgf.terms import DotProduct, Power, Radial

jax = pytest.importorskip("jax")
DEVICE = jax.devices()[0]

RNG = np.random.default_rng(0)
X = RNG.standard_normal((101, 4))
REAL, SIGNS, CLASSES = np.sin(X[:, 0]), np.sign(X[:, 0] * X[:, 1]), X[:, :3].argmax(1)
TEACHER = RNG.standard_normal((2, 4)) / 2
ATOMS, TIMES = 70, [0.0, 0.1, 0.2]


def bump(r):
    return np.exp(-r * r / 2)


def atoms(term, space, **more):
    x = np.random.default_rng(1).standard_normal((ATOMS, space.size))
    return wgf.Problem(
        terms=[term], space=space, initial=wgf.Atoms(space.wrap(space.retract(x))), **more
    )


def far_out(scale):
    return {"w": st.norm(0, scale)}


ON_ROWS = {
    "square": lambda: network(Samples(X, REAL), "tanh", ridge=0.1, test=(X[:50], REAL[:50])),
    "logistic": lambda: network(Samples(X, SIGNS), "relu", loss="logistic", bias=True, sphere=True),
    "exponential": lambda: network(Samples(X, SIGNS), "erf", loss="exponential", outer="fixed"),
    "softmax": lambda: network(Samples(X, CLASSES), "softplus", loss="softmax", outer_rate=3),
    "outputs": lambda: network(Samples(X, X[:, :2] ** 2), np.arctan, initial=far_out(8)),
}
POPULATIONS = {
    "relu on the sphere": lambda: wgf.problems.single_index(4, "relu", "relu"),
    "odd series": lambda: wgf.problems.single_index(4, "he3", "tanh", birth_death=1.0),
    "series": lambda: network(SingleIndex(4, "tanh"), "softplus", sphere=True),
    "relu": lambda: network(Teacher(TEACHER, [1, -1], "relu"), "relu"),
    "erf": lambda: network(Teacher(TEACHER, [1, -1], "erf"), "erf"),
    "free series": lambda: network(SingleIndex(4, "he2"), "sin", bias=True),
}
KERNELS = {
    "bump": lambda: atoms(Radial(bump), wgf.Euclidean(3)),
    "many coordinates": lambda: atoms(Power(3.0), wgf.Euclidean(20)),
    "logarithm on a torus": lambda: atoms(Power(0.0, -1.0), wgf.Torus(2.0, 3.0)),
    "angle": lambda: atoms(Power(1.0, -1.0), wgf.Sphere(3)),
    "attention": lambda: atoms(DotProduct(lambda t: -np.exp(2 * t)), wgf.Sphere(3)),
}


@cache
def made(name):
    return (ON_ROWS | POPULATIONS | KERNELS)[name]()


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that these small sums have several blocks, of which the last is not full."""
    monkeypatch.setattr("wgf.solvers.sgd.on_device._LOTS", (4, 1))
    monkeypatch.setattr("wgf.kernels.device.cosines._PASS", 4)
    monkeypatch.setattr(Device, "block", 32**2)


pytestmark = pytest.mark.usefixtures("quick_compiling")


@pytest.fixture
def forbid_numba(monkeypatch):
    """After a call of this, a heavy sum on numba fails the test. Probes may still go there."""

    def refuse(owner, name, heavy=lambda *arguments: True):
        original = getattr(owner, name)

        def checked(*arguments, **named):
            assert not heavy(*arguments), f"{name} ran on numba"
            return original(*arguments, **named)

        monkeypatch.setattr(owner, name, checked)

    def forbid():
        refuse(sample, "_rows")
        refuse(tiles, "_block", lambda *arguments: arguments[4])
        refuse(octaves, "_sums", lambda *arguments: arguments[8])
        refuse(sgd_kernels, "single_steps")
        refuse(sgd_kernels, "batch_steps")

    return forbid


def run(problem, solver, times=TIMES, **more):
    return wgf.solve(problem, solver, times, accuracy=False, **more)


def gap(a, b):
    """The largest between two runs, in what they record and in their last atoms."""
    last = [(r.measures[-1].points, r.measures[-1].weights) for r in (a, b)]
    pairs = [
        (a.risk, b.risk),
        *zip(*last),
        *((v, b.observables[k]) for k, v in a.observables.items()),
    ]
    return max(np.abs(x - y).max() / (1 + np.abs(x).max()) for x, y in pairs)


@pytest.mark.parametrize("name", ON_ROWS | POPULATIONS | KERNELS)
def test_particles_make_the_same_run_as_on_numba(name, forbid_numba):
    expected = run(made(name), wgf.Particles(ATOMS, step=0.02))
    forbid_numba()
    found = run(made(name), wgf.Particles(step=0.02), start=expected.measures[0], device=DEVICE)
    assert abs(expected.risk[-1] - expected.risk[0]) > 1e-4
    assert gap(found, expected) < 1e-8


@pytest.mark.parametrize(
    "name", ["tanh", "relu", "abs", "linear", "sigmoid", "sin", "cos", "he3", "ramp"]
)
def test_activations_have_numpys_values_and_slopes_even_at_kinks(name):
    from wgf.activations.activation import RAMP, as_activation
    from wgf.kernels.device.neurons import Neuron

    activation, z = RAMP if name == "ramp" else as_activation(name), np.arange(-8, 9) / 4
    with Device.of(DEVICE, "double").scope():
        value, slope, _ = jax.jit(Neuron.__call__)(Neuron.within(activation, 0.0), z)
    assert np.allclose(value, activation(z), 0, 1e-12)
    assert np.allclose(slope, activation.derivative(z), 0, 1e-10)


@pytest.mark.parametrize("name, batch", [("logistic", 1), ("softmax", 5), ("relu", 4)])
def test_sgd_takes_the_same_steps_as_on_numba(name, batch, forbid_numba):
    solver, times = wgf.SGD(ATOMS, step=0.002, batch=batch), [0.0, 0.1013, 0.6]
    expected = run(made(name), solver, times)
    forbid_numba()
    assert gap(run(made(name), solver, times, device=DEVICE), expected) < 1e-8


def test_sgd_extends_the_table_of_an_activation_as_numba_does():
    def stepped(problem):
        stepper = wgf.SGD(ATOMS, step=0.002, batch=3).start(as_flow(problem), 0.04)
        stepper.advance(0.04)
        return stepper

    expected, found = stepped(made("outputs")), stepped(on_device(made("outputs"), DEVICE))
    assert found.reach == expected.reach > 32 and found.steps == expected.steps == 20
    assert np.allclose(found.state(), expected.state(), 0, 1e-10, equal_nan=True)


def test_a_plain_u_of_the_distance_and_a_softened_kernel_are_on_the_device(forbid_numba):
    U, plane = lambda x, y: np.exp(-((x[0] - y[0]) ** 2) - (x[1] - y[1]) ** 2), wgf.Euclidean(2)
    cases = [
        (wgf.Problem(U=U, space=plane, initial=st.norm()), wgf.Particles(150, step=0.05)),
        (atoms(Power(0.0, -1.0), plane, temperature=0.1), wgf.Particles(step=0.05)),
    ]
    expected = [run(*case) for case in cases]
    forbid_numba()
    for case, on_numba in zip(cases, expected):
        assert gap(run(*case, device=DEVICE), on_numba) < 1e-8


@pytest.mark.parametrize(
    "name, solver, end",
    [
        ("square", wgf.Particles(ATOMS), 200.0),
        ("relu on the sphere", wgf.Particles(ATOMS), 50.0),
        ("bump", wgf.Particles(), 5.0),
    ],
)
def test_single_precision_is_within_its_stated_error_even_at_rest(name, solver, end):
    times = np.linspace(0, end, 5)
    exact = run(made(name), solver, times)
    single = run(made(name), solver, times, device=DEVICE, precision="single")
    assert 0 < np.abs(single.risk - exact.risk).max() < 1e-5 * np.abs(exact.risk).max()
    assert gap(single, exact) < 1e-5
    assert single.balance.ok and single.steps < 2 * exact.steps


def test_error_bars_cover_single_precision_and_their_runs_are_on_the_device(forbid_numba):
    exact = run(made("bump"), wgf.Particles())
    forbid_numba()
    single = wgf.solve(made("bump"), wgf.Particles(), TIMES, device=DEVICE, precision="single")
    error, bars = np.abs(single.risk - exact.risk), single.error_bars["risk"]
    assert error.max() > 1e-11 and np.all(error < bars) and bars.max() < 1e-4


def test_a_run_in_single_precision_that_starts_at_rest_is_accepted():
    near = np.eye(1, 4) + 1e-4 * X[:ATOMS]
    rest = wgf.Atoms(near / np.linalg.norm(near, axis=1, keepdims=True))
    more = {"start": rest, "device": DEVICE, "precision": "single"}
    single = wgf.solve(made("relu on the sphere"), wgf.Particles(), [0, 10], **more)
    assert single.balance.ok and np.abs(single.risk).max() < 1e-6


def test_a_risk_on_other_draws_goes_to_the_device_too():
    flow = as_flow(on_device(network(SingleIndex(4, np.sign), "tanh", loss="logistic"), DEVICE))
    stepper = wgf.SGD(ATOMS).start(flow.with_rule(flow.rule.refined(0.1, 1)), 1.0)
    assert len(stepper.flow.energy.risk_terms.inner.sample.host.targets) == round(
        flow.rule.count / 10
    )


def test_single_precision_keeps_steps_of_sgd_that_are_below_its_last_digit():
    solver, times = wgf.SGD(ATOMS, step=1e-9), [0.0, 1.2e-8]
    runs = (
        run(made("square"), solver, times),
        run(made("square"), solver, times, device=DEVICE, precision="single"),
    )
    exact, single = (r.measures[1].points - r.measures[0].points for r in runs)
    assert np.abs(single - exact).max() < 1e-4 * np.abs(exact).max()


def test_single_precision_keeps_the_gaps_in_a_cloud_far_from_the_origin():
    far = wgf.Atoms(1e6 + np.random.default_rng(1).standard_normal((ATOMS, 3)))
    velocity = on_device(made("bump"), DEVICE, "single").velocity(far)
    assert np.allclose(velocity, made("bump").velocity(far), 0, 1e-6)


def test_compare_takes_a_device_and_implicit_steps_keep_double_precision(forbid_numba):
    solvers = [wgf.Particles(), wgf.JKO(order=2)]
    exact = run(made("bump"), solvers[1])
    forbid_numba()
    result = wgf.compare(made("bump"), solvers, TIMES, device=DEVICE, precision="single")
    assert result.ok and gap(result.runs["jko"], exact) < 1e-10


def test_the_real_neurons_of_a_limit_are_on_the_device():
    limit = wgf.problems.latent_network(wgf.data.MultiIndex(10, lambda z: z[:, 0], 1), "tanh")
    flow = as_flow(on_device(limit, DEVICE, "single"))
    assert not flow.round_off and flow.reduction.real().round_off


@pytest.mark.parametrize(
    "name, solver", [("bump", wgf.Particles()), ("square", wgf.SGD(ATOMS, step=0.002))]
)
@pytest.mark.parametrize("first, second", [(DEVICE, None), (None, DEVICE)], ids=["from", "to"])
def test_a_run_resumes_on_another_device(name, solver, first, second, tmp_path):
    calls, limit = [], [4]

    def interrupting(x):
        calls.append(len(x) == ATOMS)
        if sum(calls) >= limit[0]:
            raise KeyboardInterrupt
        return x[:, 0]

    more = {"out": tmp_path / "run.h5", "observables": {"x": interrupting}}
    with pytest.raises(KeyboardInterrupt):
        run(made(name), solver, device=first, **more)
    assert len(wgf.load(more["out"]).times) == 2
    limit[0] = np.inf
    resumed = run(made(name), solver, device=second, resume=True, **more)
    assert gap(run(made(name), solver), resumed) < 1e-8


def test_a_problem_on_a_device_survives_a_pickle():
    problem, x = on_device(made("bump"), DEVICE), wgf.Atoms(np.resize(X, (ATOMS, 3)))
    before = problem.velocity(x)
    assert np.allclose(pickle.loads(pickle.dumps(problem)).velocity(x), before, 0, 1e-14)


def test_sgd_that_diverges_says_so():
    with pytest.raises(wgf.SolverError, match="SGD diverges with the step 50"):
        run(made("square"), wgf.SGD(ATOMS, step=50.0), [12_000.0], device=DEVICE)


def test_the_users_jax_settings_neither_matter_nor_change():
    solver, before = wgf.Particles(step=0.02), dict(jax.config.values)
    with jax.numpy_rank_promotion("raise"), jax.default_matmul_precision("bfloat16"):
        found = run(made("bump"), solver, device=DEVICE.platform)
        assert jax.config.jax_default_matmul_precision == "bfloat16"
    assert gap(found, run(made("bump"), solver)) < 1e-8
    assert dict(jax.config.values) == before and jax.numpy.ones(1).dtype == np.float32


def test_rows_that_cannot_fit_are_refused_at_once_and_fit_in_single_precision(monkeypatch):
    rows = np.random.default_rng(0).random((130_000, 100))
    problem = network(Samples(rows, rows[:, 0]), "tanh")
    monkeypatch.setattr(Device, "free_memory", lambda self: 8e7)
    with pytest.raises(MemoryError, match='130,000 rows .* 0.1 GB .* precision="single"'):
        run(problem, wgf.Particles(), device=DEVICE)
    on_device(problem, DEVICE, "single")


def test_bad_arguments_are_refused_with_the_way_out(monkeypatch):
    attempt = lambda **more: run(made("bump"), wgf.Particles(), **more)
    with pytest.raises(ValueError, match='needs a device.* device="cpu"'):
        attempt(precision="single")
    with pytest.raises(ValueError, match="Unknown precision 'half'"):
        attempt(device="cpu", precision="half")
    with pytest.raises(TypeError, match=r"one of jax.devices\(\), but it is 0"):
        attempt(device=0)
    if DEVICE.platform == "cpu":
        with pytest.raises(ValueError, match=r'finds none.* pip install "jax\[cuda13\]"'):
            attempt(device="gpu")
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match='pip install --upgrade "jax>=0.8"'):
        attempt(device="gpu")


def test_jax_is_not_imported_unless_it_is_asked_for():
    code = "import sys, wgf; wgf.solve, wgf.compare, wgf.SGD; sys.exit('jax' in sys.modules)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 0
