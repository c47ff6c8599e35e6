"""A mobility m(rho), in d(rho)/dt = div(m(rho) grad phi)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wgf._base.checks import Array
from wgf._base.functions import elementwise
from wgf._base.precision import adopted
from wgf.terms import probing

#: The densities at which it is first read.
_SCAN = np.geomspace(1e-9, 1e9, 4001)


class Mobility:
    """That of the law of a measure of this `mass`, which is m(mass * density) / mass.

    Attributes
    ----------
    floor, ceiling
        The law's densities between which it is positive. The flow keeps within them.
    peak
        Below a ceiling, the density at which it is largest.
    leaky
        Whether it is positive at the density 0, so that nothing holds the density above that.
    constant
        Its value if that is the same at every density, or else 0.
    """

    def __init__(self, m: Callable[[Array], Any], mass: float) -> None:
        probing.require_function("mobility", m)
        probes = np.array([1e-3, 0.02, 0.3])
        self.function, self.mass = elementwise(adopted(m, probes), probes), mass
        positive = (values := self._read(_SCAN)) > 0
        if not positive.any():
            raise ValueError(
                "mobility must be positive at some density, as lambda rho: rho * (1 - rho) is."
            )
        first = int(positive.argmax())
        last = first + int(np.append(positive[first:], False).argmin())
        self.floor = self._zero(_SCAN[first], _SCAN[first - 1]) / mass if first else 0.0
        bounded = last < len(_SCAN) and values[last] != np.inf
        self.ceiling = self._zero(_SCAN[last - 1], _SCAN[last]) / mass if bounded else np.inf
        self.leaky = bool(not first and self._read(np.array([1e-200]))[0] > 0.5 * values[0])
        self.peak, self.constant = np.inf, float(values[0] / mass * np.all(values == values[0]))
        if bounded:
            x = np.linspace(self.floor, self.ceiling, 2001)[1:-1]
            self.peak = float(x[(inside := self(x)).argmax()])
            if self(np.array([self.ceiling * (1 - 1e-12)]))[0] > 0.05 * inside.max():
                raise ValueError(
                    f"mobility jumps or is undefined at the density {self.ceiling * mass:.6g}. "
                    "Let it fall to 0 there, as lambda rho: rho * (1 - rho) does at 1."
                )

    def _read(self, densities: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.function(densities)

    def _zero(self, inside: float, outside: float) -> float:
        """Where it ceases to be positive, by bisection."""
        for _ in range(60):
            middle = (inside + outside) / 2
            held = self._read(np.array([middle]))[0] > 0
            inside, outside = (middle, outside) if held else (inside, middle)
        return outside if self._read(np.array([outside]))[0] == 0 else inside

    def __call__(self, density: Array) -> Array:
        """At the law's densities, or at the nearest that are within its bounds."""
        if self.constant:
            return np.full(density.shape, self.constant)
        inside = np.clip(density, self.floor, self.ceiling)
        return np.fmax(self._read(self.mass * inside), 0) / self.mass

    def factors(self, density: Array) -> tuple[Array, Array | None]:
        """One that rises and, below a ceiling, one that falls from 1. It is their product."""
        values = self(density)
        if self.ceiling == np.inf:
            return values, None
        top, low = self(np.array([self.peak]))[0], density < self.peak
        return np.where(low, values, top), np.where(low, 1.0, values / top)

    def signature(self) -> list[float]:
        """The user's own values, which stand in for the function in a file."""
        values = np.nan_to_num(self._read(np.geomspace(1e-3, 30, 24)), posinf=1e300)
        return [float(f"{value:.10g}") for value in np.maximum(values, 0)]
