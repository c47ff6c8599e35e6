"""A kernel's eigenvalues on the sphere, degree by degree."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf.lazy._custom import as_kernel, require_callable
from wgf.lazy._kernel import Kernel
from wgf.numerics.harmonics import log_multiplicities

MOST_DEGREES = 4096


@dataclass(frozen=True, eq=False)
class Spectrum:
    """K(x, x') = sum over l of weights[l] Q_l(<x, x'> / d), with Q_l(1) = 1.

    Each array is indexed by the degree l.

    Attributes
    ----------
    eigenvalues
        Of the operator f -> E[K(., x) f(x)].
    multiplicities
        The number of harmonics of each degree, as floats.
    weights
        Eigenvalue times multiplicity.
    self_induced_ridge
        The weight of all the degrees above l, which acts on those up to l as an extra ridge.
    """

    eigenvalues: Array
    multiplicities: Array
    weights: Array
    self_induced_ridge: Array


def spectrum(kernel: Any, degree: int = 4, *, dim: int | None = None) -> Spectrum:
    """The spectrum of a kernel for inputs uniform on the sphere of radius sqrt(d).

    Parameters
    ----------
    kernel
        An `NTK` of infinite width, or a user's kernel that is invariant under rotations.
    degree
        The highest degree to list.
    dim
        The dimension d. Only a user's kernel needs it.
    """
    require_callable(kernel)
    degree = checks.integer(degree, "degree", least=0)
    if dim is None and not isinstance(kernel, Kernel):
        raise ValueError("The spectrum of a function depends on the dimension. Pass dim=d as well.")
    dim = checks.integer(kernel.dim if dim is None else dim, "dim", least=2)
    series, rest = as_kernel(kernel, dim)._expand(np.sqrt([dim]), degree + 1)
    weights = np.maximum(series[:, 0, 0], 0.0)
    if len(weights) <= degree:
        warn(
            f"At d = {dim}, round-off hides this kernel's degrees above {len(weights) - 1}, so the "
            "spectrum stops there. Their total weight is in the self-induced ridge."
        )
    logs = log_multiplicities(dim, len(weights))
    with np.errstate(over="ignore"):
        multiplicities = np.rint(np.exp(logs))
    above = np.cumsum(np.append(rest, weights[:0:-1]))[::-1]
    return Spectrum(weights * np.exp(-logs), multiplicities, weights, above)


def degrees_for(dim: int, n: float) -> int:
    """How many degrees hold so many more harmonics than n that the rest act as a pure ridge."""
    totals = np.logaddexp.accumulate(log_multiplicities(dim, MOST_DEGREES))
    return int(np.clip(np.searchsorted(totals, math.log(1e3 * n)) + 3, 32, MOST_DEGREES))
