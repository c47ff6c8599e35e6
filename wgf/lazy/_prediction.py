"""The test error of kernel ridge regression, predicted without fitting."""

import math
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss
from numpy.typing import ArrayLike

from wgf._base import checks
from wgf._base.checks import Array
from wgf._base.errors import warn
from wgf._base.threads import serial_blas
from wgf.lazy._custom import as_kernel
from wgf.lazy._kernel import Kernel
from wgf.lazy._spectrum import degrees_for
from wgf.lazy._target import Target
from wgf.special.harmonics import log_multiplicities


def predicted_error(kernel: Any, data: Any, n: ArrayLike, ridge: float = 0.0) -> Any:
    """The mean of E(f - f*)^2 over training sets of size n, predicted at the data's finite d.

    With kernel eigenvalues e_i and squared target coefficients f_i^2, kappa solves
    n = sum e_i / (e_i + kappa) + ridge / kappa, and g = sum e_i^2 / (e_i + kappa)^2 / n. The error
    is (sum kappa^2 f_i^2 / (e_i + kappa)^2 + noise^2) / (1 - g) - noise^2.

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
    """
    target = Target(data)
    ridge = checks.number(ridge, "ridge", least=0)
    sizes = checks.array(n, "n")
    if not sizes.size or sizes.min() < 1 or np.asarray(n).dtype.kind in "bUS":
        raise ValueError(f"n must be one or more numbers of samples, each at least 1, not {n!r}.")
    dim = checks.integer(data.dim, "The data's dim", least=2)
    with serial_blas():
        modes = _Modes(as_kernel(kernel, dim), target, degrees_for(dim, sizes.max()))
    errors = [modes.error(size, ridge, data.noise**2) for size in sizes.ravel()]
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
        dim = kernel.dim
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

    def error(self, n: float, ridge: float, variance: float) -> float:
        from scipy.optimize import brentq

        values, ridge = self.values, ridge + self.rest

        def excess(log_kappa: float) -> float:
            kappa = math.exp(log_kappa)
            return math.log(((self.weights / (values + kappa)).sum() + ridge / kappa) / n)

        if self.fades and ridge < 1e-12 * self.weights.sum() and self.rank < 2 * n:
            warn(
                f"{n:g} samples reach eigenvalues of this kernel that are lost in round-off, so "
                "the prediction for its interpolant is unreliable. Use a positive ridge."
            )
        if ridge == 0 and self.rank <= n * (1 + 1e-12):  # Least squares on every mode.
            bias, free = self.unreached, 1 - self.rank / n
            return (bias + variance * (1 - free)) / free if free > 1e-12 else _peak(bias + variance)
        high = math.log(2 * (self.weights.sum() + ridge) / n)
        kappa = math.exp(brentq(excess, high - 500, high, xtol=1e-13))
        if self.rest > 1e-3 * ridge and self.beyond > 0.1 * kappa:
            warn(
                f"{n:g} samples resolve higher degrees than the prediction can follow in this "
                "dimension, so it is rough. Use a smaller n or a larger ridge."
            )
        kept, counts = kappa / (values + kappa), self.weights / (values + kappa)
        # 1 - g as a sum of positive terms, which does not cancel near a peak.
        free, used = (counts @ kept + ridge / kappa) / n, counts @ (values / (values + kappa)) / n
        return float((self.needs @ kept**2 + self.unreached + variance * used) / free)


def _peak(unexplained: float) -> float:
    """The error when there are exactly as many samples as modes."""
    return math.inf if unexplained else 0.0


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
