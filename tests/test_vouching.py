"""What the library chooses is right to 1% of each range, or ends in an error with a way out."""

import pickle
import re

import numpy as np
import pytest
import scipy.stats as st
from cases import assert_same_bits, unchecked, well
from hypothesis import given, settings
from hypothesis import strategies as some

import wgf
from wgf import JKO, Atoms, Euclidean, FiniteVolume, Interval, Particles, Problem, solve
from wgf.checks.error_bars import companions
from wgf.runs import accuracy
from wgf.terms import Driven, Power, Radial

too_narrow = pytest.mark.filterwarnings("ignore:.*narrower than the grid")


def drifting():
    """A bump under a weak force, which pins it to a grid of under a thousand cells."""
    return Problem(
        lambda x: -1e-4 * x,
        space=Interval(-5, 5),
        initial=st.norm(0, 0.5),
        terms=[Power(2)],
        temperature=1e-3,
        exponent=2,
    )


def merging(reach=8, apart=2.5, T=0.05):
    return Problem(
        U=lambda x, y: -np.exp(-((x - y) ** 2) / 2) / np.sqrt(2 * np.pi),
        space=Interval(-reach, reach),
        initial=lambda x: np.maximum(1 - (abs(x) - apart) ** 2, 0),
        temperature=T,
        exponent=2,
    )


def named_solvers(error):
    """Those that a message says to use."""
    advice = re.search(r"[Uu]se ((?:FiniteVolume|JKO|Particles).*?)\. ", str(error))[1]
    return [getattr(wgf, name)() for name in re.findall("FiniteVolume|JKO|Particles", advice)]


@pytest.fixture
def companion_runs(monkeypatch):
    solvers, run = [], companions.Companions.run

    def counted(self, solver, *args, **kwargs):
        solvers.append(solver)
        return run(self, solver, *args, **kwargs)

    monkeypatch.setattr(companions.Companions, "run", counted)
    return solvers


@pytest.mark.parametrize("solver", [Particles(), FiniteVolume(), JKO(order=2)], ids=repr)
def test_a_good_first_guess_is_kept_and_pays_for_one_companion(solver, companion_runs):
    problem = wgf.problems.gaussian(temperature=0.5 * (solver.name != "particles"))
    guess = solve(problem, solver, 0.5, accuracy=False)
    assert guess.error_bars is None and not companion_runs
    run = solve(problem, solver, 0.5)
    assert_same_bits(run, guess)
    assert len(companion_runs) == 1
    errors, bars = np.abs(run.observables["mean"] - 2 * np.exp(-run.times)), run.error_bars["mean"]
    assert np.all(errors <= bars) and bars.max() <= 0.01 * np.ptp(run.observables["mean"])


@settings(max_examples=10)
@given(some.floats(0.3, 3), some.sampled_from([0.05, 0.7]), some.sampled_from([1, 7, 101]))
def test_default_bars_cover_a_gaussian(k, T, frames):
    times = np.linspace(1.5, 0, frames)[::-1]
    run = solve(wgf.problems.gaussian(k, 0.5, T, 1, 0.3), FiniteVolume(), times)
    rest = T / (k + 0.5)
    variance = rest + (0.3 - rest) * np.exp(-(2 * k + 1) * times)
    assert np.all(np.abs(run.observables["variance"] - variance) <= run.error_bars["variance"])


def test_a_pinned_bump_is_refined_until_it_moves():
    with pytest.warns(wgf.AccuracyWarning, match="pinned.*many more cells than 499"):
        guess = solve(drifting(), FiniteVolume(), [1e4], accuracy=False)
    assert guess.observables["mean"] < 0.1
    run = solve(drifting(), FiniteVolume(), [1e4])
    assert abs(run.observables["mean"] - 1) < run.error_bars["mean"] < 0.01


def test_a_crossing_time_is_refined_and_has_its_bar(tmp_path):
    run = solve(merging(), FiniteVolume(), [0, 1e3, 1e4], until=("variance", 2))
    assert abs(run.crossing - 4660) < run.error_bars["crossing"] < 46.6
    assert f"+- {run.error_bars['crossing']:.1e}" in str(run)
    run.save(tmp_path / "run.h5")
    assert wgf.load(tmp_path / "run.h5").error_bars["crossing"] == run.error_bars["crossing"]


def test_a_crossing_that_noise_brings_forward_has_a_wide_bar():
    # The first mode of Kuramoto's model grows at the rate 1/2 - T, from 0.001.
    start, U = lambda x: 1 + 0.002 * np.cos(x), lambda x, y: -np.cos(x - y)
    problem = Problem(U=U, space=wgf.Circle(), initial=start, temperature=0.1)
    run = solve(problem, Particles(10_000), [0, 20], until=("order", 0.06))
    assert 1 < abs(run.crossing - np.log(60) / 0.4) < run.error_bars["crossing"]


@pytest.mark.filterwarnings("ignore::wgf.AccuracyWarning")
def test_a_late_error_does_not_widen_the_bar_of_the_start():
    run = solve(merging(), FiniteVolume(), [0, 1e3, 5e3, 1e4], accuracy=False)
    error = abs(run.observables["variance"][0] - 6.45)
    bars = wgf.error_bars(run)["variance"]
    assert error < bars[0] < 10 * error and bars[2] > 1


def test_a_busy_stretch_of_a_long_run_is_no_stall():
    run = solve(merging(7, 2.4, 0.06), FiniteVolume(2400), [0, 1e5], until=("variance", 2))
    assert run.crossing == pytest.approx(1860, rel=0.01)


@pytest.mark.parametrize("level, time", [(-0.705, 5.48747), (0.756, 2.25919)])
def test_a_level_that_is_only_grazed_is_found(level, time):
    # The mean is (sin t - cos t + exp(-t)) / 2.
    assert (np.sin(time) - np.cos(time) + np.exp(-time)) / 2 == pytest.approx(level, abs=1e-6)
    shaken = [Driven(lambda x, t: (x - np.sin(t)) ** 2 / 2)]
    problem = Problem(space=Euclidean(1), initial=st.norm(0, 0.5), terms=shaken)
    run = solve(problem, Particles(), [20], until=("mean", level))
    assert run.crossing == pytest.approx(time, abs=1e-4)


@pytest.mark.parametrize("solver", [FiniteVolume(), JKO(order=2)], ids=repr)
@pytest.mark.parametrize("level", [1.9, 1.2, 0.7, 0.3])
def test_the_frame_at_a_crossing_is_that_of_its_time(solver, level):
    run = solve(wgf.problems.gaussian(), solver, [2], until=("mean", level))
    assert run.observables["mean"] == pytest.approx([level], abs=1e-7)
    assert abs(run.crossing - np.log(2 / level)) < run.error_bars["crossing"] < 2e-3


def test_a_grid_finds_a_level_that_is_grazed_between_its_steps():
    shaken = [Driven(lambda x, t: (x - np.sin(t)) ** 2 / 2)]
    problem = cold_line(reach=4, temperature=0.2, terms=shaken)
    run = unchecked(problem, FiniteVolume(step=0.2), [4], until=("mean", 0.7545))
    assert 2.15 < run.crossing < 2.28


def test_a_level_is_found_within_one_long_step():
    wave = {"wave": lambda x: np.sin(x) * x / 10}
    problem = Problem(lambda x: -x, space=Euclidean(1), initial=Atoms([0.0]), observables=wave)
    run = solve(problem, Particles(), [30], until=("wave", 0.79))
    assert run.steps < 10 and 7.8 < run.crossing < 7.98
    assert np.sin(run.crossing) * run.crossing == pytest.approx(7.9, abs=1e-6)


@pytest.mark.parametrize("n", [None, 4000])
def test_noise_spreads_one_atom(n):
    problem = Problem(well, space=Euclidean(1), initial=Atoms([1.0]), temperature=0.3)
    run = solve(problem, Particles(n), [1])
    for name, exact in ("mean", np.exp(-1)), ("variance", 0.3 * (1 - np.exp(-2))):
        assert abs(run.observables[name] - exact) < run.error_bars[name] < 0.05
    assert len(solve(problem, Particles(1), [1], accuracy=False).measures[0].weights) == 1


def test_a_jump_is_not_taken_for_an_unstable_state():
    trap = [Driven(lambda x, t: (x - 5 * (t >= 50)) ** 2 / 2)]
    run = solve(Problem(space=Euclidean(1), initial=st.norm(), terms=trap), Particles(10), [52])
    assert run.observables["mean"] == pytest.approx([5 - 5 * np.exp(-2)], abs=1e-5)


def test_atoms_have_the_energy_of_the_semicircle_under_a_logarithm():
    problem = Problem(well, space=Euclidean(1), initial=st.norm(0, 0.5), terms=[Power(0, -1)])
    energy = 3 / 8 + np.log(2) / 4
    run = solve(problem, Particles(), [5])
    assert abs(run.energy[0] - energy) < run.error_bars["energy"][0] < 7e-4
    assert run.balance.ok


def cold_line(V=None, U=None, reach=6, initial=None, **options):
    return Problem(
        V, U, space=Interval(-reach, reach), initial=initial or st.norm(0, 0.5), **options
    )


OUT_OF_REACH = {
    "barrier": (
        lambda: cold_line(
            lambda x: x**4 / 4 - x**2 / 2, None, 3, st.norm(-1, 0.1), temperature=0.02
        ),
        JKO(order=2),
        (1e6, "mean", -0.194, 0.008),
    ),
    "split atom": (
        lambda: cold_line(reach=1.2, initial=Atoms([0.0]), terms=[Radial(lambda r: -r)]),
        Particles(),
        (1, "variance", 1 / 3, 0.0033),
    ),
    "fast diffusion": (
        lambda: cold_line(well, temperature=1, exponent=0.1),
        Particles(),
        (0.05, "variance", 0.394, 0.002),
    ),
    "selection": (
        lambda: cold_line(well, initial=st.norm(3, 0.2), temperature=0.3, birth_death=30),
        JKO(order=2),
        (0.2, "mean", 1.0989, 0.019),
    ),
    "blobs that repel": (merging, Particles(), (1e5, "variance", 0.13, 0.06)),
}
#: The default refines these for half a minute, so they get a number of cells.
SLOW_ON_A_GRID = {"split atom": 1200, "blobs that repel": 400}


@too_narrow
@pytest.mark.parametrize("case", OUT_OF_REACH)
def test_a_solver_is_right_or_names_one_that_is(case, monkeypatch):
    make, solver, (end, name, right, allowed) = OUT_OF_REACH[case]
    problem = make()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(accuracy, "PATIENCE", 1e-9)
            patch.setattr(accuracy, "_FIRST_RUNS", 1)
            runs = [solve(problem, solver, [end])]
    except wgf.AccuracyError as error:
        assert error.trajectory.complete and "in doubt" in str(error.trajectory)
        assert pickle.loads(pickle.dumps(error)).trajectory.times == [end]
        others = named_solvers(error)
        if case in SLOW_ON_A_GRID:
            assert others == [FiniteVolume()]
            runs = [unchecked(problem, FiniteVolume(SLOW_ON_A_GRID[case]), [end])]
        else:
            runs = [solve(problem, other, [end]) for other in others]
    assert runs
    for run in runs:
        assert run.observables[name] == pytest.approx([right], abs=allowed)


def test_what_the_user_gives_stays_and_is_warned_of_if_too_coarse():
    problem = cold_line(lambda x: np.cos(2 * x), observables={"wave": lambda x: np.cos(9 * x)})
    with pytest.warns(
        wgf.AccuracyWarning, match=r"n=8.* too coarse.*Leave the count to the library"
    ):
        run = solve(problem, Particles(8), [0.1])
    better = solve(problem, Particles(), [0.1])
    assert run.solver.n == 8
    assert 0.03 < abs(run.observables["wave"] - better.observables["wave"]) < run.error_bars["wave"]
    assert solve(problem, Particles(8, step=0.01), [0.1]).error_bars is None


def test_a_run_that_would_take_too_long_names_the_next(monkeypatch):
    monkeypatch.setattr(accuracy, "PATIENCE", 1e-9)
    monkeypatch.setattr(accuracy, "_FIRST_RUNS", 1)
    problem = cold_line(lambda x: np.cos(2 * x), observables={"wave": lambda x: np.cos(300 * x)})
    with pytest.raises(wgf.AccuracyError, match="accuracy=False") as caught:
        solve(problem, Particles(), [0.01])
    named = eval(re.search(r"give (Particles\(.*?\))", str(caught.value))[1], vars(wgf))
    first = caught.value.trajectory
    assert abs(solve(problem, named, [0.01]).observables["wave"]) < abs(first.observables["wave"])
    assert_same_bits(solve(problem, Particles(), [0.01], accuracy=False), first)


def test_a_refined_run_replaces_its_file_and_resumes_as_it_is(tmp_path, companion_runs):
    job = lambda **options: solve(
        drifting(), FiniteVolume(), [5e3], out=tmp_path / "r.h5", **options
    )
    with pytest.warns(wgf.AccuracyWarning):
        guess = job(accuracy=False)
    run = job(resume=True)
    assert run.solver.cells > guess.solver.cells
    assert_same_bits(run, solve(drifting(), FiniteVolume(), [5e3]))
    companion_runs.clear()
    for again in job(resume=True), wgf.load(tmp_path / "r.h5"):
        assert_same_bits(run, again)
        assert again.error_bars["mean"] == run.error_bars["mean"]
    assert not companion_runs and [path.name for path in tmp_path.iterdir()] == ["r.h5"]


def test_compare_refines_what_is_left_open_in_the_solvers_that_it_is_given():
    report = wgf.compare(drifting(), [FiniteVolume()], [5e3])
    assert report.runs["finite_volume"].observables["mean"] == pytest.approx([0.5], abs=0.005)
