import dataclasses

import numpy as np
import pytest
import scipy.stats as st
from cases import coarse, well
from cases import unchecked as solve

import wgf
from wgf import JKO, Atoms, Cells, FiniteVolume, Particles, energy_balance, problems
from wgf.solvers.particles.runge_kutta import RungeKutta

TIMES = np.linspace(0, 10, 101)


@pytest.fixture(scope="module", params=["atoms", "cells", "warm cells", "warm quantiles"])
def flow(request):
    temperature = 0.005 * request.param.startswith("warm")
    problem = problems.single_index(20, "tanh", "tanh", temperature=temperature).reduced()
    solver = {"atoms": Particles(), "warm quantiles": JKO(order=2)}.get(
        request.param, FiniteVolume()
    )
    return problem, solve(problem, solver, TIMES).measures


def test_balance_accepts_the_true_flow(flow):
    assert energy_balance(flow[0], TIMES, flow[1]).residual < 2e-3


@pytest.mark.parametrize("pace", [1.1, 1.02, 0.98])
def test_balance_rejects_the_true_flow_at_another_pace(flow, pace):
    balance = energy_balance(flow[0], TIMES / pace, flow[1])
    assert balance.status == "failed"
    assert balance.speed[-1] == pytest.approx(pace * balance.drop[-1], rel=2e-3)
    assert balance.slope[-1] == pytest.approx(balance.drop[-1] / pace, rel=2e-3)


def test_balance_rejects_a_reversed_flow_and_a_frozen_one(flow):
    problem, measures = flow
    assert energy_balance(problem, TIMES, measures[::-1]).status == "failed"
    assert energy_balance(problem, TIMES, [measures[10]] * 101).status == "failed"


def test_balance_rejects_a_flow_with_a_rotation_added():
    x, times = np.random.default_rng(0).standard_normal((40, 2)), np.linspace(0, 1, 101)
    problem = wgf.Problem(lambda p: p @ p / 2, space=wgf.Euclidean(2), initial=Atoms(x))

    def curve(spin):
        turn = lambda a: np.array([[np.cos(a), np.sin(a)], [-np.sin(a), np.cos(a)]])
        return [Atoms(np.exp(-t) * x @ turn(spin * t)) for t in times]

    assert energy_balance(problem, times, curve(0)).ok
    spun = energy_balance(problem, times, curve(0.3))
    assert spun.status == "failed"
    assert spun.speed[-1] == pytest.approx(1.09 * spun.drop[-1], rel=1e-3)


def test_balance_rejects_a_solver_with_an_error_in_its_drift(monkeypatch):
    problem, true_move = problems.single_index(20, "tanh", "tanh").reduced(), RungeKutta._moved
    monkeypatch.setattr(
        RungeKutta, "_moved", lambda s, x, v, shares: true_move(s, x, v, 1.02 * shares)
    )
    with pytest.warns(wgf.AccuracyWarning, match="fails the energy balance"):
        faulty = solve(problem, Particles(), TIMES)
    report = wgf.Comparison({"faulty": faulty, "grid": solve(problem, FiniteVolume(), TIMES)})
    assert not report.ok
    assert "FAILED: faulty fails the balance" in str(report)


def test_a_curve_at_rest_passes_only_at_equilibrium():
    problem = wgf.Problem(well, space=wgf.Interval(-7, 7), initial=st.norm(), temperature=1)
    edges = np.linspace(-7, 7, 301)
    rest = lambda law: energy_balance(problem, [0, 10], [Cells(edges, np.diff(law.cdf(edges)))] * 2)
    assert rest(st.norm()).ok
    assert rest(st.norm(0.01)).status == "failed"
    assert solve(problem, FiniteVolume(), [5]).balance.ok
    assert solve(problem, JKO(order=2), [5]).balance.ok


@pytest.mark.parametrize(
    "solver, temperature",
    [
        (Particles(), 0),
        (Particles(5000), 0.005),
        (FiniteVolume(), 0),
        (JKO(), 0.005),
        (JKO(order=2), 0),
    ],
)
def test_the_residual_does_not_depend_on_the_frames(solver, temperature):
    problem = problems.single_index(20, "tanh", "tanh", temperature=temperature).reduced()
    few, many = (solve(problem, solver, np.linspace(0, 10, n)).balance for n in (11, 101))
    assert few.residual == pytest.approx(many.residual, abs=1e-4)
    assert many.speed == pytest.approx(many.drop, abs=many.tolerance * many.drop[-1])


def test_a_sample_is_judged_by_estimates_that_can_fail():
    problem, times = problems.gaussian(), np.linspace(0, 1, 41)
    measures = solve(problem, Particles(30_000), times).measures
    balance = energy_balance(problem, times, measures)
    assert balance.estimated and balance.ok
    assert energy_balance(problem, times / 1.1, measures).status == "failed"


def test_what_cannot_be_measured_is_never_a_pass():
    problem = problems.network(wgf.data.SingleIndex(3, "erf"), "erf", temperature=0.01)
    report = wgf.compare(problem, [Particles(30), wgf.SGD(30)], [0, 0.5])
    assert {run.balance.status for run in report.runs.values()} == {"unmeasured"}
    assert not report.ok
    assert solve(problems.gaussian(), FiniteVolume(), [0]).balance.status == "unmeasured"


@coarse
@pytest.mark.parametrize("change", [{"mean": 2.1}, {"stiffness": 1.05}, {"temperature": 0.6}])
def test_runs_of_different_flows_disagree_though_each_balances(change):
    runs = [solve(problems.gaussian(**c), FiniteVolume(), [0, 0.5, 1]) for c in ({}, change)]
    assert all(run.balance.ok for run in runs)
    assert not wgf.Comparison(runs).ok


def test_the_residual_is_the_stated_formula():
    balance = solve(problems.gaussian(), FiniteVolume(), [1]).balance
    terms = {"drop": np.array([2.0]), "speed": np.array([2.5]), "slope": np.array([1.0])}
    assert dataclasses.replace(balance, **terms).residual == pytest.approx(0.4)


def test_estimates_follow_a_law_with_a_sharp_peak_and_a_broad_one():
    problem = problems.single_index(30, "he3", "he3", temperature=1e-3).reduced()
    balance = solve(problem, Particles(10_000), [3]).balance
    assert balance.ok and balance.residual < 0.05


@coarse
@pytest.mark.parametrize("solver", [FiniteVolume(1), FiniteVolume(2), JKO(2)])
def test_a_handful_of_cells_never_passes_in_silence(solver):
    with pytest.warns(wgf.AccuracyWarning, match="cells"):
        solve(problems.single_index(10, "he2", "he2", temperature=0.01).reduced(), solver, [1])
