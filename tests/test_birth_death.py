"""The Wasserstein-Fisher-Rao flow."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats as st
from cases import arrays_of, coarse
from cases import unchecked as solve
from hypothesis import given, settings
from hypothesis import strategies as some
from scipy.integrate import solve_ivp

import wgf
from wgf import JKO, SGD, Atoms, FiniteVolume, Particles, problems

TIMES, K = np.linspace(0, 1, 41), 1.5
CASES = [(Particles(), 0), *((s, T) for s in (FiniteVolume(), JKO(order=2)) for T in (0, 0.3))]
named = lambda value: getattr(value, "name", value)


def gaussian(rate, T):
    V, space = lambda x: K * x**2 / 2, wgf.Interval(-6, 6)
    return wgf.Problem(V, space=space, initial=st.norm(1, 0.5), temperature=T, birth_death=rate)


def exact(rate, T):
    def rates(_, state):
        mean, var = state
        return -K * mean * (1 + rate * var), 2 * T - 2 * K * var - rate * var * (K * var - T)

    return solve_ivp(rates, (0, 1), [1, 0.25], t_eval=TIMES, rtol=1e-12, atol=1e-13).y


@pytest.mark.parametrize("solver, T", CASES, ids=named)
@pytest.mark.parametrize("rate", [0.5, 4])
def test_a_gaussian_follows_the_closed_form(solver, T, rate):
    run, (mean, variance) = solve(gaussian(rate, T), solver, TIMES), exact(rate, T)
    assert run.observables["mean"] == pytest.approx(mean, abs=2e-4)
    assert run.observables["variance"] == pytest.approx(variance, abs=2e-4)
    assert run.balance.residual < 1e-3
    assert wgf.energy_balance(gaussian(rate, T), TIMES, run.measures).ok
    assert wgf.energy_balance(gaussian(0, T), TIMES, run.measures).status == "failed"


@coarse
@pytest.mark.parametrize(
    "solver, setting, values, order, error",
    [
        (FiniteVolume(), "cells", (200, 400), 2, 2e-4),
        (JKO(), "step", (0.02, 0.01), 1, 5e-3),
        (JKO(order=2), "step", (0.04, 0.02), 2, 5e-4),
    ],
    ids=["cells", "jko", "bdf2"],
)
def test_birth_and_death_keep_each_order(solver, setting, values, order, error):
    runs = (solve(gaussian(2, 0.3), replace(solver, **{setting: v}), [1]) for v in values)
    truth = exact(2, 0.3)[:, -1]
    coarser, finer = (
        np.abs([r.observables[name][0] for name in ("mean", "variance")] - truth).sum()
        for r in runs
    )
    assert finer < error
    assert np.log2(coarser / finer) == pytest.approx(order, abs=0.3)


@pytest.mark.parametrize("solver", [Particles(), JKO(order=2)], ids=named)
def test_atoms_at_rest_in_two_wells_follow_the_replicator_equation(solver):
    V = lambda x: np.cos(2 * x[0]) + np.sin(x[0]) ** 3 / 4 + x[1] ** 2
    start = Atoms([[-np.pi / 2, 0], [np.pi / 2, 0], [1, 1]], [1e-3, 1 - 1e-3, 0])
    run = solve(wgf.Problem(V, space=wgf.Euclidean(2), initial=start, birth_death=2), solver, [7])
    share = 1 / (1 + 999 * np.exp(-7))
    assert run.measures[0].weights == pytest.approx([share, 1 - share, 0], abs=1e-3)
    assert run.balance.ok


def test_mass_crosses_a_barrier_that_stops_plain_transport():
    def right(rate, solver):
        problem = wgf.Problem(
            lambda x: x**4 / 4 - x**2 / 2,
            space=wgf.Interval(-2.5, 2.5),
            initial=st.norm(-0.7, 0.3),
            temperature=0.02,
            birth_death=rate,
            observables={"right": lambda x: x > 0},
        )
        return solve(problem, solver, [100]).observables["right"][0]

    assert right(0, FiniteVolume()) < 0.03
    assert right(5, FiniteVolume()) == pytest.approx(0.5, abs=1e-3)
    assert right(5, JKO(order=2)) == pytest.approx(0.5, abs=1e-3)


def test_real_neurons_agree_with_the_reduced_flow():
    index = problems.single_index(5, "tanh", "tanh", birth_death=3)
    runs = [solve(index, solver, [1, 2]) for solver in (Particles(600), FiniteVolume())]
    assert wgf.Comparison(runs).ok
    plain = solve(problems.single_index(5, "tanh", "tanh"), FiniteVolume(), [1, 2])
    assert not wgf.Comparison([runs[0], plain]).ok


@coarse
@settings(max_examples=12)
@given(
    some.sampled_from([Particles(30), FiniteVolume(100), JKO(40, order=2, rtol=1e-5)]),
    some.floats(0.01, 30),
    some.floats(-3, 3),
    some.sampled_from([0, 0.2]),
)
@pytest.mark.filterwarnings("ignore:.*narrower than the grid")
def test_mass_is_kept_and_the_energy_falls(solver, rate, coupling, T):
    problem = wgf.Problem(
        np.sin,
        lambda x, y: coupling * np.cos(x - y),
        space=wgf.Circle(),
        initial=lambda x: 1.2 + np.cos(x),
        temperature=0 if solver.name == "particles" else T,
        birth_death=rate,
    )
    run = solve(problem, solver, np.linspace(0, 0.5, 6))
    masses = np.array([arrays_of(measure)[1] for measure in run.measures])
    assert np.abs(masses.sum(1) - 1).max() < 1e-12
    assert masses.min() >= 0
    assert np.diff(run.energy).max() < 0


def test_solvers_without_birth_and_death_say_so():
    with pytest.raises(ValueError, match="birth and death.*FiniteVolume or JKO"):
        solve(gaussian(1, 0.3), Particles(), 1)
    with pytest.raises(ValueError, match="no birth and death.*Particles"):
        solve(problems.single_index(5, "tanh", "tanh", birth_death=1), SGD(), 1)
    with pytest.raises(ValueError, match="birth_death"):
        gaussian(-1, 0)
