"""What a case hands back, and its form as text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Row(NamedTuple):
    """One piece of work, and the seconds that wgf and its strongest peer take."""

    work: str
    against: str
    ours: float
    theirs: float


class Table(NamedTuple):
    header: Sequence[str]
    lines: Sequence[Sequence[str]]


class Plot(NamedTuple):
    """For each panel's title and each curve's name, the points (seconds, error)."""

    name: str
    error: str
    panels: dict[str, dict[str, list[tuple[float, float]]]]


@dataclass
class Report:
    """A case's rows for the main table, and its own section of the page."""

    title: str
    method: str
    rows: list[Row] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    plot: Plot | None = None


def require(error: float, limit: float, what: str) -> float:
    """Stop the suite unless `error` is within `limit`."""
    if not error <= limit:
        raise RuntimeError(f"{what} is off by {error:.2g}, where {limit:.2g} is allowed.")
    return error


def gap(a: Any, b: Any) -> float:
    """The largest difference between two arrays."""
    return float(np.abs(np.asarray(a) - np.asarray(b)).max())


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def size(count: float) -> str:
    return f"{count / 1e6:,.0f} MB" if count >= 1e8 else f"{count / 1e6:.3g} MB"


def factor(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"


def summary(rows: Sequence[Row]) -> Table:
    lines = [
        (work, peer, duration(ours), duration(theirs), factor(theirs / ours))
        for work, peer, ours, theirs in rows
    ]
    return Table(("work", "against", "wgf", "other", "speed"), lines)


def markdown(table: Table) -> str:
    """A table that also reads well as plain text."""
    widths = [max(3, *map(len, column)) for column in zip(table.header, *table.lines)]
    lines = table.header, ["-" * width for width in widths], *table.lines
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
