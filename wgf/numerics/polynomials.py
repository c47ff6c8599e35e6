"""Recognising a user's function of densities as a polynomial, whose derivatives are then exact.

Double wells and shared pressures mostly are, and a stiff step reads them dozens of times.
"""

from collections.abc import Callable

import numpy as np

from wgf._base.checks import Array
from wgf._base.jit import kernel

#: A polynomial must match at so many densities between these, to this share of its terms.
_PROBES, _RANGE, _TOLERANCE = 4000, (1e-9, 1e9), 1e-11


def coefficients_of(f: Callable[..., Array], powers: Array) -> Array | None:
    """Those of the monomials with these rows of `powers`, if f is their sum at any densities."""
    rng, count = np.random.default_rng(0), powers.shape[1]
    monomials = lambda x: np.prod(x[:, None] ** powers, axis=2)
    near = rng.uniform(0, 2, (8 * len(powers), count))
    # Species may be alike in size, or far apart.
    far = np.geomspace(*_RANGE, _PROBES)[:, None] * rng.random((_PROBES, count)) ** 4
    with np.errstate(all="ignore"):
        if not np.isfinite(values := f(*near.T)).all():
            return None
        found = np.linalg.lstsq(monomials(near), values, rcond=None)[0]
        found[np.abs(found) < _TOLERANCE * np.abs(found).max()] = 0.0
        for x in (near, far):
            parts = monomials(x) * found
            if not np.all(np.abs(parts.sum(1) - f(*x.T)) <= _TOLERANCE * np.abs(parts).sum(1)):
                return None
    return found


def horner(coefficients: Array, x: Array) -> Array:
    """The polynomial with these coefficients, lowest first."""
    return _horner(coefficients, np.ascontiguousarray(x, np.float64).ravel()).reshape(x.shape)


@kernel
def _horner(coefficients: Array, x: Array) -> Array:
    values = np.zeros(len(x))
    for first in range(0, len(x), 1024):  # A block stays in the cache for all of its passes.
        block, at = values[first : first + 1024], x[first : first + 1024]
        for k in range(len(coefficients) - 1, -1, -1):
            coefficient = coefficients[k]
            for i in range(len(block)):
                block[i] = block[i] * at[i] + coefficient
    return values
