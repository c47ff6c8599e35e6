"""One run, held against the outside answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from benchmarks.outside.methods import Array, Curves
from benchmarks.verdicts.case import Crossing

#: The default accuracy: this share of a quantity's range or of a crossing time.
ACCURACY = 0.01
#: An error below this share of a quantity's size never makes a run wrong.
FLOOR = 1e-4
#: `compare` holds sampling errors to this many times their bars, since a run has hundreds of them.
_CHANCE = 1.25
#: An error counts against a bar that is this many times the outside answer's own uncertainty.
_SURER = 5


@dataclass(frozen=True)
class Reading:
    """The numbers of a run. `bars` is empty if it has none."""

    times: Array
    values: Curves
    bars: Mapping[str, Any]
    random: bool = False
    crossing: float | None = None


@dataclass(frozen=True)
class Answer:
    """The outside answer, at times that include 0 and every frame of every run."""

    times: Array
    curves: Curves
    doubts: Curves
    crossing: Crossing | None = None


class Gap(NamedTuple):
    """One quantity: at each frame its error, its bar, and the uncertainty of that error."""

    name: str
    times: Array
    errors: Array
    bars: Array
    doubts: Array
    accuracy: float
    floor: float


def _size(name: str, curves: Curves) -> float:
    if name in ("risk", "energy"):
        return max(np.abs(curves[key]).max() for key in ("risk", "energy") if key in curves)
    if name.startswith(("order", "overlap")):
        return 1.0
    spread = np.sqrt(curves["variance"][0]) if "variance" in curves else 0.0
    return max(np.abs(curves[name]).max(), spread)


def gaps(run: Reading, answer: Answer) -> list[Gap]:
    """For each quantity that both sides have, and for the crossing time if one was asked for.

    A range is that of the whole path from the start to the run's end, between frames too. A frame
    at which the run has no number, such as the entropy of atoms, is left out.
    """
    frames, found = np.searchsorted(answer.times, run.times), []
    path = {name: curve[: frames[-1] + 1] for name, curve in answer.curves.items()}
    for name in [name for name in run.values if name in path]:
        errors, floor = np.abs(run.values[name] - path[name][frames]), FLOOR * _size(name, path)
        bars = np.broadcast_to(run.bars.get(name, np.nan), errors.shape)
        columns = np.array([run.times, errors, bars, answer.doubts[name][frames] + 1e-11])
        if (known := np.isfinite(run.values[name])).any():
            accuracy = max(ACCURACY * np.ptp(path[name]), floor)
            found.append(Gap(name, *columns[:, known], accuracy, floor))
    if (true := answer.crossing) is not None:
        error = np.inf if run.crossing is None else abs(run.crossing - true.time)
        columns = np.array(
            [[true.time, error, run.bars.get("crossing", np.nan), true.doubt]], float
        )
        found.append(Gap("crossing", *columns.T, ACCURACY * true.time, FLOOR * true.time))
    return found


def _worst(found: list[Gap], limits: list[Array]) -> tuple[float, str]:
    """The largest share of its limit that an error is sure to have, and that error in words."""
    worst = 0.0, ""
    for gap, limit in zip(found, limits):
        shares = (gap.errors - gap.doubts) / np.maximum(limit, 1e-300)
        k = shares.argmax()
        words = f"{gap.name} at t = {gap.times[k]:.4g} is off by {gap.errors[k]:.2g}"
        words += f" (bar {gap.bars[k]:.2g}, accuracy {gap.accuracy:.2g})"
        worst = max(worst, (float(shares[k]), words))
    return worst


def against_the_accuracy(run: Reading, answer: Answer) -> tuple[float, str]:
    """What `solve` promises: the default accuracy, or a random run's bars. Over 1 is wrong."""
    found = gaps(run, answer)
    stated = lambda gap: np.nan_to_num(gap.bars, posinf=0) * run.random
    return _worst(found, [np.maximum(gap.accuracy, stated(gap)) for gap in found])


def against_its_bars(run: Reading, answer: Answer) -> tuple[float, str]:
    """What a pass of `compare` promises: every error that matters is within its bar.

    A number that has no bar is held to the default accuracy.
    """
    found, slack = gaps(run, answer), _CHANCE if run.random else 1
    stated = lambda gap: np.nan_to_num(slack * gap.bars, nan=gap.accuracy)
    return _worst(found, [np.maximum(gap.floor, stated(gap)) for gap in found])


def coverage(run: Reading, answer: Answer) -> dict[str, Any]:
    """How many finite bars could be judged, how many of them miss, and the worst of those.

    `slack` is the median of bar over error. `vague` names the quantities for which the outside
    answer is too uncertain to hold a run to the default accuracy, and `bare` those that have a
    number without a finite bar.
    """
    found, ratios, limits = gaps(run, answer), [], []
    for gap in found:
        margin = _SURER * gap.doubts
        judged = np.isfinite(gap.bars) & ((margin <= gap.bars) | (gap.errors > gap.bars + margin))
        ratios += [*gap.bars[judged] / np.maximum(gap.errors[judged], 1e-100)]
        limits.append(np.where(judged, gap.bars, np.finfo(float).max))
    missed = sum(bool(ratio < 1) for ratio in ratios)
    return {
        "bars": len(ratios),
        "missed": missed,
        "miss": _worst(found, limits)[1] if missed else "",
        "slack": float(np.median(ratios)) if ratios else None,
        "bare": [gap.name for gap in found if not np.isfinite(gap.bars).all()],
        "vague": [gap.name for gap in found if _SURER * gap.doubts.max() > gap.accuracy],
    }
