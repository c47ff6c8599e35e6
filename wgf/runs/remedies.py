"""The ways out that a message names. Each is for a solver that takes the problem."""

from wgf._base.doubts import Doubt
from wgf.problems.flow import Flow
from wgf.solvers.protocol import Solver, able

#: For a blind spot, the solvers that do not have it.
_SIGHTED = {
    Doubt.FEATURE: ("finite_volume",),
    Doubt.BARRIER: ("finite_volume",),
    Doubt.PINNED: ("jko", "particles"),
    Doubt.SPLIT_ATOM: ("finite_volume",),
    Doubt.SELECTION: ("finite_volume",),
    Doubt.TAILS: ("finite_volume", "jko"),
}


def with_remedies(doubts: Doubt, flow: Flow, solver: Solver) -> list[str]:
    """For each blind spot that a solver has met, its cause and the ways out."""
    return [" ".join(filter(None, _sentences(doubt, flow, solver))) for doubt in doubts]


def _sentences(doubt: Doubt, flow: Flow, solver: Solver) -> list[str]:
    if doubt is Doubt.SERIES and flow.rule is not None:
        return [flow.rule.advice]
    others = [name for name in _SIGHTED.get(doubt, ()) if name != solver.name]
    ways = able(flow, others)
    if doubt is Doubt.FEATURE and not flow.diffusive and solver.name != "particles":
        ways = able(flow, ["particles"]) + ways
    if "finite_volume" in others and not ways and flow.space.size <= 2 and not flow.network:
        bounded = "an Interval" if flow.space.size == 1 else "a Box"
        ways = [f"FiniteVolume, on {bounded} that holds the mass"] * (not flow.space.is_bounded)
    if doubt in Doubt.FEATURE | Doubt.PINNED and (cells := solver.settings().get("cells")):
        ways.append(f"many more cells than {cells}")
    return [*doubt.causes, f"Use {' or '.join(ways)}." if ways else ""]
