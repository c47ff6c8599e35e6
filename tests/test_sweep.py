"""The table, the arguments and the executors of a sweep."""

import io
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest

import wgf

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals")


def serial(function, grid, **options):
    with ThreadPoolExecutor(1) as executor:
        return wgf.sweep(function, grid, executor=executor, **options)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def test_rows_are_in_grid_order_whatever_finishes_first():
    last_has_run = threading.Event()

    def function(a, b):
        if (a, b) == (1, "x"):
            last_has_run.wait(120)
        if (a, b) == (2, "y"):
            last_has_run.set()
        return {"text": a * b}

    with ThreadPoolExecutor(2) as executor:
        table = wgf.sweep(function, {"a": range(1, 3), "b": iter("xy")}, executor=executor)
    assert table == {"a": [1, 1, 2, 2], "b": ["x", "y", "x", "y"], "text": ["x", "y", "xx", "yy"]}


def test_pandas_takes_arrays_objects_and_missing_keys_as_they_are():
    def function(n, link):
        return {"curve": np.ones(3), "matrix": np.ones((2, n))} | ({"odd": 0.5} if n % 2 else {})

    frame = pd.DataFrame(serial(function, {"n": np.arange(1, 3), "link": [wgf.Hermite([0, 1])]}))
    assert list(frame) == ["n", "link", "curve", "matrix", "odd"]
    assert (frame["n"].dtype, frame["odd"].dtype) == (int, float)
    assert frame["matrix"][1].shape == (2, 2) and np.isnan(frame["odd"][1])


def test_a_bare_value_gets_one_column():
    assert serial(lambda a: (a, a), {"a": [1]}) == {"a": [1], "value": [(1, 1)]}


def test_a_result_named_like_a_setting_is_kept_under_another_name():
    with pytest.warns(RuntimeWarning, match="'a' names both.*'a__'"):
        table = serial(lambda a: {"a": -a, "a_": 0}, {"a": [1]})
    assert table == {"a": [1], "a__": [-1], "a_": [0]}
    with pytest.warns(RuntimeWarning, match="'value_'"):
        assert serial(lambda value: -value, {"value": [1]})["value_"] == [-1]


@pytest.mark.filterwarnings("error")
def test_a_setting_handed_back_is_not_a_clash():
    assert serial(lambda a: {"a": a, "b": 0}, {"a": [1, "x"]}) == {"a": [1, "x"], "b": [0, 0]}


def test_the_display_is_short_aligned_and_escaped():
    table = serial(lambda a: {"<b>": "<script>", "x": a / 3}, {"a": range(100)})
    lines = repr(table).splitlines()
    assert lines[2].split() == ["1", "1", "<script>", "0.333333"]
    assert len(lines) == 23 and len(set(map(len, lines[:-1]))) == 1 and lines[-1] == "100 points"
    page = table._repr_html_()
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>" not in page


def test_a_failure_is_reported_at_the_callers_line_and_loses_nothing():
    def function(a):
        return sys.exit(3) if a == 2 else {"failure": 1 / a}

    with pytest.warns(RuntimeWarning, match=r"(?s)2 of 3 .*\(a=0\): ZeroDivisionError") as caught:
        table = serial(function, {"a": [0, 1, 2]})
    assert caught[0].filename == __file__
    assert table["failure"] == [None, 1.0, None]
    assert table["failure_"] == ["ZeroDivisionError: division by zero", None, "SystemExit: 3"]
    assert list(table.failures) == [0, 2] and "1 / a" in table.failures[0]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"function": 3}, TypeError, "callable, but it is 3"),
        ({"function": lambda a, b: 0}, TypeError, "missing a required argument: 'b'"),
        ({"function": lambda a, lock=threading.Lock(): 0}, TypeError, "inside the function"),  # noqa: B008
        ({"grid": [{"a": 1}]}, TypeError, "dict of lists"),
        ({"grid": {}}, ValueError, "at least one setting"),
        ({"grid": {1: [1]}}, TypeError, "names of arguments, not 1"),
        ({"grid": {"a": 1}}, TypeError, r"write \[1\]"),
        ({"grid": {"a": np.array(1)}}, TypeError, "list of values"),
        ({"grid": {"a": "tanh"}}, TypeError, r"write \['tanh'\]"),
        ({"grid": {"a": {1, 2}}}, TypeError, "Use a list"),
        ({"grid": {"a": []}}, ValueError, "is empty"),
        ({"grid": dict.fromkeys("abcde", range(1000))}, ValueError, "GB of memory"),
        ({"executor": 4}, TypeError, "but it is 4"),
        ({"executor": ThreadPoolExecutor}, TypeError, r"ThreadPoolExecutor\(1\)"),
        ({"out": True}, TypeError, "path of a folder"),
    ],
)
def test_a_bad_argument_is_refused_with_the_way_out(change, error, message):
    with pytest.raises(error, match=message):
        wgf.sweep(**{"function": lambda a: a, "grid": {"a": [1]}} | change)


@pytest.mark.parametrize("terminal", [True, False])
def test_the_progress_bar_shows_only_on_a_terminal(monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    serial(lambda a: a, {"a": [1, 2]})
    assert "2/2" in screen.getvalue() if terminal else screen.getvalue() == ""


def test_importing_the_library_loads_no_executor():
    code = "import sys, wgf; print({'loky', 'cloudpickle', 'tqdm', 'dask'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def threads_in_use():
    def function(a):
        import numba
        import threadpoolctl

        pools = threadpoolctl.threadpool_info()
        return {
            "blas": max(pool["num_threads"] for pool in pools if pool["user_api"] == "blas"),
            "numba": numba.get_num_threads(),
            "pid": os.getpid(),
            "forked": "pytest" in sys.modules,
        }

    return function


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
@pytest.mark.parametrize("cores", [1, 2])
def test_the_pool_is_spawned_with_one_thread_for_each_core_allowed(monkeypatch, cores):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "8")
    environment, allowed = dict(os.environ), os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        table = wgf.sweep(threads_in_use(), {"a": range(4)})
    finally:
        os.sched_setaffinity(0, allowed)
    assert set(table["blas"]) == set(table["numba"]) == {1} and not any(table["forked"])
    assert len(set(table["pid"])) <= cores and not any(map(psutil.pid_exists, table["pid"]))
    assert dict(os.environ) == environment


def test_thread_limits_are_lifted_afterwards():
    function = threads_in_use()
    with ThreadPoolExecutor(1) as executor:
        before = executor.submit(function, 0).result()
        assert wgf.sweep(function, {"a": [0]}, executor=executor)["blas"] == [1]
        assert executor.submit(function, 0).result() == before


def test_a_point_that_kills_its_process_costs_only_itself(tmp_path):
    def function(a):
        with open(tmp_path / "calls", "a") as log:
            log.write(str(a))
        if a == 1:
            os._exit(9)
        return threading.Lock() if a == 2 else a

    with pytest.warns(RuntimeWarning, match="2 of 5 points failed"):
        table = wgf.sweep(function, {"a": range(5)})
    assert table["value"] == [0, None, None, 3, 4]
    assert "terminated" in table["failure"][1] and "pickle" in table["failure"][2]
    assert sorted((tmp_path / "calls").read_text()) == list("01234")


def test_lambdas_run_on_a_standard_process_pool_and_outlive_its_breaking():
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor,
        pytest.warns(RuntimeWarning) as caught,
    ):
        table = wgf.sweep(lambda a: a or os._exit(9), {"a": [1, 0, 2]}, executor=executor)
    assert table["value"] == [1, None, 2] and list(table.failures) == [1]
    assert "2 points go to the default pool" in str(caught[0].message)


SCRIPT = """
import os, pathlib, signal, time, wgf
signal.signal(signal.SIGINT, signal.default_int_handler)
scale = 10

def point(a):
    with open("calls", "a") as log:
        log.write(str(a))
    if a == 2 and not os.path.exists("pid"):
        pathlib.Path("pid").write_text(str(os.getpid()))
        time.sleep(600)
    return scale * a

print(wgf.sweep(lambda a: point(a), {"a": [0, 1, 2]}, out="store")["value"])
"""


@posix
@pytest.mark.parametrize("stop", ["Ctrl-C", "kill"])
def test_a_stopped_script_keeps_its_points_and_leaves_no_worker(tmp_path, stop):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    (tmp_path / "study.py").write_text(SCRIPT)
    command, pid = [sys.executable, "study.py"], tmp_path / "pid"
    script = subprocess.Popen(
        command, cwd=tmp_path, start_new_session=True, stderr=subprocess.DEVNULL
    )
    try:
        wait_until(lambda: len(list(tmp_path.glob("store/points/*.npz"))) == 2)
        wait_until(lambda: pid.exists() and pid.read_text())
        if stop == "Ctrl-C":
            os.killpg(script.pid, signal.SIGINT)
            assert script.wait(120) == -signal.SIGINT
    finally:
        script.kill()
        script.wait()
    wait_until(lambda: not is_running(int(pid.read_text())))
    assert len(list(tmp_path.glob("store/points/*"))) == 2
    if stop == "kill":
        rerun = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (rerun.stdout, rerun.stderr) == ("[0, 10, 20]\n", "")
        assert sorted((tmp_path / "calls").read_text()) == list("0122")
