"""Interacting particles."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from wgf._base.doubts import Doubt
from wgf.flow.flow import Flow
from wgf.geometry.measures import Atoms
from wgf.solvers.first_atoms import default_atoms, first_atoms, for_cold_atoms
from wgf.solvers.particles.blobs import with_blobs
from wgf.solvers.particles.langevin import Langevin
from wgf.solvers.particles.rings import RingSteps, stiff_rings
from wgf.solvers.particles.runge_kutta import RungeKutta
from wgf.solvers.particles.switching import Switching, can_switch
from wgf.stepping.solver import Solver
from wgf.stepping.stepper import Stepper

_FEWEST_BLOBS = 20


@dataclass(frozen=True)
class Particles(Solver):
    """Solve the McKean-Vlasov equation for atoms.

    At T = 0 the step is Dormand and Prince's, of order 5, and a one-dimensional problem starts
    from quadrature nodes. If a smooth flow is stiff, the steps become implicit by themselves.
    At T > 0 it is a Langevin step of weak order 2, from random draws.
    Nonlinear diffusion makes the atoms blobs, which move without noise. Birth and death change
    the atoms' weights, and need atoms without noise.

    Parameters
    ----------
    n
        The number of atoms. By default 400 nodes on a line, 240 blobs, or 100,000 draws at T > 0.
        In the plane 40,000 draws at T > 0, or 2,000 blobs; and otherwise 1,000. There are fewer
        where U is taken for every pair, or a large temperature times dimension takes many steps.
    step
        A fixed time step. By default the step adapts to `rtol`.
    seed
        For the start and the noise.
    rtol
        The relative error allowed in a step. By default 1e-8, 1e-6 for blobs, and 4e-3 at T > 0.
        If the force jumps, it is 1e-5 on a line, on 500 rows or more and for a latent network, and
        else 1e-4.
    """

    n: int | None = None
    _: KW_ONLY
    step: float | None = None
    seed: int = 0
    rtol: float | None = None

    name, rank, cures = "particles", 0, Doubt.ROUGH
    explicit = True

    def order_in_time(self, flow: Flow) -> float:
        return 2 if flow.brownian or not flow.energy.mean_field.smooth else 4

    def order_in_space(self, flow: Flow) -> float:
        return 1 if any(map(_has_blobs, flow.members)) else 2

    def is_regular(self, flow: Flow) -> bool:
        return super().is_regular(flow) and not _has_blobs(flow)

    def obstacle(self, flow: Flow) -> str | None:
        internal, space = flow.energy.internal, flow.space
        if internal.capped or flow.energy.mean_field.obstacles:
            return "Particles cannot hold a Cap, or stay out of a place where V is infinite."
        if _has_blobs(flow):
            if space.size > 2 or space.axes is None or internal.volume is not None:
                where = "reduced" if internal.volume else space
                return (
                    f"For nonlinear diffusion Particles need a line or a plane, but it is {where}."
                )
            if (
                isinstance(flow.start, Atoms)
                and len(np.unique(flow.start.points, axis=0)) < _FEWEST_BLOBS
            ):
                return f"For nonlinear diffusion Particles need {_FEWEST_BLOBS} atoms or a density."
        if flow.brownian and flow.birth_death:
            return (
                "At a positive temperature, birth and death depend on the density, which "
                "Particles do not have."
            )
        return None

    def refusal(self, flow: Flow) -> str | None:
        if any(map(_has_blobs, flow.members)) and any(m.brownian for m in flow.members):
            return "Particles cannot mix species of linear and of nonlinear diffusion."
        return super().refusal(flow)

    def shared_by(self, chosen: list[Solver]) -> Solver:
        """Noise or a kink in one species leaves nothing for the others to gain from short steps."""
        loosest = max(solver.settings()["rtol"] for solver in chosen)
        return Solver.shared_by(replace(self, rtol=loosest), chosen)

    def discretise(self, flow: Flow, duration: float) -> Stepper:
        default = _default_count(flow, duration)
        noisy, mean_field = flow.brownian, flow.energy.mean_field
        points, weights, sampled = first_atoms(
            flow,
            self.n,
            default=default,
            seed=self.seed,
            random=noisy,
            duration=duration,
            copies=noisy,
        )
        rough = 1e-5 if points.ndim == 1 or mean_field.nearly_smooth else 1e-4
        fine = 1e-6 if flow.diffusive or (mean_field.steep and sampled) else 1e-8
        rtol = 4e-3 if noisy else fine if mean_field.smooth else rough
        chosen = replace(self, n=len(points), rtol=self.rtol or rtol)
        if not noisy:
            if self.step is None and (rings := stiff_rings(flow, duration, weights)):
                return RingSteps(flow, duration, chosen, points, rings, sampled)
            smoothed, radius = for_cold_atoms(flow, points, weights)
            if flow.diffusive:
                smoothed = with_blobs(smoothed, points, weights)
            switches = self.step is None and not flow.round_off and can_switch(smoothed, points)
            kind = Switching if switches else RungeKutta
            stepper = kind(flow, duration, chosen, points, weights, smoothed, radius)
            stepper.sampled = sampled
            return stepper
        langevin = Langevin(flow, duration, chosen, points, weights)
        if self.n is None and self.step is None:
            langevin.refuse_if_stiff()
        return langevin


def _has_blobs(flow: Flow) -> bool:
    return flow.diffusive and not flow.brownian


def _default_count(flow: Flow, duration: float) -> int:
    mean_field = flow.energy.mean_field
    if flow.space.size > 1:
        if flow.space.size > 2 or not (flow.diffusive and flow.space.axes) or mean_field.costly:
            return default_atoms(flow)
        return (
            40_000 if flow.brownian and not mean_field.pairwise else 1000 if flow.network else 2000
        )
    if not flow.brownian:
        return 240 if flow.diffusive else 400
    count, internal = 1000 if flow.energy.mean_field.pairwise else 100_000, flow.energy.internal
    if internal.volume is None:
        return count
    # Steps shrink as 1 / (T d), so this keeps their product with the count within bounds.
    return int(
        np.clip(
            2e6 / (flow.hottest(duration) * internal.volume.dim * duration + 1e-300), 10_000, count
        )
    )
