"""One drawn problem through `wgf.solve` and `wgf.compare`, as a row of plain data."""

import contextlib
import signal
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import wgf
from benchmarks.outside.methods import Array
from benchmarks.verdicts import judging
from benchmarks.verdicts.case import Case
from benchmarks.verdicts.judging import Answer, Reading
from benchmarks.verdicts.problems import draw, family_of
from wgf.studies.pairs import is_sampled

SOLVERS = (wgf.Particles(), wgf.FiniteVolume(), wgf.JKO())
Row = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    """What to do with a problem.

    Attributes
    ----------
    solvers
        Those that the plain `solve` is judged with.
    timed
        Whether to set its cost against that of the unchecked first guess.
    patience
        The CPU-seconds after which one call of the library is given up.
    """

    solvers: Sequence[Any] = SOLVERS
    compare: bool = True
    timed: bool = True
    patience: float | None = None


class _OutOfTime(BaseException):
    """Not an `Exception`, so that no handler in the library takes it for its own."""


@dataclass
class _Call:
    """What came of a call: "answered", "unsuitable", "refused", "timed out" or "crashed"."""

    outcome: str
    seconds: float
    message: str = ""
    result: Any = None


@contextlib.contextmanager
def _limited(seconds: float | None) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _OutOfTime

    if seconds is None:
        yield
        return
    before = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def _described(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {error}"


def _is_a_refusal(error: Exception) -> bool:
    """Whether it is a ValueError that the library raised on purpose, and not one of NumPy's."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    own = Path(place.filename).is_relative_to(Path(wgf.__file__).parent)
    return isinstance(error, ValueError) and own and (place.line or "").startswith("raise")


def _called(function: Callable[[], Any], patience: float | None) -> _Call:
    started, outcome, message, result = time.thread_time(), "answered", "", None
    try:
        with _limited(patience):
            result = function()
    except _OutOfTime:
        outcome = "timed out"
    except wgf.SolverError as error:
        outcome, message = "refused", f"{type(error).__name__}: {error}"
    except Exception as error:
        if isinstance(error.__cause__, _OutOfTime):  # numba has made a SystemError of it.
            return _Call("timed out", time.thread_time() - started)
        meant = _is_a_refusal(error)
        outcome, message = ("unsuitable", str(error)) if meant else ("crashed", _described(error))
    return _Call(outcome, time.thread_time() - started, message, result)


def _reading(run: wgf.Trajectory, case: Case, bars: Any) -> Reading:
    values = {"risk": run.risk, "energy": run.energy, **run.observables}
    return Reading(run.times, values, bars, case.drawn or is_sampled(run), run.crossing)


def _solved(case: Case, solver: Any, frames: Array, plan: Plan) -> tuple[_Call, _Call | None]:
    """The plain call, and the unchecked first guess. Their results are readings."""
    problem = case.problem.reduced() if case.reduces else case.problem
    until = case.crossing and case.crossing[:2]

    def call(times: Array, **options: Any) -> _Call:
        return _called(
            lambda: wgf.solve(problem, solver, times, until=until, **options), plan.patience
        )

    if plan.timed:  # Neither is to pay for compiling, or for a problem's first tables.
        call(frames[-1:] / 1000, accuracy=False)
    plain = call(frames)
    if plain.outcome == "answered":
        run = plain.result
        read = _called(lambda: _reading(run, case, wgf.error_bars(run)), plan.patience)
        plain = replace(read, seconds=plain.seconds)
    if plain.outcome != "answered" or not plan.timed:
        return plain, None
    guess = call(frames, accuracy=False)
    if guess.outcome != "answered":
        return plain, None
    # A random first guess is good enough if it is within the bars that the answer states.
    same = len(guess.result.times) == len(plain.result.times)
    return plain, replace(
        guess, result=_reading(guess.result, case, plain.result.bars if same else {})
    )


def _compared(case: Case, frames: Array, patience: float | None) -> tuple[_Call, Row]:
    """The call, whose result is a reading of each run, and the verdict."""
    call = _called(lambda: wgf.compare(case.problem, times=frames), patience)
    notes = {"on_a_line": case.reduces or case.problem.space.size == 1}
    if (report := call.result) is None:
        return replace(call, result={}), notes
    runs = {name: _reading(run, case, wgf.error_bars(run)) for name, run in report.runs.items()}
    verdict = str(report).partition(f"{report.status.upper()}: ")[2]
    notes["skipped"] = list(report.skipped)
    return _Call(report.status, call.seconds, verdict, runs), notes


def _judged(run: Reading, answer: Answer, promise: Callable[..., tuple[float, str]]) -> Row:
    share, words = promise(run, answer)
    wrong = words if share > 1 else ""
    return {"random": run.random, "share": share, "wrong": wrong, **judging.coverage(run, answer)}


def _entry(call: _Call) -> Row:
    return {"outcome": call.outcome, "seconds": call.seconds, "message": call.message}


def _parts(seed: int, plan: Plan) -> Row:
    case, frames = draw(seed)
    solved = {s.name: _solved(case, s, frames, plan) for s in plan.solvers}
    compared, verdict = _compared(case, frames, plan.patience) if plan.compare else (None, {})
    # A run that stops at a crossing ends at a time of its own.
    ends = [call.result.times for pair in solved.values() for call in pair if call and call.result]
    times = np.unique(np.concatenate([np.linspace(0, case.end, 101), *ends]))
    answer, row = Answer(times, *case.truth(times), case.crossing), {}
    for name, (plain, guess) in solved.items():
        entry = row.setdefault("solve", {})[name] = _entry(plain)
        if plain.result:
            entry |= _judged(plain.result, answer, judging.against_the_accuracy)
        if guess:
            good = judging.against_the_accuracy(guess.result, answer)[0] <= 1
            entry |= {"guess_seconds": guess.seconds, "guess_good": good}
    if compared:
        whole = replace(answer, crossing=None)
        runs = {k: _judged(r, whole, judging.against_its_bars) for k, r in compared.result.items()}
        row["compare"] = {**_entry(compared), **verdict, "runs": runs}
    return row


def score(seed: int, plan: Plan) -> Row:
    """Draw a problem, run it at default settings, and judge each run.

    Returns
    -------
    dict
        ``"solve"`` has an entry for each solver, and ``"compare"`` one for each of its ``"runs"``.
        In those, ``"share"`` is the worst error over what is allowed, and ``"wrong"`` describes it
        if that is above 1. A problem that could not be drawn or judged has ``"crash"`` instead.
    """
    (kind, family), started = family_of(seed), time.thread_time()
    row = {"seed": seed, "kind": kind, "family": family.__name__}
    try:
        with warnings.catch_warnings(action="ignore"):
            row |= _parts(seed, plan)
    except Exception as error:
        row["crash"] = _described(error)
    return row | {"seconds": time.thread_time() - started}
