"""Error bars hold the true error without dwarfing it, and `accuracy` drives them down."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
import scipy.stats as st
import xarray
from cases import REFERENCE, coarse, well
from hypothesis import given, settings
from hypothesis import strategies as some

import wgf
from wgf import JKO, SGD, Atoms, FiniteVolume, Particles, error_bars, problems, solve

ROWS = REFERENCE["single_index"]
NAMES = "risk", "energy", "overlap"


def errors_of(run, row):
    values = run.risk, run.energy, run.observables["overlap"]
    return np.abs(np.array(values) - [row[name] for name in NAMES])


def bars_of(run):
    return np.array([error_bars(run)[name] for name in NAMES])


def reduced(row):
    return problems.single_index(**row["problem"]).reduced()


@pytest.mark.parametrize(
    "solver",
    [
        FiniteVolume(),
        FiniteVolume(150, step=0.05),
        JKO(rtol=1e-5),
        JKO(order=2),
        Particles(rtol=1e-6),
    ],
    ids=repr,
)
def test_bars_cover_the_reference_rows_and_are_not_ten_times_too_wide(solver):
    rows = [
        row for row in ROWS[:4] if solver.name != "particles" or not row["problem"]["temperature"]
    ]
    runs = [solve(reduced(row), solver, row["times"]) for row in rows]
    errors = np.array([errors_of(*pair) for pair in zip(runs, rows)])[:, :, 1:]
    bars = np.array([bars_of(run) for run in runs])[:, :, 1:]
    assert np.mean(errors <= bars) >= 0.97
    assert np.median(bars / errors) < 10


@pytest.mark.parametrize(
    "solver, row, reduce",
    [(Particles(10_000), 1, True), (Particles(300), 0, False), (SGD(200, step=0.004), 0, False)],
    ids=["langevin", "neurons", "sgd"],
)
def test_bars_of_random_runs_cover_the_limit(solver, row, reduce):
    row = ROWS[row]
    problem = reduced(row) if reduce else problems.single_index(**row["problem"])
    runs = [solve(problem, replace(solver, seed=seed), row["times"][:4]) for seed in range(4)]
    errors = np.array([errors_of(run, {name: row[name][:4] for name in NAMES}) for run in runs])
    bars = np.array([bars_of(run) for run in runs])
    assert np.mean(errors <= bars) >= 0.97
    assert np.median(bars / errors) < 10


@pytest.mark.parametrize("start", [st.norm(), Atoms(np.zeros(4000))], ids=["law", "atoms"])
def test_sampling_error_counts_as_four_standard_errors(start):
    problem = wgf.Problem(space=wgf.Euclidean(1), initial=start, temperature=0.5)
    run = solve(problem, Particles(4000, step=0.1), [1])
    standard_error = np.sqrt(run.observables["variance"] / 4000)
    assert error_bars(run)["mean"] / standard_error == pytest.approx([4.3], abs=1.6)


@coarse
def test_the_bias_of_a_long_noisy_step_is_covered():
    problem = problems.gaussian(stiffness=1, coupling=0, temperature=1, mean=0, variance=1)
    run = solve(problem, Particles(50_000, step=0.5), [4])
    assert 0.05 < abs(run.observables["variance"] - 1) < error_bars(run)["variance"]


@coarse
@pytest.mark.filterwarnings("ignore:.*narrower than the grid")
@settings(max_examples=12)
@given(
    some.sampled_from([FiniteVolume(120), FiniteVolume(step=0.1), JKO(50, step=0.05, order=2)]),
    some.floats(0.3, 2),
    some.sampled_from([0.0, 0.1, 0.7]),
    some.sampled_from([2, 21]),
)
def test_bars_cover_a_gaussian_however_coarse_the_run(solver, k, T, frames):
    run = solve(problems.gaussian(k, 0.5, T, 1, 0.3), solver, np.linspace(0.2, 1.5, frames))
    rest = T / (k + 0.5)
    variance = rest + (0.3 - rest) * np.exp(-(2 * k + 1) * run.times)
    errors = np.abs(run.observables["variance"] - variance)
    assert np.mean(errors <= error_bars(run)["variance"]) >= 0.9


def test_bars_of_an_unchecked_run_are_none_until_asked_for_and_files_keep_them(tmp_path):
    own = {"risk": np.sin, "error_bars": np.cos}
    run = solve(problems.gaussian(), FiniteVolume(), [0.5, 1], observables=own, accuracy=False)
    assert run.error_bars is None
    run.save(tmp_path / "bare.h5")
    with pytest.raises(ValueError, match="need the problem"):
        error_bars(wgf.load(tmp_path / "bare.h5"))
    bars = error_bars(run)
    assert list(bars) == ["risk", "energy", "mean", "variance", "error_bars"]
    assert f"+- {bars['mean'][-1]:.1e}" in str(run)
    assert len(wgf.plots.risk(run).collections) == 1
    run.save(tmp_path / "run.h5")
    for again in (wgf.load(tmp_path / "run.h5"), pickle.loads(pickle.dumps(run))):
        assert {k: v.tolist() for k, v in error_bars(again).items()} == {
            k: v.tolist() for k, v in bars.items()
        }
    with xarray.open_dataset(tmp_path / "run.h5", engine="h5netcdf") as dataset:
        assert dataset["error_bars"].sel(time=1.0)[0] == bars["risk"][1]


def test_bars_follow_a_continued_run_to_its_crossing():
    problem = wgf.Problem(
        well, space=wgf.Interval(-5, 7), initial=st.norm(2, 0.5), temperature=0.25
    )
    first = solve(problem, FiniteVolume(3000), [0.2])
    run = solve(problem, JKO(rtol=1e-4), 3.0, start=first, until=("mean", 1))
    assert 1e-4 < abs(1 - 2 * np.exp(-run.crossing)) < error_bars(run)["mean"][-1] < 0.03


def test_a_solver_with_nothing_to_refine_has_unknown_errors():
    @dataclass(frozen=True)
    class Rigid(wgf.extend.Solver):
        def discretise(self, flow, duration):
            stepper = FiniteVolume().discretise(flow, duration)
            stepper.solver = self
            return stepper

    run = solve(problems.gaussian(), Rigid(), [1])
    with pytest.warns(wgf.AccuracyWarning, match="no setting to refine"):
        assert np.isinf(error_bars(run)["risk"]).all()
    assert wgf.Comparison([run]).status == "inconclusive"


@pytest.mark.parametrize(
    "row", [ROWS[k] for k in (0, 1, 2, 4)], ids=lambda row: str(row["problem"])
)
def test_seven_digits_are_reached_on_the_smooth_rows(row):
    solver = FiniteVolume() if row["problem"]["temperature"] else Particles()
    run = solve(reduced(row), solver, row["times"], accuracy=1e-7)
    assert max(bars.max() for bars in run.error_bars.values()) <= 1e-7
    assert errors_of(run, row).max() <= 1e-7


@pytest.mark.parametrize(
    "solver, accuracy, cause",
    [
        (Particles(2000), 1e-7, "root of n"),
        (FiniteVolume(), 1e-15, "round-off"),
        (JKO(100, rtol=1e-5), 1e-9, "times the steps"),
    ],
)
def test_an_accuracy_out_of_reach_says_so_and_keeps_the_best_run(solver, accuracy, cause):
    with pytest.warns(wgf.AccuracyWarning, match=f"cannot reach accuracy.*{cause}.*risk"):
        run = solve(problems.gaussian(), solver, [0.3], accuracy=accuracy)
    assert run.complete and accuracy < run.error_bars["risk"][0] < 0.5


def test_refinement_goes_on_from_its_file(tmp_path):
    job = lambda accuracy, problem=problems.gaussian(): solve(  # noqa: B008
        problem, FiniteVolume(), [0.5], accuracy=accuracy, out=tmp_path / "run.h5", resume=True
    )
    first, again, finer = job(1e-5), job(1e-4), job(1e-6)
    assert first.solver == again.solver and first.solver.cells < finer.solver.cells
    assert wgf.load(tmp_path / "run.h5").error_bars["mean"] <= 1e-6
    with pytest.raises(ValueError, match="different run"):
        job(1e-6, problems.gaussian(temperature=1))


@pytest.mark.parametrize("accuracy", [0, -1, np.nan, "high"])
def test_a_bad_accuracy_is_refused(accuracy):
    with pytest.raises((ValueError, TypeError), match="accuracy"):
        solve(problems.gaussian(), FiniteVolume(), 1, accuracy=accuracy)
