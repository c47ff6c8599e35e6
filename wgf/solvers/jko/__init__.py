"""Minimising movements, after Jordan, Kinderlehrer and Otto."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from wgf._base.errors import Unsuitable
from wgf.geometry.laws import Line
from wgf.problems.problem import Problem
from wgf.solvers.jko.atoms import AtomBody
from wgf.solvers.jko.cells import CellBody
from wgf.solvers.jko.stepper import Movement
from wgf.solvers.protocol import Solver, Stepper, first_atoms, require_room


@dataclass(frozen=True)
class JKO(Solver):
    """At each step, minimise F(rho) + W2^2(rho, previous) / (2 step).

    On a line it moves the edges of cells of fixed mass, at any temperature. In several
    dimensions, or from a start given as atoms, it moves atoms, at T = 0.

    Parameters
    ----------
    n
        The number of cells (by default 400) or of atoms (by default, as for `Particles`).
    step
        A fixed time step. A frame between two steps lies on the geodesic that joins them.
        By default the step adapts to `rtol`, and lands on every frame.
    order
        1, or 2 for BDF2. A step that would raise the energy is redone at order 1.
    seed
        For a start that is drawn at random. The same seed gives `Particles` the same atoms.
    rtol
        The relative error allowed in a step: by default 1e-6 at order 1, 2e-7 at order 2, and
        4e-6 if the force jumps. With a fixed step it is that of the minimiser, by default 1e-8.
    de_giorgi
        Check De Giorgi's exact identity at each step, at the cost of 12 more minimisations.
        ``run.diagnostics["de_giorgi"]`` is then its relative defect up to each frame.
    """

    n: int | None = None
    _: KW_ONLY
    step: float | None = None
    order: int = 1
    seed: int = 0
    rtol: float | None = None
    de_giorgi: bool = False

    _name = "jko"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.order > 2:
            raise ValueError(f"order must be 1 or 2, but it is {self.order}.")
        if self.de_giorgi and self.order == 2:
            raise ValueError("De Giorgi's identity holds for steps of order 1. Use order=1.")

    def _stepper(self, problem: Problem, end: float) -> Stepper:
        start, sampled = problem._start, False
        body: CellBody | AtomBody
        if isinstance(start, Line):
            n = self.n or (150 if problem._drive.pairwise else 400)
            require_room(n, 2000, "cells")
            body = CellBody(problem, *start.graded_cells(n))
        elif problem.temperature:
            where = (
                "this start is made of atoms"
                if problem.space._size == 1
                else f"the space is {problem.space}"
            )
            line = " or FiniteVolume" if problem._reduction else ""
            line += (
                ", or JKO on problem.reduced()" if problem._reduction not in (None, problem) else ""
            )
            raise Unsuitable(
                f"At a positive temperature JKO needs a density on a line, but {where}. "
                f"Use Particles{line}."
            )
        else:
            points, weights, sampled = first_atoms(
                problem, self.n, problem._width, self.seed, False
            )
            body = AtomBody(problem, points, weights)
        chosen: dict[str, Any] = {
            "n": len(body.masses),
            "step": self.step,
            "order": self.order,
            "seed": self.seed,
        }
        adaptive = (1e-6, 2e-7)[self.order - 1] if problem._drive.smooth else 4e-6
        chosen["rtol"] = self.rtol or (1e-8 if self.step else adaptive)
        chosen["de_giorgi"] = bool(self.de_giorgi)
        stepper = Movement(problem, end, chosen, body)
        stepper.sampled, stepper.moving = sampled, "edges" if isinstance(start, Line) else "points"
        return stepper
