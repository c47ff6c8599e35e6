"""Arrange the outcomes of a sweep as a table, and display it."""

import html
import textwrap
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from wgf.sweeps.identity import identify

_EDGE = 10  # Rows shown at each end of a long table.


@dataclass(frozen=True)
class Failure:
    """The outcome of a point that gave no result. It is text, so it can leave any process."""

    summary: str
    traceback: str


class Table(dict[Any, list[Any]]):
    """The results of a sweep: a dict of columns, each a list with one entry for each point.

    Attributes
    ----------
    failures
        The traceback of each failed point, by row number.
    """

    failures: dict[int, str]

    def _display(self) -> tuple[list[list[str]], str]:
        count = len(next(iter(self.values()), []))
        rows = [["", *map(str, self)]]
        for row in range(count):
            if row < _EDGE or row >= count - _EDGE:
                rows.append([str(row), *(_cell(column[row]) for column in self.values())])
            elif row == _EDGE:
                rows.append(["..."] * len(rows[0]))
        failed = f", {len(self.failures)} failed" if self.failures else ""
        return rows, f"{count} point{'s' * (count != 1)}{failed}"

    def __repr__(self) -> str:
        rows, caption = self._display()
        widths = [max(map(len, column)) for column in zip(*rows)]
        return "\n".join([*("  ".join(map(str.rjust, row, widths)) for row in rows), caption])

    def _repr_html_(self) -> str:
        def line(row: list[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in row)}</tr>"

        (head, *rows), caption = self._display()
        body = "".join(line(row, "td") for row in rows)
        return (
            f"<table><caption>{caption}</caption>"
            f"<thead>{line(head, 'th')}</thead><tbody>{body}</tbody></table>"
        )


def _cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:.6g}"
    if isinstance(value, np.ndarray) and value.size > 4:
        return f"array of shape {value.shape}"
    text = " ".join(str(getattr(value, "__name__", value)).split())
    return text if len(text) <= 60 else text[:57] + "..."


def label(point: dict[str, Any]) -> str:
    """A point as short text, such as ``(dim=10, seed=0)``."""
    return f"({', '.join(f'{name}={_cell(value)}' for name, value in point.items())})"


def _repeats(result: Any, setting: Any) -> bool:
    """Whether a function has only handed a setting back."""
    if isinstance(result, Real) and isinstance(setting, Real) and result == setting:
        return True
    return identify(result) == identify(setting)


def tabulate(points: list[dict[str, Any]], outcomes: list[Any]) -> tuple[Table, list[str]]:
    """The table, with None where a point has no entry, and what to warn the user of."""
    table = Table({name: [point[name] for point in points] for name in next(iter(points), {})})
    failed = {row: outcome for row, outcome in enumerate(outcomes) if isinstance(outcome, Failure)}
    table.failures = {row: failure.traceback for row, failure in failed.items()}
    results = [
        {} if row in failed else outcome if isinstance(outcome, dict) else {"value": outcome}
        for row, outcome in enumerate(outcomes)
    ]
    names = dict.fromkeys(name for result in results for name in result)
    notes = []

    def unused(name: str) -> str:
        while name in table or name in names:
            name += "_"
        return name

    for name in names:
        heading = name
        if name in points[0]:
            if all(_repeats(r[name], p[name]) for r, p in zip(results, points) if name in r):
                continue
            heading = unused(name)
            notes.append(
                f"{name!r} names both a setting and a result, so the result is in the column "
                f"{heading!r}. To choose its name, return it in a dict under another key."
            )
        table[heading] = [result.get(name) for result in results]
    if failed:
        heading = unused("failure")
        table[heading] = [failed[r].summary if r in failed else None for r in range(len(points))]
        lines = [
            f"  {label(points[row])}: {textwrap.shorten(failed[row].summary, 400)}"
            for row in list(failed)[:3]
        ]
        notes.append(
            f"{len(failed)} of {len(points)} points failed. See the column {heading!r}, and the "
            "table's .failures for tracebacks. A rerun tries them again.\n" + "\n".join(lines)
        )
    return table, notes
