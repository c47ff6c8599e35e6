"""Whether a measure is a fixed point of the flow, and whether it is a global minimiser."""

from dataclasses import dataclass

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf.geometry.laws import Line, uniform_directions
from wgf.geometry.measures import Atoms, Cells, Measure, cell_nodes, spread
from wgf.geometry.spaces import Cylinder, Euclidean, Space, Sphere
from wgf.potentials.base import Field, Potential, TrainedOuter, dot
from wgf.problems.problem import Problem, as_problem
from wgf.studies import search
from wgf.studies.stationary import long_run, settle


@dataclass(frozen=True)
class Certificate:
    """What `certify` found.

    Attributes
    ----------
    slope
        The mean of |grad(Psi + T log rho)|^2, which is the rate at which the energy falls.
    gap
        int Psi d(rho) - inf Psi; at T > 0, T times the relative entropy to exp(-Psi / T).
        If the energy is convex, it is at least the energy's excess over its minimum.
    rigorous
        Whether the energy is convex and the infimum was taken over a whole bounded line, up to
        the scan's resolution. Otherwise a verdict of minimiser rests on a search.
    basis
        The same, in words.
    correlation
        With trained outer weights, the residual's largest correlation with a unit neuron.
    """

    slope: float
    gap: float
    is_fixed_point: bool
    is_minimizer: bool
    rigorous: bool
    basis: str
    correlation: float | None = None

    def __str__(self) -> str:
        fixed = "A fixed point" if self.is_fixed_point else "Not a fixed point"
        best = "a global minimiser" if self.is_minimizer else "not a minimiser"
        extra = "" if self.correlation is None else f", correlation {self.correlation:.3g}"
        return (
            f"{fixed}, and {best} (slope {self.slope:.3g}, gap {self.gap:.3g}{extra}). {self.basis}"
        )


def certify(problem: Problem, measure: Measure, *, tolerance: float = 1e-6) -> Certificate:
    """Test whether `measure` is at rest, and whether anything has a lower energy.

    A minimiser's gap is below `tolerance` times the size of Psi, and a fixed point's slope is
    below a tenth of that.
    """
    problem, measure = as_problem(problem)._with(measure)
    tolerance = checks.number(tolerance, "tolerance", above=0)
    if problem.temperature and not isinstance(measure, Cells):
        raise ValueError(
            "At a positive temperature certify needs a density, since atoms have infinite energy. "
            "Use a measure from FiniteVolume, JKO or stationary."
        )
    sources, weights = measure._nodes()
    landscape = lambda x: problem._drive.field(sources, weights, x, values=True)
    candidates = _candidates(problem, measure)
    heights = landscape(candidates).values
    scale = problem._drive.constant + problem.temperature + np.median(heights - heights.min())
    allowed, slope, correlation = tolerance * scale + 1e-14, problem._slope(measure), None
    if isinstance(problem._potential, TrainedOuter):
        correlation, anywhere = _correlations(problem._potential, measure, candidates)
    if problem.temperature and isinstance(measure, Cells):
        gap, decisive = _hot_gap(problem, measure, landscape)
    elif correlation is not None and problem._decay is None:  # Psi is linear in a.
        gap = decisive = anywhere if anywhere <= allowed else np.inf
    else:
        lowest = _least(landscape, problem.space, candidates)
        gap = decisive = max(0.0, dot(weights, landscape(sources).values) - lowest)
    blur = 4 * problem._diffusion.resolution(measure) if isinstance(measure, Cells) else 0.0
    fixed, best = bool(slope <= allowed / 10 + blur), bool(decisive <= allowed)
    convex, bounded = _convex(problem._drive, candidates), problem.space._bounded_line
    if not convex:
        best = best and not _beaten(problem, measure, 100 * allowed)
        basis = (
            "U is not positive semidefinite, so the gap bounds nothing; a verdict of minimiser "
            "rests on a search among the end states of other starts."
        )
    elif bounded:
        basis = "Rigorous: U is positive semidefinite, and the infimum was found on a bounded line."
    else:
        basis = "The infimum rests on a search, so the true gap may be larger."
    return Certificate(slope, float(gap), fixed, best, bool(convex and bounded), basis, correlation)


def _candidates(problem: Problem, measure: Measure) -> Array:
    """Points across a bounded line; elsewhere near the measure, the start and the teacher."""
    space, start, rng = problem.space, problem._start, np.random.default_rng(0)
    if space._bounded_line:
        return np.linspace(*space._ends, 400)
    count, points = int(np.clip(2**20 // space._size, 4, 128)), measure._nodes()[0]
    own = points[rng.integers(len(points), size=count)]
    fresh = own if isinstance(start, Atoms) else start.draw(count, rng)
    noise = rng.standard_normal((2, *own.shape)) * (np.abs(own).mean() + spread(measure) or 1.0)
    around = space._retract(np.concatenate([own + noise[0] / 3, 3 * noise[1]]))
    return np.concatenate([own, fresh, around, problem._landmarks()])


def _least(landscape: search.Landscape, space: Space, candidates: Array) -> float:
    if space._bounded_line:
        return min(search.scan(landscape, *space._ends), landscape(candidates).values.min())
    return search.descend(landscape, space, candidates)


def _correlations(
    potential: TrainedOuter, measure: Measure, candidates: Array
) -> tuple[float, float]:
    """The largest |E[(f - y) activation(<w, x>)]| over unit w, and over every w."""
    (a, w), weights = potential.split(measure._nodes()[0]), measure._nodes()[1]
    space: Cylinder = potential.space

    def largest(base: Space, starts: Array) -> float:
        def signed(sign: float) -> search.Landscape:
            def landscape(x: Array) -> Field:
                _, values, gradient = potential.inner.field(w, weights * a, x, values=True)
                return Field(np.nan, sign * values, sign * gradient)

            return landscape

        return max(0.0, *(-_least(signed(sign), base, starts) for sign in (1, -1)))

    starts = potential.split(candidates)[1]
    if not isinstance(space.base, Euclidean):
        return (largest(space.base, starts),) * 2
    dim = space.base.dim
    if dim == 1:
        unit = float(
            np.abs(potential.inner.field(w, weights * a, np.array([-1.0, 1]), True).values).max()
        )
    else:
        nudged = starts + 1e-9 * uniform_directions(len(starts), dim, np.random.default_rng(0))
        unit = largest(Sphere(dim), Sphere(dim)._retract(nudged))
    # If no unit neuron correlates, one of another norm still may.
    return unit, max(unit, np.abs(potential.inner.field(w, weights * a, starts, True).values).max())


def _hot_gap(problem: Problem, cells: Cells, landscape: search.Landscape) -> tuple[float, float]:
    """The gap, and the gap without the part that is due to cells being flat."""
    diffusion, T, p = problem._diffusion, problem.temperature, problem.exponent
    low, high = problem.space._ends
    if not np.isfinite(high - low):
        low, high = cells.edges[[0, -1]] + np.ptp(cells.edges) * np.array([-5, 5])
    elif not np.isfinite(problem.space._walls[0]):  # One turn of the circle.
        low, high = cells.edges[0], cells.edges[0] + high
    edges, psi = np.union1d(np.linspace(low, high, 8001), cells.edges), problem._cell_psi(cells)
    nodes, shares = cell_nodes(edges)
    fine = landscape(nodes.ravel()).values.reshape(nodes.shape)
    owner = cells.edges.searchsorted(edges[:-1], "right")  # 0 and n + 1 are outside the cells.
    if p > 1:
        level = psi + T * p / (p - 1) * cells.density ** (p - 1)
        outside = fine[:, (owner == 0) | (owner > len(psi))]
        gap = dot(cells.masses, level) - min(level.min(), outside.min(initial=np.inf))
        return (max(gap, 0.0),) * 2
    logs = diffusion.log_volumes(edges) - fine / T
    gibbs = shares @ np.exp(logs - logs.max()) * np.diff(edges)
    gap = dot(cells.masses, psi) + diffusion.energy(cells) + T * (np.log(gibbs.sum()) + logs.max())
    coarse = np.bincount(owner, gibbs / gibbs.sum(), len(psi) + 2)[1:-1]
    held = cells.masses > 1e-14
    relative = dot(cells.masses[held], np.log(cells.masses[held] / (coarse[held] + 1e-300)))
    return max(gap, 0.0), T * relative


def _convex(potential: Potential, points: Array) -> bool:
    """Whether U is positive semidefinite on differences of measures, which makes F convex."""
    if potential.convex:
        return True
    matrix = potential.U(points, points)
    matrix -= matrix.mean(0)
    values = np.linalg.eigvalsh(matrix - matrix.mean(1, keepdims=True))
    return bool(values[0] >= -1e-10 * np.abs(values).max())


def _beaten(problem: Problem, measure: Measure, margin: float) -> bool:
    """Whether the flow from some other start ends at a lower energy."""
    rivals = [problem]
    if problem.space._size == 1:
        low, high = problem.space._ends
        if not np.isfinite(high - low):
            low, high = measure.expect(np.positive) + (3 * spread(measure) + 1) * np.array([-1, 1])
        cuts = np.linspace(low, high, 6)
        ramp = lambda a, b: Line(lambda x: np.clip((x - a) / (b - a), 0, 1), a, b)
        rivals += [problem._started_from(ramp(a, b)) for a, b in zip(cuts, cuts[1:])]
    for rival in rivals:
        try:
            end = settle(long_run(rival), 1e-3, most_calls=3000)[0]
        except SolverError as error:
            end = getattr(error, "measure", measure)
        if problem.energy(end) < problem.energy(measure) - margin:
            return True
    return False
