"""One entropic JKO step on a grid.

It minimises <|x - y|^2, plan> + epsilon int plan log plan + 2 tau (F - D int rho log rho) over
plans from the last masses. The plan's entropy adds a diffusion D = epsilon / (4 tau) to the flow,
which the last term takes out again. The plan is a(x) K(x, y) b(y), where

    a = masses / K b,    s = K^T a,    D log rho + f'(rho) + Psi = 2 D log s,    b = rho / s.

The third equation is a pointwise proximal map, through which any f, or a cap, enters.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf.flow.internal_energy import InternalEnergy
from wgf.geometry import transport
from wgf.geometry.mesh import after
from wgf.numerics import multigrid
from wgf.numerics.anderson import fixed_point
from wgf.solvers.grids import under_cap
from wgf.solvers.jko.blur import Blur

#: POT needs D below T, and converges slowly within this share of it.
_BELOW_T = 0.95
_MOST_SCALINGS = 600
#: The logs of the densities at which f' is tabulated. They crowd around a density of 1.
_LOGS = 3 * np.sinh(np.linspace(-4.3, 3, 20_000))


class Stepped(NamedTuple):
    """New masses, f'(rho) plus the pressure of a cap, and that pressure alone."""

    masses: Array
    level: Array
    pressure: Array


class Proximal:
    """Steps under one internal energy, on cells of the size `volume` that are not `closed`.

    Every cell has at least the mass `floor` during a step, so that the scalings stay within floats.
    """

    def __init__(
        self, internal: InternalEnergy, volume: float, closed: Array, floor: float
    ) -> None:
        self.internal, self.volume, self.closed, self.floor = internal, volume, closed, floor

    @cached_property
    def _potentials(self) -> Array:
        return np.maximum.accumulate(self.internal.local(np.exp(_LOGS)).chemical_potential)

    @property
    def _entropic(self) -> bool:
        internal = self.internal
        return not internal.tables and (internal.exponent == 1 or not internal.temperature)

    def step(
        self, masses: Array, psi: Array, blur: Blur, tau: float, level: Array, tolerance: float
    ) -> Stepped | None:
        """From a guess of the `level`, to the `tolerance` in L1; or None if that is not reached."""
        D, masses = blur.variance / (2 * tau), np.maximum(masses, self.floor)
        if masses.ndim == 1 and self.internal.linear and _BELOW_T * self.internal.temperature > D:
            new = self._by_pot(masses, psi, blur, tau)
            return (
                None
                if new is None
                else Stepped(self.admissible(new * ~self.closed), level, np.zeros(len(new)))
            )
        return self._by_scaling(masses, psi, blur, D, level, tolerance)

    def _by_pot(self, masses: Array, psi: Array, blur: Blur, tau: float) -> Array | None:
        """Terms of the cost in x alone change nothing, and those in y go with the reference."""
        epsilon, reference = 2 * blur.variance, blur(masses)
        relaxation = 2 * tau * self.internal.temperature - epsilon / 2
        logs = blur.logs - (2 * tau * psi + relaxation * np.log(reference)) / epsilon
        logs = np.maximum(logs - logs.max(1, keepdims=True), -300)
        logs += np.log(masses / np.exp(logs).sum(1))[:, None]
        cost = -epsilon * logs
        return transport.entropic_step(masses, cost, epsilon, relaxation, reference)

    def _by_scaling(
        self, masses: Array, psi: Array, blur: Blur, D: float, level: Array, tolerance: float
    ) -> Stepped | None:
        T, top = self.internal.temperature, np.log(self.internal.cap)
        table = None if self._entropic else D * _LOGS + self._potentials
        density = masses / self.volume

        def arrivals(log_b: Array) -> Array:
            return np.log(blur(density / blur(np.exp(log_b)), transposed=True) + 1e-300)

        def log_density(log_s: Array) -> Array:
            wanted = 2 * D * log_s - psi
            return (wanted - T) / (D + T) if table is None else np.interp(wanted, table, _LOGS)

        # Where f is flatter than D's entropy, the plain iteration overshoots by up to twice.
        share = 1.0 if self._entropic and D < T else 2 / 3

        def correction(log_b: Array) -> Array:
            log_s = arrivals(bounded := np.clip(log_b, -600, 600))
            free = log_density(log_s)
            gap = np.minimum(free, top) - log_s - bounded
            step = share * gap + bounded - log_b
            if self.internal.capped and (full := free > top).any():
                step += _across_a_jam(blur, weights, full, gap)
            return step

        weights, guess = (masses + blur(masses)) / 2, (np.log(density) - (psi + level) / D) / 2
        if (log_b := fixed_point(correction, guess, weights, tolerance, _MOST_SCALINGS)) is None:
            return None
        log_s = arrivals(log_b := np.clip(log_b, -600, 600))
        new, pressure = np.exp(log_b + log_s) * ~self.closed, np.zeros(masses.shape)
        if self.internal.capped:
            at_cap = self.internal.local(np.array([self.internal.cap])).chemical_potential[0]
            pressure = np.maximum(2 * D * log_s - psi - D * top - at_cap, 0)
        level = D * (np.log(np.maximum(new, self.floor / self.volume)) - 2 * log_b) - psi
        return Stepped(self.admissible(new), level, pressure)

    def admissible(self, masses: Array) -> Array:
        """Scaled to sum 1, and without what the tolerance leaves above a cap."""
        masses = masses / masses.sum()
        if not self.internal.capped:
            return masses
        return under_cap(masses, self.internal.cap * self.volume * ~self.closed)


def _across_a_jam(blur: Blur, masses: Array, full: Array, gap: Array) -> Array:
    """Newton's correction to log b, for waves that are longer than the kernel.

    Where the cap holds, the pressure solves Poisson's equation, and plain scaling would be Jacobi's
    method for it. One cycle of multigrid carries it across the whole jam.
    """
    links = blur.links * [np.minimum(masses, after(masses, k)) for k in range(masses.ndim)]
    return multigrid.cycle(masses * np.where(full, 1e-5, 2.0), links, links, masses * gap * full)
