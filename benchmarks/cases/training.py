"""Gradient descent and SGD at the size of a set of images, with the default frames."""

from functools import partial

import numpy as np

from benchmarks.inputs import Array
from benchmarks.report import Report, Row, Table, duration, gap, require
from benchmarks.timing import race, workers
from benchmarks.worker import Job

ROWS, DIM, CLASSES, COUNT, STEP, BATCH = 10_000, 784, 10, 512, 0.5, 128
#: The default frames, but for the first; and SGD's steps between two, which are ten epochs in all.
FRAMES, BETWEEN = 100, 8


def _data() -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, DIM))
    return X, np.eye(CLASSES)[np.abs(X @ rng.standard_normal((DIM, CLASSES)) + 20).argmax(1)]


def _setting(full: bool):
    import wgf

    problem = wgf.problems.network(wgf.data.Samples(*_data()), "relu", loss="softmax")
    solver = wgf.SGD(COUNT, step=STEP / (1 if full else BETWEEN), batch="full" if full else BATCH)
    return problem, solver


def ours(full: bool, times: object = STEP * FRAMES) -> Job:
    import wgf

    problem, solver = _setting(full)
    return lambda: wgf.solve(problem, solver, times).risk


def theirs(full: bool) -> Job:
    import wgf
    from benchmarks.peers import training

    problem, solver = _setting(full)
    start = wgf.solve(problem, solver, [0]).measures[0].points
    rows = None if full else np.random.default_rng(1).integers(ROWS, size=(FRAMES, BETWEEN, BATCH))
    return training.job(start, *_data(), solver.step, rows, FRAMES)


def forward() -> Job:
    """One pass over the rows."""
    import wgf

    problem, solver = _setting(False)
    return partial(problem.risk, wgf.solve(problem, solver, [0]).measures[0])


def measure() -> Report:
    rows, names = [], {True: f"{FRAMES} steps of gradient descent", False: "ten epochs of SGD"}
    with workers("wgf", "jax") as pool:
        for full, name in names.items():
            timed = race({"wgf": partial(ours, full), "jax": partial(theirs, full)}, 1, pool)
            require(gap(*(t.value for t in timed.values())), 1e-9 if full else 0.02, "The risk")
            work = f"{name}, {ROWS:,} rows of {DIM}, {COUNT} neurons, {FRAMES + 1} frames"
            rows.append(Row(work, "jitted JAX", timed["wgf"].seconds, timed["jax"].seconds))
    times = STEP / BETWEEN * np.arange(11)
    sides = {"all": partial(ours, False, times), "one": partial(ours, False, times[-1:])}
    every, one, alone = (t.seconds for t in race(sides | {"pass": forward}, 3).values())
    table = Table(
        ("a frame of SGD", "a forward pass"), [(duration((every - one) / 9), duration(alone))]
    )
    method = f"""A plain `solve` of a ReLU `network` with {CLASSES} classes under the softmax loss.
        SGD has batches of {BATCH}. JAX has the gradient derived by hand, scans between frames, and
        takes the risk with the gradient where it can. Both sides keep each frame's weights and its
        risk on all the rows. The risks agree to 1e-9, and to 0.02 on each side's own batches."""
    return Report("Training on images", method, rows, [table])
