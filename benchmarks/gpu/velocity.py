"""Velocities that take every pair: of ReLU neurons, and of atoms under a Gaussian kernel."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import wgf
from benchmarks.gpu import pairs
from benchmarks.gpu.common import PRECISIONS, race
from benchmarks.inputs import neurons
from benchmarks.report import Report, Row, Table, gap, require
from benchmarks.timing import fastest
from wgf.flow.devices import on_device

#: Of the largest speed.
ERRORS = {"double": 1e-8, "single": 1e-4}


def measure(small: bool) -> Report:
    count, rows, lines = 200 if small else 100_000, [], []
    cloud = wgf.Atoms(np.random.default_rng(0).standard_normal((count, 10)))
    bump = wgf.terms.Radial(lambda r: np.exp(-r * r / 2))
    cases = {
        f"{count:,} ReLU neurons, d = 100": (
            wgf.problems.single_index(100, "relu", "relu"),
            wgf.Atoms(neurons(count, 100)),
            pairs.RELU,
        ),
        f"{count:,} atoms, Gaussian kernel, d = 10": (
            wgf.Problem(terms=[bump], space=wgf.Euclidean(10), initial=cloud),
            cloud,
            pairs.GAUSSIAN,
        ),
    }
    for name, (problem, atoms, forms) in cases.items():
        numba = race({"numba": partial(problem.velocity, atoms)}, 1)["numba"]
        for precision, dtype in PRECISIONS.items():
            x, moved = (
                jnp.asarray(atoms.points, dtype),
                on_device(problem, jax.devices()[0], precision),
            )
            peer = fastest(*(partial(lambda f, x: np.asarray(f(x)), form, x) for form in forms))
            timed = race({"wgf": partial(moved.velocity, atoms), "JAX": peer})
            errors = [gap(t.value, numba.value) / np.abs(numba.value).max() for t in timed.values()]
            require(max(errors), ERRORS[precision], "A velocity on the card")
            work, mine = f"velocity of {name}, {precision}", timed["wgf"].seconds
            rows += [Row(work, "jitted JAX", mine, timed["JAX"].seconds)]
            rows += [Row(work, "wgf on numba", mine, numba.seconds)]
            lines.append((work, *(f"{error:.0e}" for error in errors)))
    method = """wgf starts and ends with NumPy arrays. JAX starts with its points on the card, and
        has the fastest of three or four forms. An error is the largest gap to numba's velocity,
        over the largest speed."""
    return Report(
        "Velocities", method, rows, [Table(("work", "wgf's error", "JAX's error"), lines)]
    )
