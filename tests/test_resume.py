import contextlib
import os
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
import resumable
import scipy.stats as st
from cases import assert_same_bits

import wgf
from wgf.files.writing import Writer
from wgf.solvers.sgd.descent import Descent

#: How many runs to kill. Set WGF_KILLS=40 for the long check.
KILLS = int(os.environ.get("WGF_KILLS", 3))


@pytest.mark.parametrize("name", resumable.RUNS)
def test_a_run_interrupted_at_any_write_resumes_to_the_same_bits(name, tmp_path, monkeypatch):
    whole, path, put = resumable.run(name, accuracy=False), tmp_path / "run.h5", Writer._put
    job, rng, left, interruptions = resumable.job(name), np.random.default_rng(0), [5], 0

    def failing(*arguments):
        left[0] -= 1
        if left[0] < 0:
            left[0] = rng.integers(10, 150)
            raise KeyboardInterrupt
        put(*arguments)

    monkeypatch.setattr(Writer, "_put", failing)
    while True:
        try:
            resumed = job(out=path, resume=True, accuracy=False)
            break
        except KeyboardInterrupt as interrupt:
            kept, interruptions = interrupt.trajectory, interruptions + 1
            assert_same_bits(kept, wgf.load(path))
            assert not kept.complete
            assert np.array_equal(kept.risk, whole.risk[: len(kept.risk)])
    assert interruptions > 3
    assert_same_bits(resumed, whole)
    assert_same_bits(wgf.load(path), whole)


@pytest.mark.parametrize("kill", range(KILLS))
def test_a_killed_process_leaves_a_file_that_resumes(kill, tmp_path):
    names = ["continued", "sgd", "stiff neurons", *resumable.RUNS]
    name, path, rng = names[kill % len(names)], tmp_path / "run.h5", np.random.default_rng(kill)
    whole = resumable.run(name)
    wanted = rng.integers(0, 0.8 * len(whole.times))
    child = subprocess.Popen([sys.executable, resumable.__file__, name, str(path)])
    while child.poll() is None and not (path.exists() and len(wgf.load(path).times) >= wanted):
        time.sleep(rng.uniform(0, 0.002))
    child.send_signal(signal.SIGKILL)
    child.wait()
    kept = wgf.load(path)
    assert len(kept.times) >= wanted
    assert np.array_equal(kept.risk, whole.risk[: len(kept.risk)])
    assert_same_bits(resumable.run(name, out=path, resume=True), whole)


def test_resuming_does_not_redo_finished_frames(tmp_path, monkeypatch):
    path, seen = tmp_path / "run.h5", []

    def stop_halfway(points):
        seen.append(1)
        if len(seen) == 16:
            raise KeyboardInterrupt
        return points[:, 0]

    with pytest.raises(KeyboardInterrupt) as caught:
        resumable.run("sgd", out=path, observables={"x": stop_halfway}, accuracy=False)
    stepper, targets = Descent, []
    advance = stepper.advance
    monkeypatch.setattr(stepper, "advance", lambda s, t: (targets.append(t), advance(s, t)))
    resumable.run("sgd", out=path, resume=True, observables={"x": stop_halfway}, accuracy=False)
    assert min(targets) == resumable.TIMES[len(caught.value.trajectory.times)] > 1


def test_a_file_without_its_state_is_finished_by_replay(tmp_path):
    path = tmp_path / "run.h5"
    whole = resumable.run("jko", out=path)
    with h5py.File(path, "r+") as file:
        file["finished"][7:] = 0
    assert_same_bits(resumable.run("jko", out=path, resume=True), whole)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"temperature": 0.4}, "temperature is 0.5 in the file and 0.4 here"),
        ({"V": lambda x: x**2 / 2.001}, "problem V differs"),
        ({"initial": st.norm(1, 0.31)}, "initial"),
        ({"solver": wgf.FiniteVolume(301)}, "cells is 300 in the file and 301 here"),
        ({"solver": wgf.JKO()}, "'finite_volume' in the file and 'jko' here"),
        ({"times": [0, 2]}, "times differ"),
    ],
)
def test_another_run_is_refused_with_the_difference_named(change, message, tmp_path):
    def run(solver=wgf.FiniteVolume(300), times=(0, 1), **flow):  # noqa: B008
        usual = {"V": lambda x: x**2 / 2, "initial": st.norm(1, 0.3), "temperature": 0.5}
        problem = wgf.Problem(space=wgf.Interval(-4, 4), **usual | flow)
        return wgf.solve(problem, solver, times, out=tmp_path / "run.h5", resume=True)

    run()
    before = (tmp_path / "run.h5").read_bytes()
    with pytest.raises(ValueError, match=message):
        run(**change)
    assert (tmp_path / "run.h5").read_bytes() == before


def test_a_file_being_written_can_be_read_and_not_taken(tmp_path):
    path, counts = tmp_path / "run.h5", []

    def look(points):
        if path.exists():
            counts.append(len(wgf.load(path).times))
            with h5py.File(path) as file:
                assert file["finished"][:].sum() == counts[-1]
            with pytest.raises(FileExistsError, match="another run is writing"):
                resumable.run("finite volume", out=path, resume=True)
        return points

    resumable.run("finite volume", out=path, observables={"x": look}, accuracy=False)
    assert counts == list(range(31))


@pytest.mark.parametrize("disguised", [False, True])
def test_ctrl_c_stops_a_run_even_if_it_was_swallowed_or_disguised(disguised):
    calls = []

    def swallow(points):
        calls.append(1)
        if len(calls) == (3 if disguised else 1):
            with contextlib.suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
            if disguised:
                raise SystemError("returned a result with an exception set")
        return points

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            resumable.run("jko", observables={"x": swallow})
    finally:
        signal.signal(signal.SIGINT, previous)
    assert caught.value.trajectory.times.tolist() == [0]


def test_bits_do_not_depend_on_what_the_process_ran_before(tmp_path):
    for name in "general finite volume", "finite volume in the plane":  # They share helpers.
        resumable.run(name)
    path = tmp_path / "run.h5"
    subprocess.run([sys.executable, resumable.__file__, "finite volume", str(path)], check=True)
    assert_same_bits(wgf.load(path), resumable.run("finite volume"))
