"""Terms that only a density on a mesh can feel: a gradient energy, and a joint internal one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.functions import elementwise
from wgf._base.precision import adopted
from wgf.geometry.space import Space
from wgf.numerics.polynomials import coefficients_of
from wgf.terms import probing
from wgf.terms.internal import OfTheDensity

#: A difference in one density is this share of it, and of this share of them all.
_STEP = 1e-4


class Stiffness(NamedTuple):
    """`Dirichlet` on a space."""

    strength: float


class Dirichlet(OfTheDensity):
    """F = (strength / 2) int |grad rho|^2, whose first variation is -strength * Laplacian rho.

    At a wall there is no flux, and the density has no normal slope. Beside this term an `Internal`
    or a `Joint` need not be convex. It is the surface tension of Cahn-Hilliard and of thin films.
    """

    def __init__(self, strength: float) -> None:
        self.strength = checks.number(strength, "Dirichlet's strength", above=0)

    def _on_space(self, space: Space, probes: Array) -> Stiffness:
        return Stiffness(self.strength)


class Joint(OfTheDensity):
    """F = int f(rho_1, rho_2, ...) dx, for the species of a `System` in the order of its dict.

    Parameters
    ----------
    f
        A smooth function of arrays of densities, which are never negative. With the species' own
        diffusion it must be convex, unless they have a `Dirichlet`.
    """

    def __init__(self, f: Callable[..., Any]) -> None:
        probing.require_function("f", f)
        self.f = f

    def _on_space(self, space: Space, probes: Array) -> Any:
        raise ValueError(
            "Joint couples species, so it belongs in wgf.System(species, terms=[...]). For one "
            "density, use Internal."
        )


def _quadratic(f: Callable[..., Array], count: int) -> tuple[Array, Array] | None:
    """Its gradient at 0 and its Hessian, if it is a polynomial of degree 2."""
    units, places = np.eye(count + 1, count, -1, int), np.triu_indices(count + 1)
    if (found := coefficients_of(f, units[places[0]] + units[places[1]])) is None:
        return None
    form = np.zeros((count + 1, count + 1))  # In 1 and the densities.
    form[places] = found
    form += form.T
    return form[0, 1:], form[1:, 1:]


class JointDensity:
    """A user's f, on true densities that are stacked along a first axis of this `count`."""

    def __init__(self, f: Callable[..., Any], count: int) -> None:
        probes = np.array([1e-3, 0.02, 0.1]) / np.arange(1, count + 1)[:, None]
        try:
            self.function = elementwise(adopted(f, *probes), *probes)
            values = self(probes)
        except TypeError as error:
            raise TypeError(
                f"Joint's f is called with {count} densities, one for each species, and that "
                f"fails: {error}"
            ) from error
        probing.require_numbers("Joint's f", values, probes.T)
        self.quadratic = _quadratic(self.function, count)

    def __call__(self, densities: Array) -> Array:
        with np.errstate(all="ignore"):  # Just above 0, rho log rho is not NaN.
            return self.function(*np.maximum(densities, 1e-200))

    def derivatives(self, densities: Array, second: bool = False) -> tuple[Array, Array]:
        """f's gradient, and with `second` its Hessian along the first two axes.

        Unless it is `quadratic` they are differences. Where f is undefined a step away, as beyond
        a ceiling on the sum, shorter steps are taken.
        """
        if self.quadratic is not None:
            (slopes, bends), rows = self.quadratic, densities.reshape(len(densities), -1)
            gradient = np.einsum("ij,jk->ik", bends, rows) + slopes[:, None]
            hessian = np.multiply.outer(bends, np.ones(densities.shape[1:] if second else 0))
            return gradient.reshape(densities.shape), hessian
        gradient, hessian = self._differences(densities, _STEP, second)
        for step in (_STEP / 30, _STEP / 1000):
            if np.isfinite(gradient.sum() + hessian.sum()):
                break
            finer = self._differences(densities, step, second)
            gradient, hessian = (
                np.where(np.isfinite(old), old, new) for old, new in zip((gradient, hessian), finer)
            )
        return gradient, hessian

    def _differences(self, densities: Array, step: float, second: bool) -> tuple[Array, Array]:
        steps = step * (densities + _STEP * densities.max())
        centre, count = np.maximum(densities, 2 * steps), len(densities)
        above, below = centre + steps, centre - steps

        def moved(side: Array, *species: int) -> Array:
            with np.errstate(all="ignore"):
                return self.function(*((side if k in species else centre)[k] for k in range(count)))

        ups, downs = ([moved(side, k) for k in range(count)] for side in (above, below))
        gradient = np.subtract(ups, downs) / (2 * steps)
        hessian = np.zeros((count, count, *densities.shape[1:]) if second else 0)
        middle = moved(centre) if second else 0.0
        for i in range(count * second):
            hessian[i, i] = (ups[i] + downs[i] - 2 * middle) / steps[i] ** 2
            for j in range(i):
                both = moved(above, i, j) + moved(below, i, j) + 2 * middle
                both -= ups[i] + downs[i] + ups[j] + downs[j]
                hessian[i, j] = hessian[j, i] = both / (2 * steps[i] * steps[j])
        return gradient, hessian
