"""A damaged cache, a low limit, another platform: what lies around the library."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import psutil
import pytest

import wgf
from wgf.files import reading
from wgf.kernels import compiling

ONE_KERNEL = """
import numpy as np
from wgf.geometry.stencil import ranges_above
assert ranges_above(np.array([0.0, 1, 1, 0]), 0.5) == [[1, 3]]
"""


def python(code, **settings):
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_damaged_cache_is_compiled_again_and_old_kernels_go(tmp_path):
    python(ONE_KERNEL, NUMBA_CACHE_DIR=str(tmp_path))
    for kind in ("nbi", "nbc"):
        (file,) = tmp_path.rglob(f"*.{kind}")
        whole, old = file.stat().st_size, file.with_name(f"stencil.gone_{'0' * 12}-1.py311.{kind}")
        file.write_bytes(file.read_bytes()[: whole // 2 * (kind == "nbc")])
        old.touch()
        python(ONE_KERNEL, NUMBA_CACHE_DIR=str(tmp_path))
        assert file.stat().st_size > whole * 0.9 and not old.exists()


def test_a_full_disk_under_the_cache_does_not_stop_a_run(tmp_path):
    limit = "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
    limit += "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    python(limit + ONE_KERNEL, NUMBA_CACHE_DIR=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")
    assert not list(tmp_path.rglob("*.nbc"))


@pytest.fixture(scope="module")
def run():
    return wgf.solve(wgf.problems.gaussian(), wgf.FiniteVolume(), [0, 0.1], accuracy=False)


def test_many_large_files_hold_few_descriptors(run, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "EAGER_BYTES", 0)
    run.save(path := tmp_path / "run.h5")
    before = psutil.Process().num_fds()
    loaded = [wgf.load(path) for _ in range(70)]
    assert all(np.array_equal(x.measures[1].masses, run.measures[1].masses) for x in loaded)
    assert psutil.Process().num_fds() - before <= 32
    run.save(path, overwrite=True)
    assert np.array_equal(loaded[-1].measures[0].masses, run.measures[0].masses)
    with pytest.raises(OSError, match="has changed since it was loaded"):
        loaded[0].measures[0]


def test_resuming_locks_and_reads_through_one_descriptor(tmp_path, monkeypatch):
    arguments = wgf.problems.gaussian(), wgf.FiniteVolume(), [0, 0.1]
    first = wgf.solve(*arguments, out=(path := tmp_path / "run.h5"))
    opened, real = [], open
    monkeypatch.setattr(
        "builtins.open", lambda name, *a, **k: opened.append(name) or real(name, *a, **k)
    )
    assert np.array_equal(wgf.solve(*arguments, out=path, resume=True).risk, first.risk)
    assert opened.count(path) == 1


def test_on_windows_a_run_is_saved_and_streaming_is_refused(run, tmp_path, monkeypatch):
    def unless_open(operation):
        def guarded(*paths, **options):
            held = {file.path for file in psutil.Process().open_files()}
            if held & set(map(str, paths)):
                raise PermissionError("The file is in use by another process.")
            return operation(*paths, **options)

        return guarded

    import h5py  # noqa: F401  (It reads the platform when it is imported.)

    for name in ("replace", "unlink", "link"):
        monkeypatch.setattr(os, name, unless_open(getattr(os, name)))
    for name in ("pread", "posix_fallocate"):
        monkeypatch.delattr(os, name)
    monkeypatch.setitem(sys.modules, "fcntl", None)
    monkeypatch.setattr(sys, "platform", "win32")
    for _ in range(2):
        run.save(tmp_path / "run.h5", overwrite=True)
    assert np.array_equal(wgf.load(tmp_path / "run.h5").risk, run.risk)
    with pytest.raises(OSError, match="run.save"):
        wgf.solve(wgf.problems.gaussian(), wgf.FiniteVolume(), 1.0, out=tmp_path / "streamed.h5")


def test_a_worker_may_grow_by_more_than_300_megabytes():
    code = """
import os, time, wgf
def grow(k):
    import builtins
    vars(builtins).setdefault("kept", []).append(b"x" * (350_000_000 * (k == 1)))
    time.sleep(1.1 * (k == 1))
    return {"process": os.getpid()}
assert len(set(wgf.sweep(grow, {"k": [0, 1, 2]})["process"])) == 1
"""
    python(code, LOKY_MAX_CPU_COUNT="1")


def test_tasks_run_on_a_thread_that_outlives_the_main_one():
    code = """
import threading
from wgf._base.threads import run_tasks
def late():
    threading.main_thread().join()
    print(run_tasks(abs, [-1, -2, -3]))
threading.Thread(target=late).start()
"""
    assert python(code, NUMBA_NUM_THREADS="2") == "[1, 2, 3]\n"


def test_real_neurons_run_without_the_compiler():
    problem = "wgf.problems.single_index(4, 'relu', 'relu')"
    call = f"wgf.solve({problem}, wgf.Particles(5, step=0.1), [0.1]).risk[0]"
    found = python(f"import wgf; print({call})", NUMBA_DISABLE_JIT="1")
    assert float(found) == pytest.approx(eval(call), rel=1e-10)


def test_numba_is_bounded_and_a_change_in_its_internals_is_loud():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    needs = {need.partition(">")[0]: need for need in project["dependencies"]}
    assert "<" in needs["numba"] and "llvmlite" in needs
    with pytest.warns(RuntimeWarning, match="This version of numba"):
        assert compiling.has_integer_power(object())


def test_w2_takes_huge_coordinates_or_names_the_overflow():
    x, y = np.random.default_rng(0).standard_normal((2, 200, 2))
    small = wgf.w2(wgf.Atoms(x), wgf.Atoms(y))
    assert wgf.w2(wgf.Atoms(1e153 * x), wgf.Atoms(1e153 * y)) == pytest.approx(1e153 * small)
    with pytest.raises(ValueError, match="overflow"):
        wgf.w2(wgf.Atoms(1e160 * x), wgf.Atoms(1e160 * y))
