"""A Wasserstein gradient flow, before any discretisation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.freezing import frozen
from wgf._base.functions import ByValue
from wgf._base.schedule import as_breaks
from wgf.flow.description import describe
from wgf.flow.energy import Energy
from wgf.flow.flow import Flow
from wgf.flow.internal_energy import InternalEnergy
from wgf.flow.metric import Metric
from wgf.flow.mobility import Mobility
from wgf.flow.observables import as_observables, standard_observables
from wgf.flow.possible import require_possible
from wgf.flow.rings import reduction_of, start_and_rings
from wgf.geometry.measures import Atoms, Cells, Measure
from wgf.geometry.space import Space, as_space
from wgf.geometry.starts import mass_of
from wgf.terms import probing
from wgf.terms.driven import Driven
from wgf.terms.functional import Functional, Sum
from wgf.terms.interaction import two_body
from wgf.terms.internal import DensityTable
from wgf.terms.local import Stiffness
from wgf.terms.potential import as_potential, one_body
from wgf.terms.term import Term, as_terms, bind
from wgf.terms.weighted import Weighted, weighted


class Problem:
    """The gradient flow of F = int V + (1/2) iint U + T int rho log rho + other terms.

    With phi the first variation of F and alpha = `birth_death`, the flow is

        d(rho)/dt = div(rho grad phi) - alpha rho (phi - int phi d(rho)).

    If F depends on time, the methods give it at t = 0, and `at` gives the problem at another time.

    Parameters
    ----------
    V, U
        ``V(x)`` and a symmetric ``U(x, y)``, or None for zero. They take numbers on a
        one-dimensional space, and vectors otherwise. On a bounded space V may be an array, as in
        `wgf.terms.Potential`. Every function keeps the variables that it reads as they are now.
    space
        An `Interval`, `Circle`, `Box`, `Torus`, `Euclidean`, `Ball` or `Sphere`.
    initial
        A frozen ``scipy.stats`` law, a density function (of any total), or a measure.
    temperature
        T, at least 0: a number, or a function of time.
    exponent
        With p other than 1, the temperature's term becomes T int rho^p / (p - 1): porous-medium
        diffusion above 1, and fast diffusion between 0 and 1.
    grad_V, grad_U
        Optional gradients (of U, in its first argument). They are checked against V and U.
    observables
        Names, and functions of an array of points. A run records the mean of each.
    terms
        More terms of the energy, from `wgf.terms`.
    birth_death
        alpha, at least 0. If it is positive, the metric is Wasserstein-Fisher-Rao.
    breaks
        Times at which the temperature or a driven term may jump. Steps land on them, and on those
        of each `Driven`.
    mass
        The integral of rho. ``"initial"`` takes that of the start.
    mobility
        m(rho) on arrays, which takes the place of rho in div(rho grad phi). The density stays
        where m is not negative.
    """

    def __init__(
        self,
        V: Callable[..., Any] | ArrayLike | None = None,
        U: Callable[..., Any] | None = None,
        *,
        space: Space,
        initial: Any,
        temperature: float | Callable[[float], float] = 0.0,
        exponent: float = 1.0,
        grad_V: Callable[..., Any] | None = None,
        grad_U: Callable[..., Any] | None = None,
        observables: Mapping[str, Callable[[Array], Any]] | None = None,
        terms: Sequence[Term] = (),
        birth_death: float = 0.0,
        breaks: ArrayLike = (),
        mass: float | str = 1.0,
        mobility: Callable[[Array], Any] | None = None,
    ) -> None:
        entropy, metric = InternalEnergy.of(temperature), Metric.of(birth_death)
        exponent = checks.number(exponent, "exponent", above=0)
        terms = as_terms(terms)
        jumps = [time for term in terms if isinstance(term, Driven) for time in term.breaks]
        initial = frozen(initial) if callable(initial) else initial
        start, rings = start_and_rings(initial, as_space(space))
        if isinstance(mass, str) and checks.choice(mass, "mass", ["initial"]):
            mass = mass_of(initial, start, space)
        mass, probes = checks.number(mass, "mass", above=0), probing.probe_points(space, start)
        own, added = _V_and_U(V, U, grad_V, grad_U, space, probes), bind(terms, space, probes)
        named = [*(("U", term) for term in own), *added]
        risk = [_at_mass(*pair, mass, probes) for pair in named if isinstance(pair[1], Functional)]
        internal = _internal(replace(entropy, exponent=exponent), [term for _, term in added])
        energy, recorded = Energy(Sum(risk), internal.of_the_law(mass)), as_observables(observables)
        functions = {name: frozen(function) for name, function in (observables or {}).items()}
        self._flow = Flow(
            space,
            energy,
            metric if mobility is None else replace(metric, mobility=Mobility(mobility, mass)),
            start,
            reduction_of(space, energy, rings, functions),
            recipe=_recipe(Sum(own), added, probes),
            observables=standard_observables(space) | recorded,
            breaks=as_breaks([*as_breaks(breaks), *jumps]),
        )
        require_possible(self._flow)

    @property
    def mass(self) -> float:
        """The integral of rho."""
        return sum(member.mass for member in self._flow.members)

    @property
    def space(self) -> Space:
        """Where the points live."""
        return self._flow.space

    @property
    def temperature(self) -> Any:
        """T, the weight of the entropy: a number, or the function of time that was given."""
        internal = self._flow.energy.internal
        return internal.schedule.function if internal.schedule else internal.given_temperature

    @property
    def exponent(self) -> float:
        """1 for linear diffusion, and p for the nonlinear kinds."""
        return self._flow.energy.internal.exponent

    @property
    def birth_death(self) -> float:
        """The rate of birth and death."""
        return self._flow.birth_death

    def __repr__(self) -> str:
        return f"<{describe(self._flow.settings, self.space)}>"

    def __getstate__(self) -> dict[str, Any]:
        """A flow holds functions that have no name, which plain pickle cannot take."""
        state = {name: value for name, value in vars(self).items() if name != "_reduced"}
        return state | {"_flow": ByValue(self._flow)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        flow = state["_flow"]
        vars(self).update(state, _flow=flow.value if isinstance(flow, ByValue) else flow)

    def at(self, time: float) -> "Problem":
        """The problem whose energy is, for all time, what this one's is at `time`."""
        time, flow = checks.number(time, "time"), self._flow
        return from_flow(flow.frozen(time), type(self)) if flow.driven else self

    def V(self, points: ArrayLike) -> Array:
        """The one-body potential at each point, shape (n,), with that of every term."""
        return self._flow.energy.risk_terms.V(self.space.checked(points))

    def U(self, points: ArrayLike, others: ArrayLike) -> Array:
        """The two-body potential between each point and each of the others, shape (n, m)."""
        x, y = self.space.checked(points), self.space.checked(others, "others")
        what = f"U between {len(x):,} and {len(y):,} points"
        checks.require_memory(8.0 * len(x) * len(y), what, "problem.potential needs no matrix.")
        return self._flow.energy.risk_terms.U(x, y) / self.mass

    def _holding(self, measure: Measure) -> tuple[Flow, Measure]:
        """The flow that a measure belongs to, with as many nodes or terms as that needs."""
        flow, measure = self._flow.holding(measure)
        if flow.rule and (rule := flow.rule.enough_for(measure)) is not flow.rule:
            flow = flow.with_rule(rule)
        return flow, measure

    def risk(self, measure: Measure) -> float:
        """The energy without weight decay and internal terms. An atom interacts with itself too.

        Where a network descends a mean over draws, this is the mean over other draws.
        """
        flow, measure = self._holding(measure)
        held_out = flow.rule.held_out(measure) if flow.rule else None
        return flow.mass * flow.energy.risk(measure) if held_out is None else held_out

    def energy(self, measure: Measure) -> float:
        """F: the risk, plus weight decay, the temperature's term and any other internal one.

        Atoms have no density, so with an internal term their energy is infinite.
        """
        flow, measure = self._holding(measure)
        return flow.mass * flow.energy.value(measure) + flow.level(0.0)

    def potential(self, points: ArrayLike, measure: Measure) -> Array:
        """Psi at each point: the first variation of the risk and weight decay."""
        flow, measure = self._holding(measure)
        return flow.energy.psi(flow.space.checked(points), measure)

    def velocity(self, atoms: Atoms) -> Array:
        """Minus the gradient of Psi at each atom, in the points' shape; tangent on a sphere."""
        flow, measure = self._holding(atoms)
        if not isinstance(measure, Atoms):
            raise TypeError("velocity needs wgf.Atoms. For cells, use wgf.Atoms(centers, masses).")
        gradient = flow.energy.mean_field.gradient(measure.points, measure.weights)
        gradient *= -flow.space.mobility
        return flow.energy.finite(flow.space.tangent(measure.points, gradient))

    def reduced(self) -> "Problem":
        """The exact one-dimensional problem, or an error that says why there is none."""
        return self if self._flow.require_line() is self._flow else self._reduced

    @property
    def _kind_of_reduction(self) -> "type[Problem]":
        return Problem

    @cached_property
    def _reduced(self) -> "Problem":
        return from_flow(self._flow.require_line(), self._kind_of_reduction)

    def project(self, measure: Measure) -> Measure:
        """Carry a full-space measure to the reduced coordinate."""
        return self._flow.project(measure)

    def exact(self, time: float, edges: ArrayLike | None = None) -> Cells:
        """The exact solution, as its masses between `edges` (by default, in 20,000 cells)."""
        if self._flow.exact is None:
            raise ValueError(
                "No exact solution is known for this problem. wgf.problems.gaussian and "
                "wgf.problems.porous_medium have one."
            )
        law = self._flow.exact(checks.number(time, "time", least=0))
        if edges is None:
            return Cells(*law.graded_cells(20_000), self.space)
        return Cells(edges, law.masses(checks.array(edges, "edges")), self.space)


Kind = TypeVar("Kind", bound=Problem)


def from_flow(flow: Flow, kind: type[Kind]) -> Kind:
    """The problem that presents a flow."""
    problem = kind.__new__(kind)
    problem._flow = flow
    return problem


def as_flow(problem: Any) -> Flow:
    """Check a user's `problem` argument, and give its flow."""
    if not isinstance(problem, Problem):
        raise TypeError(
            f"problem must be a wgf.Problem or come from wgf.problems, but it is {problem!r}."
        )
    return problem._flow


def _at_mass(name: str, term: Any, mass: float, probes: Array) -> Functional:
    if isinstance(scaled := weighted(term, mass), Weighted) and not scaled.quadratic:
        scaled.require_consistent(name, probes)
    return scaled


def _internal(entropy: InternalEnergy, terms: list[Any]) -> InternalEnergy:
    """With those of the terms that need a density."""
    tables = tuple(term for term in terms if isinstance(term, DensityTable))
    stiffness = sum(term.strength for term in terms if isinstance(term, Stiffness))
    for table in () if stiffness else tables:
        table.require_convex()
    cap = min((term for term in terms if isinstance(term, float)), default=np.inf)
    return replace(entropy, tables=tables, cap=cap, stiffness=stiffness)


def _V_and_U(
    V: Any, U: Any, grad_V: Any, grad_U: Any, space: Space, probes: Array
) -> list[Functional]:
    terms: list[Functional] = []
    V = None if V is None else as_potential(V)
    probing.require_function("U", U, optional=True)
    for name, function, gradient, build in (("V", V, grad_V, one_body), ("U", U, grad_U, two_body)):
        probing.require_function(f"grad_{name}", gradient, optional=True)
        if function is not None:
            terms.append(build(function, gradient, space, probes, f"grad_{name}"))
        elif gradient is not None:
            raise ValueError(f"grad_{name} is given without {name}. The energy needs {name} too.")
    return terms


def _recipe(own: Functional, added: list[tuple[str, Any]], probes: Array) -> dict[str, Any]:
    """Values at the probes stand in for users' code, in a file."""
    rounded = lambda values: [float(f"{v:.10g}") for v in np.minimum(values, 1e300)]
    weights = np.full(len(probes), 1 / len(probes))

    def values(term: Functional | DensityTable | Stiffness | float) -> Array:
        if isinstance(term, float | Stiffness):
            return np.ravel(term)
        if isinstance(term, DensityTable):
            return term(np.geomspace(1e-3, 1e3, len(probes))).chemical_potential
        return term.field(probes, weights, values=True).values

    recipe = {"V": rounded(own.V(probes)), "U": rounded(own.U(probes, probes[:1])[:, 0])}
    terms = [{"name": name, "values": rounded(values(term))} for name, term in added]
    return {"name": "Problem", **recipe, **({"terms": terms} if terms else {})}
