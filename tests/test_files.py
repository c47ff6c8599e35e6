import errno
import json
import os
import pickle
import subprocess
import sys

import h5py
import numpy as np
import pytest
import resumable
import xarray
from cases import FIXTURES, assert_same_bits, coarse, unchecked
from hypothesis import given, settings
from hypothesis import strategies as some

import wgf
from wgf import problems


@pytest.fixture(scope="module")
def small():
    return wgf.solve(problems.gaussian(), wgf.FiniteVolume(), [0, 0.5, 1])


@coarse
@settings(max_examples=12)
@given(
    some.sampled_from([wgf.Particles(30), wgf.FiniteVolume(200), wgf.JKO(20, step=0.1)]),
    some.lists(some.floats(1e-3, 1), min_size=1, max_size=5, unique=True),
    some.floats(0.1, 1),
    some.lists(some.text(max_size=8) | some.sampled_from(["risk", "time", "a/b"]), max_size=3),
)
def test_any_run_loads_back_bit_for_bit(tmp_path_factory, solver, times, temperature, names):
    folder, problem = tmp_path_factory.mktemp("runs"), problems.kuramoto(temperature=temperature)
    observables = dict.fromkeys(names, np.cos)
    run = wgf.solve(problem, solver, sorted(times), observables=observables)
    run.save(folder / "saved.h5")
    wgf.solve(problem, solver, sorted(times), observables=observables, out=folder / "streamed.h5")
    for name in ("saved.h5", "streamed.h5"):
        assert_same_bits(wgf.load(folder / name), run)
    assert sorted(os.listdir(folder)) == ["saved.h5", "streamed.h5"]


@pytest.mark.parametrize(
    "name, variable, axes",
    [
        ("particles", "points", ("time", "atom", "coordinate")),
        ("finite volume", "masses", ("time", "cell")),
        ("jko", "edges", ("time", "edge")),
    ],
)
def test_xarray_sees_named_dimensions(name, variable, axes, tmp_path):
    run = resumable.run(name, out=tmp_path / "run.h5")
    with xarray.open_dataset(tmp_path / "run.h5", engine="h5netcdf") as dataset:
        assert dataset[variable].dims == axes
        assert np.array_equal(dataset["overlap"].sel(time=run.times), run.observables["overlap"])
        assert json.loads(dataset.attrs["problem"])["data"]["dim"] == 6


def test_a_comparison_keeps_its_names_and_its_verdict(small, tmp_path):
    report = wgf.Comparison({"a/b": small, r"$\bad <b>": small, "_grid": small})
    report.save(tmp_path / "both.h5")
    loaded = wgf.load(tmp_path / "both.h5")
    assert str(loaded) == str(report)
    assert "&lt;b&gt;" in loaded._repr_html_()
    figure = loaded.plot()
    figure.canvas.draw()
    assert len(figure.axes[0].get_legend().get_texts()) == 3


def test_a_large_file_is_read_frame_by_frame_even_after_it_is_replaced(small, tmp_path):
    path = tmp_path / "run.h5"
    problem, solver = problems.gaussian(), wgf.Particles(10_000)
    run = unchecked(problem, solver, 0.2, out=path)
    assert not isinstance(run.measures, list)
    assert_same_bits(unchecked(problem, solver, 0.2, out=path, resume=True), run)
    small.save(path, overwrite=True)
    assert_same_bits(pickle.loads(pickle.dumps(run)), unchecked(problem, solver, 0.2))


def test_format_one_still_opens():
    run, report = (
        wgf.load(FIXTURES / "run-format-1.h5"),
        wgf.load(FIXTURES / "comparison-format-1.h5"),
    )
    assert run.times.tolist() == [0, 0.5, 1]
    assert run.observables["mean"] == pytest.approx(2 * np.exp(-run.times), abs=2e-3)
    assert run.solver.cells == 200 and run.measures[1].masses.sum() == pytest.approx(1)
    assert report.ok and list(report.runs) == ["neurons", "jko", "sgd"]
    assert report.runs["neurons"].measures[-1].space == wgf.Sphere(4)


def test_an_existing_file_is_kept_unless_overwrite_is_given(small, tmp_path):
    path = tmp_path / "mine.h5"
    path.write_text("precious")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        small.save(path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        resumable.run("jko", out=path)
    with pytest.raises(wgf.FileFormatError):
        resumable.run("jko", out=path, resume=True)
    assert path.read_text() == "precious"
    small.save(path, overwrite=True)
    assert_same_bits(wgf.load(path), small)


def test_a_bad_file_says_which_kind_it_is(small, tmp_path):
    small.save(good := tmp_path / "good.h5")
    (tmp_path / "a").write_bytes(good.read_bytes()[:9000])
    (tmp_path / "b").write_text("time,risk")
    with h5py.File(tmp_path / "c", "w") as file:
        file["x"] = [1]
    with h5py.File(good, "r+") as file:
        file.attrs["format_version"] += 1
    kinds = {"a": "truncated", "b": "not an HDF5", "c": "not a wgf file", "good.h5": "newer"}
    for name, message in kinds.items():
        with pytest.raises(wgf.FileFormatError, match=message):
            wgf.load(tmp_path / name)


def test_a_full_disk_gives_a_clear_error_and_leaves_nothing(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="no space.*needs about 80,0"):
        wgf.solve(problems.gaussian(), wgf.Particles(10**6), np.arange(10**7), out=tmp_path / "a")
    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    with pytest.raises(OSError, match="no space.*needs about"):
        resumable.run("jko", out=tmp_path / "run.h5")
    assert not os.listdir(tmp_path)


def test_a_second_process_compiles_nothing_and_imports_little():
    script = """
import sys, wgf
assert not {"ot", "matplotlib", "h5py", "scipy.stats"} & set(sys.modules)
from numba.core import event
import resumable
with event.install_recorder("numba:compile") as recorder:
    for name in resumable.RUNS:
        wgf.solve(*resumable.RUNS[name](), [0.05])
    wgf.solve(wgf.problems.double_well(), wgf.FiniteVolume(), [0.1])
print(len(recorder.buffer))
"""
    run = lambda: subprocess.check_output(
        [sys.executable, "-c", script], cwd=FIXTURES.parent, text=True
    )
    assert run() == "0\n" or run() == "0\n"
