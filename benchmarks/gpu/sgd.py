"""SGD on the classifier's data."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import wgf
from benchmarks.gpu.common import PRECISIONS, Classifier, by_grad, by_hand, classifier, race, risk
from benchmarks.report import Report, Row, require
from benchmarks.timing import fastest

BATCH, STEP = 128, 1e-3
_risk = jax.jit(risk)


def ours(model: Classifier, steps: int, **where: Any) -> float:
    solver = wgf.SGD(step=STEP, batch=BATCH)
    return wgf.solve(model.problem, solver, [steps * STEP], accuracy=False, **where).risk[-1]


@partial(jax.jit, static_argnames=("velocity", "unroll"))
def _descend(neurons: Any, X: Any, targets: Any, rows: Any, velocity: Any, unroll: int) -> Any:
    def step(neurons: Any, batch: Any) -> tuple[Any, None]:
        return jax.tree.map(
            jnp.add, neurons, velocity(neurons, X[batch], targets[batch], STEP)
        ), None

    return jax.lax.scan(step, neurons, rows, unroll=unroll)[0]


def theirs(arrays: list[jax.Array], steps: int, velocity: Any, unroll: int) -> float:
    X, targets, *neurons = arrays
    rows = np.random.default_rng(1).integers(len(X), size=(steps, BATCH))
    last = _descend(tuple(neurons), X, targets, rows, velocity, unroll)
    return float(jax.device_get((_risk(last, X, targets), last))[0])


def measure(small: bool) -> Report:
    model, steps, rows = classifier(small), 2000 if small else 20_000, []
    for precision in PRECISIONS:
        X, targets, *neurons = arrays = model.on_the_card(precision)
        forms = [(f, unroll) for f in (by_hand, by_grad) for unroll in (1, 4)]
        best = fastest(*(partial(theirs, arrays, steps // 10, *form) for form in forms)).args[2:]
        mine = partial(ours, model, steps, device=jax.devices()[0], precision=precision)
        timed = race({"wgf": mine, "scan": partial(theirs, arrays, steps, *best)})
        falls = [float(_risk(neurons, X, targets)) - side.value for side in timed.values()]
        require(abs(falls[1] / falls[0] - 1), 0.02, "The fall in risk under JAX's SGD")
        work = f"{steps:,} SGD steps, batch {BATCH}, {precision}"
        rows.append(Row(work, "JAX scan", *(side.seconds for side in timed.values())))
    method = f"""{model}, with the step {STEP:g}. Both sides draw their rows within the time, and
        give the last neurons and their risk. The scan has the fastest of four forms. The falls in
        risk agree to 2%."""
    return Report("SGD", method, rows)
