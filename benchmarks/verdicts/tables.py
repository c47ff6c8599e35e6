"""The study's rows in words: a line for each problem of note, and the counts by kind."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.report import Table, markdown
from benchmarks.verdicts.problems import EVERY_KIND
from benchmarks.verdicts.scoring import Row

#: A call that takes more CPU-seconds than this is slow.
SLOW = 30
Columns = dict[str, Callable[[list[Row]], object]]


def _runs(row: Row) -> Iterator[tuple[str, str, Row]]:
    """Each judged run, after the call that made it and its solver's name."""
    yield from (("solve", k, run) for k, run in row.get("solve", {}).items() if "bars" in run)
    yield from (("compare", k, run) for k, run in row.get("compare", {}).get("runs", {}).items())


def remarks(row: Row) -> str:
    """Whatever was wrong, refused or slow in one problem, on one line. Empty if nothing was."""
    found = [f"the study CRASHED: {row['crash']}"] if "crash" in row else []
    calls = {**row.get("solve", {}), **({"compare": row["compare"]} if "compare" in row else {})}
    for name, call in calls.items():
        if call["outcome"] not in ("answered", "unsuitable", "passed"):
            found.append(f"{name} {call['outcome']}: {call['message'][:240]}")
        if call["seconds"] > SLOW:
            found.append(f"{name} took {call['seconds']:.0f} s")
    if "solve" in row and all(call["outcome"] == "unsuitable" for call in row["solve"].values()):
        found.append("no solver takes it")
    for part, name, run in _runs(row):
        if run["wrong"]:
            found.append(f"{name} in {part} is WRONG: {run['wrong']}")
        elif run["missed"]:
            found.append(f"{name} in {part} misses {run['missed']} bars: {run['miss']}")
        if run.get("bare"):
            found.append(f"{name} in {part} has no finite bar for {', '.join(run['bare'])}")
    if vague := sorted({name for *_, run in _runs(row) for name in run["vague"]}):
        found.append(f"the outside answer is vague in {', '.join(vague)}")
    line = f"{row['seed']} ({row['kind']}, {row['family']}): {' | '.join(found)}"
    return " ".join(line.split()) if found else ""


def _covered(runs: list[Row]) -> str:
    bars = sum(run["bars"] for run in runs)
    return f"{1 - sum(run['missed'] for run in runs) / bars:.2%}" if bars else ""


def _cost(calls: list[Row]) -> str:
    """The median cost of a plain `solve` over that of a first guess that was good enough."""
    # While a limit is set, the clock moves in ticks. A guess that takes none counts as very quick.
    good = [call for call in calls if call.get("guess_good")]
    ratios = [call["seconds"] / max(call["guess_seconds"], 1e-6) for call in good]
    return f"{np.median(ratios):.2f}" if ratios else ""


def _seconds(summary: Callable[[list[float]], float], calls: list[Row]) -> str:
    return f"{summary([call['seconds'] for call in calls]):.1f} s" if calls else ""


def _count(*outcomes: str) -> Callable[[list[Row]], int]:
    return lambda calls: sum(call["outcome"] in outcomes for call in calls)


_OF_SOLVES: Columns = {
    "unsuitable": _count("unsuitable"),
    "refused": _count("refused"),
    "crashed or timed out": _count("crashed", "timed out"),
    "answered": _count("answered"),
    "wrong": lambda calls: sum(bool(call.get("wrong")) for call in calls),
    "bars that cover": lambda calls: _covered([call for call in calls if "bars" in call]),
    "good first guesses": lambda calls: sum(call.get("guess_good", 0) for call in calls),
    "median cost over theirs": _cost,
}


def _verdicts(outcome: str, wrong: bool) -> Callable[[list[Row]], int]:
    has_wrong = lambda call: any(run["wrong"] for run in call["runs"].values())
    return lambda calls: sum(c["outcome"] == outcome and has_wrong(c) == wrong for c in calls)


_OF_COMPARISONS: Columns = {
    "problems": len,
    "passed": _count("passed"),
    "wrong passes": _verdicts("passed", True),
    "inconclusive": _count("inconclusive"),
    "failed, a run wrong": _verdicts("failed", True),
    "failed, all right": _verdicts("failed", False),
    "no verdict": _count("unsuitable", "refused", "crashed", "timed out"),
    "bars that cover": lambda calls: _covered([r for c in calls for r in c["runs"].values()]),
    "median time": lambda calls: _seconds(np.median, calls),
    "longest": lambda calls: _seconds(max, calls),
}


def _table(title: str, groups: dict[str, list[Row]], columns: Columns) -> str:
    groups = {**groups, "all": [item for group in groups.values() for item in group]}
    lines = [
        [k, *(str(f(group)) for f in columns.values())] for k, group in groups.items() if group
    ]
    return markdown(Table([title, *columns], lines))


def _by_kind(rows: list[Row], part: str) -> dict[str, list[Row]]:
    return {k: [row[part] for row in rows if row["kind"] == k and part in row] for k in EVERY_KIND}


def _of_solve(rows: list[Row]) -> list[str]:
    problems = [row["solve"] for row in rows if "solve" in row]
    if not problems:
        return []
    pooled = lambda f: lambda group: f([call for calls in group for call in calls.values()])
    served = lambda group: sum(_count("answered")(calls.values()) > 0 for calls in group)
    columns = {"problems": len, "with an answer": served}
    columns |= {name: pooled(f) for name, f in _OF_SOLVES.items()}
    solvers = {name: [calls[name] for calls in problems] for name in problems[0]}
    times = {"longest": lambda calls: _seconds(max, calls)}
    return [
        _table("solve", _by_kind(rows, "solve"), columns),
        _table("solve", solvers, _OF_SOLVES | times),
    ]


def _of_compare(rows: list[Row]) -> list[str]:
    if not (rows := [row for row in rows if "compare" in row]):
        return []
    parts = [_table("compare", _by_kind(rows, "compare"), _OF_COMPARISONS)]
    if lines := [row for row in rows if row["compare"]["on_a_line"]]:
        row = max(lines, key=lambda row: row["compare"]["seconds"])
        took = f"{row['compare']['seconds']:.1f} CPU-seconds (seed {row['seed']}, {row['kind']})"
        parts.append(f"The longest compare on a line took {took}.")
    return parts


def _of_bars(rows: list[Row]) -> str:
    groups = defaultdict(list)
    for part, name, run in (found for row in rows for found in _runs(row)):
        groups[f"{part}, {name}{', random' * run['random']}"] += [run] * bool(run["bars"])
    columns: Columns = {
        "bars": lambda runs: f"{sum(run['bars'] for run in runs):,}",
        "cover the error": _covered,
        "median bar over error": lambda runs: f"{np.median([run['slack'] for run in runs]):.1f}",
    }
    return _table("run", dict(sorted(groups.items())), columns)


def summary(rows: list[Row]) -> str:
    """The tables. Times are CPU-seconds."""
    crashed = [row["seed"] for row in rows if "crash" in row]
    total = f"{len(rows)} problems took {sum(row['seconds'] for row in rows):,.0f} CPU-seconds."
    total += f" These could not be drawn or judged: {crashed}." * bool(crashed)
    return "\n\n".join([*_of_solve(rows), *_of_compare(rows), _of_bars(rows), total])
