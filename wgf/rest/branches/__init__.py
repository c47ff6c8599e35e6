"""The resting densities of a family of problems: a bifurcation diagram."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.errors import AccuracyError, SolverError, warn
from wgf._base.threads import serial_blas
from wgf.flow.problem import Problem
from wgf.geometry.measures import Atoms
from wgf.geometry.mesh import roughness
from wgf.rest.branches.charts import ChartedEquations, ChartedFamily
from wgf.rest.branches.equations import Equations, Point
from wgf.rest.branches.family import Family, Flows
from wgf.rest.branches.result import Branches
from wgf.rest.branches.search import MOST_ARCS, Diagram
from wgf.rest.resolving import needed_counts

_MOST_CELLS = 100_000
#: The terms for each species, where there is no Gibbs map.
_MODES = 32, 64, 128


def branches(
    family: Callable[[float], Problem],
    span: tuple[float, float],
    *,
    cells: int | None = None,
    starts: int = 12,
) -> Branches:
    """The resting densities of a family of problems in one dimension, stable or not.

    Each branch is continued through its folds, and those that meet it are followed in turn. Others
    are sought from many starts, at nine values of the parameter and wherever the family turns back,
    and from near misses with the parameter set free. It finds a window of 1/1,000 of the span, but
    it is a search, and may miss a branch that no start comes near.

    Parameters
    ----------
    family
        Maps a number to a problem with diffusion. It must be smooth, and keep its space.
    span
        The two ends of the parameter's range, in either order.
    cells
        By default 2,400; 1,200 if U has a kink or the energy is not quadratic; and 600 under
        nonlinear diffusion; and more where V or a state is too narrow for those.
    starts
        How many are tried at each of those values.

    Raises
    ------
    AccuracyError
        If `cells` is left out and the most are too few, or if U has too fine a detail.
    """
    if not callable(family):
        raise TypeError(
            f"family must map a number to a problem, such as wgf.problems.double_well, but it is "
            f"{family!r}."
        )
    ends = checks.array(span, "span")
    if ends.shape != (2,) or ends[0] == ends[1]:
        raise ValueError(f"span must be two different numbers, but it is {span!r}.")
    (low, high), flows = sorted(ends.tolist()), Flows(family)
    starts, terms = checks.integer(starts, "starts", least=2), flows(low).energy.mean_field
    flows(high)
    if chosen := cells is None:
        cells = 2400 if terms.quadratic and not terms.pairwise else 1200
        cells = cells if flows(high).energy.internal.linear and flows(low).is_plain else 600
    most = 6000 if terms.pairwise or not flows(low).is_plain else _MOST_CELLS
    if not 32 <= (cells := checks.integer(cells, "cells")) <= most:
        raise ValueError(f"cells must be from 32 to {most:,} here, but it is {cells:,}.")
    with serial_blas(), np.errstate(all="ignore"):
        diagram = _on_a_wide_enough_grid(flows, low, high, cells, starts)
        while narrow := _too_narrow(diagram):
            fault, needed = narrow
            if not chosen:
                warn(f"With cells={cells}, {fault}. Raise cells, or narrow the span.")
                break
            if cells == most or needed > 4 * most:
                raise AccuracyError(
                    f"branches cannot vouch for its states: on {cells:,} cells, {fault}. Narrow "
                    "the span or the space, or give cells to take the diagram as it is."
                )
            diagram = _on_a_wide_enough_grid(flows, low, high, cells := min(needed, most), starts)
        for doubt in _doubts(diagram, chosen):
            warn(doubt)
    return Branches(diagram)


def _charted(flows: Flows, low: float, high: float, cells: int, starts: int) -> Diagram:
    """The series is lengthened until it holds the states."""
    if not (space := flows(low).space).is_bounded_line:
        raise ValueError(f"For this problem branches needs an Interval or a Circle, not {space}.")
    for modes in _MODES:
        edges, modes = np.linspace(*space.ends, cells + 1), min(modes, cells // 8 * 2)
        equations: Any = ChartedEquations(ChartedFamily(flows, low, high, edges, modes))
        diagram = Diagram(equations, starts)
        if diagram.arcs and max(map(equations.misplaced, _ends(diagram))) < 2e-3:
            return diagram
    raise AccuracyError(
        "branches cannot vouch for its states: they have a front, or are too sharp for a series of "
        f"{modes} terms. Narrow the span, or give each species some temperature."
    )


def _on_a_wide_enough_grid(
    flows: Flows, low: float, high: float, cells: int, starts: int
) -> Diagram:
    """On the whole line, the grid is widened until no state feels its ends."""
    if not (flow := flows(low)).is_plain:
        return _charted(flows, low, high, cells, starts)
    ends = np.array(flow.space.ends)
    if not (bounded := flow.space.is_bounded_line):
        start, rng = flow.start, np.random.default_rng(0)
        drawn = start.points if isinstance(start, Atoms) else start.draw(200, rng)
        ends = np.median(drawn) + 6 * max(drawn.std(), 1.0) * np.array([-1, 1])
    for _ in range(6):
        family = Family(flows, low, high, np.linspace(ends[0], ends[1], cells + 1))
        diagram = Diagram(Equations(family), starts)
        if not diagram.arcs:
            raise SolverError(
                "branches found no density at rest. There may be none, or the cells may be too "
                "wide for it. Try more cells, more starts, or a span with more diffusion."
            )
        if bounded or all(p.masses[[0, -1]].max() < 1e-9 * p.masses.max() for p in _ends(diagram)):
            return diagram
        ends = ends.mean() + np.ptp(ends) * np.array([-1, 1])
    raise SolverError(
        "On the whole line, some states of this family spread without limit. Use an Interval."
    )


def _ends(diagram: Diagram) -> list[Point]:
    """Of each arc, the two ends and the middle."""
    rows = [arc.rows[k] for arc in diagram.arcs for k in (0, len(arc.rows) // 2, -1)]
    return [diagram.equations.point(y) for y in rows]


def _too_narrow(diagram: Diagram) -> tuple[str, int] | None:
    """What the cells do not resolve, and how many would."""
    family = diagram.equations.family
    count = len(family.open)
    needed = max(needed_counts(member.flow, family.cells)[0] for member in family.members)
    if needed > count:
        return "V or U has a feature that is narrower than they are", int(needed)
    sharpness = lambda point: max(roughness(x).sum() for x in np.atleast_2d(point.masses))
    if (rough := sharpness(worst := max(_ends(diagram), key=sharpness)) / 0.03) > 1:
        return f"a state at {family.value(worst.share):.4g} is too narrow", int(
            2 * count * rough**0.5
        )
    return None


def _doubts(diagram: Diagram, vouched: bool) -> list[str]:
    equations, family, doubts = diagram.equations, diagram.equations.family, []
    points = _ends(diagram)
    for point in points:
        if (gap := equations.misplaced(point)) > 2e-3:
            doubts.append(
                f"A state at {family.value(point.share):.4g} has {100 * gap:.2g}% of its mass out "
                "of place, since U has finer detail than is kept. Narrow the space or the span."
            )
            if vouched and gap > 2e-2:  # Each piece is counted where it is, and where it belongs.
                raise AccuracyError(f"{doubts[0]} Or give cells to take the diagram as it is.")
            break
    if stops := sorted({f"{family.value(a.rows[-1][-1]):.5g}" for a in diagram.arcs if a.broken}):
        doubts.append(f"A branch could not be continued past {', '.join(stops)}, and ends there.")
    if len(diagram.arcs) >= MOST_ARCS:
        doubts.append(f"The search stopped at {MOST_ARCS} arcs. Narrow the span.")
    return doubts
