"""A system of species, as the user writes it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base.checks import Array
from wgf.flow.energy import Couplings, Pair
from wgf.flow.flow import Flow
from wgf.flow.possible import why_ill_posed
from wgf.flow.problem import Problem, as_flow, from_flow
from wgf.flow.system import SystemFlow, system_of
from wgf.geometry.measures import Measure
from wgf.geometry.mesh import Mesh
from wgf.geometry.starts import masses_on
from wgf.terms.cross import Cross
from wgf.terms.local import Joint, JointDensity
from wgf.terms.probing import probe_points
from wgf.terms.term import Term, as_terms


class System(Problem):
    """Species on one space. Each follows d(rho)/dt = div(m(rho) grad dF/d(rho)), for one F.

    It works wherever a `Problem` does. Its measures map each name to that species' own, and its
    observables have names such as ``"u.mean"``.

    Parameters
    ----------
    species
        A dict of problems, each with its own terms, mass and mobility.
    terms
        `Cross` and `Joint` terms. F is their sum with the species' own energies.
    """

    _flow: SystemFlow

    def __init__(self, species: Mapping[str, Problem], terms: Sequence[Term] = ()) -> None:
        flows = _checked(species)
        space, pairs, joints, recorded = next(iter(flows.values())).space, [], [], []
        probes = np.concatenate([probe_points(space, flow.start) for flow in flows.values()])
        for term in as_terms(terms):
            if isinstance(term, Cross):
                first, second = (_place(name, list(flows)) for name in (term.a, term.b))
                if first == second:
                    raise ValueError(
                        f"Cross needs two species, but names {term.a!r} twice. Within one, use "
                        "Radial."
                    )
                pairs.append(Pair(first, second, U := term.pairs(space, probes)))
                values = np.append(sorted([first, second]), U.U(probes[1:12], probes[:1]))
            elif isinstance(term, Joint):
                joints.append(f := JointDensity(term.f, len(flows)))
                values = f(np.random.default_rng(0).dirichlet(np.ones(len(flows) + 1), 12).T[1:])
            else:
                raise ValueError(
                    f"A System's terms couple its species, and are Cross or Joint, but one is "
                    f"{type(term).__name__}. Give that to a species' own Problem."
                )
            rounded = [float(f"{value:.10g}") for value in np.nan_to_num(values)]
            recorded.append({"name": type(term).__name__, "values": rounded})
        recipe = {"name": "System", "terms": recorded}
        self._flow = flow = system_of(flows, Couplings(tuple(pairs), tuple(joints)), recipe)
        if joints and any(m.birth_death or m.energy.internal.capped for m in flow.members):
            raise ValueError("A Joint does not go with birth and death, or with a Cap.")
        starts = [masses_on(member.start, space, 1024) for member in flow.members] if joints else []
        if starts and len(found := [start for start in starts if start]) == len(starts):
            masses, volumes = np.array([x for _, x in found]), Mesh(found[0][0]).volumes
            if (reason := why_ill_posed(flow, masses, volumes, 0.0)) is not None:
                raise ValueError(reason)

    @property
    def species(self) -> dict[str, Problem]:
        """The problem of each species, without the terms that couple them."""
        return {name: from_flow(flow, Problem) for name, flow in self._flow.species.items()}

    @property
    def _kind_of_reduction(self) -> type[Problem]:
        return System

    @property
    def temperature(self) -> Any:
        """That of each species."""
        return {name: problem.temperature for name, problem in self.species.items()}

    @property
    def exponent(self) -> Any:
        """That of each species."""
        return {name: problem.exponent for name, problem in self.species.items()}

    def V(self, points: ArrayLike) -> Any:
        """That of each species."""
        return {name: problem.V(points) for name, problem in self.species.items()}

    def U(self, points: ArrayLike, others: ArrayLike) -> Any:
        """That within each species."""
        return {name: problem.U(points, others) for name, problem in self.species.items()}

    def _among_the_others(self, measure: Measure) -> list[tuple[str, Problem, Measure]]:
        flow, measure = self._holding(measure)
        problems = (from_flow(member, Problem) for member in flow.held(measure))
        return list(zip(self._flow.species, problems, flow.laws_of(measure)))

    def potential(self, points: ArrayLike, measure: Measure) -> Any:
        """Psi of each species at each point, with the other species' `Cross` terms."""
        return {k: own.potential(points, law) for k, own, law in self._among_the_others(measure)}

    def velocity(self, atoms: Any) -> Any:
        """That of each species' atoms."""
        found: dict[str, Array] = {}
        for name, own, law in self._among_the_others(atoms):
            found[name] = own.velocity(law)  # type: ignore[arg-type]
        return found


def _checked(species: Any) -> dict[str, Flow]:
    if not isinstance(species, Mapping) or not all(isinstance(name, str) for name in species):
        raise TypeError(
            f'species must map names to problems, as in {{"u": a, "v": b}}, not {species!r}.'
        )
    if not species:
        raise ValueError("species is empty. Give at least one problem.")
    flows = {name: as_flow(problem) for name, problem in species.items()}
    first = next(iter(flows))
    for name, flow in flows.items():
        if flow.recipe["name"] != "Problem":
            raise ValueError(
                f"The species {name!r} must be a plain wgf.Problem, not a network or a System."
            )
        if (
            flow.space != flows[first].space
            or flow.reduction.full_size != flows[first].reduction.full_size
        ):
            raise ValueError(
                f"Species must share one space, but {first!r} is on {flows[first].space} and "
                f"{name!r} on {flow.space}."
            )
        if flow.reduction.full_size:
            raise ValueError("Make the System from the full problems, and then call its reduced().")
    return flows


def _place(name: Any, names: list[str]) -> int:
    """That of a species, whatever the case of its name if no other is like it."""
    alike = [k for k, own in enumerate(names) if own.lower() == str(name).strip().lower()]
    if name not in names and len(alike) != 1:
        raise ValueError(f"Cross names the unknown species {name!r}. There are {', '.join(names)}.")
    return names.index(name) if name in names else alike[0]
