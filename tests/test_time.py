"""Energies that depend on time, and schedules."""

import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats as st
from cases import coarse, well
from cases import unchecked as solve
from scipy.integrate import quad, solve_ivp

import wgf
from wgf import JKO, SGD, Atoms, FiniteVolume, Particles, problems, terms

LINE, TIMES, K = wgf.Interval(-6, 6), np.linspace(0, 2, 6), 1.5
SCHEDULES = {
    "cold": 0.0,
    "cooling": lambda t: 0.5 / (1 + t),
    "quench": lambda t: 0.5 if t < 0.7 else 0.05,
    "to zero": lambda t: max(0, 1 - t) / 2,
}


def dragged(temperature):
    V = lambda x, t: K * (x - np.sin(2 * t)) ** 2 / 2
    return wgf.Problem(
        space=LINE, initial=st.norm(1, 0.5), temperature=temperature, terms=[terms.Driven(V)]
    )


def exact(temperature):
    """The mean, the variance, and the energy dissipated by that Gaussian."""

    def rates(t, state):
        T = temperature(t) if callable(temperature) else temperature
        mean, variance = -K * (state[0] - np.sin(2 * t)), 2 * T - 2 * K * state[1]
        return mean, variance, mean**2 + variance**2 / (4 * state[1])

    return solve_ivp(rates, (0, 2), [1, 0.25, 0], t_eval=TIMES, rtol=1e-11, atol=1e-12).y


@pytest.mark.parametrize(
    "solver, name",
    [(Particles(), "cold")] + [(s, n) for s in (FiniteVolume(), JKO(order=2)) for n in SCHEDULES],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_dragged_gaussian_follows_the_closed_form(solver, name, short_scan):
    run, (mean, variance, lost) = (
        solve(dragged(SCHEDULES[name]), solver, TIMES),
        exact(SCHEDULES[name]),
    )
    assert run.observables["mean"] == pytest.approx(mean, abs=5e-4)
    assert run.observables["variance"] == pytest.approx(variance, abs=5e-4)
    assert run.balance.drop + run.balance.work == pytest.approx(lost, rel=2e-3)
    assert run.balance.ok
    assert replace(run.balance, work=0 * run.balance.work).status == "failed"


def test_langevin_particles_follow_it_within_sampling_error():
    run = solve(dragged(SCHEDULES["quench"]), Particles(20_000), TIMES)
    mean, variance, _ = exact(SCHEDULES["quench"])
    assert run.observables["mean"] == pytest.approx(mean, abs=4 * 0.6 / 20_000**0.5)
    assert run.observables["variance"] == pytest.approx(variance, rel=5 * (2 / 20_000) ** 0.5)
    assert run.balance.ok
    assert replace(run.balance, work=0 * run.balance.work).status == "failed"


@coarse
@pytest.mark.parametrize(
    "solver, order, error",
    [(Particles(20), 5, 1e-7), (JKO(100), 1, 3e-2), (JKO(100, order=2), 2, 2e-3)],
    ids=["particles", "jko", "bdf2"],
)
def test_driving_keeps_each_order_in_the_step(solver, order, error):
    first = solve(dragged(0), solver, [0]).observables["mean"][0]
    truth = exact(0)[0][-1] + (first - 1) * np.exp(-2 * K)
    coarser, finer = (
        abs(solve(dragged(0), replace(solver, step=h), [2]).observables["mean"][0] - truth)
        for h in (0.05, 0.025)
    )
    assert finer < error
    assert np.log2(coarser / finer) == pytest.approx(order, abs=0.3)


@pytest.mark.parametrize("solver", [Particles(), FiniteVolume(), JKO(order=2)], ids=repr)
def test_no_step_passes_over_a_short_pulse(solver):
    kick = terms.Driven(lambda x, t: -25 * x * (abs(t - 7.3) < 0.01))
    problem = wgf.Problem(space=LINE, initial=st.norm(0, 0.5), terms=[kick])
    assert solve(problem, solver, [10]).observables["mean"][0] == pytest.approx(0.5, abs=1e-3)


def test_a_driven_term_may_want_numbers_at_some_times_only(short_scan):
    V = lambda x, t: -x if t < 0.5 else -math.exp(x - x) * 3 * x
    problem = wgf.Problem(space=LINE, initial=Atoms([0.0, 1.0]), terms=[terms.Driven(V)])
    assert solve(problem, Particles(), [1]).measures[0].points == pytest.approx([2, 3], abs=1e-6)


def test_a_driven_term_works_in_the_plane():
    V = lambda x, t: (x[0] - t) ** 2 / 2 + x[1] ** 2
    problem = wgf.Problem(space=wgf.Euclidean(2), initial=Atoms([[0, 1]]), terms=[terms.Driven(V)])
    for solver in (Particles(), JKO(order=2)):
        run = solve(problem, solver, [1])
        assert run.measures[0].points[0] == pytest.approx(np.exp([-1, -2]), abs=1e-4)
        assert run.balance.work[0] == pytest.approx(np.exp(-1), abs=1e-4)


def test_the_balance_of_any_curve_counts_the_work():
    heated = lambda T: wgf.Problem(well, space=LINE, initial=st.norm(1, 0.5), temperature=T)
    times, edges = np.linspace(0, 1, 51), np.linspace(-6, 6, 801)
    variance = lambda t: 0.25 + t  # This solves var' = 2T - 2 var for T = 0.75 + t.
    laws = [st.norm(np.exp(-t), variance(t) ** 0.5) for t in times]
    curve = [wgf.Cells(edges, np.diff(law.cdf(edges))) for law in laws]
    balance = wgf.energy_balance(heated(lambda t: 0.75 + t), times, curve)
    work = quad(lambda t: -np.log(2 * np.pi * np.e * variance(t)) / 2, 0, 1)[0]
    assert balance.ok
    assert balance.work[-1] == pytest.approx(work, abs=1e-3)
    assert wgf.energy_balance(heated(0.75), times, curve).status == "failed"


def test_a_problem_can_be_held_at_one_time():
    problem = dragged(SCHEDULES["cooling"])
    with pytest.raises(ValueError, match=r"problem\.at\(time\)"):
        wgf.stationary(problem)
    state = wgf.stationary(problem.at(1))
    assert state.expect(lambda x: x) == pytest.approx(np.sin(2), abs=1e-5)
    assert state.expect(lambda x: (x - np.sin(2)) ** 2) == pytest.approx(0.25 / K, abs=1e-5)


@pytest.mark.parametrize("solver", [Particles(), FiniteVolume(), JKO()], ids=repr)
@pytest.mark.parametrize("T", [lambda t: 1 - t, lambda t: -1 if 0.73 < t < 0.735 else 1])
def test_a_negative_temperature_at_any_time_is_refused(solver, T):
    with pytest.raises(ValueError, match="temperature.*at t = (1|0.73).*negative"):
        solve(dragged(T), solver, 2)


def test_sgd_takes_scheduled_steps_on_a_clock_that_sums_them():
    x, y, step = np.array([1.0, -2.0]), 0.5, lambda t: 0.02 / (1 + 5 * t)
    w, time, start = np.array([[0.3, 0.1], [-0.2, 0.4]]), 0.0, Atoms([[0.3, 0.1], [-0.2, 0.4]])
    for _ in range(37):
        outputs = np.tanh(w @ x)
        w = w + step(time) * (y - outputs.mean()) * np.outer(1 - outputs**2, x)
        time += step(time)
    problem = problems.network(wgf.data.Samples([x], [y]), "tanh", outer="fixed", initial=start)
    run = solve(problem, SGD(step=step), [time / 3, time])
    assert run.measures[-1].points == pytest.approx(w, abs=1e-8)
    assert run.steps == 37
    with pytest.raises(ValueError, match="step must be finite and positive"):
        solve(problem, SGD(step=lambda t: 0.01 * (1 - t)), 2)
