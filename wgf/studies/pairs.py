"""Whether two runs agree: within their error bars at every frame, and within fixed ceilings."""

from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.checks.error_bars.replicas import STANDARD_ERRORS
from wgf.files.record import Header
from wgf.geometry import symmetry
from wgf.geometry.grid import Grid
from wgf.geometry.laws import Line
from wgf.geometry.measures import Atoms, Measure, trusted_atoms, trusted_cells
from wgf.geometry.summaries import binned
from wgf.geometry.transport import distance
from wgf.runs.trajectory import Trajectory, job_of, record_of, span
from wgf.stepping.solver import Solver
from wgf.studies.dimension import allowance
from wgf.studies.same_problem import differences

#: The ceilings, as shares of the flow's extent and of its change in risk.
W2_SHARE, RISK_SHARE = 0.02, 0.01
#: Exact transport in several dimensions is costly, so it takes this many frames and atoms.
_MOST_FRAMES, _MOST_ATOMS = 6, 2000
#: A grid is summarised by this many atoms a side, and a sample beside one is binned.
_PIECES = 24
#: Hundreds of gaps are tested at once, so sampling error counts as five standard errors here.
_MANY_TESTS = 5 / STANDARD_ERRORS
#: Solvers cut the series of U in their own ways, which moves a quantity by this share at most.
_SERIES = 2e-8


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


class Tightest(NamedTuple):
    """The frame and the quantity whose gap is largest against the two runs' error bars."""

    quantity: str
    time: float
    gap: float
    tolerance: float

    def __str__(self) -> str:
        return f"{Check(self.gap, self.tolerance)} ({self.quantity}, t = {self.time:.3g})"


class Findings(NamedTuple):
    """What a pair of runs shows.

    Attributes
    ----------
    differ
        The quantities in which they contradict each other.
    blurred
        Those whose gap is above its ceiling, but within the error bars.
    settings
        How their problems differ.
    """

    ceilings: Pair
    tightest: Tightest | None
    differ: list[str]
    blurred: list[str]
    settings: list[str]

    @classmethod
    def from_plain(cls, ceilings: Any, tightest: Any, *lists: list[str]) -> "Findings":
        """From what JSON makes of it."""
        return cls(Pair(*(Check(*c) for c in ceilings)), tightest and Tightest(*tightest), *lists)


def examine(a: Trajectory, b: Trajectory) -> Findings:
    """Check two runs at the times that they share."""
    mine, theirs = _shared_frames(a, b)
    if (settings := differences(_header(a), _header(b))) and not _alike(_header(a), _header(b)):
        return Findings(Pair(*[Check(np.nan, np.nan)] * 3), None, [], [], settings)
    ceilings, distances = _ceilings(a, mine, b, theirs)
    extra = allowance(a, b), allowance(b, a)
    w2_check = Check(ceilings.w2.gap, ceilings.w2.tolerance + extra[0].w2 + extra[1].w2)
    ceilings = ceilings._replace(w2=w2_check)
    worst = _against_bars(a, mine, b, theirs, distances, [side.quantities for side in extra])
    differ = [name for name, found in worst.items() if found.gap > found.tolerance]
    blurred: list[str] = []
    for label, name, check in zip(
        ("W2", "risk", "dissipation"), ("W2", "risk", "energy"), ceilings
    ):
        if check.failed and label not in differ:
            (blurred if name in worst and name not in differ else differ).append(label)
    tightest = max(worst.values(), key=lambda t: t.gap / t.tolerance, default=None)
    return Findings(ceilings, tightest, differ, blurred, settings)


def _alike(a: Header, b: Header) -> bool:
    """Whether the measures of two runs have one space and the same species."""
    names = [list(header.problem.get("species", ())) for header in (a, b)]
    return a.space == b.space and names[0] == names[1]


def _shared_frames(a: Trajectory, b: Trajectory) -> tuple[Array, Array]:
    mine = theirs = np.arange(len(a.times))
    if not np.array_equal(a.times, b.times):
        times = a.times.astype("f4"), b.times.astype("f4")
        _, mine, theirs = np.intersect1d(*times, return_indices=True)
    if not len(mine) or not a.times[mine[-1]] > 0:
        raise ValueError(
            f"Two runs share no time after 0: they have {span(a)}, and {span(b)}. "
            "Solve them with the same times."
        )
    return mine, theirs


def _against_bars(
    a: Trajectory,
    mine: Array,
    b: Trajectory,
    theirs: Array,
    distances: Array,
    extra: list[dict[str, Array]],
) -> dict[str, Tightest]:
    """For each quantity that both runs have error bars for, its worst frame."""
    sides, shared = [], same_atoms(a, b)
    for record, rows, more in zip(map(record_of, (a, b)), (mine, theirs), extra):
        if (errors := record.errors) is None:
            return {}
        names, values = record.header.quantities, record.values
        bars = errors.total + np.nan_to_num(errors.sampling) * (-1 if shared else _MANY_TESTS - 1)
        bars[:, -1] = errors.total[:, -1]
        bars[:, :-1] += _SERIES * np.abs(np.nan_to_num(values, posinf=0)).max(0)
        for quantity, wider in more.items():
            bars[:, names.index(quantity)] += wider
        sides.append((dict(zip(names, values[rows].T)), dict(zip([*names, None], bars[rows].T))))
    (p, p_bars), (q, q_bars), worst = *sides, {}
    for name in (name for name in p_bars if name in q_bars):
        with np.errstate(invalid="ignore"):
            gaps = distances if name is None else np.abs(p[name] - q[name])
            allowed = p_bars[name] + q_bars[name] + (1e-7 if name is None else 1e-13)
            ratios = gaps / allowed
        if not np.isnan(ratios).all():
            k, label = int(np.nanargmax(ratios)), "W2" if name is None else name
            worst[label] = Tightest(label, *map(float, (a.times[mine[k]], gaps[k], allowed[k])))
    return worst


def _header(run: Trajectory) -> Header:
    return record_of(run).header


def is_sampled(run: Trajectory) -> bool:
    """Whether a run is random."""
    return _header(run).sampled


def same_atoms(a: Trajectory, b: Trajectory) -> bool:
    """Whether two runs move the same random atoms with no temperature, so that chance cancels."""
    headers = _header(a), _header(b)
    draws = [
        (h.solver.get("seed"), list(h.noise_key), h.space)
        + tuple(h.shapes.get(prefix + "points") for prefix, *_ in h.species)
        for h in headers
    ]
    problems = [own for h in headers for own in h.problem.get("species", {0: h.problem}).values()]
    cold = not any(problem.get("temperature") for problem in problems)
    return is_sampled(a) and is_sampled(b) and cold and draws[0] == draws[1]


def _part(measure: Measure, rows: slice) -> Measure:
    """Some of a sample's atoms, as a sample."""
    points, weights = (array[rows] for array in measure.nodes())
    even = np.ptp(weights) == 0
    weights = np.full(len(points), 1 / len(points)) if even else weights / weights.sum()
    return trusted_atoms(points, weights, measure.space)


def w2(a: Measure, b: Measure) -> float:
    """Quicker and coarser than `wgf.w2`, where one is a grid or both are large samples."""
    if a.coordinates == 2 and all(
        isinstance(m, Atoms) and len(m.weights) > _MOST_ATOMS for m in (a, b)
    ):
        a, b = (binned(m) for m in (a, b))  # type: ignore[arg-type]
    return distance(a, b, pieces=_PIECES)


def _grain(a: Measure, b: Measure, extent: float) -> float:
    """What a grid cannot resolve: one cell, and the spacing of a few atoms beside it."""
    grids = [m for m in (a, b) if isinstance(m, Grid)]
    if not grids:
        return 0.0
    cell = max(
        axis.width / np.sqrt(axis.mobility or 1) for grid in grids for axis in grid.mesh.axes
    )
    size = a.coordinates
    counts = [
        len(m.weights) for m in (a, b) if isinstance(m, Atoms) and len(m.weights) <= 2 * _MOST_ATOMS
    ]
    return float(
        min(cell, 0.05 * extent)
        + sum(5 * extent * (1 / n + 1 / _PIECES**2) ** (1 / size) for n in counts)
    )


def _comparable(
    run: Trajectory, index: Any, other: Trajectory, project: bool, species: int
) -> Measure:
    """A species' law in a frame: reduced if `project`, and thinned if transport needs it."""
    measure = run.measures[index].laws()[species][1]
    coordinate = _header(run).coordinate or _header(other).coordinate
    if project and coordinate and measure.coordinates > symmetry.size(coordinate):
        measure = symmetry.project(measure, coordinate, None)
    if (
        isinstance(measure, Atoms)
        and measure.coordinates == 2
        and len(measure.weights) > 2 * _MOST_ATOMS
        and not is_sampled(run)
    ):
        return binned(measure)
    thin = measure.coordinates > 1 and is_sampled(run) and _header(other).species[0][1] != Grid
    return _part(measure, slice(_MOST_ATOMS)) if thin else measure


def _sampling_distance(measure: Measure) -> float:
    """About how far a sample lies from its law: half the distance between its halves."""
    if (half := len(measure.nodes()[1]) // 2) < 1:
        return np.inf
    return w2(_part(measure, slice(0, 2 * half, 2)), _part(measure, slice(1, 2 * half, 2))) / 2


def _from_the_start(run: Trajectory, last: Measure) -> float:
    """How far a run on a line has come, which its frames do not show if none is at the start."""
    if (job := job_of(run)) is None or run.times[0] == job.flow.start_time or last.coordinates > 1:
        return 0.0
    start: Any = (job.flow.line or job.flow).start
    if isinstance(start, Line):
        start = trusted_cells(*start.graded_cells(100), last.space)
    return w2(start, last) if isinstance(start, Measure) and start.coordinates == 1 else 0.0


def _in_w2(
    a: Trajectory, mine: Array, b: Trajectory, theirs: Array, chance: list[int], species: int
) -> tuple[Array, float, bool]:
    """For one species: W2 at each frame or NaN, its ceiling, and whether that is on a line.

    The sides in `chance` are samples whose errors do not cancel.
    """
    project = bool(chance) or _header(a).space.size != _header(b).space.size
    frames = lambda k: (
        _comparable(a, mine[k], b, project, species),
        _comparable(b, theirs[k], a, project, species),
    )
    first, last = frames(0), frames(-1)
    flat = last[0].coordinates == 1
    some = np.unique(np.linspace(0, len(mine) - 1, _MOST_FRAMES).astype(int))
    cheap = flat and not (chance and last[0].space and last[0].space.period)
    distances, taken = np.full(len(mine), np.nan), np.arange(len(mine)) if cheap else some
    distances[taken] = [w2(*frames(k)) for k in taken]
    extent = max(
        *(m.spread() for m in first + last), w2(first[0], last[0]), _from_the_start(a, last[0])
    )
    # On a line the sampling distance itself varies a lot; in several dimensions it hardly does.
    strays = [max(_sampling_distance(frames(k)[side]) for k in some) for side in chance]
    allowed = (
        W2_SHARE * extent
        + _grain(*last, extent)
        + (3 if flat else 2) * float(np.linalg.norm(strays))
        + 1e-12
    )

    return distances, allowed, flat


def _ceilings(a: Trajectory, mine: Array, b: Trajectory, theirs: Array) -> tuple[Pair, Array]:
    """The three checks, and W2 on the line at each frame where it was taken."""
    kinds = (Solver.subclasses.get(_header(run).solver_name, Solver) for run in (a, b))
    quiet = same_atoms(a, b) and not any(kind.shares_noise for kind in kinds)
    chance = [] if quiet else [k for k in (0, 1) if is_sampled((a, b)[k])]
    shares = np.array([share for share, _ in a.measures[0].laws()])
    each = [_in_w2(a, mine, b, theirs, chance, k) for k in range(len(shares))]
    distances = np.sqrt(shares @ np.square([x[0] for x in each]))
    allowed = np.sqrt(shares @ np.array([x[1] for x in each]) ** 2)
    flat = each[0][2]
    risks = a.risk[mine], b.risk[theirs]
    noise = (
        sum(float(record_of((a, b)[side]).columns.risk_noise.max()) for side in chance)
        * STANDARD_ERRORS
    )
    change = max(
        np.ptp(risks[0]),
        np.ptp(risks[1]),
        *np.nan_to_num([a.balance.released[-1], b.balance.released[-1]], posinf=0),
    )
    risk = Check(
        float(np.abs(risks[0] - risks[1]).max()),
        float(RISK_SHARE * change + noise + 1e-4 * np.abs(risks[0]).max() + 1e-14),
    )
    cross = _cross(a, mine[-1], b, theirs[-1], 2 * noise)
    pair = Pair(Check(float(np.nanmax(distances)), float(allowed)), risk, cross)
    return pair, distances if flat else np.full(len(mine), np.nan)


def _cross(a: Trajectory, i: int, b: Trajectory, j: int, noise: float) -> Check:
    p, q = a.balance, b.balance
    if "unmeasured" in (p.status, q.status):
        return Check(np.nan, np.nan)
    gaps = [
        p.released[i] - q.speed[j],
        p.released[i] - q.slope[j],
        q.released[j] - p.speed[i],
        q.released[j] - p.slope[i],
    ]
    scale = max(
        abs(p.released[i]), abs(q.released[j]), p.slope[i], q.slope[j], p.floor, q.floor, 1e-300
    )
    return Check(
        float(np.abs(gaps).max() / scale), float(max(p.tolerance, q.tolerance) + noise / scale)
    )
