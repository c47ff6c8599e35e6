"""From the evidence of each run and each pair, to a status and its grounds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from wgf.geometry.measures import atoms_in
from wgf.runs.trajectory import Trajectory, record_of
from wgf.studies.pairs import RISK_SHARE, Findings

#: A run is too coarse to vouch for anything if its bars are this many times the ceilings. Those
#: of a noisy run are four deviations wide, so it gets three times as much.
_TOO_COARSE = 10
#: A sample of fewer atoms stands for no law.
_FEWEST_ATOMS = 10


@dataclass
class Verdict:
    """Clauses that contradict the runs, and clauses that leave them open.

    Attributes
    ----------
    suspects
        From the name of a run to why it is the likely cause of a fault.
    weak
        From the name of a run to what it says itself about being too coarse or blind.
    """

    several: bool
    faults: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    suspects: dict[str, str] = field(default_factory=dict)
    weak: dict[str, str] = field(default_factory=dict)

    @property
    def status(self) -> str:
        return "failed" if self.faults else "inconclusive" if self.doubts else "passed"

    def __str__(self) -> str:
        if self.status == "passed":
            agreed = "the runs agree, and each measured" if self.several else "the"
            return f"PASSED: {agreed} balance holds."
        clauses = "; ".join(clause.rstrip(".") for clause in (*self.faults, *self.doubts))
        suspects = [f"The suspect is {name}: {why}." for name, why in self.suspects.items()]
        return "\n".join([f"{self.status.upper()}: {clauses}.", *suspects])


def judge(runs: Mapping[str, Trajectory], pairs: Mapping[tuple[str, str], Findings]) -> Verdict:
    """Weigh the runs, and the findings of each pair of them."""
    verdict = Verdict(several=bool(pairs))
    for name, run in runs.items():
        if run.balance.status == "failed":
            verdict.faults.append(f"{name} fails the balance")
        if not run.complete:
            verdict.doubts.append(f"{name} is unfinished")
        if (weakness := _weakness(run)) is not None:
            verdict.weak[name] = weakness
            verdict.doubts.append(f"in {name}, {weakness}")
    if all(run.balance.status == "unmeasured" for run in runs.values()):
        causes = dict.fromkeys(str(run.balance.cause) for run in runs.values())
        verdict.doubts.append(f"no balance could be measured: {', and '.join(causes)}")
    for (a, b), found in pairs.items():
        if found.settings:
            verdict.faults.append(f"{a} and {b} solve other problems: {', '.join(found.settings)}")
        if found.differ:
            verdict.faults.append(f"{a} and {b} differ in {' and '.join(found.differ)}")
        elif found.blurred:
            wider = wider_of(runs, a, b)
            weakness = f"the error bars are too wide to hold {found.blurred[0]} to its ceiling"
            if wider not in verdict.weak:
                verdict.weak[wider] = f"{weakness}. Use more atoms or cells, or shorter steps."
                verdict.doubts.append(f"in {wider}, {verdict.weak[wider]}")
    if verdict.faults and not any(found.settings for found in pairs.values()):
        verdict.suspects = _suspects(runs, pairs, verdict.weak)
    return verdict


def wider_of(runs: Mapping[str, Trajectory], *names: str) -> str:
    """The one of these runs whose risk and W2 are least certain."""

    def width(name: str) -> float:
        errors = record_of(runs[name]).errors
        return 0.0 if errors is None else float(np.nansum(errors.total[:, [0, -1]]))

    return max(names, key=width)


def _weakness(run: Trajectory) -> str | None:
    """Why a run, taken alone, cannot vouch for the flow."""
    record = record_of(run)
    if record.causes:
        return " ".join(record.causes)
    if record.errors is None:
        return None
    if record.header.sampled and (count := atoms_in(record.measure(0))) < _FEWEST_ATOMS:
        return f"{count} random atoms stand for no law. Raise n."
    bar = float(np.max(record.errors.total[:, 0] - record.errors.sampling[:, 0]))
    change = max(np.ptp(run.risk), np.nan_to_num(run.balance.released[-1], posinf=0))
    most = _TOO_COARSE * (3 if record.header.sampled else 1)
    if bar > most * (RISK_SHARE * change + 1e-4 * np.abs(run.risk).max()) + 1e-9:
        return (
            f"the steps or cells leave an error of {bar:.1g} in a risk that changes by "
            f"{change:.1g}. Use shorter steps, or more cells or atoms."
        )
    return None


def _suspects(
    runs: Mapping[str, Trajectory],
    pairs: Mapping[tuple[str, str], Findings],
    weak: Mapping[str, str],
) -> dict[str, str]:
    """A run that fails by itself, or else one that is the odd one out."""
    failing = [name for name, run in runs.items() if run.balance.status == "failed"]
    if failing:
        return (
            dict.fromkeys(failing, "it fails its own balance") if len(failing) < len(runs) else {}
        )
    clashes = [names for names, found in pairs.items() if found.differ]
    common = [name for name in runs if all(name in names for names in clashes)]
    if len(common) == 1 and len(runs) > 2:
        name, others = common[0], [other for other in runs if other != common[0]]
        why = f"it is in every pair that differs, and {' and '.join(others)} agree"
        sizes = {other: record_of(run).header.space.size for other, run in runs.items()}
        if sizes[name] > 1 and all(sizes[a] == sizes[b] == 1 for a, b in combinations(others, 2)):
            why += ". They all solve the reduced problem, so the reduction may be at fault instead"
        return {name: why}
    if len(own := [name for name in common if name in weak]) == 1:
        return {own[0]: "it doubts itself"}
    # A balance is far more exact than its tolerance, so a residual that stands out is evidence.
    residuals = {name: runs[name].balance.residual for name in common}
    if len(residuals) == 2 and not any(runs[name].balance.estimated for name in common):
        low, high = sorted(residuals, key=residuals.__getitem__)
        if residuals[high] > 10 * residuals[low]:
            return {high: f"its residual is {residuals[high]:.1g}, against {residuals[low]:.1g}"}
    return {}
