"""A spectral method for smooth densities."""

import math
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from wgf._base.errors import Unsuitable
from wgf._base.threads import serial_blas
from wgf.flow.flow import Flow
from wgf.geometry.space import GRID_DIMENSIONS
from wgf.solvers.first_atoms import require_room
from wgf.solvers.spectral import resolution
from wgf.solvers.spectral.steps import SpectralSteps
from wgf.stepping.solver import Solver, alternatives
from wgf.stepping.stepper import Stepper

#: Refining by a factor multiplies the modes by this power of it. The error falls exponentially in
#: the modes, and so about as the factor's tenth power where it is near 1e-8.
_GENTLER = 0.4
_FEWEST = 4
#: The most modes of a cheap run, by the dimension.
_CHEAP = {1: 160, 2: 64, 3: 20}


@dataclass(frozen=True)
class Spectral(Solver):
    """Solve the Fokker-Planck equation for a smooth density as a Fourier or a Legendre series.

    The error falls exponentially with the modes, so ``accuracy=1e-10`` is within reach. It takes
    an interval, a circle, a `Box`, a `Torus`, or a problem's reduction to a line, and refuses
    fronts and kinks. Frames are `Cells` or a `Grid` whose `density` is exact at their `centers`.

    Parameters
    ----------
    modes
        The number of terms along each axis, or one number for each. By default a rough run finds
        those that leave out 1e-7 of the density at any time, or 1e-5 in several dimensions. There
        are at most about 800 on a line, 300 squared, or 100 cubed.
    rtol
        The L1 error allowed in a step. By default 1e-7.
    """

    modes: int | tuple[int, ...] | None = None
    _: KW_ONLY
    rtol: float | None = None

    name, eulerian = "spectral", True

    @classmethod
    def if_cheap(cls, flow: Flow, duration: float) -> "Spectral | None":
        """With its modes, if the flow diffuses and needs so few that `compare` can afford them."""
        if not flow.diffusive or cls().refusal(flow) is not None:
            return None
        flow = flow.line or flow
        found = resolution.default_modes(flow, duration, _PILOT, _CHEAP[flow.space.size])
        return cls(found.astype(int).tolist()) if isinstance(found, np.ndarray) else None

    def refined(self, factor: float, only: str | None = None) -> "Spectral":
        finer = super().refined(factor, only)
        if only is not None:
            return finer
        return replace(finer, modes=super().refined(factor**_GENTLER).modes)

    def order_in_time(self, flow: Flow) -> float:
        return 6

    def order_in_space(self, flow: Flow) -> float:
        return 10

    def cost_in_space(self, flow: Flow) -> float:
        return _GENTLER * (2 + (flow.line or flow).space.size)

    def obstacle(self, flow: Flow) -> str | None:
        space = (flow := flow.line or flow).space
        if not (space.is_bounded and space.size <= GRID_DIMENSIONS):
            return (
                "Spectral needs an Interval, a Circle, or a Box or a Torus of up to three "
                f"dimensions, but the space is {space}."
            )
        return resolution.why_not_smooth(flow)

    def stepped(self, flow: Flow) -> Flow:
        return flow.line or flow

    def takes_species(self, flow: Flow) -> bool:
        return True

    def discretise(self, flow: Flow, duration: float) -> Stepper:
        flow = flow.line or flow
        modes = self._modes(flow, duration)
        require_room(math.prod(modes), 12 * max(modes) if len(modes) == 1 else 200, "modes")
        counts = tuple(modes) if len(modes) > 1 else modes[0]
        chosen = replace(self, modes=counts, rtol=self.rtol or 1e-7)
        bases = resolution.bases_for(flow.space, np.array(modes))
        with serial_blas():
            density = resolution.first_values(flow, bases)
            stepper = SpectralSteps(flow, duration, chosen, bases, density)
        if np.any(resolution.modes_for_features(flow, duration) > 2 * np.array(modes)):
            stepper.narrowest_met = 0.0
        return stepper

    def _modes(self, flow: Flow, duration: float) -> list[int]:
        size = flow.space.size
        if self.modes is None:
            found = resolution.default_modes(flow, duration, _PILOT, resolution.MOST[size])
            if isinstance(found, np.ndarray):
                return found.astype(int).tolist()
            raise Unsuitable(
                f"Spectral needs a smooth density, but from t = {flow.start_time + found:.3g} this "
                f"one has a front or a spike, or V has a feature, that {resolution.MOST[size]} "
                f"modes cannot resolve. {alternatives(flow, self)}"
            )
        if np.size(self.modes) not in (1, size):
            raise ValueError(
                f"modes is {self.modes}, but the space has {size} axes. Give one number or {size}."
            )
        if np.min(self.modes) < _FEWEST:
            raise ValueError(f"modes must be at least {_FEWEST}, but it is {self.modes}.")
        return np.broadcast_to(self.modes, size).tolist()


_PILOT = Spectral(rtol=1e-4)
