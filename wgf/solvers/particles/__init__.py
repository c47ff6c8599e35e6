"""Interacting particles."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from wgf._base.errors import Unsuitable
from wgf.problems.problem import Problem
from wgf.solvers.particles.langevin import Langevin
from wgf.solvers.particles.runge_kutta import RungeKutta
from wgf.solvers.protocol import Solver, Stepper, first_atoms


@dataclass(frozen=True)
class Particles(Solver):
    """Solve the McKean-Vlasov equation for atoms.

    At T = 0 the step is Dormand and Prince's, of order 5, and a one-dimensional problem starts
    from quadrature nodes. At T > 0 it is a Langevin step of weak order 2, from random draws.

    Parameters
    ----------
    n
        The number of atoms. By default 400 nodes on a line, 100,000 draws on a line at T > 0,
        and 1,000 in several dimensions; fewer where U must be called for every pair, or
        where a large temperature times dimension takes many steps.
    step
        A fixed time step. By default the step adapts to `rtol`.
    seed
        For the start and the noise.
    rtol
        The relative error allowed in a step. By default 1e-8, and 4e-3 at T > 0. If the force
        jumps, it is 1e-5 on a line and 1e-4 in several dimensions.
    """

    n: int | None = None
    _: KW_ONLY
    step: float | None = None
    seed: int = 0
    rtol: float | None = None

    _name = "particles"

    def _stepper(self, problem: Problem, end: float) -> Stepper:
        hot, potential = problem.temperature > 0, problem._drive
        if hot and problem.exponent != 1:
            raise Unsuitable(
                f"Particles need linear diffusion, but the exponent is {problem.exponent:g}. "
                "Use FiniteVolume or JKO."
            )
        default = problem._width
        if problem.space._size == 1:
            default = (1000 if potential.pairwise else 100_000) if hot else 400
        if hot and (volume := problem._diffusion.volume):  # Steps shrink as 1 / (T d).
            default = int(np.clip(2e6 / (problem.temperature * volume.dim * end), 10_000, default))
        points, weights, sampled = first_atoms(problem, self.n, default, self.seed, random=hot)
        rough = 1e-5 if points.ndim == 1 else 1e-4
        rtol = self.rtol or (4e-3 if hot else 1e-8 if potential.smooth else rough)
        chosen = {"n": len(points), "step": self.step, "seed": self.seed, "rtol": rtol}
        stepper = (Langevin if hot else RungeKutta)(problem, end, chosen, points, weights)
        stepper.sampled = hot or sampled
        if isinstance(stepper, Langevin) and self.n is None and self.step is None:
            stepper.refuse_if_stiff()
        return stepper
