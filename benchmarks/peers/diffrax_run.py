"""A whole run of ReLU neurons in diffrax."""

from functools import cache, partial

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.inputs import neurons
from benchmarks.peers import relu
from benchmarks.timing import fastest
from benchmarks.worker import Job


def _unit(w: Array) -> Array:
    return w / jnp.linalg.norm(w, axis=1, keepdims=True)


@cache
def _strips(count: int, dim: int) -> int:
    w = jnp.asarray(neurons(count, dim))
    trial = lambda strips: relu.velocity(w, strips).block_until_ready()
    return fastest(*(partial(trial, strips) for strips in (1, 4, 10))).args[0]


@partial(jax.jit, static_argnames=("method", "strips"))
def _risks(w: Array, times: Array, rtol: float, method: str, strips: int) -> Array:
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, w, args: relu.velocity(_unit(w), strips)),
        getattr(diffrax, method)(),
        t0=0.0,
        t1=times[-1],
        dt0=0.5,
        y0=w,
        saveat=diffrax.SaveAt(ts=times, fn=lambda t, w, args: relu.risk(_unit(w), strips)),
        stepsize_controller=diffrax.PIDController(rtol, rtol / w.shape[1] ** 0.5),
        adjoint=diffrax.ForwardMode(),  # Keeps no checkpoints.
    ).ys


def job(count: int, dim: int, times: list[float], method: str, rtol: float) -> Job:
    w, strips = jnp.asarray(neurons(count, dim)), _strips(count, dim)
    return lambda: np.asarray(_risks(w, jnp.array(times), rtol, method, strips))
