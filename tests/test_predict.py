"""A run predicts, also from its file alone; and what networks are known to learn."""

import math
import pickle
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.stats as st
from cases import fuse
from cases import unchecked as solve
from scipy.optimize import linprog
from sklearn.datasets import load_digits

import wgf
from wgf import SGD, Particles
from wgf.data import Samples
from wgf.problems import network

FIXTURES = Path(__file__).parent / "fixtures"
X = np.random.default_rng(0).standard_normal((20, 2))
ACTIVATIONS = {
    "relu": ("relu", lambda z: np.maximum(z, 0)),
    "he2": ("he2", lambda z: (z * z - 1) / np.sqrt(2)),
    "series": (wgf.Hermite([0.5, 1e-3]), lambda z: 0.5 + z / 1000),
    "own": (lambda z: 4 / (1 + math.exp(0.5 - z)), lambda z: 4 / (1 + np.exp(0.5 - z))),
    "own, unbounded": (lambda z: np.maximum(z, z / 5),) * 2,
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("count", [1, 3])
def test_a_run_predicts_with_or_without_its_problem(name, count, tmp_path):
    (activation, sigma), y = ACTIVATIONS[name], np.sin(X[:, :1] + np.arange(count))
    frame = pd.DataFrame(X, columns=["$p", 7])
    problem = network(Samples(frame, y), activation, bias=True, birth_death=0.5)
    run = solve(problem, Particles(9), [0, 0.2], out=tmp_path / "run.h5")
    copies = run, wgf.load(tmp_path / "run.h5"), pickle.loads(pickle.dumps(run))
    for k, (x, p) in enumerate(measure.nodes() for measure in run.measures):
        expected = sigma(30 * X @ x[:, count:-1].T + x[:, -1]) @ (p[:, None] * x[:, :count])
        for copy in copies:
            found = copy.predict(30 * frame.iloc[:, ::-1], frame=k)
            assert found == pytest.approx(expected.squeeze(), abs=1e-10)


def test_a_file_of_format_1_predicts():
    run, inputs = wgf.load(FIXTURES / "unfinished-format-1" / "sgd.h5"), np.eye(3)
    assert run.predict(inputs) == pytest.approx(np.tanh(run.measures[-1].points).mean(0))
    assert run.classes is None


def test_a_file_of_format_2_predicts_with_its_table_columns_and_classes():
    run = wgf.load(FIXTURES / "network-format-2.h5")
    x = run.measures[-1].points
    z = X @ x[:, 3:5].T + x[:, 5]
    found = run.predict(pd.DataFrame(X[:, ::-1], columns=["q", "p"]))
    assert found == pytest.approx(np.maximum(z, z / 5) @ x[:, :3] / len(x))
    assert run.classes.tolist() == ["a", "b", "c"]


def test_a_stored_table_is_never_extrapolated():
    run = solve(
        network(Samples(X, X[:, 0]), lambda z: np.sin(z)), Particles(5), [0.1], accuracy=False
    )
    with pytest.raises(ValueError, match="only up to"):
        pickle.loads(pickle.dumps(run)).predict(1e6 * X)


def test_predict_names_what_it_lacks():
    problem = wgf.problems.single_index(5, "tanh", "tanh")
    with pytest.raises(ValueError, match="real neurons"):
        solve(problem.reduced(), Particles(10), [1]).predict(X)
    with pytest.raises(ValueError, match="real neurons"):
        solve(problem, wgf.FiniteVolume(), [1]).predict(X)
    run = solve(problem, Particles(10), [1])
    with pytest.raises(ValueError, match=r"shape \(n, 5\)"):
        run.predict(X)
    with pytest.raises(IndexError, match="frame is 3"):
        run.predict(np.eye(5), 3)


@pytest.mark.parametrize("solver", [Particles(7), wgf.JKO(7, order=2), SGD(7)], ids=str)
def test_a_classifier_resumes_only_as_itself(solver, tmp_path):
    watch = fuse(tmp_path / "run.h5", 2)

    def run(stored=True, **changes):
        labels = np.array(["a", "b", "c"])[np.arange(20) % 3]
        settings = {"loss": "softmax", "bias": True, "sphere": True, "initial": {"b": st.norm()}}
        problem = network(Samples(X, labels), "tanh", **settings | changes)
        where = {"out": tmp_path / "run.h5", "resume": True} if stored else {}
        return solve(
            problem, solver, [0, 1, 2, 3], accuracy=False, observables={"a": watch}, **where
        )

    with pytest.raises(KeyboardInterrupt):
        run()
    with pytest.raises(ValueError, match="laws b"):
        run(initial={"b": st.norm(1)})
    assert np.array_equal(run().measures[-1].points, run(stored=False).measures[-1].points)
    assert wgf.load(tmp_path / "run.h5").measures[0].space == run().problem.space


def test_the_margin_nears_the_best_of_a_linear_programme():
    y = np.sign(X[:, 0] * X[:, 1] + 0.1)
    run = solve(
        network(Samples(X, y), "relu", loss="exponential", bias=True),
        Particles(200),
        [1e6],
        accuracy=False,
    )
    norm = run.measures[-1].expect(lambda x: np.abs(x[:, 0]) * np.linalg.norm(x[:, 1:], axis=1))
    units = st.uniform_direction(3).rvs(10_000, random_state=0)
    margins = y[:, None] * np.maximum(X @ units[:, :2].T + units[:, 2], 0)
    best = 1 / linprog(np.ones(20_000), np.hstack([-margins, margins]), -np.ones(20)).fun
    assert 0.85 < np.min(y * run.predict(X)) / norm / best < 1.01


def test_digits_are_recognised_in_a_new_process_from_the_file_alone(tmp_path):
    images, digits = load_digits(return_X_y=True)
    train, held = np.split(np.random.default_rng(0).permutation(len(digits)), [1400])
    names = np.array("zero one two three four five six seven eight nine".split())[digits]  # noqa: SIM905
    data = Samples(images[train] / 16, names[train])
    problem = network(data, lambda z: np.maximum(z, z / 10), loss="softmax", bias=True)
    solve(problem, SGD(100, step=0.1, batch=16), [300], accuracy=False, out=tmp_path / "digits.h5")
    np.save(tmp_path / "held.npy", images[held] / 16)
    script = (
        "import numpy, wgf; run = wgf.load('digits.h5')\n"
        "print(*run.classes[run.predict(numpy.load('held.npy')).argmax(1)])"
    )
    found = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert np.mean(np.array(found.split()) == names[held]) > 0.95


def test_paths_are_the_atoms_in_the_chosen_coordinates():
    run = solve(
        network(Samples(X, X[:, 0]), "tanh", bias=True), Particles(4), [0, 1, 2], accuracy=False
    )
    points = np.array([measure.points for measure in run.measures])
    for coordinates, columns in ((None, [1, 2]), ((0, -1), [0, 3]), (lambda x: x[:, ::2], [0, 2])):
        lines = wgf.plots.paths(run, coordinates).lines
        assert np.array_equal(
            [line.get_xydata() for line in lines], points[..., columns].swapaxes(0, 1)
        )
    with pytest.raises(ValueError, match="has 4 coordinates"):
        wgf.plots.paths(run, (0, 4))
    line = wgf.problems.double_well(0.0)
    assert wgf.plots.paths(solve(line, Particles(6), 1)).lines[0].get_xdata()[-1] == 1
    with pytest.raises(ValueError, match="spacetime"):
        wgf.plots.paths(solve(line, wgf.JKO(), [0.1]))
    plt.close("all")


def test_atoms_in_the_plane_are_dots_or_a_density():
    many = wgf.Atoms(np.random.default_rng(0).uniform(0, 2, (50_000, 2)))
    colour, dots = wgf.plots.density({"many": many, "few": wgf.Atoms(X)}).collections
    assert np.median(colour.get_array().data) == pytest.approx(0.25, rel=0.15)
    assert np.array_equal(dots.get_offsets(), X)
    plt.close("all")
