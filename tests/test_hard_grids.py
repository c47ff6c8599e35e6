"""Flows on which a grid, or a cut start, would err in the same way at every resolution."""

import warnings

import numpy as np
import pytest
import scipy.stats as st
from scipy.integrate import solve_ivp

import wgf
from wgf import JKO, Atoms, Box, Euclidean, FiniteVolume, Interval, Particles, Problem, solve
from wgf._base.doubts import Doubt
from wgf.checks.watch import doubts_at, watched
from wgf.terms import Power, Radial


def unchecked(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=wgf.AccuracyWarning):
        return solve(*arguments, accuracy=False, **options)


def doubts(problem, solver, end):
    """The blind spots that the checks report at the end of a run."""
    stepper = watched(solver.start(problem._flow, end))
    while stepper.time < end:
        stepper.advance_observed(end)
    return doubts_at(stepper, stepper.frame(end))


def selected(rate, T=0.0, initial=None, space=None):
    space, initial = space or Interval(-6, 6), initial or st.norm(3, 0.2)
    V = lambda x: x * x / 2
    return Problem(V, space=space, initial=initial, temperature=T, birth_death=rate)


def selected_mean(rate, T, end):
    rates = lambda _, y: (-y[0] * (1 + rate * y[1]), 2 * T - 2 * y[1] - rate * y[1] * (y[1] - T))
    return solve_ivp(rates, (0, end), [3, 0.04], rtol=1e-10, atol=1e-12).y[0, -1]


@pytest.mark.parametrize("solver", [FiniteVolume(), Particles()], ids=lambda s: s.name)
def test_the_far_tail_of_a_start_takes_over(solver):
    run = solve(selected(100), solver, [0, 0.5])
    assert run.observables["mean"][-1] == pytest.approx(selected_mean(100, 0, 0.5), abs=2e-3)


@pytest.mark.parametrize(
    "initial, side",
    [
        (lambda x: np.exp(-((x + 3) ** 2) / 0.08), -1),
        (st.Mixture([st.Normal(mu=3, sigma=0.2), st.Normal(mu=-5, sigma=0.1)]), 1),
    ],
    ids=["function", "gap"],
)
def test_every_kind_of_start_keeps_its_tails(initial, side):
    run = unchecked(selected(100, initial=initial), FiniteVolume(1200), [0.1])
    assert side * run.observables["mean"][0] == pytest.approx(selected_mean(100, 0, 0.1), abs=4e-3)


def test_a_tail_outlives_a_change_of_grid():
    first = unchecked(selected(300), FiniteVolume(1200), [1e-4])
    run = unchecked(selected(300), FiniteVolume(1500), [0.06], start=first)
    assert run.observables["mean"][0] == pytest.approx(selected_mean(300, 0, 0.06), abs=4e-3)


def test_entropic_steps_keep_the_tail():
    run = unchecked(selected(100), JKO(cells=400), [0.5])
    assert run.observables["mean"][0] == pytest.approx(selected_mean(100, 0, 0.5), abs=0.02)


@pytest.mark.parametrize(
    "initial",
    [st.multivariate_normal([3, 0], 0.04), lambda x: np.exp(-((x[0] - 3) ** 2) / 0.08)],
    ids=["law", "function"],
)
def test_the_far_tail_takes_over_in_the_plane(initial):
    box = Box((0, 4.2), (-1, 1))
    problem = Problem(lambda x: x[0] ** 2 / 2, space=box, initial=initial, birth_death=2000)
    run = unchecked(problem, FiniteVolume((200, 2)), [0.015])
    assert run.observables["mean_0"][0] == pytest.approx(selected_mean(2000, 0, 0.015), abs=0.01)


def test_moving_cells_refuse_a_tail_that_takes_over_and_finite_volumes_take_it():
    with pytest.raises(wgf.AccuracyError, match="birth and death.*FiniteVolume"):
        solve(selected(30, 0.3), JKO(order=2, rtol=1e-4), [0, 0.2])
    run = unchecked(selected(30, 0.3), FiniteVolume(600), [0.2])
    assert run.observables["mean"][0] == pytest.approx(selected_mean(30, 0.3, 0.2), abs=0.01)


@pytest.mark.parametrize(
    "solver, rate", [(Particles(60), 0.5), (Particles(60), 30), (JKO(60, step=0.02), 30)]
)
def test_draws_are_doubted_once_selection_has_left_a_few(solver, rate):
    start = st.multivariate_normal([3, 0], 0.04)
    problem = Problem(lambda x: x @ x / 2, space=Euclidean(2), initial=start, birth_death=rate)
    assert (Doubt.SELECTION in doubts(problem, solver, 0.2)) == (rate > 1)


@pytest.mark.parametrize(
    "start, doubted", [(st.norm(-1, 0.02), True), (st.uniform(-1.2, 0.4), False)]
)
def test_a_tail_that_underflows_is_doubted_where_it_would_wake(start, doubted):
    V = lambda x: (x * x - 1) ** 2 - x / 2
    problem = Problem(V, space=Interval(-2, 2), initial=start, birth_death=5)
    assert (Doubt.SELECTION in doubts(problem, FiniteVolume(200), 1e3)) == doubted


def bumps(end, place, T):
    return Problem(
        space=Interval(-end, end),
        initial=lambda x: np.maximum(1 - (np.abs(x) - place) ** 2, 0),
        temperature=T,
        exponent=2,
        terms=[Radial(lambda r: -np.exp(-r * r / 2) / np.sqrt(2 * np.pi))],
    )


def test_bumps_merge_on_time():
    run = unchecked(bumps(8, 2.5, 0.05), FiniteVolume(800), [0, 1e4], until=("variance", 2))
    assert run.crossing == pytest.approx(4660, rel=0.01)


def test_a_long_wait_at_rest_takes_no_more_steps():
    short, long = (unchecked(bumps(7, 2.4, 0.06), FiniteVolume(400), [t]) for t in (1e4, 1e7))
    assert long.steps < 3 * short.steps and long.balance.ok
    assert long.measures[0].masses == pytest.approx(short.measures[0].masses, abs=1e-9)


def test_a_slow_leak_is_not_taken_for_rest():
    V = lambda x: (x * x - 1) ** 2
    problem = Problem(V, space=Interval(-2, 2), initial=st.norm(-1, 0.06), temperature=0.03)
    rate = 2 * np.sqrt(32) / (2 * np.pi) * np.exp(-1 / 0.03)  # Kramers', for both directions.
    run = unchecked(problem, FiniteVolume(), np.append(np.arange(1, 400), 1 / rate))
    assert run.observables["mean"][-1] == pytest.approx(-np.exp(-1), rel=0.03)


def pushed(force, space):
    V = (lambda x: -force * x) if space.size == 1 else (lambda x: -force * x[1])
    options = {"temperature": 1e-3 * 10 ** (space.size - 1), "exponent": 2, "terms": [Power(2)]}
    return Problem(V, space=space, initial=st.norm(0, 0.5), **options)


def test_a_weak_force_moves_a_bump():
    run = solve(pushed(1e-4, Interval(-5, 5)), FiniteVolume(), [0, 1e4])
    assert run.observables["mean"][-1] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    "space, cells, force, end, pinned",
    [
        (Interval(-5, 5), 500, 1e-4, 500, True),
        (Interval(-5, 5), 500, 1e-1, 10, False),
        (Box((-2, 2), (-2, 2)), 32, 1e-5, 3e4, True),
        (Box((-2, 2), (-2, 2)), 32, 1e-1, 40, False),
    ],
)
def test_a_bump_that_the_grid_holds_is_seen(space, cells, force, end, pinned):
    assert (Doubt.PINNED in doubts(pushed(force, space), FiniteVolume(cells), end)) == pinned


def test_a_stiff_slanted_gaussian_slides_along_its_valley():
    A, start = np.array([[50.5, 49.5], [49.5, 50.5]]), st.multivariate_normal([1, -0.5], 0.09)
    V, box = lambda x: x @ A @ x / 2, Box((-4, 4), (-5, 5))
    problem = Problem(V, space=box, initial=start, temperature=0.1)
    run = unchecked(problem, FiniteVolume((156, 196)), [1])
    assert run.observables["mean_0"][0] == pytest.approx(0.75 / np.e, abs=7e-3)
    cells = FiniteVolume().start(problem._flow, 1.0).solver.cells
    assert 8 / cells[0] < np.sqrt(0.1 / 50.5) / 2


def test_a_disc_of_charge_has_no_ridge_at_its_rim():
    box = Box((-1.8, 1.8), (-1.8, 1.8))
    problem = Problem(space=box, initial=st.norm(0, 0.35), terms=[Power(2), Power(0, -1)])
    run = unchecked(problem, FiniteVolume((64, 96)), [6])
    assert run.measures[0].density.max() == pytest.approx(1 / np.pi, rel=0.01)
    assert run.energy[0] == pytest.approx(3 / 8, abs=1e-3) and run.balance.ok


@pytest.mark.parametrize(
    "pairs",
    [{"terms": [Power(2), Power(1, -1)]}, {"U": lambda x, y: (x - y) ** 2 / 2 - abs(x - y)}],
)
def test_a_slab_of_charge_has_none_at_its_ends(pairs):
    problem = Problem(space=Interval(-1.8, 1.8), initial=st.norm(0, 0.35), **pairs)
    run = unchecked(problem, FiniteVolume(130), [12])
    assert run.measures[0].density.max() == pytest.approx(0.5, rel=1e-3)


def test_entropic_steps_take_long_thin_cells():
    problem = Problem(
        space=Box((0, 20), (0, 1)),
        initial=lambda x: (1 + np.cos(np.pi * x[0] / 20) / 2) * (1 + np.cos(np.pi * x[1]) / 2),
        temperature=1,
        observables={"wave": lambda x: np.cos(np.pi * x[:, 1])},
    )
    run = solve(problem, JKO(cells=(32, 32)), [0.05])
    assert run.observables["wave"][0] == pytest.approx(np.exp(-0.05 * np.pi**2) / 4, abs=5e-4)
    assert run.measures[0].masses.shape == (32, 32)


def very_fast():
    options = {"initial": st.norm(0, 0.5), "temperature": 1, "exponent": 0.1}
    return Problem(lambda x: x * x / 2, space=Interval(-6, 6), **options)


def test_very_fast_diffusion_starts_with_the_energy_of_its_tails():
    run = unchecked(very_fast(), FiniteVolume(), [0, 0.05])
    integral = (2 * np.pi * 0.25) ** 0.45 / 0.1**0.5
    assert run.energy[0] == pytest.approx(0.125 - integral / 0.9, abs=2e-3)
    assert run.balance.status == "unmeasured"


def test_the_way_out_of_a_failed_entropic_step_works():
    with pytest.raises(wgf.SolverError, match="does not converge. Leave out cells"):
        unchecked(very_fast(), JKO(cells=200), [0.05])
    run = unchecked(very_fast(), JKO(), [0.05])
    assert run.observables["variance"][0] == pytest.approx(0.394, abs=1e-3)


def test_an_atom_diffuses_as_barenblatt_says_with_no_balance_to_fail():
    problem = Problem(space=Interval(-3, 3), initial=Atoms([0.013]), temperature=1, exponent=2)
    run = unchecked(problem, FiniteVolume(), [0.5])
    assert run.observables["variance"][0] == pytest.approx(4.5 ** (2 / 3) / 5, rel=1e-3)
    assert run.balance.status == "unmeasured"


def test_a_start_between_two_obstacles_runs_on_the_more_cells_that_it_is_told_to_use():
    V = lambda x: np.inf if 0.06 < abs(x) < 1 else 0.0
    problem = Problem(V, space=Interval(-2, 2), initial=st.uniform(-0.05, 0.1), temperature=1e-3)
    with pytest.raises(ValueError, match="touch an obstacle. Use more cells"):
        unchecked(problem, JKO(cells=20), [0.1])
    assert unchecked(problem, JKO(cells=200), [0.1]).complete
