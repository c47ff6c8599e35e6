"""Whether several runs describe the same flow."""

import html
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from wgf.files import storage, writing
from wgf.files.record import Bundle
from wgf.flow.description import describe
from wgf.runs.error_bars import complete_bars
from wgf.runs.trajectory import Trajectory, overview, record_of, span
from wgf.studies.pairs import Check, Findings, Pair, examine, is_sampled, same_atoms
from wgf.studies.verdict import Verdict, judge

if TYPE_CHECKING:
    from wgf.plots.canvas import Figure


def unique_names(names: Iterable[str]) -> list[str]:
    """Number the repeats: jko, jko_2, ..."""
    names = list(names)
    return [n if (k := names[:i].count(n)) == 0 else f"{n}_{k + 1}" for i, n in enumerate(names)]


class Comparison:
    """Runs side by side, at the times that they share. Print it for the table and the verdict.

    Parameters
    ----------
    runs
        A dict of named trajectories, or a list of them. Those that have their problem get the
        error bars of a full study, if they have none yet or only those of one companion.

    Attributes
    ----------
    skipped
        The default solvers that could not take the problem or resolve it, and why.
    """

    def __init__(self, runs: Mapping[str, Trajectory] | Sequence[Trajectory]) -> None:
        given = list(runs.values()) if isinstance(runs, Mapping) else runs
        if not isinstance(given, Sequence) or not all(isinstance(r, Trajectory) for r in given):
            raise TypeError(f"runs must be a dict or a list of results of wgf.solve, not {runs!r}.")
        if not given:
            raise ValueError("runs is empty. Give at least one result of wgf.solve.")
        names = (
            runs if isinstance(runs, Mapping) else (record_of(r).header.solver_name for r in given)
        )
        self.runs = dict(zip(unique_names(map(str, names)), given))
        self.skipped: dict[str, str] = {}
        for run in given:
            complete_bars(run)
        self._findings = {
            (a, b): examine(self.runs[a], self.runs[b]) for a, b in combinations(self.runs, 2)
        }

    @property
    def pairs(self) -> dict[tuple[str, str], Pair]:
        """For each two names, the ceilings ``w2``, ``risk`` and ``cross``.

        Each has a ``gap`` and a ``tolerance``.
        """
        return {names: found.ceilings for names, found in self._findings.items()}

    @property
    def max_w2(self) -> float:
        """The largest distance between two runs at one time."""
        return max((pair.w2.gap for pair in self.pairs.values()), default=0.0)

    @property
    def status(self) -> str:
        """``"passed"``, ``"failed"``, or ``"inconclusive"`` if the evidence is too weak for either.

        A pass needs a balance that holds, runs that know their errors, and agreement within those.
        """
        return verdict_of(self).status

    @property
    def ok(self) -> bool:
        """Whether the status is ``"passed"``."""
        return self.status == "passed"

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write every run to one HDF5 file."""
        records = {name: record_of(run) for name, run in self.runs.items()}
        pairs = [[*names, *found] for names, found in self._findings.items()]
        bundle = Bundle(records, self.skipped, pairs)
        writing.save(storage.as_path(path), bundle, overwrite)

    def plot(self) -> "Figure":
        """Draw the risks, the balance with the largest residual, and the densities."""
        return overview(self.runs, self.status.upper())

    def _blocks(self) -> list[str | list[list[str]]]:
        """The report, as lines of text and tables."""
        first = next(iter(self.runs.values()))
        driven = any(np.any(run.balance.work) for run in self.runs.values())
        shown = ["drop", *["work"] * driven, "speed", "slope"]
        solvers = [["solver", "final risk", "error bar", *shown, "residual", "balance", "time"]]
        for name, run in self.runs.items():
            balance, mark = run.balance, "~" * run.balance.estimated
            final = [getattr(balance, term)[-1] if len(run.times) else np.nan for term in shown]
            terms = ["-" if np.isnan(v) else f"{mark}{v:.6g}" for v in final]
            measured = balance.status != "unmeasured"
            residual = mark + str(Check(balance.residual, balance.tolerance)) if measured else "-"
            risk = f"{run.risk[-1]:.6g}" if len(run.risk) else "-"
            bar = f"{run.error_bars['risk'][-1]:.1e}" if run.error_bars else "-"
            seconds = f"{run.seconds:.2f} s"
            solvers.append([name, risk, bar, *terms, residual, balance.status, seconds])
        cross = f"drop{' + work' * driven} against speed, slope"
        pairs = [["pair", "gap against error bars", "largest W2", "largest risk gap", cross]]
        for (a, b), found in self._findings.items():
            pairs.append([f"{a} / {b}", str(found.tightest or "-"), *map(str, found.ceilings)])
        title = f"{describe(record_of(first).header.problem)}, {span(first)}"
        closing = "\n".join([*self._notes(), str(verdict_of(self))])
        return [title, solvers, *([pairs] if self._findings else []), closing]

    def _notes(self) -> list[str]:
        runs = self.runs
        notes = [f"{name} was skipped: {reason}" for name, reason in self.skipped.items()]
        apart = lambda run: any(not same_atoms(run, other) for other in runs.values())
        if sampled := [name for name, run in runs.items() if is_sampled(run) and apart(run)]:
            notes.append(f"Tolerances allow for sampling noise in: {', '.join(sampled)}.")
        elif len(runs) > 1 and all(map(is_sampled, runs.values())):
            notes.append(
                "These runs move the same random atoms, so their agreement says nothing of the "
                "sampling error. Their error bars include it."
            )
        if any(run.balance.estimated for run in runs.values()):
            notes.append("A figure marked ~ is an estimate from a sample.")
        return notes

    def __repr__(self) -> str:
        return "\n\n".join(b if isinstance(b, str) else _aligned(b) for b in self._blocks())

    def _repr_html_(self) -> str:
        def table(rows: list[list[str]]) -> str:
            cells = lambda row, tag: "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in row)
            body = (f"<tr>{cells(row, 'td' if k else 'th')}</tr>" for k, row in enumerate(rows))
            return f"<table>{''.join(body)}</table>"

        paragraph = lambda text: "<p>" + html.escape(text).replace("\n", "<br>") + "</p>"
        return "".join(paragraph(b) if isinstance(b, str) else table(b) for b in self._blocks())


def verdict_of(comparison: Comparison) -> Verdict:
    """The status of a comparison, with its grounds."""
    return judge(comparison.runs, comparison._findings)


def from_bundle(bundle: Bundle) -> Comparison:
    """A stored comparison. Its stored checks stand, even if its space's class is not at hand."""
    runs = {name: Trajectory(record) for name, record in bundle.runs.items()}
    if bundle.pairs is None:
        comparison = Comparison(runs)
    else:
        comparison = Comparison.__new__(Comparison)
        comparison.runs = runs
        comparison._findings = {(a, b): Findings.from_plain(*rest) for a, b, *rest in bundle.pairs}
    comparison.skipped = bundle.skipped
    return comparison


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
