"""Lagrangian methods on a line, whose unknown is the map from the start: for fronts, and caps."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre
from scipy.integrate import solve_ivp
from scipy.optimize import isotonic_regression
from scipy.special import roots_jacobi

from benchmarks.outside.methods import Array, Curves, Line, readings


@dataclass(frozen=True)
class Drop:
    """A start (1 - z^2)^edge (1 + skew z) in z = (x - centre) / radius, and what spreads it.

    The map stays smooth up to the fronts if `edge` is 1 / (exponent - 1) under diffusion, or 1/2
    under repulsion.

    Attributes
    ----------
    repulsion
        The strength of the kernel -log r.
    """

    centre: float
    radius: float
    edge: float
    skew: float = 0.0
    exponent: float = 2.0
    repulsion: float = 0.0

    def density(self, x: Array) -> Array:
        """The start, up to a factor."""
        z = (x - self.centre) / self.radius
        return np.maximum(1 - z * z, 0) ** self.edge * (1 + self.skew * np.clip(z, -1, 1))


def _mean_log_distance(drop: Drop) -> float:
    """E log|z - z'| at the start, from log|z - z'| = -log 2 - sum of 2 T_k(z) T_k(z') / k."""
    z, weights = roots_jacobi(300, drop.edge, drop.edge)
    weights, k = weights * (1 + drop.skew * z) / weights.sum(), np.arange(1, 300)
    return -np.log(2) - 2 * (np.cos(np.outer(k, np.arccos(z))) @ weights) ** 2 @ (1 / k)


def polynomial_map(line: Line, drop: Drop, times: Array, degree: int) -> Curves:
    """The gradient flow of the energy among polynomial maps of z, by SciPy's LSODA."""
    z, shares = roots_jacobi(2 * degree, drop.edge, drop.edge)
    p, weights = drop.exponent, shares * (1 + drop.skew * z) / shares.sum()
    heights = drop.density(drop.centre + drop.radius * z) / shares.sum()
    values = legendre.legvander(z, degree)
    slopes = legendre.legvander(z, degree - 1) @ legendre.legder(np.eye(degree + 1))
    # In an orthonormal basis the metric is the identity.
    change = np.linalg.inv(np.linalg.qr(np.sqrt(weights)[:, None] * values)[1])
    values, slopes = values @ change, slopes @ change
    apart = z[:, None] - z + np.eye(len(z))

    def chords(x: Array, stretch: Array) -> Array:
        """(x - x') / (z - z'), which is smooth where the kernel is not."""
        return (x[:, None] - x) / apart + np.diag(stretch)

    def rate(_: float, state: Array) -> Array:
        x, stretch = values @ state, slopes @ state
        force = -line.mean_field(x, weights)[1]
        push = line.temperature * np.abs(heights / stretch) ** (p - 1) / stretch
        if drop.repulsion:
            inverse = 1 / (chords(x, stretch) * apart)
            np.fill_diagonal(inverse, 0)
            force += drop.repulsion * inverse @ weights
            push += drop.repulsion * weights / stretch / 2
        return (weights * force) @ values + (weights * push) @ slopes

    start = (weights * (drop.centre + drop.radius * z)) @ values
    path = solve_ivp(rate, (0, times[-1]), start, "LSODA", times, rtol=1e-10, atol=1e-12).y.T
    maps = list(zip(path @ values.T, path @ slopes.T))
    internal = [weights @ np.abs(heights / stretch) ** (p - 1) / (p - 1) for _, stretch in maps]
    curves = readings(line, [(x, weights) for x, _ in maps], np.array(internal))
    if drop.repulsion:
        logs = np.array([weights @ np.log(np.abs(chords(*pair))) @ weights for pair in maps])
        for name in ("risk", "energy"):
            curves[name] = curves[name] - drop.repulsion * (logs + _mean_log_distance(drop)) / 2
    return curves


def catching_up(line: Line, height: float, times: Array, count: int) -> Curves:
    """Moreau's scheme under a cap, at T = 0: a free step, then the nearest map that fits.

    Each of `count` slices of the start is a rod of length mass / height. Without those lengths the
    constraint is that the rods stay in order, so the projection is an isotonic regression. The
    scheme is of first order in time, and two runs are extrapolated.
    """
    low, high = line.breaks[0], line.breaks[-1]
    start = low + (high - low) * (np.arange(count) + 0.5) / count
    weights = line.density(start)
    kept = weights > 1e-14 * weights.max()
    start, weights = start[kept], weights[kept] / weights[kept].sum()
    packed = (np.cumsum(weights) - weights / 2) / height

    def run(parts: int) -> Curves:
        x, states = start, []
        for gap in np.diff(times, prepend=0):
            steps = parts * int(np.ceil(gap / times[-1] * count / 10 - 1e-9))
            for _ in range(steps):
                free = x - gap / steps * line.mean_field(x, weights)[1] - packed
                ordered = isotonic_regression(free, weights=weights).x
                x = packed + np.clip(ordered, low, high - 1 / height)
            states.append((x, weights))
        return readings(line, states)

    coarse, fine = run(1), run(2)
    return {name: 2 * fine[name] - coarse[name] for name in fine}
