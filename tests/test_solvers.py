"""The facts that every solver is held to."""

import numpy as np
import pytest
import scipy.stats as st
from cases import REFERENCE, arrays_of, coarse, moments, spring, well
from cases import unchecked as solve
from hypothesis import given, settings
from hypothesis import strategies as some

import wgf
from wgf import JKO, FiniteVolume, Particles, problems

DENSITY_SOLVERS = [FiniteVolume(), JKO(), JKO(order=2)]
EVERY_SOLVER = [Particles(), *DENSITY_SOLVERS]
each = lambda solvers: pytest.mark.parametrize("solver", solvers, ids=repr)


def assert_conservative(run):
    for measure in run.measures:
        masses = arrays_of(measure)[1]
        assert abs(masses.sum() - 1) < 1e-12
        assert masses.min() >= 0
    if not run.balance.estimated:
        assert np.diff(run.energy).max() < 1e-12


@pytest.mark.parametrize("row", REFERENCE["single_index"], ids=lambda row: str(row["problem"]))
def test_every_solver_matches_the_single_index_reference(row):
    problem = problems.single_index(**row["problem"]).reduced()
    report = wgf.compare(problem, EVERY_SOLVER, row["times"])
    for run in report.runs.values():
        assert_conservative(run)
        if run.balance.estimated:
            assert run.solver.n == 100_000
            assert run.risk == pytest.approx(row["risk"], abs=2e-3)
            assert run.balance.residual <= 0.05
        else:
            assert run.risk == pytest.approx(row["risk"], abs=1e-4)
            assert run.energy == pytest.approx(row["energy"], abs=1e-4)
            assert run.observables["overlap"] == pytest.approx(row["overlap"], abs=1e-3)
            assert run.energy[-1] == pytest.approx(problem.energy(run.measures[-1]), abs=1e-8)
            assert run.balance.residual <= 2e-3
    assert report.ok
    assert report.max_w2 <= 0.02


@each(EVERY_SOLVER)
@pytest.mark.parametrize("row, tolerance", [*zip(REFERENCE["isotropic_gaussians"], (5e-3, 1e-3))])
def test_two_gaussians_match_the_reference(solver, row, tolerance):
    run = solve(problems.isotropic_gaussians(**row["problem"]).reduced(), solver, row["times"])
    assert run.risk == pytest.approx(row["risk"], abs=tolerance)
    assert run.observables["radius"] == pytest.approx(row["radius"], abs=tolerance)


@each(EVERY_SOLVER)
@pytest.mark.parametrize("space", [wgf.Interval(-6, 6), wgf.Euclidean(1)], ids=repr)
def test_gaussian_moments_follow_the_closed_form(solver, space):
    problem = wgf.Problem(well, spring, space=space, initial=st.norm(2, 0.2), temperature=0.5)
    if isinstance(solver, FiniteVolume) and space == wgf.Euclidean(1):
        with pytest.raises(ValueError, match="bounded line.*Particles or JKO"):
            solve(problem, solver, 1.0)
        return
    run = solve(problem, solver, [0.1, 0.25, 1])
    tolerance = 6e-3 if run.balance.estimated else 5e-4
    assert run.observables["mean"] == pytest.approx(2 * np.exp(-run.times), abs=tolerance)
    variance = 0.25 - 0.21 * np.exp(-4 * run.times)
    assert run.observables["variance"] == pytest.approx(variance, abs=tolerance)
    assert run.balance.ok


@pytest.mark.parametrize(
    "solver, temperature, vary, values, order, error",
    [
        (FiniteVolume(), 0.5, "cells", [200, 400, 800], 2, 2e-4),
        (FiniteVolume(), 0.0, "cells", [1000, 2000, 4000], 2, 1e-3),
        (JKO(), 0.5, "step", [0.04, 0.02, 0.01], 1, 5e-3),
        (JKO(order=2), 0.5, "step", [0.04, 0.02, 0.01], 2, 2e-4),
        (Particles(), 0.0, "step", [0.125, 0.0625, 0.03125], 5, 1e-9),
        (Particles(), 0.5, "n", [250, 1000, 4000, 16000], 0.5, 1e-2),
    ],
)
def test_orders_on_the_gaussian_are_as_declared(solver, temperature, vary, values, order, error):
    study = wgf.convergence(problems.gaussian(temperature=temperature), solver, vary, values, [0.5])
    assert study.order == pytest.approx(order, rel=0.12)
    assert study.errors[-1] < error
    assert (study.error_bars > 0).all() == (vary == "n")


@coarse
@pytest.mark.parametrize("row", REFERENCE["single_index"][:2], ids=["cold", "warm"])
@pytest.mark.parametrize(
    "make, order",
    [
        (lambda k: FiniteVolume(200 * k), 2),
        (lambda k: JKO(step=0.1 / k), 1),
        (lambda k: JKO(step=0.1 / k, order=2), 2),
    ],
)
def test_orders_against_the_reference_are_as_declared(row, make, order):
    problem = problems.single_index(**row["problem"]).reduced()
    runs = [solve(problem, make(k), row["times"]) for k in (1, 4)]
    errors = [np.abs(run.observables["overlap"] - row["overlap"]).max() for run in runs]
    assert np.log2(errors[0] / errors[1]) / 2 == pytest.approx(order, abs=0.2)


@coarse
def test_langevin_steps_are_weakly_second_order():
    # At rest the variance is T, and all of its error comes from how noise and drift are split.
    problem = problems.gaussian(stiffness=1, coupling=0, temperature=1, mean=0, variance=1)
    runs = [solve(problem, Particles(200_000, step=h), np.arange(4, 20, 2)) for h in (0.5, 0.25)]
    errors = [run.observables["variance"].mean() - 1 for run in runs]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.35)
    assert abs(errors[1]) < 0.04


@coarse
@pytest.mark.filterwarnings("ignore:.*narrower than the grid")
@settings(max_examples=15)
@given(
    some.integers(0, 2**32),
    some.booleans(),
    some.sampled_from([0, 0.02, 0.5]),
    some.sampled_from([1, 2]),
)
def test_random_flows_keep_mass_and_lose_energy(seed, circular, temperature, exponent):
    a, b, c, shift = np.random.default_rng(seed).normal(size=4)
    problem = wgf.Problem(
        lambda x: a * np.sin(x + shift) + b / 2 * np.cos(2 * x),
        lambda x, y: c * np.cos(x - y),
        space=wgf.Circle() if circular else wgf.Interval(-1, 2),
        initial=lambda x: np.exp(2 * np.cos(x - shift)),
        temperature=temperature,
        exponent=exponent,
    )
    solvers = [FiniteVolume(300), JKO(300, order=2, rtol=1e-5), JKO(60, step=0.1, order=2)]
    solvers += [FiniteVolume(50, step=0.25)] + [Particles(40)] * (not temperature)
    runs = [solve(problem, solver, np.linspace(0, 1, 11)) for solver in solvers]
    for run in runs:
        assert_conservative(run)
    assert wgf.w2(runs[0].measures[-1], runs[1].measures[-1]) < 0.05


@each([Particles(20_000), *DENSITY_SOLVERS])
def test_walls_keep_the_mass_and_give_the_gibbs_state(solver):
    problem = wgf.Problem(
        lambda x: x, space=wgf.Interval(0, 1), initial=lambda x: 2 * x, temperature=0.5
    )
    run, edges = solve(problem, solver, [0, 0.1, 3]), np.linspace(0, 1, 2001)
    limit = wgf.Cells(edges, -np.diff(np.exp(-2 * edges)) / (1 - np.exp(-2)))
    assert_conservative(run)
    assert wgf.w2(run.measures[-1], limit) < (1e-2 if run.balance.estimated else 1e-5)


@each([Particles(50), JKO(50)])
def test_mass_piles_up_at_a_wall(solver):
    problem = wgf.Problem(lambda x: x, space=wgf.Interval(0, 1), initial=st.uniform())
    run = solve(problem, solver, [0.5, 2])
    assert run.observables["mean"] == pytest.approx([1 / 8, 0], abs=3e-4)
    assert run.balance.ok


def test_a_collapse_keeps_its_mean_and_warns_once_it_is_narrower_than_the_grid():
    problem = wgf.Problem(well, spring, space=wgf.Interval(-6, 6), initial=st.norm(2, 0.5))
    with pytest.warns(wgf.AccuracyWarning, match="narrower than the grid") as caught:
        run = solve(problem, FiniteVolume(), 3.0)
    assert len(caught) == 1
    assert_conservative(run)
    assert run.observables["mean"][-1] == pytest.approx(0.0996, abs=12 / run.solver.cells)
    for solver in (Particles(), JKO(order=2)):
        means = solve(problem, solver, [3, 60]).observables["mean"]
        assert means == pytest.approx([2 * np.exp(-3), 0], abs=1e-4)


@each(DENSITY_SOLVERS)
def test_a_very_short_run_does_not_stall(solver):
    run = solve(problems.gaussian(variance=0.25), solver, [0, 1e-4])
    assert np.diff(run.observables["mean"])[0] == pytest.approx(-2e-4, rel=1e-3)


@coarse
@each(
    [Particles(5000, step=0.03), FiniteVolume(step=0.03), JKO(step=0.03), JKO(step=0.03, order=2)]
)
def test_frames_are_exactly_the_times_asked_for(solver):
    run = solve(problems.gaussian(temperature=0.1), solver, [0.1, 0.25, 1])
    assert run.times.tolist() == [0.1, 0.25, 1]
    assert run.observables["mean"] == pytest.approx(2 * np.exp(-run.times), abs=0.03)


def test_stiff_diffusion_takes_few_steps():
    start = lambda x: 1 + np.cos(np.pi * x)
    problem = wgf.Problem(space=wgf.Interval(0, 1), initial=start, temperature=1)
    run = solve(problem, FiniteVolume(1000), [0.05])
    assert 2 * run.measures[0].expect(lambda x: np.cos(np.pi * x)) == pytest.approx(
        0.6105, abs=1e-5
    )
    assert run.steps < 100  # An explicit scheme needs 100,000.


@each(DENSITY_SOLVERS)
def test_a_start_with_a_jump_passes_the_balance(solver):
    problem = wgf.Problem(well, space=wgf.Interval(-6, 6), initial=st.uniform(), temperature=0.5)
    run = solve(problem, solver, [1])
    assert moments(run.measures[0])[1] == pytest.approx(0.5 - 5 / 12 * np.exp(-2), abs=3e-4)
    assert run.balance.ok


@each(DENSITY_SOLVERS)
def test_porous_medium_follows_barenblatt(solver):
    def below(x, t):  # The integral of t^(-1/3) (C - x^2 t^(-2/3) / 12), with C for mass 1.
        s = np.clip(x / (9 * t) ** (1 / 3), -1, 1)
        return 0.5 + (3 * s - s**3) / 4

    cells = solve(problems.porous_medium(), solver, [1]).measures[0]
    exact = np.diff(below(cells.edges, 3))
    assert np.abs(cells.masses - exact).sum() + 1 - exact.sum() < 1e-3


@each([FiniteVolume(900), JKO(order=2)])
def test_a_kinked_attraction_settles_at_the_logistic_law(solver):
    U = lambda x, y: abs(x - y)
    problem = wgf.Problem(None, U, space=wgf.Interval(-9, 9), initial=st.norm(), temperature=0.5)
    run = solve(problem, solver, [30])
    assert run.observables["variance"] == pytest.approx([np.pi**2 / 12], abs=2e-4)


@each([Particles(), FiniteVolume(), JKO(order=2)])
def test_a_kinked_repulsion_settles_at_the_uniform_law(solver):
    problem = wgf.Problem(
        well, lambda x, y: -abs(x - y), space=wgf.Interval(-3, 3), initial=st.norm(0, 0.3)
    )
    assert wgf.w2(solve(problem, solver, [10]).measures[0], wgf.Cells([-1, 1], [1])) < 5e-3


def test_the_three_solvers_agree_on_mass_that_crosses_the_circles_cut():
    V = lambda x: np.cos(x - 2)
    problem = wgf.Problem(V, space=wgf.Circle(), initial=st.vonmises(8, 0.3), temperature=0.1)
    report = wgf.compare(problem, [Particles(20_000), FiniteVolume(), JKO(order=2)], [0, 1, 3])
    assert report.ok
    assert all(run.balance.ok for run in report.runs.values())
    assert report.pairs["finite_volume", "jko"].w2.gap < 1e-3


@pytest.mark.parametrize("dim", [10**4, 10**6])
@each([Particles(), FiniteVolume(), JKO(order=2)])
def test_a_huge_dimension_starts_right_and_follows_the_limit(solver, dim):
    run = solve(problems.single_index(dim, "he1", "he1").reduced(), solver, [0, 0.3])
    assert run.measures[0].expect(lambda a: np.cos(a) ** 2) * dim == pytest.approx(1, abs=2e-3)
    # With a linear teacher and student, s' = (1 - s)(1 - s^2), which integrates in closed form.
    s = run.observables["overlap"][-1]
    assert (np.arctanh(s) + s / (1 - s)) / 2 == pytest.approx(0.3, abs=1e-4)


def test_the_singular_volume_in_three_dimensions_is_no_trouble():
    problem = problems.single_index(3, "tanh", "tanh", temperature=0.05).reduced()
    report = wgf.compare(problem, [Particles(30_000), FiniteVolume(), JKO(order=2)], [0, 1, 4])
    assert report.ok
    assert all(run.balance.ok for run in report.runs.values())


def test_a_users_observable_and_a_start_from_cells():
    problem = wgf.Problem(
        well,
        space=wgf.Interval(-2, 2),
        initial=wgf.Cells([0, 1], [1]),
        observables={"cube": lambda x: x**3},
    )
    run = solve(problem, Particles(), [1], observables={"square": np.square})
    assert run.observables["cube"] == pytest.approx([np.exp(-3) / 4])
    assert run.observables["square"] == pytest.approx([np.exp(-2) / 3])


@pytest.mark.parametrize(
    "run, message",
    [
        (lambda p: solve(p, FiniteVolume(0), 1), "cells must be at least 1, but it is 0"),
        (lambda p: solve(p, JKO(order=3), 1), "1 or 2"),
        (lambda p: solve(p, JKO(), [0, 2, 1]), "2 is followed by 1"),
        (lambda p: solve(p, JKO(), [0, np.nan]), "NaN"),
        (lambda p: solve(p, JKO(), -1), "greater than 0"),
        (lambda p: solve(p, JKO(step=1e-13), 1), "limit"),
        (lambda p: solve(p, Particles(10**13), 1), "GB of memory"),
        (lambda p: solve(p, Particles(10**5), np.arange(10**7)), "stream them"),
        (lambda p: solve(p, wgf.SGD(), 1), "use Particles"),
        (
            lambda p: solve(problems.single_index(5, "sin", "sin", temperature=1), JKO(), 1),
            "reduced",
        ),
        (
            lambda p: solve(
                problems.single_index(10**6, "sin", "sin", temperature=1).reduced(), Particles(), 1
            ),
            "FiniteVolume or JKO",
        ),
    ],
)
def test_a_bad_run_is_refused_with_the_way_out(run, message):
    with pytest.raises(ValueError, match=message):
        run(problems.gaussian())


@each([Particles(), JKO(order=2, rtol=1e-5)])
def test_a_blow_up_names_its_time_and_keeps_the_frames(solver):
    problem = wgf.Problem(lambda x: -(x**3) / 3, space=wgf.Euclidean(1), initial=wgf.Atoms([1.0]))
    with pytest.raises(wgf.SolverError, match=r"At t = (1|0\.99)") as caught:
        solve(problem, solver, [0, 0.5, 2])
    assert caught.value.trajectory.observables["mean"] == pytest.approx([1, 2], rel=1e-3)
