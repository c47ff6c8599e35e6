"""The cheapest settings that reach an error. Both sides of a row get the same search."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from benchmarks.timing import Maker
from benchmarks.worker import Job, seconds

#: A maker with some of its settings, the name of one more, and its values from cheap to dear.
Ladder = tuple[Callable[..., Job], str, Sequence[float]]


def tolerances(loosest: int, tightest: int, per_decade: int = 4) -> list[float]:
    """From 10^-loosest down to 10^-tightest."""
    steps = range(loosest * per_decade, tightest * per_decade + 1)
    return [float(f"{10 ** (-k / per_decade):.2g}") for k in steps]


def counts(least: int, most: int, ratio: float = 1.1) -> list[int]:
    """Whole numbers that grow by about `ratio`."""
    values = [least]
    while values[-1] < most:
        values.append(max(values[-1] + 1, round(values[-1] * ratio)))
    return values


def loosest(ladder: Ladder, good: Callable[[Any], bool]) -> partial[Job] | None:
    """The first rung whose result is good, by bisection."""
    make, name, values = ladder
    low, high = -1, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        passed = good(partial(make, **{name: values[middle]})()())
        low, high = (low, middle) if passed else (middle, high)
    return partial(make, **{name: values[high]}) if high < len(values) else None


def cheapest(
    ladders: Iterable[Ladder], good: Callable[[Any], bool], patience: float = float("inf")
) -> partial[Job]:
    """The fastest of each ladder's first good rung. No ladder starts after `patience` s."""
    found, start = [], time.perf_counter()
    for ladder in ladders:
        if make := loosest(ladder, good):
            found.append(make)
        if found and time.perf_counter() - start > patience:
            break
    if not found:
        raise RuntimeError("No setting that was tried reaches the error.")
    return min(found, key=lambda make: seconds(make(), 0.15)) if found[1:] else found[0]


def settings(make: Maker) -> str:
    """What a search chose, as text."""
    chosen = getattr(make, "keywords", {}).items()
    return ", ".join(f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in chosen)
