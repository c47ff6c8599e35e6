"""A Wasserstein gradient flow, before any discretisation."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import SolverError
from wgf.geometry import symmetry
from wgf.geometry.laws import Line, Start
from wgf.geometry.measures import Atoms, Cells, Measure, cell_nodes, coordinates, on_space
from wgf.geometry.spaces import Space, as_space, space_to_json
from wgf.geometry.starts import as_start, describe
from wgf.potentials.base import OneBody, Potential, Sum, dot
from wgf.potentials.user import user_potential
from wgf.problems.diffusion import Diffusion
from wgf.problems.observables import Observable, as_observables, standard_observables


class Problem:
    """The gradient flow of F = int V + (1/2) iint U + T int rho log rho.

    Parameters
    ----------
    V, U
        ``V(x)`` and a symmetric ``U(x, y)``, or None for zero. They take numbers on a
        one-dimensional space, and vectors otherwise.
    space
        An `Interval`, `Circle`, `Euclidean` or `Sphere`.
    initial
        A frozen ``scipy.stats`` law, a density function (of any total), or a measure.
    temperature
        T, at least 0.
    exponent
        With p > 1, the last term becomes T int rho^p / (p - 1).
    grad_V, grad_U
        Optional gradients (of U, in its first argument). They are checked against V and U.
    observables
        Names, and functions of an array of points. A run records the mean of each.
    """

    #: The coordinate that `project` maps full-space points to.
    _coordinate: str | None = None
    #: The exact solution at a time, where one is known.
    _exact: Callable[[float], Line] | None = None
    #: The default number of atoms in several dimensions.
    _width = 1000

    def __init__(
        self,
        V: Callable[..., Any] | None = None,
        U: Callable[..., Any] | None = None,
        *,
        space: Space,
        initial: Any,
        temperature: float = 0.0,
        exponent: float = 1.0,
        grad_V: Callable[..., Any] | None = None,
        grad_U: Callable[..., Any] | None = None,
        observables: Mapping[str, Callable[[Array], Any]] | None = None,
    ) -> None:
        diffusion = Diffusion(
            checks.number(temperature, "temperature", least=0),
            checks.number(exponent, "exponent", least=1),
        )
        start = as_start(initial, as_space(space))
        potential = user_potential(V, U, grad_V, grad_U, space, probe_points(space, start))
        recorded = standard_observables(space) | as_observables(observables)
        self._assemble(space, potential, start, diffusion, {"name": "Problem"}, recorded)
        self._width = 200 if potential.pairwise else 1000

    def _assemble(
        self,
        space: Space,
        potential: Potential,
        start: Start,
        diffusion: Diffusion,
        recipe: dict[str, Any],
        observables: dict[str, Observable],
        decay: OneBody | None = None,
    ) -> None:
        """`potential` makes the risk. With the weight `decay` added, it drives the flow."""
        self._space, self._potential, self._start = space, potential, start
        self._diffusion, self._recipe, self._observables = diffusion, recipe, observables
        self._decay = decay
        self._drive = potential if decay is None else Sum([potential, decay])

    @property
    def space(self) -> Space:
        """Where the points live."""
        return self._space

    @property
    def temperature(self) -> float:
        """T, the weight of the entropy."""
        return self._diffusion.temperature

    @property
    def exponent(self) -> float:
        """1 for linear diffusion, and p for the porous-medium kind."""
        return self._diffusion.exponent

    def __repr__(self) -> str:
        return f"<{self._recipe['name']} on {self.space} at temperature {self.temperature:g}>"

    def V(self, points: ArrayLike) -> Array:
        """The one-body potential at each point, shape (n,)."""
        return self._potential.V(self.space._points(points))

    def U(self, points: ArrayLike, others: ArrayLike) -> Array:
        """The two-body potential between each point and each of the others, shape (n, m)."""
        x, y = self.space._points(points), self.space._points(others, "others")
        what = f"U between {len(x):,} and {len(y):,} points"
        checks.require_memory(8.0 * len(x) * len(y), what, "problem.potential needs no matrix.")
        return self._potential.U(x, y)

    def risk(self, measure: Measure) -> float:
        """R = constant + int V + (1/2) iint U, with the diagonal included for atoms."""
        problem, measure = self._with(measure)
        potential = problem._potential
        return float(_finite(potential.constant + potential.field(*measure._nodes()).energy))

    def energy(self, measure: Measure) -> float:
        """F: the risk, plus weight decay and the temperature's term.

        Atoms have no density, so at a positive temperature their energy is infinite.
        """
        problem, measure = self._with(measure)
        energy = problem.risk(measure) + problem._penalty(*measure._nodes())
        if isinstance(measure, Cells):
            return energy + problem._diffusion.energy(measure)
        return np.inf if problem.temperature else energy

    def potential(self, points: ArrayLike, measure: Measure) -> Array:
        """Psi = V + int U(., y) measure(dy) at each point, with weight decay if there is any."""
        problem, measure = self._with(measure)
        x = problem.space._points(points)
        return _finite(problem._drive.field(*measure._nodes(), x, values=True).values)

    def velocity(self, atoms: Atoms) -> Array:
        """Minus the gradient of Psi at each atom, in the points' shape; tangent on a sphere."""
        problem, measure = self._with(atoms)
        if not isinstance(measure, Atoms):
            raise TypeError("velocity needs wgf.Atoms. For cells, use wgf.Atoms(centers, masses).")
        x, space = measure.points, problem.space
        gradient = problem._drive.gradient(x, measure.weights)
        gradient *= -space._mobility
        return _finite(space._tangent(x, gradient))

    def reduced(self) -> "Problem":
        """The exact one-dimensional problem, or an error that says why there is none."""
        if (reduction := self._reduction) is None:
            raise ValueError(f"This problem has no one-dimensional reduction: {self._obstacle()}")
        return reduction

    def project(self, measure: Measure) -> Measure:
        """Carry a full-space measure to the reduced coordinate."""
        target = self.reduced().space if self._coordinate is None else self._target
        if self._coordinate is None or coordinates(measure) == target._size:
            return on_space(measure, target)
        if coordinates(measure) != self._full_size:
            raise ValueError(
                f"The measure has {coordinates(measure)} coordinates, but a point of the full "
                f"problem has {self._full_size}."
            )
        return symmetry.project(measure, self._coordinate, target)

    def exact(self, time: float, edges: ArrayLike | None = None) -> Cells:
        """The exact solution, as its masses between `edges` (by default, in 20,000 cells)."""
        if self._exact is None:
            raise ValueError(
                "No exact solution is known for this problem. wgf.problems.gaussian and "
                "wgf.problems.porous_medium have one."
            )
        law = self._exact(checks.number(time, "time", least=0))
        if edges is None:
            return Cells(*law.graded_cells(20_000), self.space)
        return Cells(edges, law.masses(checks.array(edges, "edges")), self.space)

    # What solvers and studies ask of a problem.

    @property
    def _reduction(self) -> "Problem | None":
        return self if self.space._size == 1 else None

    def _obstacle(self) -> str:
        return f"it lives on {self.space}, with no known symmetry. Use Particles or JKO."

    @property
    def _target(self) -> Space:
        return self.space

    @property
    def _full_size(self) -> float:
        return self.space._size

    def _with(self, measure: Measure) -> "tuple[Problem, Measure]":
        """This problem, or its reduction if the measure lives there; and the checked measure."""
        problem: Problem = self
        if coordinates(measure) == 1 and self.space._size > 1:
            problem = self._reduction or self
        return problem, on_space(measure, problem.space)

    def _started_from(self, start: Start) -> "Problem":
        """The same flow from another start."""
        other = copy.copy(self)
        other._start, other._exact = start, None
        for cached in ("_settings", "_reduction"):
            other.__dict__.pop(cached, None)
        return other

    def _penalty(self, points: Array, weights: Array) -> float:
        return 0.0 if self._decay is None else dot(weights, self._decay.V(points))

    def _cell_psi(self, cells: Cells) -> Array:
        """The mean of Psi over each cell."""
        shares = cell_nodes(cells.edges)[1]
        return shares @ self._drive.field(*cells._nodes(), values=True).values.reshape(
            len(shares), -1
        )

    def _slope(self, measure: Measure) -> float:
        """The integral of |grad(Psi + T log rho)|^2. At T > 0 the measure must be cells."""
        if self.temperature and isinstance(measure, Cells):
            return self._diffusion.slope(measure, self._cell_psi(measure))
        x, weights = measure._nodes()
        velocity = self.space._velocity(x, self._drive.field(x, weights).gradient)
        return dot(weights, self.space._squares(velocity))

    def _landmarks(self) -> Array:
        """Points where Psi is likely to be least."""
        return np.empty((0,) if self.space._size == 1 else (0, self.space._size))

    def _inspect(self, measure: Measure) -> str | None:
        """A warning about a frame, if the problem itself has one."""
        return None

    @cached_property
    def _settings(self) -> dict[str, Any]:
        """What a file records. Values of V and U stand in for users' code."""
        settings = self._recipe | {
            "space": space_to_json(self.space),
            "temperature": self.temperature,
            "exponent": self.exponent,
            "initial": describe(self._start),
        }
        if self._recipe["name"] == "Problem":
            x = probe_points(self.space, self._start)
            for name, values in (("V", self.V(x)), ("U", self.U(x, x[:1])[:, 0])):
                settings[name] = [float(f"{v:.10g}") for v in values]
        return settings


def probe_points(space: Space, start: Start) -> Array:
    """A few distinct points: across a bounded line, and around the start otherwise."""
    rng, count = np.random.default_rng(0), 12
    if space._bounded_line:
        low, high = space._ends
        return low + (high - low) * (rng.permutation(count) + rng.uniform(0.1, 0.9, count)) / count
    if isinstance(start, Atoms):
        x = start.points[rng.integers(len(start.points), size=count)]
        return space._retract(x + 0.1 * (np.abs(x).mean() or 1.0) * rng.standard_normal(x.shape))
    return start.draw(count, rng)


def _finite(values: Any) -> Any:
    if not np.isfinite(np.sum(values)):
        raise SolverError("V or U is not finite at these points. Check them there, or rescale.")
    return values


def as_problem(problem: Any) -> Problem:
    """Check a user's `problem` argument."""
    if not isinstance(problem, Problem):
        raise TypeError(
            f"problem must be a wgf.Problem or come from wgf.problems, but it is {problem!r}."
        )
    return problem
