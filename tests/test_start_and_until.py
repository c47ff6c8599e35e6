"""Runs that go on from another, and runs that end at a level."""

import numpy as np
import pytest
import scipy.stats as st
from cases import assert_same_bits, well
from hypothesis import given
from hypothesis import strategies as some

import wgf
from wgf import JKO, SGD, Atoms, FiniteVolume, Particles, problems, solve, terms

SOLVERS = [Particles(), FiniteVolume(), JKO(order=2)]
named = lambda solver: solver.name


def relaxing(T=0.0, **options):
    space = wgf.Interval(-6, 6)
    return wgf.Problem(well, space=space, initial=st.norm(1, 0.5), temperature=T, **options)


@pytest.mark.parametrize("first", SOLVERS, ids=named)
@pytest.mark.parametrize("second", SOLVERS, ids=named)
def test_any_solver_goes_on_from_any_other(first, second):
    run = solve(relaxing(), second, 1, start=solve(relaxing(), first, [0.5]))
    assert run.times == pytest.approx(np.linspace(0.5, 1, 101), abs=1e-15)
    assert run.observables["mean"] == pytest.approx(np.exp(-run.times), abs=1e-4)
    assert run.observables["variance"] == pytest.approx(np.exp(-2 * run.times) / 4, abs=1e-4)
    assert run.balance.ok


@pytest.mark.parametrize("solver", SOLVERS[1:], ids=named)
def test_a_stored_run_goes_on_under_another_problem_on_the_same_clock(solver, tmp_path):
    solve(relaxing(), Particles(), [1], out=tmp_path / "first.h5")
    pushed = relaxing(lambda t: t / 2, terms=[terms.Driven(lambda x, t: -t * x)])
    run = solve(pushed, solver, [2], start=wgf.load(tmp_path / "first.h5"))
    assert run.observables["mean"][0] == pytest.approx(1 + np.exp(-2), abs=3e-4)
    variance = 0.75 + (np.exp(-2) - 1) / 4 * np.exp(-2)
    assert run.observables["variance"][0] == pytest.approx(variance, abs=3e-4)


@pytest.mark.parametrize("by_hand", [False, True])
def test_four_continued_brownian_runs_have_the_variance_of_one(by_hand):
    brownian = lambda atoms: wgf.Problem(space=wgf.Euclidean(1), initial=atoms, temperature=1)
    atoms, run, count = Atoms(np.zeros(8000)), None, 8000
    for k in range(1, 5):
        if by_hand:
            atoms = (run := solve(brownian(atoms), Particles(), [0.25])).measures[0]
        else:
            run = solve(brownian(atoms), Particles(), [k / 4], start=run)
    assert run.observables["variance"][0] == pytest.approx(2, rel=4 * (2 / count) ** 0.5)


@pytest.mark.parametrize("by_hand", [False, True])
def test_continued_sgd_draws_fresh_data(by_hand):
    # Tiny steps hardly move the neurons, so the same data would move them the same way again.
    data, start = wgf.data.SingleIndex(50, "tanh", noise=3), Atoms(np.eye(1, 50))
    build = lambda atoms: problems.network(data, "tanh", outer="fixed", initial=atoms)
    first = solve(build(start), SGD(step=1e-6), [1e-4])
    if by_hand:
        second = solve(build(first.measures[0]), SGD(step=1e-6), [1e-4])
    else:
        second = solve(build(start), SGD(step=1e-6), [2e-4], start=first)
    moves = np.diff([m.points[0] for m in (start, *first.measures, *second.measures)], axis=0)
    assert abs(np.corrcoef(moves)[0, 1]) < 0.6


def test_a_run_passes_between_real_neurons_and_the_reduced_coordinate():
    index = problems.single_index(8, "tanh", "tanh")
    whole = solve(index.reduced(), Particles(), [2]).risk
    for first, second in [(Particles(600), FiniteVolume()), (FiniteVolume(), Particles(600))]:
        run = solve(index, second, [2], start=solve(index, first, [1]))
        assert run.risk == pytest.approx(whole, abs=8e-3)


def test_a_bad_start_is_refused_with_its_cause():
    first = solve(relaxing(), Particles(), [1])
    for times in (0.5, 1, [0.5, 2]):
        with pytest.raises(ValueError, match="the start.*ends at t = 1"):
            solve(relaxing(), Particles(), times, start=first)
    with pytest.raises(TypeError, match="start must be a run.*initial"):
        solve(relaxing(), Particles(), 2, start=st.norm())
    plane = wgf.Problem(space=wgf.Euclidean(2), initial=st.norm())
    with pytest.raises(ValueError, match="1 coordinates"):
        solve(plane, Particles(), 2, start=first)


@pytest.mark.parametrize(
    "solver", [*SOLVERS, JKO(), JKO(step=0.01, order=2), FiniteVolume(step=0.01)], ids=repr
)
@pytest.mark.parametrize("times", [5, [5]], ids=["frames", "one frame"])
def test_until_finds_a_known_crossing(solver, times):
    run = solve(relaxing(), solver, times, until=("mean", 0.4))
    assert run.crossing == run.times[-1] == pytest.approx(np.log(2.5), abs=1e-3)
    assert run.observables["mean"][-1] == pytest.approx(0.4, abs=1e-7)
    assert run.complete and run.balance.ok


@given(some.floats(0.01, 0.6), some.sampled_from(["risk", "Energy"]))
def test_until_stops_at_any_level_of_the_risk(level, name):
    problem = relaxing(observables={"risk": np.cos})  # The risk wins over this observable.
    run = solve(problem, Particles(), 5, until=(name, level))
    assert run.crossing == pytest.approx(np.log(0.625 / level) / 2, abs=1e-6)
    assert (run.risk[:-1] > level).all()


def test_until_takes_the_first_of_several_crossings_between_frames():
    shaken = terms.Driven(lambda x, t: -x * np.cos(t))
    problem = wgf.Problem(space=wgf.Euclidean(1), initial=Atoms([0.0]), terms=[shaken])
    run = solve(problem, Particles(), [0, 6 * np.pi], until=("mean", -0.5))
    assert run.crossing == pytest.approx(7 * np.pi / 6, abs=1e-6)


def test_until_stops_random_runs_near_the_crossing():
    run = solve(relaxing(0.5), Particles(20_000), 5, until=("mean", 0.4))
    assert run.crossing == pytest.approx(np.log(2.5), abs=0.05)
    index = problems.single_index(8, "tanh", "tanh")
    level = solve(index.reduced(), Particles(), [1]).risk[0]
    assert solve(index, SGD(500), 5, until=("risk", level)).crossing == pytest.approx(1, abs=0.2)


def test_a_level_that_is_never_crossed_gives_the_whole_run_and_a_warning():
    with pytest.warns(wgf.AccuracyWarning, match="never crossed"):
        run = solve(relaxing(), Particles(), 1, until=("mean", -1))
    assert (run.crossing, len(run.times), run.complete) == (None, 101, True)


@pytest.mark.parametrize(
    "until, message",
    [("risk", "a name and a level"), (("mode", 1), "Choose from"), (("risk", np.nan), "level")],
)
def test_a_bad_until_is_refused(until, message):
    with pytest.raises((TypeError, ValueError), match=message):
        solve(relaxing(), Particles(), 1, until=until)


def test_a_job_with_start_and_until_can_be_run_again(tmp_path):
    first, path = solve(relaxing(0.5), FiniteVolume(), [0.2]), tmp_path / "run.h5"
    job = lambda level=0.4, **options: solve(
        relaxing(0.5), JKO(order=2), 3, start=first, until=("mean", level), **options
    )
    for run in (job(out=path, resume=True), job(out=path, resume=True), wgf.load(path)):
        assert_same_bits(run, job())
        assert run.complete and run.crossing == run.times[-1]
    with pytest.raises(ValueError, match="different run: until"):
        job(0.3, out=path, resume=True)
