"""A kernel's eigenvalues on the sphere, degree by degree, or on a data set."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf.data.source import as_inputs
from wgf.lazy._custom import as_kernel, require_callable
from wgf.lazy._dual import Design
from wgf.lazy._kernel import Kernel
from wgf.lazy._path import Eigensystem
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


@dataclass(frozen=True, eq=False)
class DataSpectrum:
    """A kernel's spectrum under the empirical law of a data set, as `learning_curve` takes it.

    Attributes
    ----------
    eigenvalues
        Of K(X, X) / n, largest first.
    coefficients
        Of the labels on the eigenfunctions, so that their squares add up to the mean of |y|^2. With
        K outputs the shape is (n, K). It is None if there are no labels.
    """

    eigenvalues: Array
    coefficients: Array | None


def spectrum(
    kernel: Any,
    degree: int = 4,
    *,
    dim: int | None = None,
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
) -> Any:
    """The `Spectrum` of a kernel for inputs uniform on the sphere of radius sqrt(d).

    With `X`, it is the `DataSpectrum` of those inputs, for any kernel.

    Parameters
    ----------
    kernel
        An `NTK` of infinite width, or a user's kernel that is invariant under rotations.
    degree
        The highest degree to list.
    dim
        The dimension d. Only a user's kernel needs it.
    X, y
        A data set, and its labels if their coefficients are wanted.
    """
    require_callable(kernel)
    if X is not None:
        return _of_data(kernel, X, y)
    if y is not None:
        raise ValueError("Labels y need their inputs. Pass X as well.")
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


def _of_data(kernel: Any, X: ArrayLike, y: ArrayLike | None) -> DataSpectrum:
    design = Design.of(kernel, X, np.zeros(len(as_inputs(X))) if y is None else y)
    system, count = Eigensystem(design.kernel, design.X), design.total
    parts = system.parts(design.y)[::-1] / math.sqrt(count)
    parts = parts[:, 0] if parts.shape[1] == 1 else parts
    return DataSpectrum(system.values[::-1] / count, None if y is None else parts)


def degrees_for(dim: int, n: float) -> int:
    """How many degrees hold so many more harmonics than n that the rest act as a pure ridge."""
    totals = np.logaddexp.accumulate(log_multiplicities(dim, MOST_DEGREES))
    return int(np.clip(np.searchsorted(totals, math.log(1e3 * n)) + 3, 32, MOST_DEGREES))
