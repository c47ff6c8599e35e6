"""No run's file is lost to another run, and none is taken for that of another problem."""

import os
import subprocess
import sys
import warnings

import h5py
import numpy as np
import pytest
import scipy.stats as st

import wgf
from wgf import problems
from wgf.files import storage, writing
from wgf.flow.problem import as_flow
from wgf.runs.trajectory import record_of
from wgf.terms import Driven, Potential


def short(times=(0, 0.1), **options):
    options = {"accuracy": False} | options
    return wgf.solve(problems.gaussian(), wgf.FiniteVolume(200), times, **options)


def test_a_file_that_a_run_is_streaming_is_not_replaced(tmp_path):
    path, other, tries = tmp_path / "run.h5", short(), []
    attempts = [
        lambda: short(out=path, overwrite=True),
        lambda: short(out=path, overwrite=True, accuracy=0.1),
        lambda: other.save(path, overwrite=True),
        lambda: wgf.Comparison({"a": other, "b": other}).save(path, overwrite=True),
    ]

    def intrude(points):
        for attempt in attempts if path.exists() else ():
            with pytest.raises(FileExistsError, match="another run is writing"):
                attempt()
            tries.append(attempt)
        return points

    short([0, 1, 2], out=path, observables={"x": intrude})
    assert len(tries) >= 4 and wgf.load(path).times.tolist() == [0, 1, 2]
    assert os.listdir(tmp_path) == ["run.h5"]
    for attempt in attempts:  # Waiting, as the message advises.
        attempt()


def test_the_claim_of_another_process_holds_until_it_dies(tmp_path):
    path, run = tmp_path / "run.h5", short()
    run.save(path)
    script = (
        "import sys, pathlib; from wgf.files import storage; path = pathlib.Path(sys.argv[1]);"
        "storage.claim(file := open(path, 'r+b'), path); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, path], **pipes) as child:
        child.stdout.readline()
        with pytest.raises(FileExistsError, match="in use"):
            run.save(path, overwrite=True)
        child.kill()
    run.save(path, overwrite=True)


def test_a_run_that_starts_during_a_save_keeps_its_file(tmp_path):
    path, record = tmp_path / "run.h5", record_of(short())
    with pytest.raises(FileExistsError, match="in use"), storage.draft(path, 10, overwrite=True):
        writer = writing.create(path, record, np.zeros(1), overwrite=False)
    writer.file.close()
    assert wgf.load(path).complete


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere a reader looks like a writer.")
def test_a_reader_does_not_keep_a_file_from_being_replaced(tmp_path):
    short(out=(path := tmp_path / "run.h5"))
    with h5py.File(path) as old:
        short([0, 1, 2], out=path, overwrite=True)
        assert len(old["finished"]) == 2 and len(wgf.load(path).times) == 3


def test_a_claim_passes_to_the_file_that_replaces_its_own(tmp_path, monkeypatch):
    path, first, second = tmp_path / "run.h5", short(), short([0, 1, 2])
    writer, rename = writing.create(path, record_of(first), np.zeros(1), False), os.replace

    def require_claimed():
        with pytest.raises(FileExistsError, match="in use"):
            storage.require_free(path, overwrite=True)

    monkeypatch.setattr(
        os, "replace", lambda *a: (require_claimed(), rename(*a), require_claimed())
    )
    with writer.file as held:
        writer.read_back(path)
        for run in second, first, second:
            writing.save(path, record_of(run), True, held)
            require_claimed()
            assert np.array_equal(wgf.load(path).risk, run.risk)
        storage.release(held)
        storage.require_free(path, overwrite=True)


def pillar(radius, centre=(1.7, -2.3), height=np.inf):
    a, b = centre
    return lambda x: x[0] + (height if (x[0] - a) ** 2 + (x[1] - b) ** 2 < radius**2 else 0.0)


def bump(height):
    return lambda x, t: x + height * t * np.exp(-1e6 * (x - 3) ** 2)


def image(height):
    values = np.add.outer(np.arange(300.0), np.zeros(200)) / 300
    values[250, 17] += height
    return values


BOX = wgf.Box((-4, 4), (-4, 4))


@pytest.mark.parametrize(
    "space, terms, old, new",
    [
        (BOX, lambda r: Potential(pillar(r)), 0.0, 0.01),
        (BOX, lambda height: Potential(image(height)), 0.0, 1e-3),
        (wgf.Interval(-4, 4), lambda height: Driven(bump(height)), 0.0, 1.0),
        (wgf.Euclidean(2), lambda r: Potential(pillar(r, height=1.0)), 0.0, 0.05),
        (
            wgf.Interval(-4, 4),
            lambda h: Potential(lambda x: x + h * np.exp(-1e8 * (x - 3) ** 2)),
            0,
            1,
        ),
    ],
)
def test_resuming_notices_a_small_new_feature(space, terms, old, new, tmp_path):
    old, new = (
        wgf.Problem(space=space, initial=st.norm(0, 0.7), terms=[terms(k)]) for k in (old, new)
    )

    closed = as_flow(new).energy.mean_field.obstacles
    solver = wgf.FiniteVolume(48) if closed else wgf.Particles(4)

    def run(problem, **options):
        with warnings.catch_warnings(action="ignore"):
            return wgf.solve(problem, solver, [1e-3], out=tmp_path / "a", accuracy=False, **options)

    run(old)
    with pytest.raises(ValueError, match="V is another function"):
        run(new, resume=True)
