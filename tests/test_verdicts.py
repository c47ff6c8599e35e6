"""A pass needs a balance, known errors and agreement. A failure names its suspect."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats as st
from cases import FIXTURES, REFERENCE

import wgf
from benchmarks.outside import reference
from wgf import JKO, SGD, FiniteVolume, Particles, problems, solve
from wgf.flow.energy import Energy
from wgf.problems import networks
from wgf.terms.functional import Sum
from wgf.terms.networks.zonal import Zonal

LINE = ["particles", "finite_volume", "jko"]


def with_zonal_scaled(risk, V, U):
    (zonal,) = risk.terms
    return Sum([Zonal(zonal.basis.dim, V * zonal.v, U * zonal.c)], risk.constant)


@pytest.mark.parametrize("kind", [Particles, FiniteVolume, JKO])
def test_a_drift_that_is_off_by_a_thousandth_fails_and_is_the_suspect(kind, monkeypatch):
    true_start = kind.discretise

    def start(solver, flow, duration):
        energy = Energy(with_zonal_scaled(flow.energy.risk_terms, 1.001, 1.001))
        return true_start(solver, replace(flow, energy=energy), duration)

    monkeypatch.setattr(kind, "discretise", start)
    report = wgf.compare(problems.single_index(20, "tanh", "tanh").reduced(), times=[0, 2, 5, 10])
    assert all(run.balance.ok for run in report.runs.values())
    assert report.status == "failed"
    assert f"The suspect is {kind.name}: it is in every pair" in str(report)


def test_an_error_in_the_reduction_is_caught_by_real_neurons(monkeypatch):
    true_risk = networks.ring_potential
    monkeypatch.setattr(
        networks, "ring_potential", lambda *a: with_zonal_scaled(true_risk(*a), 1, 1.05)
    )
    report = wgf.compare(problems.single_index(20, "tanh", "tanh"), times=[0, 5, 10])
    assert report.status == "failed"
    assert "the reduction may be at fault" in str(report)


def erf_student(**options):
    return problems.network(wgf.data.Teacher(np.eye(2, 10), [1, -1], "erf"), "erf", **options)


def test_sgd_with_a_long_step_does_not_pass():
    report = wgf.compare(erf_student(), [Particles(50), SGD(50, step=0.5)], np.arange(11))
    assert not report.ok and "sgd" in str(report).splitlines()[-1]
    assert wgf.compare(erf_student(), [Particles(50), SGD(50, step=0.002)], [0, 1, 2]).ok


@pytest.mark.parametrize(
    "change, message",
    [({"ridge": 1e-9}, "ridge is 0 and 1e-09"), ({"outer_rate": 1.01}, "outer_rate")],
)
def test_runs_of_different_problems_do_not_pass(change, message):
    runs = [solve(erf_student(**options), Particles(20), [0.5]) for options in ({}, change)]
    report = wgf.Comparison(runs)
    assert report.status == "failed" and message in str(report)


def test_a_network_and_its_limit_are_one_problem():
    full = problems.network(wgf.data.SingleIndex(8, "erf"), "erf", sphere=True, ridge=0.01)
    limit = problems.symmetric_network(8, "erf", "erf", ridge=0.01)
    assert wgf.Comparison([solve(full, Particles(200), [1]), solve(limit, Particles(), [1])]).ok


def test_runs_from_the_same_atoms_show_their_sampling_error():
    problem = wgf.Problem(
        lambda x: (x[0] ** 2 + x[1] ** 2) / 2, space=wgf.Euclidean(2), initial=st.norm()
    )
    report = wgf.compare(problem, times=[0, 1])
    assert report.ok and "same random atoms" in str(report)
    for run in report.runs.values():
        assert (np.abs(run.risk - np.exp(-2 * run.times)) < run.error_bars["risk"]).all()
    assert wgf.compare(problem, [Particles(2), JKO(2, order=2)], [0, 1]).status == "inconclusive"


def test_noisy_runs_that_agree_are_inconclusive(tmp_path):
    problem = problems.network(wgf.data.SingleIndex(5, "erf"), "erf", temperature=0.01)
    report = wgf.compare(problem, [Particles(100), SGD(100)], [0, 0.5, 1])
    assert report.status == "inconclusive" and not report.ok
    assert "INCONCLUSIVE: no balance could be measured" in str(report)
    report.save(tmp_path / "report.h5")
    assert str(wgf.load(tmp_path / "report.h5")) == str(report)


def test_a_default_solver_that_cannot_resolve_the_problem_is_set_aside_with_its_reason():
    problem = problems.kuramoto(2, 0.5, lambda x: 1 + 1e-2 * np.cos(x))
    report = wgf.compare(problem, times=[0, 6, 12])
    assert report.ok and list(report.runs) == ["finite_volume", "jko"]
    assert "unstable state" in report.skipped["particles"]


def test_compare_names_the_run_that_misses_the_accuracy():
    solvers = {"grid": FiniteVolume(), "noisy": Particles(2000)}
    with pytest.warns(wgf.AccuracyWarning, match="noisy cannot reach"):
        report = wgf.compare(problems.gaussian(), solvers, [0.5], accuracy=1e-5)
    assert report.runs["grid"].error_bars["risk"] <= 1e-5


def test_runs_from_format_one_keep_their_verdict():
    runs = wgf.load(FIXTURES / "comparison-format-1.h5").runs
    assert wgf.Comparison(runs).status == "passed"
    assert all(run.error_bars is None for run in runs.values())


def test_the_generator_gives_the_stored_reference():
    stored, row = REFERENCE["single_index"][3], reference.single_index_row(20, "relu", 0.0)
    for name in ("risk", "overlap"):
        assert row[name] == pytest.approx(stored[name], abs=1e-11)
