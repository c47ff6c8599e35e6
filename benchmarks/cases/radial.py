"""The velocity of atoms in the plane under a Gaussian kernel."""

from functools import partial

import numpy as np

from benchmarks.inputs import Array, cloud
from benchmarks.report import Report, Row, gap, require
from benchmarks.timing import race
from benchmarks.worker import Job

COUNT, ERROR = 2000, 1e-9


def U(x: Array, y: Array) -> float:
    return np.exp(-((x[0] - y[0]) ** 2 + (x[1] - y[1]) ** 2) / 2)


def ours(radial: bool, walls: bool = False) -> Job:
    import wgf

    term = wgf.terms.Radial(lambda r: np.exp(-r * r / 2)) if radial else wgf.terms.Interaction(U)
    atoms = wgf.Atoms(cloud(COUNT))
    space = wgf.Box((-8, 8), (-8, 8)) if walls else wgf.Euclidean(2)
    return partial(wgf.Problem(terms=[term], space=space, initial=atoms).velocity, atoms)


def measure() -> Report:
    from benchmarks.peers import gaussian_kernel

    sides = {
        "Radial": partial(ours, True),
        "U": partial(ours, False),
        "Box": partial(ours, False, True),
    }
    mine, plain, boxed, peer = race(sides | {"jax": partial(gaussian_kernel.job, COUNT)}).values()
    for side in mine, plain, boxed:
        require(gap(side.value, peer.value), ERROR, "JAX's velocity")
    work = f"velocity of {COUNT:,} atoms in the plane, Gaussian kernel as"
    rows = [
        Row(f"{work} {form}", "jitted JAX", side.seconds, peer.seconds)
        for form, side in (("`Radial`", mine), ("a plain U", plain))
    ]
    rows.append(Row("the same plain U on a `Box`", "`Euclidean(2)`", boxed.seconds, plain.seconds))
    method = f"""JAX has the gradient derived by hand, and the fastest of three ways to write it.
        The sides agree to {ERROR:g}. A plain U is as quick as this only if it depends on the
        distance alone. Any other takes 4d + 1 calls for each pair, or 2 if it has a gradient."""
    return Report("A radial kernel", method, rows)
