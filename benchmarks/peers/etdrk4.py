"""Aggregation and diffusion on a torus: a pseudo-spectral ETDRK4 (Kassam and Trefethen, 2005)."""

from typing import Any

import numpy as np

from benchmarks.inputs import Array
from benchmarks.worker import Job

T, END, FRAMES = 0.5, 10.0, 5
LOW = np.arange(-8, 9)


def W(x: Array, y: Array) -> Array:
    return -10 * np.exp(np.cos(x) + np.cos(y) - 2)


def start(x: Array, y: Array) -> Array:
    return 1 + 0.3 * np.cos(x) + 0.2 * np.sin(x + y)


def job(modes: int, steps: int) -> Job:
    """The low Fourier coefficients at each frame, with so many `steps` between frames."""
    import jax.numpy as jnp

    x, k, squares = waves(modes)
    kernel = np.fft.rfft2(W(x[:, None], x)).real / modes**2
    symbols = np.array([np.ones(squares.shape), *(1j * k * kernel)])

    def transport(v: Any) -> Any:
        fields = jnp.fft.irfft2(symbols * v, (modes, modes))
        return (1j * k * jnp.fft.rfft2(fields[0] * fields[1:])).sum(0)

    return stepped(start(x[:, None], x), -T * squares, transport, END, steps)


def waves(modes: int) -> tuple[Array, Array, Array]:
    """The nodes of an axis, the wave vectors for a first derivative, and their squared lengths."""
    whole = np.fft.fftfreq(modes, 1 / modes)
    k = np.array(np.meshgrid(whole, np.arange(modes // 2 + 1), indexing="ij"))
    squares = (k**2).sum(0)
    k[np.abs(k) == modes / 2] = 0
    return 2 * np.pi * np.arange(modes) / modes, k, squares


def stepped(initial: Array, rates: Array, transport: Any, end: float, steps: int) -> Job:
    """For dv/dt = rates * v + transport(v), where v is the transform of the last two axes."""
    import jax
    import jax.numpy as jnp

    h, modes = end / FRAMES / steps, initial.shape[-1]
    z = h * rates
    r = z[..., None] + np.exp(1j * np.pi * (np.arange(32) + 0.5) / 32)
    mean = lambda values: h * values.mean(-1).real
    whole, half, Q = np.exp(z), np.exp(z / 2), mean((np.exp(r / 2) - 1) / r)
    first = mean((-4 - r + np.exp(r) * (4 - 3 * r + r * r)) / r**3)
    middle = mean((2 + r + np.exp(r) * (r - 2)) / r**3)
    last = mean((-4 - 3 * r - r * r + np.exp(r) * (4 - r)) / r**3)

    def step(_: int, v: jax.Array) -> jax.Array:
        at_v = transport(v)
        at_a = transport(a := half * v + Q * at_v)
        at_b = transport(half * v + Q * at_a)
        at_c = transport(half * a + Q * (2 * at_b - at_v))
        return whole * v + first * at_v + 2 * middle * (at_a + at_b) + last * at_c

    def frame(v: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
        v = jax.lax.fori_loop(0, steps, step, v)
        return v, v

    run = jax.jit(lambda density: jax.lax.scan(frame, jnp.fft.rfft2(density), length=FRAMES)[1])
    density = jnp.asarray(initial)
    return lambda: np.asarray(run(density))[..., LOW, : LOW.max() + 1] / modes**2
