"""The Fourier pseudo-spectral method, for smooth densities on a circle or a square torus."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft
from scipy.integrate import solve_ivp
from scipy.special import roots_legendre, xlogy

from benchmarks.outside.methods import Array, Curves, Function


@dataclass(frozen=True)
class Periodic:
    """A flow on [-length / 2, length / 2]^dim.

    A line is a circle so long that no mass comes near its seam, or is half its length apart.

    Attributes
    ----------
    density
        The start, of any total. In the plane, points come with their coordinate first.
    V
        Of points and a time. It must take complex points, from which its gradient comes.
    W
        The kernel. In one dimension it is of the distance, and may be singular at 0. In the plane
        it is of the offset, and smooth.
    crowding
        The weight of a further internal energy, the integral of rho^2.
    """

    density: Function
    V: Callable[[Array, float], Array]
    temperature: Callable[[float], float]
    W: Function = lambda _: 0.0
    dim: int = 1
    length: float = 2 * np.pi
    exponent: float = 1.0
    crowding: float = 0.0
    birth_death: float = 0.0


def _transform_of_kernel(flow: Periodic, x: Array, waves: Array) -> Array:
    if flow.dim > 1:
        values = fft.ifftshift(np.broadcast_to(flow.W(x), x[0].shape))
        return fft.rfftn(values).real * flow.length**flow.dim / values.size
    # The distance is the eighth power of a Gauss node, which flattens a singularity.
    u, shares = roots_legendre(600)
    r = flow.length / 2 * ((u + 1) / 2) ** 8
    return np.cos(np.outer(waves[0], r)) @ (16 * shares * r / (u + 1) * flow.W(r))


def collocation(flow: Periodic, times: Array, count: int) -> Curves:
    """The density at an odd `count` of points a side, by SciPy's Runge-Kutta method of order 8."""
    dim, p, spacing = flow.dim, flow.exponent, flow.length / count
    x = np.array(np.meshgrid(*[spacing * (np.arange(count) - count // 2)] * dim, indexing="ij"))
    sides = [fft.fftfreq(count, spacing)] * (dim - 1) + [fft.rfftfreq(count, spacing)]
    waves = 2 * np.pi * np.array(np.meshgrid(*sides, indexing="ij"))
    shape, axes, volume = x[0].shape, tuple(range(-dim, 0)), spacing**dim
    forth, back = lambda f: fft.rfftn(f, axes=axes), lambda f: fft.irfftn(f, shape, axes)
    kernel, squares = _transform_of_kernel(flow, x, waves), (waves**2).sum(0)
    plain = (lambda y: y[0]) if dim == 1 else (lambda y: y)
    nudged = [plain(x + 1e-30j * unit.reshape(-1, *[1] * dim)) for unit in np.eye(dim)]

    def rate(time: float, state: Array) -> Array:
        rho, T = state.reshape(shape), flow.temperature(time)
        V, pair = np.array([flow.V(y, time) for y in nudged]), kernel * forth(rho)
        flux = rho * (1e30 * V.imag + back(1j * waves * pair))
        pressure = T * rho * np.abs(rho) ** (p - 1) + flow.crowding * rho**2
        change = back((1j * waves * forth(flux)).sum(0) - squares * forth(pressure))
        if flow.birth_death:
            own = np.log(np.abs(rho)) if p == 1 else p / (p - 1) * np.abs(rho) ** (p - 1)
            phi = V[0].real + back(pair) + T * own + 2 * flow.crowding * rho
            change -= flow.birth_death * rho * (phi - np.vdot(rho, phi) / rho.sum())
        return change.ravel()

    def read(time: float, rho: Array) -> dict[str, float]:
        masses = volume * rho
        risk = np.vdot(masses, flow.V(plain(x), time) + back(kernel * forth(rho)) / 2)
        own = xlogy(rho, np.abs(rho)) if p == 1 else np.abs(rho) ** p / (p - 1)
        internal = volume * np.sum(flow.temperature(time) * own + flow.crowding * rho**2)
        orders = [abs(np.vdot(masses, np.exp(2j * np.pi * y / flow.length))) for y in x]
        found = {"risk": risk, "energy": risk + internal}
        if dim > 1:
            return found | {f"order_{k}": order for k, order in enumerate(orders)}
        mean = masses @ x[0]
        return found | {"order": orders[0], "mean": mean, "variance": masses @ (x[0] - mean) ** 2}

    start = flow.density(plain(x)).ravel()
    start /= volume * start.sum()
    path = solve_ivp(rate, (0, times[-1]), start, "DOP853", times, rtol=1e-9, atol=1e-12).y
    rows = [read(time, rho.reshape(shape)) for time, rho in zip(times, path.T, strict=True)]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
