"""Single-example SGD steps."""

from functools import partial

import numpy as np

import wgf
from benchmarks.inputs import Array
from benchmarks.report import Report, Row, gap, require
from benchmarks.timing import race, workers
from benchmarks.worker import Job

COUNT, DIM, DELTA, STEP, STEPS = 800, 40, 0.8, 1e-5, 50_000


def ours() -> Job:
    problem, solver = wgf.problems.isotropic_gaussians(DIM, DELTA), wgf.SGD(COUNT, step=STEP)
    return lambda: wgf.solve(problem, solver, [STEP * STEPS], accuracy=False).measures[-1].points


def _on_one_example(w: Array, x: Array, steps: int) -> Array:
    """With a single row to draw from, SGD is deterministic."""
    activation = lambda z: np.clip(10 * z - 7.5, -2.5, 7.5)
    data, start = wgf.data.Samples(x, [1.0]), wgf.Atoms(w)
    problem = wgf.problems.network(data, activation, outer="fixed", initial=start)
    return (
        wgf.solve(problem, wgf.SGD(step=STEP), [STEP * steps], accuracy=False).measures[-1].points
    )


def measure() -> Report:
    from benchmarks.peers import sgd

    problem = wgf.problems.isotropic_gaussians(DIM, DELTA)
    w = wgf.solve(problem, wgf.SGD(COUNT, step=STEP), [0, STEP], accuracy=False).measures[0].points
    X = np.tile(np.random.default_rng(0).standard_normal(DIM), (200, 1))
    with workers("wgf", "jax") as pool:
        expected = _on_one_example(w, X[:1], len(X))
        for found in pool["jax"].call(sgd.on_examples, w, X, np.ones(len(X)), STEP):
            require(gap(found, expected), 1e-9, "JAX's SGD on one example")
        timed = race({"wgf": ours, "jax": partial(sgd.job, w, DELTA, STEP, STEPS)}, 3, pool)
    drops = [problem.risk(wgf.Atoms(w)) - problem.risk(wgf.Atoms(t.value)) for t in timed.values()]
    require(abs(drops[1] / drops[0] - 1), 0.05, "The fall in risk under JAX's SGD")
    work = f"{STEPS:,} SGD steps, {COUNT} neurons, d = {DIM}, batch 1"
    row = Row(work, "jitted JAX scan", timed["wgf"].seconds, timed["jax"].seconds)
    method = f"""`isotropic_gaussians` at Δ = {DELTA}, with the step {STEP:g}. Both sides draw their
        data within the time, and wgf also computes the risk. JAX has the gradient derived by hand,
        and the fastest of two layouts, unrolled or not. The sides agree to 1e-9 on a repeated
        example, and to 5% in the fall of the risk on their own draws."""
    return Report("SGD", method, [row])
