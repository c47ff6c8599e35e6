"""Files of every released format open whole, and the jobs that wrote them still run."""

import json
import shutil

import h5py
import numpy as np
import old_jobs
import pytest
import xarray
from cases import FIXTURES, arrays_of, assert_same_bits

import wgf

UNFINISHED = FIXTURES / "unfinished-format-1"


def assert_opens_whole(run, group):
    """Each number in the file, read by h5py alone, is in the run."""
    count = len(run.times)
    curves = {"time": run.times, "risk": run.risk, "energy": run.energy}
    curves |= {name: getattr(run.balance, name) for name in ("drop", "speed", "slope")}
    own = [*run.observables.values(), *run.diagnostics.values()]
    curves |= dict(zip(json.loads(group.attrs["variables"])[::-1], own[::-1]))
    for name, values in curves.items():
        assert values.tobytes() == group[name][:count].tobytes()
    sides = sorted(name for name in group if name.startswith("edges"))
    names = ("points", "weights") if "points" in group else (*sides, "masses")
    for k, measure in enumerate(run.measures):
        for name, array in zip(names, arrays_of(measure)):
            stored = group[name][:]
            assert np.array_equal(array, stored[k] if stored.ndim > array.ndim else stored)
    assert run.settings["problem"] == json.loads(group.attrs["problem"])


@pytest.mark.parametrize("path", sorted(FIXTURES.rglob("*.h5")), ids=lambda path: path.stem)
def test_every_fixture_opens_whole_and_saves_again(path, tmp_path):
    loaded = wgf.load(path)
    loaded.save(tmp_path / "again.h5")
    again = wgf.load(tmp_path / "again.h5")
    with h5py.File(path) as file:
        if isinstance(loaded, wgf.Trajectory):
            assert len(loaded.times)
            assert_opens_whole(loaded, file)
            assert_same_bits(again, loaded)
        else:
            for name, key in json.loads(file.attrs["runs"]).items():
                assert_opens_whole(loaded.runs[name], file[key])
    assert str(again) == str(loaded)


def test_format_two_keeps_weights_work_and_a_crossing():
    # V = (x - t)^2 / 2 with birth and death at the rate 1, from N(1, 0.5) until the mean is 1.5.
    run, report = (wgf.load(FIXTURES / f"{kind}-format-2.h5") for kind in ("run", "comparison"))
    variance = 1 / (4.5 * np.exp(2 * run.times) - 0.5)
    assert run.observables["variance"] == pytest.approx(variance, abs=1e-3)
    assert run.complete and run.crossing == run.times[-1] < 3
    assert run.observables["mean"][-1] == pytest.approx(1.5)
    assert run.balance.ok and run.balance.work[-1] > 0.1
    assert np.abs(run.measures[-1].weights - run.measures[0].weights).max() > 1e-3
    assert report.ok and list(report.runs) == ["particles", "finite_volume", "jko"]


def test_format_three_keeps_a_cube():
    run = wgf.load(FIXTURES / "cube-format-3.h5")  # Heat on a torus, from 2 + cos(x_2).
    assert run.measures[-1].masses.shape == (8, 8, 16) and run.complete
    assert run.observables["order_2"] == pytest.approx(np.exp(-run.times) / 4, abs=5e-3)


@pytest.mark.parametrize("name", old_jobs.JOBS)
@pytest.mark.parametrize("version", [1, 2])
def test_a_job_left_unfinished_in_an_old_format_is_finished(version, name, tmp_path):
    folder = FIXTURES / f"unfinished-format-{version}"
    path = shutil.copy(folder / f"{name}.h5", tmp_path)
    before, risks = wgf.load(path), json.loads((folder / "risks.json").read_text())[name]
    assert (len(before.times), before.complete) == (3, False)
    run = old_jobs.run(name, out=path, resume=True)
    assert run.risk == pytest.approx(risks, abs=1e-10)
    assert np.array_equal(run.observables["work"][:3], before.observables["work"])
    assert_same_bits(old_jobs.run(name, out=path, resume=True), run)


def test_settings_left_to_the_library_come_from_the_file(tmp_path, monkeypatch):
    path = shutil.copy(UNFINISHED / "finite_volume.h5", tmp_path)
    monkeypatch.setattr(wgf.FiniteVolume, "default_cells", staticmethod(lambda flow: 777))
    assert old_jobs.run("finite_volume").solver.cells == 777
    assert old_jobs.run("finite_volume", out=path, resume=True).solver.cells == 400


def test_xarray_slices_an_unfinished_file(tmp_path):
    wgf.load(UNFINISHED / "finite_volume.h5").save(tmp_path / "run.h5")
    with xarray.open_dataset(tmp_path / "run.h5", engine="h5netcdf") as dataset:
        part = dataset.sel(time=slice(0.4, 0.8))
        assert part["finished"].values.tolist() == [1, 0]
        assert np.isnan(part["risk"]).values.tolist() == [False, True]
        assert part["masses"][0].sum() == pytest.approx(1)
        assert np.isnan(part["masses"][1]).all()


def test_a_stored_sweep_opens_without_its_function(tmp_path):
    grid = {"n": [10, 2], "tag": ["1", 1, 0.5]}
    study = lambda n, tag: {"twice": 2 * n, "curve": np.arange(3) * n}
    wgf.sweep(study, grid, out=tmp_path)
    table = wgf.load(tmp_path)
    assert list(table) == ["n", "tag", "twice", "curve"]
    assert list(table["n"]) == [2, 2, 2, 10, 10, 10]
    assert list(table["tag"]) == [0.5, 1, "1"] * 2
    assert list(table["twice"]) == [4, 4, 4, 20, 20, 20]
    assert list(table["curve"][-1]) == [0, 10, 20]


def test_the_first_sweep_format_opens_without_its_function():
    table = wgf.load(FIXTURES / "sweep_v1")
    assert list(table["a"]) == [0.5, 0.5, 1, 1]
    assert list(table["twice"]) == [1, 1, 2, 2]


def test_a_folder_that_is_no_sweep_is_refused(tmp_path):
    with pytest.raises(wgf.FileFormatError, match="holds no sweep"):
        wgf.load(tmp_path)
