"""Flows that keep a Gaussian a Gaussian, or Barenblatt's profile that profile, by their moments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import gamma

from benchmarks.outside.methods import Array, Curves


@dataclass(frozen=True)
class Trap:
    """V = (x - centre)' stiffness (x - centre) / 2 and U = coupling |x - y|^2 / 2, on R^d.

    Attributes
    ----------
    mean, covariance
        Of the start, which is a Gaussian at an exponent of 1, and Barenblatt's profile above it.
    stiffness, centre, temperature
        Functions of time.
    birth_death
        Only for a Gaussian.
    jumps
        The times at which one of those functions jumps.
    """

    mean: Array
    covariance: Array
    stiffness: Callable[[float], Array]
    centre: Callable[[float], Array | float] = lambda _: 0.0
    temperature: Callable[[float], float] = lambda _: 0.0
    coupling: float = 0.0
    exponent: float = 1.0
    birth_death: float = 0.0
    jumps: Sequence[float] = ()


def named_moments(means: Array, covariances: Array) -> Curves:
    """The moments of each frame, by the names that a run gives them on a line or in a box."""
    variance = np.trace(covariances, axis1=1, axis2=2)
    if means.shape[1] == 1:
        return {"mean": means[:, 0], "variance": variance}
    each = {f"mean_{k}": means[:, k] for k in (0, 1)}
    each |= {f"variance_{k}": covariances[:, k, k] for k in (0, 1)}
    return {**each, "covariance": covariances[:, 0, 1], "variance": variance}


def squared_reach(dim: int, exponent: float) -> float:
    """R^2 in Barenblatt's profile (1 - |z|^2 / R^2)^(1 / (p - 1)) of unit covariance."""
    return dim + 2 + 2 / (exponent - 1)


def _power_integral(covariance: Array, exponent: float) -> float:
    """The integral of rho^p."""
    if exponent == 1:
        return 1.0
    dim, a = len(covariance), 1 / (exponent - 1)
    square = squared_reach(dim, exponent)
    volume = np.sqrt(np.linalg.det(np.pi * square * covariance))
    return (gamma(dim / 2 + a + 1) / gamma(a + 1) / volume) ** (exponent - 1) * (1 - dim / square)


def _energies(trap: Trap, time: float, mean: Array, covariance: Array) -> tuple[float, float]:
    A, offset, p = trap.stiffness(time), mean - trap.centre(time), trap.exponent
    risk = (offset @ A @ offset + np.vdot(A + trap.coupling * np.eye(len(A)), covariance)) / 2
    if p == 1:
        internal = -np.linalg.slogdet(2 * np.pi * np.e * covariance)[1] / 2
    else:
        internal = _power_integral(covariance, p) / (p - 1)
    return risk, risk + trap.temperature(time) * internal


def moment_equations(trap: Trap, times: Array, digits: int = 13) -> Curves:
    """The mean and the covariance, by SciPy's Runge-Kutta method from each jump to the next."""
    dim, alpha = len(trap.mean), trap.birth_death
    unit = np.eye(dim)

    def rate(time: float, state: Array, first: float, last: float) -> Array:
        time = min(max(time, np.nextafter(first, last)), np.nextafter(last, first))
        mean, S, A = state[:dim], state[dim:].reshape(dim, dim), trap.stiffness(time)
        B, T = A + trap.coupling * unit, trap.temperature(time)
        spreading = 2 * T * _power_integral(S, trap.exponent) * unit - B @ S - S @ B
        pull = (unit + alpha * S) @ A @ (mean - trap.centre(time))
        return np.append(-pull, spreading - alpha * (S @ B @ S - T * S))

    state, states = np.append(trap.mean, trap.covariance), np.empty((len(times), dim + dim**2))
    tolerances = {"rtol": 10.0**-digits, "atol": 10.0 ** -(digits + 1)}
    for span in pairwise([0, *(t for t in trap.jumps if t < times[-1]), times[-1]]):
        piece = solve_ivp(rate, span, state, "DOP853", dense_output=True, args=span, **tolerances)
        if (inside := (span[0] <= times) & (times <= span[1])).any():
            states[inside] = piece.sol(times[inside]).T
        state = piece.y[:, -1]
    means, covariances = states[:, :dim], states[:, dim:].reshape(-1, dim, dim)
    risk, energy = np.transpose([_energies(trap, *row) for row in zip(times, means, covariances)])
    return {"risk": risk, "energy": energy, **named_moments(means, covariances)}
