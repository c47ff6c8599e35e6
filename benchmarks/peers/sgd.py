"""SGD on two isotropic Gaussians, as a jitted JAX scan with the gradient derived by hand."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.inputs import Array
from benchmarks.timing import fastest
from benchmarks.worker import Job


@partial(jax.jit, static_argnames=("flipped", "unroll"))
def descend(w: Array, X: Array, y: Array, step: float, flipped: bool, unroll: int) -> jax.Array:
    """With `flipped`, the neurons are the inner axis."""

    def update(w: jax.Array, example: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        x, label = example
        z = 10 * (x @ w if flipped else w @ x) - 7.5
        residual = label - jnp.clip(z, -2.5, 7.5).mean()
        push = jnp.where((z > -2.5) & (z < 7.5), 10 * step * residual, 0.0)
        return w + (jnp.outer(x, push) if flipped else jnp.outer(push, x)), None

    last = jax.lax.scan(update, w.T if flipped else w, (X, y), unroll=unroll)[0]
    return last.T if flipped else last


def on_examples(w: Array, X: Array, y: Array, step: float) -> list[Array]:
    """The neurons after a pass over the examples, in each layout."""
    return [np.asarray(descend(w, X, y, step, flipped, 1)) for flipped in (False, True)]


def job(w: Array, delta: float, step: float, steps: int) -> Job:
    def train(steps: int, flipped: bool, unroll: int) -> Array:
        rng = np.random.default_rng(1)
        y = rng.choice([-1.0, 1.0], steps)
        X = rng.standard_normal((steps, w.shape[1])) * (1 + delta * y)[:, None]
        return np.asarray(descend(w, X, y, step, flipped, unroll))

    trials = (partial(train, 4000, flipped, k) for flipped in (False, True) for k in (1, 4))
    return partial(train, steps, *fastest(*trials).args[1:])
