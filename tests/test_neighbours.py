"""The library beside other code: forks, threads, other file systems, SciPy and scikit-learn."""

import copy
import errno
import fcntl
import importlib
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.stats as st
import sklearn
import threadpoolctl
import xarray
from cases import FIXTURES, moments, well
from cases import unchecked as solve
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import wgf
from wgf import JKO, Atoms, FiniteVolume, Particles, lazy, problems
from wgf._base import memory, threads
from wgf._base.version import VERSION


def python(program, **environment):
    command, environment = [sys.executable, "-c", program], os.environ | environment
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True
    ).stdout


def drifting(initial, V=well, **more):
    return wgf.Problem(V, space=wgf.Interval(-10, 10), initial=initial, **more)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_readers_of_one_large_file_get_the_right_frames(tmp_path):
    whole = solve(drifting(st.norm()), Particles(6000), 1.0)
    whole.save(tmp_path / "run.h5")
    loaded, context = wgf.load(tmp_path / "run.h5"), multiprocessing.get_context("fork")

    def read(seed):
        frames = np.random.default_rng(seed).integers(101, size=1500)
        same = (np.array_equal(loaded.measures[k].points, whole.measures[k].points) for k in frames)
        os._exit(0 if all(same) else 1)

    children = [context.Process(target=read, args=(seed,)) for seed in range(4)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * 4


def test_work_on_two_threads_leaves_the_warning_filters_alone(tmp_path):
    def work(seed):
        x, y = np.random.default_rng(seed).standard_normal((2, 150, 2))
        wgf.w2(Atoms(x), Atoms(y))
        with ThreadPoolExecutor(1) as executor:
            wgf.sweep(abs_of, {"x": [1, "1in"]}, executor=executor, out=tmp_path / str(seed))
        wgf.load(tmp_path / str(seed))
        wgf.convergence(drifting(st.norm()), Particles(4), "step", [0.4, 0.2], [0.8])

    work(99)  # Imports may add filters of their own.
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(12)))
    assert warnings.filters == before


def abs_of(x):
    return len(str(x))


def test_the_threads_of_other_libraries_are_held_within_a_users_limit():
    counts = lambda: {
        lib["num_threads"] for lib in threadpoolctl.threadpool_info() if lib["user_api"] == "blas"
    }
    with threadpoolctl.threadpool_limits(2, "blas"):
        with threads.serial_blas():
            assert counts() == {1}
        assert counts() == {2}


def test_a_library_with_a_count_for_each_thread_is_held_on_every_thread(monkeypatch):
    class MKL(threading.local):
        internal_api, num_threads = "mkl", 8

        def set_num_threads(self, count):
            self.num_threads = count

    library, both = MKL(), threading.Barrier(min(2, threads.thread_count()), timeout=20)
    monkeypatch.setattr(threads, "_blas", lambda: [library])
    with threads.serial_blas():
        seen = threads.run_tasks(lambda _: (both.wait(), library.num_threads)[1], range(2))
    assert seen == [1, 1] and library.num_threads == 8


def test_the_vector_width_follows_what_numba_compiles_for_and_not_the_host():
    program = (
        "import llvmlite.binding as b; features = b.get_host_cpu_features();"
        "features['avx512f'] = {}; b.get_host_cpu_features = lambda: features;"
        "from wgf._base.products import LANES; print(LANES)"
    )
    widths = [python(program.format(wide), NUMBA_CPU_NAME="generic") for wide in (True, False)]
    assert widths == ["4\n", "4\n"]


def test_a_sweep_starts_none_of_numbas_threads_so_a_fork_can():
    program = """
import os, numba, wgf
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(1) as executor:
    wgf.sweep(lambda x: x, {"x": [1]}, executor=executor)
wgf.sweep(lambda x: x, {"x": [1]})
@numba.njit(parallel=True)
def total(n):
    s = 0
    for i in numba.prange(n):
        s += i
    return s
if os.fork() == 0:
    os._exit(total(5))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python(program) == "10\n"


@pytest.mark.parametrize("code", [524, 45, errno.EXDEV])
def test_a_file_system_without_locks_or_links_still_takes_a_file(code, tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(code, "not supported")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(os, "link", refuse)
    run = solve(drifting(st.norm()), Particles(4), [1], out=tmp_path / "run.h5")
    assert wgf.load(tmp_path / "run.h5").risk == run.risk
    assert os.listdir(tmp_path) == ["run.h5"]


@pytest.mark.parametrize("place", [-8.3, -3.1, 0.4, 5.7, 9.0])
def test_resuming_is_refused_after_a_bump_has_changed_anywhere(place, tmp_path):
    def run(height):
        V = lambda x: x**2 / 2 + height * np.maximum(1 - ((x - place) / 0.4) ** 2, 0) ** 4
        options = {"out": tmp_path / "a", "resume": True, "accuracy": False}
        return solve(drifting(st.norm(), V), Particles(4), [0.1], **options)

    assert run(1.0).risk == run(1.0).risk
    with pytest.raises(ValueError, match="different run"):
        run(1.01)


@pytest.mark.parametrize("saved", [False, True])
def test_resuming_is_refused_after_an_observable_has_changed(saved, tmp_path):
    def run(level, **more):
        observables = {"beyond": lambda x: x > level}
        more |= {"observables": observables, "accuracy": False}
        return solve(drifting(st.norm()), Particles(4), [0.1], **more)

    run(5, out=tmp_path / "a") if not saved else run(5).save(tmp_path / "a")
    with pytest.raises(ValueError, match="the observable 'beyond' is another function"):
        run(5.5, out=tmp_path / "a", resume=True)


def test_xarray_slices_an_unfinished_file_and_sees_nan_where_it_is_unwritten(tmp_path):
    def fuse(x):
        if x.max() < 0.65:
            raise KeyboardInterrupt
        return x

    with pytest.raises(KeyboardInterrupt):
        times, path = np.linspace(0, 1, 11), tmp_path / "run.h5"
        solve(drifting(Atoms([1.0])), Particles(), times, observables={"x": fuse}, out=path)
    with xarray.open_dataset(path, engine="h5netcdf") as dataset:
        part = dataset.sel(time=slice(0.25, 0.65))
        assert np.isnan(part["risk"].values).tolist() == [False, False, True, True]
        assert np.isnan(part["points"].values[2:]).all()


def test_a_sweep_that_passes_on_a_module_sees_an_edit_to_what_that_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_model.py").write_text("from my_rates import rate\n")
    (tmp_path / "my_rates.py").write_text("def rate(): return 1\n")
    module, use = importlib.import_module("my_model"), lambda m: m.rate()
    with ThreadPoolExecutor(1) as executor:
        options = {"executor": executor, "out": tmp_path / "study"}
        run = lambda: wgf.sweep(lambda a: a * use(module), {"a": [3]}, **options)
        assert run()["value"] == [3]
        (tmp_path / "my_rates.py").write_text("# A comment.\ndef rate(): return 1\n")
        assert run()["value"] == [3]
        (tmp_path / "my_rates.py").write_text("def rate(): return 2\n")
        with pytest.raises(ValueError, match="the source of my_rates"):
            run()


def test_a_sweep_from_an_earlier_version_opens_and_goes_on(tmp_path):
    assert len(wgf.load(shutil.copytree(FIXTURES / "sweep_v1", tmp_path / "old"))) > 1
    with ThreadPoolExecutor(1) as executor:
        run = lambda x: wgf.sweep(abs_of, {"x": x}, executor=executor, out=tmp_path / "study")
        run([10])
        record = tmp_path / "study" / "function.json"
        record.write_text(json.dumps(json.loads(record.read_text())).replace(VERSION, "0.1.0"))
        with pytest.warns(RuntimeWarning, match=r"from wgf 0\.1\.0, and are kept"):
            assert run([10, 100])["value"] == [2, 3]


SAMPLE = np.random.default_rng(0).normal(1, 0.5, (2, 300))
LAWS = {
    "Normal": lambda: (st.Normal(mu=1.0, sigma=0.5), 1, 0.25),
    "Mixture": lambda: (st.Mixture([st.Normal(mu=m, sigma=0.5) for m in (-1.0, 2.0)]), 0.5, 2.5),
    "made": lambda: (0.2 * st.make_distribution(st.gamma)(a=9.0), 1.8, 0.36),
    "kde": lambda: (
        kde := st.gaussian_kde(SAMPLE[0]),
        SAMPLE[0].mean(),
        SAMPLE[0].var() + kde.covariance.item(),
    ),
}


@pytest.mark.parametrize("name", LAWS)
def test_scipys_other_laws_are_starts(name):
    law, mean, variance = LAWS[name]()
    first = solve(drifting(law), Particles(100), [0]).measures[0]
    assert moments(first) == pytest.approx((mean, variance), abs=1e-3)
    network = problems.network(wgf.data.SingleIndex(3, "erf"), "erf", initial={"a": law, "w": law})
    assert solve(network, Particles(1000), [0]).measures[0].points.mean() == pytest.approx(
        mean, abs=0.1
    )


def test_a_density_estimate_is_a_start_in_the_plane():
    box = wgf.Box((-3, 5), (-3, 5))
    problem = wgf.Problem(space=box, initial=st.gaussian_kde(SAMPLE), temperature=1)
    first = solve(problem, FiniteVolume(100), [0]).measures[0]
    assert first.expect(lambda x: x) == pytest.approx(SAMPLE.mean(1), abs=1e-4)


def test_scikit_learn_searches_a_kernels_width_and_routes_metadata():
    X, y = wgf.data.SingleIndex(5, "relu").sample(90)
    model = lazy.KernelRidge(lazy.NTK("relu", 5, width=2), ridge=1e-3)
    with pytest.raises(NotFittedError):
        model.predict(X)
    search = GridSearchCV(model, {"kernel__width": [2, 500]}, cv=3).fit(X, y)
    assert search.best_estimator_.kernel.weights.shape == (500, 5) and model.kernel.width == 2
    with pytest.raises(ValueError, match="no parameter 'depth'"):
        model.set_params(kernel__depth=3)
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), search.best_estimator_).fit(X, y)
        weights = np.arange(90.0)
        expected = sklearn.metrics.r2_score(y, pipeline.predict(X), sample_weight=weights)
        assert pipeline.score(X, y, sample_weight=weights) == pytest.approx(expected)


PROBLEMS = {
    "gaussian": problems.gaussian,
    "porous": problems.porous_medium,
    "kuramoto": problems.kuramoto,
    "network": lambda: problems.single_index(4, lambda z: z * z, "erf"),
    "own": lambda: wgf.Problem(lambda x: x @ x, space=wgf.Euclidean(2), initial=st.norm()),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_problem_can_be_pickled_and_copied(name):
    problem = PROBLEMS[name]()
    risk = lambda problem: solve(problem, Particles(30), [0.01]).risk
    expected = risk(problem)
    assert risk(pickle.loads(pickle.dumps(problem))) == risk(copy.copy(problem)) == expected


def test_a_refusal_names_only_solvers_that_take_the_problem():
    def porous(space):
        return wgf.Problem(space=space, initial=st.norm(0, 0.3), temperature=1, exponent=2)

    with pytest.raises(ValueError, match=r"For this problem use Particles\.$"):
        solve(porous(wgf.Euclidean(2)), FiniteVolume(), 1)
    assert solve(porous(wgf.Euclidean(2)), Particles(100), [0.001]).complete
    with pytest.raises(ValueError, match="No other solver takes this problem"):
        solve(porous(wgf.Euclidean(3)), JKO(), 1)


REQUESTS = {
    "atoms": lambda: solve(problems.gaussian(), Particles(10**7), 1),
    "frames": lambda: solve(drifting(st.norm()), Particles(10**4), np.linspace(0, 1, 10**4)),
    "weights": lambda: solve(
        drifting(st.norm(), birth_death=1), Particles(4000), np.linspace(0, 1, 10**4)
    ),
    "grid": lambda: solve(in_a_box(), FiniteVolume(2000), 1),
    "entropic": lambda: solve(in_a_box(), JKO(cells=2000), 1),
    "transport": lambda: wgf.w2(*[Atoms(np.zeros((4000, 2)))] * 2),
}


def in_a_box():
    return wgf.Problem(space=wgf.Box((-5, 5), (-5, 5)), initial=st.norm(), temperature=1)


@pytest.mark.parametrize("name", REQUESTS)
@pytest.mark.parametrize("controller", ["", "memory"])
def test_a_containers_limit_brings_a_quick_refusal(name, controller, tmp_path, monkeypatch):
    limit, used, idle = memory._FILES[controller]
    (folder := tmp_path / controller / "job").mkdir(parents=True)
    (folder / limit).write_text("1000000000\n")
    (folder / used).write_text("800000000\n")
    (folder / "memory.stat").write_text(f"anon 5\n{idle} 300000000\n")
    (tmp_path / "own").write_text(f"3:cpu:/\n0:{controller}:/job/step\n")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    with pytest.raises(MemoryError, match=r"but 0\.5 GB is free"):
        REQUESTS[name]()
