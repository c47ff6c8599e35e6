"""What the rows share: the classifier and its data, and timing in turns."""

from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import wgf
from benchmarks.inputs import Array
from benchmarks.timing import Timed
from benchmarks.worker import Job, seconds

PRECISIONS = {"double": np.float64, "single": np.float32}
CLASSES = 10


def race(sides: dict[str, Job], rounds: int = 3) -> dict[str, Timed]:
    """The best time of each side, after a first call that compiles it."""
    values = {name: job() for name, job in sides.items()}
    turns = [{name: seconds(job, 0.3) for name, job in sides.items()} for _ in range(rounds)]
    return {name: Timed(min(turn[name] for turn in turns), values[name]) for name in sides}


class Classifier(NamedTuple):
    """Neurons a tanh(<w, x>) under the softmax loss. A narrow network has made the labels."""

    X: Array
    targets: Array
    a: Array
    w: Array
    problem: wgf.Problem

    def __str__(self) -> str:
        return "{:,} rows of {} inputs, {:,} neurons".format(*self.X.shape, len(self.a))

    def on_the_card(self, precision: str) -> list[jax.Array]:
        """X, the targets, a, and w with a column for each neuron."""
        arrays = self.X, self.targets, self.a, self.w.T
        return [jnp.asarray(array, PRECISIONS[precision]) for array in arrays]


@cache
def classifier(small: bool) -> Classifier:
    (rows, dim, count), rng = (
        (500, 20, 32) if small else (60_000, 784, 2048),
        np.random.default_rng(0),
    )
    X = rng.standard_normal((rows, dim))
    hidden = np.tanh(X @ rng.normal(0, dim**-0.5, (dim, 32)))
    labels = (hidden @ rng.standard_normal((32, CLASSES))).argmax(1)
    a, w = rng.standard_normal((count, CLASSES)), rng.normal(0, dim**-0.5, (count, dim))
    data, start = wgf.data.Samples(X, labels), wgf.Atoms(np.hstack([a, w]))
    problem = wgf.problems.network(data, "tanh", loss="softmax", initial=start)
    return Classifier(X, np.eye(CLASSES)[labels], a, w, problem)


def risk(neurons: Any, X: jax.Array, targets: jax.Array) -> jax.Array:
    a, w = neurons
    return -jnp.sum(targets * jax.nn.log_softmax(jnp.tanh(X @ w) @ a / len(a))) / len(X)


def by_hand(neurons: Any, X: jax.Array, targets: jax.Array, scale: Any = 1.0) -> Any:
    """The velocity of a and w, times `scale`."""
    a, w = neurons
    hidden = jnp.tanh(X @ w)
    r = (targets - jax.nn.softmax(hidden @ a / len(a))) * (scale / len(X))
    return hidden.T @ r, X.T @ (r @ a.T * (1 - hidden**2))


def by_grad(neurons: Any, X: jax.Array, targets: jax.Array, scale: Any = 1.0) -> Any:
    """The same from `jax.grad`."""
    return jax.grad(lambda n: -scale * len(n[0]) * risk(n, X, targets))(neurons)
