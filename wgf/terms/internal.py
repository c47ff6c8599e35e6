"""An internal energy int f(rho), for a user's f, as a table.

The table holds the energy per unit mass, g = (f(rho) - f(0)) / rho, against s = log rho. In those
variables the entropy is a straight line and a power is an exponential, so a few panels cover
thirty decades. All else follows from its derivatives in s:

    f' = g + g',    pressure = rho f' - f + f(0) = rho g',    diffusivity = rho f'' = g' + g''.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wgf._base.checks import Array
from wgf._base.functions import elementwise
from wgf._base.precision import adopted
from wgf.geometry.space import Space
from wgf.numerics.piecewise import tabulate
from wgf.numerics.polynomials import coefficients_of, horner
from wgf.terms import probing
from wgf.terms.term import Term

#: The table spans densities from 1e-20 to 1e12 at most, in panels this wide or narrower.
_LOWEST, _HIGHEST, _PANEL = -46.1, 27.7, 0.5
#: A polynomial f of up to this degree needs no table.
_DEGREE = 6
_NO_DENSITY = "An internal energy needs a density, which atoms do not have. Use problem.energy."


class OfTheDensity(Term):
    """A term that needs a density. Like the entropy, it is in the energy and not in the risk."""

    convex, pairwise = True, False

    def value(self, points: Array, weights: Array) -> float:
        raise ValueError(_NO_DENSITY)

    def variation(self, at: Array, points: Array, weights: Array) -> Array:
        raise ValueError(_NO_DENSITY)


class Internal(OfTheDensity):
    """F = int f(rho(x)) dx, whose first variation is f'(rho). It makes the mass diffuse.

    Like the entropy, it is part of the energy and not of the risk. It needs a density, so
    particles become blobs.

    Parameters
    ----------
    f
        A convex function of an array of densities, such as ``lambda rho: rho**2``, with no kink
        and a finite limit at 0. It may be undefined above some density, which no run may reach.
        Beside a `Dirichlet` it need not be convex.
    """

    def __init__(self, f: Callable[[Array], Any]) -> None:
        probing.require_function("f", f)
        probes = np.array([1e-3, 0.02, 0.3])
        self._table = DensityTable(_nan_if_undefined(elementwise(adopted(f, probes), probes)))

    def _on_space(self, space: Space, probes: Array) -> "DensityTable":
        if self._table.at_zero and not space.is_bounded:
            raise ValueError(
                f"Internal's f is {self._table.at_zero:g} at 0, so its integral over {space} is "
                "not finite. Subtract that constant, which does not change the flow."
            )
        return self._table


def _nan_if_undefined(f: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Above its highest density an f may raise, as an interpolator does."""

    def total(density: Array) -> Array:
        try:
            return f(density)
        except (ArithmeticError, LookupError, ValueError):
            if len(density) == 1:
                return np.full(1, np.nan)
            return np.concatenate([total(half) for half in np.array_split(density, 2)])

    return total


class Local(NamedTuple):
    """An internal energy at some densities: f / rho, f', pressure / rho, and rho f''."""

    per_mass: Array
    chemical_potential: Array
    pressure_per_mass: Array
    diffusivity: Array


class DensityTable:
    """A user's f. Below the table the pressure goes on as a power; above it, g as a parabola.

    Attributes
    ----------
    at_zero
        f(0).
    ceiling
        The highest density at which f is known.
    concave_at
        A density near 1 at which f is concave, if there is one.
    series
        If f is a polynomial, the coefficients of each part of `Local`, which replace the table.
    """

    def __init__(self, f: Callable[[Array], Array]) -> None:
        self.at_zero = _limit_at_zero(f)
        per_mass = lambda s: (f(np.exp(s)) - self.at_zero) * np.exp(-s)
        with np.errstate(all="ignore"):
            self.high = _highest_finite(per_mass)
            self.low, scale = _lowest_clean(per_mass, self.high)
        edges = np.linspace(self.low, self.high, int((self.high - self.low) / _PANEL) + 2)
        self.table = tabulate(per_mass, edges, "Internal's f", tolerances=(1e-10, 1e-7))
        self.slopes, self.ceiling = self.table.derivative(), float(np.exp(self.high))
        first, second = self.table(np.array([self.low, self.low + 1]))[1]
        # A pressure at round-off has no power to speak of, and is left to vanish.
        self.power = float(np.log(second / first)) if min(first, second) > 0 else 1.0
        self.power = max(self.power, -1.0) or 1e-300
        self._require_no_kink(scale)
        self.concave_at = self._concavity(scale)
        self.series = _series(f)

    #: It is read at this multiple of a density.
    mass = 1.0

    def of_the_law(self, mass: float) -> "DensityTable":
        """f(mass * density) / mass."""
        table = copy.copy(self)
        table.mass, table.at_zero, table.ceiling = mass, self.at_zero / mass, self.ceiling / mass
        return table

    def chemical_potential(self, density: Array) -> Array:
        """That of `Local`, at half the cost."""
        if self.series is not None:
            return horner(self.series[1] * self.mass ** np.arange(len(self.series[1])), density)
        s = np.log(self.mass * density)
        potential = np.add(*self.table(np.clip(s, self.low, self.high)))
        if (beyond := (s < self.low) | (s > self.high)).any():
            potential[beyond] = self(density[beyond]).chemical_potential
        return potential

    def __call__(self, density: Array) -> Local:
        least = -np.inf if self.concave_at else 0.0
        if self.series is not None:
            found = Local(*(horner(row, self.mass * density) for row in self.series))
            return found._replace(diffusivity=np.maximum(found.diffusivity, least))
        s = np.log(np.maximum(self.mass * density, 1e-300))
        within = np.clip(s, self.low, self.high)
        (g, slope), bend = self.table(within), self.slopes(within)[1]
        if (below := s < self.low).any():
            growth = np.expm1(self.power * (s[below] - self.low))
            g[below] += slope[below] * growth / self.power
            slope[below] *= 1 + growth
            bend[below] = self.power * slope[below]
        if (above := np.maximum(s - self.high, 0)).any():
            g, slope = g + above * (slope + above * bend / 2), slope + above * bend
        return Local(g, g + slope, slope, np.maximum(slope + bend, least))

    def constant(self, space: Space | None) -> float:
        """What f(0) adds to the energy of every measure on a bounded space."""
        return self.at_zero * space.volume if self.at_zero and space else 0.0

    def require_convex(self) -> None:
        """Refuse a concave f, for a problem with no `Dirichlet`."""
        if self.concave_at:
            raise ValueError(
                f"Internal's f must be convex, but it is concave: f' falls as the density rises to "
                f"{self.concave_at:.3g}. That would be backward diffusion, whose energy has no "
                "minimiser. Add terms.Dirichlet(strength), check the sign, or write the attraction "
                "as an Interaction."
            )

    def _concavity(self, scale: float) -> float | None:
        """f' must not fall, beyond a millionth of the terms that it is made of."""
        edges = self.table.edges
        s = np.union1d(np.linspace(self.low, self.high, 8000), (edges[1:] + edges[:-1]) / 2)
        g, slope = self.table(s)
        fall = np.maximum.accumulate(g + slope) - (g + slope)
        concave = fall > 1e-6 * (np.abs(g) + np.abs(slope) + scale)
        where = s[concave & (np.diff(fall, prepend=0) > 0)]
        return float(np.exp(where[np.abs(where).argmin()])) if len(where) else None

    def _require_no_kink(self, scale: float) -> None:
        """A jump in f' is an infinite diffusivity, across which no step converges."""
        edges = self.table.edges[1:]
        s = edges[edges < self.high - 1e-3]  # f' may grow without bound at the ceiling.
        below, above = self.table(s - 1e-6)[1], self.table(s + 1e-6)[1]
        if (kinked := above - below > 1e-3 * (np.abs(above) + scale)).any():
            raise ValueError(
                f"Internal's f has a kink at the density {np.exp(s[kinked][0]):.4g}, and its "
                "derivative must be continuous. Round it off, as with max(rho - c, 0)**2."
            )


def _series(f: Callable[[Array], Array]) -> Array | None:
    """In g, the power k of rho has k times itself as its derivative in s."""
    found = coefficients_of(f, np.arange(_DEGREE + 1)[:, None])
    if found is None or not found[1:].any():
        return None
    k = np.arange(len(g := np.trim_zeros(found[1:], "b")))
    return g * np.array([k**0, 1 + k, k, k + k * k])


def _limit_at_zero(f: Callable[[Array], Array]) -> float:
    """f(0), taken just above 0, where rho log rho is not NaN."""
    nearest, near = f(np.array([1e-300, 1e-200]))
    if not abs(near - nearest) <= 1e-6 * abs(near) + 1e-9 or np.isinf(near):
        raise ValueError(
            f"Internal's f must have a finite limit at 0, but it is {near:.6g} at 1e-200 and "
            f"{nearest:.6g} at 1e-300. Empty space would have an infinite energy."
        )
    return float(nearest) if abs(nearest) > 1e-14 else 0.0


def _highest_finite(per_mass: Callable[[Array], Array]) -> float:
    """Where the table must end, to within 1e-6 in the log of the density."""
    low, high = _LOWEST, _HIGHEST
    while high - low > 1e-6:
        s = np.linspace(low, high, 200)
        finite = np.abs(per_mass(s)) < 1e100
        if finite.all():
            return high
        if (k := int(finite.argmin())) == 0 or s[k] < -14:
            raise ValueError(
                f"Internal's f must be finite near 0, but is not at {np.exp(s[k]):.3g}."
            )
        low, high = s[k - 1], s[k]
    return low - 1e-6


def _lowest_clean(per_mass: Callable[[Array], Array], high: float) -> tuple[float, float]:
    """Where the table must start, and the size of g at ordinary densities.

    If f is a difference, as (rho - 1)^2 and (1 + rho) log(1 + rho) are, round-off swamps g at
    low densities. A sixth difference over a short stencil shows round-off and nothing else.
    """
    top = min(high, 0.0)
    scale = float(np.abs(per_mass(np.linspace(top - 3, top, 7))).max())
    s = np.arange(_LOWEST, top - 3, _PANEL / 4)
    stencils = per_mass((s[:, None] + 3e-4 * np.arange(7)).ravel()).reshape(-1, 7)
    noisy = np.abs(np.diff(stencils, 6)[:, 0]) > 1e-9 * (np.abs(stencils[:, 0]) + scale)
    noisy = noisy[1:] & noisy[:-1]  # One alone may be a kink.
    return (float(s[1:][noisy].max()) + 1 if noisy.any() else _LOWEST), scale
