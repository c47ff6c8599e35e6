import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

import wgf
from wgf.cli import main
from wgf.solvers.particles.runge_kutta import RungeKutta

QUICK = ["compare", "--dim", "30", "--link", "ERF", "--time", "0.5"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_compare_runs_twice_and_its_file_shows_and_plots(tmp_path, capsys):
    assert main(QUICK) == 0
    report, first = capsys.readouterr(), (tmp_path / "results/compare.h5").read_bytes()
    assert "PASSED" in report.out and not report.err
    assert list(wgf.load("results/compare.h5").runs) == [
        "particles",
        "finite_volume",
        "jko",
        "network",
    ]
    assert main(QUICK) == 0
    assert (tmp_path / "results/compare.h5").read_bytes() == first
    capsys.readouterr()
    assert main(["show", "results/compare.h5"]) == 0
    assert capsys.readouterr().out.strip() in report.out
    assert main(["plot", "results/compare.h5"]) == 0
    images = sorted(path.name for path in (tmp_path / "results").glob("*.png"))
    assert images == ["compare-2.png", "compare-3.png", "compare.png"]


@pytest.mark.filterwarnings("default::wgf.AccuracyWarning")
def test_a_failed_check_exits_with_one(monkeypatch, capsys):
    move = RungeKutta._moved
    monkeypatch.setattr(RungeKutta, "_moved", lambda s, x, v, shares: move(s, x, v, 1.1 * shares))
    assert main([*QUICK, "-o", "run.h5"]) == 1
    assert "FAILED" in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("compare --link tahn", "'tahn'"),
        ("compare --temperature -1", "-1"),
        ("compare --dim 1", "at least 3"),
        ("compare --dim ten", "'ten'"),
        ("compare --time nan", "it is nan"),
        ("compare --output taken.h5", "--overwrite"),
        ("show taken.h5", "not a wgf file"),
        ("plot missing.h5", "missing.h5"),
    ],
)
def test_bad_input_is_one_line(arguments, message, tmp_path, capsys):
    (tmp_path / "taken.h5").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        raise SystemExit(main(arguments.split()))
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1


def test_plots_draw_on_the_axes_that_they_are_given():
    problem = wgf.problems.gaussian()
    grid, atoms = (wgf.solve(problem, s, 1.0) for s in (wgf.FiniteVolume(), wgf.Particles(4000)))
    a, b, c, d = Figure().subplots(1, 4)
    assert wgf.plots.risk(grid, ax=a) is a
    assert np.array_equal(a.lines[0].get_ydata(), grid.risk)
    assert wgf.plots.density({"atoms": atoms.measures[-1], "grid": grid.measures[-1]}, ax=b) is b
    heights, edges, _ = b.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1, abs=1e-3)
    assert wgf.plots.spacetime(grid.times, grid.measures, ax=c) is c
    assert wgf.plots.dissipation(grid.times, grid.balance, ax=d) is d
    assert [line.get_label() for line in d.lines] == ["drop", "speed", "slope"]


def test_the_progress_bar_shows_only_when_asked_for_off_a_terminal(capsys):
    for progress in (None, True):
        wgf.solve(wgf.problems.gaussian(), wgf.FiniteVolume(), 1.0, progress=progress)
        assert ("finite_volume" in capsys.readouterr().err) == bool(progress)


def test_the_program_exits_with_the_status_of_its_command():
    done = subprocess.run([sys.executable, "-m", "wgf", "show", "none.h5"], capture_output=True)
    assert done.returncode == 2 and b"none.h5" in done.stderr
