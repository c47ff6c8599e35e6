"""Draws, Gauss nodes, a series' terms and the largest radius: right, refined, or refused."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import wgf
from wgf import SGD, Atoms, FiniteVolume, Particles, solve
from wgf.data import MultiIndex, Samples, SingleIndex, Teacher
from wgf.problems import isotropic_gaussians, latent_network, network


def linear_risk(measure):
    """Of f = <mean of a w, x>, for y = x_1."""
    a, w = measure.points[:, 0], measure.points[:, 1:]
    return np.sum((a @ w / len(a) - np.eye(w.shape[1])[0]) ** 2) / 2


def test_the_risk_is_not_on_the_draws_that_were_trained_on():
    data = MultiIndex(60, "he1", 1, draws=30)
    problem = network(data, "linear", test=data)
    with pytest.warns(wgf.AccuracyWarning, match="30 fixed draws.*Raise draws, or use SGD"):
        run = solve(problem, Particles(4), [0, 30], accuracy=False)
    truth = linear_risk(last := run.measures[-1])
    assert run.energy[-1] < 0.01 and truth > 0.2 and run.balance.status == "passed"
    assert run.risk[-1] == problem.risk(last) == pytest.approx(truth, rel=0.04)
    assert run.observables["test_risk"][-1] > truth / 2  # It has 30 draws too.
    more = network(MultiIndex(60, "he1", 1, draws=4000), "linear")
    for run in (
        solve(*pair, [0, 8], accuracy=False) for pair in [(more, Particles(4)), (problem, SGD(4))]
    ):
        assert run.risk[-1] == pytest.approx(linear_risk(run.measures[-1]), rel=0.04)
        assert run.risk[-1] < 0.05


def test_overfit_is_seen_under_labels_with_heavy_tails():
    data = MultiIndex(200, "he3", 1)
    rule, (X, y) = network(data, "linear")._flow.rule, data.fixed(2**14)[:2]
    fitted = lambda w: Atoms([[1, *w]])  # No linear function helps with he3.
    assert rule.misses(fitted(2 * X.T @ y / len(y)), None)
    assert not rule.misses(fitted(np.full(200, 0.01)), None)


def test_a_flow_takes_more_draws_and_records_them():
    flow = network(
        MultiIndex(16, lambda z: z[:, 0] * z[:, 1], 2, inputs="hypercube"), "linear"
    )._flow
    finer, atom = flow.with_rule(flow.rule.finer()), Atoms(np.full((1, 17), 0.5))
    assert finer.settings["draws"] == 4 * flow.settings["draws"] == 2**16
    # Those are all the corners, so both means are exact.
    assert finer.energy.risk(atom) == pytest.approx(1) == finer.rule.held_out(atom)
    assert flow.energy.risk(atom) != pytest.approx(1) != flow.rule.held_out(atom)


def test_an_unfinished_run_on_draws_from_an_earlier_release_finishes_on_those_draws(tmp_path):
    path = shutil.copy(Path(__file__).parent / "fixtures/unfinished-draws-format-2.h5", tmp_path)
    uninterrupted = [0.4894249832164651, 0.45985053623169414, 0.4395598946132063, 0.417287304759009]
    assert wgf.load(path).risk == pytest.approx(uninterrupted[:2])
    problem = network(SingleIndex(3, "he2"), "tanh", bias=True)
    run = solve(problem, Particles(4), [0, 1, 2, 3], out=path, resume=True, accuracy=False)
    assert run.risk == pytest.approx(uninterrupted, rel=1e-7)


def test_a_run_takes_the_terms_that_steep_neurons_need():
    start = Atoms([50 * np.array([np.cos(0.03), np.sin(0.03)])])
    problem = network(Teacher([[50, 0]], [1], "tanh"), "tanh", outer="fixed", initial=start)
    assert solve(problem, Particles(), [0, 1]).risk[0] == pytest.approx(0.009066, rel=2e-3)


def test_neurons_too_steep_for_any_series_are_refused_and_a_sample_serves():
    data, atom = Teacher([[3000, 0]], [1], "tanh"), Atoms([[3000, 6]])
    with pytest.raises(wgf.AccuracyError, match="65,536 terms.*Samples"):
        network(data, "tanh", outer="fixed").risk(atom)
    sampled = network(Samples(*data.sample(200_000)), "tanh", outer="fixed").risk(atom)
    assert sampled == pytest.approx(2 * 0.002 / np.pi, rel=0.4)  # As for two signs.


def test_a_latent_network_takes_the_nodes_that_steep_neurons_need():
    data, atom = MultiIndex(9, lambda z: z[:, 0], 4), Atoms([[1, 3, 0, 0, 0, 0]])
    z = np.linspace(-9, 9, 4001)
    truth = np.average((z - np.sin(3 * z)) ** 2, weights=np.exp(-z * z / 2)) / 2
    assert latent_network(data, "sin").risk(atom) == pytest.approx(truth, rel=1e-3)
    with pytest.warns(wgf.AccuracyWarning, match="nodes=12.*Raise nodes"):
        assert latent_network(data, "sin", nodes=12).risk(atom) != pytest.approx(truth, rel=1e-3)
    assert latent_network(data, "sin", nodes=24).risk(atom) == pytest.approx(truth, rel=1e-3)


def test_a_link_too_rough_for_any_gauss_rule_is_refused_and_sgd_serves():
    data = MultiIndex(8, lambda z: 1.0 * (z[:, 0] > 0.3), 5)
    with pytest.raises(wgf.AccuracyError, match="link is rough.*with SGD"):
        latent_network(data, "tanh").risk(Atoms([[0.0] * 7]))
    run = solve(network(data, "tanh", initial={"a": 0}), SGD(10), [0, 1], accuracy=False)
    assert run.risk[0] == pytest.approx(0.3821 / 2, rel=0.01)


def test_mass_at_the_largest_radius_is_refused_and_both_remedies_work():
    hot = lambda **options: isotropic_gaussians(20, 0.5, temperature=1.0, **options).reduced()
    with pytest.raises(wgf.AccuracyError, match="radius 12.*Raise max_radius.*ridge"):
        solve(hot(), FiniteVolume(), [0, 4])
    with pytest.warns(wgf.AccuracyWarning, match="radius 12"):
        solve(hot(max_radius=12), FiniteVolume(), [0, 4], accuracy=False)
    for problem in (hot(max_radius=30), hot(ridge=1)):
        assert solve(problem, FiniteVolume(), [0, 4]).observables["radius"][-1] > 2
