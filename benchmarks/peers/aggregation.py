"""d(rho)/dt = T Laplacian(rho^2) + div(rho grad(W * rho)), with W = -exp(-r^2 / 2), on a square.

Both peers take explicit steps on cell averages, with limited central fluxes and the convolution
through the FFT. The mass stays so far from the walls that the transform needs little padding.
"""

from collections.abc import Callable
from functools import cache, partial

import numba
import numpy as np
from scipy import fft

from benchmarks.inputs import Array
from benchmarks.worker import Job

WALL, T, END = 3.0, 0.5, 4.0


def start(x: Array) -> Array:
    """Two overlapping parabolic bumps, up to a factor."""
    bump = lambda a, b: np.maximum(1 - (x[0] - a) ** 2 - (x[1] - b) ** 2, 0) ** 2
    return bump(-0.8, -0.3) + 0.6 * bump(0.8, 0.4)


def first_density(cells: int) -> Array:
    x = WALL * ((2 * np.arange(4 * cells) + 1) / (4 * cells) - 1)
    density = start(np.meshgrid(x, x, indexing="ij")).reshape(cells, 4, cells, 4).sum((1, 3))
    return density / density.sum() * (cells / (2 * WALL)) ** 2


def _spectrum(cells: int) -> Array:
    size, h = fft.next_fast_len(round(1.4 * cells), real=True), 2 * WALL / cells
    line = h * np.exp(-((h * fft.fftfreq(size, 1 / size)) ** 2) / 2)
    return fft.fft2(-np.outer(line, line))[:, : size // 2 + 1].real


@cache
def _jitted() -> Callable[..., Array]:
    import jax
    import jax.numpy as jnp

    def along_rows(rho: jax.Array, psi: jax.Array) -> jax.Array:
        left, right = rho[:-1], rho[1:]
        rise = psi[1:] - psi[:-1] + 2 * T * (right - left)
        flux = jnp.minimum((left + right) / 2, 2 * jnp.where(rise < 0, left, right)) * rise
        return jnp.diff(jnp.pad(flux, ((1, 1), (0, 0))), axis=0)

    @partial(jax.jit, static_argnames="lag")
    def solve(rho: jax.Array, spectrum: jax.Array, rounds: int, lag: int) -> jax.Array:
        cells, shape = len(rho), (len(spectrum),) * 2
        scale = END / (rounds * lag) * (cells / (2 * WALL)) ** 2
        convolve = lambda rho: jnp.fft.irfft2(jnp.fft.rfft2(rho, shape) * spectrum, shape)

        def steps(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            rho, earlier = state
            now = convolve(rho)[:cells, :cells]
            psi = 1.5 * now - 0.5 * earlier  # At the middle of these steps.
            euler = lambda _, r: r + scale * (along_rows(r, psi) + along_rows(r.T, psi.T).T)
            return jax.lax.fori_loop(0, lag, euler, rho), now

        return jax.lax.fori_loop(0, rounds, steps, (rho, convolve(rho)[:cells, :cells]))[0]

    return solve


def _stable_steps(cells: int) -> int:
    return round(END * 8 * T * first_density(cells).max() * (cells / (2 * WALL)) ** 2)


def in_jax(cells: int, lag: int) -> Job:
    """Diffusion sets the step, so the convolution is renewed only once in `lag` steps."""
    rho, spectrum, rounds = first_density(cells), _spectrum(cells), -(-_stable_steps(cells) // lag)
    return lambda: np.asarray(_jitted()(rho, spectrum, rounds, lag)) * (2 * WALL / cells) ** 2


@numba.njit(fastmath=True)
def _divergence(rho: Array, psi: Array, scale: float) -> Array:
    phi, out = psi + 2 * T * rho, np.zeros(rho.shape)
    for down, across in ((1, 0), (0, 1)):
        for i in range(len(rho) - down):
            for j in range(len(rho) - across):
                left, right = rho[i, j], rho[i + down, j + across]
                rise = phi[i + down, j + across] - phi[i, j]
                flux = scale * min((left + right) / 2, 2 * (left if rise < 0 else right)) * rise
                out[i, j] += flux
                out[i + down, j + across] -= flux
    return out


def in_py_pde(cells: int, lag: int) -> Job:
    """The same scheme, compiled by numba, under py-pde's stepper."""
    import pde

    grid, spectrum = pde.CartesianGrid([(-WALL, WALL)] * 2, cells), _spectrum(cells)
    first, shape, step = first_density(cells), (len(spectrum),) * 2, END / _stable_steps(cells)
    convolve = lambda rho: fft.irfft2(fft.rfft2(rho, shape) * spectrum, shape)[:cells, :cells]

    class Flow(pde.PDEBase):
        psi = earlier = convolve(first)

        def evolution_rate(self, state: pde.ScalarField, t: float = 0) -> pde.ScalarField:
            if round(t / step) % lag == 0:
                now = convolve(state.data)
                self.psi, self.earlier = 1.5 * now - 0.5 * self.earlier, now
            change = _divergence(state.data, self.psi, (cells / (2 * WALL)) ** 2)
            return pde.ScalarField(grid, change)

    settings = {"dt": step, "backend": "numpy", "tracker": None, "adaptive": False}
    solve = lambda: Flow().solve(pde.ScalarField(grid, first), END, **settings)
    return lambda: solve().data * grid.cell_volumes
