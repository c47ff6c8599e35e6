"""Wasserstein distances, optimal plans and geodesics. The only module that imports POT."""

from functools import partial
from typing import NamedTuple

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf.geometry import dual_norm, grid_distance, quantiles
from wgf.geometry.grid import Grid, rebinned
from wgf.geometry.measures import Atoms, Measure, as_measure, trusted_atoms, trusted_cells
from wgf.geometry.mesh import is_even
from wgf.geometry.mixture import as_state, between_species, over_species
from wgf.geometry.rectangles import Box
from wgf.geometry.space import Space, as_space
from wgf.geometry.spaces import Ball, Euclidean
from wgf.geometry.summaries import binned, summaries

#: A grid is summarised by this many atoms a side. A sample with more than their square is binned.
_PIECES = 45
#: Up to this gap in L1, the distance between two grids may be linearised.
_CLOSE = 0.6


class Plan(NamedTuple):
    """A sparse coupling: `masses` go from the atoms `rows` to the atoms `columns`."""

    rows: Array
    columns: Array
    masses: Array
    cost: float


def cost_matrix(space: Space, x: Array, y: Array) -> Array:
    """Squared distances, or a quick refusal if a plan on them cannot fit in memory."""
    what = f"Exact transport between {len(x):,} and {len(y):,} atoms"
    # The costs, their working copies and the plan make six matrices of float64.
    checks.require_memory(48.0 * len(x) * len(y), what, "Use a subsample.")
    return space.squared_distances(x, y)


def optimal_plan(cost: Array, a: Array, b: Array) -> Plan:
    """The exact plan between the weights `a` and `b`, by POT's network simplex.

    Its tolerance is relative to the largest cost, so tight clusters that are far apart mislead it.
    A plan that uses only tiny costs is therefore found again: by assignment for equal weights,
    and otherwise with the far pairs capped. If that uses no capped pair, it is optimal.
    """
    equal = len(a) == len(b) and np.ptp(a) == 0 and np.ptp(b) == 0
    cap = cost.max()
    plan = _network_simplex(cost, cap, a, b)
    if equal and (len(plan.rows) != len(a) or plan.cost < 1e-6 * cap):
        return assignment(cost, a)
    while not equal and 0 < (longest := cost[plan.rows, plan.columns].max()) < 1e-6 * cap:
        cap = 1e3 * longest
        better = _network_simplex(cost, cap, a, b)
        if cost[better.rows, better.columns].max() > cap:
            break
        plan = better
    return plan._replace(masses=a) if equal else plan


def assignment(cost: Array, weights: Array) -> Plan:
    """The exact plan between two sets of atoms that all have one weight."""
    from scipy.optimize import linear_sum_assignment

    reduced = cost - cost.min(0)
    rows, columns = linear_sum_assignment(reduced - reduced.min(1, keepdims=True))
    return Plan(rows, columns, weights, float(weights @ cost[rows, columns]))


def _finite(size: float) -> float:
    if not np.isfinite(size):
        raise ValueError("The squared distances between the atoms overflow. Rescale the points.")
    return size


def _network_simplex(cost: Array, cap: float, a: Array, b: Array) -> Plan:
    import ot

    capped = np.minimum(cost, cap) / (_finite(cap) or 1.0) * (len(a) + len(b))
    matrix, log = ot.emd(a, b * (a.sum() / b.sum()), capped, 2**31 - 1, log=True)
    if log["result_code"] != 1:
        raise SolverError(f"POT found no optimal plan ({log['warning']}). Check the weights.")
    rows, columns = np.nonzero(matrix > 1e-15)  # Less is round-off in the weights.
    masses = matrix[rows, columns]
    return Plan(rows, columns, masses, float(masses @ cost[rows, columns]))


def plan_between_labels(cost: Array, weights: Array) -> Plan:
    """`optimal_plan` between two positions of the same atoms, which may need no solver."""
    if (cost.min(1) == cost.diagonal()).all():  # Every atom goes to its nearest neighbour.
        each = np.arange(len(weights))
        return Plan(each, each, weights, float(weights @ cost.diagonal()))
    return optimal_plan(cost, weights, weights)


def entropic_step(
    masses: Array, cost: Array, epsilon: float, relaxation: float, reference: Array
) -> Array | None:
    """The second marginal rho of the plan from `masses` that minimises

        <cost, plan> + epsilon KL(plan | 1) + relaxation KL(rho | reference),

    by POT's Sinkhorn solver; or None if that does not converge. POT judges its scalings against
    the largest, so the cost and the reference should be such that all are near 1.
    """
    import ot

    with np.errstate(all="ignore"):
        plan = ot.unbalanced.sinkhorn_unbalanced(
            masses,
            reference,
            cost,
            epsilon,
            (np.inf, relaxation),
            c=np.ones(cost.shape),
            stopThr=1e-9,
            numItermax=5000,
        )
    return plan.sum(0) if np.abs(plan.sum(1) - masses).sum() < 1e-7 else None


def step_costs(before: Array, after: Array, masses: Array) -> Array:
    """W2^2 between cells of the same masses, for each row of edges in `before` and `after`.

    Two Gauss points in each cell make POT's distance between atoms exact for the cells.
    """
    import ot

    def points(edges: Array) -> Array:
        centre, half = (edges[:, 1:] + edges[:, :-1]) / 2, np.diff(edges) / np.sqrt(12)
        return np.stack([centre - half, centre + half], axis=2).reshape(len(edges), -1).T

    weights = np.repeat(masses / 2, 2)
    return ot.wasserstein_1d(points(before), points(after), weights, weights, 2, require_sort=False)


def _is_flat(space: Space) -> bool:
    """Whether its distances are Euclidean."""
    return isinstance(space, Ball | Box | Euclidean) or (space.size == 1 and not space.period)


def _common_space(a: Measure, b: Measure, space: Space | None) -> tuple[Measure, Measure, Space]:
    sizes = as_measure(a, "a").coordinates, as_measure(b, "b").coordinates
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"The measures have {sizes[0]} and {sizes[1]} coordinates. Carry the full-space one "
            "to the reduced coordinate with problem.project(measure)."
        )
    if space is None:
        own = {m.space for m in (a, b) if m.space is not None}
        if len(own) > 1 and not all(map(_is_flat, own)):
            raise ValueError(f"The measures lie on {a.space} and {b.space}. Choose with space=.")
        space = own.pop() if len(own) == 1 else Euclidean(sizes[0])
    space = as_space(space)
    return a.on(space), b.on(space), space


def _plan_between(a: Measure, b: Measure, space: Space) -> Plan:
    (x, p), (y, q) = a.nodes(), b.nodes()
    # A shift changes no plan, and POT is several times as fast without it.
    shift = q @ y - p @ x if _is_flat(space) else np.zeros(space.size)
    cost = cost_matrix(space, x, y - shift if _is_flat(space) else y)
    plan = plan_between_labels(cost, p) if np.array_equal(p, q) else optimal_plan(cost, p, q)
    return plan._replace(cost=plan.cost + float(shift @ shift))


def _as_atoms(a: Measure, b: Measure, pieces: int) -> tuple[Measure, Measure, float]:
    """The measures with any grid summarised, and the squared distance that this hides."""
    if not (isinstance(a, Grid) or isinstance(b, Grid)):
        return a, b, 0.0
    large = lambda m: isinstance(m, Atoms) and len(m.weights) > _PIECES**2
    a, b = (binned(m) if large(m) else m for m in (a, b))  # type: ignore[arg-type]
    if isinstance(a, Grid) and isinstance(b, Grid):
        first, second = summaries([a, b], pieces)
        return first, second, 0.0
    grid = a if isinstance(a, Grid) else b
    assert isinstance(grid, Grid) and grid.space is not None
    (atoms,), mobility = summaries([grid], pieces), grid.space.positive_mobility
    squares = [grid.marginal(k).expect(np.square) for k in range(grid.coordinates)]
    hidden = max(float(np.sum((squares - atoms.weights @ atoms.points**2) / mobility)), 0.0)
    return (atoms, b, hidden) if grid is a else (a, atoms, hidden)


def distance(a: Measure, b: Measure, space: Space | None = None, pieces: int = _PIECES) -> float:
    """`w2`, but quick and rough between two grids, which are summarised by atoms."""
    return over_species(partial(_distance, space=space, pieces=pieces), a, b)


def _distance(a: Measure, b: Measure, space: Space | None, pieces: int = _PIECES) -> float:
    a, b, space = _common_space(a, b, space)
    if space.size == 1:
        return float(np.sqrt(quantiles.squared_length(quantiles.couple(a, b, space.period))))
    first, second, hidden = _as_atoms(a, b, pieces)
    square = _plan_between(first, second, space).cost + hidden
    if isinstance(a, Grid) and isinstance(b, Grid):
        # Atoms overstate a motion that is shorter than their spacing, and the linearised distance
        # one that crosses a gap.
        square = min(square, _linearised(a, b))
    return float(np.sqrt(max(square, 0.0)))


def _linearised(a: Grid, b: Grid) -> float:
    """The squared distance on the finer of two close grids, or inf if that cannot tell it."""
    coarse, fine = sorted((a, b), key=lambda grid: grid.masses.size)
    if not is_even(fine.edges) or min(fine.masses.shape) < 16:
        return np.inf
    masses = rebinned(coarse, fine.edges)
    if masses.sum() < 1 - 1e-9 or np.abs(masses - fine.masses).sum() > _CLOSE:
        return np.inf
    return dual_norm.squared_distance(fine.with_masses(masses), fine)


def w2(a: Measure, b: Measure, space: Space | None = None) -> float:
    """The Wasserstein-2 distance (not its square) between two measures.

    It uses `space`, or else the measures' own, or else the flat one. In one dimension it costs a
    sort; otherwise it solves a transport problem on a matrix of all pairs. Both are exact.

    Between two grids in the plane it is the distance between densities that are constant on the
    cells. That is good to a relative 1e-3 if they are smooth, and to 2% for any. Between a grid and
    atoms, the grid is summarised by 2,000 atoms, so a distance as short as their spacing is
    overstated.

    Measures of any mass are compared as laws. With species, it is the root mean square of their
    distances, weighted by their masses.

    Raises
    ------
    AccuracyError
        If two large grids differ mostly in detail as fine as their cells.
    """
    return over_species(partial(_w2, space=space), as_state(a, "a"), as_state(b, "b"))


def _w2(a: Measure, b: Measure, space: Space | None) -> float:
    a, b, space = _common_space(a, b, space)
    if isinstance(a, Grid) and isinstance(b, Grid):
        if a.coordinates > 2:
            raise ValueError(
                f"w2 takes two grids in the plane, but these have {a.coordinates} dimensions. "
                "Compare their marginals, which bound it from below."
            )
        return float(np.sqrt(max(grid_distance.squared_distance(a, b, space), 0.0)))
    with np.errstate(over="ignore", invalid="ignore"):
        return _finite(_distance(a, b, space))


def interpolate(a: Measure, b: Measure, fraction: float, space: Space | None = None) -> Measure:
    """The measure at `fraction` of the way along the Wasserstein geodesic from `a` to `b`.

    Two sets of atoms give atoms. If either measure is made of `Cells`, so is the result. A `Grid`
    gives the 2,000 atoms or so that stand in for it.
    """
    s = checks.number(fraction, "fraction", least=0)
    if s > 1:
        raise ValueError(f"fraction must lie between 0 and 1, but it is {s:g}.")
    on_the_way = partial(_interpolated, s=s, space=space)
    return between_species(on_the_way, as_state(a, "a"), as_state(b, "b"))


def _interpolated(a: Measure, b: Measure, s: float, space: Space | None) -> Measure:
    a, b, space = _common_space(a, b, space)
    if space.size > 1:
        a, b, _ = _as_atoms(a, b, _PIECES)
        plan = _plan_between(a, b, space)
        x, y = a.nodes()[0][plan.rows], b.nodes()[0][plan.columns]
        return trusted_atoms(space.exp(x, s * space.log(x, y)), plan.masses, space)
    pieces = quantiles.couple(a, b, space.period)
    ends = space.retract((1 - s) * pieces[:, 1:3] + s * pieces[:, 3:5])
    if isinstance(a, Atoms) and isinstance(b, Atoms):
        real = pieces[:, 0] > 1e-14
        return trusted_atoms(space.wrap(ends[real, 0]), pieces[real, 0], space)
    # Between two pieces lies a cell without mass, which is dropped if it has no width either.
    edges = np.maximum.accumulate(ends.ravel())
    masses = np.column_stack([pieces[:, 0], np.zeros(len(pieces))]).ravel()[:-1]
    keep = (masses > 0) | (np.diff(edges) > 1e-13 * np.abs(edges).max())
    return trusted_cells(np.append(edges[:-1][keep], edges[-1]), masses[keep], space)
