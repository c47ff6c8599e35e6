"""Whether several runs describe the same flow."""

import html
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wgf.geometry import symmetry
from wgf.geometry.measures import Measure, coordinates, spread, trusted_atoms
from wgf.geometry.spaces import Circle
from wgf.geometry.transport import w2
from wgf.runs import hdf5, storage
from wgf.runs.trajectory import Trajectory, describe, overview

if TYPE_CHECKING:
    from wgf.plots.canvas import Figure

_W2_SHARE, _RISK_SHARE, _STANDARD_ERRORS = 0.02, 0.01, 4
#: Exact transport in several dimensions is costly, so it takes this many frames and atoms.
_MOST_FRAMES, _MOST_ATOMS = 6, 2000


class Check(NamedTuple):
    """A gap between two runs, and how large it may be. NaN means that it cannot be measured."""

    gap: float
    tolerance: float

    @property
    def failed(self) -> bool:
        return bool(self.gap > self.tolerance)

    def __str__(self) -> str:
        if np.isnan(self.gap):
            return "unmeasured"
        return f"{self.gap:.1e} {'> ' if self.failed else '<='} {self.tolerance:.1e}"


class Pair(NamedTuple):
    """The largest gaps in W2 and in risk, and that of one's drop to the other's speed and slope."""

    w2: Check
    risk: Check
    cross: Check


def unique_names(names: Iterable[str]) -> list[str]:
    """Number the repeats: jko, jko_2, ..."""
    names = list(names)
    return [n if (k := names[:i].count(n)) == 0 else f"{n}_{k + 1}" for i, n in enumerate(names)]


class Comparison:
    """Runs side by side, at the times that they share. Print it for the table and the verdict.

    Parameters
    ----------
    runs
        A dict of named trajectories, or a list of them.

    Attributes
    ----------
    pairs
        For each two names, the checks ``w2``, ``risk`` and ``cross``, each with a ``gap`` and a
        ``tolerance``.
    skipped
        The default solvers that could not take the problem, and why.
    """

    def __init__(self, runs: Mapping[str, Trajectory] | Sequence[Trajectory]) -> None:
        given = list(runs.values()) if isinstance(runs, Mapping) else runs
        if not isinstance(given, Sequence) or not all(isinstance(r, Trajectory) for r in given):
            raise TypeError(f"runs must be a dict or a list of results of wgf.solve, not {runs!r}.")
        if not given:
            raise ValueError("runs is empty. Give at least one result of wgf.solve.")
        names = runs if isinstance(runs, Mapping) else (r.settings["solver"]["name"] for r in given)
        self.runs = dict(zip(unique_names(map(str, names)), given))
        self.skipped: dict[str, str] = {}
        self.pairs = {
            (a, b): _pair(self.runs[a], self.runs[b]) for a, b in combinations(self.runs, 2)
        }

    @property
    def max_w2(self) -> float:
        """The largest distance between two runs at one time."""
        return max((pair.w2.gap for pair in self.pairs.values()), default=0.0)

    @property
    def ok(self) -> bool:
        """Whether no balance failed, at least one passed, and the runs agree."""
        return not self._faults()

    def _faults(self) -> list[str]:
        statuses = {name: run.balance.status for name, run in self.runs.items()}
        faults = [f"{name} fails the balance" for name, s in statuses.items() if s == "failed"]
        faults += [f"{name} is unfinished" for name, run in self.runs.items() if not run.complete]
        if set(statuses.values()) == {"unmeasured"}:
            faults.append("no balance could be measured")
        for (a, b), pair in self.pairs.items():
            labels = zip(("W2", "risk", "dissipation"), pair)
            if kinds := [label for label, check in labels if check.failed]:
                faults.append(f"{a} and {b} differ in {' and '.join(kinds)}")
        return faults

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write every run to one HDF5 file."""
        records = {name: run._record for name, run in self.runs.items()}
        hdf5.save(storage.as_path(path), records, overwrite, self.skipped)

    def plot(self) -> "Figure":
        """Draw the risks, the balance with the largest residual, and the densities."""
        return overview(self.runs, "PASSED" if self.ok else "FAILED")

    def _blocks(self) -> list[str | list[list[str]]]:
        """The report, as lines of text and tables."""
        first = next(iter(self.runs.values()))
        solvers = [
            ["solver", "final risk", "drop", "speed", "slope", "residual", "balance", "time"]
        ]
        for name, run in self.runs.items():
            balance, mark = run.balance, "~" * run.balance.estimated
            terms = ["-" if np.isnan(v) else f"{mark}{v:.6g}" for v in balance._final]
            measured = balance.status != "unmeasured"
            residual = mark + str(Check(balance.residual, balance.tolerance)) if measured else "-"
            risk = f"{run.risk[-1]:.6g}" if len(run.risk) else "-"
            solvers.append([name, risk, *terms, residual, balance.status, f"{run.seconds:.2f} s"])
        pairs = [["pair", "largest W2", "largest risk gap", "drop against speed, slope"]]
        pairs += [[f"{a} / {b}", *map(str, pair)] for (a, b), pair in self.pairs.items()]
        notes = [f"{name} was skipped: {reason}" for name, reason in self.skipped.items()]
        apart = lambda run: any(not _same_neurons(run, other) for other in self.runs.values())
        if sampled := [name for name, run in self.runs.items() if _sampled(run) and apart(run)]:
            notes.append(f"Tolerances allow for sampling noise in: {', '.join(sampled)}.")
        if any(run.balance.estimated for run in self.runs.values()):
            notes.append("A figure marked ~ is an estimate from a sample.")
        agreed = (
            "the runs agree, and each measured balance holds" if self.pairs else "the balance holds"
        )
        verdict = f"PASSED: {agreed}." if self.ok else f"FAILED: {'; '.join(self._faults())}."
        title = f"{describe(first.settings['problem'])}, {first._span()}"
        return [title, solvers, *([pairs] if self.pairs else []), "\n".join([*notes, verdict])]

    def __repr__(self) -> str:
        return "\n\n".join(b if isinstance(b, str) else _aligned(b) for b in self._blocks())

    def _repr_html_(self) -> str:
        def table(rows: list[list[str]]) -> str:
            cells = lambda row, tag: "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in row)
            body = (f"<tr>{cells(row, 'td' if k else 'th')}</tr>" for k, row in enumerate(rows))
            return f"<table>{''.join(body)}</table>"

        paragraph = lambda text: "<p>" + html.escape(text).replace("\n", "<br>") + "</p>"
        return "".join(paragraph(b) if isinstance(b, str) else table(b) for b in self._blocks())


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _sampled(run: Trajectory) -> bool:
    return bool(run._record.header["sampled"])


def _same_neurons(a: Trajectory, b: Trajectory) -> bool:
    """Whether two runs move the same random atoms without noise, so that chance cancels."""
    draws: list[Any] = [
        (
            run.settings["solver"].get("seed"),
            run._record.header["shape"],
            run._record.header["space"],
        )
        for run in (a, b)
    ]
    quiet = not any(
        r.settings["problem"]["temperature"] or r.settings["solver"]["name"] == "sgd"
        for r in (a, b)
    )
    return _sampled(a) and _sampled(b) and quiet and draws[0] == draws[1]


def _comparable(run: Trajectory, index: Any, other: Trajectory, project: bool) -> Measure:
    """A frame, on the reduced coordinate if `project`, and thinned if exact transport needs it."""
    measure, header = run.measures[index], other._record.header
    coordinate = run._record.header["coordinate"] or header["coordinate"]
    size = 2 if coordinate == "outer and angle" else 1
    if project and coordinate and coordinates(measure) > size:
        measure = symmetry.project(measure, coordinate, None)
    points, weights = measure._nodes()
    if points.ndim > 1 and len(points) > _MOST_ATOMS and _sampled(run):
        return trusted_atoms(
            points[:_MOST_ATOMS], np.full(_MOST_ATOMS, 1 / _MOST_ATOMS), measure.space
        )
    return measure


def _sampling_distance(measure: Measure) -> float:
    """About how far a sample lies from its law: half the distance between its halves."""
    points, weights = measure._nodes()
    half = len(points) // 2
    if half < 1:
        return np.inf
    even, odd = (
        trusted_atoms(points[k : 2 * half : 2], np.full(half, 1 / half), measure.space)
        for k in (0, 1)
    )
    return w2(even, odd) / 2


def _pair(a: Trajectory, b: Trajectory) -> Pair:
    _, mine, theirs = np.intersect1d(
        a.times.astype("f4"), b.times.astype("f4"), return_indices=True
    )
    if not len(mine) or not a.times[mine[-1]] > 0:
        raise ValueError(
            f"Two runs share no time after 0: they have {a._span()}, and {b._span()}. "
            "Solve them with the same times."
        )
    chance = [] if _same_neurons(a, b) else [k for k in (0, 1) if _sampled((a, b)[k])]
    project = bool(chance) or a._record.header["shape"][1:] != b._record.header["shape"][1:]
    frames = lambda k: (_comparable(a, mine[k], b, project), _comparable(b, theirs[k], a, project))
    first, last = frames(0), frames(-1)
    flat = coordinates(last[0]) == 1
    some = np.unique(np.linspace(0, len(mine) - 1, _MOST_FRAMES).astype(int))
    cheap = flat and not (chance and isinstance(last[0].space, Circle))
    distance = max(w2(*frames(k)) for k in (range(len(mine)) if cheap else some))
    extent = max(*map(spread, first + last), w2(first[0], last[0]))
    # On a line the sampling distance itself varies a lot; in several dimensions it hardly does.
    strays = [max(_sampling_distance(frames(k)[side]) for k in some) for side in chance]
    allowed = _W2_SHARE * extent + (3 if flat else 2) * float(np.linalg.norm(strays)) + 1e-12

    risks = a.risk[mine], b.risk[theirs]
    noise = sum(float((a, b)[side]._risk_noise.max()) for side in chance) * _STANDARD_ERRORS
    change = max(
        np.ptp(risks[0]),
        np.ptp(risks[1]),
        *np.nan_to_num([a.balance.drop[-1], b.balance.drop[-1]], posinf=0),
    )
    risk = Check(
        float(np.abs(risks[0] - risks[1]).max()),
        float(_RISK_SHARE * change + noise + 1e-4 * np.abs(risks[0]).max() + 1e-14),
    )
    return Pair(Check(distance, allowed), risk, _cross(a, mine[-1], b, theirs[-1], 2 * noise))


def _cross(a: Trajectory, i: int, b: Trajectory, j: int, noise: float) -> Check:
    p, q = a.balance, b.balance
    if "unmeasured" in (p.status, q.status):
        return Check(np.nan, np.nan)
    gaps = [
        p.drop[i] - q.speed[j],
        p.drop[i] - q.slope[j],
        q.drop[j] - p.speed[i],
        q.drop[j] - p.slope[i],
    ]
    scale = max(abs(p.drop[i]), abs(q.drop[j]), p.slope[i], q.slope[j], p.floor, q.floor, 1e-300)
    return Check(
        float(np.abs(gaps).max() / scale), float(max(p.tolerance, q.tolerance) + noise / scale)
    )
