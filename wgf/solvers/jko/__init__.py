"""Minimising movements, after Jordan, Kinderlehrer and Otto."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

import numpy as np

from wgf._base.checks import Array
from wgf._base.doubts import Doubt
from wgf.flow.flow import Flow
from wgf.flow.system import SystemFlow
from wgf.geometry.grid_laws import GridLaw
from wgf.geometry.laws import Line
from wgf.geometry.measures import Atoms, trusted_cells
from wgf.geometry.mesh import Edges
from wgf.solvers.eulerian import model_edges, why_no_model
from wgf.solvers.first_atoms import default_atoms, first_atoms, for_cold_atoms, require_room
from wgf.solvers.grids import (
    counts_of,
    first_density,
    grid_edges,
    line_edges,
    require_below_cap,
    why_no_grid,
)
from wgf.solvers.jko.atoms import MovingAtoms
from wgf.solvers.jko.cells import MovingCells
from wgf.solvers.jko.descent import Lagrangian
from wgf.solvers.jko.entropic import EntropicSteps
from wgf.solvers.jko.frozen import FrozenMetric
from wgf.solvers.jko.markers import MovingMarkers, needs_markers
from wgf.solvers.jko.movement import MinimisingMovement
from wgf.solvers.jko.squares import squared
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import Stepper
from wgf.terms.functional import Functional

#: A step on atoms compares all pairs, so more than this many on a line are turned into cells.
_MOST_ATOMS = 2000


def _crosses(flow: Flow) -> list[Functional]:
    return [pair.term for pair in flow.couplings.pairs] if isinstance(flow, SystemFlow) else []


def _has_a_rough_cross(flow: Flow) -> bool:
    """Moving cells would feel each node of another species as a kink, where fixed ones serve."""
    rough = any(W.steep or (flow.diffusive and not W.smooth) for W in _crosses(flow))
    densities = flow.space.is_bounded_line and all(m.start_density for m in flow.members)
    return rough and densities and why_no_model(flow, "JKO") is None


@dataclass(frozen=True)
class JKO(Solver):
    """At each step, minimise F(rho) + W2^2(rho, previous) / (2 step).

    On a line it moves the edges of cells of fixed mass, at any temperature. In several
    dimensions, or from a start given as atoms, it moves atoms, at T = 0. With `cells` it works on a
    fixed grid, by entropic steps with their bias taken out. That is its default for a density on a
    `Box` or a `Torus` in the plane, and wherever nothing else would do. With birth and death,
    a Fisher-Rao step for the masses comes before each Wasserstein step.

    Parameters
    ----------
    n
        The number of cells (by default 400) or of atoms (by default, as for `Particles`).
    cells
        The number of cells of a fixed grid along each axis, or one number for each. By default
        400 on a line; and 128 squared in all, or up to 192 squared so that the start's
        deviation has 10. A cell that is over twice as long as it is wide is stepped in parts.
    step
        A fixed time step. A frame between two steps lies on the geodesic that joins them.
        By default the step adapts to `rtol`, and lands on every frame. On a grid it is by
        default as short as the cells allow, so that the error falls with their squared width.
    order
        1, or 2 for BDF2. A step that would raise the energy is redone at order 1. On a grid,
        2 extrapolates from a whole step and two halves.
    seed
        For a start that is drawn at random. The same seed gives `Particles` the same atoms.
    rtol
        The relative error allowed in a step: by default 1e-6 at order 1, 2e-7 at order 2, and
        4e-6 if the force jumps. With a fixed step it is that of the minimiser, by default 1e-8.
        On a grid it is that of the minimiser, by default 1e-3, and 1e-4 at order 2.
    de_giorgi
        Check De Giorgi's exact identity at each step, at the cost of 12 more minimisations.
        ``run.diagnostics["de_giorgi"]`` is then its relative defect up to each frame.
    """

    n: int | None = None
    _: KW_ONLY
    cells: int | tuple[int, ...] | None = None
    step: float | None = None
    order: int = 1
    seed: int = 0
    rtol: float | None = None
    de_giorgi: bool = False

    name, rank, cures = "jko", 2, Doubt.TAILS
    eulerian = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.order > 2:
            raise ValueError(f"order must be 1 or 2, but it is {self.order}.")
        if self.de_giorgi and self.order == 2:
            raise ValueError("De Giorgi's identity holds for steps of order 1. Use order=1.")
        if self.n is not None and self.cells is not None:
            raise ValueError("Give n for cells or atoms that move, or cells for a grid; not both.")

    def cost_in_space(self, flow: Flow) -> float:
        # On a grid, the steps shrink as the square of the cells' width.
        return super().cost_in_space(flow) + (1 if self.cells and not flow.eulerian else 0)

    def _on_a_grid(self, flow: Flow) -> bool:
        if flow.eulerian or self.cells is not None or self.n is not None:
            return flow.eulerian or self.cells is not None
        space = flow.space
        planar = space.is_box and space.size == 2 and isinstance(flow.start, GridLaw)
        if flow.energy.mean_field.obstacles or planar or _has_a_rough_cross(flow):
            return True
        return flow.diffusive and (space.is_box or flow.on_outer_and_angle)

    def _is_frozen(self, flow: Flow) -> bool:
        """Whether its steps freeze the metric, as they do where no transport plan would serve."""
        needed = (flow.line or flow).needs_a_model or _has_a_rough_cross(flow)
        return needed and self._on_a_grid(flow)

    def takes_species(self, flow: Flow) -> bool:
        return self._is_frozen(flow)

    def obstacle(self, flow: Flow) -> str | None:
        if flow.eulerian and self.n is not None:
            return (
                "JKO takes a mobility, a Dirichlet or a Joint on a grid, so give cells and not n."
            )
        if self._is_frozen(flow):
            large = self.stepped(flow).space.size > 2 and self.cells is None
            reason = "In three dimensions JKO's matrices are too large, unless you give it cells."
            return why_no_model(flow, "JKO") or (reason if large else None)
        if flow.birth_death and flow.energy.internal.capped:
            return "JKO splits off birth and death, which would then pass a Cap."
        if self._on_a_grid(flow):
            if self.de_giorgi:
                return "De Giorgi's identity does not hold for entropic steps on a grid."
            return why_no_grid(flow, "JKO on a grid")
        if flow.energy.mean_field.obstacles:
            return "JKO takes an obstacle only on a grid, so give it cells and not n."
        if flow.diffusive and flow.start_density is None:
            line = flow.space.size == 1
            where = "this start is made of atoms" if line else f"the space is {flow.space}"
            return f"For diffusion JKO needs a density on a line or a grid, but {where}."
        if self.de_giorgi and flow.birth_death:
            return "De Giorgi's identity does not hold for the split steps of birth and death."
        return None

    def refusal(self, flow: Flow) -> str | None:
        if self.de_giorgi and (flow.eulerian or len(flow.members) > 1):
            return "De Giorgi's identity holds for one species in the Wasserstein metric."
        moving = flow.space.size == 1 and not self._on_a_grid(flow)
        if moving and any(W.steep for W in _crosses(flow)) and any(map(self._law, flow.members)):
            return "JKO's moving cells cannot take a singular Cross, so give cells and not n."
        return super().refusal(flow)

    def stepped(self, flow: Flow) -> Flow:
        return (flow.line or flow) if self._on_a_grid(flow) else flow

    def discretise(self, flow: Flow, duration: float) -> Stepper:
        if self._is_frozen(flow):
            line = (flow := flow.line or flow).space.size == 1
            edges = model_edges(flow, duration, self.cells, *((300, 1200) if line else (48, 96)))
            rtol = self.rtol or (1e-6, 3e-6)[self.order - 1] * (1 if line else 30)
            return FrozenMetric(
                flow, duration, replace(self, cells=counts_of(edges), rtol=rtol), edges
            )
        if self._on_a_grid(flow):
            return self._entropic(flow.line or flow, duration)
        mesh: Lagrangian
        sampled, smoothed, radius = False, flow, 0.0
        if (law := self._law(flow)) is not None:
            cells, free = self._cells(flow, law), not (self.step or self.de_giorgi)
            kind = MovingMarkers if needs_markers(flow, *cells, free) else MovingCells
            mesh = kind(flow.space, flow.energy, *cells)
            radius = law.width / 100
        else:
            points, weights, sampled = first_atoms(
                flow, self.n, default=default_atoms(flow), seed=self.seed
            )
            smoothed, radius = for_cold_atoms(flow, points, weights)
            mesh = MovingAtoms(flow.space, smoothed.energy, points, weights)
        smooth = flow.energy.mean_field.smooth and not flow.energy.internal.capped
        adaptive = (1e-6, 2e-7)[self.order - 1] if smooth else 4e-6
        rtol = self.rtol or (1e-8 if self.step else adaptive)
        n = len(mesh.origin) - (law is not None)
        chosen = replace(self, n=n, rtol=rtol, de_giorgi=bool(self.de_giorgi))
        stepper = MinimisingMovement(smoothed, duration, chosen, mesh, radius)
        stepper.sampled = sampled
        return stepper

    def _entropic(self, flow: Flow, duration: float) -> Stepper:
        if flow.space.size == 1:
            edges = line_edges(flow, self.cells or 400)
            require_room(counts_of(edges), 8 * counts_of(edges), "cells")
        else:
            edges = self._grid_edges(flow, duration)
        chosen = replace(
            self, cells=counts_of(edges), rtol=self.rtol or (1e-3, 1e-4)[self.order - 1]
        )
        return EntropicSteps(
            flow, duration, chosen, first_density(flow, squared(flow, edges)), edges
        )

    def _grid_edges(self, flow: Flow, duration: float) -> Edges:
        usual, most = (48, 48) if flow.energy.mean_field.visits_cell_pairs() else (128, 192)
        return grid_edges(flow, duration, self.cells, usual, 10, most, square=True)

    @classmethod
    def for_comparison(cls, flow: Flow, duration: float) -> Self:
        # Under a cap, steps of order 2 are many more, as each cell that fills cuts them short.
        solver = cls(order=1 if flow.energy.internal.capped else 2)
        if flow.on_outer_and_angle and why_no_grid(flow, "JKO") is None:
            # Atoms would be those of the particles, moved by the same equation.
            return replace(solver, cells=counts_of(solver._grid_edges(flow, duration)))
        return solver

    def _law(self, flow: Flow) -> Line | None:
        """The density to cut into cells, or None to move atoms."""
        if isinstance(flow.start, Atoms) and not flow.diffusive:
            count = len(flow.start.weights)
            if self.n == count or (self.n is None and count <= _MOST_ATOMS):
                return None
        return flow.start_density

    def _cells(self, flow: Flow, law: Line) -> tuple[Array, Array]:
        """Edges and masses. Those of an earlier JKO run, which are uneven, are kept."""
        if (earlier := law.cells) is not None and self.n in (None, len(earlier.masses)):
            widths = np.diff(earlier.edges)
            if np.ptp(widths) > 1e-6 * widths.max() and min(widths.min(), earlier.masses.min()) > 0:
                return earlier.edges.copy(), earlier.masses
        n = self.n or (150 if flow.energy.mean_field.pairwise else 400)
        require_room(n, 2000, "cells")
        edges, masses = law.graded_cells(n)
        if flow.energy.internal.capped:
            require_below_cap(flow, trusted_cells(edges, masses, flow.space))
        return edges, masses
