"""Each fast path gives what the plain formula gives, and the same bits on any threads."""

import math
import shutil
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numba
import numpy as np
import pytest
import scipy.stats as st
from cases import assert_same_bits
from cases import unchecked as solve
from hypothesis import given, settings
from hypothesis import strategies as some
from scipy.special import erf, expit

import wgf
from benchmarks.peers import plateaus
from wgf import Atoms, Particles, problems
from wgf._base.threads import run_tasks
from wgf.flow.problem import as_flow
from wgf.solvers.particles import rings
from wgf.terms import Fit, Radial

#: Each activation, and its derivative.
ACTIVATIONS = {
    "relu": (lambda z: np.maximum(z, 0), lambda z: z > 0),
    "abs": (np.abs, np.sign),
    "tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "sigmoid": (expit, lambda z: expit(z) * expit(-z)),
    "softplus": (lambda z: np.logaddexp(z, 0), expit),
    "erf": (erf, lambda z: 2 * np.exp(-z * z) / np.sqrt(np.pi)),
    "cos": (np.cos, lambda z: -np.sin(z)),
    "he3": (lambda z: (z**3 - 3 * z) / 6**0.5, lambda z: (3 * z * z - 3) / 6**0.5),
}


def on_a_sample(name, rows, count, dim, scale):
    """A problem, its atoms, and their velocity by the formula."""
    rng, (sigma, slope) = np.random.default_rng(0), ACTIVATIONS[name]
    X, y = rng.standard_normal((rows, dim)), rng.standard_normal(rows)
    a, w = rng.standard_normal(count), scale * rng.standard_normal((count, dim))
    r = (y - sigma(X @ w.T) @ a / count) / rows
    velocity = np.column_stack([r @ sigma(X @ w.T), a[:, None] * ((slope(X @ w.T).T * r) @ X)])
    return problems.network(wgf.data.Samples(X, y), name), Atoms(np.column_stack([a, w])), velocity


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    some.sampled_from(list(ACTIVATIONS)),
    some.integers(2, 300),
    some.integers(1, 80),
    some.integers(1, 11),
    some.sampled_from([1e-3, 1.0, 40.0]),
)
def test_the_velocity_on_a_sample_is_the_formula_at_any_size(name, rows, count, dim, scale):
    problem, atoms, expected = on_a_sample(name, rows, count, dim, scale)
    assert np.abs(problem.velocity(atoms) - expected).max() < 1e-9 * (1 + np.abs(expected).max())


@pytest.mark.parametrize("name", ["relu", "abs", "tanh"])
@pytest.mark.parametrize("outputs", [0, 1, 3])  # With none, the outer weights are fixed at 1.
@pytest.mark.parametrize("rows, count", [(37, 5), (2001, 703)])  # One task, and several.
def test_a_sample_has_the_formulas_risk_potential_and_velocity(name, outputs, rows, count):
    rng, (sigma, slope) = np.random.default_rng(1), ACTIVATIONS[name]
    X, y = rng.standard_normal((rows, 6)), rng.standard_normal((rows, max(outputs, 1)))
    points, others = (rng.standard_normal((m, outputs + 6)) for m in (count, 29))
    atoms = Atoms(points, rng.dirichlet(np.ones(count)))
    problem = problems.network(
        wgf.data.Samples(X, y), name, outer="trained" if outputs else "fixed"
    )

    outer = lambda x: x[:, :outputs] if outputs else np.ones((len(x), 1))
    z = lambda x: x[:, outputs:] @ X.T
    psi = lambda x, r: np.sum(outer(x) * (sigma(z(x)) @ r), axis=1) / rows
    r = sigma(z(points)).T @ (atoms.weights[:, None] * outer(points)) - y
    inner = (slope(z(points)) * (outer(points) @ r.T)) @ X
    velocity = -np.column_stack([(sigma(z(points)) @ r)[:, :outputs], inner]) / rows

    assert problem.risk(atoms) == pytest.approx(np.sum(r * r) / (2 * rows), rel=1e-12)
    assert problem.velocity(atoms) == pytest.approx(velocity, abs=1e-12)
    assert problem.potential(others, atoms) == pytest.approx(psi(others, r), abs=1e-12)
    assert problem.V(others) == pytest.approx(psi(others, -y), abs=1e-12)


def test_tiny_neurons_keep_their_digits():
    problem, atoms, expected = on_a_sample("tanh", 50, 7, 3, 1e-14)
    assert problem.velocity(atoms)[:, 0] == pytest.approx(expected[:, 0], rel=1e-11, abs=0)


def test_the_compiled_tanh_is_odd_and_good_to_round_off_at_every_size():
    z = np.concatenate([np.geomspace(1e-300, 1e300, 2001), np.linspace(1e-3, 25, 20_000)])
    problem = problems.network(wgf.data.Samples([[1.0]], [1.0]), "tanh")
    # With outer weights of 0, the residual is 1, and each of them moves at the rate tanh(w).
    tanh = lambda w: problem.velocity(Atoms(np.column_stack([0 * w, w])))[:, 0]
    assert np.abs(tanh(z) / np.tanh(z) - 1).max() < 1.5e-15
    assert np.array_equal(tanh(-z), -tanh(z))


def gaussian_pair(x, y):
    return np.exp(-((x[0] - y[0]) ** 2 + (x[1] - y[1]) ** 2) / 2)


CLOUD = np.random.default_rng(0).standard_normal((700, 2))


def in_the_plane(**terms):
    return wgf.Problem(**terms, space=wgf.Euclidean(2), initial=st.norm())


def gaussian_velocity(x):
    gaps = x[:, None] - x
    return np.mean(gaps * np.exp(-np.sum(gaps**2, 2, keepdims=True) / 2), axis=1)


def test_results_have_the_same_bits_on_one_thread():
    network, neurons, expected = on_a_sample("tanh", 1500, 700, 9, 1.0)
    radial = in_the_plane(terms=[Radial(lambda r: np.exp(-r * r / 2))])
    both = lambda: (network.velocity(neurons), radial.velocity(Atoms(CLOUD)))
    many, count = both(), numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        assert [v.tobytes() for v in both()] == [v.tobytes() for v in many]
    finally:
        numba.set_num_threads(count)
    assert many[0] == pytest.approx(expected, abs=1e-12)
    assert many[1] == pytest.approx(gaussian_velocity(CLOUD), abs=1e-10)


def test_tasks_that_write_to_one_place_keep_their_order_and_a_failure_is_raised():
    seen = {0: [], 1: []}
    run_tasks(lambda k: seen[k % 2].append(k), range(400), lambda k: [k % 2])
    assert seen == {0: list(range(0, 400, 2)), 1: list(range(1, 400, 2))}
    with pytest.raises(ZeroDivisionError):
        run_tasks(lambda k: 1 / (k - 7), range(20), lambda k: [0])


def test_a_u_of_the_distance_is_called_for_few_pairs():
    calls = []

    def U(x, y):
        calls.append(threading.get_ident())
        return gaussian_pair(x, y)

    problem = in_the_plane(U=U)
    assert problem.velocity(Atoms(CLOUD)) == pytest.approx(gaussian_velocity(CLOUD), abs=1e-9)
    assert len(calls) < len(CLOUD) ** 2 / 4


def test_a_u_that_is_radial_only_near_the_start_is_right_further_out():
    def U(x, y):
        return gaussian_pair(x, y) * (2.0 if x[0] + y[0] > 200 else 1.0)

    problem, near = in_the_plane(U=U), CLOUD[:200]
    assert problem.velocity(Atoms(near)) == pytest.approx(gaussian_velocity(near), abs=1e-9)
    far = problem.velocity(Atoms(near + 150))
    assert far == pytest.approx(2 * gaussian_velocity(near), abs=1e-8)


def test_a_python_loop_is_announced_once_and_a_helper_needs_none():
    atoms, stretch = Atoms(CLOUD[:20]), lambda x: x * np.array([1.0, 2.0])
    with warnings.catch_warnings(action="error"):
        quick = in_the_plane(U=lambda x, y: gaussian_pair(stretch(x), stretch(y))).velocity(atoms)
    slow = in_the_plane(U=lambda x, y: math.exp(-(math.dist(stretch(x), stretch(y)) ** 2) / 2))
    with pytest.warns(UserWarning, match="cannot compile U.*Radial") as caught:
        velocities = [slow.velocity(atoms) for _ in range(2)]
    assert len(caught) == 1 and velocities[0] == pytest.approx(quick, abs=1e-9)


def test_a_helper_with_an_integer_power_keeps_pythons_meaning():
    half = lambda k: 2**-k
    problem = in_the_plane(V=lambda x: half(1) * (x @ x))
    assert problem.velocity(Atoms(CLOUD[:3])) == pytest.approx(-CLOUD[:3])


@pytest.mark.parametrize("width", [0.3, 0.002])
def test_many_atoms_under_a_fit_have_the_formulas_velocity(width):
    centres, x = np.linspace(-1, 1, 40), np.linspace(-0.99, 0.97, 300)
    features = lambda x: np.exp(-(((x[:, None] - centres) / width) ** 2) / 2)
    terms = [Fit(features, np.sin(centres))]
    problem = wgf.Problem(terms=terms, space=wgf.Interval(-1, 1), initial=Atoms(x))
    slopes = features(x) * (x[:, None] - centres) / width**2
    expected = slopes @ (features(x).mean(0) - np.sin(centres)) / 40
    assert problem.velocity(Atoms(x)) == pytest.approx(expected, abs=1e-7 * np.abs(expected).max())


LINK, OUTER = [1, 1, 0.8], np.linspace(-0.9, 0.9, 8)
TIMES = np.geomspace(1e-8, 3, 25)


def stiff(rate):
    link, activation = wgf.Hermite(LINK), wgf.Hermite([1, 1, 1])
    start = Atoms(OUTER)
    return problems.symmetric_network(np.inf, link, activation, outer_rate=rate, initial=start)


@pytest.fixture(params=["compiled", "general"])
def implicit_steps(request, monkeypatch):
    if request.param == "general":
        monkeypatch.setattr(rings, "_STIFF", np.inf)


@pytest.mark.parametrize("rate", [1e4, 1e7, 1e9])
def test_stiff_particles_agree_with_lsoda_in_few_steps(rate, implicit_steps):
    exact = plateaus.job(LINK, rate, OUTER, TIMES, 1e-12)()
    runs = [solve(stiff(rate), Particles(rtol=rtol), TIMES) for rtol in (1e-3, 1e-5, 1e-8)]
    rough, coarse, fine = (np.abs(run.risk - exact).max() for run in runs)
    assert rough < 3e-3 and coarse < 1e-4 and fine < 3e-7
    assert fine < max(rough / 100, 1e-8)  # The rough run may by chance be very good.
    assert runs[0].steps < 550 and runs[-1].steps < 1500
    assert runs[-1].balance.residual < 3e-4


@pytest.mark.parametrize(("dim", "rate", "end"), [(5, 1e5, 2.0), (np.inf, 1e-3, 3e4)])
def test_compiled_implicit_steps_agree_with_the_general_ones(dim, rate, end, monkeypatch):
    link, activation = wgf.Hermite([0.3, 1, 0, 0.5]), wgf.Hermite([0.5, 1, 0.4, 0.3])
    problem = problems.symmetric_network(
        dim, link, activation, noise=0.2, ridge=0.01, outer_rate=rate
    )
    arguments = problem, Particles(16), np.geomspace(1e-6, end, 12)
    assert isinstance(arguments[1].start(as_flow(problem), end), rings.RingSteps)
    compiled = solve(*arguments)
    level = compiled.risk[-3:].mean()
    crossing = solve(*arguments, until=("risk", level)).crossing
    monkeypatch.setattr(rings, "_STIFF", np.inf)
    general = solve(*arguments)
    assert compiled.risk == pytest.approx(general.risk, abs=1e-6)
    assert compiled.energy == pytest.approx(general.energy, abs=1e-6)
    assert compiled.measures[-1].points == pytest.approx(general.measures[-1].points, abs=1e-4)
    assert crossing == pytest.approx(solve(*arguments, until=("risk", level)).crossing, rel=1e-3)
    assert compiled.balance.residual < 1e-3


def test_implicit_steps_still_leave_a_saddle_on_time():
    def V(x):
        return 5e4 * x[0] ** 2 - x[1] ** 2 / 2

    problem = wgf.Problem(V, space=wgf.Euclidean(2), initial=Atoms([[1.0, 1e-7]]))
    run = solve(problem, Particles(), [16.0])
    assert run.steps < 2000
    assert run.measures[-1].points[0, 1] == pytest.approx(1e-7 * np.exp(16), rel=1e-2)


def test_a_stiff_run_resumes_to_the_same_bits_from_any_frame(tmp_path, implicit_steps):
    whole = solve(stiff(1e6), Particles(rtol=1e-5), TIMES, observables={"x": lambda x: x[:, 0]})
    for stop in (6, 12, 13, 20):
        left, path = [stop], tmp_path / f"{stop}.h5"

        def fuse(x, left=left):
            if (whole.measures[left[0]].points == x).all():
                left[0] = 0
                raise KeyboardInterrupt
            return x[:, 0]

        arguments = stiff(1e6), Particles(rtol=1e-5), TIMES
        with pytest.raises(KeyboardInterrupt):
            solve(*arguments, observables={"x": fuse}, out=path)
        resumed = solve(*arguments, observables={"x": lambda x: x[:, 0]}, out=path, resume=True)
        assert_same_bits(resumed, whole)


def test_compiling_is_announced_once_and_only_on_a_terminal(tmp_path, monkeypatch):
    program = (
        "import sys, wgf; sys.stderr.isatty = lambda: {};wgf.w2(wgf.Atoms([0, 1]), wgf.Atoms([2]))"
    )

    def notices(terminal, cache):
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / cache))
        command = [sys.executable, "-c", program.format(terminal)]
        return subprocess.run(command, capture_output=True, check=True).stderr.count(b"compiling")

    assert [notices(True, "a"), notices(True, "a"), notices(False, "b")] == [1, 0, 0]


def test_an_upgrade_that_changes_only_a_helper_is_not_hidden_by_the_cache(tmp_path):
    package = tmp_path / "wgf"
    shutil.copytree(Path(wgf.__file__).parent, package, ignore=shutil.ignore_patterns("__py*"))
    (package / "caller.py").write_text(
        "from wgf._base.jit import kernel\nfrom wgf.called import number\n"
        "@kernel\ndef answer(): return number()"
    )

    def answer_and_hits(number):
        (package / "called.py").write_text(
            f"from wgf._base.jit import helper\n@helper\ndef number(): return {number}"
        )
        program = "from wgf.caller import answer as f; print(f(), len(f.stats.cache_hits))"
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).split()

    assert [answer_and_hits(n) for n in (1, 1, 20)] == [[b"1", b"0"], [b"1", b"1"], [b"20", b"0"]]
