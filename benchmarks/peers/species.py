"""Two species under one pressure, and Cahn-Hilliard, on a torus: in jitted JAX and in py-pde."""

import numpy as np

from benchmarks.inputs import Array
from benchmarks.peers import etdrk4
from benchmarks.worker import Job

T, STIFFNESS, DEPTH = 0.02, 0.01, 2.8
ENDS = {"species": 1.0, "Cahn–Hilliard": 0.5}


def starts(flow: str) -> list:
    """The density of each species, as a function of two coordinates."""
    if flow == "species":
        bump = lambda x, y: 0.05 + np.exp(3 * (np.cos(x) + np.cos(y) - 2))
        return [lambda x, y: bump(x - 2.2, y - 3), lambda x, y: 1.5 * bump(x - 4, y - 3.4)]
    waves = [(3, 1, 0.3), (-2, 4, 1.1), (1, -3, 2.0), (5, 2, 4.2), (0, 4, 5.1), (2, 2, 0.9)]
    return [lambda x, y: 0.5 + 0.03 * sum(np.cos(a * x + b * y + c) for a, b, c in waves)]


def well(rho: Array) -> Array:
    return DEPTH * ((rho - 0.5) ** 2 - 0.09) ** 2


def low_waves(densities: Array, x: Array) -> Array:
    """The Fourier coefficients up to the 8th, from values at the nodes x of each axis."""
    waves = np.exp(-1j * np.outer(etdrk4.LOW, x)) / len(x)
    return waves @ densities @ waves[etdrk4.LOW >= 0].T


def in_jax(flow: str, modes: int, steps: int) -> Job:
    """Pseudo-spectral ETDRK4, with a constant diffusivity taken into its linear part."""
    import jax.numpy as jnp

    (x, k, squares), shape = etdrk4.waves(modes), (modes, modes)
    first = np.array([start(x[:, None], x) for start in starts(flow)])
    steady = 0.8 if flow == "species" else 0.5

    def of_species(v: Array) -> Array:
        slopes = jnp.fft.irfft2(1j * k * v.sum(0), shape)
        fluxes = jnp.fft.rfft2(jnp.fft.irfft2(v, shape)[:, None] * slopes)
        return (1j * k * fluxes).sum(1) + steady * squares * v

    def of_phases(v: Array) -> Array:
        c = jnp.fft.irfft2(v, shape) - 0.5
        return -squares * (jnp.fft.rfft2(4 * DEPTH * c * (c * c - 0.09)) - steady * v)

    if flow == "species":
        return etdrk4.stepped(first, -(T + steady) * squares, of_species, ENDS[flow], steps)
    rates = -squares * (steady + STIFFNESS * squares)
    return etdrk4.stepped(first, rates, of_phases, ENDS[flow], steps)


def in_py_pde(flow: str, cells: int) -> Job:
    """Central differences, compiled, with Euler's longest stable step."""
    import pde

    grid = pde.CartesianGrid([(0, 2 * np.pi)] * 2, cells, periodic=True)
    x, fastest = grid.axes_coords[0], 8 * (cells / (2 * np.pi)) ** 2
    fields = [pde.ScalarField(grid, start(x[:, None], x)) for start in starts(flow)]
    if flow == "species":
        change = "({0} * laplace(u + v) + dot(gradient({0}), gradient(u + v))) + {1} * laplace({0})"
        rates, fastest = {name: change.format(name, T) for name in "uv"}, 1.7 * fastest
    else:
        potential = f"{4 * DEPTH} * (u - 0.5) * ((u - 0.5)**2 - 0.09) - {STIFFNESS} * laplace(u)"
        rates, fastest = {"u": f"laplace({potential})"}, fastest * (2.5 + STIFFNESS * fastest)
    state, span = pde.FieldCollection(fields), ENDS[flow] / etdrk4.FRAMES
    solver = pde.solvers.EulerSolver(pde.PDE(rates), backend="numba", adaptive=False)
    advance = solver.make_stepper(state, span / np.ceil(span * fastest / 1.9))

    def job() -> Array:
        now, frames = state.copy(), []
        for k in range(etdrk4.FRAMES):
            advance(now, k * span, (k + 1) * span)
            frames.append(low_waves(now.data, x))
        return np.array(frames)

    return job
