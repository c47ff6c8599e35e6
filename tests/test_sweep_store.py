"""What a sweep stores, and what it takes for the same point and the same function."""

import dataclasses
import errno
import functools
import json
import os
import shutil
import subprocess
import sys
import threading
import types
from concurrent.futures import Executor, Future
from pathlib import Path

import numpy as np
import pytest
import scipy.stats as st

import wgf

pytestmark = pytest.mark.filterwarnings("error")

RESULT = {
    "plain": [None, True, 2**70, 0.1, -0.0, float("nan"), float("inf"), 1j, "é\0", Path("a/b")],
    "scalars": (np.float32(0.1), np.float64("nan"), np.int8(3), np.True_, np.str_("x")),
    "arrays": [np.array([[np.nan, 1 / 3]]), np.array(2), np.zeros((0, 2)), np.array(["a", "bc"])],
    "nested": {1: {"array": "array_0"}, (2, 3): []},
}


class Inline(Executor):
    """Runs each call as it is submitted, and counts them."""

    calls = 0

    def submit(self, function, *args):
        self.calls += 1
        future = Future()
        future.set_result(function(*args))
        return future


@pytest.fixture
def out(tmp_path):
    return tmp_path / "studies" / "first"


@pytest.fixture
def run(out):
    """Sweep into `out`, and return the table and the number of points computed."""

    def run(function, **grid):
        executor = Inline()
        return wgf.sweep(function, grid, executor=executor, out=out), executor.calls

    return run


def define(source, **variables):
    exec(source, variables)
    return variables["f"]


def exactly(value):
    with np.printoptions(floatmode="unique"):
        return repr(value)


def test_a_grown_and_reordered_grid_computes_only_the_new_points(run):
    function = lambda a, b: a + b
    assert run(function, a=[1, 2], b=[0.5])[1] == 2
    table, calls = run(function, b=np.array([0.25, 0.5]), a=np.arange(2, 0, -1))
    assert (table["value"], calls) == ([2.25, 1.25, 2.5, 1.5], 2)


def test_a_repeated_point_keeps_each_of_its_results(run):
    function = lambda a: os.urandom(8).hex()
    first, _ = run(function, a=[0, 0])
    assert len(set(first["value"])) == 2 and run(function, a=[0, 0]) == (first, 0)


def test_stored_results_come_back_with_their_types_and_bits(run, out):
    run(lambda a: RESULT, a=[0])
    table, calls = run(lambda a: RESULT, a=[0])
    assert calls == 0 and exactly({name: table[name][0] for name in RESULT}) == exactly(RESULT)
    with np.load(next(out.glob("points/*")), allow_pickle=False) as arrays:
        assert all(arrays[name].dtype != object for name in arrays)


def test_format_1_is_still_read(run, out):
    shutil.copytree(Path(__file__).parent / "fixtures" / "sweep_v1", out)
    (out / "function.json").unlink()
    table, calls = run(lambda a, link: None, a=[1, 0.5], link=["tanh", wgf.Hermite([0, 1])])
    assert calls == 0 and table["twice"] == [2, 2, 1.0, 1.0]
    assert exactly({name: table[name][3] for name in RESULT}) == exactly(RESULT)


@pytest.mark.parametrize("value", [object(), np.array([None]), np.ma.masked_equal([1, 2], 1)])
def test_a_result_that_needs_pickle_is_returned_but_not_stored(run, out, value):
    with pytest.warns(RuntimeWarning, match="in the table but not stored") as caught:
        table, _ = run(lambda a: value, a=[0, 1])
    assert len(caught) == 1 and table["value"][1] is value and not list(out.glob("points/*"))


def test_only_the_failed_point_is_tried_again(run, tmp_path):
    function = lambda a: a or len((tmp_path / "data").read_text())
    with pytest.warns(RuntimeWarning, match="FileNotFoundError"):
        run(function, a=[1, 0, 2])
    (tmp_path / "data").write_text("abc")
    assert run(function, a=[1, 0, 2]) == ({"a": [1, 0, 2], "value": [1, 3, 2]}, 1)


def test_an_interrupt_stops_the_sweep_and_keeps_what_has_finished(run):
    def function(a):
        if a == 2:
            raise KeyboardInterrupt
        return a

    with pytest.raises(KeyboardInterrupt):
        run(function, a=range(4))
    assert run(function, a=[0, 1])[1] == 0 and run(function, a=[3])[1] == 1


@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_a_damaged_point_is_computed_again(run, out, kept):
    first, _ = run(lambda a: a, a=[1, 2])
    path = next(out.glob("points/*"))
    os.truncate(path, int(kept * path.stat().st_size))
    with pytest.warns(RuntimeWarning, match="Damaged"):
        assert run(lambda a: a, a=[1, 2]) == (first, 1)


def test_a_full_disk_stops_the_sweep_and_leaves_no_part_of_a_point(run, out, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    run(lambda a: a, a=[1])
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left.*already stored are kept"):
        run(lambda a: a, a=[1, 2])
    assert len(os.listdir(out / "points")) == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("", "notes", "is a file"),
        ("notes.txt", "notes", "holds other files"),
        ("sweep.json", "[1, 2]", "holds other files"),
        ("sweep.json", json.dumps({"format": "wgf sweep", "version": 2}), "newer version"),
    ],
)
def test_an_out_that_holds_something_else_is_left_alone(run, out, name, content, message):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text(content)
    with pytest.raises(wgf.FileFormatError, match=message):
        run(lambda a: a, a=[1])
    assert (out / name).read_text() == content and len(list(out.parent.rglob("*"))) == 1 + bool(
        name
    )


@dataclasses.dataclass(frozen=True)
class Settings:
    step: float


def test_settings_that_only_look_alike_are_different_points(run):
    def build():
        scaling = lambda k: lambda x: k * x
        clipped = lambda reach: lambda x: np.clip(x, -reach, reach)
        middle = np.arange(5000) == 2500
        return [
            *(1, 1.0, True, "1", [1], (1,), None, 0.1, np.float32(0.1), 0.1 + 1e-16, float("nan")),
            *(np.zeros(5000), middle * 1.0, np.sin, np.cos, Settings(0.1), Settings(0.2)),
            *(lambda x: x, lambda x: -x, lambda x: np.sin(x), lambda x: np.cos(x)),
            *(lambda x: round(x, ndigits=1), lambda x: round(x, number=1)),
            *(scaling(1), scaling(2)),
            *(functools.partial(pow, k) for k in (1, 2)),
            *(wgf.Hermite([0, 1]), wgf.Hermite([0, 2]), st.norm(0, 1), st.norm(0, 2)),
            *(st.norm(0, 1).pdf, st.norm(0, 2).pdf, st.laplace(0, 1)),
            *(wgf.data.SingleIndex(3, link) for link in ("tanh", "relu", np.sin, np.cos)),
            *(wgf.data.SingleIndex(3, clipped(reach)) for reach in (10, 20)),
            *(wgf.Particles(10), wgf.Particles(10, seed=1), wgf.JKO(10)),
        ]

    assert [run(lambda a: 0, a=[value])[1] for value in build()] == [1] * len(build())
    assert run(lambda a: 0, a=build())[1] == 0


def test_a_problem_is_the_same_setting_after_it_has_been_solved(run):
    problem = wgf.problems.single_index(5, np.tanh, "tanh").reduced()
    function = lambda problem: wgf.solve(problem, wgf.Particles(10), [0.1]).risk
    assert [run(function, problem=[problem])[1] for _ in range(2)] == [1, 0]


def test_a_setting_with_no_fixed_value_is_refused(run):
    with pytest.raises(TypeError, match=r"grid\['a'\] holds <.*Sweep over names"):
        run(lambda a: 0, a=[threading.Lock()])


SOURCE = """
import numpy as np
T, X, options = 0.1, np.zeros(3), {"n": 5}
class Model:
    def size(self): return 7
def helper(a): return helper(a - 1) if a else 2
def f(a, b=3): return [helper(a) + T + X[0] + options["n"] + Model().size() + b + 11 for _ in "x"]
"""


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("11", "12", "its code"),
        ("0.1", "0.2", "T"),
        ("zeros", "ones", "X"),
        ("5", "6", "options"),
        ("7", "8", "Model"),
        ("else 2", "else 4", "helper"),
        ("b=3", "b=4", "its defaults"),
    ],
)
def test_a_changed_function_is_refused_with_the_change_named(run, out, old, new, named):
    first, _ = run(define(SOURCE), a=[1])
    changed = define(SOURCE.replace(old, new))
    with pytest.raises(ValueError, match=f"What changed: {named}\\. .*delete .*function.json"):
        run(changed, a=[1])
    (out / "function.json").unlink()
    assert run(changed, a=[1]) == (first, 0)


def test_a_change_in_the_users_own_module_is_seen(run):
    def using(source):
        module = types.ModuleType("helpers")
        module.f = define(source)
        return lambda a: module.f(a)

    run(using("f = lambda a: a"), a=[1])
    with pytest.raises(ValueError, match="What changed: module.f"):
        run(using("f = lambda a: -a"), a=[1])


def test_comments_and_position_do_not_change_a_function(run):
    run(define("def f(a):\n    'One.'\n    return a + 1"), a=[1])
    assert run(define("\n\ndef f(a):\n    'Two.'\n    # Why.\n    return a+1"), a=[1])[1] == 0


def test_a_function_that_fills_its_own_log_is_still_the_same(run):
    log = []
    function = lambda a: log.append(a)
    assert [run(function, a=range(count))[1] for count in (2, 3, 3)] == [2, 1, 0]


def test_a_function_with_nothing_stored_may_be_mended(run):
    with pytest.warns(RuntimeWarning, match="failed"):
        run(lambda a: a / 0, a=[1])
    assert run(lambda a: a / 2, a=[1])[0]["value"] == [0.5]


def test_two_functions_started_on_one_empty_folder_do_not_mix(run):
    with pytest.raises(ValueError, match="different function"):
        run(lambda a: run(lambda a: "second", a=[2]) and "first", a=[1])
    assert run(lambda a: "second", a=[1, 2])[0]["value"] == ["second"] * 2


SCRIPT = """
import dataclasses, enum, functools, numba, numpy as np, scipy.special, scipy.stats as st, wgf
from concurrent.futures import ThreadPoolExecutor

@dataclasses.dataclass(frozen=True)
class Settings:
    names: frozenset

Kind = enum.Enum("Kind", "one two")
compiled, cached = numba.njit(lambda x: x), functools.cache(lambda x: x)
law, link = st.norm(1, 2), wgf.Hermite([0, 1])

def function(a):
    print("computed")
    return [a in {"p", "q", "r"} if a == "p" else 0, bool(compiled), cached(1), law.mean()]

values = [Settings(frozenset("abcdef")), Kind.one, law, link, scipy.special.erf, lambda x: link(x)]
wgf.sweep(function, {"a": values}, executor=ThreadPoolExecutor(1), out="store")
"""


def test_functions_and_objects_are_recognised_by_another_process(tmp_path):
    def computed(seed):
        env = os.environ | {"PYTHONHASHSEED": seed}
        command = [sys.executable, "-c", SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, env=env).count(b"computed")

    assert [computed("1"), computed("2")] == [6, 0]
