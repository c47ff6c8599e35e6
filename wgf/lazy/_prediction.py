"""The test error of kernel ridge regression, predicted from its spectrum."""

import math
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import AccuracyError, warn
from wgf._base.threads import serial_blas
from wgf.lazy._curve import Modes, as_counts
from wgf.lazy._custom import as_kernel
from wgf.lazy._kernel import Kernel
from wgf.lazy._norms import ByNorm
from wgf.lazy._simulation import simulated_error
from wgf.lazy._spectrum import degrees_for
from wgf.lazy._target import Target
from wgf.numerics.harmonics import log_multiplicities

#: The relative error that the formula may be expected to have, and a correction that is lost in it.
_TRUSTED, _NEGLIGIBLE = 0.06, 0.02


def predicted_error(kernel: Any, data: Any, n: ArrayLike, ridge: float = 0.0) -> Any:
    """The mean of E(f - f*)^2 over training sets of size n, predicted at the data's finite d.

    With kernel eigenvalues e_i and squared target coefficients f_i^2, kappa solves
    n = sum e_i / (e_i + kappa) + ridge / kappa, and g = sum e_i^2 / (e_i + kappa)^2 / n. The error
    is (sum kappa^2 f_i^2 / (e_i + kappa)^2 + noise^2) / (1 - g) - noise^2.

    On Gaussian inputs, kappa depends on an input's norm, and is solved for as such. The result is
    good to about 5%. Where the formula is not, in a low dimension with little ridge or close to a
    peak, the result is the mean over seeded fits.

    It warns when the kernel has no weight at a degree that the target needs.

    Parameters
    ----------
    kernel
        An `NTK` of infinite width, or a user's kernel that is invariant under rotations.
    data
        A `SingleIndex` or a `Teacher`. The spectrum is that of its law of inputs.
    n
        A number of samples, which gives a float, or an array of them, which gives an array.
    ridge
        As in `KernelRidge`.

    Raises
    ------
    AccuracyError
        If the formula does not hold, and fits are too large or too erratic to take its place.
    """
    target = Target(data)
    ridge = checks.number(ridge, "ridge", least=0)
    sizes = as_counts(n, "n")
    dim = checks.integer(data.dim, "The data's dim", least=2)
    kernel = as_kernel(kernel, dim)
    simulated = cache(partial(simulated_error, kernel, data, ridge=ridge))

    def error(size: float) -> float:
        with serial_blas():
            value, doubt = modes.error(size, ridge, data.noise**2)
        if doubt <= _TRUSTED:
            return value
        if (mean := simulated(round(size))) is None:
            raise AccuracyError(
                f"The mean error at n = {size:g} and ridge={ridge:g} cannot be predicted: in {dim} "
                "dimensions it depends on where single inputs fall, and fits are too large or too "
                "erratic to average. Use a larger ridge, or measure one fit with "
                "data.error(lazy.KernelRidge(kernel, ridge).fit(*data.sample(n)))."
            )
        return mean

    with serial_blas():
        modes = _Modes(kernel, target, degrees_for(dim, sizes.max()))
    errors = [error(size) for size in sizes.ravel().tolist()]
    return np.reshape(errors, sizes.shape) if sizes.ndim else errors[0]


def _radial_rule(dim: int) -> tuple[Array, Array]:
    """Nodes and masses for the norm of a standard Gaussian vector."""
    centre = math.sqrt(dim - 1)
    low, high = max(0.0, centre - 7), centre + 8
    nodes, weights = leggauss(56)
    radii = low + (high - low) * (1 + nodes) / 2
    offset = radii - centre
    masses = weights * np.exp((dim - 1) * np.log1p(offset / centre) - offset * (radii + centre) / 2)
    return radii, masses / masses.sum()


class _Modes:
    """The kernel's eigenspaces, each a harmonic degree times a function of the norm."""

    def __init__(self, kernel: Kernel, target: Target, count: int) -> None:
        self.dim = dim = kernel.dim
        radii, masses = _radial_rule(dim) if target.gaussian else (np.sqrt([dim]), np.ones(1))
        series, rest = kernel._expand(radii, count)
        products, total = target.harmonics(radii, masses, len(series))
        weights, vectors = np.linalg.eigh(series * np.sqrt(np.outer(masses, masses)))
        needs = np.maximum((vectors * (products @ vectors)).sum(axis=1), 0.0)
        held = weights > 1e-14 * np.abs(weights).max(axis=1, keepdims=True)

        degrees = np.nonzero(held)[0]
        self.weights, self.needs = weights[held], needs[held]
        logs = log_multiplicities(dim, len(series) + 1)
        self.fades = _fades((weights * held).sum(axis=1), logs)
        missing = needs.sum(axis=1) * ~held.any(axis=1)
        _report_gaps(missing[: degrees.max()] if self.fades else missing, total)
        self.values = self.weights * np.exp(-logs[degrees])
        self.rank = np.exp(np.minimum(logs[degrees], 600)).sum()
        # The degrees left out count as a ridge, which is right if their eigenvalues are small.
        self.rest = float(rest @ masses)
        last = self.values[degrees >= len(series) - 2].max(initial=0.0)
        self.beyond = min(last, self.rest * math.exp(-logs[-1]))
        unreached = total - self.needs.sum()
        self.unreached = unreached if unreached > 1e-12 * total else 0.0
        self.by_norm = None
        if target.gaussian:
            modes = slice(-held.sum(axis=1).max(), None)
            scales = held / np.sqrt(np.where(held, weights, 1.0))
            features = (series * np.sqrt(masses) @ (vectors * scales[:, None]))[:, :, modes]
            left = np.einsum("lrr->r", series) - np.einsum("lrm,lrm->r", features, features)
            left *= left > 1e-10 * np.einsum("lrr->r", series)
            higher = max(total - float(np.einsum("lrr->", products)), 0.0)
            self.by_norm = ByNorm(
                masses, features, rest + left, np.exp(-logs[:-1]), products, higher
            )

    def error(self, n: float, ridge: float, variance: float) -> tuple[float, float]:
        """The prediction, and about how far off it may be, as a share of it.

        The formula takes the posterior variance to be the same at all inputs of a norm. Its scatter
        falls with the dimension and with the samples to spare, and 1 / (1 - g) amplifies it. The
        sizes of those effects come from simulations.
        """
        value, free = self._with_one_ridge(n, ridge, variance)
        if not 0 < value < math.inf:
            return value, 0.0
        doubt = (1 - free) / max(free, 1e-300) * (2 / self.dim**1.5 + 1 / n)
        if self.by_norm is None or doubt > _TRUSTED:
            return value, doubt
        corrected = self.by_norm.error(n, ridge, variance)
        change = abs(math.log(max(corrected / value, 1e-300)))
        return corrected if change > _NEGLIGIBLE else value, doubt * (1 + 2 * change)

    def _with_one_ridge(self, n: float, ridge: float, variance: float) -> tuple[float, float]:
        """The error and 1 - g, which is 0 where the modes that are known do not suffice."""
        ridge = ridge + self.rest
        if self.fades and ridge < 1e-12 * self.weights.sum() and self.rank < 2 * n:
            raise AccuracyError(
                f"{n:g} samples reach eigenvalues of this kernel that are lost in round-off, so "
                "the error of its interpolant cannot be predicted. Use a positive ridge."
            )
        modes = Modes(self.values, self.weights, self.needs, self.rank, self.unreached)
        error, free, kappa = modes.error(n, ridge, variance)
        return error, free * (self.rest <= 1e-3 * ridge or self.beyond <= 0.1 * kappa)


def _fades(weights: Array, logs: Array) -> bool:
    """Whether the weights by degree sink gradually into round-off, rather than stop."""
    last = np.flatnonzero(weights).max(initial=0)
    return weights[last] < min(1e-3, 1e-10 * math.exp(min(logs[last] / 2, 50))) * weights.sum()


def _report_gaps(missing: Array, total: float) -> None:
    if missing.sum() > 1e-4 * total:
        degrees = np.flatnonzero(missing > 1e-3 * missing.max())
        listed = ", ".join(map(str, degrees[:4])) + (", ..." if len(degrees) > 4 else "")
        warn(
            f"The kernel has no weight at degree {listed}, where the target has {missing.sum():.3g}"
            f" of its squared norm {total:.3g}. No number of samples will learn that part, and the "
            "prediction includes it. Use a kernel with weight there."
        )
